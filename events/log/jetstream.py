"""The log on NATS JetStream: one stream for each cluster, and heartbeats on plain NATS."""

import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Self

from nats.aio.msg import Msg

from wakeline.events.errors import InputError
from wakeline.events.log import rules
from wakeline.events.log.interface import Batch, BeatListener, Bounds, Entry, LogUnavailable
from wakeline.events.log.jetstream_api import (
    NO_STREAM,
    STREAM_PREFIX,
    Json,
    Refused,
    Stream,
    api_prefix,
)
from wakeline.events.log.jetstream_reader import Reader
from wakeline.events.log.nats_reconnect import Reconnector
from wakeline.events.log.relay_stream import RelayStream
from wakeline.events.log.settings import LogSettings

logger = logging.getLogger(__name__)
# Others go on appending between a look at the stream's size and the update of its limit.
_HEADROOM_BYTES = 64 * 2**20


class JetStreamLog:
    """Make one with `open`."""

    def __init__(self, settings: LogSettings, writable: bool) -> None:
        self.cluster = settings.cluster
        self._settings = settings
        self._writable = writable
        self._beat_prefix = f"wakeline.{settings.cluster}.beat."
        self._listeners: list[BeatListener] = []
        asked = {"num_replicas": settings.replicas, "max_bytes": settings.max_bytes}
        self._unapplied = {key: value for key, value in asked.items() if writable and value}
        self._has_warned = False
        info_subject = f"{api_prefix(settings)}STREAM.INFO.{STREAM_PREFIX}{settings.cluster}"
        self._reconnector = Reconnector(settings, probe_subject=info_subject)

    @classmethod
    async def open(cls, settings: LogSettings, *, writable: bool) -> Self:
        log = cls(settings, writable)
        if not writable:
            try:
                await log._require_stream()
            except BaseException:
                await log.close()
                raise
        return log

    async def bounds(self) -> Bounds:
        stream = await self._stream()
        try:
            info = await stream.info()
        except Refused as refusal:
            if refusal.code != NO_STREAM or not self._writable:
                raise
            await stream.create(self._settings)
            info = await stream.info()
        bounds = stream.bounds(info)
        if self._unapplied:
            await self._apply_settings(stream, info["config"], bounds.stored_bytes)
        return bounds

    async def append(self, writer: str, data: bytes) -> None:
        rules.check_writable(self._writable)
        rules.check_message(writer, data)
        await (await self._stream(for_append=True)).publish(writer, data)

    async def get(self, sequence: int) -> Entry | None:
        if not 0 < sequence < 2**63:
            return None
        return await (await self._stream()).message({"seq": sequence})

    async def last_from(self, writer: str) -> Entry | None:
        rules.check_writer(writer)
        stream = await self._stream()
        return await stream.message({"last_by_subj": stream.subject_prefix + writer})

    async def read(self, log_id: str, after: Entry | int) -> AsyncGenerator[Batch, None]:
        async with aclosing(Reader(await self._stream(), log_id, after).batches()) as batches:
            async for batch in batches:
                yield batch

    async def trim(self, before: int) -> None:
        rules.check_writable(self._writable)
        stream = await self._stream()
        bounds = stream.bounds(await stream.info())
        keep_from = min(before, bounds.last)
        # This also rules out 0 and 1, either of which would purge everything.
        if keep_from > bounds.first:
            await stream.call(f"STREAM.PURGE.{stream.name}", {"seq": keep_from})

    async def beat(self, writer: str, token: str) -> None:
        if self._reconnector.connected and rules.is_writer(writer):
            with suppress(LogUnavailable):
                connection = await self._reconnector.connection()
                await connection.publish(self._beat_prefix + writer, token.encode())

    def on_beat(self, listener: BeatListener) -> None:
        self._listeners.append(listener)
        self._reconnector.keep_subscribed(f"{self._beat_prefix}>", self._on_beat)

    async def relay_stream(self) -> RelayStream:
        """The relay's stream on the same servers. It is good until the connection is lost."""
        return RelayStream(await self._reconnector.connection(for_append=True), self._settings)

    async def close(self) -> None:
        await self._reconnector.close()

    async def _stream(self, *, for_append: bool = False) -> Stream:
        return Stream(await self._reconnector.connection(for_append=for_append), self._settings)

    async def _on_beat(self, message: Msg) -> None:
        writer = message.subject.removeprefix(self._beat_prefix)
        for listener in self._listeners:
            listener(writer, message.data.decode(errors="replace"))

    async def _apply_settings(self, stream: Stream, config: Json, stored_bytes: int) -> None:
        """Each only once, so that two services with different flags do not undo each other."""
        wanted, postponed = config | self._unapplied, {}
        if _could_drop_records(config["max_bytes"], wanted["max_bytes"], stored_bytes):
            postponed["max_bytes"], wanted["max_bytes"] = wanted["max_bytes"], config["max_bytes"]
        if wanted != config:
            await stream.call(f"STREAM.UPDATE.{stream.name}", wanted)
        self._unapplied = postponed
        if postponed and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "The log holds %s bytes, so a limit of %s could make NATS drop its oldest records. "
                "The limit stays as it is until the log has been trimmed well below the new one. "
                "To get there sooner, shorten --retain.",
                f"{stored_bytes:,}",
                f"{postponed['max_bytes']:,}",
            )

    async def _require_stream(self) -> None:
        try:
            await self.bounds()
        except Refused as refusal:
            if refusal.code != NO_STREAM:
                raise
            stream = await self._stream()
            raise InputError(
                f"NATS at {stream.connection.url} has no log for the cluster {self.cluster!r}. "
                + await _other_clusters(stream)
            ) from None


def _could_drop_records(old_limit: int, new_limit: int, stored_bytes: int) -> bool:
    """NATS enforces a new limit by dropping the oldest records, even under `discard: new`."""
    if new_limit == old_limit or 0 < old_limit < new_limit:
        return False
    return stored_bytes + min(_HEADROOM_BYTES, new_limit // 2) > new_limit


async def _other_clusters(stream: Stream) -> str:
    try:
        names = await stream.names()
    except LogUnavailable:
        return "Check --cluster."
    clusters = sorted(
        name.removeprefix(STREAM_PREFIX) for name in names if name.startswith(STREAM_PREFIX)
    )
    if not clusters:
        return "It has none for any other cluster either."
    return f"It has logs for {', '.join(map(repr, clusters))}; choose one with --cluster."
