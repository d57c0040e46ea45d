"""Containers that fail and recover, Jobs that fail, and the warnings that come with them."""

import itertools

from wakeline.services.common.kube.interface import EVENTS, JOBS, PODS, Json
from wakeline.services.simulation import objects
from wakeline.services.simulation.arithmetic import name_of, node_of, uid_of
from wakeline.services.simulation.fuzz.workload import Workload

_LABELS = {"churn": "failing"}
_OURS = "churn=failing"
_REASONS = ("CrashLoopBackOff", "ErrImagePull", "CreateContainerConfigError", "")


class Failures(Workload):
    def prepare(self) -> None:
        self._numbers = itertools.count()
        for _ in range(4):
            self._submit()

    def step(self) -> None:
        pod, job, draw = self.pick(PODS, _OURS), self.pick(JOBS, _OURS), self.chance.random()
        if draw < 0.5 and pod and node_of(pod):
            self._report(pod, self.chance.choice(_REASONS))
        elif draw < 0.65 and job:
            status = {"conditions": [{"type": "Failed", "status": "True"}]}
            self.api.patch(JOBS, "default", name_of(job), {"status": status}, subresource="status")
        elif draw < 0.9 and (
            found := self.pick(kind := self.chance.choice([PODS, JOBS, EVENTS]), _OURS)
        ):
            self.api.delete(kind, "default", name_of(found))
        else:
            self._submit()

    def _submit(self) -> None:
        name = f"failing-{next(self._numbers)}"
        self.api.add(JOBS, {"metadata": {"name": name, "labels": _LABELS}, "spec": {}})
        self.api.add(PODS, objects.pod(name, labels=_LABELS))

    def _report(self, pod: Json, reason: str) -> None:
        state = {"waiting": {"reason": reason}} if reason else {"running": {}}
        status = {"containerStatuses": [{"name": "main", "restartCount": 1, "state": state}]}
        self.api.patch(PODS, "default", name_of(pod), {"status": status}, subresource="status")
        if reason:
            about = {
                "kind": "Pod",
                "namespace": "default",
                "name": name_of(pod),
                "uid": uid_of(pod),
            }
            metadata = {"name": f"warning-{next(self._numbers)}", "labels": _LABELS}
            said = {"type": "Warning", "reason": reason, "source": {"component": "kubelet"}}
            self.api.add(EVENTS, {"metadata": metadata, "involvedObject": about, **said})
