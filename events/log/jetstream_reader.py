"""Follows a stream through a throwaway pull consumer, and stops at any doubt about continuity.

nats-py's ordered consumer can skip or repeat messages in silence, so it is not used. Pulling
bounds what is in flight. A pull asks for about what the link carries in a second, since the server
cuts off a client that does not take what it was sent within its write deadline.
"""

import asyncio
import math
import secrets
from collections.abc import AsyncGenerator
from contextlib import suppress

import orjson
from nats import errors as nats_errors
from nats.aio.msg import Msg

from wakeline.events.log import rules
from wakeline.events.log.interface import Batch, Entry, LogUnavailable
from wakeline.events.log.jetstream_api import Json, Stream

_SECOND_NS = 1_000_000_000
_PULL = orjson.dumps({"batch": 2048, "expires": 5 * _SECOND_NS})
_SMALLEST_PULL_BYTES = 64 * 1024
_LARGEST_PULL_BYTES = 2 * 1024 * 1024
_QUICK_PULL_SECONDS = 0.5
# nats-server 2.9 says nothing of a pull that expires just as a record comes. So the next is sent
# while the last still stands.
_RENEW_PULL_SECONDS = 3.0
_DELETE_SECONDS = 0.25
_CHECK_SECONDS = 1.0
_CHECK_ANSWER_SECONDS = 2.0
_STALLED_CHECKS = 2
_ABANDONED_SECONDS = 120


class Reader:
    """One read, on one connection."""

    def __init__(self, stream: Stream, log_id: str, after: Entry | int) -> None:
        self._stream = stream
        self._connection = stream.connection
        self._log_id = log_id
        self._anchor = None if isinstance(after, int) else after
        self._name = secrets.token_hex(8)
        self._consumer = f"{stream.name}.{self._name}"
        self._inbox = f"{self._connection.inbox}.read.{self._name}"
        self._cursor = after if isinstance(after, int) else after.sequence
        self._entries: list[Entry] = []
        self._head = 0
        self._pull_request: Json = orjson.loads(_PULL)
        self._pull_bytes = self._pull_bytes_left = _SMALLEST_PULL_BYTES
        self._pull_entries_left = 0
        self._pulled_at, self._pulled_after = -math.inf, self._cursor
        self._next_is_large = False
        self._fault: str | None = None
        self._woken = asyncio.Event()
        self._checked_cursor = self._cursor
        self._checked_first = 0
        self._stalled_checks = 0

    async def batches(self) -> AsyncGenerator[Batch, None]:
        subscription = await self._connection.subscribe(self._inbox, self._on_message)
        self._connection.lost.add_done_callback(self._wake)
        try:
            await self._set_up()
            loop = asyncio.get_running_loop()
            check_at = loop.time() + _CHECK_SECONDS
            told_pending = self._head - self._cursor
            await self._pull()
            if not told_pending:
                yield Batch([], 0)
            while True:
                self._woken.clear()
                self._connection.check()
                if loop.time() >= check_at:
                    await self._check()
                    check_at = loop.time() + _CHECK_SECONDS
                if self._fault and not self._entries:
                    raise LogUnavailable(self._fault)
                entries, self._entries = self._entries, []
                pending = max(self._head - self._cursor, 0)
                await self._pull()  # The server sends more while the caller folds these.
                if entries or (told_pending and not pending):
                    told_pending = pending
                    yield Batch(entries, pending)
                else:
                    with suppress(TimeoutError):
                        async with asyncio.timeout_at(check_at):
                            await self._woken.wait()
        finally:
            self._connection.lost.remove_done_callback(self._wake)
            with suppress(LogUnavailable, TimeoutError, nats_errors.Error):
                await subscription.unsubscribe()
                async with asyncio.timeout(_DELETE_SECONDS):
                    await self._stream.call(f"CONSUMER.DELETE.{self._consumer}")

    async def _set_up(self) -> None:
        config = {
            "name": self._name,
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": self._cursor + 1,
            "ack_policy": "none",
            "mem_storage": True,
            "num_replicas": 1,
            "inactive_threshold": _ABANDONED_SECONDS * _SECOND_NS,
        }
        consumer = await self._stream.call(
            f"CONSUMER.CREATE.{self._consumer}",
            {"stream_name": self._stream.name, "config": config},
            _CHECK_ANSWER_SECONDS,
        )
        # A server with `max_request_batch` puts it on each consumer, and refuses a larger pull.
        if (most_entries := consumer["config"].get("max_batch", 0)) > 0:
            self._pull_request["batch"] = min(self._pull_request["batch"], most_entries)
        # Checked once the consumer exists: whatever replaces the stream later also removes it.
        bounds = self._stream.bounds(await self._stream.info())
        rules.check_cursor(bounds, self._log_id, self._cursor)
        if self._anchor and await self._stream.message({"seq": self._cursor}) != self._anchor:
            raise rules.record_changed(self._cursor)
        self._head, self._checked_first = bounds.last, bounds.first

    async def _pull(self) -> None:
        now = asyncio.get_running_loop().time()
        took_seconds = now - self._pulled_at
        used_up = self._pull_entries_left <= 0 or self._pull_bytes_left <= 0
        if self._fault or not (used_up or took_seconds >= _RENEW_PULL_SECONDS):
            return
        if self._next_is_large:
            request = self._pull_request | {"batch": 1}
        else:
            self._fit_pull_to_link(took_seconds)
            request = self._pull_request | {"max_bytes": self._pull_bytes}
        self._pull_entries_left, self._pull_bytes_left = request["batch"], self._pull_bytes
        self._pulled_at, self._pulled_after, self._next_is_large = now, self._cursor, False
        subject = f"{self._stream.api_prefix}CONSUMER.MSG.NEXT.{self._consumer}"
        await self._connection.publish(subject, orjson.dumps(request), self._inbox)
        await asyncio.sleep(0)  # nats-py writes it from a task of its own.

    def _fit_pull_to_link(self, took_seconds: float) -> None:
        if took_seconds < _QUICK_PULL_SECONDS and self._pull_bytes_left <= 0:
            self._pull_bytes = min(2 * self._pull_bytes, _LARGEST_PULL_BYTES)
        elif took_seconds > 2 * _QUICK_PULL_SECONDS:
            self._pull_bytes = max(self._pull_bytes // 2, _SMALLEST_PULL_BYTES)

    async def _check(self) -> None:
        """Ask for what the server does not announce: a purge, a deletion, a lost delivery."""
        cursor = self._cursor
        bounds = self._stream.bounds(await self._stream.info())
        if bounds.log_id != self._log_id or bounds.last < cursor:
            rules.check_cursor(bounds, self._log_id, cursor)
        # The cursor of the last check is used, since writers may have moved on after a purge.
        if bounds.first > max(self._checked_cursor, self._checked_first):
            raise LogUnavailable(f"The log was purged or trimmed up to record {bounds.first}.")
        if self._cursor == self._checked_cursor:
            await self._stream.call(f"CONSUMER.INFO.{self._consumer}", None, _CHECK_ANSWER_SECONDS)
        if self._cursor == self._checked_cursor and self._cursor < bounds.last:
            self._stalled_checks += 1
            if self._stalled_checks > _STALLED_CHECKS:
                raise LogUnavailable(f"NATS does not deliver record {cursor + 1} of the log.")
            self._pull_entries_left = 0  # A pull can be lost, or end without a word.
        else:
            self._stalled_checks = 0
        if self._cursor == cursor:
            self._head = bounds.last  # The stream's word corrects the consumer's estimate.
        self._checked_cursor, self._checked_first = self._cursor, bounds.first

    async def _on_message(self, message: Msg) -> None:
        self._woken.set()
        if self._fault:
            return
        if not message.reply:
            self._on_status(message.headers or {})
            return
        # $JS.ACK.[domain.account.]stream.consumer.deliveries.sequence.count.time.pending[.more]
        tokens = message.reply.split(".")
        at = 5 if len(tokens) == 9 else 7
        sequence = int(tokens[at])
        if sequence != self._cursor + 1:
            self._fault = f"NATS delivered record {sequence} in place of {self._cursor + 1}."
            return
        self._cursor = sequence
        self._head = max(self._head, sequence + int(tokens[at + 3]))
        self._pull_entries_left -= 1
        self._pull_bytes_left -= len(message.subject) + len(message.reply) + len(message.data)
        writer = message.subject.removeprefix(self._stream.subject_prefix)
        self._entries.append(Entry(sequence, writer, message.data))

    def _on_status(self, headers: dict[str, str]) -> None:
        status, description = headers.get("Status"), headers.get("Description", "").lower()
        if "exceeds maxbytes" in description:
            self._pull_bytes_left = 0
            self._next_is_large = self._cursor == self._pulled_after
        elif status != "408" and "batch completed" not in description:
            self._fault = (
                f"NATS ended the read of the log: {description or 'its consumer is gone'}."
            )

    def _wake(self, _: object) -> None:
        self._woken.set()
