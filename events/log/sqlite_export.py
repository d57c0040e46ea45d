"""Writes a whole log file at once, keeping the id and sequences so that positions stay valid."""

import os
import sqlite3
import tempfile
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import aiosqlite

from wakeline.events.errors import InputError
from wakeline.events.log.interface import Entry
from wakeline.events.log.sqlite_file import checksum, creation_script, explain

_CHUNK_BYTES = 1024 * 1024
_INSERT = "INSERT INTO entries SELECT ?, end_byte, ?, ?, ? FROM log"
# It stays a mere copy only until a service appends to it, so the mark says where it ended.
_MARK_AS_COPY = "CREATE TABLE copied AS SELECT last FROM log"
# An archived era has the records after it that tell when, and how, its last pods ended.
_MARK_AS_ARCHIVE = "CREATE TABLE sequel (sequence INTEGER PRIMARY KEY, checksum, writer, data)"
_INSERT_IN_SEQUEL = "INSERT INTO sequel VALUES (?, ?, ?, ?)"


def archive_ending(first: int, last: int) -> str:
    """How the name of an archived era's file ends."""
    return f"-{first:012}-{last:012}.db"


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A private file that takes the place of `path` once the block has ended with no error."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".wakeline-") as directory:
        draft = Path(directory, "draft")
        draft.touch(mode=0o600)
        yield draft
        draft.replace(path)


async def write_log_file(
    path: Path,
    log_id: str,
    entries: Iterable[Entry] | AsyncIterable[Entry],
    *,
    cluster: str = "default",
    overwrite: bool = False,
    sequel: AsyncIterable[Entry] | None = None,
) -> None:
    """Write consecutive entries to a new log file. It appears whole or not at all."""
    if not overwrite and os.path.lexists(path):
        raise InputError(f"{path} exists already. Remove it, or choose another name.")
    try:
        with draft_of(path) as draft:
            async with aiosqlite.connect(draft) as database:
                await database.executescript(creation_script(log_id, cluster))
                await _fill(database, _INSERT, entries)
                if sequel is not None:
                    await database.execute(_MARK_AS_ARCHIVE)
                    await _fill(database, _INSERT_IN_SEQUEL, sequel)
                await database.execute(_MARK_AS_COPY)
                await database.commit()
    except (sqlite3.Error, OSError) as error:
        raise explain(path, error) from None


async def _fill(
    database: aiosqlite.Connection, insert: str, entries: Iterable[Entry] | AsyncIterable[Entry]
) -> None:
    rows: list[tuple[int, int, str, bytes]] = []
    chunk_bytes = 0
    last: int | None = None
    async for entry in entries if isinstance(entries, AsyncIterable) else _each(entries):
        if last is not None and entry.sequence != last + 1:
            raise InputError(f"A log has no gaps, but record {entry.sequence} follows {last}.")
        last = entry.sequence
        rows.append((last, checksum(entry.writer.encode(), entry.data), entry.writer, entry.data))
        chunk_bytes += len(entry.data)
        if chunk_bytes >= _CHUNK_BYTES:
            await database.executemany(insert, rows)
            rows, chunk_bytes = [], 0
    await database.executemany(insert, rows)


async def _each(entries: Iterable[Entry]) -> AsyncIterator[Entry]:
    for entry in entries:
        yield entry
