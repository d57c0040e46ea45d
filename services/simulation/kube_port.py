"""Kubernetes as one simulated process sees it, through an unreliable network."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import TypeVar

from wakeline.services.common.kube.interface import (
    EVERYTHING,
    PODS,
    Change,
    Json,
    Page,
    Refused,
    Resource,
    Scope,
    Throttled,
    WebhookFailed,
)
from wakeline.services.simulation.cluster.api_server import copy_of
from wakeline.services.simulation.cluster.cluster import SimulatedCluster
from wakeline.services.simulation.network import Call, Connection

Result = TypeVar("Result")


class KubePort:
    def __init__(self, cluster: SimulatedCluster, connection: Connection) -> None:
        self._cluster = cluster
        self._api = cluster.direct
        self._connection = connection
        self._network = connection.network

    async def list_pages(
        self, resource: Resource, scope: Scope = EVERYTHING
    ) -> AsyncGenerator[Page, None]:
        await self._reach_kind(resource)
        async with aclosing(self._cluster.list_pages(resource, scope)) as pages:
            async for page in pages:
                await self._connection.reach("kube")
                yield page

    async def watch(
        self, resource: Resource, version: str, scope: Scope = EVERYTHING
    ) -> AsyncGenerator[list[Change], None]:
        await self._reach_kind(resource)
        async with aclosing(self._cluster.watch(resource, version, scope)) as batches:
            async for changes in batches:
                await self._connection.deliver("kube")
                yield changes

    async def get(self, resource: Resource, namespace: str, name: str) -> Json:
        await self._reach()
        found = await self._cluster.get(resource, namespace, name)
        await self._connection.reach("kube")
        return found

    async def create(self, resource: Resource, namespace: str, body: Json) -> Json:
        sent, name = copy_of(body), body.get("metadata", {}).get("name", "")
        call = self._call("create", resource, namespace, name)
        return copy_of(await self._write(call, lambda: self._api.create(resource, namespace, sent)))

    async def update(self, resource: Resource, namespace: str, body: Json) -> Json:
        sent, metadata = copy_of(body), body.get("metadata", {})
        call = self._call(
            "update", resource, namespace, metadata.get("name", ""), metadata.get("uid", "")
        )
        return copy_of(await self._write(call, lambda: self._api.update(resource, namespace, sent)))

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
        sent = copy_of(body)

        def effect() -> Json:
            return self._api.patch(
                resource, namespace, name, sent, subresource=subresource, strategic=strategic
            )

        call = self._call("patch", resource, namespace, name, body.get("metadata", {}).get("uid"))
        return copy_of(await self._write(call, effect))

    async def delete(
        self, resource: Resource, namespace: str, name: str, uid: str, grace_s: int | None = None
    ) -> None:
        call = self._call("delete", resource, namespace, name, uid)
        await self._write(call, lambda: self._api.delete(resource, namespace, name, uid, grace_s))

    async def bind(self, namespace: str, name: str, uid: str, version: str, node: str) -> None:
        call = replace(self._call("bind", PODS, namespace, name, uid), node=node, version=version)
        await self._write(call, lambda: self._api.bind(namespace, name, uid, version, node))

    async def evict(self, namespace: str, name: str, uid: str) -> None:
        call = self._call("evict", PODS, namespace, name, uid)
        await self._write(call, lambda: self._api.evict(namespace, name, uid))

    async def rehearse_bind(self, namespace: str, name: str, uid: str, node: str) -> None:
        await self._reach()
        await self._admit("bind", namespace, name)

    async def rehearse_eviction(self, namespace: str, name: str, uid: str) -> None:
        await self._reach()
        await self._admit("evict", namespace, name)

    async def serves(self, resource: Resource) -> bool:
        await self._reach()
        return resource not in self._api.unserved

    async def ping(self, resource: Resource, scope: Scope) -> None:
        with suppress(Throttled):
            await self._reach_kind(resource)

    async def close(self) -> None:
        """The cluster outlives its clients."""

    def _call(
        self, verb: str, resource: Resource, namespace: str, name: str, uid: str | None = None
    ) -> Call:
        sent_s = self._network.loop.time()
        return Call(
            self._connection.process, sent_s, verb, resource.plural, namespace, name, uid or ""
        )

    async def _reach(self) -> None:
        await self._connection.reach("kube")
        self._throttle()

    async def _reach_kind(self, resource: Resource) -> None:
        await self._reach()
        if resource.plural in self._network.forbidden:
            raise Refused(f"Permission refused: cannot list {resource.plural}.", 403, "Forbidden")

    async def _admit(self, verb: str, namespace: str, name: str) -> None:
        webhooks = self._network.dead_webhooks
        hang_s = webhooks.get(namespace, webhooks.get(f"{namespace}/{name}"))
        if hang_s is not None and verb in ("bind", "evict", "patch"):
            await asyncio.sleep(hang_s)
            raise WebhookFailed("The API server failed with status 500: a webhook is down.", 500)

    async def _write(self, call: Call, effect: Callable[[], Result]) -> Result:
        await self._admit(call.verb, call.namespace, call.name)

        def counted() -> Result:
            self._cluster.calls[call.verb, call.target] += 1
            self._throttle()
            return effect()

        return await self._connection.write("kube", call, counted)

    def _throttle(self) -> None:
        if self._network.happens(self._network.kube.throttle):
            raise Throttled("Too many requests, please try again later.", 429, "TooManyRequests", 1)
