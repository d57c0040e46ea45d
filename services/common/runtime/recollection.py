"""Reads what the last era said, for a writer that was not there when it ended."""

import asyncio
import logging
from contextlib import aclosing

from wakeline.events.errors import WakelineError
from wakeline.events.log.interface import Log
from wakeline.events.position import sequence_of
from wakeline.events.types.lifecycle import EraStarted
from wakeline.projections.fold import Fold
from wakeline.projections.state import State
from wakeline.projections.statements import MAIN_KINDS, Statements
from wakeline.services.common.runtime.eras import event_in
from wakeline.services.common.runtime.replay import stored_entries
from wakeline.services.common.runtime.writer import Writer

logger = logging.getLogger(__name__)
# An era that ended before the writer's first sync is passed over, but not without end.
_MOST_ERAS = 3


async def recollect(writer: Writer, kind: str = "") -> None:
    """Fill in `writer.stated` if the era's first list is still to come, and memory falls short."""
    name, known, writers = writer.name, writer.stated, writer.state.writers
    if (
        name not in MAIN_KINDS
        or not writers.era_at
        or writers.has_synced(name, kind or MAIN_KINDS[name])
    ):
        return
    if known and known.whole and name in known.writers:
        return
    try:
        writer.stated = await _read_back(writer.follower.log, writer.state, name) or known
    except WakelineError as fault:
        # Scheduling must not wait for this.
        logger.warning("The last era cannot be read, so old facts may look like news: %s", fault)


async def _read_back(log: Log, state: State, writer: str) -> Statements | None:
    bounds, end = await log.bounds(), sequence_of(state.writers.era_at)
    for _ in range(_MOST_ERAS):
        started = event_in(await log.get(end), EraStarted)
        if started is None or not bounds.first <= (first := started.previous or 1) < end:
            break
        fold = Fold(bounds.log_id, State(state.scope))
        async with aclosing(stored_entries(log, bounds, first)) as entries:
            async for entry in entries:
                if entry.sequence >= end:
                    break
                fold.apply(entry)
                await asyncio.sleep(0)
        if writer in (stated := Statements(fold.state)).writers:
            return stated
        end = first
    return None
