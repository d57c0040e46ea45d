"""The format of a log file, and a connection that follows whichever file is at its path.

The file uses SQLite's rollback journal, not its write-ahead log. So it is whole between any two
commits, a reader creates nothing beside it, and no stale side file can be applied to a new log.
Each statement is a whole transaction, so a busy event loop never holds a lock on the file.
"""

import asyncio
import errno
import os
import secrets
import sqlite3
import stat
import zlib
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import aiosqlite

from wakeline.events.errors import InputError, WakelineError
from wakeline.events.log.interface import LogDamaged, LogFull, LogUnavailable

APPLICATION_ID = int.from_bytes(b"WKLN")
SCHEMA_VERSION = 1
_BUSY_SECONDS = 5.0
_QUEUE_SECONDS = 15.0

# The extent is kept near the start of the file, so a file that is cut short still tells what it
# held. `start_byte` counts all data ever stored before an entry, and bounds the size of a read.
_SCHEMA = f"""
PRAGMA page_size = 16384;
BEGIN IMMEDIATE;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {SCHEMA_VERSION};
CREATE TABLE IF NOT EXISTS log (
    id TEXT NOT NULL, cluster TEXT NOT NULL, first INTEGER NOT NULL, last INTEGER NOT NULL,
    stored_bytes INTEGER NOT NULL, end_byte INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS entries (
    sequence INTEGER PRIMARY KEY, start_byte INTEGER NOT NULL, checksum INTEGER NOT NULL,
    writer TEXT NOT NULL, data BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS entries_by_writer ON entries (writer);
CREATE TRIGGER IF NOT EXISTS appended AFTER INSERT ON entries BEGIN
    UPDATE log SET first = CASE WHEN last < first THEN new.sequence ELSE first END,
        last = new.sequence, stored_bytes = stored_bytes + length(new.data),
        end_byte = end_byte + length(new.data);
END;
CREATE TRIGGER IF NOT EXISTS trimmed AFTER DELETE ON entries BEGIN
    UPDATE log SET first = max(first, old.sequence + 1),
        stored_bytes = stored_bytes - length(old.data);
END;
"""


def creation_script(log_id: str, cluster: str) -> str:
    """SQL that makes an empty log. When several processes run it at once, the first wins."""
    # A script takes no parameters, so the two texts go in as hexadecimal.
    texts = ", ".join(f"CAST(x'{text.encode().hex()}' AS TEXT)" for text in (log_id, cluster))
    row = f"INSERT INTO log SELECT {texts}, 1, 0, 0, 0 WHERE NOT EXISTS (SELECT 1 FROM log)"
    return f"{_SCHEMA}{row}; COMMIT;"


def checksum(writer: bytes, data: bytes) -> int:
    """SQLite notices a broken tree, but not a changed byte in a row."""
    return zlib.crc32(data, zlib.crc32(writer + b"\n"))


def explain(path: Path, error: sqlite3.Error | OSError) -> WakelineError:
    """Turn a failure of SQLite or the system into the log's own kind of error."""
    full = LogFull(f"The disk that holds {path} is full. Free some room; nothing was dropped.")
    if isinstance(error, OSError):
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return full
        return LogUnavailable(f"Cannot use the log {path}: {error.strerror}.")
    match getattr(error, "sqlite_errorcode", 0) & 0xFF:
        case sqlite3.SQLITE_FULL:
            return full
        case sqlite3.SQLITE_NOTADB:
            return _no_log(path)
        case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_ERROR:
            return LogDamaged(f"The log {path} is damaged or cut short. Use another copy.")
    return LogUnavailable(f"Cannot use the log {path}: {error}.")


def _no_log(path: Path) -> InputError:
    return InputError(f"{path} is not a Wakeline log. Give a log file or a nats:// address.")


class LogFile:
    """Runs statements in the order they were asked for, and reopens a file that was replaced."""

    def __init__(self, path: Path, cluster: str, writable: bool) -> None:
        self.path = path
        self.cluster = cluster
        self._writable = writable
        self._database: aiosqlite.Connection | None = None
        self._identity = (0, 0)
        self._modified_ns = 0
        self._turn = asyncio.Lock()
        self._opened = False
        self._closed = False

    async def rows(
        self, sql: str, values: Sequence[object] = (), *, create: bool = False
    ) -> list[Any]:
        """Text comes back as bytes, since a damaged file may hold anything."""
        async with self._connection(create) as database:
            return await self._fetch(database, sql, values)

    async def change(self, sql: str, values: Sequence[object]) -> int:
        """Commit one statement, and return how many rows it changed."""
        async with self._connection(create=False) as database:
            return (await database.execute(sql, values)).rowcount

    async def close(self) -> None:
        self._closed = True
        async with self._turn:
            await self._disconnect()

    @asynccontextmanager
    async def _connection(self, create: bool) -> AsyncIterator[aiosqlite.Connection]:
        try:
            async with asyncio.timeout(_QUEUE_SECONDS):
                await self._turn.acquire()
        except TimeoutError:
            raise LogUnavailable(f"The log {self.path} is too busy to answer.") from None
        try:
            yield await self._current(create and self._writable)
        except (sqlite3.Error, OSError, InputError) as error:
            await self._disconnect()
            problem = error if isinstance(error, InputError) else explain(self.path, error)
            if self._opened and isinstance(problem, InputError):
                # Running services wait for the right file to come back.
                problem = LogUnavailable(str(problem))
            raise problem from None
        finally:
            self._turn.release()

    async def _current(self, create: bool) -> aiosqlite.Connection:
        if self._closed:
            raise LogUnavailable("The log is closed.")
        if create and not self.path.exists():
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):
                self.path.touch(mode=0o600, exist_ok=False)
        try:
            status = self.path.stat()
        except FileNotFoundError:
            raise InputError(f"There is no log at {self.path}. Check the path.") from None
        if not stat.S_ISREG(status.st_mode) or (status.st_size == 0 and not create):
            raise _no_log(self.path)
        identity = (status.st_dev, status.st_ino)
        if self._database is None or identity != self._identity or status.st_size == 0:
            await self._disconnect()
            self._database = await self._connect("rw" if self._writable else "ro")
            await self._prepare(self._database, create)
            self._identity, self._opened = identity, True
        elif status.st_mtime_ns != self._modified_ns:
            # SQLite trusts its cache while the commit count stands, and another log that was
            # copied over this one can have the same count.
            await self._database.execute_fetchall("PRAGMA shrink_memory")
        self._modified_ns = status.st_mtime_ns
        return self._database

    def _connect(self, mode: str) -> aiosqlite.Connection:
        if not os.access(self.path, os.R_OK | (os.W_OK if mode == "rw" else 0)):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        address = f"{self.path.absolute().as_uri()}?mode={mode}"
        return aiosqlite.connect(address, uri=True, isolation_level=None, timeout=_BUSY_SECONDS)

    async def _prepare(self, database: aiosqlite.Connection, create: bool) -> None:
        database.text_factory = bytes
        if not self._writable:
            # Without this, SQLite refuses all of a file that is shorter than its header says.
            await database.execute_fetchall("PRAGMA writable_schema = ON")
        elif create and await self._is_empty(database):
            self.path.chmod(0o600)
            await database.executescript(creation_script(secrets.token_hex(16), self.cluster))
        if await self._fetch(database, "PRAGMA application_id") != [(APPLICATION_ID,)]:
            raise _no_log(self.path)
        [(version,)] = await self._fetch(database, "PRAGMA user_version")
        if version != SCHEMA_VERSION:
            raise InputError(
                f"The log {self.path} has file format {version}, and this Wakeline reads format "
                f"{SCHEMA_VERSION}. Upgrade Wakeline."
            )
        found = await self._fetch(database, "SELECT CAST(cluster AS TEXT) FROM log")
        cluster = found[0][0].decode(errors="replace") if found and found[0][0] else self.cluster
        if self._writable:
            if cluster != self.cluster:
                raise InputError(
                    f"The log {self.path} belongs to the cluster {cluster!r}, not "
                    f"{self.cluster!r}. Change --cluster, or use another file."
                )
            # A commit is the removal of the journal, which only EXTRA syncs. Zeroing trimmed
            # pages would need as much free disk as the trim gives back.
            await database.executescript("PRAGMA synchronous = EXTRA; PRAGMA secure_delete = OFF")
        self.cluster = cluster

    async def _is_empty(self, database: aiosqlite.Connection) -> bool:
        no_pages = await self._fetch(database, "PRAGMA page_count") == [(0,)]
        return no_pages and self.path.stat().st_size != 1  # To SQLite, one byte is empty too.

    async def _fetch(
        self, database: aiosqlite.Connection, sql: str, values: Sequence[object] = ()
    ) -> list[Any]:
        try:
            return list(await database.execute_fetchall(sql, values))
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_READONLY_ROLLBACK:
                raise
        # A writer was killed halfway through a commit. Nobody can read until that is undone.
        async with self._connect("rw") as repairer:
            await repairer.execute_fetchall("PRAGMA user_version")
        return list(await database.execute_fetchall(sql, values))

    async def _disconnect(self) -> None:
        database, self._database, self._identity = self._database, None, (0, 0)
        if database is not None:
            await database.close()
