"""One watch of a kind for all of its readers, which each list it at a time of their own."""

import asyncio
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from typing import Any, cast

from wakeline.services.common.kube.feed import SHORTEST_WATCH_S
from wakeline.services.common.kube.interface import (
    EVERYTHING,
    JOBS,
    Change,
    Expired,
    Kube,
    KubeError,
    Resource,
    Scope,
)
from wakeline.services.common.kube.reading.batch import DISRUPTION_BUDGETS
from wakeline.services.common.kube.reading.common import read_identity
from wakeline.services.common.kube.reading.workloads import (
    CRON_JOBS,
    DAEMON_SETS,
    REPLICA_SETS,
    STATEFUL_SETS,
)

_SHARED = (JOBS, DISRUPTION_BUDGETS, CRON_JOBS, DAEMON_SETS, REPLICA_SETS, STATEFUL_SETS)
# A reader that falls further behind has its watch ended, and asks again from where it got to.
MOST_UNREAD = 10_000


class SharedWatches:
    """`kube` is the given one, but for its watches. Run `run` beside the readers."""

    def __init__(self, kube: Kube, resources: Iterable[Resource] = _SHARED) -> None:
        self.kube = cast(Kube, self)
        self._kube = kube
        self._watches = {resource: _Watch(kube, resource) for resource in resources}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._kube, name)

    def watch(
        self, resource: Resource, version: str, scope: Scope = EVERYTHING
    ) -> AsyncGenerator[list[Change], None]:
        # The versions of built-in kinds are numbers that only grow.
        if scope == EVERYTHING and resource in self._watches and version.isdecimal():
            return self._watches[resource].after(int(version))
        return self._kube.watch(resource, version, scope)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for watch in self._watches.values():
                tasks.create_task(watch.run())


class _Reader:
    """`version` is that of the last change that it was given."""

    def __init__(self, version: int) -> None:
        self.version = version
        self.unread: list[Change] = []
        self.fault: KubeError | None = None
        self.has_news = asyncio.Event()


class _Watch:
    def __init__(self, kube: Kube, resource: Resource) -> None:
        self._kube, self._resource = kube, resource
        self._readers: list[_Reader] = []
        # How far the server's watch has got, or None if there is none.
        self._version: int | None = None
        self._restart = asyncio.Event()

    async def after(self, version: int) -> AsyncGenerator[list[Change], None]:
        reader = _Reader(version)
        self._readers.append(reader)
        if self._version is None or version < self._version:
            self._version = None
            self._restart.set()
        try:
            yield []
            while reader.unread or reader in self._readers:
                await reader.has_news.wait()
                reader.has_news.clear()
                if changes := reader.unread:
                    reader.unread = []
                    yield changes
            if reader.fault:
                raise reader.fault
        finally:
            self._dismiss(reader)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            await self._restart.wait()
            while True:
                self._restart.clear()
                following = tasks.create_task(self._follow())
                await self._restart.wait()
                following.cancel()

    async def _follow(self) -> None:
        loop = asyncio.get_running_loop()
        while self._readers:
            began_s = loop.time()
            self._version = min(reader.version for reader in self._readers)
            try:
                async with aclosing(self._kube.watch(self._resource, str(self._version))) as watch:
                    async for changes in watch:
                        if self._version is None:
                            return
                        self._hand_out(changes)
            except KubeError as fault:
                oldest = self._version or 0
                for reader in list(self._readers):
                    if not isinstance(fault, Expired) or reader.version <= oldest:
                        self._dismiss(reader, fault)
            else:
                await asyncio.sleep(max(0, began_s + SHORTEST_WATCH_S - loop.time()))
        self._version = None

    def _hand_out(self, changes: list[Change]) -> None:
        if not changes:
            return
        before, self._version = self._version, _version_of(changes[-1])
        for reader in [each for each in self._readers if each.version < self._version]:
            if len(reader.unread) > MOST_UNREAD:
                self._dismiss(reader)
                continue
            is_level = reader.version == before
            reader.unread += (c for c in changes if is_level or _version_of(c) > reader.version)
            reader.version = self._version
            reader.has_news.set()

    def _dismiss(self, reader: _Reader, fault: KubeError | None = None) -> None:
        if reader in self._readers:
            self._readers.remove(reader)
            reader.fault = fault
            reader.has_news.set()
            if not self._readers:
                self._version = None
                self._restart.set()


def _version_of(change: Change) -> int:
    return int(read_identity(change.object).resource_version)
