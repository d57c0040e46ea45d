"""Revokes the binds that were under way when the log forgot their placements.

One that cannot be revoked at once is logged as in doubt. That holds its room, and stops no sync.
"""

import asyncio
import contextlib
import logging
import math

from wakeline.events.backoff import Backoff
from wakeline.events.base import SHIM, Thing
from wakeline.events.position import causes
from wakeline.events.types.placements import BindInDoubt, BindSettled
from wakeline.services.common.kube.fair_slots import FairSlots
from wakeline.services.common.kube.interface import KubeError
from wakeline.services.common.runtime.throttled_warning import ThrottledWarning
from wakeline.services.common.runtime.writer import Writer
from wakeline.services.shim.unbound import UnboundPods

logger = logging.getLogger(__name__)

# The pods for which a bind may be under way, by UID, each with its node.
Unsettled = dict[str, tuple[Thing, str]]
_CONCURRENT_CALLS = 64
_TIMEOUT_S = 1


class StaleBindRevoker:
    """Make it as the term begins. `last_term` is this process's previous one, if it had any."""

    def __init__(
        self, writer: Writer, unbound: UnboundPods, unsettled: Unsettled, last_term: str
    ) -> None:
        self._writer = writer
        self._unbound = unbound
        self._unsettled = unsettled
        self._slots = FairSlots(_CONCURRENT_CALLS)
        self._warning = ThrottledWarning(logger, "Revoking binds from before this term")
        binds = list(unsettled.values())
        if previous := writer.previous:
            term = previous.shim_term
            # This process knows which binds it sent itself, but not which its forerunner did.
            ours_since = term.claimed_at if term and term.id == last_term else math.inf
            binds += [(pod, node) for pod, node, at in previous.placements if at < ours_since]
            binds += previous.binds_in_doubt
        # Each pod's nodes. A placement that still stands holds its own room.
        self._forgotten: dict[Thing, dict[str, None]] = {}
        for pod, node in binds:
            placed = writer.state.cluster.placed.get(pod.uid)
            if placed is None or placed.node != node:
                self._forgotten.setdefault(pod, {})[node] = None
                unsettled.setdefault(pod.uid, (pod, node))

    async def revoke_or_log(self) -> None:
        """Call it before pods are listed, so that the list shows each bind that came first."""
        if not self._forgotten:
            return
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_TIMEOUT_S), asyncio.TaskGroup() as tasks:
                for pod in list(self._forgotten):
                    tasks.create_task(self._try_once(pod))
        await self._writer.append(
            BindInDoubt(pod.uid, pod.namespace, pod.name, node)
            for pod, nodes in self._forgotten.items()
            for node in nodes
        )
        for pod in self._forgotten:
            self._unsettled.pop(pod.uid, None)
        self._forgotten.clear()

    async def run(self) -> None:
        """Settle each logged doubt, this term's or an earlier one's. Call it once in sync."""
        async with asyncio.TaskGroup() as tasks:
            for by_node in self._writer.state.doubts.by_pod.values():
                doubt = next(iter(by_node.values()))
                tasks.create_task(self._settle(doubt.event.thing(), causes(doubt.position)))

    async def _try_once(self, pod: Thing) -> None:
        with contextlib.suppress(KubeError):
            async with self._slots.slot(pod.namespace):
                await self._unbound.touch(pod)
            del self._forgotten[pod]
            self._unsettled.pop(pod.uid, None)

    async def _settle(self, pod: Thing, because: tuple[str, ...]) -> None:
        writer, backoff = self._writer, Backoff(longest_s=5)
        cluster = writer.state.cluster

        def is_bound_or_leaving() -> bool:
            unbound = pod.uid in cluster.pending or pod.uid in cluster.placed
            return writer.state.writers.sees(SHIM) and not unbound

        while not is_bound_or_leaving():
            try:
                async with self._slots.slot(pod.namespace):
                    if await self._unbound.touch(pod):
                        break
                # The bind may have landed, so its room stays held until the log shows that.
                await writer.until(is_bound_or_leaving)
            except KubeError as fault:
                self._warning.report(f"{pod}: {fault}")
                await backoff.wait(fault.retry_after_s)
        await writer.append([BindSettled(pod.uid, pod.namespace, pod.name, causes=because)])
