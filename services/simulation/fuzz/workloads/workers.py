"""WorkerSets that are scaled, suspended, resumed, damaged, deleted and made again."""

from wakeline.services.common.kube.interface import PODS, WORKER_SETS, Json
from wakeline.services.simulation import objects
from wakeline.services.simulation.arithmetic import name_of, takes_room
from wakeline.services.simulation.cluster.api_server import copy_of
from wakeline.services.simulation.fuzz.workload import Workload

_MINE = "churn=workers"
_ACTIONS = ("scale", "scale", "group", "group", "set", "fail", "delete pod", "remake", "regroup")


class WorkerSets(Workload):
    """A suspension is often taken back at once, while its deletes are still under way."""

    def prepare(self) -> None:
        self._make("train")

    def step(self) -> None:
        chance, action = self.chance, self.chance.choice(_ACTIONS)
        found = self.pick(WORKER_SETS, _MINE)
        if found is None or action == "remake":
            self._make(chance.choice(["train", "tune"]))
        elif action in ("fail", "delete pod"):
            self._damage(action)
        elif action in ("group", "set"):
            name, group = name_of(found), "" if action == "set" else chance.choice("ab")
            self._suspend(name, group, True)
            if chance.random() < 0.8:
                delay_s = chance.choice([0.005, 0.03, 0.1, 0.3, 2])
                self.world.later(delay_s, lambda: self._suspend(name, group, False))
        else:
            groups = copy_of(found["spec"])["groups"]
            if action == "scale":
                chance.choice(groups)["replicas"] = chance.randint(0, 4)
            else:
                groups[1:] = [] if len(groups) > 1 else [self._group("b")]
            self.api.patch(WORKER_SETS, "default", name_of(found), {"spec": {"groups": groups}})

    def _suspend(self, name: str, group: str, suspend: bool) -> None:
        if found := self.api.find(WORKER_SETS, "default", name):
            spec = copy_of(found["spec"])
            for part in [each for each in spec["groups"] if each["name"] == group] or [spec]:
                part["suspend"] = suspend
            self.api.patch(WORKER_SETS, "default", name, {"spec": spec})

    def _damage(self, action: str) -> None:
        pod = self.pick(PODS, _MINE)
        if pod and action == "delete pod":
            self.api.delete(PODS, "default", name_of(pod))
        elif pod and takes_room(pod):
            self.api.set_phase("default", name_of(pod), "Failed")

    def _make(self, name: str) -> None:
        if self.api.find(WORKER_SETS, "default", name):
            self.api.delete(WORKER_SETS, "default", name)
        manifest = objects.worker_set(name, self._group("a"), self._group("b"))
        manifest["metadata"]["labels"] = {"churn": "workers"}
        self.api.add(WORKER_SETS, manifest)

    def _group(self, name: str) -> Json:
        chance, spec = self.chance, objects.pod_spec("250m")
        sizes = {
            "minReplicas": chance.choice([0, 0, 1, 2]),
            "hostsPerReplica": chance.randint(1, 2),
        }
        group = objects.group(name, chance.randint(1, 3), spec, **sizes)
        group["template"]["metadata"] = {"labels": {"churn": "workers"}}
        return group
