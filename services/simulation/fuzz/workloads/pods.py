"""Ordinary pods that come, go, finish, and come again under the same name."""

from typing import ClassVar

from wakeline.services.common.kube.interface import NODES, PODS, Json
from wakeline.services.simulation import objects
from wakeline.services.simulation.arithmetic import name_of, takes_room
from wakeline.services.simulation.fuzz.workload import CHURN, Workload

_APPLICATION = "wakeline.dev/application"


class _Churn(Workload):
    """Names come from a small pool, so that they are often used again."""

    prefix: ClassVar[str]
    names: ClassVar[int] = 6

    def manifest(self, name: str, labels: dict[str, str]) -> Json:
        raise NotImplementedError

    def prepare(self) -> None:
        for _ in range(self.chance.randrange(3)):
            self._make(self._any_name())

    def step(self) -> None:
        action = self.chance.choice(["make", "make", "burst", "remake", "delete", "finish"])
        pod = self.pick(PODS, f"{CHURN}={self.prefix}")
        if action in ("make", "burst") or pod is None:
            for _ in range(3 if action == "burst" else 1):
                self._make(self._any_name())
        elif action == "remake":
            self._make(name_of(pod))
        elif action == "delete":
            self.api.delete(PODS, "default", name_of(pod))
        elif takes_room(pod):
            self.api.set_phase("default", name_of(pod), self.chance.choice(["Succeeded", "Failed"]))

    def _any_name(self) -> str:
        return f"{self.prefix}-{self.chance.randrange(self.names)}"

    def _make(self, name: str) -> None:
        if self.api.find(PODS, "default", name):
            self.api.delete(PODS, "default", name, grace_s=0)
        self.api.add(PODS, self.manifest(name, {CHURN: self.prefix}))


class Pods(_Churn):
    """More than the nodes can hold, so that they compete for room."""

    prefix = "pod"
    names = 10

    def manifest(self, name: str, labels: dict[str, str]) -> Json:
        chance = self.chance
        if chance.random() < 0.4:
            labels[_APPLICATION] = chance.choice(["shop", "search"])
        zone = chance.choice([{}, {}, {}, {objects.ZONE: "a"}, {objects.ZONE: "b"}])
        return objects.pod(
            name,
            chance.choice(["500m", "1", "1500m", "2", "3"]),
            chance.choice(["64Mi", "1Gi", "5Gi"]),
            gpus=chance.choice([0, 0, 0, 0, 1, 3]),
            labels=labels,
            nodeSelector=zone,
        )


class AntiAffinity(_Churn):
    """Some keep apart by node or by zone, and the rest are only kept away by those."""

    prefix = "apart"

    def manifest(self, name: str, labels: dict[str, str]) -> Json:
        key = self.chance.choice([objects.HOSTNAME, objects.HOSTNAME, objects.ZONE, ""])
        return objects.pod(
            name, labels=labels, affinity=objects.apart_from(labels, key) if key else {}
        )


class ForeignPods(_Churn):
    """Another scheduler's pods: some wait for ever, and some land on a node, fit or not."""

    prefix = "foreign"
    names = 3

    def manifest(self, name: str, labels: dict[str, str]) -> Json:
        node = self.pick(NODES)
        where: Json = {"nodeName": name_of(node)} if node and self.chance.random() < 0.8 else {}
        cpu = self.chance.choice(["500m", "2"])
        return objects.pod(name, cpu, labels=labels, schedulerName="default-scheduler", **where)
