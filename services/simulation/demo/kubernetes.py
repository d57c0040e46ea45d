"""Plays, step by step, what Kubernetes' controllers and kubelets do when things go wrong."""

from typing import Any

from wakeline.services.common.kube.interface import JOBS, NODES, PODS, Json, Resource
from wakeline.services.common.kube.reading.workloads import DEPLOYMENTS, REPLICA_SETS
from wakeline.services.simulation.cluster.api_server import ApiServer, is_ready
from wakeline.services.simulation.cluster.store import key_of
from wakeline.services.simulation.objects import pod

_HASH = "7d9c5b"


def condition(type: str, status: str, reason: str, now: str, message: str = "") -> Json:
    times = {"lastTransitionTime": now}
    return {"type": type, "status": status, "reason": reason, "message": message, **times}


def exited(reason: str, code: int, now: str) -> Json:
    return {"terminated": {"reason": reason, "exitCode": code, "finishedAt": now}}


def waiting(reason: str, message: str = "") -> Json:
    return {"waiting": {"reason": reason, "message": message}}


def pod_status(found: Json, phase: str, state: Json, now: str, **container: Any) -> Json:
    """What a kubelet reports of a pod with one container, as a strategic merge patch."""
    [spec], ready = found["spec"]["containers"], "running" in state
    state = dict.fromkeys(("waiting", "running", "terminated")) | state
    status = {"name": spec["name"], "image": spec["image"], "imageID": "", "restartCount": 0}
    status |= {"state": {key: value for key, value in state.items() if value}, "ready": ready}
    readiness = condition("Ready", str(ready), "" if ready else "ContainersNotReady", now)
    statuses = [status | container]
    return {"status": {"phase": phase, "conditions": [readiness], "containerStatuses": statuses}}


class App:
    """A Deployment with its ReplicaSet, or a Job. `settings` are those of `objects.pod`."""

    def __init__(
        self, api: ApiServer, kind: Resource, path: str, replicas: int, **settings: Any
    ) -> None:
        self._api, self._kind, self._settings = api, kind, settings
        self.namespace, _, self.name = path.partition("/")
        self.image = f"registry.example/{path}:1.0"
        self._labels = {"app": self.name}
        spec = {"backoffLimit": 1, "completions": 1} if kind == JOBS else {"replicas": replicas}
        self._objects = [(kind, self._add(kind, self.name, spec, None))]
        if kind == DEPLOYMENTS:
            self._labels["pod-template-hash"] = _HASH
            made = self._add(REPLICA_SETS, f"{self.name}-{_HASH}", spec, self._objects[0][1])
            self._objects.append((REPLICA_SETS, made))
        for _ in range(replicas):
            self.add_pod()

    def add_pod(self) -> Json:
        owner = self._objects[-1][1]
        made = pod("", namespace=self.namespace, labels=self._labels, **self._settings)
        made["metadata"] |= {"generateName": f"{owner['metadata']['name']}-", **_owned_by(owner)}
        [container] = made["spec"]["containers"]
        container["image"] = self.image
        container["resources"].setdefault("limits", {})["memory"] = self._settings["memory"]
        return self._api.add(PODS, made)

    def pods(self, node: str = "") -> list[Json]:
        own = [p for p in self._api.items(PODS) if p["metadata"].get("labels") == self._labels]
        return [each for each in own if not node or each["spec"].get("nodeName") == node]

    def scale(self, replicas: int) -> None:
        for kind, found in self._objects:
            self._api.patch(kind, *key_of(found), {"spec": {"replicas": replicas}})

    def report(self, *conditions: Json) -> None:
        """Write the status that the pods give."""
        pods = self.pods()
        ready = sum(map(is_ready, pods))
        failed = sum(p["status"]["phase"] == "Failed" for p in pods)
        status: Json = {"active": len(pods) - failed, "failed": failed}
        if self._kind != JOBS:
            status = dict.fromkeys(("replicas", "updatedReplicas"), len(pods))
            status |= dict.fromkeys(("readyReplicas", "availableReplicas"), ready)
        status["conditions"] = list(conditions)
        for kind, found in self._objects:
            status["observedGeneration"] = self._api.get(kind, *key_of(found))["metadata"].get(
                "generation", 1
            )
            self._api.patch(kind, *key_of(found), {"status": status}, subresource="status")

    def _add(self, kind: Resource, name: str, spec: Json, owner: Json | None) -> Json:
        metadata = {"name": name, "namespace": self.namespace, "labels": {"app": self.name}}
        return self._api.add(kind, {"metadata": metadata | _owned_by(owner), "spec": spec})


def report_pod(api: ApiServer, found: Json, phase: str, state: Json, **container: Any) -> None:
    status = pod_status(found, phase, state, api.timestamp(), **container)
    api.patch(PODS, *key_of(found), status, subresource="status", strategic=True)


def lose_node(api: ApiServer, name: str) -> None:
    lost = condition("Ready", "Unknown", "NodeStatusUnknown", api.timestamp())
    api.patch(NODES, "", name, {"status": {"conditions": [lost]}}, subresource="status")
    key = "node.kubernetes.io/unreachable"
    taints = [{"key": key, "effect": effect} for effect in ("NoSchedule", "NoExecute")]
    api.patch(NODES, "", name, {"spec": {"taints": taints}})


def evict_for_taint(api: ApiServer, found: Json) -> None:
    mark = condition("DisruptionTarget", "True", "DeletionByTaintManager", api.timestamp())
    status = {"status": {"conditions": [mark]}}
    api.patch(PODS, *key_of(found), status, subresource="status", strategic=True)
    api.delete(PODS, *key_of(found))


def _owned_by(owner: Json | None) -> Json:
    if owner is None:
        return {}
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    return {"ownerReferences": [reference]}
