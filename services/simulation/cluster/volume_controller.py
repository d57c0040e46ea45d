"""A stand-in for Kubernetes' volume controllers and for the provisioner of every storage class."""

import asyncio
from contextvars import Context

from wakeline.events.facts.quantities import parse_thousandths
from wakeline.services.common.kube.interface import NODES, PODS, Json
from wakeline.services.common.kube.reading.storage import CLAIMS, STORAGE_CLASSES, VOLUMES
from wakeline.services.simulation.cluster.cluster import SimulatedCluster
from wakeline.services.simulation.cluster.selectors import selects
from wakeline.services.simulation.cluster.store import Write, key_of
from wakeline.services.simulation.objects import ZONE

_COMPLETED = "pv.kubernetes.io/bind-completed"
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"


class VolumeController:
    """Binds claims `delay_s` after a change, and makes the claims of ephemeral volumes.

    A volume that it provisions for a node is confined to that node's zone, if it has one.
    """

    def __init__(self, cluster: SimulatedCluster, delay_s: float = 0.1) -> None:
        self.delay_s = delay_s
        self._api = cluster.direct
        self._loop = asyncio.get_running_loop()
        self._due = False
        self._new_pods = self._api.items(PODS)
        cluster.observe(self._notice)
        self._reconcile()

    def _notice(self, write: Write) -> None:
        if write.resource == PODS:
            if write.before or not write.after or not write.after["spec"].get("volumes"):
                return
            self._new_pods.append(write.after)
        elif write.resource.kind not in (CLAIMS.kind, VOLUMES.kind, STORAGE_CLASSES.kind):
            return
        if not self._due:
            self._due = True
            self._loop.call_later(self.delay_s, self._reconcile, context=Context())

    def _reconcile(self) -> None:
        self._due = False
        pods, self._new_pods = self._new_pods, []
        for pod in pods:
            self._make_ephemeral_claims(pod)
        free, promised = {}, {}
        for volume in self._api.items(VOLUMES):
            if holder := volume["spec"].get("claimRef"):
                promised[holder.get("namespace"), holder.get("name")] = volume
                continue
            if volume.get("status", {}).get("phase") != "Available":
                available = {"status": {"phase": "Available"}}
                self._api.patch(VOLUMES, *key_of(volume), available, subresource="status")
            free[key_of(volume)[1]] = volume
        for claim in self._api.items(CLAIMS):
            if _COMPLETED not in claim["metadata"].get("annotations", {}):
                claim = self._with_class(claim)
                if chosen := self._volume_for(claim, free, promised.get(key_of(claim))):
                    free.pop(key_of(chosen)[1], None)
                    self._bind(claim, chosen)

    def _make_ephemeral_claims(self, pod: Json) -> None:
        namespace, name = key_of(pod)
        owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": pod["metadata"]["uid"]}
        for volume in pod["spec"].get("volumes", ()):
            claim_name = f"{name}-{volume.get('name')}"
            if "ephemeral" in volume and not self._api.find(CLAIMS, namespace, claim_name):
                metadata = {"name": claim_name, "ownerReferences": [owner | {"controller": True}]}
                spec = volume["ephemeral"]["volumeClaimTemplate"]["spec"]
                self._api.create(CLAIMS, namespace, {"metadata": metadata, "spec": spec})

    def _with_class(self, claim: Json) -> Json:
        for found in (
            () if "storageClassName" in claim["spec"] else self._api.items(STORAGE_CLASSES)
        ):
            if found["metadata"].get("annotations", {}).get(_DEFAULT_CLASS) == "true":
                named = {"spec": {"storageClassName": key_of(found)[1]}}
                return self._api.patch(CLAIMS, *key_of(claim), named)
        return claim

    def _volume_for(self, claim: Json, free: dict[str, Json], promised: Json | None) -> Json | None:
        spec, uid = claim["spec"], claim["metadata"]["uid"]
        if promised and promised["spec"]["claimRef"].get("uid", uid) == uid:
            return promised
        if spec.get("volumeName"):
            return free.get(spec["volumeName"])
        storage_class = self._api.find(STORAGE_CLASSES, "", spec.get("storageClassName", "")) or {}
        node = claim["metadata"].get("annotations", {}).get(_SELECTED_NODE)
        if storage_class.get("volumeBindingMode") == "WaitForFirstConsumer":
            if not node:
                return None
        elif fitting := [volume for volume in free.values() if _serves(volume, claim)]:
            return min(fitting, key=lambda volume: _size(volume["spec"]["capacity"]))
        if storage_class.get("provisioner", _NO_PROVISIONER) == _NO_PROVISIONER:
            return None
        return self._provision(claim, storage_class, node)

    def _provision(self, claim: Json, storage_class: Json, node_name: str | None) -> Json:
        name, asked = f"pvc-{claim['metadata']['uid']}", claim["spec"]
        spec = {
            "capacity": asked["resources"].get("requests", {}),
            "accessModes": asked.get("accessModes", []),
            "storageClassName": asked["storageClassName"],
            "csi": {"driver": storage_class["provisioner"], "volumeHandle": name},
        }
        node = self._api.find(NODES, "", node_name or "")
        zone = node and node["metadata"].get("labels", {}).get(ZONE)
        allowed = storage_class.get("allowedTopologies") or [{}]
        within: list[Json] = [] if node else allowed[0].get("matchLabelExpressions", [])
        if within := [{"key": ZONE, "values": [zone]}] if zone else within:
            term = {"matchExpressions": [each | {"operator": "In"} for each in within]}
            spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
        return self._api.create(VOLUMES, "", {"metadata": {"name": name}, "spec": spec})

    def _bind(self, claim: Json, volume: Json) -> None:
        (namespace, name), volume_name = key_of(claim), key_of(volume)[1]
        holder = {"namespace": namespace, "name": name, "uid": claim["metadata"]["uid"]}
        bound = {"status": {"phase": "Bound"}}
        self._api.patch(VOLUMES, "", volume_name, {"spec": {"claimRef": holder}})
        self._api.patch(VOLUMES, "", volume_name, bound, subresource="status")
        done = {"metadata": {"annotations": {_COMPLETED: "yes"}}}
        self._api.patch(CLAIMS, namespace, name, done | {"spec": {"volumeName": volume_name}})
        self._api.patch(CLAIMS, namespace, name, bound, subresource="status")


def _serves(volume: Json, claim: Json) -> bool:
    offered, asked = volume["spec"], claim["spec"]
    return (
        offered.get("storageClassName", "") == asked.get("storageClassName", "")
        and offered.get("volumeMode", "Filesystem") == asked.get("volumeMode", "Filesystem")
        and set(asked.get("accessModes", ())) <= set(offered.get("accessModes", ()))
        and _size(offered["capacity"]) >= _size(asked["resources"].get("requests", {}))
        and selects(asked.get("selector", {}), volume)
    )


def _size(amounts: Json) -> int:
    return parse_thousandths(amounts.get("storage", 0))
