"""The stream that the relay fills. Each message is sent for one place in it, and fits no other."""

import base64
import re
from collections.abc import Sequence

from msgspec import Struct

from wakeline.events.log.interface import LogFull, LogUnavailable
from wakeline.events.log.jetstream_api import NO_STREAM, Json, Refused, Stream
from wakeline.events.log.nats_connection import Connection, NoResponders
from wakeline.events.log.settings import LogSettings

DEFAULT_BYTES = 2**30
# Several times the largest message, so that the newest one is never dropped.
FEWEST_BYTES = 4 * 2**20
_WRONG_LAST_SEQUENCE = (10071, 10164)
_HEADERS = (
    b"NATS/1.0\r\nContent-Type: application/cloudevents+json\r\n"
    b"Nats-Expected-Last-Sequence: %d\r\nWakeline-Mark: %b\r\n\r\n"
)
_MARK = re.compile(rb"\r\nWakeline-Mark: ([ -~]*)\r\n")


class Overtaken(LogUnavailable):
    """The stream does not end where the sender thought. Some of its messages may be stored."""


class Message(Struct, frozen=True, gc=False):
    """`mark` is the relay's note of where in the log it comes from."""

    subject: str
    mark: str
    body: bytes


class Tail(Struct, frozen=True):
    """The stream's last sequence, with the subject and mark of that message if it is there."""

    sequence: int
    subject: str = ""
    mark: str = ""


class RelayStream(Stream):
    """As seen over one connection."""

    def __init__(self, connection: Connection, settings: LogSettings) -> None:
        super().__init__(connection, settings)
        self._log = Stream(connection, settings)
        # Not `wakeline-`, after which any text could be another cluster's name.
        self.name = f"wakeline_events_{settings.cluster}"
        self._subjects = [f"wakeline.{settings.cluster}.{each}" for each in ("events.>", "relay")]

    async def tail(self, max_bytes: int | None) -> Tail:
        """It makes the stream if that is missing."""
        try:
            last = (await self.info())["state"]["last_seq"]
        except Refused as refusal:
            if refusal.code != NO_STREAM:
                raise
            await self._make(max_bytes or DEFAULT_BYTES)
            last = (await self.info())["state"]["last_seq"]
        if not last or not (found := await self.stored({"seq": last})):
            return Tail(last)
        mark = _MARK.search(base64.b64decode(found.get("hdrs") or ""))
        return Tail(last, found["subject"], mark[1].decode() if mark else "")

    async def configure(self, max_bytes: int | None) -> None:
        """Give it this size, if there is one, and as many replicas as the log has."""
        config = (await self.info())["config"]
        wanted = config | await self._limits(max_bytes or config["max_bytes"])
        if wanted != config:
            await self.call(f"STREAM.UPDATE.{self.name}", wanted)

    async def extend(self, last: int, messages: Sequence[Message]) -> None:
        """Store them from just after sequence `last`. Only the final one is acknowledged."""
        framed = [
            (each.subject, _HEADERS % (before, each.mark.encode()), each.body)
            for before, each in enumerate(messages, last)
        ]
        try:
            self._decode(await self.connection.request_after(framed))
        except NoResponders:
            raise Overtaken(f"The stream {self.name} is missing or has no leader.") from None
        except Refused as refusal:
            if refusal.code in _WRONG_LAST_SEQUENCE:
                raise Overtaken(str(refusal)) from None
            raise

    async def _make(self, max_bytes: int) -> None:
        config = {
            "name": self.name,
            "description": "Wakeline's events as CloudEvents. The relay can rebuild it.",
            "subjects": self._subjects,
            "storage": "file",
            "retention": "limits",
            "discard": "old",
        }
        try:
            await self.create_from(config | await self._limits(max_bytes))
        except LogFull:
            raise LogFull(
                f"NATS at {self.connection.url} has no room for the stream {self.name} of "
                f"{max_bytes:,} bytes. Lower --relay-size, or raise the server's max_file_store."
            ) from None

    async def _limits(self, max_bytes: int) -> Json:
        replicas = (await self._log.info())["config"]["num_replicas"]
        return {"num_replicas": replicas, "max_bytes": max_bytes}
