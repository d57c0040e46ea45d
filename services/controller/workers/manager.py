"""Runs a reconciler for each WorkerSet in the log, and requeues it when its set or pods change."""

import asyncio
from collections.abc import Callable

from msgspec.structs import replace

from wakeline.events.facts.workers import WorkerSet
from wakeline.events.types.workers import Expectation
from wakeline.projections.pods import PodState
from wakeline.services.controller.workers.autoscaling.autoscaler import Autoscaling
from wakeline.services.controller.workers.context import Context
from wakeline.services.controller.workers.headless import watch_services
from wakeline.services.controller.workers.reconciler import WorkerSetReconciler


class Manager:
    """Create it before the term's sync starts, so that it can copy the previous era's calls."""

    def __init__(self, context: Context, autoscaling: Autoscaling) -> None:
        self._context, self._autoscaling = context, autoscaling
        self._state = context.writer.state
        self._reconcilers: dict[str, WorkerSetReconciler] = {}
        self._running: dict[str, tuple[WorkerSet, asyncio.Task[None]]] = {}
        previous = context.writer.previous
        # If the sets are logged, an earlier term of this era has carried the calls over.
        known = previous.worker_sets if previous and not self._state.workers.sets else []
        self._carried: list[Expectation] = [
            replace(expected, causes=(), restated=True)
            for progress in known
            for expected in (*progress.creates.values(), *progress.deletes.values())
        ]

    async def run(self) -> None:
        context, cluster, sets = self._context, self._state.cluster, self._state.workers.sets
        await context.writer.until(lambda: sets and context.may_write())
        await context.writer.append(self._carried)
        context.feed.on_change = self._requeue
        cluster.on_change.append(self._pod_changed)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(watch_services(context.kube, self._services_lost))
                while True:
                    await self._follow(tasks)
        finally:
            cluster.on_change.remove(self._pod_changed)

    async def _follow(self, tasks: asyncio.TaskGroup) -> None:
        context, sets = self._context, self._state.workers.sets
        revision, braked = sets.revision, context.braked()
        for uid in [uid for uid in self._running if uid not in sets.by_uid]:
            self._running.pop(uid)[1].cancel()
            del self._reconcilers[uid]
        for uid, fact in sets.by_uid.items():
            if uid in self._running:
                if self._running[uid][0] is not fact:
                    self._running[uid] = fact, self._running[uid][1]
                    self._requeue(uid)
            elif wanted := context.feed.wanted.get(uid):
                reconciler = self._reconcilers[uid] = WorkerSetReconciler(
                    context, wanted, self._autoscaling
                )
                self._running[uid] = fact, tasks.create_task(reconciler.run())
        await context.writer.until(lambda: sets.revision != revision or context.braked() != braked)
        if context.braked() != braked:
            for reconciler in self._reconcilers.values():
                reconciler.requeue()

    def _requeue(self, uid: str) -> None:
        if reconciler := self._reconcilers.get(uid):
            reconciler.requeue()

    def _pod_changed(self, pod: PodState) -> None:
        self._requeue(pod.fact.application)

    def _services_lost(self, may_have_gone: Callable[[str], bool]) -> None:
        for reconciler in self._reconcilers.values():
            # In the middle of a call, a reconciler does not know its Service's UID yet.
            if not reconciler.service.uid or may_have_gone(reconciler.service.uid):
                reconciler.service.recheck()
