"""Authenticated requests over a pool of keep-alive connections. No write is ever sent twice."""

import asyncio
import math
from typing import Any
from weakref import WeakSet

import aiohttp
from aiohttp import ClientHandlerType, ClientRequest, ClientResponse
from aiohttp.connector import Connection
from msgspec import Struct

from wakeline.events.errors import InputError
from wakeline.services.common.kube.credentials import Auth, Credentials
from wakeline.services.common.kube.failures import failure_of
from wakeline.services.common.kube.fair_slots import FairSlots
from wakeline.services.common.kube.http.faults import NETWORK_FAULTS, unreachable
from wakeline.services.common.kube.http.route import Route
from wakeline.services.common.kube.interface import KubeError
from wakeline.services.common.kube.kubeconfig import Access
from wakeline.services.common.kube.paths import namespace_in

_HEADERS = {"Accept": "application/json", "Accept-Encoding": "identity", "User-Agent": "wakeline"}
# Load balancers drop a quiet connection without a word.
_MAX_IDLE_S = 15
# Above aiohttp's defaults, because each warning of an admission policy is a header.
_MAX_HEADERS = 1024
_MAX_HEADER_BYTES = 2**15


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


class _Connector(aiohttp.TCPConnector):
    async def connect(self, *args: Any, **options: Any) -> Connection:
        connection = await super().connect(*args, **options)
        # Bytes that came while it was idle would pass for the reply to this request.
        if connection.protocol and connection.protocol.should_close:
            connection.close()
            raise aiohttp.ServerDisconnectedError
        return connection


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
        self._http: aiohttp.ClientSession | None = None
        self._replies: WeakSet[ClientResponse] = WeakSet()

    async def call(self, request: Request) -> bytes:
        if self._call_gap_s:
            await self._keep_to_rate()
        async with self._slots.slot((request.method, namespace_in(request.path))):
            return await self.call_at_once(request)

    async def call_at_once(self, request: Request) -> bytes:
        return await self.read_all(await self.open(request))

    async def open(self, request: Request) -> ClientResponse:
        """A reply with its body unread, which waits for no call. Release it when done."""
        auth = await self._credentials.current()
        reply = await self._send(request, auth)
        if reply.status == 401:
            refusal = await self._failure(reply)
            if not (renewed := await self._credentials.replace(auth)):
                raise refusal
            reply = await self._send(request, renewed)
        if reply.status >= 300:
            raise await self._failure(reply)
        self._replies.add(reply)
        return reply

    async def read_some(self, reply: ClientResponse, timeout_s: float) -> bytes:
        """All of the body that has come and is unread. It is empty only at the end."""
        try:
            # Most bodies come with their headers, and need no timer.
            if piece := reply.content.read_nowait():
                return piece
            async with asyncio.timeout(timeout_s):
                return await reply.content.readany()
        except NETWORK_FAULTS as error:
            raise unreachable(self.route, error) from None

    async def read_all(self, reply: ClientResponse) -> bytes:
        """It releases the reply. The timeout limits each silence, and not the whole."""
        pieces = []
        try:
            while not reply.content.at_eof():
                pieces.append(await self.read_some(reply, self._limits.answer_s))
        finally:
            reply.release()
        return b"".join(pieces)

    async def close(self) -> None:
        await self._credentials.close()
        # Closing aiohttp's session would not wake those who are reading a body.
        for reply in list(self._replies):
            reply.close()
        if http := self._http:
            self._http = None
            await http.close()

    def _pool(self) -> aiohttp.ClientSession:
        """It is made on first use, since it needs a running loop."""
        if self._http is None:
            self._http = aiohttp.ClientSession(
                # The slots limit calls, and a watch must not wait for one.
                connector=_Connector(limit=0, keepalive_timeout=_MAX_IDLE_S),
                timeout=aiohttp.ClientTimeout(connect=self._limits.connect_s),
                headers=_HEADERS,
                cookie_jar=aiohttp.DummyCookieJar(),
                auto_decompress=False,
                max_headers=_MAX_HEADERS,
                max_field_size=_MAX_HEADER_BYTES,
            )
        return self._http

    async def _send(self, request: Request, auth: Auth) -> ClientResponse:
        route = self.route
        try:
            async with asyncio.timeout(self._limits.answer_s):
                return await self._pool().request(
                    request.method,
                    route.url(request.path),
                    data=request.body or None,
                    headers=[*auth.headers, *route.headers, ("Content-Type", request.content_type)],
                    ssl=auth.tls,
                    server_hostname=route.tls_name,
                    proxy=route.proxy,
                    proxy_headers=route.tunnel_headers,
                    allow_redirects=False,
                    middlewares=() if request.method == "GET" else (self._send_once,),
                )
        except NETWORK_FAULTS as error:
            raise unreachable(route, error) from None

    async def _send_once(self, request: ClientRequest, send: ClientHandlerType) -> ClientResponse:
        """Hides a broken connection from aiohttp, which would send a PUT or DELETE again.

        If the first had landed, the second would be refused, and look like a definite failure.
        """
        try:
            return await send(request)
        except NETWORK_FAULTS as error:
            raise unreachable(self.route, error) from None

    async def _failure(self, reply: ClientResponse) -> KubeError:
        body = await self.read_all(reply)
        return failure_of(reply.status, body, reply.headers.get("Retry-After", ""))

    async def _keep_to_rate(self) -> None:
        """Spaces calls evenly, after a burst of one second's worth."""
        now_s = asyncio.get_running_loop().time()
        self._next_call_at_s = turn_s = max(self._next_call_at_s + self._call_gap_s, now_s - 1)
        if turn_s > now_s:
            await asyncio.sleep(turn_s - now_s)
