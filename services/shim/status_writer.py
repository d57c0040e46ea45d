"""Writes what `kubectl describe pod` shows: the PodScheduled condition, nominations and events."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from wakeline.events.backoff import Backoff
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.waits import Wait
from wakeline.services.common.kube.fair_slots import FairSlots
from wakeline.services.common.kube.interface import (
    PODS,
    Conflict,
    Json,
    Kube,
    KubeError,
    NotFound,
    Refused,
)
from wakeline.services.common.kube.notices import post_notice
from wakeline.services.common.runtime.moments import timestamp
from wakeline.services.common.runtime.throttled_warning import ThrottledWarning
from wakeline.services.common.runtime.writer import Writer
from wakeline.services.shim.nominations import Nominations
from wakeline.services.shim.unbound import Unbound, UnboundPods

logger = logging.getLogger(__name__)

_WRITES_PER_NAMESPACE = 4
_CONCURRENT_WRITES = 32
_MOST_QUEUED_EVENTS = 50_000
# While binds wait, each worker writes only this often, so that it is slowed but never starved.
_PAUSE_FOR_BINDS_S = 1.0
_LOOK_AGAIN_S = 0.05
_GATED = "SchedulingGated"
_FAILED = "FailedScheduling"
# A gang's pods are made one by one, so this is no cause for a warning.
_ASSEMBLING = "GangIncomplete"


@dataclass(slots=True)
class _Backlog:
    """The pending writes of one namespace, so that its broken webhook delays no other."""

    pods: deque[str] = field(default_factory=deque)
    bound: deque[tuple[Pod, str, int]] = field(default_factory=deque)
    workers: int = 0


class StatusWriter:
    def __init__(self, kube: Kube, writer: Writer, unbound: UnboundPods) -> None:
        self._kube = kube
        self._writer = writer
        self._cluster = writer.state.cluster
        self._unbound = unbound
        self._nominations = Nominations(writer.state)
        self._slots = FairSlots(_CONCURRENT_WRITES)
        self._backlogs: dict[str, _Backlog] = {}
        self._queued_pods: set[str] = set()
        self._queued_events = 0
        self._needing_workers: dict[str, None] = {}
        self._failed: dict[str, None] = {}
        self._work = asyncio.Event()
        self._failure = asyncio.Event()
        self._warning = ThrottledWarning(logger, "Writing pod conditions and events")

    def bound(self, pod: Pod, node: str) -> None:
        if self._queued_events < _MOST_QUEUED_EVENTS:
            self._queued_events += 1
            self._backlog_of(pod).bound.append((pod, node, self._writer.clock.now_ms()))

    async def run(self, binds_are_busy: Callable[[], bool]) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow_pods())
            tasks.create_task(self._retry_failed())
            while await self._work.wait():
                self._work.clear()
                for namespace in self._needing_workers:
                    backlog = self._backlogs[namespace]
                    wanted = min(_WRITES_PER_NAMESPACE, len(backlog.pods) + len(backlog.bound))
                    while backlog.workers < wanted:
                        backlog.workers += 1
                        tasks.create_task(self._work_through(namespace, binds_are_busy))
                self._needing_workers.clear()

    async def _follow_pods(self) -> None:
        cluster, nominations = self._cluster, self._nominations
        changes = cluster.track()
        changes.pods.update(dict.fromkeys([*cluster.pending, *cluster.placed]))
        try:
            while True:
                await self._writer.until(
                    lambda: changes.pods or changes.nodes or nominations.behind
                )
                for uid in (*nominations.catch_up(), *changes.pods):
                    self._queue(uid)
                changes.clear()
        finally:
            cluster.untrack(changes)

    def _queue(self, uid: str) -> None:
        nominated = self._nominations.node_for(uid)
        if nominated is None or uid in self._queued_pods:
            return
        pod = self._cluster.pods[uid]
        if pod.fact.spec.managed and (pod.wait or nominated):
            self._queued_pods.add(uid)
            self._backlog_of(pod.fact).pods.append(uid)

    def _backlog_of(self, pod: Pod) -> _Backlog:
        backlog = self._backlogs.get(pod.namespace)
        if backlog is None:
            backlog = self._backlogs[pod.namespace] = _Backlog()
        if backlog.workers < _WRITES_PER_NAMESPACE:
            self._needing_workers[pod.namespace] = None
            self._work.set()
        return backlog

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

    async def _work_through(self, namespace: str, binds_are_busy: Callable[[], bool]) -> None:
        writer, backlog, backoff = self._writer, self._backlogs[namespace], Backoff(longest_s=10)
        while backlog.pods or backlog.bound:
            await writer.until(lambda: writer.state.writers.sees(writer.name))
            try:
                async with self._slots.slot(namespace):
                    for _ in range(int(_PAUSE_FOR_BINDS_S / _LOOK_AGAIN_S)):
                        if not binds_are_busy():
                            break
                        await asyncio.sleep(_LOOK_AGAIN_S)
                    await self._write_next(backlog)
                backoff.reset()
            except KubeError as fault:
                self._warning.report(fault)
                await backoff.wait(fault.retry_after_s)
        backlog.workers -= 1
        if not backlog.workers:
            del self._backlogs[namespace]
            self._needing_workers.pop(namespace, None)

    async def _write_next(self, backlog: _Backlog) -> None:
        if backlog.pods:
            uid = backlog.pods.popleft()
            self._queued_pods.remove(uid)
            try:
                await self._write_status(uid)
            except KubeError as fault:
                self._failed[uid] = None
                self._failure.set()
                if not isinstance(fault, Refused):
                    raise
                # A refusal says nothing about the next pod, so there is no cause to slow down.
                self._warning.report(fault)
        elif backlog.bound:
            fact, node, time_ms = backlog.bound.popleft()
            self._queued_events -= 1
            message = f"Successfully assigned {fact.namespace}/{fact.name} to {node}"
            await self._post(fact, "Scheduled", message, time_ms, occasion=node)

    async def _write_status(self, uid: str) -> None:
        nominated = self._nominations.node_for(uid)
        if nominated is None:
            return
        pod = self._cluster.pods[uid]
        fact, wait = pod.fact, pod.wait
        unbound = await self._unbound.latest(fact)
        if unbound is None:
            return
        now_ms = self._writer.clock.now_ms()
        status: Json = {}
        if unbound.nominated != nominated:
            status["nominatedNodeName"] = nominated or None
        # The API server marks a gated pod itself.
        if wait and wait.code != _GATED and not _shows(unbound, wait):
            status["conditions"] = [_condition(unbound, wait, now_ms)]
        if not status:
            return
        # The version keeps a late write from marking a bound pod as unscheduled.
        body = {"metadata": {"resourceVersion": unbound.version}, "status": status}
        try:
            await self._kube.patch(
                PODS, fact.namespace, fact.name, body, subresource="status", strategic=True
            )
        except (Conflict, NotFound):
            self._queue(uid)
            return
        finally:
            self._unbound.doubt(uid, unbound)
        self._warning.clear()
        if wait and "conditions" in status:
            reason = _ASSEMBLING if wait.code == _ASSEMBLING else _FAILED
            await self._post(fact, reason, wait.message, now_ms, unbound.version)

    async def _post(self, pod: Pod, reason: str, message: str, time_ms: int, occasion: str) -> None:
        try:
            await post_notice(
                self._kube,
                PODS,
                pod.thing(),
                reason=reason,
                message=message,
                warning=reason == _FAILED,
                source=pod.spec.scheduler,
                time_ms=time_ms,
                occasion=occasion,
            )
        except (NotFound, Refused) as fault:
            # A namespace that is being deleted takes no events. That must not slow the others.
            self._warning.report(fault)


def _reason(wait: Wait) -> str:
    return "Unschedulable" if wait.unschedulable else wait.code


def _shows(pod: Unbound, wait: Wait) -> bool:
    shown = pod.scheduled
    return shown is not None and (shown.reason, shown.message) == (_reason(wait), wait.message)


def _condition(pod: Unbound, wait: Wait, now_ms: int) -> Json:
    condition = {
        "type": "PodScheduled",
        "status": "False",
        "reason": _reason(wait),
        "message": wait.message,
    }
    if pod.scheduled is None:
        condition["lastTransitionTime"] = timestamp(now_ms)
    return condition
