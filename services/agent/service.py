"""The agent's role: sync the inventory, and carry out the scheduler's decisions for one server."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any
from weakref import WeakValueDictionary

from wakeline.events.facts.models import Server, agent_of
from wakeline.projections.models import Slot
from wakeline.services.agent.inventory import Inventory, InventoryMirror, Job
from wakeline.services.agent.ports import LoadError, ModelServer, ServerDown, Store, loggable
from wakeline.services.common.runtime.sync import Kind, synchronize
from wakeline.services.common.runtime.throttled_warning import ThrottledWarning
from wakeline.services.common.runtime.writer import Writer

logger = logging.getLogger(__name__)

DRAIN_S = 2.0
_LOADS_AT_ONCE = 4
_FETCHES_AT_ONCE_PER_HOST = 4
_RETRY_UNLOAD_AFTER_S = 5


class Agent:
    def __init__(
        self, server: Server, client: ModelServer, store: Store, *, drain_s: float = DRAIN_S
    ) -> None:
        self.name = agent_of(server.name)
        self.server, self.client, self.store, self.drain_s = server, client, store, drain_s

    async def lead(self, writer: Writer) -> None:
        mirror = InventoryMirror(writer.state.models, self.server.name)
        inventory = Inventory(self.server, self.client, self.store, mirror, writer.wake)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(synchronize(writer, [Kind("inventory", inventory, mirror)]))
            await _Loader(self, writer, inventory, tasks).run()


class _Loader:
    """Loads and unloads as the scheduler decides. With an empty log it unloads nothing."""

    def __init__(
        self, agent: Agent, writer: Writer, inventory: Inventory, tasks: asyncio.TaskGroup
    ) -> None:
        self._agent, self._writer, self._inventory, self._tasks = agent, writer, inventory, tasks
        self._models = writer.state.models
        self._load_slots = asyncio.Semaphore(_LOADS_AT_ONCE)
        self._fetch_slots: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._warning = ThrottledWarning(logger, "Unloading")
        self._acted_on = (-1, -1)

    async def run(self) -> None:
        while True:
            await self._writer.until(self._has_changed)
            self._acted_on = (self._models.revision, self._inventory.polls)
            slots = self._models.on_server.get(self._agent.server.name, {})
            for id, job in self._inventory.jobs.items():
                if job.task and job.loads and not job.called and not self._is_wanted(id):
                    job.task.cancel()
            for id in sorted(slots.keys() - self._inventory.jobs.keys()):
                self._consider(slots[id])

    def _has_changed(self) -> bool:
        if self._acted_on == (self._models.revision, self._inventory.polls):
            return False
        return self._writer.at_head and self._writer.state.writers.in_sync(self._writer.name)

    def _is_wanted(self, id: str) -> bool:
        slot = self._models.slot(self._agent.server.name, id)
        model = slot and self._models.models.by_uid.get(slot.version.model.uid)
        return bool(slot and model and slot.decision == "placed" and not model.deleting)

    def _logged_state(self, id: str) -> str:
        slot = self._models.slot(self._agent.server.name, id)
        return slot.state if slot else ""

    def _consider(self, slot: Slot) -> None:
        inventory, id = self._inventory, slot.version.id
        if inventory.index is None:
            return
        if slot.decision == "drained":
            if id in inventory.stored or id in inventory.failed:
                job = Job(slot.version, loads=False)
                self._start(job, self._unload(job))
        elif id not in inventory.index and id not in inventory.failed and self._is_wanted(id):
            job = Job(slot.version, loads=True)
            self._start(job, self._load(job))

    def _start(self, job: Job, work: Coroutine[Any, Any, None]) -> None:
        self._inventory.jobs[job.version.id] = job
        job.task = self._tasks.create_task(work)
        job.task.add_done_callback(self._inventory.requeue)

    async def _load(self, job: Job) -> None:
        version = job.version
        # The log says "loading" first, so whoever finds nothing loaded there can rely on it.
        self._inventory.requeue()
        await self._writer.until(lambda: self._logged_state(version.id) == "loading")
        try:
            if version.id not in self._inventory.stored:
                async with self._fetch_slots_for(version.storage_uri):
                    await self._agent.store.fetch(version)
            async with self._load_slots:
                index = self._inventory.index
                if self._is_wanted(version.id) and index is not None and version.id not in index:
                    job.called = True
                    await self._agent.client.load(version.id)
                    logger.info("Loaded %s as %s.", version.model, version.id)
        except LoadError as fault:
            job.failure = str(fault)
        except ServerDown as fault:
            # It may be this very model that brings the server down, so it backs off too.
            job.failure = f"the server stopped answering during the load: {fault}"
        if job.failure:
            logger.warning("Cannot load %s: %s.", version.model, loggable(job.failure))

    def _fetch_slots_for(self, uri: str) -> asyncio.Semaphore:
        """Each host has its own limit, so one that never answers holds up only its own models."""
        host = "" if uri.startswith("/") else uri.partition("://")[2].partition("/")[0]
        return self._fetch_slots.setdefault(host, asyncio.Semaphore(_FETCHES_AT_ONCE_PER_HOST))

    async def _unload(self, job: Job) -> None:
        id = job.version.id
        try:
            if (self._inventory.index or {}).get(id) == "loaded":
                # Gateways say nothing, so they are given time to drop the route.
                await asyncio.sleep(self._agent.drain_s)
            await self._agent.client.unload(id)
            await self._agent.store.remove(id)
        except (LoadError, ServerDown) as fault:
            self._warning.report(loggable(fault))
            await asyncio.sleep(_RETRY_UNLOAD_AFTER_S)
        else:
            self._warning.clear()
            logger.info("Removed %s, which was %s.", job.version.model, id)
