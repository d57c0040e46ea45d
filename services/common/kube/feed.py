"""List and watch one Kubernetes kind, as a feed for the sync procedure."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from typing import TypeVar

from msgspec import Raw
from msgspec.structs import replace

from wakeline.projections.table import Named
from wakeline.services.common.kube.interface import (
    EVERYTHING,
    NOTHING,
    Change,
    Kube,
    KubeError,
    NotFound,
    Refused,
    Resource,
    Scope,
)
from wakeline.services.common.kube.reading.common import UNREADABLE, read_identity
from wakeline.services.common.kube.reading.cutting import read_to_fit
from wakeline.services.common.runtime.sync import Feed, ListAgain, Observations

logger = logging.getLogger(__name__)

F = TypeVar("F", bound=Named)
_LOOK_FOR_KIND_EVERY_S = 5
SHORTEST_WATCH_S = 1
FORBIDDEN = 403


async def is_unserved(kube: Kube, resource: Resource, fault: KubeError) -> bool:
    """Whether that is why a list failed. RBAC forbids a kind without looking whether it exists."""
    if isinstance(fault, Refused) and fault.status == FORBIDDEN:
        # If discovery is closed too, the missing right is the fault to report.
        with suppress(Refused):
            return not await kube.serves(resource)
    return isinstance(fault, NotFound)


class KubeFeed(Feed[F]):
    """An `optional` kind that the API server does not serve counts as empty until it is.

    `on_read` is given each fact with its object, for a second reader of the same watch.
    """

    def __init__(
        self,
        kube: Kube,
        resource: Resource,
        read: Callable[[Raw], F],
        *,
        scope: Scope = EVERYTHING,
        optional: bool = False,
        on_read: Callable[[F, Raw], None] | None = None,
    ) -> None:
        self.kube = kube
        self.resource = resource
        self.served = True
        self.version = ""
        self.on_read = on_read
        self._read = read
        self._scope = scope
        self._optional = optional
        older = (replace(resource, version=each) for each in resource.older_versions)
        self._versions = (resource, *older)

    def forget(self, uid: str) -> None:
        """Called for each deletion, for a subclass that keeps more than the fact."""

    async def list(self) -> dict[str, F | None]:
        for resource in self._versions:
            self.resource = resource
            found = await self._list_version()
            if self.served:
                break
        return found

    async def _list_version(self) -> dict[str, F | None]:
        found: dict[str, F | None] = {}
        try:
            async with aclosing(self.kube.list_pages(self.resource, self._scope)) as pages:
                async for page in pages:
                    found.update(map(self.observe, page.items))
                    self.version = page.version
        except KubeError as fault:
            if (
                not self._optional
                or found
                or not await is_unserved(self.kube, self.resource, fault)
            ):
                raise
            self.served = False
        else:
            self.served = True
        return found

    async def follow(self) -> AsyncGenerator[Observations[F], None]:
        if not self.served:
            await self._await_kind()
        loop = asyncio.get_running_loop()
        while True:
            began_s = loop.time()
            async with aclosing(self.kube.watch(self.resource, self.version, self._scope)) as watch:
                async for changes in watch:
                    if changes:
                        yield self.observations(changes)
            # A proxy that ends every watch at once must not cause a hot loop.
            await asyncio.sleep(max(0, began_s + SHORTEST_WATCH_S - loop.time()))

    def observations(self, changes: "Changes") -> Observations[F]:
        seen: list[tuple[str, F | None]] = []
        for change in changes:
            if change.type == "DELETED":
                uid = read_identity(change.object).uid
                self.forget(uid)
                seen.append((uid, None))
            elif change.type != "BOOKMARK" and (observation := self.observe(change.object))[1]:
                seen.append(observation)
        self.version = read_identity(changes[-1].object).resource_version
        return seen

    def observe(self, raw: Raw) -> tuple[str, F | None]:
        try:
            fact, problem = read_to_fit(self._read, raw)
        except UNREADABLE as fault:
            identity = read_identity(raw)
            logger.warning("Cannot read the %s %r: %s", self.resource.kind, identity.name, fault)
            return identity.uid, None
        if problem:
            name = read_identity(raw).name
            logger.warning("The %s %r is cut down: %s.", self.resource.kind, name, problem)
        if self.on_read:
            self.on_read(fact, raw)
        return fact.uid, fact

    async def is_served(self) -> bool:
        """Whether a list would work now. Faults other than a missing kind are raised."""
        for resource in self._versions:
            try:
                async with aclosing(self.kube.list_pages(resource, NOTHING)) as pages:
                    await anext(pages)
                return True
            except KubeError as fault:
                if not await is_unserved(self.kube, resource, fault):
                    raise
        return False

    async def _await_kind(self) -> None:
        await asyncio.sleep(_LOOK_FOR_KIND_EVERY_S)
        while not await self.is_served():
            await asyncio.sleep(_LOOK_FOR_KIND_EVERY_S)
        raise ListAgain(f"the {self.resource.kind} kind has been installed")


# Inside the class, `list` is the method.
Changes = list[Change]
