"""One connection to NATS, on which every break is visible.

nats-py's own reconnection is off: it sends stale messages after a reconnect and gives up on most
server errors. Each connection is a new client, and what was under way on a lost one fails at once.
"""

import asyncio
import itertools
import math
import secrets
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from nats import errors as nats_errors
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from wakeline.events.log.interface import LogUnavailable
from wakeline.events.log.nats_auth import Server, file_options, why_not_connected
from wakeline.events.log.nats_client import Client
from wakeline.events.log.nats_watchdog import TICK_SECONDS, Watchdog
from wakeline.events.log.settings import LogSettings

REQUEST_SECONDS = 5.0
_CONNECT_SECONDS = 3.0
_IDLE_TICKS_BETWEEN_PINGS = 4
# At least what the protocol puts around a message's subject and data.
_FRAMING_BYTES = 64

Handler = Callable[[Msg], Awaitable[None]]


class NoResponders(LogUnavailable):
    """Nothing on the server listens to the subject of a request."""


class NoAnswer(LogUnavailable):
    """A request reached the server, which did not answer in time."""


@dataclass(slots=True)
class _Request:
    subject: str
    seconds: float
    answer: asyncio.Future[Msg | LogUnavailable]
    ends_at_byte: int
    arrived_at: float = math.inf

    def settle(self, outcome: Msg | LogUnavailable) -> None:
        if not self.answer.done():
            self.answer.set_result(outcome)


class Connection:
    """One connection to one server. Once lost, it stays lost."""

    def __init__(self, server: Server, cluster: str) -> None:
        self.url = server.url
        self.inbox = f"_INBOX.wakeline.{cluster}.{secrets.token_hex(8)}"
        self.lost: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self.standing: set[str] = set()
        self.probe_inbox = f"{self.inbox}.probe"
        # Makes the server send something there, without using this connection to ask.
        self.probe: Callable[[], Awaitable[None]] | None = None
        self._server = server
        self._client = Client()
        self._traffic = self._client.traffic
        self._watching: asyncio.Task[None] | None = None
        self._last_error: Exception | None = None
        self._numbers = itertools.count()
        self._requests: dict[str, _Request] = {}

    async def open(self, settings: LogSettings) -> None:
        try:
            options = file_options(settings)
            options.update(self._server.credentials)
            async with asyncio.timeout(_CONNECT_SECONDS):
                await self._client.connect(
                    self.url,
                    name="wakeline",
                    allow_reconnect=False,
                    max_reconnect_attempts=1,  # To nats-py, 0 means for ever.
                    reconnect_time_wait=0,
                    tls_handshake_first=settings.tls_first,
                    pending_size=0,  # Publishing never blocks, so it keeps its callers' order.
                    error_cb=self._on_error,
                    **options,
                )
            await self.subscribe(f"{self.inbox}.*", self._on_reply)
        except Exception as error:  # A peer that is no NATS server can cause any kind.
            cause = self._last_error if isinstance(error, nats_errors.NoServersError) else error
            why = why_not_connected(cause, settings)
            raise LogUnavailable(f"Cannot connect to NATS at {self.url}: {why}.") from None
        self._watching = asyncio.create_task(self._watch(), name="nats-watchdog")

    def check(self) -> None:
        """Raise if the connection is lost. nats-py's callback for that can hang on a dead link."""
        if not self._client.is_connected:
            self._lose()
        if self.lost.done():
            raise LogUnavailable(self.lost.result())

    async def subscribe(self, subject: str, handler: Handler) -> Subscription:
        self.check()
        return await self._client.subscribe(subject, cb=handler)

    async def listen(self, subject: str, handler: Handler) -> None:
        """Subscribe to what others send unasked, and return once the server knows of it."""

        async def hear(message: Msg) -> None:
            self._count_unasked(message)
            await handler(message)

        await self.subscribe(subject, hear)
        await asyncio.sleep(0)  # nats-py writes it from a task of its own.
        await self._round_trip()

    async def publish(self, subject: str, data: bytes, reply: str = "") -> None:
        self.check()
        try:
            await self._client.publish(subject, data, reply)
            self._traffic.sent_bytes += len(data)
        except nats_errors.MaxPayloadError:
            raise self._too_large() from None
        except (nats_errors.Error, OSError):
            self._lose()
            self.check()

    async def request(self, subject: str, data: bytes, seconds: float = REQUEST_SECONDS) -> bytes:
        """The server has `seconds` to answer. Time on the way there and back does not count."""
        reply = f"{self.inbox}.{next(self._numbers)}"
        return await self._ask(
            subject, reply, len(data), seconds, self.publish(subject, data, reply)
        )

    async def request_after(self, messages: Sequence[tuple[str, bytes, bytes]]) -> bytes:
        """Send each subject, headers and body, in order. Only the last one is a request."""
        reply, frames = f"{self.inbox}.{next(self._numbers)}", []
        for number, (subject, headers, body) in enumerate(messages, 1):
            if (size := len(headers) + len(body)) > self._client.max_payload:
                raise self._too_large()
            to = (f"{subject} {reply}" if number == len(messages) else subject).encode()
            frames.append(b"HPUB %b %d %d\r\n%b%b\r\n" % (to, len(headers), size, headers, body))
        data = b"".join(frames)
        return await self._ask(subject, reply, len(data), REQUEST_SECONDS, self._send(data))

    async def _send(self, frames: bytes) -> None:
        self.check()
        await self._client.send_frames(frames)
        self._traffic.sent_bytes += len(frames)

    async def _ask(
        self, subject: str, reply: str, size_bytes: int, seconds: float, sending: Awaitable[None]
    ) -> bytes:
        answer = asyncio.get_running_loop().create_future()
        ends_at_byte = self._traffic.sent_bytes + size_bytes
        request = self._requests[reply] = _Request(subject, seconds, answer, ends_at_byte)
        try:
            await sending
            message = await request.answer
        finally:
            del self._requests[reply]
        if isinstance(message, LogUnavailable):
            raise message
        if message.headers and message.headers.get("Status") == "503":
            raise NoResponders(f"Nothing at {self.url} listens to {subject}.")
        return message.data

    async def close(self, reason: str = "") -> None:
        self._lose(reason or f"The connection to NATS at {self.url} is closed.")
        try:
            with suppress(Exception):
                async with asyncio.timeout(0.5):
                    await self._client.close()
            if self._watching:
                await self._watching
        finally:
            self._client.abandon()

    async def _watch(self) -> None:
        with suppress(LogUnavailable):
            while True:
                for _ in range(_IDLE_TICKS_BETWEEN_PINGS):
                    await asyncio.wait([self.lost], timeout=TICK_SECONDS)
                    self.check()
                    if self._requests:
                        break
                await self._time_requests()

    async def _time_requests(self) -> None:
        """One ping shows that a request has arrived, and a later one that no answer is coming."""
        now = asyncio.get_running_loop().time
        waiting, pinged_at = list(self._requests.values()), now()
        written_bytes = self._traffic.sent_bytes - self._client.pending_data_size
        await self._round_trip()
        self._traffic.arrived_bytes = max(self._traffic.arrived_bytes, written_bytes)
        for request in waiting:
            if pinged_at - request.arrived_at >= request.seconds:
                late = f"NATS at {self.url} did not answer within {request.seconds:g} s."
                request.settle(NoAnswer(late))
            elif request.ends_at_byte <= written_bytes:
                request.arrived_at = min(request.arrived_at, now())

    async def _round_trip(self) -> None:
        self.check()
        watchdog = Watchdog(self._traffic)
        try:
            pong = await self._client.ping()
        except (OSError, RuntimeError):  # The latter is uvloop's, for a closed socket.
            self._lose()
            raise LogUnavailable(self.lost.result()) from None
        try:
            while True:
                await asyncio.wait(
                    [pong, self.lost], timeout=TICK_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
                self.check()
                if pong.done():
                    return
                watchdog.tick()
                if watchdog.dead:
                    self._lose(f"NATS at {self.url} has stopped answering.")
                elif watchdog.wants_probe and self.probe:
                    await self.probe()
        finally:
            pong.cancel()

    def _lose(self, reason: str = "") -> None:
        if not self.lost.done():
            self.lost.set_result(reason or f"Lost the connection to NATS at {self.url}.")
        for request in self._requests.values():
            request.settle(LogUnavailable(self.lost.result()))

    async def _on_reply(self, message: Msg) -> None:
        if request := self._requests.get(message.subject):
            request.settle(message)
        elif message.subject == self.probe_inbox:
            self._count_unasked(message)

    def _count_unasked(self, message: Msg) -> None:
        self._traffic.unasked_bytes += len(message.subject) + len(message.data) + _FRAMING_BYTES

    async def _on_error(self, error: Exception) -> None:
        self._last_error = error
        text = str(error).lower()
        if isinstance(error, nats_errors.UnexpectedEOF):
            self._lose()
        elif "permissions violation" in text:
            requests = self._requests.values()
            refused = [each for each in requests if f'"{each.subject.lower()}"' in text]
            for request in refused:
                request.settle(LogUnavailable(self._refusal(f'publish to "{request.subject}"')))
            if not refused:
                # Heartbeats or replies would go missing in silence.
                self._lose(self._refusal(text.partition("violation for ")[2]))

    def _too_large(self) -> LogUnavailable:
        return LogUnavailable(
            f"NATS at {self.url} takes messages of up to {self._client.max_payload} bytes. "
            "Set its max_payload to 1MB or more."
        )

    def _refusal(self, action: str) -> str:
        hint = "In the Helm chart, `operator` may brake and reset."
        if ".log.app-" in action:
            hint = "In the Helm chart, the user app-NAME may publish only with the source NAME."
        return (
            f"NATS at {self.url} denies this user the permission for {action}. Grant it, or give "
            f"--nats-user a user that has it. {hint}"
        )
