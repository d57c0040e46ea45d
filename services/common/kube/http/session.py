"""Authenticated requests over a pool of keep-alive connections. No write is ever sent twice.

If an idle connection turns out to be closed, a read is sent once more. A write is not, because the
repeat of one that had landed would look like a failure. The client is Wakeline's own because
aiohttp binds more slowly, as benchmarks/http_clients.py shows.
"""

import asyncio
import math
import ssl
from collections import deque

from msgspec import Struct

from wakeline.events.errors import InputError
from wakeline.services.common.kube.credentials import Auth, Credentials
from wakeline.services.common.kube.failures import failure_of
from wakeline.services.common.kube.fair_slots import FairSlots
from wakeline.services.common.kube.http.connection import Connection
from wakeline.services.common.kube.http.route import Route
from wakeline.services.common.kube.interface import KubeError
from wakeline.services.common.kube.kubeconfig import Access
from wakeline.services.common.kube.paths import namespace_in

_HEADERS = "Accept-Encoding: identity\r\nUser-Agent: wakeline\r\n"
# Load balancers drop a quiet connection without a word.
_MAX_IDLE_S = 15


class Limits(Struct, frozen=True):
    connections: int = 256
    page_items: int = 2000
    connect_s: float = 10
    # Longer than any admission webhook may take, so that its failure is heard.
    answer_s: float = 35
    # HTTP/1.1 has no ping, and a proxy answers TCP's. So watches are short: one that the server
    # does not end on time is on a dead connection.
    watch_s: int = 20
    watch_overdue_s: float = 10
    watch_line_bytes: int = 64 * 2**20


class Request(Struct, frozen=True, gc=False):
    """`path` is quoted already, and includes the query."""

    method: str
    path: str
    body: bytes = b""
    content_type: str = "application/json"
    accept: str = "application/json"


class Session:
    """A reply with a status of 300 or more is raised as a KubeError."""

    def __init__(self, access: Access, limits: Limits, rate_limit: float | None) -> None:
        if rate_limit is not None and not rate_limit > 0:
            raise InputError(f"The rate limit must be above 0 calls a second, not {rate_limit}.")
        self.route = Route(access.cluster)
        self._credentials = Credentials(access)
        self._limits = limits
        self._call_gap_s = 1 / rate_limit if rate_limit else 0
        self._next_call_at_s = -math.inf
        self._slots = FairSlots(limits.connections)
        self._idle: deque[Connection] = deque()
        # Each open connection, with the TLS context that holds its client certificate.
        self._tls_of: dict[Connection, ssl.SSLContext] = {}

    async def call(self, request: Request) -> bytes:
        if self._call_gap_s:
            await self._keep_to_rate()
        async with self._slots.slot((request.method, namespace_in(request.path))):
            return await self.call_at_once(request)

    async def call_at_once(self, request: Request) -> bytes:
        return await self._read(await self.open(request))

    async def open(self, request: Request) -> Connection:
        """A reply with its body unread, which waits for no call. `release` it when done."""
        auth = await self._credentials.current()
        connection = await self._send(request, auth)
        if connection.status == 401:
            refusal = await self._failure(connection)
            if not (renewed := await self._credentials.replace(auth)):
                raise refusal
            connection = await self._send(request, renewed)
        if connection.status >= 300:
            raise await self._failure(connection)
        return connection

    def release(self, connection: Connection) -> None:
        if connection.reusable and connection in self._tls_of:
            connection.idle_since_s = asyncio.get_running_loop().time()
            self._idle.append(connection)
        else:
            self._drop(connection)

    async def close(self) -> None:
        await self._credentials.close()
        self._idle.clear()
        for connection in list(self._tls_of):
            self._drop(connection)
        await asyncio.sleep(0)  # The loop closes the sockets on its next turn.

    async def _send(self, request: Request, auth: Auth) -> Connection:
        auth_headers = "".join([f"{name}: {value}\r\n" for name, value in auth.headers])
        head = (
            f"{request.method} {self.route.prefix}{request.path} HTTP/1.1\r\n"
            f"{self.route.headers}{_HEADERS}{auth_headers}Content-Type: {request.content_type}\r\n"
            f"Accept: {request.accept}\r\nContent-Length: {len(request.body)}\r\n\r\n"
        )
        reused = self._idle_connection(auth.tls)
        while True:
            connection = reused or await self.route.connect(auth.tls, self._limits.connect_s)
            self._tls_of[connection] = auth.tls
            try:
                await connection.send(head.encode() + request.body, self._limits.answer_s)
            except BaseException as error:
                self._drop(connection)
                if not isinstance(error, OSError):
                    raise
                # The server may have closed an idle connection just as it was taken.
                was_closed = isinstance(error, ConnectionResetError | BrokenPipeError)
                if not (reused and was_closed and request.method == "GET"):
                    raise self.route.broken(error) from None
                reused = None
            else:
                return connection

    async def _read(self, connection: Connection) -> bytes:
        try:
            return await connection.read_all(self._limits.answer_s)
        except OSError as error:
            raise self.route.broken(error) from None
        finally:
            self.release(connection)

    async def _failure(self, connection: Connection) -> KubeError:
        status, retry_after = connection.status, connection.retry_after
        return failure_of(status, await self._read(connection), retry_after)

    def _idle_connection(self, tls: ssl.SSLContext) -> Connection | None:
        idle, too_old_s = self._idle, asyncio.get_running_loop().time() - _MAX_IDLE_S
        while idle and idle[0].idle_since_s < too_old_s:
            self._drop(idle.popleft())
        while idle:
            connection = idle.pop()
            if connection.reusable and self._tls_of[connection] is tls:
                return connection
            self._drop(connection)
        return None

    def _drop(self, connection: Connection) -> None:
        self._tls_of.pop(connection, None)
        connection.close()

    async def _keep_to_rate(self) -> None:
        """Spaces calls evenly, after a burst of one second's worth."""
        now_s = asyncio.get_running_loop().time()
        self._next_call_at_s = turn_s = max(self._next_call_at_s + self._call_gap_s, now_s - 1)
        if turn_s > now_s:
            await asyncio.sleep(turn_s - now_s)
