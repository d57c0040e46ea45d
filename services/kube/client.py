"""The Kubernetes interface over HTTP, on aiohttp."""

import asyncio
import math
import os
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote, urlencode

import aiohttp
import msgspec
import orjson
from msgspec import Raw, Struct, field
from yarl import URL

from wakeline.events.errors import InputError
from wakeline.services.kube.credentials import Credentials, SignIn
from wakeline.services.kube.failures import check_name, failure_of
from wakeline.services.kube.interface import (
    EVERYTHING,
    PODS,
    Change,
    Json,
    Kube,
    Page,
    Refused,
    Resource,
    Scope,
    Unavailable,
)
from wakeline.services.kube.kubeconfig import Access, find_access

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
LINK_ERRORS = (aiohttp.ClientError, OSError)

Decoded = TypeVar("Decoded")


class Limits(Struct, frozen=True):
    connections: int = 128
    page_items: int = 2000
    connect_s: float = 10
    answer_s: float = 30
    # HTTP/1.1 has no ping, and a proxy answers TCP's. So watches are short: one that the server
    # does not end on time is on a dead link.
    watch_s: int = 20
    watch_overdue_s: float = 10
    watch_line_bytes: int = 64 * 2**20


DEFAULT_LIMITS = Limits()


class _ListMetadata(Struct):
    # The metrics API, which cannot be watched, gives none.
    version: str = field(default="", name="resourceVersion")
    next_page: str = field(default="", name="continue")


class _List(Struct):
    metadata: _ListMetadata
    items: list[Raw] | None = None


_LIST = msgspec.json.Decoder(_List)
_CHANGE = msgspec.json.Decoder(Change)
_OBJECT = msgspec.json.Decoder(Json)


async def connect(
    kubeconfig: Path | None, context: str | None, *, rate_limit: float | None = None
) -> Kube:
    """Reads the settings and sends nothing yet. `rate_limit` is in calls a second."""
    return Client(find_access(kubeconfig, context), rate_limit=rate_limit)


class Client:
    def __init__(
        self, access: Access, *, rate_limit: float | None = None, limits: Limits = DEFAULT_LIMITS
    ) -> None:
        if rate_limit is not None and not rate_limit > 0:
            raise InputError(f"The rate limit must be above 0 calls a second, not {rate_limit}.")
        self._cluster = access.cluster
        self._server = str(URL(access.cluster.server)).rstrip("/")
        self._credentials = Credentials(access)
        self._limits = limits
        self._call_gap_s = 1 / rate_limit if rate_limit else 0
        self._next_call_at = -math.inf
        self._calls = self._session(limits.connections, limits.answer_s)
        # A pool of their own, so that watches and calls never wait for each other.
        self._watches = self._session(0, None)

    async def list_pages(
        self, resource: Resource, scope: Scope = EVERYTHING
    ) -> AsyncGenerator[Page, None]:
        query = {"limit": str(self._limits.page_items)}
        while True:
            page = self._decode(_LIST, await self._call("GET", _query(resource, scope, query)))
            yield Page(page.items or [], page.metadata.version)
            if not page.metadata.next_page:
                return
            query["continue"] = page.metadata.next_page

    async def watch(
        self, resource: Resource, version: str, scope: Scope = EVERYTHING
    ) -> AsyncGenerator[list[Change], None]:
        limits = self._limits
        query = {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(limits.watch_s),
        }
        try:
            async with asyncio.timeout(limits.answer_s):
                reply = await self._open(self._watches, "GET", _query(resource, scope, query))
        except LINK_ERRORS as error:
            raise self._unreachable(error) from None
        ends_at = asyncio.get_running_loop().time() + limits.watch_s
        try:
            yield []
            unfinished = bytearray()
            while chunk := await self._next_chunk(reply, ends_at):
                lines, newline, rest = chunk.rpartition(b"\n")
                if newline:
                    changes, error_status = self._changes(bytes(unfinished) + lines)
                    unfinished.clear()
                    if changes:
                        yield changes
                    if error_status:
                        raise failure_of(0, error_status)
                unfinished += rest
                if len(unfinished) > limits.watch_line_bytes:
                    raise self._not_kubernetes(f"a line of over {limits.watch_line_bytes} bytes")
            if unfinished.strip():
                raise Unavailable(f"The watch on {self._server} ended in the middle of a change.")
        finally:
            reply.close()

    async def get(self, resource: Resource, namespace: str, name: str) -> Json:
        return self._decode(_OBJECT, await self._call("GET", _path(resource, namespace, name)))

    async def discover(self, *segments: str) -> Json:
        """A discovery document, such as that of `apis`, `apps`, `v1`."""
        path = "".join(f"/{_segment(each, 'API group')}" for each in segments)
        return self._decode(_OBJECT, await self._call("GET", path))

    async def create(self, resource: Resource, namespace: str, body: Json) -> Json:
        if resource.namespaced:
            check_name(namespace, "namespace")
        reply = await self._call("POST", _collection(resource, namespace), _typed(resource, body))
        return self._decode(_OBJECT, reply)

    async def update(self, resource: Resource, namespace: str, body: Json) -> Json:
        path = _path(resource, namespace, body.get("metadata", {}).get("name", ""))
        return self._decode(_OBJECT, await self._call("PUT", path, _typed(resource, body)))

    async def patch(
        self,
        resource: Resource,
        namespace: str,
        name: str,
        body: Json,
        *,
        subresource: str = "",
        strategic: bool = False,
    ) -> Json:
        path = _path(resource, namespace, name)
        if subresource:
            path += f"/{_segment(subresource, 'subresource')}"
        reply = await self._call("PATCH", path, body, STRATEGIC_PATCH if strategic else MERGE_PATCH)
        return self._decode(_OBJECT, reply)

    async def delete(
        self, resource: Resource, namespace: str, name: str, uid: str, grace_s: int | None = None
    ) -> None:
        options: Json = {"preconditions": {"uid": uid}, "propagationPolicy": "Background"}
        if grace_s is not None:
            options["gracePeriodSeconds"] = grace_s
        await self._call("DELETE", _path(resource, namespace, name), options)

    async def bind(self, namespace: str, name: str, uid: str, version: str, node: str) -> None:
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": name, "uid": uid, "resourceVersion": version},
            "target": {"kind": "Node", "name": node},
        }
        await self._call("POST", f"{_path(PODS, namespace, name)}/binding", binding)

    async def evict(self, namespace: str, name: str, uid: str) -> None:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name},
            "deleteOptions": {"preconditions": {"uid": uid}},
        }
        await self._call("POST", f"{_path(PODS, namespace, name)}/eviction", eviction)

    async def close(self) -> None:
        await self._watches.close()
        await self._calls.close()

    def _session(self, connections: int, answer_s: float | None) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=connections),
            timeout=aiohttp.ClientTimeout(sock_connect=self._limits.connect_s, sock_read=answer_s),
            headers={"Accept": JSON, "Accept-Encoding": "identity", "User-Agent": "wakeline"},
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=2**19,
        )

    async def _call(
        self, method: str, path: str, body: Json | None = None, content_type: str = JSON
    ) -> bytes:
        if self._call_gap_s:
            await self._wait_for_turn()
        try:
            data = None if body is None else orjson.dumps(body)
        except orjson.JSONEncodeError as error:
            raise Refused(f"The object cannot be sent as JSON: {error}.") from None
        try:
            return await (await self._open(self._calls, method, path, data, content_type)).read()
        except LINK_ERRORS as error:
            raise self._unreachable(error) from None

    async def _wait_for_turn(self) -> None:
        """Spaces calls evenly, after a burst of one second's worth."""
        now = asyncio.get_running_loop().time()
        self._next_call_at = turn = max(self._next_call_at + self._call_gap_s, now - 1)
        if turn > now:
            await asyncio.sleep(turn - now)

    async def _open(
        self,
        session: aiohttp.ClientSession,
        method: str,
        path: str,
        data: bytes | None = None,
        content_type: str = JSON,
    ) -> aiohttp.ClientResponse:
        async def send(sign_in: SignIn) -> aiohttp.ClientResponse:
            return await session.request(
                method,
                URL(self._server + path, encoded=True),
                data=data,
                headers=[*sign_in.headers, ("Content-Type", content_type)],
                ssl=sign_in.tls,
                server_hostname=self._cluster.tls_server_name or None,
                proxy=self._cluster.proxy_url or None,
                allow_redirects=False,
                middlewares=(self._only_once,) if method in ("PUT", "DELETE") else (),
            )

        sign_in = await self._credentials.current()
        reply = await send(sign_in)
        if reply.status == 401:
            await reply.read()
            if renewed := await self._credentials.replace(sign_in):
                reply = await send(renewed)
        if reply.status >= 300:
            raise failure_of(reply.status, await reply.read(), reply.headers.get("Retry-After", ""))
        return reply

    async def _only_once(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """aiohttp would repeat the write on a broken link, and report its success as a conflict."""
        try:
            return await send(request)
        except LINK_ERRORS as error:
            raise self._unreachable(error) from None

    async def _next_chunk(self, reply: aiohttp.ClientResponse, ends_at: float) -> bytes:
        # A slow reader may come here late, with the rest of a healthy stream still to read.
        due = max(ends_at, asyncio.get_running_loop().time())
        try:
            async with asyncio.timeout_at(due + self._limits.watch_overdue_s):
                return await reply.content.readany()
        except LINK_ERRORS as error:
            raise self._unreachable(error) from None

    def _changes(self, lines: bytes) -> tuple[list[Change], bytes]:
        """The changes before the first error, and that error's status."""
        try:
            changes = _CHANGE.decode_lines(lines)
        except msgspec.DecodeError as error:
            raise self._not_kubernetes(str(error)) from None
        for index, change in enumerate(changes):
            if change.type == "ERROR":
                return changes[:index], bytes(change.object)
        return changes, b""

    def _decode(self, decoder: msgspec.json.Decoder[Decoded], body: bytes) -> Decoded:
        try:
            return decoder.decode(body)
        except msgspec.DecodeError as error:
            raise self._not_kubernetes(str(error)) from None

    def _not_kubernetes(self, cause: str) -> Unavailable:
        return Unavailable(
            f"The answer from {self._server} is unreadable ({cause}). "
            "Check that it is a Kubernetes API server."
        )

    def _unreachable(self, error: Exception) -> Unavailable:
        remedy = "Check that it is running, and the address and the network."
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            detail = getattr(error.certificate_error, "verify_message", error.certificate_error)
            cause = f"its certificate is not trusted ({str(detail).rstrip('.')})"
            remedy = "Check certificate-authority and tls-server-name in the kubeconfig."
        elif isinstance(error, aiohttp.ClientSSLError):
            cause = f"TLS failed ({getattr(error.os_error, 'reason', error.os_error)})"
        elif isinstance(error, aiohttp.ClientHttpProxyError):
            cause = f"the proxy answered with status {error.status}"
            remedy = "Check proxy-url in the kubeconfig, or HTTPS_PROXY."
        elif isinstance(error, TimeoutError):
            cause = "it did not answer in time"
        elif isinstance(error, aiohttp.ClientConnectorError):
            number = error.errno or 0
            cause = os.strerror(number) if number > 0 else error.strerror or str(error.os_error)
            cause = cause or "the connection was closed"
            if isinstance(error, aiohttp.ClientProxyConnectionError):
                cause += " at the proxy"
        else:
            cause = f"the connection broke ({type(error).__name__})"
        return Unavailable(f"Cannot reach the API server at {self._server}: {cause}. {remedy}")


def _segment(name: str, what: str) -> str:
    return quote(check_name(name, what), safe="")


def _collection(resource: Resource, namespace: str) -> str:
    root = f"/apis/{resource.api_version}" if resource.group else f"/api/{resource.version}"
    if resource.namespaced and namespace:
        return f"{root}/namespaces/{_segment(namespace, 'namespace')}/{resource.plural}"
    return f"{root}/{resource.plural}"


def _path(resource: Resource, namespace: str, name: str) -> str:
    if resource.namespaced:
        check_name(namespace, "namespace")
    return f"{_collection(resource, namespace)}/{_segment(name, 'name')}"


def _query(resource: Resource, scope: Scope, query: dict[str, str]) -> str:
    query = {**query, "labelSelector": scope.labels, "fieldSelector": scope.fields}
    given = {key: value for key, value in query.items() if value}
    return f"{_collection(resource, scope.namespace)}?{urlencode(given)}"


def _typed(resource: Resource, body: Json) -> Json:
    return {"apiVersion": resource.api_version, "kind": resource.kind, **body}
