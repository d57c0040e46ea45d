"""Writes what `kubectl describe pod` shows: the PodScheduled condition, and events."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable

from wakeline.events.facts.pods import Pod
from wakeline.events.facts.waits import Wait
from wakeline.projections.pods import PodState
from wakeline.services.kube.interface import (
    PODS,
    Conflict,
    Json,
    Kube,
    KubeError,
    NotFound,
    Refused,
)
from wakeline.services.kube.notices import post_notice, timestamp
from wakeline.services.runtime.backoff import Backoff, Complaint
from wakeline.services.runtime.writer import Writer
from wakeline.services.shim.unbound import Unbound, UnboundPods

logger = logging.getLogger(__name__)

_CONCURRENT_WRITES = 4
_MOST_QUEUED_EVENTS = 50_000
# While binds wait, each worker writes only this often, so that it is slowed but never starved.
_PAUSE_FOR_BINDS_S = 1.0
_LOOK_AGAIN_S = 0.05
_GATED = "SchedulingGated"


class Announcer:
    def __init__(self, kube: Kube, writer: Writer, unbound: UnboundPods) -> None:
        self._kube = kube
        self._writer = writer
        self._cluster = writer.state.cluster
        self._unbound = unbound
        self._waiting: dict[str, None] = {}
        self._order: deque[str] = deque()
        self._failed: dict[str, None] = {}
        self._bound: deque[tuple[Pod, str, int]] = deque(maxlen=_MOST_QUEUED_EVENTS)
        self._work = asyncio.Event()
        self._failure = asyncio.Event()
        self._complaint = Complaint(logger, "Writing pod conditions and events")

    def bound(self, pod: Pod, node: str) -> None:
        self._bound.append((pod, node, self._writer.clock.now_ms()))
        self._work.set()

    async def run(self, binds_waiting: Callable[[], int]) -> None:
        changes = self._cluster.track()
        changes.pods.update(dict.fromkeys(self._cluster.pending))
        try:
            async with asyncio.TaskGroup() as tasks:
                for _ in range(_CONCURRENT_WRITES):
                    tasks.create_task(self._work_through(binds_waiting))
                tasks.create_task(self._retry_failed())
                while True:
                    await self._writer.until(lambda: changes.pods or changes.nodes)
                    for uid in changes.pods:
                        if (pod := self._cluster.pending.get(uid)) and pod.wait:
                            self._queue(uid)
                    changes.clear()
        finally:
            self._cluster.untrack(changes)

    def _queue(self, uid: str) -> None:
        if uid not in self._waiting:
            self._waiting[uid] = None
            self._order.append(uid)
            self._work.set()

    async def _retry_failed(self) -> None:
        """Queued again at once, a pod that always fails would keep all events waiting."""
        while True:
            await self._failure.wait()
            backoff = Backoff(first_s=0.25, longest_s=30)
            await backoff.wait()
            while self._failed:
                for uid in self._failed:
                    self._queue(uid)
                self._failed.clear()
                await backoff.wait()
            self._failure.clear()

    async def _work_through(self, binds_waiting: Callable[[], int]) -> None:
        writer, backoff = self._writer, Backoff(longest_s=10)
        while True:
            await self._work.wait()
            await writer.until(lambda: writer.state.writers.in_sync(writer.name))
            for _ in range(int(_PAUSE_FOR_BINDS_S / _LOOK_AGAIN_S)):
                if not binds_waiting():
                    break
                await asyncio.sleep(_LOOK_AGAIN_S)
            try:
                await self._write_next()
                backoff.reset()
            except KubeError as fault:
                self._complaint.report(fault)
                await backoff.wait(fault.retry_after_s)

    async def _write_next(self) -> None:
        if self._order:
            uid = self._order.popleft()
            del self._waiting[uid]
            try:
                if pod := self._cluster.pending.get(uid):
                    await self._announce_wait(pod)
            except KubeError as fault:
                self._failed[uid] = None
                self._failure.set()
                if not isinstance(fault, Refused):
                    raise
                # A refusal says nothing about the next pod, so there is no cause to slow down.
                self._complaint.report(fault)
        elif self._bound:
            fact, node, time_ms = self._bound.popleft()
            message = f"Successfully assigned {fact.namespace}/{fact.name} to {node}"
            await self._post(fact, "Scheduled", message, time_ms, occasion=node)
        else:
            self._work.clear()

    async def _announce_wait(self, pod: PodState) -> None:
        fact, wait = pod.fact, pod.wait
        # The API server marks a gated pod itself.
        if wait is None or wait.code == _GATED or not fact.spec.managed:
            return
        unbound = await self._unbound.latest(fact)
        if unbound is None or _shows(unbound, wait):
            return
        now_ms = self._writer.clock.now_ms()
        try:
            await self._kube.patch(
                PODS,
                fact.namespace,
                fact.name,
                _condition_patch(unbound, wait, now_ms),
                subresource="status",
                strategic=True,
            )
        except (Conflict, NotFound):
            self._queue(fact.uid)
            return
        finally:
            self._unbound.doubt(fact.uid, unbound)
        self._complaint.clear()
        await self._post(fact, "FailedScheduling", wait.message, now_ms, unbound.version)

    async def _post(self, pod: Pod, reason: str, message: str, time_ms: int, occasion: str) -> None:
        try:
            await post_notice(
                self._kube,
                PODS,
                pod.thing(),
                reason=reason,
                message=message,
                warning=reason != "Scheduled",
                source=pod.spec.scheduler,
                time_ms=time_ms,
                occasion=occasion,
            )
        except (NotFound, Refused) as fault:
            # A namespace that is being deleted takes no events. That must not slow the others.
            self._complaint.report(fault)


def _reason(wait: Wait) -> str:
    return "Unschedulable" if wait.unschedulable else wait.code


def _shows(pod: Unbound, wait: Wait) -> bool:
    shown = pod.scheduled
    return shown is not None and (shown.reason, shown.message) == (_reason(wait), wait.message)


def _condition_patch(pod: Unbound, wait: Wait, now_ms: int) -> Json:
    condition = {
        "type": "PodScheduled",
        "status": "False",
        "reason": _reason(wait),
        "message": wait.message,
    }
    if pod.scheduled is None:
        condition["lastTransitionTime"] = timestamp(now_ms)
    # The version keeps a late write from marking a bound pod as unscheduled.
    return {"metadata": {"resourceVersion": pod.version}, "status": {"conditions": [condition]}}
