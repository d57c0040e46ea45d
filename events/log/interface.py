"""What a log backend must do. It stores opaque messages in one order and knows nothing of terms."""

from collections.abc import AsyncGenerator, Callable
from typing import Protocol

from msgspec import Struct

from wakeline.events.errors import WakelineError

# NATS allows 1 MiB by default, and counts headers towards it.
MAX_RECORD_BYTES = 1_000_000


class LogUnavailable(WakelineError):
    """A passing fault. After an append, the message may or may not have been stored."""


class LogFull(LogUnavailable):
    """The stream or the disk has no room. Nothing was dropped to make some."""


class LogDamaged(WakelineError):
    """A log file is cut short or corrupt. Trying again will not help."""


class Entry(Struct, frozen=True, gc=False):
    """One stored message. `writer` comes from its subject, not from its content."""

    sequence: int
    writer: str
    data: bytes


class Bounds(Struct, frozen=True):
    """A log's random id and extent. An empty log has `first == last + 1`."""

    log_id: str
    first: int
    last: int
    stored_bytes: int


class Batch(Struct, frozen=True):
    """Consecutive entries, and how many more the log held when they were read."""

    entries: list[Entry]
    pending: int


BeatListener = Callable[[str, str], None]


class Log(Protocol):
    """Any call may raise LogUnavailable, and none waits for ever except `read`."""

    async def bounds(self) -> Bounds:
        """A log opened for writing is made here if it is missing, with a new id."""

    async def append(self, writer: str, data: bytes) -> None:
        """Store a message of at most MAX_RECORD_BYTES at the end."""

    async def get(self, sequence: int) -> Entry | None:
        """The message with this sequence, if the log holds it."""

    async def last_from(self, writer: str) -> Entry | None:
        """The newest message on this writer's subject."""

    def read(self, log_id: str, after: Entry | int) -> AsyncGenerator[Batch, None]:
        """Follow the log from just after a sequence, with no gap and no repeat.

        The first batch comes at once, and is empty if there is nothing to read. It raises
        LogUnavailable as soon as it cannot vouch for continuity: another id, a gap, a reconnect,
        a lost consumer, or a log that has become shorter. Given an entry, it also checks that the
        log still holds that very entry once the read is set up.
        """

    async def trim(self, before: int) -> None:
        """Remove every message below this sequence. It never removes the newest one."""

    async def beat(self, writer: str, token: str) -> None:
        """Tell all listeners, the sender's too. It stores nothing, never raises, never queues."""

    def on_beat(self, listener: BeatListener) -> None:
        """Call `listener(writer, token)` for each heartbeat from now on."""

    async def close(self) -> None:
        """Release connections and tasks."""
