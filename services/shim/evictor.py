"""Carries out the evictions that the scheduler has logged.

Each call names its pod's UID and may be repeated, so a new term simply starts over with the
victims that have not begun to leave.
"""

import asyncio
import contextlib
import logging

from wakeline.events.base import SHIM
from wakeline.events.facts.evictions import GANG_INCOMPLETE, GANG_TIMED_OUT, Victim
from wakeline.events.position import Position, causes, format_position
from wakeline.events.types.evictions import EvictionRefused
from wakeline.projections.evictions import Order
from wakeline.services.kube.failures import DISRUPTION_BUDGET
from wakeline.services.kube.interface import PODS, Conflict, Kube, KubeError, NotFound, Refused
from wakeline.services.kube.notices import post_notice
from wakeline.services.runtime.backoff import Backoff, Complaint
from wakeline.services.runtime.writer import Writer

logger = logging.getLogger(__name__)

_NOTICES = {GANG_INCOMPLETE: "GangReleased", GANG_TIMED_OUT: GANG_TIMED_OUT}


async def carry_out_evictions(kube: Kube, writer: Writer) -> None:
    evictions = writer.state.evictions
    started: set[Position] = set()
    async with asyncio.TaskGroup() as tasks:
        while True:
            revision = evictions.revision
            for order in evictions.orders.values():
                if order.position not in started:
                    tasks.create_task(_Errand(kube, writer, order).run())
            started = {order.position for order in evictions.orders.values()}
            await writer.until(lambda seen=revision: evictions.revision != seen)  # type: ignore[misc]


class _Errand:
    """One order. Its victims go one at a time, so that a refusal costs as few as it can."""

    def __init__(self, kube: Kube, writer: Writer, order: Order) -> None:
        self._kube = kube
        self._writer = writer
        self._order = order
        self._evictions = writer.state.evictions
        self._done: set[str] = set()
        self._broken_gangs: set[str] = set()

    async def run(self) -> None:
        backoff = Backoff(first_s=0.25, longest_s=10)
        complaint = Complaint(logger, f"Evicting pods for {self._order.event.on_behalf_of}")
        while victim := await self._next_victim():
            try:
                await self._remove(victim)
            except KubeError as fault:
                final = isinstance(fault, Refused) or fault.reason == DISRUPTION_BUDGET
                if final and not self._is_half_evicted(victim.gang):
                    await self._report(victim, fault)
                    return
                complaint.report(fault)
                await backoff.wait(fault.retry_after_s)
                continue
            self._done.add(victim.uid)
            self._broken_gangs.add(victim.gang)
            backoff.reset()
            complaint.clear()
            await self._tell(victim)

    async def _next_victim(self) -> Victim | None:
        writer, writers = self._writer, self._writer.state.writers
        await writer.until(
            lambda: (
                not self._stands()
                or (writer.at_head and writers.in_sync(SHIM) and writers.brake.stops == "none")
            )
        )
        left = self._evictions.still_to_evict(self._order) if self._stands() else []
        left = [victim for victim in left if victim.uid not in self._done]
        # Finish a gang that has been begun before anything else can be refused.
        begun = (victim for victim in left if victim.gang and victim.gang in self._broken_gangs)
        return next(begun, left[0] if left else None)

    def _stands(self) -> bool:
        return self._evictions.orders.get(self._order.event.on_behalf_of.uid) is self._order

    def _is_half_evicted(self, gang: str) -> bool:
        staying = {victim.uid for victim in self._evictions.still_to_evict(self._order)}
        return bool(gang) and any(
            victim.gang == gang and (victim.uid in self._done or victim.uid not in staying)
            for victim in self._order.event.victims
        )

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

    async def _report(self, victim: Victim, fault: KubeError) -> None:
        at = self._order.position
        names = (victim.uid, victim.namespace, victim.name)
        refused = EvictionRefused(*names, format_position(at), str(fault)[:500], causes=causes(at))
        await self._writer.append([refused])

    async def _tell(self, victim: Victim) -> None:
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
            )
