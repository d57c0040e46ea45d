"""Says the timers and reservations of the last era or log again, where they still hold."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from wakeline.events.base import Event
from wakeline.events.facts.gangs import Room
from wakeline.events.facts.nodes import Amounts
from wakeline.events.position import format_position
from wakeline.events.types.evictions import WaitsRestated
from wakeline.events.types.gangs import GangReleased, GangReserved, GangRunRestated, GangStalled
from wakeline.events.types.placements import BackfillsRestated
from wakeline.projections.evictions import Order
from wakeline.projections.gangs import HOLDING, SOFT, STARTED, GangState
from wakeline.projections.nodes import add_amounts, lacking
from wakeline.projections.remnant import Remnant
from wakeline.projections.run_history import restatements
from wakeline.projections.state import State
from wakeline.services.common.scheduling.gangs.gang import Gang
from wakeline.services.common.scheduling.gangs.index import GangIndex
from wakeline.services.common.scheduling.preemption.order_index import ORDER_TIMEOUT_MS


class Handover:
    def __init__(self, previous: Remnant | None) -> None:
        self._gangs = previous.gangs if previous else []
        self._runs = previous.gang_runs if previous else {}
        self._backfilled = previous.backfilled if previous else {}
        self._run_history = previous.run_history if previous else {}
        self._orders = previous.orders if previous else []
        self._waits = previous.waits if previous else []

    def events(self, state: State, now_ms: int) -> list[Event]:
        """Call it once the shim has synced. What has been decided in this era stands."""
        gangs = GangIndex(state)
        events: list[Event] = []
        if not state.run_history.has_inherited:
            events += restatements(self._run_history)
        waits = [] if state.evictions.seniority.has_inherited else self._waits
        events += (WaitsRestated(tuple(waits[n : n + 1000])) for n in range(0, len(waits), 1000))
        for id, run in self._runs.items():
            if gang := gangs.get(id):
                events.append(GangRunRestated(gang.thing, run.listed(), run.grown))
        uids = [uid for uid in self._backfilled if uid in state.cluster.pods]
        for some in (tuple(uids[n : n + 1000]) for n in range(0, len(uids), 1000)):
            events.append(BackfillsRestated(some, tuple(self._backfilled[uid] for uid in some)))
        for record in self._gangs:
            if (
                record.gang.uid in state.cluster.pending
                and record.gang.uid not in state.gangs.by_id
            ):
                events += _restate_wait(state, record, now_ms)
            if record.gang.uid not in state.gangs.by_id and (gang := gangs.get(record.gang.uid)):
                events += _restate_gang(state, record, gang, now_ms)
        for order in self._orders:
            if now_ms < order.time_ms + ORDER_TIMEOUT_MS:
                events += _restate_order(state, order)
        return events


def _restate_gang(state: State, record: GangState, gang: Gang, now_ms: int) -> Iterator[Event]:
    if record.phase == STARTED:
        # A gang whose first pods never bound is decided again from the start.
        if (
            gang.counted
            and now_ms < record.until_ms
            and (rooms := _still_free(state, record, gang))
        ):
            yield GangReserved(record.gang, rooms, record.until_ms, started=True)
    elif gang.waiting and record.phase == SOFT:
        yield GangReleased(record.gang, "it had timed out, and is Soft", soft=True)
    elif gang.waiting:
        yield from _restate_wait(state, record, now_ms)


def _restate_wait(state: State, record: GangState, now_ms: int) -> Iterator[Event]:
    holding = record.phase == HOLDING
    hold_from_ms = now_ms if holding else record.until_ms
    yield GangStalled(record.gang, record.since_ms, hold_from_ms, record.deadline_ms)
    if holding and all(room.node in state.cluster.nodes for room in record.rooms):
        kept = (record.rooms, record.until_ms, record.queue)
        yield GangReserved(record.gang, *kept, shortfall=record.shortfall)


def _still_free(state: State, record: GangState, gang: Gang) -> tuple[Room, ...]:
    wanted = Counter(gang.minimums) - gang.counted
    if gang.min_resources:
        wanted[""] = sum(room.count for room in record.rooms)
    taken: dict[str, Amounts] = {}
    rooms = []
    for room in record.rooms:
        node, count = state.cluster.nodes.get(room.node), 0
        used = taken.setdefault(room.node, dict(state.cluster.used_on(room.node)))
        while node and count < min(room.count, wanted[room.group]):
            if lacking(node.fact.allocatable, used, room.requests):
                break
            add_amounts(used, room.requests)
            count += 1
        if count:
            wanted[room.group] -= count
            rooms.append(replace(room, count=count))
    return tuple(rooms)


def _restate_order(state: State, order: Order) -> Iterator[Event]:
    event, cluster = order.event, state.cluster
    if event.on_behalf_of.uid in state.evictions.orders:
        return
    victims = tuple(
        victim
        for victim in event.victims
        if (pod := cluster.pods.get(victim.uid))
        and not pod.fact.finished
        and pod.node == victim.node
    )
    if all(uid in cluster.pending for uid in event.waiting) and (victims or event.waiting):
        seen = format_position(state.position)
        yield replace(event, victims=victims, seen=seen, restated=True, decided_ms=0, causes=())
