"""Runs a keeper for each WorkerSet in the log, and wakes it when something of its own changes."""

import asyncio
from collections.abc import Callable

from msgspec.structs import replace

from wakeline.events.facts.workers import WorkerSet
from wakeline.events.types.workers import Expectation
from wakeline.projections.pods import PodState
from wakeline.services.controller.workers.autoscaling.autoscaler import Autoscaling
from wakeline.services.controller.workers.context import Context
from wakeline.services.controller.workers.headless import watch_services
from wakeline.services.controller.workers.keeper import Keeper


class Fleet:
    """Make it before the term's sync starts, while what was known before is still at hand."""

    def __init__(self, context: Context, autoscaling: Autoscaling) -> None:
        self._context, self._autoscaling = context, autoscaling
        self._state = context.writer.state
        self._keepers: dict[str, Keeper] = {}
        self._running: dict[str, tuple[WorkerSet, asyncio.Task[None]]] = {}
        previous = context.writer.previous
        # If the sets are there, an earlier term has already said all this again.
        known = previous.worker_sets if previous and not self._state.workers.sets else []
        self._carried: list[Expectation] = [
            replace(expected, causes=())
            for progress in known
            for expected in (*progress.creates.values(), *progress.deletes.values())
        ]

    async def run(self) -> None:
        context, cluster, sets = self._context, self._state.cluster, self._state.workers.sets
        await context.writer.until(lambda: sets and context.may_write())
        await context.writer.append(self._carried)
        context.feed.on_change = self._poke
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
            del self._keepers[uid]
        for uid, fact in sets.by_uid.items():
            if uid in self._running:
                if self._running[uid][0] is not fact:
                    self._running[uid] = fact, self._running[uid][1]
                    self._poke(uid)
            elif wanted := context.feed.wanted.get(uid):
                keeper = self._keepers[uid] = Keeper(context, wanted, self._autoscaling)
                self._running[uid] = fact, tasks.create_task(keeper.run())
        await context.writer.until(lambda: sets.revision != revision or context.braked() != braked)
        if context.braked() != braked:
            for keeper in self._keepers.values():
                keeper.poke()

    def _poke(self, uid: str) -> None:
        if keeper := self._keepers.get(uid):
            keeper.poke()

    def _pod_changed(self, pod: PodState) -> None:
        self._poke(pod.fact.application)

    def _services_lost(self, may_have_gone: Callable[[str], bool]) -> None:
        for keeper in self._keepers.values():
            # A keeper in the middle of a call cannot tell yet whether the loss is its own.
            if not keeper.service.uid or may_have_gone(keeper.service.uid):
                keeper.service.doubt()
