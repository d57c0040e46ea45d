"""A Kubernetes cluster in memory, with its lists and watches."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Callable

import orjson
from msgspec import Raw

from wakeline.services.common.kube.interface import (
    EVERYTHING,
    NAMESPACES,
    PRIORITY_CLASSES,
    Change,
    Json,
    Page,
    Refused,
    Resource,
    Scope,
    Unavailable,
)
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.simulation.cluster.api_server import (
    ApiServer,
    copy_of,
    is_built_in,
)
from wakeline.services.simulation.cluster.selectors import scope_test
from wakeline.services.simulation.cluster.store import Store, Watch, Write
from wakeline.services.simulation.loop import refuse_if_crashed

_SYSTEM_PRIORITIES = {
    "system-cluster-critical": 2_000_000_000,
    "system-node-critical": 2_000_001_000,
}


class SimulatedCluster:
    """Services reach it through a `KubePort`. Scenarios use `direct`, whose calls are not counted.

    `calls` counts by verb and plural, as in `calls["bind", "pods"]`. Any kind is served unless
    `serve` says otherwise, and no schema is applied to custom kinds.
    """

    def __init__(
        self,
        clock: Clock,
        *,
        page_items: int = 500,
        history_limit: int = 10_000,
    ) -> None:
        self.page_items = page_items
        self.calls: Counter[tuple[str, str]] = Counter()
        self._store = Store(history_limit)
        self.direct = ApiServer(clock, self._store)
        for name in ("default", "kube-system"):
            self.direct.create(NAMESPACES, "", {"metadata": {"name": name}})
        for name, value in _SYSTEM_PRIORITIES.items():
            self.direct.create(PRIORITY_CLASSES, "", {"metadata": {"name": name}, "value": value})

    def observe(self, observer: Callable[[Write], None]) -> None:
        """Call it inside every write, just after the commit. It must not write in turn."""
        self._store.observers.append(observer)

    def resources(self) -> list[Resource]:
        """The served kinds that have been used so far."""
        used = (table.resource for table in self._store.tables.values())
        return [resource for resource in used if resource not in self.direct.unserved]

    def serve(self, resource: Resource, served: bool = True) -> None:
        """A kind that is not served answers NotFound, like one whose CRD is not installed."""
        self.direct.unserved = [other for other in self.direct.unserved if other != resource]
        if not served:
            self.direct.unserved.append(resource)
            for watch in self._store.table(resource).watches:
                watch.end()

    def compact(self) -> None:
        """Forget all history. Older versions, and lists begun at one, answer Expired."""
        self._store.compact()

    def break_watches(self) -> None:
        """Cut every watch. What it had not yet delivered is lost."""
        for table in self._store.tables.values():
            for watch in table.watches:
                if not watch.ended:
                    watch.pending.clear()
                    watch.end(Unavailable("The connection to the API server broke."))

    def end_watches(self) -> None:
        """End every watch in good order after a bookmark, as its timeout does on a real server."""
        for table in self._store.tables.values():
            bookmark = {
                "apiVersion": table.resource.api_version,
                "kind": table.resource.kind,
                "metadata": {"resourceVersion": str(self._store.version)},
            }
            for watch in table.watches:
                watch.send(Change("BOOKMARK", Raw(orjson.dumps(bookmark))))
                watch.end()

    async def list_pages(
        self, resource: Resource, scope: Scope = EVERYTHING
    ) -> AsyncGenerator[Page, None]:
        await self._arrive("list", resource)
        items = self.direct.items(resource, scope)
        version = self._store.version
        size = self.page_items
        # The items in a list of a built-in kind do not repeat their kind.
        untyped = ("apiVersion", "kind") if is_built_in(resource) else ()
        for start in range(0, len(items) or 1, size):
            if start:
                await self._arrive("list", resource)
                self.direct.table(resource).check_remembered(version)
            page = (
                {k: v for k, v in i.items() if k not in untyped}
                for i in items[start : start + size]
            )
            yield Page([Raw(orjson.dumps(item)) for item in page], str(version))

    async def watch(
        self, resource: Resource, version: str, scope: Scope = EVERYTHING
    ) -> AsyncGenerator[list[Change], None]:
        await self._arrive("watch", resource)
        table, watch = self.direct.table(resource), Watch(scope_test(resource, scope))
        if version in ("", "0"):
            for item in self.direct.items(resource, scope):
                watch.send(Change("ADDED", Raw(orjson.dumps(item))))
        elif not version.isdecimal():
            raise Refused(f"resourceVersion: Invalid value: {version!r}", 422, "Invalid")
        elif (after := int(version)) < table.forgotten_version:
            yield []  # A real server accepts the request, and says 410 inside the stream.
            table.check_remembered(after)
        else:
            for write, encoded in table.history:
                if write.version > after:
                    watch.offer(write, encoded)
        table.watches.append(watch)
        try:
            yield []
            while watch.pending or not watch.ended:
                await watch.news.wait()
                refuse_if_crashed()
                batch, watch.pending = watch.pending, []
                if not watch.ended:
                    watch.news.clear()
                if batch:
                    yield batch
            if watch.error:
                raise watch.error
        finally:
            table.watches.remove(watch)

    async def get(self, resource: Resource, namespace: str, name: str) -> Json:
        await self._arrive("get", resource)
        return copy_of(self.direct.get(resource, namespace, name))

    async def _arrive(self, verb: str, resource: Resource) -> None:
        await asyncio.sleep(0)
        refuse_if_crashed()
        self.calls[verb, resource.plural] += 1
