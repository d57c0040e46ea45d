"""A log with its history index: the state at any moment, and any thing's events, without a scan."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from itertools import groupby
from pathlib import Path

from msgspec import Struct

from wakeline.events.base import Thing
from wakeline.events.errors import InputError
from wakeline.events.kinds import WatchedKinds
from wakeline.events.log.interface import Log
from wakeline.events.position import (
    LAST_INDEX,
    START,
    Position,
    format_position,
    index_of,
    position_at,
    sequence_of,
)
from wakeline.projections.fold import Step
from wakeline.projections.history import Gap, RecordRow
from wakeline.projections.history_store import IndexBroken
from wakeline.projections.state import State
from wakeline.services.common.query.indexing import fold_to
from wakeline.services.common.query.managed_index import ManagedIndex, healing
from wakeline.services.common.query.names import watched_object_meant
from wakeline.services.common.query.stored_steps import steps_in
from wakeline.services.common.runtime.location import LogOptions, index_dir
from wakeline.services.common.runtime.moments import Moment, format_time
from wakeline.services.common.runtime.replay import Progress, check_same_log

_STATES_KEPT = 2
_READS_AT_ONCE = 16
# A smaller log is indexed in a moment, so nothing is left on the disk for it.
_WORTH_KEEPING_BYTES = 1 << 20


class Extent(Struct, frozen=True):
    """What the index covers. `damage` says why it ends before the log does, if it does."""

    log_id: str
    first: str
    last: str
    first_time: str
    last_time: str
    first_ms: int
    last_ms: int
    events: int
    gaps: list[Gap]
    damage: str | None


class IndexedLog(ManagedIndex):
    """Get one from `open_indexed`. It answers for the log as it was at the last `refresh`."""

    @healing
    async def extent(self) -> Extent:
        head = self._indexing.head
        first_ms = await self._first_ms()
        last_ms = max(head.reached_ms, first_ms)
        return Extent(
            log_id=self.bounds.log_id,
            first=format_position(position_at(head.first)),
            last=format_position(head.position),
            first_time=format_time(first_ms),
            last_time=format_time(last_ms),
            first_ms=first_ms,
            last_ms=last_ms,
            events=head.events,
            gaps=head.gaps,
            damage=self.damage or None,
        )

    @healing
    async def position_of(self, at: Moment | None) -> Position:
        """The last position up to a moment. Raises InputError if that is outside the log."""
        if at is None:
            return self.last
        check_same_log(self.bounds, at)
        if not self.last:
            raise InputError(self.damage or "The log is empty, so no moment is inside it.")
        if at.position is None:
            return await self._position_at_time(at.time_ms or 0)
        sequence, index = sequence_of(at.position), index_of(at.position)
        record = await self.record(sequence)
        if record is None:
            raise await self._outside(at)
        if index >= max(record.events, 1) and index != LAST_INDEX:
            raise InputError(
                f"There is no position {format_position(at.position)}: "
                f"record {sequence} ends at {sequence}.{max(record.events - 1, 0)}."
            )
        return position_at(sequence, LAST_INDEX) if index + 1 >= record.events else at.position

    @healing
    async def state_at(self, at: Moment | None = None) -> State:
        """The state just after a moment, or the newest. It is shared, and nothing may change it."""
        position = await self.position_of(at)
        if position == START:
            return State()
        state = self._states.pop(position, None) or await self._take_head(position)
        if state is None:
            record = await self.record(sequence_of(position))
            if record is None:
                raise IndexBroken("a record is missing")
            era = max(record.era, self.bounds.first)
            state = (await fold_to(self.log, self.store, self.bounds, era, position)).state
        self._states[position] = state
        while len(self._states) > _STATES_KEPT:
            del self._states[next(iter(self._states))]
        return state

    async def state_before(self, position: Position) -> State:
        """The state that the event at this position was folded into."""
        sequence = sequence_of(position)
        if not index_of(position) and await self.record(sequence - 1) is None:
            return State()
        return await self.state_at(Moment(position=position - 1))

    @healing
    async def live_state(self) -> State:
        """The newest state, at no cost after the first call. The next `refresh` changes it."""
        self._follows = True
        async with self._turn:
            return (await self._indexing.resume(self.bounds)).fold.state

    async def locate(self, position: Position) -> tuple[str, int]:
        """A position from `position_of` as users see it, and its time."""
        record = await self.record(sequence_of(position))
        if record is None:
            return format_position(START), 0
        index = min(index_of(position), max(record.events - 1, 0))
        return format_position(position_at(record.sequence, index)), record.time_ms

    async def time_of(self, moment: Moment) -> int:
        if moment.position is None:
            return moment.time_ms or 0
        return (await self.locate(await self.position_of(moment)))[1]

    @healing
    async def record(self, sequence: int) -> RecordRow | None:
        if not self.bounds.first <= sequence <= sequence_of(self.last):
            return None
        rows = await self.store.rows("SELECT * FROM records WHERE sequence = ?", sequence)
        return RecordRow(*rows[0]) if rows else None

    @healing
    async def positions_of(self, thing: Thing, until: Position | None = None) -> list[Position]:
        """Where events mention things of this kind and name, whatever their UID."""
        last = self.last if until is None else min(until, self.last)
        return await self.store.positions(thing, position_at(self.bounds.first), last)

    @healing
    async def uids_of(self, thing: Thing, until: Position) -> list[str]:
        """The objects that have had this name, in the order in which they appeared."""
        rows = await self.store.rows(
            "SELECT uid FROM mentions WHERE name = ? AND kind = ? AND namespace = ? "
            "AND +uid != '' AND first <= ? GROUP BY uid ORDER BY min(first)",
            *(thing.name, thing.kind, thing.namespace, until),
        )
        return [uid for (uid,) in rows]

    @healing
    async def named_by_uid(self, uid: str, kind: str) -> Thing | None:
        sql = (
            "SELECT namespace, name FROM mentions WHERE uid = ? AND uid != '' AND +kind = ? LIMIT 1"
        )
        rows = await self.store.rows(sql, uid, kind)
        return Thing(kind, rows[0][0], rows[0][1], uid) if rows else None

    @healing
    async def named_like(
        self, kind: str, namespace: str, start: str, until: Position
    ) -> list[Thing]:
        """The objects whose name starts so, those that were last mentioned first."""
        rows = await self.store.rows(
            "SELECT name, uid FROM mentions WHERE name >= ? AND name < ? AND kind = ? "
            "AND namespace = ? AND +uid != '' AND first <= ?5 GROUP BY name, uid "
            "ORDER BY min(max(last), ?5) DESC, name",
            *(start, start + "\U0010ffff", kind, namespace, until),
        )
        return [Thing(kind, namespace, name, uid) for name, uid in rows]

    @healing
    async def positions_by_uid(self, thing: Thing, until: Position) -> list[Position]:
        """Only where events give this very UID."""
        return await self.store.positions(thing, position_at(self.bounds.first), until, thing.uid)

    @healing
    async def published_about(self, thing: Thing, until: Position) -> list[Position]:
        """Where other services named it. No other list of positions has these unless asked."""
        rows = await self.store.rows(
            "SELECT position, kind, namespace, api_group FROM published WHERE name = ? "
            "AND position BETWEEN ? AND ? ORDER BY position",
            *(thing.name, position_at(self.bounds.first), until),
        )
        own = Thing(thing.kind, thing.namespace, thing.name)
        meant = {}
        for kind, namespace, group in {row[1:] for row in rows}:
            said = Thing(kind, namespace, own.name)
            meant[kind, namespace, group] = said if group else await self.meant_by(said)
        return [row[0] for row in rows if meant[row[1:]] == own]

    @property
    def watched_kinds(self) -> WatchedKinds:
        return self._indexing.head.watched_kinds

    @healing
    async def meant_by(self, said: Thing) -> Thing:
        """The watched object that a publisher has named in its own way, or else what it said."""
        if said.uid or not self.watched_kinds:
            return said
        sql = "SELECT DISTINCT kind, namespace, name FROM mentions WHERE name = ? AND +uid != ''"
        known = [Thing(*row) for row in await self.store.rows(sql, said.name)]
        return watched_object_meant(said, known, self.watched_kinds) or said

    @healing
    async def life_of(
        self, thing: Thing, until: Position, *, published: bool = False
    ) -> list[Position]:
        """The positions of the one object with this UID, with those that only give its name."""
        span = (position_at(self.bounds.first), until)
        said = await self.published_about(thing, until) if published else []
        every = sorted(await self.store.positions(thing, *span) + said)
        own = await self.store.positions(thing, *span, thing.uid)
        if not own or not thing.uid:
            return own if thing.uid else every
        nameless = await self.store.positions(thing, *span, "") + said
        others = set(every).difference(own, nameless)
        after = max((each for each in others if each < own[0]), default=START)
        before = min((each for each in others if each > own[-1]), default=until + 1)
        return sorted({*own, *(each for each in nameless if after < each < before)})

    async def steps_at(self, positions: Iterable[Position]) -> list[Step]:
        """In the log's order, without those that the log does not hold."""
        records = [list(each) for _, each in groupby(sorted(set(positions)), sequence_of)]
        steps: list[Step] = []
        for start in range(0, len(records), _READS_AT_ONCE):
            some = records[start : start + _READS_AT_ONCE]
            for found in await asyncio.gather(*map(self._steps_in_record, some)):
                steps += found
        return steps

    @healing
    async def _steps_in_record(self, positions: list[Position]) -> list[Step]:
        row = await self.record(sequence_of(positions[0]))
        entry = await self.log.get(row.sequence) if row else None
        if row is None or entry is None:
            return []
        sql = "SELECT position, data FROM remarks WHERE position BETWEEN ? AND ?"
        remarks = dict(await self.store.rows(sql, positions[0], positions[-1]))
        return steps_in(entry, row, positions, remarks)

    async def _position_at_time(self, time_ms: int) -> Position:
        if time_ms < await self._first_ms():
            raise await self._outside(Moment(time_ms=time_ms))
        sql = "SELECT max(position) FROM marks WHERE type = 'era.started' AND time_ms <= ?"
        [(era_at,)] = await self.store.rows(sql, time_ms)
        start = await self.record(sequence_of(era_at) if era_at else self.bounds.first)
        rows = await self.store.rows(
            "SELECT sequence FROM records WHERE era = ? AND reached_ms <= ? "
            "ORDER BY reached_ms DESC, sequence DESC LIMIT 1",
            *(start.era if start else 0, time_ms),
        )
        if not rows:
            raise await self._outside(Moment(time_ms=time_ms))
        # Published events do not move the log's time, so those after the last record may be later.
        [(sequence,)] = await self.store.rows(
            "SELECT min(sequence) - 1 FROM records WHERE time_ms > ?2 AND sequence <= ?1 AND "
            "sequence > (SELECT max(sequence) FROM records WHERE sequence <= ?1 AND ignored = '' "
            "AND sequence * ?3 NOT IN (SELECT position FROM published))",
            *(rows[0][0], time_ms, position_at(1)),
        )
        return min(position_at(sequence or rows[0][0], LAST_INDEX), self.last)

    async def _first_ms(self) -> int:
        sql = "SELECT reached_ms FROM records WHERE reached_ms > 0 ORDER BY sequence LIMIT 1"
        rows = await self.store.rows(sql)
        return int(rows[0][0]) if rows else 0

    async def _outside(self, asked: Moment) -> InputError:
        extent = await self.extent()
        for gap in extent.gaps:
            if gap.first <= sequence_of(asked.position or START) < gap.resumes:
                return InputError(
                    f"{asked} cannot be replayed, nor can any record from {gap.first} until the "
                    f"era that starts at {gap.resumes}. {gap.cause}"
                )
        return InputError(
            f"{asked} is outside the log, which runs from record {self.bounds.first} "
            f"({extent.first_time}) to record {sequence_of(self.last)} ({extent.last_time})."
            + (f" {self.damage}" if self.damage else "")
        )


@asynccontextmanager
async def open_indexed(
    log: Log, directory: Path | None = None, progress: Progress | None = None
) -> AsyncIterator[IndexedLog]:
    """Index the log up to its end. The index is kept in `directory`, or else thrown away."""
    indexed = IndexedLog(log, directory, progress)
    try:
        await indexed.refresh()
        yield indexed
    finally:
        await indexed.close()


@asynccontextmanager
async def index_of_log(
    where: LogOptions, log: Log, progress: Progress | None = None
) -> AsyncIterator[IndexedLog]:
    """Like `open_indexed`, with the index of a large log kept in the data directory."""
    is_large = (await log.bounds()).stored_bytes >= _WORTH_KEEPING_BYTES
    async with open_indexed(log, index_dir(where) if is_large else None, progress) as indexed:
        yield indexed
