"""The simulated cluster's etcd: versioned objects, a bounded history, and watches on it."""

import asyncio
from collections import deque
from collections.abc import Callable

import orjson
from msgspec import Raw, Struct

from wakeline.services.common.kube.interface import Change, Expired, Json, KubeError, Resource
from wakeline.services.simulation.cluster.selectors import Test


class Write(Struct, frozen=True):
    """One committed change. The objects are the store's own, so leave them as they are."""

    resource: Resource
    version: int
    before: Json | None
    after: Json | None


class Watch:
    """What one watcher has yet to read, and how its stream ends."""

    def __init__(self, test: Test | None) -> None:
        self.test = test
        self.pending: list[Change] = []
        self.ended = False
        self.error: KubeError | None = None
        self.news = asyncio.Event()

    def offer(self, write: Write, encoded: bytes) -> None:
        test, before, after = self.test, write.before, write.after
        was_in = before is not None and (test is None or test(before))
        if after is not None and (test is None or test(after)):
            self.send(Change("MODIFIED" if was_in else "ADDED", Raw(encoded)))
        elif before is not None and was_in:
            # An object that leaves a selector is reported as it last matched, at the new version.
            metadata = {**before["metadata"], "resourceVersion": str(write.version)}
            self.send(Change("DELETED", Raw(orjson.dumps({**before, "metadata": metadata}))))

    def send(self, change: Change) -> None:
        if not self.ended:
            self.pending.append(change)
            self.news.set()

    def end(self, error: KubeError | None = None) -> None:
        if not self.ended:
            self.ended, self.error = True, error
            self.news.set()


class Table:
    """The objects of one kind, by namespace and name. A stored object never changes."""

    def __init__(self, resource: Resource) -> None:
        self.resource = resource
        self.objects: dict[tuple[str, str], Json] = {}
        self.history: deque[tuple[Write, bytes]] = deque()
        self.forgotten_version = 0
        self.watches: list[Watch] = []

    def check_remembered(self, version: int) -> None:
        if version < self.forgotten_version:
            message = f"too old resource version: {version} ({self.forgotten_version})"
            raise Expired(message, 410, "Expired")


class Store:
    def __init__(self, history_limit: int) -> None:
        self.version = 1
        self.tables: dict[tuple[str, str], Table] = {}
        self.observers: list[Callable[[Write], None]] = []
        self._history_limit = history_limit
        self._compacted_version = 0

    def table(self, resource: Resource) -> Table:
        table = self.tables.get((resource.group, resource.plural))
        if table is None:
            table = self.tables[resource.group, resource.plural] = Table(resource)
            table.forgotten_version = self._compacted_version
        return table

    def put(self, table: Table, found: Json) -> Json:
        """Store it under a new version, unless nothing has changed."""
        key = key_of(found)
        before = table.objects.get(key)
        if before is not None and before == found:
            return before
        self.version += 1
        after = {**found, "metadata": {**found["metadata"], "resourceVersion": str(self.version)}}
        table.objects[key] = after
        self._announce(table, Write(table.resource, self.version, before, after))
        return after

    def remove(self, table: Table, found: Json) -> None:
        self.version += 1
        before = table.objects.pop(key_of(found))
        self._announce(table, Write(table.resource, self.version, before, None))

    def compact(self) -> None:
        self._compacted_version = self.version
        for table in self.tables.values():
            table.history.clear()
            table.forgotten_version = self.version

    def _announce(self, table: Table, write: Write) -> None:
        encoded = orjson.dumps(write.after)
        table.history.append((write, encoded))
        if len(table.history) > self._history_limit:
            table.forgotten_version = table.history.popleft()[0].version
        for watch in table.watches:
            if len(watch.pending) >= self._history_limit:
                watch.end()  # The real server also hangs up on a reader that falls behind.
            watch.offer(write, encoded)
        for observer in self.observers:
            observer(write)


def key_of(found: Json) -> tuple[str, str]:
    metadata = found["metadata"]
    return metadata.get("namespace", ""), metadata["name"]
