"""A log in one SQLite file: for the processes of one machine, and for passing an incident on."""

import asyncio
import os
import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from wakeline.events.log import rules
from wakeline.events.log.interface import (
    Batch,
    BeatListener,
    Bounds,
    Entry,
    LogDamaged,
    LogFull,
    LogUnavailable,
)
from wakeline.events.log.sqlite_beats import BeatFile
from wakeline.events.log.sqlite_export import archive_ending, write_log_file
from wakeline.events.log.sqlite_file import LogFile, checksum

__all__ = ["SqliteLog", "write_log_file"]

_BATCH_ENTRIES = 1024
_BATCH_BYTES = 2 * 1024 * 1024
_FASTEST_POLL_SECONDS = 0.002
_SLOWEST_POLL_SECONDS = 0.05
# File times are coarse: a commit can leave the time that the one before it set.
_FILE_TIME_GRAIN_SECONDS = 0.02
_RECHECK_SECONDS = 1.0
_LARGEST_INTEGER = 2**63 - 1

_Stamp = tuple[int, int, float]  # A file's inode, size and time of change.

_SELECT = "SELECT sequence, checksum, writer, data FROM entries"

# The waiting readers of this process by file, so that a local append reaches them without a poll.
_waiting: dict[asyncio.Event, tuple[asyncio.AbstractEventLoop, str]] = {}


class SqliteLog:
    """Make one with `open`."""

    def __init__(self, path: Path, cluster: str, writable: bool, max_bytes: int | None) -> None:
        self.path = path
        self._real_path = os.path.realpath(path)
        self._writable = writable
        self._max_bytes = max_bytes or _LARGEST_INTEGER
        self._file = LogFile(path, cluster, writable)
        self._beats = BeatFile(path, writable)

    @classmethod
    async def open(
        cls, path: Path, *, writable: bool, cluster: str = "default", max_bytes: int | None = None
    ) -> Self:
        """A writer must name the file's own cluster. A reader takes whichever the file holds."""
        log = cls(path, cluster, writable, max_bytes)
        try:
            await log.bounds()
        except BaseException:
            await log._file.close()
            raise
        return log

    @property
    def cluster(self) -> str:
        return self._file.cluster

    async def bounds(self) -> Bounds:
        query = "SELECT id, first, last, stored_bytes FROM log"
        match await self._file.rows(query, create=True):
            case [(bytes(log_id), int(first), int(last), int(stored_bytes))]:
                return Bounds(log_id.decode(errors="replace"), first, last, stored_bytes)
        raise LogDamaged(f"The log {self.path} is damaged at its start. Use another copy.")

    async def append(self, writer: str, data: bytes) -> None:
        rules.check_writable(self._writable)
        rules.check_message(writer, data)
        stored = await self._file.change(
            "INSERT INTO entries SELECT last + 1, end_byte, ?, ?, ? FROM log "
            "WHERE stored_bytes <= ?",
            (checksum(writer.encode(), data), writer, data, self._max_bytes - len(data)),
        )
        if not stored:
            raise LogFull(
                f"The log {self.path} has reached its limit of {self._max_bytes} bytes. "
                "Raise the limit or trim old eras; nothing was dropped."
            )
        here = (asyncio.get_running_loop(), self._real_path)
        for appended, place in tuple(_waiting.items()):
            if place == here:
                appended.set()

    async def get(self, sequence: int) -> Entry | None:
        if not 0 < sequence <= _LARGEST_INTEGER:
            return None
        try:
            rows = await self._file.rows(f"{_SELECT} WHERE sequence = ?", (sequence,))
        except LogDamaged:
            raise self._damaged_at(sequence) from None
        return self._verified(rows[0]) if rows else None

    async def last_from(self, writer: str) -> Entry | None:
        rules.check_writer(writer)
        query = f"{_SELECT} WHERE writer = ? ORDER BY sequence DESC LIMIT 1"
        try:
            rows = await self._file.rows(query, (writer,))
            return self._verified(rows[0]) if rows else None
        except LogDamaged:
            if self._writable:
                raise
        return await self._last_before_damage(writer)

    async def read(self, log_id: str, after: Entry | int) -> AsyncGenerator[Batch, None]:
        cursor = after if isinstance(after, int) else after.sequence
        anchor = None if isinstance(after, int) else after
        started = False
        appended = asyncio.Event()
        _waiting[appended] = (asyncio.get_running_loop(), self._real_path)
        try:
            while True:
                appended.clear()
                stamp = self._stamp()
                bounds = await self.bounds()
                rules.check_cursor(bounds, log_id, cursor)
                entries = await self._entries_after(cursor, bounds) if bounds.last > cursor else []
                # Checked after the fetch, so that entries of a swapped file are never handed out.
                if anchor is not None and await self.get(cursor) != anchor:
                    raise rules.record_changed(cursor)
                if entries:
                    anchor, cursor = entries[-1], entries[-1].sequence
                if entries or not started:
                    started = True
                    yield Batch(entries, bounds.last - cursor)
                if cursor == bounds.last:
                    await self._wait_for_change(appended, stamp)
        finally:
            del _waiting[appended]

    async def trim(self, before: int) -> None:
        rules.check_writable(self._writable)
        await self._file.change(
            "DELETE FROM entries WHERE sequence < min(?, (SELECT last FROM log))", (before,)
        )

    async def beat(self, writer: str, token: str) -> None:
        if rules.is_writer(writer):
            self._beats.send(writer, token)

    def on_beat(self, listener: BeatListener) -> None:
        self._beats.listen(listener)

    def quiet_s(self) -> float:
        """For at least this long, no process has sent a heartbeat."""
        return self._beats.quiet_s()

    async def is_copy(self) -> bool:
        """Whether `write_log_file` made it, and no service has used it since."""
        with suppress(LogDamaged):
            if await self._file.rows("SELECT 1 FROM sqlite_master WHERE name = 'copied'"):
                unchanged = await self._file.rows("SELECT 1 FROM copied JOIN log USING (last)")
                return bool(unchanged) and not self._beats.exists()
        return False

    async def sequel(self) -> list[Entry] | None:
        """The first records after an archived era. None if the file is anything else."""
        if not await self.is_copy():
            return None
        if await self._file.rows("SELECT 1 FROM sqlite_master WHERE name = 'sequel'"):
            return list(map(self._verified, await self._file.rows("SELECT * FROM sequel")))
        # Earlier releases marked an archive only by its name.
        bounds = await self.bounds()
        return [] if self.path.name.endswith(archive_ending(bounds.first, bounds.last)) else None

    async def close(self) -> None:
        self._beats.close()
        await self._file.close()

    async def _entries_after(self, cursor: int, bounds: Bounds) -> list[Entry]:
        """At least one entry. Near damage it goes one by one, to hand out all that is sound."""
        entries: list[Entry] = []
        with suppress(LogDamaged):
            rows = await self._file.rows(
                f"{_SELECT} WHERE sequence BETWEEN ? AND ? "
                "AND start_byte < ? + (SELECT start_byte FROM entries WHERE sequence = ?) "
                "ORDER BY sequence",
                (cursor + 1, min(bounds.last, cursor + _BATCH_ENTRIES), _BATCH_BYTES, cursor + 1),
            )
            for sequence, row in enumerate(rows, cursor + 1):
                if row[0] != sequence:
                    break
                entries.append(self._verified(row))
        if entries:
            return entries
        if entry := await self.get(cursor + 1):
            return [entry]
        rules.check_cursor(await self.bounds(), bounds.log_id, cursor)
        if (await self.bounds()).last < bounds.last:
            raise LogUnavailable("The log has become shorter.")
        raise self._damaged_at(cursor + 1)

    async def _last_before_damage(self, writer: str) -> Entry | None:
        """Lets a reader find its era in what is sound. Its read then reports the damage."""
        bounds = await self.bounds()
        cursor, newest = bounds.first - 1, None
        with suppress(LogDamaged):
            while cursor < bounds.last:
                for entry in await self._entries_after(cursor, bounds):
                    cursor = entry.sequence
                    if entry.writer == writer:
                        newest = entry
        return newest

    def _verified(self, row: Any) -> Entry:
        sequence, expected, writer, data = row
        if type(writer) is bytes and type(data) is bytes and checksum(writer, data) == expected:
            return Entry(sequence, writer.decode(errors="replace"), data)
        raise self._damaged_at(sequence)

    def _damaged_at(self, sequence: int) -> LogDamaged:
        return LogDamaged(
            f"The log {self.path} is damaged or cut short at record {sequence}. "
            "Read up to the record before it, or use another copy."
        )

    def _stamp(self) -> _Stamp | None:
        try:
            status = os.stat(self.path)
        except OSError:
            return None
        if abs(time.time() - status.st_mtime) < _FILE_TIME_GRAIN_SECONDS:
            return None
        return status.st_ino, status.st_size, status.st_mtime

    async def _wait_for_change(self, appended: asyncio.Event, stamp: _Stamp | None) -> None:
        """Poll the file's status, ever more slowly. A stamp of None cannot be relied on."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + _RECHECK_SECONDS
        delay_seconds = _FASTEST_POLL_SECONDS
        while loop.time() < deadline:
            with suppress(TimeoutError):
                async with asyncio.timeout(delay_seconds):
                    await appended.wait()
            if appended.is_set() or stamp is None or self._stamp() != stamp:
                return
            quiet_seconds = abs(time.time() - stamp[2])
            delay_seconds = min(max(quiet_seconds / 4, delay_seconds), _SLOWEST_POLL_SECONDS)
