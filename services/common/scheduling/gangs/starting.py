"""Logs a gang's placement, and later puts its late members into the room reserved for them."""

from collections import Counter
from collections.abc import Hashable

from msgspec.structs import replace

from wakeline.events.facts.gangs import Member, Room
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.waits import Wait
from wakeline.events.position import START, causes
from wakeline.events.types.gangs import GangPlaced
from wakeline.projections.gangs import STALLED, STARTED, GangState
from wakeline.projections.pods import PodState
from wakeline.services.common.scheduling.blocking import (
    NOTHING_RESERVED,
    Blocking,
    Reservation,
    rooms_of,
)
from wakeline.services.common.scheduling.core import Cycle, fits_in_record
from wakeline.services.common.scheduling.fitting import Fitting
from wakeline.services.common.scheduling.gangs.gang import Gang, group_of, with_requests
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
    for pod, _ in present:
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
        own = [key for key in rooms if key[1] == group] if shape not in refusals else []
        if not own:
            continue
        paid = account.key == quota.account_of(gang.payer).key
        refusal = None if paid else quota.admit([fact], gang.payer)
        found = refusal or _seat(fitting, record, fact, rooms, own)
        if isinstance(found, Unschedulable):
            refusals[shape] = found
            continue
        key, node = found
        transaction.assume(fact, node)
        if not paid:
            transaction.charge(fact)
        placed.append((pod, node))
        filled[key] += 1
        rooms[key] = replace(rooms[key], count=rooms[key].count - 1)
        if not rooms[key].count:
            del rooms[key]
        if len(placed) == _FILLED_AT_ONCE:
            break
        if fitting.core.work.ends_step(len(rooms) / 200):
            yield
    return placed, filled, next(iter(refusals.values()), None)


def _seat(
    fitting: Fitting, record: GangState, pod: Pod, rooms: dict[_Place, Room], own: list[_Place]
) -> tuple[_Place, str] | Unschedulable:
    cycle, reserved = fitting.cycle, rooms[own[0]].requests
    excess = {name: n - reserved.get(name, 0) for name, n in pod.spec.requests.items()}
    excess = {name: amount for name, amount in excess.items() if amount > 0}
    beyond = with_requests(pod, excess)
    if excess and (refusal := cycle.core.quota.admit([beyond])):
        return refusal
    unhindered = Fitting(cycle, fitting.workload, NOTHING_RESERVED)
    for key in () if excess else own:
        if unhindered.fits(pod, key[0]):
            return key, key[0]
    others = tuple(replace(room, count=room.count - (key == own[0])) for key, room in rooms.items())
    firm = [each for each in fitting.blocking.reservations if not each.rank]
    cycle.core.work.spent += (len(firm) + len(others)) / 20
    blocking = Blocking([*firm, Reservation(record.gang, record.position, others)])
    choice = Fitting(cycle, fitting.workload, blocking).select_node(pod)
    if isinstance(choice, Wait):
        return Unschedulable(choice, record.position, stuck=pod)
    if excess:
        cycle.core.transaction.charge(beyond)
    return own[0], choice.node
