"""Random pods and gangs, with only those features that their scene has."""

from dataclasses import replace

from oracle.model import SYSTEM_PRIORITY, Gang, Pod, total

APPS = ("db", "web", "etl")


class Workloads:
    def __init__(self, chance, has, cluster):
        self.chance, self.has, self.cluster = chance, has, cluster
        # Each leaf queue, with its parent. With no queue file there is one, and it has no name.
        self.leaves = [()]
        self._made, self._has_places = 0, False

    def odds(self, odds, feature=None):
        return (feature is None or feature in self.has) and self.chance.random() < odds

    def make(self, *, arriving, queues=None, places=False):
        chance = self.chance
        self._made += 1
        priorities = [0, 1, 2, 2] if arriving else [0, 0, 0, 1, 1, 2]
        model = Pod(
            f"p{self._made}",
            {},
            chance.choice(self.leaves) if queues is None else queues,
            chance.choice(priorities) if "priorities" in self.has else 0,
            preempts=not self.odds(0.04),
            remade=self.odds(0.6),
        )
        if self.odds(0.03, "priorities"):
            model.priority = SYSTEM_PRIORITY
        if places or (arriving and not self._has_places and self.odds(0.7, "places")):
            return self._head_with_places(model)
        if arriving and self.odds(0.6, "tight") and (pods := self._tight_gang(model)):
            return pods
        if self.odds(0.35, "replicas"):
            return self._replicas(model)
        if self.odds(0.5 if arriving else 0.3, "gangs"):
            return self._gang(model)
        pod = replace(self._vary(model), owner=f"job{self._made}" if model.remade else "")
        lone = [each for each in self.cluster.residents() if not (each.gang or each.driver)]
        if lone and not arriving and self.odds(0.35, "shields"):
            driver = chance.choice(lone)
            theirs = {"queues": driver.queues, "priority": driver.priority, "driver": driver.name}
            pod = replace(pod, remade=False, owner="", **theirs)
        return [pod]

    def _vary(self, model, largest=4):
        chance = self.chance
        gpus = chance.choice([0, 1, 1, 2, 2, 4]) if "gpus" in self.has else 0
        pod = replace(
            model,
            asks={
                "cpu": min(chance.choice([1, 1, 2, 2, 3, 4]), largest),
                "gpu": min(gpus, largest),
            },
            app=chance.choice(APPS),
            rack=chance.choice("xy") if self.odds(0.2, "racks") else "",
            near=chance.choice(APPS) if self.odds(0.2, "racks") else "",
            port=self.odds(0.7, "ports"),
            opts_out=self.odds(0.3, "shields"),
            ready=not self.odds(0.25, "budgets"),
            grace_s=chance.choice([1, 3, 8]),
            sticks=self.odds(0.15, "trouble"),
        )
        if self.odds(0.4, "rivals"):
            pod.apart = (chance.choice(APPS), chance.choice(["node", "node", "rack"]))
        return pod

    def _gang(self, model):
        chance, name = self.chance, f"g{self._made}"
        gang = Gang(name, chance.randint(2, 3), shares_claim=self.odds(0.7, "claims"))
        model = replace(model, gang=gang, remade=model.remade or "runs" in self.has)
        model.keeps_rack = "topology" in self.has
        if self.odds(0.5):
            pods = [self._vary(model, 3)] * (gang.minimum + self.odds(0.25))
        else:
            pods = [self._vary(model, 3) for _ in range(gang.minimum)]
        pods = [
            replace(pod, name=f"{name}.{number}", owner=f"{name}-job{number % 2}")
            for number, pod in enumerate(pods)
        ]
        if self.odds(0.5, "racks"):
            # All keep to one rack, or the others follow one of them.
            led = len(pods) == gang.minimum and self.odds(0.5)
            leader = chance.choice(pods) if led else None
            for pod in pods:
                pod.app = name if leader in (None, pod) else pod.app
                pod.near = "" if pod is leader else name
        return pods

    def _tight_gang(self, model):
        """Its members are cut from the room that is free, so few arrangements fit."""
        chance, cluster, pods = self.chance, self.cluster, []
        gang, taken = Gang(f"g{self._made}", 0), cluster.residents()
        for node in chance.choices(list(cluster.nodes.values()), k=4):
            used = total([pod for pod in taken + pods if pod.node == node.name])
            if (free := node.room["cpu"] - used["cpu"]) > 0:
                pod = self._vary(replace(model, gang=gang, owner=f"{gang.name}-job"))
                pod.name, pod.node = f"{gang.name}.{len(pods)}", node.name
                pod.asks["cpu"] = chance.choice([free, chance.randint(1, free)])
                pod.asks["gpu"] = max(0, min(pod.asks["gpu"], node.room["gpu"] - used["gpu"]))
                pod.rack = node.rack if self.odds(0.4) else ""
                pods.append(pod)
        gang.minimum = len(pods)
        return [pod.on("") for pod in pods] if len(pods) > 1 else []

    def _replicas(self, model):
        gang = Gang(f"w{self._made}", 2, hosts=2)
        model = replace(self._vary(model, 2), gang=gang, near="", remade=True)
        model.keeps_rack = "topology" in self.has
        return hosts_of(model, range(self.chance.randint(1, 2)))

    def _head_with_places(self, model):
        """The first member of a gang whose others are declared, and have room kept for them."""
        self._has_places, name = True, f"s{self._made}"
        gang, asks = Gang(name, 1), self._vary(model, 2).asks
        head = Pod(name, {"cpu": 1, "gpu": 0}, model.queues, model.priority, "head", gang)
        count = self.chance.randint(1, 2)
        gang.absent = [replace(head, name=f"{name}.{n}", asks=asks, app="") for n in range(count)]
        return [head]


def hosts_of(model, replicas):
    """Named as a WorkerSet's controller names them."""
    names = [f"{model.gang.name}-w-{number}" for number in replicas]
    return [
        replace(model, name=f"{name}-h{host}-00000", replica=name)
        for host in range(model.gang.hosts)
        for name in names
    ]
