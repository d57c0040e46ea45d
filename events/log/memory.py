"""A log in memory, for simulations. It uses no clock, thread or randomness."""

import asyncio
from collections.abc import AsyncGenerator

from wakeline.events.log import rules
from wakeline.events.log.interface import Batch, BeatListener, Bounds, Entry

_BATCH_ENTRIES = 1024


class MemoryLog:
    """Any number of services may share one. Closing it does nothing, so it outlives them."""

    def __init__(self, log_id: str) -> None:
        self.log_id = log_id
        self.entries: list[Entry] = []
        self._listeners: list[BeatListener] = []
        self._changed = asyncio.Event()

    def wipe(self, new_id: str) -> None:
        """Become a new, empty log, as after the loss of a disk."""
        self.log_id = new_id
        self.entries.clear()
        self._wake_readers()

    def roll_back(self, last_sequence: int) -> None:
        """Lose the tail but keep the id, as after a restore. Its sequences are used again."""
        del self.entries[max(0, last_sequence + 1 - self._first) :]
        self._wake_readers()

    async def bounds(self) -> Bounds:
        stored_bytes = sum(len(entry.data) for entry in self.entries)
        return Bounds(self.log_id, self._first, self._last, stored_bytes)

    async def append(self, writer: str, data: bytes) -> None:
        self.store(writer, data)

    def store(self, writer: str, data: bytes) -> None:
        rules.check_message(writer, data)
        self.entries.append(Entry(self._last + 1, writer, data))
        self._wake_readers()

    async def get(self, sequence: int) -> Entry | None:
        return self._at(sequence)

    async def last_from(self, writer: str) -> Entry | None:
        rules.check_writer(writer)
        return next((entry for entry in reversed(self.entries) if entry.writer == writer), None)

    async def read(self, log_id: str, after: Entry | int) -> AsyncGenerator[Batch, None]:
        cursor = after if isinstance(after, int) else after.sequence
        # By identity from here on, since a record that is stored again has the same bytes.
        anchor = self._at(cursor)
        if not isinstance(after, int) and anchor != after:
            anchor = after
        started = False
        while True:
            rules.check_cursor(Bounds(self.log_id, self._first, self._last, 0), log_id, cursor)
            if anchor is not None and self._at(cursor) is not anchor:
                raise rules.record_changed(cursor)
            start = cursor + 1 - self._first
            entries = self.entries[start : start + _BATCH_ENTRIES]
            if entries:
                anchor, cursor = entries[-1], entries[-1].sequence
            elif started:
                await self._changed.wait()
                continue
            started = True
            yield Batch(entries, self._last - cursor)

    async def trim(self, before: int) -> None:
        del self.entries[: max(0, min(before, self._last) - self._first)]
        self._wake_readers()

    async def beat(self, writer: str, token: str) -> None:
        if rules.is_writer(writer):
            for listener in tuple(self._listeners):
                listener(writer, token)

    def on_beat(self, listener: BeatListener) -> None:
        self._listeners.append(listener)

    async def close(self) -> None:
        pass

    @property
    def _first(self) -> int:
        return self.entries[0].sequence if self.entries else 1

    @property
    def _last(self) -> int:
        return self.entries[-1].sequence if self.entries else 0

    def _at(self, sequence: int) -> Entry | None:
        if self._first <= sequence <= self._last:
            return self.entries[sequence - self._first]
        return None

    def _wake_readers(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
