"""Stand-ins for the parts of Kubernetes that act by themselves. Make one to switch it on.

They act on timers outside every simulated process, so they own no task and need no stopping.
"""

import asyncio
from collections.abc import Callable
from contextvars import Context

from wakeline.services.common.kube.interface import PODS, Json, Resource, Scope
from wakeline.services.common.kube.reading.batch import DISRUPTION_BUDGETS
from wakeline.services.simulation.cluster.api_server import is_ready
from wakeline.services.simulation.cluster.cluster import SimulatedCluster
from wakeline.services.simulation.cluster.selectors import selects
from wakeline.services.simulation.cluster.store import Write, key_of


class StandIn:
    def __init__(self, cluster: SimulatedCluster) -> None:
        self._api = cluster.direct
        self._loop = asyncio.get_running_loop()
        cluster.observe(self._notice)
        for resource in cluster.resources():
            for found in self._api.items(resource):
                self._notice(Write(resource, 0, None, found))

    def _notice(self, write: Write) -> None:
        raise NotImplementedError

    def _later(
        self, delay_s: float, act: Callable[[Resource, Json], None], resource: Resource, found: Json
    ) -> None:
        """Act on the object as it is by then, if it is still there."""

        def look_again() -> None:
            if resource not in self._api.unserved:
                now = self._api.find(resource, *key_of(found))
                if now and now["metadata"]["uid"] == found["metadata"]["uid"]:
                    act(resource, now)

        self._loop.call_later(delay_s, look_again, context=Context())


class Kubelet(StandIn):
    """A bound pod runs and is ready after `start_s`. A terminating one goes after `stop_s`."""

    def __init__(
        self, cluster: SimulatedCluster, start_s: float = 0.1, stop_s: float = 0.1
    ) -> None:
        self.start_s = start_s
        self.stop_s = stop_s
        super().__init__(cluster)

    def _notice(self, write: Write) -> None:
        pod, before = write.after, write.before
        if write.resource != PODS or pod is None or not pod["spec"].get("nodeName"):
            return
        if "deletionTimestamp" in pod["metadata"]:
            if before is None or "deletionTimestamp" not in before["metadata"]:
                self._later(self.stop_s, self._stop, PODS, pod)
        elif before is None or not before["spec"].get("nodeName"):
            self._later(self.start_s, self._start, PODS, pod)

    def _start(self, _: Resource, pod: Json) -> None:
        if pod["status"].get("phase") == "Pending" and "deletionTimestamp" not in pod["metadata"]:
            self._api.set_phase(*key_of(pod), "Running")

    def _stop(self, _: Resource, pod: Json) -> None:
        self._api.delete(PODS, *key_of(pod), grace_s=0)


class GarbageCollector(StandIn):
    """Deletes an object `delay_s` after the last of its owners has gone."""

    def __init__(self, cluster: SimulatedCluster, delay_s: float = 0.1) -> None:
        self.delay_s = delay_s
        self._living: set[str] = set()
        self._dependents: dict[str, dict[str, tuple[Resource, Json]]] = {}
        super().__init__(cluster)

    def _notice(self, write: Write) -> None:
        if write.before is not None:
            uid = write.before["metadata"]["uid"]
            for owner in _owners(write.before):
                self._dependents.get(owner, {}).pop(uid, None)
            if write.after is None:
                self._living.discard(uid)
                for resource, dependent in self._dependents.pop(uid, {}).values():
                    self._later(self.delay_s, self._collect, resource, dependent)
        if (found := write.after) is not None:
            uid = found["metadata"]["uid"]
            self._living.add(uid)
            for owner in _owners(found):
                self._dependents.setdefault(owner, {})[uid] = write.resource, found
            if self._is_garbage(found):
                self._later(self.delay_s, self._collect, write.resource, found)

    def _is_garbage(self, found: Json) -> bool:
        owners = _owners(found)
        return bool(owners) and self._living.isdisjoint(owners)

    def _collect(self, resource: Resource, found: Json) -> None:
        if self._is_garbage(found) and "deletionTimestamp" not in found["metadata"]:
            self._api.delete(resource, *key_of(found))


class DisruptionController(StandIn):
    """Keeps the status of budgets whose `minAvailable` is a count. Others allow no eviction."""

    def _notice(self, write: Write) -> None:
        if write.resource in (PODS, DISRUPTION_BUDGETS):
            for budget in self._api.items(DISRUPTION_BUDGETS):
                self._later(0, self._count, DISRUPTION_BUDGETS, budget)

    def _count(self, resource: Resource, budget: Json) -> None:
        spec, (namespace, name) = budget["spec"], key_of(budget)
        if not isinstance(spec.get("minAvailable"), int):
            return
        pods = [
            p for p in self._api.items(PODS, Scope(namespace)) if selects(spec.get("selector"), p)
        ]
        healthy = sum(is_ready(pod) and "deletionTimestamp" not in pod["metadata"] for pod in pods)
        status = budget_status(spec, len(pods), healthy)
        status["observedGeneration"] = budget["metadata"]["generation"]
        self._api.patch(resource, namespace, name, {"status": status}, subresource="status")


def budget_status(spec: Json, expected: int, healthy: int) -> Json:
    def count(share: int | str) -> int:
        return share if isinstance(share, int) else -(-expected * int(share[:-1]) // 100)

    needed = count(spec.get("minAvailable", 0))
    if "maxUnavailable" in spec:
        needed = max(0, expected - count(spec["maxUnavailable"]))
    return {
        "expectedPods": expected,
        "currentHealthy": healthy,
        "desiredHealthy": needed,
        "disruptionsAllowed": max(0, healthy - needed),
    }


def _owners(found: Json) -> list[str]:
    return [owner["uid"] for owner in found["metadata"].get("ownerReferences", ())]
