"""One connection to NATS, on which every break is visible.

nats-py's own reconnection is off: it sends stale messages after a reconnect and gives up on most
server errors. Each connection is a new client, and what was under way on a lost one fails at once.
"""

import asyncio
import itertools
import logging
import os
import secrets
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress

from nats import errors as nats_errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from wakeline.events.errors import InputError
from wakeline.events.log.interface import MAX_RECORD_BYTES, LogUnavailable
from wakeline.events.log.nats_sign_in import Server, file_options
from wakeline.events.log.settings import LogSettings

REQUEST_SECONDS = 5.0
_CONNECT_SECONDS = 3.0
_PING_SECONDS = 1
_MISSED_PINGS = 3

Handler = Callable[[Msg], Awaitable[None]]

# Faults reach the user as LogUnavailable. nats-py would print them too, and its way of starting
# TLS makes asyncio warn whenever such a connection ends.
logging.getLogger("nats").addHandler(logging.NullHandler())
logging.getLogger("asyncio").addFilter(
    lambda record: not str(record.msg).startswith("returning true from eof_received()")
)


class NoResponders(LogUnavailable):
    """Nothing on the server listens to the subject of a request."""


class NoAnswer(LogUnavailable):
    """A request timed out."""


class Connection:
    """One connection to one server. Once lost, it stays lost."""

    def __init__(self, server: Server, cluster: str) -> None:
        self.url = server.url
        self.inbox = f"_INBOX.wakeline.{cluster}.{secrets.token_hex(8)}"
        self.lost: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self.standing: set[str] = set()
        self._server = server
        self._client = Client()
        self._last_error: Exception | None = None
        self._numbers = itertools.count()
        self._requests: dict[str, tuple[str, asyncio.Future[Msg | str]]] = {}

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
                    ping_interval=_PING_SECONDS,
                    max_outstanding_pings=_MISSED_PINGS,
                    pending_size=0,  # Publishing never blocks, so it keeps its callers' order.
                    error_cb=self._on_error,
                    **options,
                )
            await self.subscribe(f"{self.inbox}.*", self._on_reply)
        except Exception as error:  # A peer that is no NATS server can cause any kind.
            cause = self._last_error if isinstance(error, nats_errors.NoServersError) else error
            raise LogUnavailable(f"Cannot connect to NATS at {self.url}: {_why(cause)}.") from None

    def check(self) -> None:
        """Raise if the connection is lost. nats-py's callback for that can hang on a dead link."""
        if not self._client.is_connected:
            self._lose(f"Lost the connection to NATS at {self.url}.")
        if self.lost.done():
            raise LogUnavailable(self.lost.result())

    @property
    def backlogged(self) -> bool:
        return self._client.pending_data_size > MAX_RECORD_BYTES

    async def subscribe(self, subject: str, handler: Handler) -> Subscription:
        self.check()
        return await self._client.subscribe(subject, cb=handler)

    async def publish(self, subject: str, data: bytes, reply: str = "") -> None:
        self.check()
        try:
            await self._client.publish(subject, data, reply)
        except nats_errors.MaxPayloadError:
            raise LogUnavailable(
                f"NATS at {self.url} takes messages of up to {self._client.max_payload} bytes. "
                "Set its max_payload to 1MB or more."
            ) from None
        except (nats_errors.Error, OSError):
            self._lose(f"Lost the connection to NATS at {self.url}.")
            self.check()

    async def request(self, subject: str, data: bytes, seconds: float = REQUEST_SECONDS) -> bytes:
        reply = f"{self.inbox}.{next(self._numbers)}"
        answer: asyncio.Future[Msg | str] = asyncio.get_running_loop().create_future()
        self._requests[reply] = (subject, answer)
        try:
            await self.publish(subject, data, reply)
            # Unlike a timeout, this keeps an answer that came while the event loop was busy.
            await asyncio.wait([answer], timeout=seconds)
            if not answer.done():
                await asyncio.wait([answer], timeout=0.05)
        finally:
            del self._requests[reply]
        if not answer.done():
            raise NoAnswer(f"NATS at {self.url} did not answer within {seconds:g} s.")
        message = answer.result()
        if isinstance(message, str):
            raise LogUnavailable(message)
        if message.headers and message.headers.get("Status") == "503":
            raise NoResponders(
                f"JetStream at {self.url} does not answer. It may be starting, or not enabled."
            )
        return message.data

    async def close(self) -> None:
        self._lose(f"The connection to NATS at {self.url} is closed.")
        try:
            with suppress(Exception):
                async with asyncio.timeout(0.5):
                    await self._client.close()
        finally:
            self._abandon()

    def _abandon(self) -> None:
        """nats-py waits for unsent bytes before it lets go, and a dead link never takes them."""
        if writer := getattr(self._client._transport, "_io_writer", None):
            with suppress(Exception):
                writer.transport.abort()
        for subscription in tuple(self._client._subs.values()):
            subscription._stop_processing()

    def _lose(self, reason: str) -> None:
        if not self.lost.done():
            self.lost.set_result(reason)
        for _, answer in self._requests.values():
            if not answer.done():
                answer.set_result(self.lost.result())

    async def _on_reply(self, message: Msg) -> None:
        _, answer = self._requests.get(message.subject, ("", None))
        if answer is not None and not answer.done():
            answer.set_result(message)

    async def _on_error(self, error: Exception) -> None:
        self._last_error = error
        text = str(error).lower()
        if isinstance(error, nats_errors.UnexpectedEOF):
            self._lose(f"Lost the connection to NATS at {self.url}.")
        elif "permissions violation" in text:
            refused = [each for each in self._requests.values() if f'"{each[0].lower()}"' in text]
            for subject, answer in refused:
                if not answer.done():
                    answer.set_result(self._refusal(f'publish to "{subject}"'))
            if not refused:
                # Heartbeats or replies would go missing in silence.
                self._lose(self._refusal(text.partition("violation for ")[2]))

    def _refusal(self, action: str) -> str:
        return f"NATS at {self.url} denies this user the permission for {action}. Grant it."


def _why(error: BaseException | None) -> str:
    if isinstance(error, InputError):
        return str(error).rstrip(".")
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}). Check the CA and the host"
    if isinstance(error, ssl.SSLError | ConnectionResetError | BrokenPipeError):
        return "it broke off the handshake. If it uses TLS, check the client certificate"
    if isinstance(error, TimeoutError):
        return "it did not answer in time. Check the address and the network"
    if isinstance(error, OSError):
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        return f"{(reason or 'no connection').lower()}. Check the address and that it is running"
    text = str(error).lower()
    if "authorization" in text or "authentication" in text:
        return "it refused the sign-in. Check the user and password, token or credentials file"
    if "secure connection" in text:
        return "it does not offer TLS. Enable TLS there, or use nats:// with no TLS files"
    if "maximum" in text:
        return "it has reached its limit of connections"
    return "the handshake failed. Check that it is NATS, the sign-in and any client certificate"
