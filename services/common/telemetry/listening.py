"""The one HTTP server of a process. Each part that serves something adds its routes to it."""

import asyncio
import logging
import os
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from http import HTTPStatus

from aiohttp import EMPTY_PAYLOAD, StreamReader, web

from wakeline.events.errors import InputError
from wakeline.services.common.runtime.host import Host

logger = logging.getLogger(__name__)

# Adds routes, middlewares or cleanup contexts. It is called before the host runs.
Routes = Callable[[web.Application, Host], None]

_LOOPBACK = "127.0.0.1"
_LAST_PORT = 65535
_STOP_TIMEOUT_S = 1
MOST_HEAD_BYTES = 32 * 1024
MOST_WAITING_CONNECTIONS = 1024
_HEAD_TIMEOUT_S = 20
_READ_BUFFER_BYTES = 64 * 1024
# Longer than the usual load balancers keep an idle connection, so that they close it first.
_IDLE_CLIENT_S = 620


@dataclass(frozen=True)
class Address:
    """An empty `host` means every interface, and port 0 any free one."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


# Called once the server has its port.
ON_LISTENING: web.AppKey[Callable[[Address], None]] = web.AppKey("on_listening")


def parse_address(text: str) -> Address:
    host, colon, port = text.strip().rpartition(":")
    bracketed = host.startswith("[") and host.endswith("]")
    host = host[1:-1] if bracketed else host
    is_port = port.isascii() and port.isdigit() and len(port) <= 5 and int(port) <= _LAST_PORT
    if not is_port or "/" in host or (":" in host and not bracketed):
        raise InputError(
            f"--listen: {text[:100]!r} is not an address. Give HOST:PORT, "
            "a bare PORT for loopback, or :PORT for every interface."
        )
    return Address(host if colon else _LOOPBACK, int(port))


@asynccontextmanager
async def listening(
    address: Address,
    app: web.Application,
    *,
    shutdown_timeout_s: float = _STOP_TIMEOUT_S,
    cancel_handlers: bool = False,
    head_timeout_s: float = _HEAD_TIMEOUT_S,
    tls: ssl.SSLContext | None = None,
) -> AsyncIterator[Address]:
    """Serve for the length of the block. What it yields has the port that was really taken."""
    runner = web.AppRunner(
        app, shutdown_timeout=shutdown_timeout_s, handler_cancellation=cancel_handlers
    )
    await runner.setup()
    connections: dict[_Connection, None] = {}

    def connect() -> _Connection:
        assert runner.server
        return _Connection(runner.server, connections, head_timeout_s)

    try:
        try:
            server = await asyncio.get_running_loop().create_server(
                connect, address.host or None, address.port, backlog=128, ssl=tls
            )
        except (OSError, UnicodeError, ValueError) as fault:
            raise InputError(
                f"Cannot listen on {address}: {_cause(fault)}. Choose another with --listen."
            ) from None
        with closing(server):
            taken = Address(address.host, server.sockets[0].getsockname()[1])
            logger.info("Listening on %s.", taken)
            if tell := app.get(ON_LISTENING):
                tell(taken)
            yield taken
    finally:
        await runner.cleanup()


class _Connection(web.RequestHandler):
    """Bounds a whole head, its time and the number of connections, which aiohttp has no option for.

    `connections` holds all of the server's, with the one that has been idle longest first.
    """

    def __init__(
        self, server: web.Server, connections: dict["_Connection", None], head_timeout_s: float
    ) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            keepalive_timeout=_IDLE_CLIENT_S,
            read_bufsize=_READ_BUFFER_BYTES,
            max_field_size=MOST_HEAD_BYTES,
        )
        # aiohttp would read 32 requests ahead of the one that it serves.
        self._max_msg_queue_size, self._msg_queue_resume_size = 2, 1
        self._connections, self._head_timeout_s = connections, head_timeout_s
        self._body: StreamReader = EMPTY_PAYLOAD
        self._head_bytes = 0
        self._head_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        assert self.transport
        self._socket = self.transport  # aiohttp forgets its own before the last bytes have left.
        if len(self._connections) >= MOST_WAITING_CONNECTIONS:
            # Refusing the newcomer would let stalled clients shut out health checks.
            waiting = [each for each in self._connections if each._waits_for_client()]
            for each in waiting[: 1 - MOST_WAITING_CONNECTIONS]:
                del self._connections[each]
                each._socket.abort()
        self._connections[self] = None

    def connection_lost(self, exc: BaseException | None) -> None:
        self._connections.pop(self, None)
        self._forget_head()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        # In parts, since only the parser knows where in one read a head ends.
        while not self._socket.is_closing():
            room_bytes = MOST_HEAD_BYTES - self._head_bytes
            self._parse(data[:room_bytes])
            if not (data := data[room_bytes:]):
                break

    def _parse(self, part: bytes) -> None:
        before = self._request_count, self._body.total_bytes, self._body.is_eof()
        super().data_received(part)
        if self._messages:
            self._body = self._messages[-1][1]
        if before != (self._request_count, self._body.total_bytes, self._body.is_eof()):
            self._forget_head()
            if self in self._connections:
                self._connections[self] = self._connections.pop(self)
        elif part and self._socket.is_reading():  # A paused parser only puts the bytes aside.
            self._head_bytes += len(part)
            if self._head_bytes >= MOST_HEAD_BYTES:
                self._refuse(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE)
            elif not self._head_timer:
                self._time_head()

    def _time_head(self) -> None:
        if self._head_timer and not self._request_in_progress:
            self._refuse(HTTPStatus.REQUEST_TIMEOUT)
        else:
            self._head_timer = self._loop.call_later(self._head_timeout_s, self._time_head)

    def _forget_head(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
        self._head_bytes, self._head_timer = 0, None

    def _waits_for_client(self) -> bool:
        served = self._request_in_progress or self._messages
        return not served or not self._body.is_eof() or self.writing_paused

    def _refuse(self, status: HTTPStatus) -> None:
        if self._request_in_progress or self._messages or self._socket.is_closing():
            self._socket.abort()  # A status would pass for the answer to an earlier request.
            return
        head = f"HTTP/1.1 {status.value} {status.phrase}\r\nConnection: close\r\n"
        self._socket.write(f"{head}Content-Length: 0\r\n\r\n".encode())
        self.force_close()


def _cause(fault: Exception) -> str:
    if isinstance(fault, socket.gaierror) or not isinstance(fault, OSError):
        return "that host name is not known"
    return os.strerror(fault.errno).lower() if fault.errno else str(fault)
