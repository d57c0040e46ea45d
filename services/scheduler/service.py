"""The scheduler's role: it runs the planner whenever it may decide, one record at a time."""

import asyncio
from contextlib import closing

from wakeline.events.base import CONTROLLER, SCHEDULER, SHIM, Event
from wakeline.events.position import Position
from wakeline.projections.statements import MAIN_KINDS, restated
from wakeline.projections.writers import NEW_TERM, QUEUES
from wakeline.services.common.runtime.writer import Writer
from wakeline.services.common.scheduling.handover import Handover
from wakeline.services.common.scheduling.planner import RETRY_ALL_EVERY_S, Planner
from wakeline.services.common.scheduling.unsynced import Unsynced
from wakeline.services.scheduler.models import place_models

# Kinds complete their first sync at different times, and that must not decide who goes first.
_FIRST_SYNC_TIMEOUT_S = 3


class Scheduler:
    name = SCHEDULER

    def __init__(self) -> None:
        # Decisions that only the periodic retry of all waiting work has found.
        self.missed_wakeups = 0

    async def lead(self, writer: Writer) -> None:
        handover = Handover(writer.previous)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(place_models(writer))
            tasks.create_task(self._place_pods(writer, handover))

    async def _place_pods(self, writer: Writer, handover: Handover) -> None:
        go_ahead = _GoAhead(writer)
        # After a restart the pods are known, so the planner is made while the shim still syncs.
        if not writer.state.writers.has_synced(SHIM, MAIN_KINDS[SHIM]):
            await go_ahead.wait()
        missed_before = self.missed_wakeups
        with closing(Planner(writer.state)) as planner:
            await go_ahead.wait()
            await writer.append(map(restated, handover.events(writer.state, writer.clock.now_ms())))
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(_retry_all_now_and_then(writer, planner))
                while True:
                    await go_ahead.wait()
                    events = await _decide(writer, planner)
                    self.missed_wakeups = missed_before + planner.missed_wakeups
                    if events:
                        await writer.append(events)
                    elif planner.busy:
                        await asyncio.sleep(0)
                    else:
                        await _rest(writer, planner)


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
            await writer.until(lambda: not self._first_syncs(), _FIRST_SYNC_TIMEOUT_S)
            self._overdue = self._first_syncs()
            await writer.until(lambda: _may_decide(writer))

    def _first_syncs(self) -> set[Position]:
        syncs = Unsynced(self._writer.state).syncs.values()
        return {sync.started_at for sync in syncs if sync.reason == NEW_TERM}


async def _decide(writer: Writer, planner: Planner) -> list[Event]:
    events = planner.decide(writer.clock.now_ms())
    with writer.follower.paused():
        while planner.searching:
            await asyncio.sleep(0)
            events = planner.decide(writer.clock.now_ms())
    return events


async def _rest(writer: Writer, planner: Planner) -> None:
    seen, deadline_ms = writer.state.position, planner.next_deadline_ms()
    timeout_s = None if deadline_ms is None else max(1, deadline_ms - writer.clock.now_ms()) / 1000
    await writer.until(lambda: writer.state.position != seen or planner.retries_all, timeout_s)


async def _retry_all_now_and_then(writer: Writer, planner: Planner) -> None:
    while True:
        await asyncio.sleep(RETRY_ALL_EVERY_S)
        planner.retry_all()
        writer.wake()
