"""The one sync procedure, for every kind and every writer.

Settle the calls in flight. Log that a sync has started. List the source, and log how it differs
from the fold. Log that the sync is complete, then follow changes until the source is lost.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from wakeline.events.backoff import Backoff
from wakeline.events.base import Event
from wakeline.events.errors import WakelineError
from wakeline.events.position import causes
from wakeline.events.record import EventTooLarge, encode_event
from wakeline.events.types.lifecycle import CursorAdvanced, SyncCompleted, SyncStarted
from wakeline.projections.statements import MAIN_KINDS, without_milestones
from wakeline.projections.table import Named, Table
from wakeline.projections.writers import NEW_TERM
from wakeline.services.common.runtime.recollection import recollect
from wakeline.services.common.runtime.throttled_warning import ThrottledWarning
from wakeline.services.common.runtime.writer import Writer

logger = logging.getLogger(__name__)

F = TypeVar("F")
N = TypeVar("N", bound=Named)
# Each UID with its fact, or None if it has gone, in the order in which they happened.
Observations = Sequence[tuple[str, F | None]]

_OBSERVATIONS_AT_ONCE = 4096
# Every record wakes every reader, so a busy source gets a moment to fill the next one. A lone
# change never waits, and neither does a backlog.
_BUSY_BATCH = range(8, 256)
_GATHER_S = 0.04
_CURSOR_EVERY_S = 30
_STEADY_AFTER_S = 5
_KEPT_TOGETHER_BYTES = 64 * 1024


class ListAgain(WakelineError):
    """Nothing has failed, but the source has changed in a way that only a list can show."""


class Feed(Generic[F]):
    """Where the facts of one kind come from. Any WakelineError makes the sync start again."""

    async def settle(self) -> None:
        """Return once no earlier call can change what `list` will show."""

    async def list(self) -> dict[str, F | None]:
        """Everything there is, by UID. None marks an object that exists but cannot be read."""
        raise NotImplementedError

    async def list_in_parts(self) -> AsyncGenerator[dict[str, F | None], None]:
        """What `list` returns, as it comes."""
        yield await self.list()

    def follow(self) -> AsyncGenerator[Observations[F], None]:
        """Every change since `list` or `resume`."""
        raise NotImplementedError

    def cursor(self) -> tuple[str, str] | None:
        """The version and scope from which `resume` could continue, if the feed can resume."""
        return None

    async def resume(self, version: str, scope: str) -> Observations[F] | None:
        """All that changed since a cursor, or None if a list is needed."""
        return None


class Mirror(Generic[F]):
    """Reads the logged facts of one kind, and makes the events that bring them up to date."""

    # The fold's own dictionary by UID. A mirror that has none overrides the next two methods.
    facts: Mapping[str, F]

    def uids(self) -> Iterable[str]:
        return self.facts

    def current(self, uid: str) -> F | None:
        return self.facts.get(uid)

    def differs(self, before: F | None, after: F | None) -> bool:
        return before != after

    def events(self, before: F | None, after: F | None) -> Iterable[Event]:
        """The two differ, so at most one is None."""
        raise NotImplementedError

    def leftovers(self, *, thorough: bool) -> Iterable[Event]:
        """Events that remove what is no longer used, now that the last events are folded."""
        return ()


class TableMirror(Mirror[N]):
    def __init__(
        self, table: Table[N], observed: Callable[[N], Event], removed: Callable[[N], Event]
    ) -> None:
        self.facts, self._observed, self._removed = table.by_uid, observed, removed

    def events(self, before: N | None, after: N | None) -> Iterable[Event]:
        if after is not None:
            yield self._observed(after)
        elif before is not None:
            yield self._removed(before)


@dataclass(frozen=True)
class Kind(Generic[F]):
    name: str
    feed: Feed[F]
    mirror: Mirror[F]


async def synchronize(writer: Writer, kinds: Sequence[Kind[Any]]) -> None:
    """Keep the log in step with these kinds, which must be all that the writer syncs."""
    for kind in kinds:
        await kind.feed.settle()
    # One record, so that the writer never looks in sync while a kind has yet to start.
    claim = causes(writer.term.claimed_at)
    await writer.append(SyncStarted(kind.name, NEW_TERM, causes=claim) for kind in kinds)
    # The batch that brought that record may have ended the term too. Then this awaits the cancel.
    await writer.until(lambda: writer.current)
    await recollect(writer)
    warned_at_s: dict[str, float] = {}
    async with asyncio.TaskGroup() as tasks:
        for kind in kinds:
            warning = ThrottledWarning(logger, f"Syncing {kind.name}", warned_at_s)
            tasks.create_task(_Syncer(writer, kind).run(warning))


class _Syncer(Generic[F]):
    def __init__(self, writer: Writer, kind: Kind[F]) -> None:
        self._writer = writer
        self._name, self._feed, self._mirror = kind.name, kind.feed, kind.mirror
        self._writers = writer.state.writers
        # A rival's claim takes these out of the state, a moment before this task is cancelled.
        self._syncs = self._writers.syncs[writer.name]
        self._cursor_logged_s = 0.0
        # Only the first sync makes up for a rollback. What is seen again later is news.
        self._lost = writer.stated if writer.stated and writer.stated.rolled_back else None

    async def run(self, warning: ThrottledWarning) -> None:
        loop = asyncio.get_running_loop()
        backoff = Backoff()
        while True:
            began_s = loop.time()
            try:
                await self._catch_up()
                self._lost = None
                warning.clear()
                await self._follow()
            except WakelineError as fault:
                if isinstance(fault, ListAgain):
                    logger.info("Syncing %s again: %s.", self._name, fault)
                else:
                    warning.report(fault)
                sync = self._syncs[self._name]
                # The first cause is logged too, so that `status` can say why a sync hangs.
                if sync.completed_at or sync.reason == NEW_TERM:
                    await self._writer.append([SyncStarted(self._name, fault.for_log()[:500])])
                if loop.time() - began_s > _STEADY_AFTER_S:
                    backoff.reset()
                await backoff.wait(getattr(fault, "retry_after_s", 0))
                await self._feed.settle()

    async def _catch_up(self) -> None:
        cursor = self._writers.cursors.get(self._writer.name, {}).get(self._name)
        observations = await self._feed.resume(cursor.version, cursor.scope) if cursor else None
        resumed = observations is not None
        if cursor and not resumed and (own := self._feed.cursor()) and own[1] != cursor.scope:
            # If this list is cut short, the cursor's writer must not resume over its facts.
            await self._writer.append([CursorAdvanced(self._name, cursor.version, "superseded")])
        differences = await (
            self._log_list() if observations is None else self._log_many(observations)
        )
        started = causes(self._syncs[self._name].started_at)
        completed = SyncCompleted(self._name, differences, resumed, causes=started)
        leftovers = self._mirror.leftovers(thorough=True)
        await self._writer.append([*leftovers, *self._new_cursor(), completed])

    async def _log_list(self) -> int:
        if any(True for _ in self._mirror.uids()):
            return await self._log_many(await self._list_differences())
        # With nothing to remove, each part is logged while the source makes the next.
        async with aclosing(self._feed.list_in_parts()) as parts:
            return sum([await self._log_many(_readable(part)) async for part in parts])

    async def _list_differences(self) -> Observations[F]:
        """Only what differs is kept, so that a list does not hold the whole cluster once more."""
        unlisted, current = set(self._mirror.uids()), self._mirror.current
        differs = self._mirror.differs
        changed: list[tuple[str, F | None]] = []
        async with aclosing(self._feed.list_in_parts()) as parts:
            async for part in parts:
                unlisted.difference_update(part)
                changed += [
                    (uid, new) for uid, new in _readable(part) if differs(current(uid), new)
                ]
        # Removals go first, so that a name is free before its next owner takes it.
        return [*((uid, None) for uid in sorted(unlisted)), *changed]

    async def _log_many(self, observations: Observations[F]) -> int:
        differences = 0
        for start in range(0, len(observations), _OBSERVATIONS_AT_ONCE):
            differences += await self._log(observations[start : start + _OBSERVATIONS_AT_ONCE])
            await asyncio.sleep(0)
        return differences

    async def _follow(self) -> None:
        loop = asyncio.get_running_loop()
        async with aclosing(self._feed.follow()) as changes:
            async for observations in changes:
                await self._log(observations)
                due = loop.time() - self._cursor_logged_s >= _CURSOR_EVERY_S
                cursor = self._new_cursor() if due else []
                await self._writer.append([*self._mirror.leftovers(thorough=False), *cursor])
                if len(observations) in _BUSY_BATCH:
                    await asyncio.sleep(_GATHER_S)

    async def _log(self, observations: Observations[F]) -> int:
        latest: dict[str, F | None] = {}
        encoded: list[bytes] = []
        first_list = not self._writers.has_synced(self._writer.name, self._name)
        for uid, fact in observations:
            before = latest[uid] if uid in latest else self._mirror.current(uid)
            if not self._mirror.differs(before, fact):
                continue
            try:
                events = self._mirror.events(before, fact)
                if first_list and before is None:
                    events = self._as_first_listed(events)
                elif self._lost:
                    events = self._lost.mark_lost(events)
                if parts := [encode_event(each) for each in events]:
                    encoded += _kept_together(parts)
                    latest[uid] = fact
            except EventTooLarge as fault:
                logger.warning("Left out one of the %s, with UID %s: %s", self._name, uid, fault)
        await self._writer.append_encoded(encoded)
        return len(latest)

    def _as_first_listed(self, events: Iterable[Event]) -> Iterable[Event]:
        stated, name = self._writer.stated, self._writer.name
        if stated and (name in stated.writers or name not in MAIN_KINDS):
            return stated.mark_listed(events)
        return without_milestones(events)

    def _new_cursor(self) -> list[Event]:
        cursor = self._feed.cursor()
        logged = self._writers.cursors.get(self._writer.name, {}).get(self._name)
        if cursor is None or (logged and cursor == (logged.version, logged.scope)):
            return []
        self._cursor_logged_s = asyncio.get_running_loop().time()
        return [CursorAdvanced(self._name, *cursor)]


def _kept_together(parts: list[bytes]) -> list[bytes]:
    """One object's events share a record, since no sync would make up for a lost `pod.bound`."""
    if len(parts) > 1 and sum(map(len, parts)) <= _KEPT_TOGETHER_BYTES:
        return [b",".join(parts)]
    return parts


def _readable(listed: dict[str, F | None]) -> Observations[F]:
    return [(uid, fact) for uid, fact in listed.items() if fact is not None]
