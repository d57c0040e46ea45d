"""The newest state, with no wait for an index: from a service's snapshot, or from the last era."""

from contextlib import aclosing, suppress
from typing import NamedTuple

from wakeline.events.errors import WakelineError
from wakeline.events.log.interface import Bounds, Log, LogDamaged
from wakeline.projections.fold import Fold, UnreadableRecord
from wakeline.projections.history_store import HistoryStore, IndexBroken
from wakeline.projections.snapshots import SqliteSnapshots, open_snapshot
from wakeline.projections.state import State
from wakeline.services.common.query.managed_index import path_of_index
from wakeline.services.common.runtime.location import LogOptions, index_dir, saved_snapshots
from wakeline.services.common.runtime.replay import Progress, start_for, stored_entries


class Newest(NamedTuple):
    """With `damage`, the state is that of the last record before it."""

    state: State
    damage: WakelineError | None


async def newest_state(log: Log, progress: Progress, caches_of: LogOptions | None = None) -> Newest:
    """It starts from a snapshot or the index in that data directory, if one is of this log."""
    bounds = await log.bounds()
    first = await start_for(log, bounds, None)
    fold = (caches_of and await _head_start(log, bounds, first, caches_of)) or Fold(bounds.log_id)
    entries = stored_entries(log, bounds, max(first, fold.sequence + 1), progress)
    try:
        async with aclosing(entries):
            async for entry in entries:
                fold.apply(entry)
    except (LogDamaged, UnreadableRecord) as fault:
        if not fold.state.position:
            raise
        return Newest(fold.state, fault)
    return Newest(fold.state, None)


async def _head_start(log: Log, bounds: Bounds, first: int, where: LogOptions) -> Fold | None:
    async def belongs(fold: Fold | None) -> bool:
        cursor = fold.cursor if fold else None
        if cursor is None or cursor.log_id != bounds.log_id or cursor.sequence < first:
            return False
        return await cursor.find_in(log) is not None

    with suppress(LogDamaged, IndexBroken, OSError):
        for path in saved_snapshots(where):
            if await belongs(fold := open_snapshot(await SqliteSnapshots(path).read())):
                return fold
        if (path := path_of_index(log, bounds.log_id, index_dir(where))).exists():
            store = await HistoryStore.open(path)
            try:
                fold = await store.checkpoint(first, bounds.last)
            finally:
                await store.close()
            if await belongs(fold):
                return fold
    return None
