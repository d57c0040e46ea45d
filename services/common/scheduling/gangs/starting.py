"""Logs a gang's placement, and later puts its late members into the room reserved for them.

A late member that is larger than its place goes wherever it fits, and may use up several places. If
its queue or user is not that of the first member, its own limits must admit it.
"""

from collections import Counter
from collections.abc import Hashable
from itertools import islice

from msgspec.structs import replace

from wakeline.events.facts.gangs import Member, Room
from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import Pod
from wakeline.events.position import START, causes
from wakeline.events.types.gangs import GangPlaced
from wakeline.projections.gangs import STALLED, STARTED, GangState
from wakeline.projections.membership import group_of
from wakeline.projections.pods import PodState
from wakeline.services.common.scheduling.blocking import (
    NOTHING_RESERVED,
    Blocking,
    Reservation,
    rooms_of,
)
from wakeline.services.common.scheduling.core import Cycle, fits_in_record
from wakeline.services.common.scheduling.fitting import Fitting
from wakeline.services.common.scheduling.gangs.gang import Gang, with_requests
from wakeline.services.common.scheduling.gangs.waiting import too_large
from wakeline.services.common.scheduling.placement import Placement
from wakeline.services.common.scheduling.reasons import Retry, Unschedulable
from wakeline.services.common.scheduling.work import Search

_FILLED_AT_ONCE = 256
# A node and a group.
_Place = tuple[str, str]


def commit(fitting: Fitting, gang: Gang, placement: Placement) -> Search[Unschedulable | None]:
    """Add the event for a placement, or else say why it cannot stand."""
    cycle, state = fitting.cycle, fitting.cycle.state
    # A spare that took another member's place may ask for more than that one.
    if fitting.workload.spares and (refusal := fitting.admit([pod for pod, _ in placement.nodes])):
        return refusal
    if cycle.core.work.ends_step(len(placement.nodes) / 16):
        yield
    pending = state.cluster.pending
    record, order = state.gangs.by_id.get(gang.id), state.evictions.orders.get(gang.id)
    present = [(pending[pod.uid], node) for pod, node in placement.nodes if pod.uid in pending]
    absent = [(pod, node) for pod, node in placement.nodes if pod.uid not in pending]
    waited_since = max(pod.wait_at for pod, _ in present)
    openings = [at for _, node in placement.nodes for at in cycle.openings(node, waited_since)]
    event = GangPlaced(
        gang.thing,
        tuple(Member(pod.fact.uid, pod.fact.name, node) for pod, node in present),
        cycle.seen,
        placement.why,
        rooms_of(absent, by_group=True),
        cycle.now_ms + gang.timeout_ms if absent else 0,
        decided_ms=cycle.decided_ms,
        backfilled=fitting.is_backfill(placement.nodes),
        causes=causes(
            max(pod.observed_at for pod, _ in present),
            max(openings, default=START),
            gang.defined_at,
            record.position if record else START,
            order.position if order else START,
        ),
    )
    if not fits_in_record(event):
        return too_large(gang, fitting.workload.pods)
    cycle.events.append(event)
    for pod, node in present:
        cycle.events += fitting.placer.decisions(pod.fact, node)
        cycle.core.transaction.charge(pod.fact)
        cycle.placed.append(pod.fact.uid)
    changes_reservations = absent or order or (record and record.phase != STALLED)
    # Its other members must get their turn before any pod that ranks below them.
    cycle.closed |= bool(changes_reservations or len(present) < len(gang.waiting))
    return None


def started_record(cycle: Cycle, gang: Gang) -> GangState | None:
    record = cycle.state.gangs.by_id.get(gang.id)
    return record if record and record.phase == STARTED else None


def fill_reserved(fitting: Fitting, gang: Gang, record: GangState) -> Search[Unschedulable | None]:
    cycle = fitting.cycle
    placed, filled, refusal = yield from seat_members(fitting, gang, record)
    if not placed:
        assert refusal
        return Unschedulable(refusal.wait, refusal.cause, restless=Retry.PLACEMENT)
    members = tuple(Member(pod.fact.uid, pod.fact.name, node) for pod, node in placed)
    event = GangPlaced(
        record.gang,
        members,
        cycle.seen,
        "room was reserved for them",
        filled=tuple(Room(node, {}, count, group) for (node, group), count in filled.items()),
        decided_ms=cycle.decided_ms,
        causes=causes(record.position, max(pod.observed_at for pod, _ in placed)),
    )
    cycle.conclude(event)
    for pod, node in placed:
        cycle.events += fitting.placer.decisions(pod.fact, node)
    cycle.placed += [member.uid for member in members]
    return None


def seat_members(
    fitting: Fitting, gang: Gang, record: GangState
) -> Search[tuple[list[tuple[PodState, str]], Counter[_Place], Unschedulable | None]]:
    """Each member that is placed uses up one place of its group, even if it must go elsewhere.

    The places already count toward the limits of the gang's payer, and toward no others.
    """
    quota, transaction = fitting.core.quota, fitting.core.transaction
    rooms = {(room.node, room.group): room for room in record.rooms}
    filled: Counter[_Place] = Counter()
    placed: list[tuple[PodState, str]] = []
    refusals: dict[Hashable, Unschedulable] = {}
    for pod in fitting.workload.members:
        fact, group, account = pod.fact, group_of(pod.fact), quota.account_of(pod.fact)
        shape = (fitting.placer.shape_of(fact), account.key)
        own = [key for key in rooms if key[1] == group or gang.min_resources]
        own = [] if shape in refusals else own
        if not own:
            continue
        paid = account.key == quota.account_of(gang.payer).key
        refusal = None if paid else quota.admit([fact], gang.payer)
        found = refusal or _seat(fitting, record, fact, rooms, own)
        if isinstance(found, Unschedulable):
            refusals[shape] = found
            continue
        used, node = found
        transaction.assume(fact, node)
        if not paid:
            transaction.charge(fact)
        placed.append((pod, node))
        filled += used
        for key, count in used.items():
            rooms[key] = replace(rooms[key], count=rooms[key].count - count)
            if not rooms[key].count:
                del rooms[key]
        if len(placed) == _FILLED_AT_ONCE:
            break
        if fitting.core.work.ends_step(len(rooms) / 200):
            yield
    return placed, filled, next(iter(refusals.values()), None)


def _seat(
    fitting: Fitting, record: GangState, pod: Pod, rooms: dict[_Place, Room], own: list[_Place]
) -> tuple[Counter[_Place], str] | Unschedulable:
    """The places that it uses up, and its node. If it has outgrown one, it may take several."""
    cycle, unhindered = fitting.cycle, Fitting(fitting.cycle, fitting.workload, NOTHING_RESERVED)
    for key in own:
        if not _beyond(pod, rooms[key], 1) and unhindered.fits(pod, key[0]):
            return Counter([key]), key[0]
    firm = [each for each in fitting.blocking.reservations if not each.rank]
    cycle.core.work.spent += (len(firm) + len(rooms)) / 10

    def beside(used: Counter[_Place]) -> Fitting:
        left = tuple(replace(room, count=room.count - used[key]) for key, room in rooms.items())
        kept = Blocking([*firm, Reservation(record.gang, record.position, left)])
        return Fitting(cycle, fitting.workload, kept)

    gang = fitting.workload.gang
    used = _covering(pod, rooms, own) if gang and gang.min_resources else Counter(own[:1])
    if not (choice := beside(used).best_node(pod)):
        with_all = beside(Counter({key: rooms[key].count for key in own}))
        if not (choice := with_all.best_node(pod)):
            return Unschedulable(with_all.why_no_node(pod), record.position, stuck=pod)
        used = Counter()
        for key in (key for key in own if key[0] == choice.node):
            while used[key] < rooms[key].count and not beside(used).fits(pod, choice.node):
                used[key] += 1
    if excess := _beyond(pod, rooms[next(iter(used or own))], used.total()):
        if refusal := cycle.core.quota.admit([with_requests(pod, excess)]):
            return refusal
        cycle.core.transaction.charge(with_requests(pod, excess))
    return +used, choice.node


def _covering(pod: Pod, rooms: dict[_Place, Room], own: list[_Place]) -> Counter[_Place]:
    """Places that stand for an amount, and not for a pod each, are used up by the amount."""
    each = rooms[own[0]].requests
    counts = (-(-pod.spec.requests.get(name, 0) // n) for name, n in each.items() if n)
    places = (key for key in own for _ in range(rooms[key].count))
    return Counter(islice(places, max(counts, default=1) or 1))


def _beyond(pod: Pod, room: Room, count: int) -> Amounts:
    excess = {name: n - count * room.requests.get(name, 0) for name, n in pod.spec.requests.items()}
    return {name: amount for name, amount in excess.items() if amount > 0}
