"""The shim's role: keep the log in step with the cluster, and carry out what is decided."""

import asyncio
import functools
import logging
import math
from typing import Any

from wakeline.events.base import SHIM
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.selectors import Selector
from wakeline.services.kube.feed import KubeFeed
from wakeline.services.kube.interface import NODES, Kube, KubeError
from wakeline.services.kube.mirrors import NodeMirror, PodMirror
from wakeline.services.kube.placement_kinds import placement_kinds
from wakeline.services.kube.reading.nodes import read_node
from wakeline.services.kube.reading.pods import PodReader
from wakeline.services.runtime.backoff import Backoff, Complaint
from wakeline.services.runtime.sync import Kind, synchronize
from wakeline.services.runtime.writer import Writer
from wakeline.services.shim.announcer import Announcer
from wakeline.services.shim.batch import batch_kinds
from wakeline.services.shim.binder import CONCURRENT_BINDS, Binder
from wakeline.services.shim.evictor import carry_out_evictions
from wakeline.services.shim.pod_feed import PodFeed
from wakeline.services.shim.unbound import UnboundPods

logger = logging.getLogger(__name__)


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
    ) -> None:
        self._kube = kube
        self._reader = PodReader(scheduler_name)
        self._pool = pool
        self._scope = resume_scope and f"{resume_scope} {scheduler_name}"
        self._unsettled: dict[str, Pod] = {}
        self._last_term = ""

    async def lead(self, writer: Writer) -> None:
        kube, state = self._kube, writer.state
        unbound = UnboundPods(kube, writer.clock.new_id)
        in_flight = self._binds_in_flight(writer)
        self._last_term = writer.term.id
        settle = functools.partial(self._settle, unbound, in_flight)
        nodes = KubeFeed(kube, NODES, functools.partial(read_node, pool=self._pool))
        pods = PodFeed(kube, self._reader, unbound, settle, self._scope)
        kinds: list[Kind[Any]] = [
            Kind("nodes", nodes, NodeMirror(state)),
            Kind("pods", pods, PodMirror(state)),
            *placement_kinds(kube, state),
            *batch_kinds(kube, state),
        ]
        announcer = Announcer(kube, writer, unbound)
        binder = Binder(kube, writer, unbound, self._unsettled, announcer.bound)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(synchronize(writer, kinds))
            await writer.until(lambda: state.writers.in_sync(SHIM))
            tasks.create_task(binder.run())
            tasks.create_task(announcer.run(lambda: binder.calls_wanted))
            tasks.create_task(carry_out_evictions(kube, writer))

    def _binds_in_flight(self, writer: Writer) -> list[Pod]:
        """In a new era or log, no placement holds the room for the binds that were under way."""
        if previous := writer.previous:
            term = previous.writers.terms.current.get(SHIM)
            # This process knows which binds it sent itself, but not which its forerunner did.
            ours_since = term.claimed_at if term and term.id == self._last_term else math.inf
            for uid, pod in previous.cluster.placed.items():
                if pod.placed_at < ours_since:
                    self._unsettled[uid] = pod.fact
        return list(self._unsettled.values())

    async def _settle(self, unbound: UnboundPods, pods: list[Pod]) -> None:
        complaint = Complaint(logger, "Revoking binds from before this term")

        async def revoke_each() -> None:
            backoff = Backoff()
            while pods:
                pod = pods.pop()
                try:
                    await unbound.touch(pod)
                    self._unsettled.pop(pod.uid, None)
                except KubeError as fault:
                    pods.append(pod)
                    complaint.report(f"pod {pod.namespace}/{pod.name}: {fault}")
                    await backoff.wait(fault.retry_after_s)

        async with asyncio.TaskGroup() as tasks:
            for _ in range(min(len(pods), CONCURRENT_BINDS)):
                tasks.create_task(revoke_each())
