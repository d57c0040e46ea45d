"""The history index in SQLite. It is only a cache, so any fault in it is cured by starting again.

Several processes may share one file. Each commit names the head that it builds on, and is dropped
if another process got there first.
"""

import asyncio
import contextlib
import hashlib
import os
import sqlite3
import zlib
from array import array
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import aiosqlite
import msgspec

from wakeline.events.base import Thing
from wakeline.events.position import Position, parse_position, position_at
from wakeline.events.record import encode_event
from wakeline.projections.fold import Fold
from wakeline.projections.history import Chunk, Head
from wakeline.projections.snapshots import code_id, open_snapshot, take_snapshot
from wakeline.projections.troubles.reconciling import Row
from wakeline.projections.troubles.trouble import Trouble
from wakeline.projections.usage.periods import DAY_MS, part_key

T = TypeVar("T")
_BUSY_S = 30
_FILES_KEPT = 6
_SIDE_FILES = ("", "-wal", "-shm")
_BY_POSITION = ("remarks", "marks", "samples", "published", "usage_notes", "kept_usage")
_TABLES = ("head", "records", "mentions", "checkpoints", "troubles", *_BY_POSITION)
_SCHEMA = """
PRAGMA synchronous = NORMAL;
PRAGMA cache_size = -65536;
PRAGMA journal_size_limit = 67108864;
CREATE TABLE IF NOT EXISTS head (data BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS records (
    sequence INTEGER PRIMARY KEY, era INTEGER, time_ms INTEGER, reached_ms INTEGER,
    events INTEGER, ignored TEXT);
CREATE INDEX IF NOT EXISTS records_by_time ON records (era, reached_ms);
CREATE TABLE IF NOT EXISTS mentions (
    name TEXT, kind TEXT, namespace TEXT, uid TEXT, first INTEGER, last INTEGER, positions BLOB,
    PRIMARY KEY (name, kind, namespace, uid, first)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS mentions_by_uid ON mentions (uid) WHERE uid != '';
CREATE TABLE IF NOT EXISTS remarks (position INTEGER PRIMARY KEY, data BLOB);
CREATE TABLE IF NOT EXISTS marks (
    position INTEGER PRIMARY KEY, time_ms INTEGER, writer TEXT, term TEXT, type TEXT, data BLOB);
CREATE INDEX IF NOT EXISTS marks_by_type ON marks (type);
CREATE TABLE IF NOT EXISTS samples (position INTEGER PRIMARY KEY, time_ms INTEGER, data BLOB);
CREATE TABLE IF NOT EXISTS published (
    position INTEGER PRIMARY KEY, time_ms INTEGER, counts INTEGER, writer TEXT,
    kind TEXT, namespace TEXT, name TEXT, message TEXT, api_group TEXT);
CREATE INDEX IF NOT EXISTS published_by_thing ON published (name, kind, namespace);
CREATE TABLE IF NOT EXISTS troubles (
    id TEXT, known INTEGER, outdated INTEGER, released INTEGER, key TEXT, kind TEXT,
    namespace TEXT, pod_uid TEXT, since_ms INTEGER, until_ms INTEGER, patience_ms INTEGER,
    data BLOB, UNIQUE (id, known));
CREATE INDEX IF NOT EXISTS troubles_held ON troubles (outdated, released);
CREATE TABLE IF NOT EXISTS usage_notes (position INTEGER PRIMARY KEY, data BLOB);
CREATE TABLE IF NOT EXISTS kept_usage (
    position INTEGER PRIMARY KEY, day INTEGER, part TEXT, data BLOB, UNIQUE (day, part));
CREATE TABLE IF NOT EXISTS checkpoints (sequence INTEGER PRIMARY KEY, lasting INTEGER, data BLOB);
"""
# A trouble has a row for each change, so that an answer about the past has nothing from later.
_OUTDATE = """
UPDATE troubles SET outdated = (
    SELECT min(known) FROM troubles AS later WHERE later.id = ?1 AND later.known > troubles.known)
WHERE id = ?1 AND +outdated IS NULL
"""


class IndexBroken(Exception):
    """The index is damaged, or its file cannot be used."""


class HistoryStore:
    """With no path it lives in a temporary file that SQLite removes."""

    def __init__(self, database: aiosqlite.Connection, path: Path | None) -> None:
        self.path = path
        self._database = database
        self._turn = asyncio.Lock()
        self._head_data: bytes | None = None

    @classmethod
    async def open(cls, path: Path | None) -> Self:
        with _faults():
            if path:
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                path.touch(0o600)
                _remove_stale(path)
            database = await aiosqlite.connect(path or "", isolation_level=None, timeout=_BUSY_S)
            try:
                await _prepare(database)
            except BaseException:
                await database.close()
                raise
        return cls(database, path)

    async def close(self) -> None:
        await self._database.close()

    async def rows(self, sql: str, *values: object) -> list[Any]:
        async with self._turn:
            with _faults():
                return list(await self._database.execute_fetchall(sql, values))

    async def head(self) -> Head | None:
        """The head that the next `commit` or `clear` builds on."""
        rows = await self.rows("SELECT data FROM head")
        self._head_data = rows[0][0] if rows else None
        return unpack(self._head_data, Head) if rows else None

    async def clear(self) -> None:
        async with self._change() as unchanged:
            for table in _TABLES if unchanged else ():
                await self._database.execute(f"DELETE FROM {table}")

    async def commit(self, chunk: Chunk, head: Head, checkpoint: bytes, lasting: bool) -> bool:
        """False if another process has moved the head. A checkpoint not `lasting` is replaced."""
        rows = await asyncio.to_thread(_rows_of, chunk)
        async with self._change() as unchanged:
            if not unchanged:
                return False
            for table, values in rows.items():
                if values:
                    marks = ", ".join("?" * len(values[0]))
                    insert = f"INSERT OR REPLACE INTO {table} VALUES ({marks})"
                    await self._database.executemany(insert, values)
            passed = [[row.trouble.id] for row in chunk.troubles if _is_void(row)]
            if passed:
                await self._database.executemany("DELETE FROM troubles WHERE id = ?", passed)
            if changed := {(row.trouble.id,) for row in chunk.troubles if not _is_void(row)}:
                await self._database.executemany(_OUTDATE, changed)
            if checkpoint and head.cursor:
                await self._database.execute("DELETE FROM checkpoints WHERE NOT lasting")
                await self._database.execute(
                    "INSERT OR REPLACE INTO checkpoints VALUES (?, ?, ?)",
                    (head.cursor.sequence, lasting, checkpoint),
                )
            await self._set_head(head)
        return True

    async def trim(self, head: Head) -> None:
        """Forget what lies before `head.first`, as the log has."""
        start = position_at(head.first)
        async with self._change() as unchanged:
            if unchanged:
                for table, column, bound in (
                    *((table, "sequence", head.first) for table in ("records", "checkpoints")),
                    *((table, "position", start) for table in _BY_POSITION),
                    ("mentions", "last", start),
                    ("troubles", "released", start),
                    ("troubles", "outdated", start),
                ):
                    await self._database.execute(f"DELETE FROM {table} WHERE {column} < ?", [bound])
                await self._set_head(head)

    async def checkpoint(self, first: int, last: int) -> Fold | None:
        """The newest in this range of sequences."""
        rows = await self.rows(
            "SELECT data FROM checkpoints WHERE sequence BETWEEN ? AND ? "
            "ORDER BY sequence DESC LIMIT 1",
            first,
            last,
        )
        return await asyncio.to_thread(_thaw, rows[0][0]) if rows else None

    async def held_troubles(self) -> list[Trouble]:
        """Those that the detector held at the head, oldest first."""
        rows = await self.rows(
            "SELECT data FROM troubles WHERE outdated IS NULL AND released IS NULL"
        )
        return sorted((unpack(data, Trouble) for (data,) in rows), key=lambda each: each.position)

    async def usage_notes(self) -> list[bytes]:
        """The pages that `lives_in` reads."""
        rows = await self.rows("SELECT data FROM usage_notes ORDER BY position")
        return [_unseal(data) for (data,) in rows]

    async def positions(
        self, thing: Thing, first: Position, last: Position, uid: str | None = None
    ) -> list[Position]:
        """Where things of this name are mentioned, in order: with this `uid`, or with any."""
        rows = await self.rows(
            "SELECT positions FROM mentions WHERE name = ? AND kind = ? AND namespace = ? "
            "AND last >= ? AND first <= ? AND +uid = coalesce(?, uid)",
            *(thing.name, thing.kind, thing.namespace, first, last, uid),
        )
        found: array[int] = array("q")
        for (sealed,) in rows:
            found.frombytes(_unseal(sealed))
        return sorted({position for position in found if first <= position <= last})

    async def _set_head(self, head: Head) -> None:
        self._head_data = pack(head)
        await self._database.execute("DELETE FROM head")
        await self._database.execute("INSERT INTO head VALUES (?)", [self._head_data])

    @contextlib.asynccontextmanager
    async def _change(self) -> AsyncIterator[bool]:
        """A transaction. It yields whether the head is still the one last seen."""
        async with self._turn:
            with _faults():
                try:
                    await self._database.execute("BEGIN IMMEDIATE")
                    rows = list(await self._database.execute_fetchall("SELECT data FROM head"))
                    yield (rows[0][0] if rows else None) == self._head_data
                    await self._database.commit()
                except BaseException:
                    await self._database.rollback()
                    raise


def index_path(directory: Path, log_id: str, place: str) -> Path:
    """An export keeps its log's id, so where the log lies is part of the name. So is the code."""
    key = hashlib.sha256(os.fsencode(f"{log_id}\n{place}")).hexdigest()[:24]
    return directory / f"{key}-{code_id()}.index"


def remove_index(path: Path) -> None:
    for suffix in _SIDE_FILES:
        with contextlib.suppress(OSError):
            Path(f"{path}{suffix}").unlink()


def freeze(fold: Fold) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(take_snapshot(fold)), 1)


def pack(value: object) -> bytes:
    return _seal(msgspec.json.encode(value))


def unpack(sealed: object, shape: type[T]) -> T:
    with _faults():
        return msgspec.json.decode(_unseal(sealed), type=shape)


def _thaw(frozen: bytes) -> Fold:
    with _faults():
        sections = msgspec.msgpack.decode(zlib.decompress(frozen), type=dict[str, bytes])
    if fold := open_snapshot(sections):
        return fold
    raise IndexBroken("a checkpoint cannot be read")


def _seal(data: bytes) -> bytes:
    """SQLite notices a broken tree, but not a changed byte in a row."""
    return zlib.crc32(data).to_bytes(4) + data


def _unseal(sealed: object) -> bytes:
    if not isinstance(sealed, bytes) or _seal(sealed[4:]) != sealed:
        raise IndexBroken("a checksum does not match")
    return sealed[4:]


def _rows_of(chunk: Chunk) -> dict[str, Sequence[tuple[Any, ...]]]:
    end = position_at(chunk.records[-1].sequence) if chunk.records else 0
    mentions = [
        (t.name, t.kind, t.namespace, t.uid, *((p[0], p[-1]) if p else (0, end)), _seal(bytes(p)))
        for t, p in chunk.mentions.items()
    ]
    mentions.sort()
    return {
        "records": [msgspec.structs.astuple(record) for record in chunk.records],
        "mentions": mentions,
        "remarks": [(position, _seal(data)) for position, data in chunk.remarks],
        "marks": [
            (s.position, s.time_ms, s.writer, s.term, e.wire_name(), _seal(encode_event(e)))
            for s in chunk.marks
            if (e := s.event)
        ],
        "samples": [(parse_position(s.position), s.time_ms, pack(s)) for s in chunk.samples],
        "published": [
            (
                s.position,
                s.time_ms,
                not s.ignored,
                s.writer,
                *_name_of(e.subject),
                e.describe(),
                e.subject_group,
            )
            for s, e in chunk.published
        ],
        "usage_notes": [(position, _seal(page)) for position, page in chunk.usage_notes],
        "kept_usage": [
            (at, e.since_ms // DAY_MS, part_key(e), pack(e)) for at, e in chunk.kept_usage
        ],
        "troubles": [
            (row.trouble.id, row.known, None, row.released, *row.trouble.span(), pack(row.trouble))
            for row in chunk.troubles
            if not _is_void(row)
        ],
    }


def _is_void(row: Row) -> bool:
    return row.released is not None and row.trouble.passed


def _name_of(thing: Thing | None) -> tuple[str, str, str]:
    return (thing.kind, thing.namespace, thing.name) if thing else ("", "", "")


async def _prepare(database: aiosqlite.Connection) -> None:
    # Two processes that turn a new file to WAL together can be refused with no wait.
    for tries_left in reversed(range(50)):
        try:
            await database.execute_fetchall("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as fault:
            if fault.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or not tries_left:
                raise
            await asyncio.sleep(0.02)
    await database.executescript(_SCHEMA)


def _remove_stale(own: Path) -> None:
    """This log's indexes from other releases, and those of the logs least recently read."""
    key = own.name.partition("-")[0]
    with contextlib.suppress(OSError):
        paths = sorted(own.parent.glob("*.index"), key=lambda path: -path.stat().st_mtime_ns)
        for age, path in enumerate(paths):
            if path != own and (age >= _FILES_KEPT or path.name.startswith(key)):
                remove_index(path)


@contextlib.contextmanager
def _faults() -> Iterator[None]:
    try:
        yield
    # A connection that was closed to be replaced raises ValueError.
    except (sqlite3.Error, OSError, ValueError, zlib.error, msgspec.DecodeError) as fault:
        raise IndexBroken(getattr(fault, "strerror", None) or str(fault)) from None
