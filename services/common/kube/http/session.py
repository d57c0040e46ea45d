"""Signed-in requests over kept connections. No write is ever sent twice."""

import asyncio
import math
import ssl
from collections import deque

from msgspec import Struct

from wakeline.events.errors import InputError
from wakeline.services.common.kube.credentials import Credentials, SignIn
from wakeline.services.common.kube.failures import failure_of
from wakeline.services.common.kube.fair_slots import FairSlots
from wakeline.services.common.kube.http.link import Link
from wakeline.services.common.kube.http.route import Route
from wakeline.services.common.kube.interface import KubeError
from wakeline.services.common.kube.kubeconfig import Access
from wakeline.services.common.kube.paths import namespace_in

_HEADERS = "Accept: application/json\r\nAccept-Encoding: identity\r\nUser-Agent: wakeline\r\n"
# Load balancers drop a quiet connection without a word.
_LONGEST_IDLE_S = 15


class Limits(Struct, frozen=True):
    connections: int = 256
    page_items: int = 2000
    connect_s: float = 10
    # Longer than any admission webhook may take, so that its failure is heard.
    answer_s: float = 35
    # HTTP/1.1 has no ping, and a proxy answers TCP's. So watches are short: one that the server
    # does not end on time is on a dead link.
    watch_s: int = 20
    watch_overdue_s: float = 10
    watch_line_bytes: int = 64 * 2**20


class Request(Struct, frozen=True, gc=False):
    """`path` is quoted already, and includes the query."""

    method: str
    path: str
    body: bytes = b""
    content_type: str = "application/json"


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
        self._idle: deque[Link] = deque()
        # Each open link, with the TLS context that it has signed in with.
        self._tls_of: dict[Link, ssl.SSLContext] = {}

    async def call(self, request: Request) -> bytes:
        if self._call_gap_s:
            await self._keep_to_rate()
        async with self._slots.slot((request.method, namespace_in(request.path))):
            return await self.call_at_once(request)

    async def call_at_once(self, request: Request) -> bytes:
        return await self._read(await self.open(request))

    async def open(self, request: Request) -> Link:
        """A reply with its body unread, which waits for no call. `release` it when done."""
        sign_in = await self._credentials.current()
        link = await self._ask(request, sign_in)
        if link.status == 401:
            refusal = await self._failure(link)
            if not (renewed := await self._credentials.replace(sign_in)):
                raise refusal
            link = await self._ask(request, renewed)
        if link.status >= 300:
            raise await self._failure(link)
        return link

    def release(self, link: Link) -> None:
        if link.reusable and link in self._tls_of:
            link.idle_since_s = asyncio.get_running_loop().time()
            self._idle.append(link)
        else:
            self._drop(link)

    async def close(self) -> None:
        await self._credentials.close()
        self._idle.clear()
        for link in list(self._tls_of):
            self._drop(link)
        await asyncio.sleep(0)  # The loop closes the sockets on its next turn.

    async def _ask(self, request: Request, sign_in: SignIn) -> Link:
        signed = "".join([f"{name}: {value}\r\n" for name, value in sign_in.headers])
        head = (
            f"{request.method} {self.route.prefix}{request.path} HTTP/1.1\r\n"
            f"{self.route.headers}{_HEADERS}{signed}Content-Type: {request.content_type}\r\n"
            f"Content-Length: {len(request.body)}\r\n\r\n"
        )
        kept = self._kept_link(sign_in.tls)
        while True:
            link = kept or await self.route.connect(sign_in.tls, self._limits.connect_s)
            self._tls_of[link] = sign_in.tls
            try:
                await link.ask(head.encode() + request.body, self._limits.answer_s)
            except BaseException as error:
                self._drop(link)
                if not isinstance(error, OSError):
                    raise
                # The server may have closed a kept link just as it was taken.
                was_closed = isinstance(error, ConnectionResetError | BrokenPipeError)
                if not (kept and was_closed and request.method == "GET"):
                    raise self.route.broken(error) from None
                kept = None
            else:
                return link

    async def _read(self, link: Link) -> bytes:
        try:
            return await link.read_all(self._limits.answer_s)
        except OSError as error:
            raise self.route.broken(error) from None
        finally:
            self.release(link)

    async def _failure(self, link: Link) -> KubeError:
        status, retry_after = link.status, link.retry_after
        return failure_of(status, await self._read(link), retry_after)

    def _kept_link(self, tls: ssl.SSLContext) -> Link | None:
        idle, too_old_s = self._idle, asyncio.get_running_loop().time() - _LONGEST_IDLE_S
        while idle and idle[0].idle_since_s < too_old_s:
            self._drop(idle.popleft())
        while idle:
            link = idle.pop()
            if link.reusable and self._tls_of[link] is tls:
                return link
            self._drop(link)
        return None

    def _drop(self, link: Link) -> None:
        self._tls_of.pop(link, None)
        link.close()

    async def _keep_to_rate(self) -> None:
        """Spaces calls evenly, after a burst of one second's worth."""
        now_s = asyncio.get_running_loop().time()
        self._next_call_at_s = turn_s = max(self._next_call_at_s + self._call_gap_s, now_s - 1)
        if turn_s > now_s:
            await asyncio.sleep(turn_s - now_s)
