"""Brings the history index up to the end of the log, and folds from its checkpoints."""

import asyncio
import time
from contextlib import aclosing

from msgspec.structs import replace

from wakeline.events.base import ERA
from wakeline.events.log.interface import Bounds, Log, LogDamaged
from wakeline.events.position import LAST_INDEX, Position, index_of, position_at, sequence_of
from wakeline.projections.fold import Fold, UnreadableRecord, starts_era
from wakeline.projections.history import Gap, Head, Indexer
from wakeline.projections.history_store import HistoryStore, freeze
from wakeline.services.common.runtime.moments import Moment
from wakeline.services.common.runtime.replay import (
    Progress,
    fold_unless_past,
    record_time_ms,
    stored_entries,
)

# Checkpoints lie further apart in a large state, so that they never outweigh the log.
CHECKPOINT_AFTER_EVENTS = 20_000
_PODS_PER_EVENT = 2
# The newest state is asked for most, so it gets a checkpoint of its own after this share of that.
_HEAD_SHARE = 10
_LONGEST_TURN_S = 0.02


async def fold_to(log: Log, store: HistoryStore, bounds: Bounds, era: int, at: Position) -> Fold:
    """The fold just after `at`, which lies in the era that starts at the sequence `era`."""
    sequence = sequence_of(at)
    whole = index_of(at) == LAST_INDEX
    fold = await store.checkpoint(era, sequence if whole else sequence - 1) or Fold(bounds.log_id)
    first, pace = max(fold.sequence + 1, era), _Pace()
    async with aclosing(stored_entries(log, replace(bounds, last=sequence), first)) as entries:
        async for entry in entries:
            fold_unless_past(fold, entry, None if whole else Moment(position=at))
            await pace.give_way()
    return fold


class Indexing:
    """`damage` says why the index stops short of the log's end, if it does."""

    def __init__(self, log: Log, store: HistoryStore) -> None:
        self.head = Head(first=1)
        self.damage = ""
        self.indexer: Indexer | None = None
        self._log = log
        self._store = store

    async def catch_up(self, bounds: Bounds, progress: Progress | None) -> None:
        try:
            while not await self._try(bounds, progress):
                self.drop_fold()
        except BaseException:
            # It may have stopped in the middle of a record.
            self.drop_fold()
            raise

    async def resume(self, bounds: Bounds) -> Indexer:
        """The indexer, with its fold at the head."""
        head = self.head
        if self.indexer is None:
            fold = Fold(bounds.log_id)
            if head.cursor:
                end = position_at(head.cursor.sequence, LAST_INDEX)
                fold = await fold_to(self._log, self._store, bounds, head.era, end)
            self.indexer = Indexer(fold, head, await self._store.held_troubles())
        return self.indexer

    def drop_fold(self) -> None:
        if self.indexer:
            self.indexer.close()
        self.indexer = None

    async def _try(self, bounds: Bounds, progress: Progress | None) -> bool:
        """False if another process changed the index meanwhile."""
        self.damage = ""
        stored = await self._store.head()
        if stored and not await self._describes_log(stored, bounds):
            await self._store.clear()
            return False
        if stored and stored.first < bounds.first:
            await self._store.trim(replace(stored, first=bounds.first))
            return False
        if self.indexer is None or stored is None or stored.cursor != self.indexer.fold.cursor:
            self.drop_fold()
            self.head = stored or Head(first=bounds.first)
        following = self.head.cursor.sequence + 1 if self.head.cursor else bounds.first
        if following > bounds.last:
            return True
        indexer = await self.resume(bounds)
        while True:
            try:
                if not await self._read(indexer, bounds, following, progress):
                    return False
                return await self._commit(indexer, last=True)
            except (LogDamaged, UnreadableRecord) as fault:
                broken = max(indexer.fold.sequence + 1, following)
                era = await self._log.last_from(ERA)
                if not (era and starts_era(era) and broken < era.sequence <= bounds.last):
                    self.damage = str(fault)
                    return await self._commit(indexer, last=True)
                # A new era owes nothing to the records before it.
                self.head.gaps = [*self.head.gaps, Gap(broken, era.sequence, str(fault))]
                indexer.notes.skip_records()
                following = era.sequence

    async def _read(
        self, indexer: Indexer, bounds: Bounds, first: int, progress: Progress | None
    ) -> bool:
        pace = _Pace()
        async with aclosing(stored_entries(self._log, bounds, first, progress)) as entries:
            async for entry in entries:
                indexer.add(entry, record_time_ms(entry))
                due = max(self._events_since_checkpoint(), indexer.chunk.events) >= _gap(indexer)
                if due and not await self._commit(indexer, last=False):
                    return False
                await pace.give_way()
        return True

    async def _commit(self, indexer: Indexer, *, last: bool) -> bool:
        if not indexer.chunk.records:
            return True
        chunk, head, checkpoint = indexer.take(last=last), self.head, b""
        if not last:
            head.checkpointed_events = head.events
        if not last or head.events - head.saved_events >= _gap(indexer) // _HEAD_SHARE:
            head.saved_events = head.events
            checkpoint = await asyncio.to_thread(freeze, indexer.fold)
        return await self._store.commit(chunk, head, checkpoint, lasting=not last)

    def _events_since_checkpoint(self) -> int:
        return self.head.events - self.head.checkpointed_events

    async def _describes_log(self, head: Head, bounds: Bounds) -> bool:
        cursor = head.cursor
        if cursor is None or cursor.log_id != bounds.log_id or bounds.first < head.first:
            return False
        try:
            # After a cut in the middle of an era, the rest of that era folds to other states.
            if head.first < bounds.first and not starts_era(await self._log.get(bounds.first)):
                return False
            return await cursor.find_in(self._log) is not None
        except LogDamaged:
            return False


def _gap(indexer: Indexer) -> int:
    return max(CHECKPOINT_AFTER_EVENTS, len(indexer.fold.state.cluster.pods) // _PODS_PER_EVENT)


class _Pace:
    """Lets the loop's other tasks run, such as the heartbeats of a process that also serves."""

    def __init__(self) -> None:
        self._due_s = time.monotonic() + _LONGEST_TURN_S

    async def give_way(self) -> None:
        if time.monotonic() >= self._due_s:
            await asyncio.sleep(0)
            self._due_s = time.monotonic() + _LONGEST_TURN_S
