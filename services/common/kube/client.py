"""The Kubernetes interface over HTTP."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from typing import TypeVar

import msgspec
import orjson
from msgspec import Raw, Struct, field

from wakeline.services.common.kube.discovery import resources_in
from wakeline.services.common.kube.failures import check_name, failure_of
from wakeline.services.common.kube.http.connection import Connection
from wakeline.services.common.kube.http.session import Limits, Request, Session
from wakeline.services.common.kube.interface import (
    EVERYTHING,
    PODS,
    Change,
    Conflict,
    Json,
    NotFound,
    Page,
    Refused,
    Resource,
    Scope,
    Throttled,
    Unavailable,
)
from wakeline.services.common.kube.kubeconfig import Access
from wakeline.services.common.kube.nesting import decode_at_any_depth
from wakeline.services.common.kube.paths import collection_path, object_path, query_path, segment
from wakeline.services.common.kube.protobuf import PROTOBUF, binding
from wakeline.services.common.kube.verbatim import patched_claim

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
DEFAULT_LIMITS = Limits()

Decoded = TypeVar("Decoded")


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


class Client:
    """Making one reads the credentials and sends nothing. `rate_limit` is in calls a second."""

    def __init__(
        self, access: Access, *, rate_limit: float | None = None, limits: Limits = DEFAULT_LIMITS
    ) -> None:
        self._session = Session(access, limits, rate_limit)
        self._limits = limits
        self.address = self._session.route.address

    async def list_pages(
        self, resource: Resource, scope: Scope = EVERYTHING
    ) -> AsyncGenerator[Page, None]:
        async def fetch(token: str) -> _List:
            query = {"limit": str(self._limits.page_items), "continue": token}
            if scope.cached and not token:
                query["resourceVersion"] = "0"
            return self._decode(_LIST, await self._call("GET", query_path(resource, scope, query)))

        page = await fetch("")
        while page.metadata.next_page:
            # The server writes the next page while the caller reads this one.
            coming = asyncio.create_task(fetch(page.metadata.next_page))
            try:
                await asyncio.sleep(0)
                yield Page(page.items or [], page.metadata.version)
                page = await coming
            finally:
                coming.cancel()
                await asyncio.gather(coming, return_exceptions=True)
        yield Page(page.items or [], page.metadata.version)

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
        reply = await self._session.open(Request("GET", query_path(resource, scope, query)))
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
                raise Unavailable(f"The watch on {self.address} ended in the middle of a change.")
        finally:
            self._session.release(reply)

    async def get(self, resource: Resource, namespace: str, name: str) -> Json:
        return self._decode(
            _OBJECT, await self._call("GET", object_path(resource, namespace, name))
        )

    async def discover(self, *segments: str) -> Json:
        """A discovery document, such as that of `apis`, `apps`, `v1`."""
        path = "".join(f"/{segment(each, 'API group')}" for each in segments)
        return self._decode(_OBJECT, await self._call("GET", path))

    async def create(self, resource: Resource, namespace: str, body: Json) -> Json:
        if resource.namespaced:
            check_name(namespace, "namespace")
        reply = await self._call("POST", collection_path(resource, namespace), resource.typed(body))
        return self._decode(_OBJECT, reply)

    async def update(self, resource: Resource, namespace: str, body: Json) -> Json:
        path = object_path(resource, namespace, body.get("metadata", {}).get("name", ""))
        return self._decode(_OBJECT, await self._call("PUT", path, resource.typed(body)))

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
        whole = path = object_path(resource, namespace, name)
        if subresource:
            path += f"/{segment(subresource, 'subresource')}"
        try:
            kind = STRATEGIC_PATCH if strategic else MERGE_PATCH
            reply = await self._call("PATCH", path, body, kind)
        except Refused as fault:
            is_claim = resource.plural == "resourceclaims" and fault.reason == "Invalid"
            if not is_claim or "allocation" in body.get("status", ()):
                raise
            stored = await self._session.call(Request("GET", whole, accept=PROTOBUF))
            edited = patched_claim(stored, body, strategic=strategic)
            reply = await self._session.call(Request("PUT", path, edited, PROTOBUF))
        return self._decode(_OBJECT, reply)

    async def delete(
        self, resource: Resource, namespace: str, name: str, uid: str, grace_s: int | None = None
    ) -> None:
        options: Json = {"preconditions": {"uid": uid}, "propagationPolicy": "Background"}
        if grace_s is not None:
            options["gracePeriodSeconds"] = grace_s
        await self._call("DELETE", object_path(resource, namespace, name), options)

    async def bind(self, namespace: str, name: str, uid: str, version: str, node: str) -> None:
        path = f"{object_path(PODS, namespace, name)}/binding"
        await self._session.call(Request("POST", path, binding(name, uid, version, node), PROTOBUF))

    async def evict(self, namespace: str, name: str, uid: str) -> None:
        path = f"{object_path(PODS, namespace, name)}/eviction"
        await self._call("POST", path, _eviction(name, uid))

    async def rehearse_bind(self, namespace: str, name: str, uid: str, node: str) -> None:
        # With a version that no pod has, it could not land even if the dry run were ignored.
        path = f"{object_path(PODS, namespace, name)}/binding?dryRun=All"
        with contextlib.suppress(Conflict):
            await self._session.call(Request("POST", path, binding(name, uid, "1", node), PROTOBUF))

    async def rehearse_eviction(self, namespace: str, name: str, uid: str) -> None:
        path = f"{object_path(PODS, namespace, name)}/eviction?dryRun=All"
        await self._call("POST", path, _eviction(name, uid))

    async def serves(self, resource: Resource) -> bool:
        try:
            served = await resources_in(self.discover, resource.api_version)
        except NotFound:
            return False
        return any(each.plural == resource.plural for each in served)

    async def ping(self, resource: Resource, scope: Scope) -> None:
        with contextlib.suppress(Throttled):
            await self._session.call_at_once(Request("GET", query_path(resource, scope, {})))

    async def close(self) -> None:
        await self._session.close()

    async def _call(
        self, method: str, path: str, body: Json | None = None, content_type: str = JSON
    ) -> bytes:
        try:
            data = b"" if body is None else orjson.dumps(body)
        except orjson.JSONEncodeError as error:
            raise Refused(f"The object cannot be sent as JSON: {error}.") from None
        return await self._session.call(Request(method, path, data, content_type))

    async def _next_chunk(self, reply: Connection, ends_at: float) -> bytes:
        # A slow reader may come here late, with the rest of a healthy stream still to read.
        left_s = max(0, ends_at - asyncio.get_running_loop().time())
        try:
            return await reply.read_some(left_s + self._limits.watch_overdue_s)
        except OSError as error:
            raise self._session.route.broken(error) from None

    def _changes(self, lines: bytes) -> tuple[list[Change], bytes]:
        """The changes before the first error, and that error's status."""
        try:
            changes = decode_at_any_depth(_CHANGE.decode_lines, Raw(lines))
        except msgspec.DecodeError as error:
            raise self._not_kubernetes(str(error)) from None
        for index, change in enumerate(changes):
            if change.type == "ERROR":
                return changes[:index], bytes(change.object)
        return changes, b""

    def _decode(self, decoder: msgspec.json.Decoder[Decoded], body: bytes) -> Decoded:
        try:
            return decode_at_any_depth(decoder.decode, Raw(body))
        except msgspec.DecodeError as error:
            raise self._not_kubernetes(str(error)) from None

    def _not_kubernetes(self, cause: str) -> Unavailable:
        return Unavailable(
            f"The answer from {self.address} is unreadable ({cause}). "
            "Check that it is a Kubernetes API server."
        )


def _eviction(name: str, uid: str) -> Json:
    return {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name},
        "deleteOptions": {"preconditions": {"uid": uid}},
    }
