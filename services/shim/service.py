"""The shim's role: keep the log in step with the cluster, and carry out what is decided."""

import asyncio
import functools
import logging
from collections.abc import Sequence
from typing import Any

from wakeline.events.base import SHIM
from wakeline.events.facts.membership import BY_VOLCANO
from wakeline.events.facts.selectors import Selector
from wakeline.services.common.kube.feed import KubeFeed
from wakeline.services.common.kube.health.following import HealthFollower
from wakeline.services.common.kube.interface import NODES, NOTHING, Kube
from wakeline.services.common.kube.mirrors import NodeMirror, PodMirror
from wakeline.services.common.kube.owners.feed import OwnedPods
from wakeline.services.common.kube.placement_kinds import placement_kinds
from wakeline.services.common.kube.reading.batch import POD_GROUPS
from wakeline.services.common.kube.reading.nodes import read_node
from wakeline.services.common.kube.reading.pods import PodReader
from wakeline.services.common.kube.shared_watches import SharedWatches
from wakeline.services.common.kube.watching import (
    Watch,
    drop_unwatched,
    watch_late_kinds,
    watched_kinds,
)
from wakeline.services.common.runtime.sync import Kind, synchronize
from wakeline.services.common.runtime.writer import Writer
from wakeline.services.shim.batch import batch_kinds
from wakeline.services.shim.binder import Binder
from wakeline.services.shim.evictor import carry_out_evictions
from wakeline.services.shim.line_writer import LineWriter
from wakeline.services.shim.pod_defaults import DefaultsWatcher
from wakeline.services.shim.pod_feed import PodFeed
from wakeline.services.shim.pod_groups import PhaseWriter, PodGroupFeed
from wakeline.services.shim.stale_binds import StaleBindRevoker, Unsettled
from wakeline.services.shim.status_writer import StatusWriter
from wakeline.services.shim.unbound import UnboundPods

logger = logging.getLogger(__name__)
_WARN_EVERY_S = 60


class Shim:
    """With no `scheduler_name` it takes every pod as its own. `pool` selects its nodes.

    `resume_scope` names the cluster and the release. Pods are resumed only from a cursor that was
    logged under the same one, and are always listed if it is empty.
    """

    name = SHIM

    def __init__(
        self,
        kube: Kube,
        scheduler_name: str | None = "wakeline",
        pool: Selector = (),
        resume_scope: str = "any",
        *,
        writes_phases: bool = True,
        writes_places: bool = True,
        watches: Sequence[Watch] = (),
    ) -> None:
        self._kube = kube
        self._reader = PodReader(scheduler_name)
        self._pool = pool
        self._watches = watches
        self._writes_phases = writes_phases
        self._writes_places = writes_places
        self._scope = resume_scope and f"{resume_scope} {scheduler_name}"
        self._unsettled: Unsettled = {}
        self._last_term = ""

    async def ping(self) -> None:
        await self._kube.ping(NODES, NOTHING)

    async def lead(self, writer: Writer) -> None:
        kube, state = self._kube, writer.state
        unbound = UnboundPods(kube, writer.clock.new_id)
        revoker = StaleBindRevoker(writer, unbound, self._unsettled, self._last_term)
        self._last_term = writer.term.id
        nodes = KubeFeed(kube, NODES, functools.partial(read_node, pool=self._pool))
        shared = SharedWatches(kube)
        defaults = DefaultsWatcher(shared.kube, writer, unbound, self._reader.defaults)
        pods = PodFeed(kube, self._reader, unbound, defaults, revoker.revoke_or_log, self._scope)
        owned = OwnedPods(shared.kube, writer, pods)
        groups = [PodGroupFeed(kube, source, writer) for source in POD_GROUPS]
        kinds: list[Kind[Any]] = [
            Kind("nodes", nodes, NodeMirror(state)),
            Kind("pods", owned, PodMirror(state)),
            *placement_kinds(kube, state),
            *batch_kinds(shared.kube, state, groups),
            *watched_kinds(shared.kube, writer, self._watches),
        ]
        status_writer = StatusWriter(kube, writer, unbound)
        binder = Binder(kube, writer, unbound, self._unsettled, status_writer.bound)
        health = HealthFollower(shared.kube, writer, self._reader.scheduler_name, binder.is_busy)
        pods.on_read, nodes.on_read = health.pods.saw, health.nodes.saw
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(shared.run())
            tasks.create_task(defaults.run())
            tasks.create_task(owned.run())
            await drop_unwatched(writer, self._watches)
            tasks.create_task(synchronize(writer, kinds))
            await writer.until(lambda: state.writers.sees(SHIM))
            tasks.create_task(watch_late_kinds(kube, writer, self._watches))
            tasks.create_task(binder.run())
            tasks.create_task(status_writer.run(binder.is_busy))
            tasks.create_task(carry_out_evictions(kube, writer))
            tasks.create_task(revoker.run())
            tasks.create_task(health.run(lambda: pods.has_listed))
            tasks.create_task(_warn_of_rivals(writer))
            if self._writes_places:
                tasks.create_task(LineWriter(kube, writer, unbound, binder.is_busy).run())
            for feed in groups if self._writes_phases else ():
                stands_in = self._reader.scheduler_name == feed.source == BY_VOLCANO
                tasks.create_task(PhaseWriter(writer, feed, stands_in=stands_in).run())


async def _warn_of_rivals(writer: Writer) -> None:
    rivals = writer.state.rivals
    while True:
        known = rivals.last
        await writer.until(lambda: rivals.last is not known)  # noqa: B023
        if rivals.last:
            logger.warning("%s.", rivals.last.warning())
        await asyncio.sleep(_WARN_EVERY_S)
