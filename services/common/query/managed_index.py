"""Keeps a log's index open and current, and replaces it when it turns out to be broken."""

import asyncio
import functools
import logging
from collections.abc import Awaitable, Callable, Coroutine
from copy import copy
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from wakeline.events.errors import WakelineError
from wakeline.events.log.interface import Bounds, Log
from wakeline.events.position import LAST_INDEX, START, Position, position_at
from wakeline.projections.fold import Cursor
from wakeline.projections.history_samples import Sample
from wakeline.projections.history_store import HistoryStore, IndexBroken, index_path, remove_index
from wakeline.projections.state import State
from wakeline.projections.troubles.memory import Speaker
from wakeline.projections.usage.notes import Observer
from wakeline.services.common.query.indexing import Indexing
from wakeline.services.common.runtime.replay import Progress

logger = logging.getLogger(__name__)
P = ParamSpec("P")
T = TypeVar("T")
Kept = TypeVar("Kept", bound="ManagedIndex")


def healing(
    ask: Callable[Concatenate[Kept, P], Awaitable[T]],
) -> Callable[Concatenate[Kept, P], Coroutine[Any, Any, T]]:
    """For whatever reads the index: if that is broken, rebuild it and ask again."""

    @functools.wraps(ask)
    async def asked(indexed: Kept, /, *args: P.args, **named: P.kwargs) -> T:
        while True:
            store = await indexed.whole_store()
            try:
                answer = await ask(indexed, *args, **named)
            except IndexBroken as fault:
                await indexed.heal(store, fault)
            else:
                if store is indexed.store:
                    return answer

    return asked


class ManagedIndex:
    store: HistoryStore
    bounds: Bounds
    _indexing: Indexing

    def __init__(self, log: Log, directory: Path | None, progress: Progress | None) -> None:
        self.log = log
        self._directory = directory
        self._progress = progress
        self._log_id: str | None = None
        self._path: Path | None = None
        self._rebuilds = 0
        self._states: dict[Position, State] = {}
        self._follows = False
        self._filling = True
        self._turn = asyncio.Lock()

    @property
    def last(self) -> Position:
        """The end of the last record that is indexed."""
        cursor = self._indexing.head.cursor
        return position_at(cursor.sequence, LAST_INDEX) if cursor else START

    @property
    def latest_sample(self) -> Sample | None:
        return self._indexing.head.latest

    @property
    def covered_ms(self) -> int:
        """When an observer first logged what explains failures, or 0 if none has."""
        return self._indexing.head.troubles.covered_ms

    @property
    def speakers(self) -> dict[str, Speaker]:
        """The writers that hold a term at the end of the log, by name."""
        speakers = self._indexing.head.troubles.speakers
        return {name: each for name, each in speakers.items() if each.term}

    @property
    def observer(self) -> Observer:
        """A copy of what the usage notes know of the shim or recorder at the end of the log."""
        return copy(self._indexing.head.observer)

    @property
    def damage(self) -> str:
        return self._indexing.damage

    async def refresh(self) -> bool:
        """Take in what has been appended, or start again after a wipe. True if anything changed."""
        async with self._turn:
            before = self._span() if self._log_id else None
            await self._catch_up()
            return before != self._span()

    async def whole_store(self) -> HistoryStore:
        """While a new index is being filled, this waits for it."""
        if self._filling:
            async with self._turn:
                if self._filling:
                    await self._catch_up()
        return self.store

    async def heal(self, store: HistoryStore, fault: IndexBroken) -> None:
        async with self._turn:
            if store is self.store:
                await self._discard(fault)
                await self._catch_up()

    async def close(self) -> None:
        if self._log_id is not None:
            self._log_id, self._filling = None, True
            self._states.clear()
            await self.store.close()

    async def _take_head(self, position: Position) -> State | None:
        """A command that has just indexed the log need not fold it again."""
        async with self._turn:
            indexer = self._indexing.indexer
            if indexer is None or self._follows or position != self.last:
                return None
            self._indexing.drop_fold()
            return indexer.fold.state

    def _span(self) -> tuple[int, Cursor] | None:
        head = self._indexing.head
        return (head.first, head.cursor) if head.cursor else None

    async def _catch_up(self) -> None:
        while True:
            bounds = await self.log.bounds()
            try:
                if bounds.log_id != self._log_id:
                    await self._open(bounds.log_id)
                self.bounds, span = bounds, self._span()
                await self._indexing.catch_up(bounds, self._progress)
            except IndexBroken as fault:
                await self._discard(fault)
            else:
                if span != self._span():
                    self._states.clear()
                self._filling = False
                return

    async def _open(self, log_id: str) -> None:
        await self.close()
        self._path = self._directory and path_of_index(self.log, log_id, self._directory)
        self.store = await HistoryStore.open(self._path)
        self._indexing = Indexing(self.log, self.store)
        self._log_id = log_id

    async def _discard(self, fault: IndexBroken) -> None:
        """Try a new file first, and then a temporary one."""
        await self.close()
        if self._path is None:
            raise WakelineError(f"Cannot keep an index of the log in a temporary file: {fault}.")
        self._rebuilds += 1
        if self._rebuilds == 1 and self._path.exists():
            logger.warning("The index is damaged (%s), so it is built again.", fault)
            remove_index(self._path)
        else:
            logger.warning(
                "Cannot keep an index in %s (%s), so none is kept.", self._directory, fault
            )
            self._directory = None


def path_of_index(log: Log, log_id: str, directory: Path) -> Path:
    file = getattr(log, "path", None)
    return index_path(directory, log_id, str(Path(file).resolve()) if file else "")
