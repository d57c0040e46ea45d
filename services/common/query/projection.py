"""Keeps a user's SQLite tables in step with the log, one change at a time and exactly once.

The handler hears how each thing differs from what it was last told. That is stored, so an era that
says a thing again tells it nothing, and a sync that does not say it again tells it of a removal.
"""

import inspect
import logging
import sqlite3
from collections.abc import Callable, Iterable
from contextlib import aclosing
from typing import Any

from msgspec import Struct

from wakeline.events.backoff import Backoff
from wakeline.events.base import CONTROLLER, OBSERVERS, RECORDER, Thing
from wakeline.events.errors import InputError, LogReplaced, LogTrimmed
from wakeline.events.log.interface import Entry, Log, LogUnavailable
from wakeline.events.position import format_position, sequence_of
from wakeline.events.types.lifecycle import EraStarted, SyncCompleted
from wakeline.projections.fold import Fold, Step
from wakeline.projections.scopes import Scope
from wakeline.projections.state import State
from wakeline.services.common.query.projection_store import Progress, ProjectionStore
from wakeline.services.common.query.subscription import Start, batches_from, cursor_after
from wakeline.services.common.query.things import CONTROLLER_SYNCS, Key, Things, kinds_named
from wakeline.services.common.runtime.throttled_warning import ThrottledWarning

logger = logging.getLogger(__name__)


class Change(Struct, frozen=True):
    """`before` is None if the thing was added, and `after` is None if it was removed.

    Both are facts, such as a `Pod`. `position` and `time_ms` are those of the event that showed it.
    """

    thing: Thing
    before: Any
    after: Any
    position: str
    time_ms: int


Handler = Callable[[sqlite3.Connection, Change], object]


class DurableProjection:
    def __init__(
        self, log: Log, db: sqlite3.Connection, handler: Handler, kinds: tuple[str, ...], name: str
    ) -> None:
        if not isinstance(db, sqlite3.Connection) or not callable(handler):
            raise InputError("A projection needs an open sqlite3 connection, and then a function.")
        self._log, self._db, self._handler = log, db, handler
        self._kinds = kinds_named(kinds)
        self._store = ProjectionStore(db, name, self._kinds)
        self._things = Things(self._kinds)
        self._start = Start(None)
        # A log that was rolled back first shows a past that the handler has moved on from.
        self._in_the_past = False

    async def run(self, *, follow: bool) -> None:
        backoff, warning = Backoff(), ThrottledWarning(logger, "Reading the log")
        while True:
            try:
                fold, first = await self._open()
                async with aclosing(batches_from(self._log, fold, first, follow=follow)) as batches:
                    async for entries in batches:
                        backoff.reset()
                        warning.clear()
                        self._take_all(fold, entries)
                return
            except LogReplaced:
                pass
            except LogUnavailable as fault:
                if not follow:
                    raise
                warning.report(fault)
            await backoff.wait()

    async def _open(self) -> tuple[Fold, int]:
        bounds = await self._log.bounds()
        self._things, self._in_the_past = Things(self._kinds), False
        self._start = Start(self._store.progress.resume_after)
        try:
            first = await self._start.first_to_fold(self._log, bounds)
        except LogReplaced as fault:
            logger.warning("%s What came and went meanwhile is missed.", fault)
            self._in_the_past = self._start.is_from(bounds) and not isinstance(fault, LogTrimmed)
            self._start, first = Start(None), bounds.first
        # The fold is needed only for its fencing and its syncs.
        return Fold(bounds.log_id, State(Scope.MODELS)), first

    def _take_all(self, fold: Fold, entries: list[Entry]) -> None:
        with self._store.changing():
            for entry in entries:
                for step in fold.steps(entry):
                    if not step.ignored:
                        self._take(step, fold.state)
                try:
                    self._start.check(fold)
                except LogReplaced:
                    self._in_the_past = True
            if fold.sequence > sequence_of(self._start.position) and not self._in_the_past:
                self._store.progress = Progress(cursor_after(fold), fold.state.time_ms)

    def _take(self, step: Step, state: State) -> None:
        event, writer = step.event, step.writer
        assert event is not None
        if isinstance(event, EraStarted):
            self._things.known.clear()
        key = self._things.take(event, writer)
        if sequence_of(step.position) <= sequence_of(self._start.position):
            return
        if self._in_the_past:
            is_newer = step.time_ms > self._store.progress.time_ms
            if is_newer and writer in OBSERVERS and state.writers.sees(writer):
                self._catch_up(step, state)
        elif key:
            self._tell(key, step)
        elif isinstance(event, SyncCompleted):
            self._remove_unlisted(_proven_by(event, writer, state, self._store), step)

    def _catch_up(self, step: Step, state: State) -> None:
        self._in_the_past = False
        synced = state.writers.has_synced
        listed = self._store.listed()
        proven = [key for key, sync in listed if synced(_writer_of(sync, step.writer), sync)]
        self._remove_unlisted(proven, step)
        for key in self._things.known:
            self._tell(key, step)

    def _remove_unlisted(self, keys: Iterable[Key], step: Step) -> None:
        for key in keys:
            if key not in self._things.known:
                self._tell(key, step)

    def _tell(self, key: Key, step: Step) -> None:
        store, known = self._store, self._things.known.get(key)
        before, after = store.told(key), known.fact if known else None
        if before == after:
            return
        if known is None:
            store.drop(key)
        else:
            if before is None:
                # A name is free before its next owner takes it, though no sync has ended yet.
                self._remove_unlisted(store.namesakes(known), step)
            store.put(key, known)
        position = format_position(step.position)
        change = Change((after or before).thing(), before, after, position, step.time_ms)
        if inspect.iscoroutine(result := self._handler(self._db, change)):
            result.close()
            raise InputError("A handler runs inside a transaction, so it cannot be `async`.")


def _proven_by(
    event: SyncCompleted, writer: str, state: State, store: ProjectionStore
) -> list[Key]:
    """The things that have gone unless this era has them."""
    if not state.writers.in_sync(writer):
        return store.listed_by(event.kind)
    # That covers the kinds that the writer no longer syncs. A recorder has no controller beside it.
    observer = writer if writer in OBSERVERS else ""
    listed = store.listed()
    return [key for key, sync in listed if writer in (RECORDER, _writer_of(sync, observer))]


def _writer_of(sync: str, observer: str) -> str:
    return CONTROLLER if sync in CONTROLLER_SYNCS else observer
