"""The Python API for publishing: it checks an event, appends it, and reads it back."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime
from os import PathLike, fspath
from pathlib import Path
from typing import TypedDict, Unpack

import msgspec
from msgspec import Struct

from wakeline.events.backoff import Backoff
from wakeline.events.cloudevent import (
    BadEvent,
    CloudEvent,
    check_publisher,
    published_in,
    read_published,
)
from wakeline.events.log.interface import Log, LogFull, LogUnavailable
from wakeline.events.log.opening import LogSettings, open_log
from wakeline.events.position import (
    format_position,
    parse_position,
    position_at,
    short_hash,
    split_cursor,
)
from wakeline.events.published import APP_PREFIX, MOST_EVENTS_PER_S, Published
from wakeline.services.common.query.wanted import type_name_of
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.common.runtime.repeats import WindowReader

logger = logging.getLogger(__name__)
_ATTEMPTS = 3


class _Options(TypedDict, total=False):
    cluster: str
    user: str | None
    password: str | None
    token: str | None
    credentials_file: str | Path | None
    ca_file: str | Path | None
    cert_file: str | Path | None
    key_file: str | Path | None
    tls_first: bool
    domain: str | None


class Publisher:
    """One service's way into a log. Get one from `publisher`."""

    def __init__(self, name: str, reading: Log, writing: Log) -> None:
        check_publisher(name)
        self._name = name
        self._reading, self._writing = reading, writing
        self._clock = Clock()
        self._era = WindowReader(reading)
        self._turn = asyncio.Lock()
        self._next_append_s = 0.0

    async def publish(
        self,
        event: Struct | str,
        data: object = None,
        *,
        id: str | None = None,
        about: str | None = None,
        causes: Iterable[str] = (),
        traceparent: str | None = None,
    ) -> str:
        """Publish a struct, or a type's name with its `data`, and return the event's position.

        A repeat of an `id` adds nothing, and returns the position of the first. Raises InputError,
        and adds nothing, for an event that would not count.
        """
        event_id = self._clock.new_id() if id is None else id
        given = [causes] if isinstance(causes, str) else causes
        positions = [await self._cause(each) for each in given]
        try:
            name, body = _name_and_data(event, data)
            # msgspec would write NaN and the infinities as null.
            json.dumps(msgspec.to_builtins(body, str_keys=True, enc_hook=str), allow_nan=False)
            message = msgspec.json.encode(
                CloudEvent(
                    *("1.0", name, self._name, event_id, about),
                    time=datetime.fromtimestamp(self._clock.now_ms() / 1000, UTC),
                    causes=",".join(positions) or None,
                    traceparent=traceparent,
                    data=body,
                )
            )
        except (TypeError, ValueError, RecursionError) as fault:
            raise BadEvent(f"it cannot be written as JSON: {fault}") from None
        backoff, attempts_left = Backoff(first_s=0.25), _ATTEMPTS
        async with self._turn:
            while True:
                # An id that was just made up is new, so only a retry needs to know the era.
                may_repeat = id is not None or attempts_left < _ATTEMPTS
                attempts_left -= 1
                try:
                    return format_position(position_at(await self._store(message, may_repeat)))
                except LogFull:
                    raise
                except LogUnavailable as fault:
                    if not attempts_left:
                        raise LogUnavailable(
                            f"{fault} If the event was stored, publishing it again with the id "
                            f"{event_id!r} does no harm."
                        ) from None
                await backoff.wait()

    async def _cause(self, text: str) -> str:
        """Another log's cursor stays whole, so that nobody takes it for a position of this one."""
        position, log = parse_position(text, bare_index=0), split_cursor(text)[1]
        is_foreign = log and log != short_hash((await self._reading.bounds()).log_id)
        return text if is_foreign else format_position(position)

    async def _store(self, message: bytes, may_repeat: bool) -> int:
        writer = APP_PREFIX + self._name
        reader = self._era if may_repeat else WindowReader(self._reading)
        before = await (reader.catch_up() if may_repeat else self._reading.bounds())
        event = read_published(writer, message, before.last + 1)
        if first := reader.window.sequence_of(event):
            return await self._counted_at(first, event)
        loop = asyncio.get_running_loop()
        await asyncio.sleep(self._next_append_s - loop.time())
        self._next_append_s = loop.time() + 1 / MOST_EVENTS_PER_S
        await self._writing.append(writer, message)
        after = await self._reading.bounds()
        if after.log_id == before.log_id:
            # Another process may have got the same id in first.
            await reader.read(after, before.last + 1, until=event)
            if first := reader.window.sequence_of(event):
                if event.unknown_causes:
                    lost = ", ".join(event.unknown_causes)
                    logger.warning("This log has no %s, so the event is not linked to it.", lost)
                ours = first == before.last + 1 == after.last
                return first if ours else await self._counted_at(first, event)
        raise LogUnavailable("The log took the event, but was then wiped or rolled back.")

    async def _counted_at(self, sequence: int, event: Published) -> int:
        entry = await self._reading.get(sequence)
        first = entry and published_in(entry.writer, entry.data, sequence)
        if first and _content(first) != _content(event):
            logger.warning(
                "The id %r was used at %s.0 for another type, subject or data. That event stands, "
                "and this one does not count. Give it a new id.",
                *(event.id, sequence),
            )
        return sequence


def _content(event: Published) -> bytes:
    return msgspec.json.encode((event.type, event.subject, event.data), order="deterministic")


@asynccontextmanager
async def publisher(
    log: str | PathLike[str], name: str, **options: Unpack[_Options]
) -> AsyncIterator[Publisher]:
    """Open a log for publishing as `app-NAME`. The options are those of `connect`."""
    settings = LogSettings(fspath(log), **options)
    # Reads go through a handle that never creates a log, as Wakeline's services alone should.
    async with AsyncExitStack() as stack:
        reading = await open_log(settings, writable=False)
        stack.push_async_callback(reading.close)
        writing = await open_log(settings, writable=True)
        stack.push_async_callback(writing.close)
        yield Publisher(name, reading, writing)


def _name_and_data(event: Struct | str, data: object) -> tuple[str, object]:
    if isinstance(event, str):
        return event, data
    if not isinstance(event, Struct) or data is not None:
        raise BadEvent("give a msgspec struct, or else a type's name and its data")
    fields = msgspec.to_builtins(event)
    if isinstance(fields, dict):
        fields.pop(event.__struct_config__.tag_field, None)
    return type_name_of(type(event)), fields
