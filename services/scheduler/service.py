"""The scheduler's role: it runs the planner whenever it may decide, one record at a time."""

import asyncio
from contextlib import closing

from wakeline.events.base import CONTROLLER, SCHEDULER, SHIM
from wakeline.services.runtime.writer import Writer
from wakeline.services.scheduler.handover import Handover
from wakeline.services.scheduler.models.service import place_models
from wakeline.services.scheduler.planner import Planner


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
        and writers.has_synced(CONTROLLER)
        and writers.brake.stops != "all"
    )


async def _place_pods(writer: Writer, handover: Handover) -> None:
    await writer.until(lambda: _may_decide(writer))
    await writer.append(handover.events(writer.state, writer.clock.now_ms()))
    with closing(Planner(writer.state)) as planner:
        while True:
            await writer.until(lambda: _may_decide(writer))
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
