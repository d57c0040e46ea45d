"""Binds each placed pod. A placement ends only when the pod is bound, gone, or safely revoked.

A bind carries the pod's UID and resource version. So touching the pod makes every bind that was
prepared earlier fail, even one that a paused process has yet to send.
"""

import asyncio
import logging
import math
from collections.abc import Callable, Container
from dataclasses import dataclass, field

from wakeline.events.backoff import Backoff
from wakeline.events.facts.pods import Pod
from wakeline.events.position import Position, causes, format_position
from wakeline.events.types.placements import PlacementRevoked
from wakeline.projections.membership import gang_id_of
from wakeline.projections.pods import PodState
from wakeline.services.common.kube.fair_slots import FairSlots
from wakeline.services.common.kube.interface import (
    Conflict,
    Kube,
    KubeError,
    NotFound,
    Refused,
    Throttled,
    Unavailable,
    WebhookFailed,
)
from wakeline.services.common.runtime.throttled_warning import ThrottledWarning
from wakeline.services.common.runtime.writer import Writer
from wakeline.services.shim.allocations import objection_to_bind
from wakeline.services.shim.device_claims import ClaimWriter
from wakeline.services.shim.objections import clash_with_doubts, objection, subject_to_other_pods
from wakeline.services.shim.rehearsals import accepted_elsewhere
from wakeline.services.shim.stale_binds import Unsettled
from wakeline.services.shim.unbound import UnboundPods
from wakeline.services.shim.volumes import VolumeBinder

logger = logging.getLogger(__name__)
# Of one namespace. All together may have twice as many.
CONCURRENT_BINDS = 64
_FIRST_WINDOW = 4
# Long enough to ride out a webhook's restart, and short enough not to leave the node idle.
_WEBHOOK_TIMEOUT_S = 2
_BUSY_FOR_S = 0.25


@dataclass(slots=True)
class _Start:
    """The pods of one placement. None is bound until all are prepared."""

    # A gang's bind to a node that admission has lately refused is tried as a dry run first.
    refused_nodes: Container[str] = ()
    unready: set[str] = field(default_factory=set)
    objection: str = ""


@dataclass(slots=True)
class _Job:
    pod: PodState
    node: str
    placed_at: Position
    start: _Start
    # Whether a bind for this placement, ours or an earlier shim's, could still land.
    in_doubt: bool
    objection: str = ""
    refused: bool = False
    accepted_on: str = ""
    conflicts: int = 0
    # Whether a call for it got no answer. Its retries then hold up no other pod of its namespace.
    failing: bool = False

    def refuse(self, fault: KubeError) -> None:
        self.objection = f"Kubernetes refused the bind: {fault.for_log()}"[:1000]
        self.refused = True


class Binder:
    """`unsettled` outlives the term. It has the pods for which a bind may be under way."""

    def __init__(
        self,
        kube: Kube,
        writer: Writer,
        unbound: UnboundPods,
        unsettled: Unsettled,
        on_bound: Callable[[Pod, str], None],
    ) -> None:
        self._kube = kube
        self._writer = writer
        self._cluster = writer.state.cluster
        self._unbound = unbound
        self._unsettled = unsettled
        self._on_bound = on_bound
        self._volumes = VolumeBinder(kube, writer)
        self._claims = ClaimWriter(kube, writer)
        self._jobs: dict[str, _Job] = {}
        self._slots = FairSlots(2 * CONCURRENT_BINDS, _FIRST_WINDOW)
        self._warning = ThrottledWarning(logger, "Binding")
        self._reviewed_sync: Position = -1
        self._calls_wanted = 0
        self._bound_at_s = -math.inf

    def is_busy(self) -> bool:
        """Whether binds are waiting and getting through. Those that hang use no capacity."""
        now_s = asyncio.get_running_loop().time()
        return self._calls_wanted > 0 and now_s - self._bound_at_s < _BUSY_FOR_S

    async def run(self) -> None:
        changes = self._cluster.track()
        changes.pods.update(dict.fromkeys(self._cluster.placed))
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._claims.run())
                while True:
                    await self._writer.until(lambda: changes.pods or changes.nodes)
                    starts: dict[Position, _Start] = {}
                    for uid in changes.pods:
                        if job := self._new_job(uid, starts):
                            tasks.create_task(self._carry_out(job))
                    changes.clear()
        finally:
            self._cluster.untrack(changes)

    def _new_job(self, uid: str, starts: dict[Position, _Start]) -> _Job | None:
        pod, job = self._cluster.placed.get(uid), self._jobs.get(uid)
        if pod is None:
            if job:
                del self._jobs[uid]
            self._unsettled.pop(uid, None)
            return None
        if job and job.placed_at == pod.placed_at:
            return None
        inherited = pod.placed_at < self._writer.term.claimed_at
        if (start := starts.get(pod.placed_at)) is None:
            start, state = starts.setdefault(pod.placed_at, _Start()), self._writer.state
            if state.refused_nodes.by_key and gang_id_of(pod.fact):
                start.refused_nodes = state.refused_nodes.lately(state.time_ms)
        job = self._jobs[uid] = _Job(pod, pod.node, pod.placed_at, start, in_doubt=inherited)
        if pod.fact.spec.claims or pod.fact.device_claims or pod.node in start.refused_nodes:
            start.unready.add(uid)
        if inherited:
            self._unsettled[uid] = (pod.fact.thing(), pod.node)
        return job

    def _is_current(self, job: _Job) -> bool:
        pod = job.pod
        return self._cluster.placed.get(pod.fact.uid) is pod and pod.placed_at == job.placed_at

    def _is_in_sync(self) -> bool:
        return self._writer.current and self._writer.state.writers.sees(self._writer.name)

    async def _carry_out(self, job: _Job) -> None:
        try:
            await self._see_through(job)
        finally:
            self._volumes_settled(job, "it was withdrawn")

    def _volumes_settled(self, job: _Job, objection: str) -> None:
        start, pod = job.start, job.pod.fact
        if pod.uid in start.unready:
            start.unready.remove(pod.uid)
            if objection and not start.objection:
                start.objection = f"its gang's member {pod.name} cannot start: {objection}"
            if start.objection or not start.unready:
                self._writer.wake()

    async def _see_through(self, job: _Job) -> None:
        backoff, start = Backoff(longest_s=5), job.start
        loop = asyncio.get_running_loop()
        retry_until_s = loop.time() + (0 if job.pod.refusal else _WEBHOOK_TIMEOUT_S)
        while self._is_current(job):
            try:
                if job.pod.fact.uid in start.unready:
                    await self._prepare(job)
                    self._volumes_settled(job, job.objection)
                if start.unready and not job.objection:
                    await self._writer.until(lambda: start.objection or not start.unready)
                job.objection = job.objection or start.objection
                if await self._attempt(job):
                    return
            except KubeError as fault:
                job.failing = isinstance(fault, Unavailable)
                if not isinstance(fault, Conflict):
                    self._warning.report(fault)
                is_dead = isinstance(fault, WebhookFailed) and loop.time() >= retry_until_s
                if is_dead and not job.objection:
                    job.refuse(fault)
                else:
                    await backoff.wait(fault.retry_after_s)

    async def _prepare(self, job: _Job) -> None:
        """Devices come first, since they are quick to give back and a new volume is not."""
        if job.node in job.start.refused_nodes and await self._is_still_valid(job):
            await self._rehearse(job)
        if job.pod.fact.device_claims and await self._is_still_valid(job):
            try:
                job.objection = await self._claims.prepare(job.pod)
            except Refused as fault:
                self._warning.report(fault)
                job.refuse(fault)
        if job.pod.fact.spec.claims and await self._is_still_valid(job):
            job.objection = await self._volumes.prepare(job.pod, lambda: job.start.objection)

    async def _rehearse(self, job: _Job) -> None:
        """A refusal on every node may be one of dry runs as such, so the bind itself decides."""
        pod, state = job.pod.fact, self._writer.state
        try:
            async with self._slots.slot((pod.namespace, True), failing=True, sheds=True):
                await self._kube.rehearse_bind(pod.namespace, pod.name, pod.uid, job.node)
        except Refused as fault:
            job.accepted_on = await accepted_elsewhere(self._kube, state, pod, job.node)
            if job.accepted_on:
                job.refuse(fault)

    async def _attempt(self, job: _Job) -> bool:
        if job.objection and not job.in_doubt:
            await self._revoke(job)
            return True
        retrying = job.failing or job.pod.refusal is not None
        self._calls_wanted += 1
        try:
            async with self._slots.slot(
                (job.pod.fact.namespace, retrying), failing=retrying, sheds=True
            ):
                if await self._is_still_valid(job):
                    return await self._bind(job)
                if not self._is_current(job):
                    return True
                if job.in_doubt and not await self._unbound.touch(job.pod.fact.thing()):
                    return True
        finally:
            self._calls_wanted -= 1
        await self._revoke(job)
        return True

    async def _is_still_valid(self, job: _Job) -> bool:
        if not self._is_in_sync():
            await self._writer.until(self._is_in_sync)
        self._review_after_sync()
        if not self._is_current(job):
            return False
        job.objection = job.objection or objection(self._cluster, job.pod)
        fact = job.pod.fact
        if fact.device_claims and not job.objection and fact.uid not in job.start.unready:
            job.objection = objection_to_bind(self._writer.state, job.pod)
        if not job.objection and self._writer.state.doubts.by_pod:
            job.objection, job.refused = clash_with_doubts(self._writer.state, job.pod)
        return not job.objection

    def _review_after_sync(self) -> None:
        synced_at = self._writer.state.writers.syncs[self._writer.name]["pods"].completed_at
        if synced_at != self._reviewed_sync:
            self._reviewed_sync = synced_at
            older = [job for job in self._jobs.values() if job.placed_at < synced_at]
            doubtful = subject_to_other_pods(self._cluster, [job.pod for job in older])
            for job in older:
                if job.pod.fact.uid in doubtful:
                    job.objection = "other pods may have moved while the shim could not see"

    async def _bind(self, job: _Job) -> bool:
        """For a job just found valid. True if the watch will bring the outcome."""
        pod = job.pod.fact
        unbound = self._unbound.seen.get(pod.uid)
        if unbound is None or unbound.touched:
            unbound = await self._unbound.latest(pod)
            if unbound is None:
                return True
            if unbound.touched:
                # A successor may have touched it to revoke this very placement. If the term lasts
                # after we learned this version, any such touch comes later and makes it stale.
                await self._writer.confirm()
            if not await self._is_still_valid(job):
                return False
        was_in_doubt, job.in_doubt = job.in_doubt, True
        self._unsettled[pod.uid] = (pod.thing(), job.node)
        try:
            await self._kube.bind(pod.namespace, pod.name, pod.uid, unbound.version, job.node)
        except KubeError as fault:
            self._unbound.doubt(pod.uid, unbound)
            if isinstance(fault, Conflict | NotFound | Throttled | Refused | WebhookFailed):
                job.in_doubt = was_in_doubt
            if isinstance(fault, Refused):
                self._warning.report(fault)
                job.refuse(fault)
                state = self._writer.state
                job.accepted_on = await accepted_elsewhere(self._kube, state, pod, job.node)
                return False
            if isinstance(fault, Conflict) and not self._conflicts_before(job):
                return False
            raise
        self._unsettled.pop(pod.uid, None)
        self._warning.clear()
        self._bound_at_s = asyncio.get_running_loop().time()
        self._on_bound(pod, job.node)
        return True

    @staticmethod
    def _conflicts_before(job: _Job) -> bool:
        """The first conflict is most often our own condition, so it is retried at once."""
        job.conflicts += 1
        return job.conflicts > 1

    async def _revoke(self, job: _Job) -> None:
        pod = job.pod.fact
        revoked = PlacementRevoked(
            pod.uid,
            pod.namespace,
            pod.name,
            job.node,
            format_position(job.placed_at),
            job.objection,
            job.refused,
            job.accepted_on,
            causes=causes(job.placed_at),
        )
        await self._writer.append([revoked])
