"""Plays a scenario on virtual time, and leaves its records in a real log."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path

from wakeline.events.errors import InputError, WakelineError
from wakeline.events.log.interface import Entry, Log
from wakeline.events.record import decode_record, events_of
from wakeline.events.types.lifecycle import TermClaimed
from wakeline.projections.fold import Fold
from wakeline.projections.scopes import Scope
from wakeline.projections.snapshots import SqliteSnapshots, open_snapshot, take_snapshot
from wakeline.services.common.query.indexed import IndexedLog, open_indexed
from wakeline.services.common.runtime.replay import stored_entries
from wakeline.services.simulation.demo.stage import Line, Scenario, Stage
from wakeline.services.simulation.discovery import modules_in
from wakeline.services.simulation.loop import EPOCH_MS, run_virtual
from wakeline.services.simulation.world import SIMULATED_HOME, World

# Virtual time runs ahead of the clock. Starting this long ago keeps the records in the past.
# A scenario that takes longer says so in `LASTS_S`.
_LASTS_S = 120


@dataclass
class DemoRun:
    """`digests` has each way of reaching the final state, with what it came to."""

    lines: list[Line]
    suggestions: list[tuple[str, str]]
    entries: list[Entry]
    digests: dict[str, str]
    snapshot: dict[str, bytes]
    conclude: Callable[[IndexedLog], Awaitable[None]] | None


def scenarios() -> dict[str, tuple[str, Scenario]]:
    """Each one's title and play, by name."""
    return {
        name.replace("_", "-"): ((module.__doc__ or "").partition("\n")[0], module.play)
        for name, module in modules_in(f"{__package__}.scenarios").items()
    }


async def perform(scenario: Scenario, log: Log, snapshot_file: Path) -> DemoRun:
    """An earlier demo in the log is replaced. Any other content is left alone, with an error."""
    last = await _last_of_earlier_demo(log)
    demo_run = await asyncio.to_thread(lambda: run_virtual(_play(scenario, last)))
    for entry in demo_run.entries:
        await log.append(entry.writer, entry.data)
    if last:
        await log.trim(last.sequence + 1)
    stored = [entry async for entry in stored_entries(log, await log.bounds())]
    if stored != demo_run.entries:
        raise WakelineError("Something else wrote to the demo's log meanwhile. Run the demo again.")
    if demo_run.conclude:
        async with open_indexed(log) as indexed:
            await demo_run.conclude(indexed)
    snapshots = SqliteSnapshots(snapshot_file)
    await snapshots.write(demo_run.snapshot)
    restored, replayed = open_snapshot(await snapshots.read()), Fold("")
    for entry in stored:
        replayed.apply(entry)
    demo_run.digests["a snapshot, read back from SQLite"] = (
        restored.state.digest() if restored else "unreadable"
    )
    demo_run.digests[f"a replay of the log's {len(stored)} records"] = replayed.state.digest()
    return demo_run


async def _play(scenario: Scenario, last: Entry | None) -> DemoRun:
    lasts_s = getattr(sys.modules[scenario.__module__], "LASTS_S", _LASTS_S)
    skew_ms = time.time_ns() // 1_000_000 - lasts_s * 1000 - EPOCH_MS
    world = World(last.sequence if last else 0, skew_ms=skew_ms)
    stage = Stage(world)
    if last:
        # The records must have here the positions that they will have in the real log.
        world.log.entries.append(last)
        await world.start_era("the demo runs again")
    await scenario(stage)
    await stage.checker.converge()
    folds = {
        name: instance.host.follower.fold
        for name, instance in world.instances.items()
        if instance.host and instance.running and instance.host.follower.state.scope is Scope.WHOLE
    }
    return DemoRun(
        stage.lines,
        stage.suggestions,
        world.log.entries[1 if last else 0 :],
        {f"the {name}'s live state": fold.state.digest() for name, fold in folds.items()},
        take_snapshot(next(iter(folds.values()))),
        stage.conclude,
    )


async def _last_of_earlier_demo(log: Log) -> Entry | None:
    last, simulated = None, False
    async with aclosing(stored_entries(log, await log.bounds())) as entries:
        async for last in entries:
            events = events_of(decode_record(last.data)) or ()
            homes = [event.home for event in events if isinstance(event, TermClaimed)]
            simulated = (
                all(home.startswith(SIMULATED_HOME) for home in homes) if homes else simulated
            )
            if homes and not simulated:
                break
    if last and not simulated:
        raise InputError(
            "This log holds records that no demo wrote, so the demo leaves it alone. "
            "Leave out --log and WAKELINE_LOG, or name a new file."
        )
    return last
