"""The scheduler's role: it runs the planner whenever it may decide, one record at a time."""

import asyncio
from contextlib import closing

from wakeline.events.base import CONTROLLER, SCHEDULER, SHIM
from wakeline.events.position import Position
from wakeline.projections.writers import NEW_TERM, QUEUES
from wakeline.services.common.runtime.writer import Writer
from wakeline.services.common.scheduling.handover import Handover
from wakeline.services.common.scheduling.planner import Planner
from wakeline.services.common.scheduling.unsynced import Unsynced
from wakeline.services.scheduler.models import place_models

# Kinds complete their first sync at different times, and that must not decide who goes first.
_FIRST_SYNC_PATIENCE_S = 3


class Scheduler:
    name = SCHEDULER

    async def lead(self, writer: Writer) -> None:
        handover = Handover(writer.previous)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(place_models(writer))
            tasks.create_task(_place_pods(writer, handover))


def _may_decide(writer: Writer) -> bool:
    writers = writer.state.writers
    return (
        writer.at_head
        and writer.can_trust(SHIM)
        and writers.has_synced(CONTROLLER, QUEUES)
        and writers.brake.stops != "all"
    )


class _GoAhead:
    """When the scheduler may decide. It waits a little for a first sync, but only once for each."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._overdue: set[Position] = set()

    async def wait(self) -> None:
        writer = self._writer
        await writer.until(lambda: _may_decide(writer))
        while not self._first_syncs() <= self._overdue:
            await writer.until(lambda: not self._first_syncs(), _FIRST_SYNC_PATIENCE_S)
            self._overdue = self._first_syncs()
            await writer.until(lambda: _may_decide(writer))

    def _first_syncs(self) -> set[Position]:
        syncs = Unsynced(self._writer.state).syncs.values()
        return {sync.started_at for sync in syncs if sync.reason == NEW_TERM}


async def _place_pods(writer: Writer, handover: Handover) -> None:
    go_ahead = _GoAhead(writer)
    await go_ahead.wait()
    await writer.append(handover.events(writer.state, writer.clock.now_ms()))
    with closing(Planner(writer.state)) as planner:
        while True:
            await go_ahead.wait()
            seen = writer.state.position
            if events := planner.decide(writer.clock.now_ms()):
                await writer.append(events)
            elif planner.busy:
                await asyncio.sleep(0)
            else:
                await _rest(writer, seen, planner.next_deadline_ms())


async def _rest(writer: Writer, seen: int, deadline_ms: int | None) -> None:
    timeout_s = None if deadline_ms is None else max(1, deadline_ms - writer.clock.now_ms()) / 1000
    await writer.until(lambda: writer.state.position != seen, timeout_s)
