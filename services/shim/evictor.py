"""Carries out the evictions that the scheduler has logged.

Each call names its pod's UID and may be repeated, so a new term simply starts over with the
victims that have not begun to leave.
"""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Hashable, Iterator, Sequence
from itertools import cycle, islice

from msgspec.structs import replace

from wakeline.events.backoff import Backoff
from wakeline.events.base import SHIM
from wakeline.events.facts.evictions import GANG_INCOMPLETE, GANG_TIMED_OUT, Victim
from wakeline.events.facts.gangs import Room
from wakeline.events.facts.pods import Pod
from wakeline.events.position import Position, causes, format_position
from wakeline.events.types.evictions import EvictionRefused
from wakeline.projections.evictions import Order
from wakeline.services.common.kube.interface import (
    PODS,
    Conflict,
    Kube,
    KubeError,
    NotFound,
    Refused,
)
from wakeline.services.common.kube.notices import post_notice
from wakeline.services.common.runtime.throttled_warning import ThrottledWarning
from wakeline.services.common.runtime.writer import Writer
from wakeline.services.shim.rehearsals import accepted_elsewhere, is_final, refusal_of

logger = logging.getLogger(__name__)

_NOTICES = {GANG_INCOMPLETE: "GangReleased", GANG_TIMED_OUT: GANG_TIMED_OUT}


async def carry_out_evictions(kube: Kube, writer: Writer) -> None:
    evictions = writer.state.evictions
    started: set[Position] = set()
    revision = -1
    async with asyncio.TaskGroup() as tasks:
        while await writer.until(lambda: evictions.revision != revision):  # noqa: B023
            revision = evictions.revision
            for order in evictions.orders.values():
                if order.position not in started:
                    tasks.create_task(_EvictionJob(kube, writer, order).run())
            started = {order.position for order in evictions.orders.values()}


class _EvictionJob:
    """One order. Its victims go one at a time, so that a refusal costs as few as it can."""

    def __init__(self, kube: Kube, writer: Writer, order: Order) -> None:
        self._kube = kube
        self._writer = writer
        self._order = order
        self._evictions = writer.state.evictions
        self._warning = ThrottledWarning(logger, f"Evicting pods for {order.event.on_behalf_of}")
        self._begun_gangs: set[str] = set()

    async def run(self) -> None:
        # A gang's members go one after another, so that no other refusal can split them.
        left = sorted(self._order.event.victims, key=lambda victim: victim.gang)
        if self._order.event.waiting and all(map(self._evictions.is_staying, left)):
            await self._dry_run(left)
        while left and self._is_current():
            seen = self._writer.state.position
            left = [victim for victim in left if not await self._evict(victim)]
            if left:
                # Its preemptor is placed, but waits again if that placement is revoked.
                await self._writer.until(functools.partial(self._has_moved, seen))

    async def _dry_run(self, victims: list[Victim]) -> None:
        """End the order before anyone is evicted, if admission would stop it halfway."""
        kube, event = self._kube, self._order.event
        await self._writer.until(lambda: self._may_act() or not self._is_current())
        if not victims:
            return
        preemptors = (self._writer.state.cluster.pending.get(uid) for uid in event.waiting)
        for pod, node in _binds_for([each.fact for each in preemptors if each], event.rooms):
            rehearsal = kube.rehearse_bind(pod.namespace, pod.name, pod.uid, node)
            if fault := await refusal_of(rehearsal):
                await self._report_bind(victims[0], fault, pod, node)
                return
        # The first victim's eviction is its own rehearsal.
        for victim in victims[1:]:
            if not self._is_current():
                return
            rehearsal = kube.rehearse_eviction(victim.namespace, victim.name, victim.uid)
            if fault := await refusal_of(rehearsal):
                await self._report(victim, fault)
                return

    async def _evict(self, victim: Victim) -> bool:
        """False if the victim need not go as things stand."""
        backoff = Backoff(first_s=0.25, longest_s=10)
        while True:
            await self._writer.until(lambda: self._may_act() or not self._is_current())
            if not self._is_current() or not self._evictions.is_staying(victim):
                return True
            if not self._evictions.is_needed(self._order) and not self._has_begun(victim.gang):
                return False
            try:
                await self._remove(victim)
                break
            except KubeError as fault:
                if is_final(fault) and not self._has_begun(victim.gang):
                    await self._report(victim, fault)
                    return True
                self._warning.report(fault)
                await backoff.wait(fault.retry_after_s)
        self._warning.clear()
        self._begun_gangs.add(victim.gang)
        await self._post_event(victim)
        return True

    def _is_current(self) -> bool:
        return self._evictions.orders.get(self._order.event.on_behalf_of.uid) is self._order

    def _has_moved(self, seen: Position) -> bool:
        return self._writer.state.position != seen

    def _may_act(self) -> bool:
        writers = self._writer.state.writers
        return self._writer.at_head and writers.sees(SHIM) and writers.brake.stops == "none"

    def _has_begun(self, gang: str) -> bool:
        if gang and gang not in self._begun_gangs:
            self._begun_gangs |= self._evictions.broken_gangs(self._order)
        return bool(gang) and gang in self._begun_gangs

    async def _remove(self, victim: Victim) -> None:
        kube, event = self._kube, self._order.event
        try:
            if event.reason == GANG_TIMED_OUT:
                await self._fail(victim)
            else:
                await kube.evict(victim.namespace, victim.name, victim.uid)
        except NotFound:
            pass
        except Conflict:
            # That can mean another pod of the same name, or just a busy budget.
            with contextlib.suppress(NotFound):
                found = await kube.get(PODS, victim.namespace, victim.name)
                if found["metadata"]["uid"] == victim.uid:
                    raise

    async def _fail(self, victim: Victim) -> None:
        """As YuniKorn does with a Hard gang. Its owner sees a failure, and not a deletion."""
        pod = await self._kube.get(PODS, victim.namespace, victim.name)
        if pod["metadata"]["uid"] == victim.uid and not pod["spec"].get("nodeName"):
            status = {"phase": "Failed", "reason": GANG_TIMED_OUT}
            body = {
                "metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]},
                "status": {**status, "message": self._order.event.message},
            }
            await self._kube.patch(PODS, victim.namespace, victim.name, body, subresource="status")

    async def _report_bind(self, victim: Victim, fault: KubeError, pod: Pod, node: str) -> None:
        other = ""
        if isinstance(fault, Refused):
            other = await accepted_elsewhere(self._kube, self._writer.state, pod, node)
        refused = self._refused(victim, fault)
        refused = replace(refused, of_preemptor=True, pod_uid=pod.uid, node=node, accepted_on=other)
        await self._writer.append([refused])

    async def _report(self, victim: Victim, fault: KubeError) -> None:
        await self._writer.append([self._refused(victim, fault)])

    def _refused(self, victim: Victim, fault: KubeError) -> EvictionRefused:
        at, names = self._order.position, (victim.uid, victim.namespace, victim.name)
        cause = fault.for_log()[:500]
        return EvictionRefused(*names, format_position(at), cause, causes=causes(at))

    async def _post_event(self, victim: Victim) -> None:
        event = self._order.event
        with contextlib.suppress(KubeError):
            await post_notice(
                self._kube,
                PODS,
                victim.thing(),
                reason=_NOTICES.get(event.reason, "Preempted"),
                message=event.message,
                warning=event.reason in _NOTICES,
                source="wakeline",
                time_ms=self._writer.clock.now_ms(),
                occasion=event.on_behalf_of.uid,
                related=event.on_behalf_of,
            )


def _binds_for(pods: list[Pod], rooms: Sequence[Room]) -> Iterator[tuple[Pod, str]]:
    """Each pod with a node that is kept for its like, and each such node at least once."""
    alike: dict[Hashable, tuple[list[Pod], list[str]]] = {}
    for pod in pods:
        alike.setdefault(frozenset(pod.spec.requests.items()), ([], []))[0].append(pod)
    for room in rooms:
        if found := alike.get(frozenset(room.requests.items())):
            found[1].append(room.node)
    for members, nodes in alike.values():
        pairs = zip(cycle(members), cycle(nodes or [rooms[0].node]))
        yield from islice(pairs, max(len(members), len(nodes)))
