"""Gangs of every kind, and pods of unequal priority under a disruption budget."""

import json

from wakeline.services.common.kube.interface import PODS, PRIORITY_CLASSES, Json
from wakeline.services.common.kube.owners.kinds import JOB_SET
from wakeline.services.common.kube.owners.parts import JOBSET
from wakeline.services.common.kube.reading.batch import DISRUPTION_BUDGETS, POD_GROUPS
from wakeline.services.simulation import objects
from wakeline.services.simulation.arithmetic import name_of, takes_room
from wakeline.services.simulation.fuzz.workload import Workload

_BATCH = "batch"
_TIMEOUT_S = 20


class _Batch(Workload):
    def prepare(self) -> None:
        classes: dict[str, Json] = {
            "low": {"value": -1},
            "high": {"value": 10},
            "patient": {"value": 20, "preemptionPolicy": "Never"},
        }
        for name, fields in classes.items():
            if not self.api.find(PRIORITY_CLASSES, "", name):
                self.api.add(PRIORITY_CLASSES, {"metadata": {"name": name}, **fields})
        self._made = 0
        self.make()

    def make(self) -> None:
        raise NotImplementedError

    def step(self) -> None:
        action = self.chance.choice(["make", "make", "make", "delete", "finish"])
        pod = self.pick(PODS, f"{_BATCH}={type(self).__name__}")
        if action == "make" or pod is None:
            self._made += 1
            self.make()
        elif action == "delete":
            self.api.delete(PODS, "default", name_of(pod))
        elif takes_room(pod):
            self.api.set_phase("default", name_of(pod), self.chance.choice(["Succeeded", "Failed"]))

    def add(self, name: str, cpu: str, rank: str, labels: Json, annotations: Json) -> None:
        labels = {_BATCH: type(self).__name__, **labels}
        spec: Json = {"priorityClassName": rank} if rank else {}
        self.api.add(PODS, objects.pod(name, cpu, labels=labels, annotations=annotations, **spec))


class Gangs(_Batch):
    """A gang's name is never used again. Its members come at once, late, or not at all."""

    def make(self) -> None:
        chance, name = self.chance, f"gang{self._made}"
        size, cpu = chance.randint(2, 4), chance.choice(["500m", "1", "2"])
        rank = chance.choice(["", "", "low", "high"])
        labels, annotations = self._marks(name, size, cpu)
        for number in range(size + chance.choice([0, 0, 0, 1, -1])):
            member = (f"{name}-{number}", cpu, rank, labels, annotations)
            if delay_s := chance.choice([0, 0, 0, 0.5]):
                self.world.later(delay_s, lambda member=member: self.add(*member))  # type: ignore[misc]
            else:
                self.add(*member)

    def _marks(self, name: str, size: int, cpu: str) -> tuple[Json, Json]:
        source = self.chance.choice(["label", "owner", "yunikorn", *POD_GROUPS])
        timeout = {"wakeline.dev/gang-timeout-seconds": str(_TIMEOUT_S)}
        if source == "owner":
            job = {"name": "all", "template": {"spec": {"parallelism": size}}}
            owner = {"metadata": {"name": name, "annotations": timeout}}
            self.api.add(JOB_SET.resource, owner | {"spec": {"replicatedJobs": [job]}})
            return {f"{JOBSET}jobset-name": name, f"{JOBSET}replicatedjob-name": "all"}, {}
        if source == "label":
            return {"wakeline.dev/gang": name}, {"wakeline.dev/gang-size": str(size), **timeout}
        if source == "yunikorn":
            groups = [{"name": "all", "minMember": size, "minResource": {"cpu": cpu}}]
            style = self.chance.choice(["Soft", "Hard"])
            return {"wakeline.dev/application": name}, {
                "yunikorn.apache.org/task-group-name": "all",
                "yunikorn.apache.org/task-groups": json.dumps(groups),
                "yunikorn.apache.org/schedulingPolicyParameters": (
                    f"placeholderTimeoutInSeconds={_TIMEOUT_S} gangSchedulingStyle={style}"
                ),
            }
        metadata = {"name": name, "namespace": "default"}
        self.api.add(POD_GROUPS[source], {"metadata": metadata, "spec": {"minMember": size}})
        if source == "volcano":
            return {}, {"scheduling.k8s.io/group-name": name}
        return {"scheduling.x-k8s.io/pod-group": name}, {}


class Priorities(_Batch):
    """More than the nodes can hold, so that the high ones preempt."""

    def prepare(self) -> None:
        spec = {"minAvailable": 1, "selector": {"matchLabels": {"guarded": "yes"}}}
        metadata = {"name": "guarded", "namespace": "default"}
        self.api.add(DISRUPTION_BUDGETS, {"metadata": metadata, "spec": spec})
        super().prepare()

    def make(self) -> None:
        chance = self.chance
        rank = chance.choice(["low", "", "high", "high", "patient"] if self._made else ["low"])
        for number in range(chance.randint(1, 2) if self._made else 6):
            labels = {"guarded": chance.choice(["yes", "no"])}
            cpu = chance.choice(["1", "1500m", "2"])
            self.add(f"ranked{self._made}-{number}", cpu, rank, labels, {})
