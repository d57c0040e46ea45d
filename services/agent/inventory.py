"""What a server really holds, as a feed and a mirror for the one sync procedure.

The server and its replicas are one kind, so a server that is back and what it lost meanwhile
reach the log in the same record.
"""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from wakeline.events.base import Event
from wakeline.events.facts.models import Replica, Server, Version
from wakeline.events.position import causes
from wakeline.events.types.models import ReplicaObserved, ReplicaRemoved, ServerObserved
from wakeline.projections.models import Models
from wakeline.services.agent.ports import (
    LOAD_TIMEOUT_S,
    Index,
    ModelServer,
    ServerDown,
    Store,
    loggable,
)
from wakeline.services.common.runtime.sync import Feed, Mirror, Observations

Holding = Server | Replica

POLL_EVERY_S = 2
_BETWEEN_POLLS_S = 0.05
_READ_FOLDER_EVERY_S = 60
# No version has this id.
_SERVER = ""


@dataclass
class Job:
    """A load or unload. It is kept until a poll that began after its end shows the result."""

    version: Version
    loads: bool
    task: asyncio.Task[None] | None = None
    # Whether the server was asked to load, after which the job must run to its end.
    called: bool = False
    failure: str = ""


class InventoryMirror(Mirror[Holding]):
    def __init__(self, models: Models, server: str) -> None:
        self._models, self._server = models, server

    def uids(self) -> Iterable[str]:
        slots = self._models.on_server.get(self._server, {})
        return [id for id, slot in slots.items() if slot.state]

    def current(self, uid: str) -> Holding | None:
        if uid == _SERVER:
            return self._models.servers.get(self._server)
        slot = self._models.slot(self._server, uid)
        return slot.replica() if slot else None

    def events(self, before: Holding | None, after: Holding | None) -> Iterable[Event]:
        if isinstance(after, Server):
            yield ServerObserved(after)
        elif after is not None:
            yield ReplicaObserved(after, causes=self._decision(after))
        elif isinstance(before, Replica):
            yield ReplicaRemoved(self._server, before.version, causes=self._decision(before))

    def _decision(self, replica: Replica) -> tuple[str, ...]:
        slot = self._models.slot(self._server, replica.version.id)
        return causes(slot.decided_at) if slot else ()


class Inventory(Feed[Holding]):
    """`index` is None while the server does not answer."""

    def __init__(
        self,
        server: Server,
        client: ModelServer,
        store: Store,
        mirror: InventoryMirror,
        on_poll: Callable[[], None],
    ) -> None:
        self.index: Index | None = None
        self.stored: dict[str, Version] = {}
        self.jobs: dict[str, Job] = {}
        self.failed: dict[str, Replica] = {}
        self.polls = 0
        self._server, self._client, self._store = server, client, store
        self._mirror, self._on_poll = mirror, on_poll
        self._loading_since_s: dict[str, float] = {}
        self._read_folder_at_s = 0.0
        self._requeued = asyncio.Event()

    def requeue(self, _: object = None) -> None:
        """Poll the server again now."""
        self._requeued.set()

    async def list(self) -> dict[str, Holding | None]:
        ended = [id for id, job in self.jobs.items() if job.task and job.task.done()]
        now_s = asyncio.get_running_loop().time()
        try:
            index, fault = await self._client.index(), ""
        except ServerDown as down:
            index, fault = None, loggable(down) or "no answer"
        # A server that restarts may come back with an empty disk.
        if ended or index != self.index or now_s >= self._read_folder_at_s:
            self.stored = {version.id: version for version in await self._store.versions()}
            self._read_folder_at_s = now_s + _READ_FOLDER_EVERY_S
        self.index = index
        for id in ended:
            self._conclude(self.jobs.pop(id))
        self.polls += 1
        self._on_poll()
        found: dict[str, Holding | None] = {_SERVER: replace(self._server, fault=fault)}
        if index is None:
            return found | {id: self._unseen(id) for id in self._mirror.uids()} | self.failed
        self._time_loads(index, now_s)
        versions = {id: replica.version for id, replica in self.failed.items()}
        versions |= {id: job.version for id, job in self.jobs.items()} | self.stored
        return found | {id: self._replica(versions[id], index) for id in sorted(versions)}

    async def follow(self) -> AsyncGenerator[Observations[Holding], None]:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(POLL_EVERY_S):
                    await self._requeued.wait()
            self._requeued.clear()
            found = await self.list()
            gone = [(id, None) for id in sorted(self._mirror.uids()) if id not in found]
            yield [*gone, *((id, fact) for id, fact in found.items() if fact is not None)]
            await asyncio.sleep(_BETWEEN_POLLS_S)

    def _unseen(self, id: str) -> Replica | None:
        """While the server is down the logged state stays, but "loading" only during a load."""
        said = self._mirror.current(id)
        if isinstance(said, Replica) and said.state == "loading" and id not in self.jobs:
            return replace(said, state="stored")
        return None

    def _conclude(self, job: Job) -> None:
        id, failure = job.version.id, job.failure
        if job.called and not failure and (self.index or {}).get(id) != "loaded":
            failure = "the server took the load, and then did not list the model as ready"
        if failure:
            self._fail(job.version, failure)
        elif not job.loads and id not in self.stored:
            self.failed.pop(id, None)

    def _fail(self, version: Version, cause: str) -> None:
        self.failed[version.id] = Replica(self._server.name, version, "failed", loggable(cause))

    def _time_loads(self, index: Index, now_s: float) -> None:
        """A load that an earlier term began is left to finish, but not for ever."""
        loading = (id for id in self.stored if index.get(id) == "loading")
        self._loading_since_s = {id: self._loading_since_s.get(id, now_s) for id in loading}
        for id, since_s in self._loading_since_s.items():
            if now_s - since_s > LOAD_TIMEOUT_S and id not in self.jobs:
                self._fail(self.stored[id], f"it has not become ready in {LOAD_TIMEOUT_S} s")

    def _replica(self, version: Version, index: Index) -> Replica:
        job = self.jobs.get(version.id)
        state: Literal["stored", "loading", "loaded"] = index.get(version.id) or "stored"
        if state == "loaded":
            self.failed.pop(version.id, None)
        elif version.id in self.failed:
            return self.failed[version.id]
        elif job and job.loads:
            state = "loading"
        return Replica(self._server.name, version, state)
