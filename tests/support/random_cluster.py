"""Seeded clusters and pods that use every hard constraint, and that a real API server accepts.

Values come from small pools, so that rules often meet and often sit right at their limit.
"""

import random

from support import storage_objects as storage
from support.objects import container, namespace, node, pod

HOST, ZONE, RACK = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "rack"
OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
GPU = "example.com/gpu"
NAMESPACES = {"red": {"team": "a"}, "green": {"team": "a", "tier": "1"}, "blue": {"team": "b"}}
NODE_LABELS = {ZONE: ["z1", "z2", "z3"], RACK: ["r1", "r2", "r3", ""], "age": ["1", "9", "10", "x"]}
POD_LABELS = {"app": ["web", "db", "mq", "api"], "tier": ["front", "back"], "track": ["1", "2"]}
EFFECTS = ["NoSchedule", "NoExecute", "PreferNoSchedule"]
MEASURED = "measured.example.com"
CLAIMS_EACH = 14


class RandomCluster:
    def __init__(self, seed, nodes=20):
        self.chance = random.Random(seed)
        self.node_names = [f"n{number:02}" for number in range(nodes)]

    def maybe(self, share):
        return self.chance.random() < share

    def one(self, *choices):
        return self.chance.choice(choices)

    def some(self, pool, most=2):
        return self.chance.sample(list(pool), self.chance.randint(1, most))

    def several(self, make, most=2):
        return [make() for _ in range(self.chance.randint(1, most))]

    def labels(self, pool, share):
        return {key: self.one(*values) for key, values in pool.items() if self.maybe(share)}

    def namespaces(self):
        return [namespace(name, labels) for name, labels in NAMESPACES.items()]

    def node(self, name):
        taints = {
            (self.one("team", "spot"), self.one(*EFFECTS)): self.one("", "ml")
            for _ in range(self.one(0, 0, 0, 0, 1, 2))
        }
        return node(
            name,
            self.one("2500m", "4", "8", "16"),
            self.one("4G", "16Gi", "16Gi"),
            pods=self.one(3, 110, 110, 110),
            labels=self.labels(NODE_LABELS, 0.85),
            resources={GPU: self.one(1, 4)} if self.maybe(0.5) else None,
            taints=[{"key": k, "effect": e, "value": v} for (k, e), v in taints.items()],
            unschedulable=self.maybe(0.08),
        )

    def resident(self, name):
        """Its `status` must be sent apart, and a `deletionTimestamp` stands for a deletion."""
        made = self.pod(name, often=0.1)
        made["spec"]["nodeName"] = self.one(*self.node_names, "gone")
        if made["spec"]["nodeName"] == "gone":
            # kube-scheduler forgets its ReadWriteOncePod claims, and Wakeline does not.
            made["spec"].pop("volumes", None)
        if self.maybe(0.08):
            made["status"] = {"phase": self.one("Succeeded", "Failed")}
        elif self.maybe(0.12):
            made["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
        elif self.maybe(0.2):
            made["status"] = self._resizing()
        return made

    def pod(self, name, often=0.22):
        labels = self.labels(POD_LABELS, 0.7)
        spec = self._resources()
        affinity = {}
        if self.maybe(often):
            terms = self.several(self._node_term)
            affinity["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": terms}}
        for kind in ("podAffinity", "podAntiAffinity"):
            if self.maybe(often):
                affinity[kind] = {REQUIRED: self.several(self._pod_term)}
            elif self.maybe(often / 2):
                liked = {"weight": self.one(1, 50), "podAffinityTerm": self._pod_term()}
                affinity[kind] = {PREFERRED: [liked]}
        if self.maybe(often * 1.3):
            keys = self.some((HOST, ZONE, RACK))
            spec["topologySpreadConstraints"] = [self._spread(key) for key in keys]
        if self.maybe(often / 2):
            spec["nodeSelector"] = self.labels(NODE_LABELS, 0.4)
        if self.maybe(0.5):
            spec["tolerations"] = self.several(self._toleration, 3)
        if self.maybe(0.3):
            numbers = self.some(range(CLAIMS_EACH + self.maybe(0.1)), self.one(1, 2, 3))
            spec["volumes"] = storage.mounts(*(f"c{number}" for number in numbers))
        home = self.one("red", "red", "green", "blue")
        return pod(name, namespace=home, labels=labels, affinity=affinity, **spec)

    def storage(self):
        zones = [{"matchLabelExpressions": [{"key": ZONE, "values": ["z1", "z2"]}]}]
        made = [
            storage.storage_class("local", storage.NO_PROVISIONER),
            storage.storage_class("zonal", allowedTopologies=zones),
            storage.storage_class("measured", MEASURED),
            storage.storage_class("now", mode="Immediate"),
            storage.csi_driver(MEASURED),
        ]
        for zone in NODE_LABELS[ZONE]:
            sizes = {"capacity": self.one("1Gi", "2Gi", "9Gi")}
            sizes |= {"maximumVolumeSize": self.one("1Gi", "3Gi")} if self.maybe(0.4) else {}
            made.append(storage.csi_capacity(zone, "measured", {ZONE: zone}, **sizes))
        made += [storage.csi_node(n, self.one(1, 2, 3)) for n in self.node_names if self.maybe(0.7)]
        made += [self._free_volume(number) for number in range(len(self.node_names))]
        for home in NAMESPACES:
            for number in range(CLAIMS_EACH):
                made += self._claim(home, f"c{number}")
        return made

    def _resources(self):
        def one_container(name, **fields):
            if self.maybe(0.15):
                port = {"containerPort": 80, "hostPort": self.one(80, 81)}
                port |= {"protocol": self.one("TCP", "TCP", "UDP")}
                port |= {"hostIP": self.one("", "0.0.0.0", "10.0.0.1", "10.0.0.2")}
                # One pod may not name a host port twice.
                fields["ports"] = [port] if name in ("main", "init0") else []
            cpu, memory = (
                self.one(0, "100m", "250m", "0.5", "1"),
                self.one(0, "64Mi", "0.5G", "1Gi"),
            )
            gpus = {GPU: self.one(1, 2)} if self.maybe(0.08) else None
            made = container(cpu, memory, name=name, resources=gpus, **fields)
            if self.maybe(0.15):
                made["resources"] = {"limits": made["resources"]["requests"]}
            return made

        spec = {"containers": [one_container(n) for n in ("main", "side")[: self.one(1, 1, 2)]]}
        spec["initContainers"] = [
            one_container(f"init{number}", **self.one({}, {"restartPolicy": "Always"}))
            for number in range(self.one(0, 0, 0, 1, 3))
        ]
        if len(spec["containers"] + spec["initContainers"]) <= 2 and self.maybe(0.1):
            amounts = self.one({"cpu": "2"}, {"memory": "2Gi"}, {"cpu": "2500m", "memory": "3Gi"})
            spec["resources"] = {self.one("requests", "limits"): amounts}
        return spec

    def _resizing(self):
        status = {"name": "main", "image": "pause", "imageID": "", "ready": True, "restartCount": 0}
        status["allocatedResources"] = {"cpu": self.one("50m", "1500m")}
        status["resources"] = {"requests": {"cpu": self.one("50m", "1"), "memory": "1Gi"}}
        reason = self.one("Infeasible", "Deferred")
        pending = {"type": "PodResizePending", "status": "True", "reason": reason}
        return {"phase": "Running", "containerStatuses": [status], "conditions": [pending]}

    def _toleration(self):
        key = self.one("team", "spot", "node.kubernetes.io/unschedulable", "")
        made = {"key": key, "effect": self.one("", *EFFECTS)}
        if not key or self.maybe(0.5):
            return made | {"operator": "Exists"}
        return made | {"value": self.one("", "ml")} | self.one({}, {"operator": "Equal"})

    def _expression(self, pool, *more_operators):
        key = self.one(*pool)
        operator = self.one("In", "In", "NotIn", "Exists", "DoesNotExist", *more_operators)
        if operator in ("Gt", "Lt"):
            return {"key": "age", "operator": operator, "values": [self.one("1", "9", "10")]}
        values = self.some(pool[key]) if operator.endswith("In") else []
        return {"key": key, "operator": operator, "values": values}

    def _node_term(self):
        term = {}
        if self.maybe(0.9):
            term["matchExpressions"] = self.several(
                lambda: self._expression(NODE_LABELS, "Gt", "Lt")
            )
        if self.maybe(0.15):
            name = {"key": "metadata.name", "values": [self.one(*self.node_names)]}
            term["matchFields"] = [name | {"operator": self.one("In", "NotIn")}]
        return term

    def _selecting(self, *key_fields):
        if self.maybe(0.08):
            return self.one({}, {"labelSelector": {}})
        pool = {key: POD_LABELS[key] for key in ("app", "tier")}
        selector = {"matchLabels": {"app": self.one(*pool["app"])}} if self.maybe(0.7) else {}
        if not selector or self.maybe(0.2):
            selector["matchExpressions"] = [self._expression(pool)]
        keys = {self.one(*key_fields): ["track"]} if self.maybe(0.2) else {}
        return {"labelSelector": selector, **keys}

    def _pod_term(self):
        term = self._selecting("matchLabelKeys", "mismatchLabelKeys")
        if self.maybe(0.25):
            term["namespaces"] = self.some(NAMESPACES)
        if self.maybe(0.25):
            term["namespaceSelector"] = {"matchLabels": self.one({}, {"team": "a"}, {"tier": "1"})}
        return term | {"topologyKey": self.one(HOST, HOST, ZONE, RACK)}

    def _spread(self, key):
        rule = self._selecting("matchLabelKeys") | {
            "topologyKey": key,
            "maxSkew": self.one(1, 1, 2),
        }
        rule["whenUnsatisfiable"] = "ScheduleAnyway" if self.maybe(0.2) else "DoNotSchedule"
        if rule["whenUnsatisfiable"] == "DoNotSchedule" and self.maybe(0.3):
            rule["minDomains"] = self.one(2, 3, 4)
        for policy in ("nodeAffinityPolicy", "nodeTaintsPolicy"):
            rule |= {policy: self.one("Honor", "Ignore")} if self.maybe(0.5) else {}
        return rule

    def _where(self):
        on_hosts = {"on": self.some(self.node_names, 4)}
        return self.one({}, on_hosts, on_hosts, {"on": self.some(NODE_LABELS[ZONE]), "key": ZONE})

    def _free_volume(self, number):
        # No two are the same size, since kube-scheduler breaks such a tie at random.
        size = f"{self.one(1024, 2048, 3072) + number}Mi"
        made = storage.volume(
            f"free{number}",
            self.one("local", "local", "local", "zonal", "measured"),
            size,
            accessModes=["ReadWriteOnce", *self.one([], ["ReadOnlyMany"])],
            volumeMode="Block" if self.maybe(0.1) else "Filesystem",
            **(self._where() or self._where()),
        )
        made["metadata"]["labels"] = {"speed": self.one("fast", "slow")}
        made["status"]["phase"] = "Released" if self.maybe(0.1) else "Available"
        return made

    def _claim(self, home, name):
        if self.maybe(0.5):
            modes = [self.one("ReadWriteOnce", "ReadWriteOnce", "ReadWriteOncePod")]
            disk = {"driver": storage.DRIVER, "volumeHandle": self.one("shared", home + name)}
            volume = storage.volume(home + name, accessModes=modes, csi=disk, **self._where())
            volume["status"]["phase"] = "Bound"
            if self.maybe(0.2):
                volume["metadata"]["labels"] = {self.one(ZONE, OLD_ZONE): self.one("z1", "z2__z3")}
            bound = storage.claim(name, volume=home + name, namespace=home, accessModes=modes)
            return [bound] if self.maybe(0.05) else [volume, bound]
        class_name = self.one(*["local", "zonal", "measured"] * 4, "now", "unknown")
        spec = {"accessModes": ["ReadOnlyMany"]} if self.maybe(0.15) else {}
        if self.maybe(0.15):
            spec["selector"] = {"matchLabels": {"speed": "fast"}}
        if self.maybe(0.1):
            spec["marks"] = {"volume.kubernetes.io/selected-node": self.one(*self.node_names)}
        made = [
            storage.claim(name, class_name, self.one("1Gi", "2Gi", "3Gi"), namespace=home, **spec)
        ]
        if class_name == "local" and self.maybe(0.2):
            held = {"namespace": home, "name": name}
            made.append(storage.volume(home + name, "local", "9Gi", claimRef=held, **self._where()))
        return made
