"""One connection, which carries one request and its reply at a time."""

import asyncio
import math
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

_MAX_HEAD_BYTES = 2**17
_MAX_UNREAD_BYTES = 2**20


class Connection(asyncio.Protocol):
    """Every fault is an OSError. After one, or a reply left unread, it is not `reusable`."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self.status = 0
        self.retry_after = ""
        self.complete = True
        self.idle_since_s = 0.0
        self._loop = asyncio.get_running_loop()
        self._parser = HttpResponseParser(self)
        self._pieces: list[bytes] = []
        self._unread_bytes = 0
        self._ends_at_close = True
        self._keep_alive = True
        self._paused = False
        self._fault: OSError | None = None
        self._waiter: asyncio.Future[None] | None = None
        # A timer is dear, so it outlasts the wait that set it, and moves on when it goes off.
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at_s = self._deadline_s = math.inf

    @property
    def reusable(self) -> bool:
        is_open = self._keep_alive and self._fault is None and not self.transport.is_closing()
        return is_open and self.complete and not self._pieces

    async def send(self, request: bytes, timeout_s: float) -> None:
        """Send a whole request, and return once the reply's status and headers are known."""
        if self._fault:
            raise self._fault
        self.status, self.retry_after, self.complete, self._ends_at_close = 0, "", False, True
        self._unread_bytes = 0
        self.transport.write(request)
        while not self.status:
            await self._wait_for_data(timeout_s)

    async def read_some(self, timeout_s: float) -> bytes:
        """All of the body that has come and is unread. It is empty only at the end."""
        while not self._pieces and not self.complete:
            await self._wait_for_data(timeout_s)
        pieces, self._pieces, self._unread_bytes = self._pieces, [], 0
        if self._paused and not self._fault:
            self._paused = False
            self.transport.resume_reading()
        return b"".join(pieces)

    async def read_all(self, timeout_s: float) -> bytes:
        """`timeout_s` limits each silence, and not the whole."""
        pieces = [await self.read_some(timeout_s)]
        while self._pieces or not self.complete:
            pieces.append(await self.read_some(timeout_s))
        return b"".join(pieces)

    def close(self) -> None:
        self._fail(ConnectionAbortedError("it was closed"))

    async def _wait_for_data(self, timeout_s: float) -> None:
        if self._fault:
            raise self._fault
        self._waiter = self._loop.create_future()
        self._deadline_s = self._loop.time() + timeout_s
        if self._deadline_s < self._timer_at_s:
            self._set_timer()
        try:
            await self._waiter
        finally:
            self._waiter = None

    def _set_timer(self) -> None:
        self._stop_timer()
        self._timer_at_s = self._deadline_s
        self._timer = self._loop.call_at(self._deadline_s, self._time_out)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._timer_at_s = None, math.inf

    def _time_out(self) -> None:
        # A busy loop can bring the reply and the timer in one turn. Then the reply counts.
        if not self._waiter or self._waiter.done():
            self._stop_timer()
        elif self._deadline_s > self._timer_at_s:
            self._set_timer()
        else:
            self._fail(TimeoutError())

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _fail(self, fault: OSError) -> None:
        if self._fault is None:
            self._fault = fault
            self.transport.abort()
            self._wake()

    # Called by the event loop.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast("asyncio.Transport", transport)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            self._fail(ConnectionError("the answer is not HTTP"))
            return
        self._unread_bytes += len(data)
        if not self.status and self._unread_bytes > _MAX_HEAD_BYTES:
            self._fail(ConnectionError("the answer's headers do not end"))
        elif self._unread_bytes > _MAX_UNREAD_BYTES and self._pieces and not self._paused:
            self._paused = True
            self.transport.pause_reading()
        self._wake()

    def connection_lost(self, error: Exception | None) -> None:
        self._stop_timer()
        if self.status and self._ends_at_close and error is None and self._fault is None:
            self.complete = True
        closed = ConnectionResetError("the server closed it")
        self._fault = self._fault or (error if isinstance(error, OSError) else closed)
        self._wake()

    # Called by the parser.

    def on_message_begin(self) -> None:
        if self.complete:
            # It would pass for the reply to the next request.
            raise ConnectionError("an answer came that nobody asked for")

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if name == b"content-length" or (
            name == b"transfer-encoding" and b"chunked" in value.lower()
        ):
            self._ends_at_close = False
        elif name == b"retry-after":
            self.retry_after = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        # A status below 200 only announces the real one.
        if (status := self._parser.get_status_code()) >= 200:
            self.status, self._keep_alive = status, self._parser.should_keep_alive()

    def on_body(self, piece: bytes) -> None:
        self._pieces.append(piece)

    def on_message_complete(self) -> None:
        self.complete = bool(self.status)
