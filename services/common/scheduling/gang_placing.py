"""Places a gang all at once, and later puts its late members into the room reserved for them."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from wakeline.events.facts.gangs import Member, Room
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.waits import Wait
from wakeline.events.position import Position, causes
from wakeline.events.record import MAX_EVENT_BYTES
from wakeline.events.types.gangs import GangPlaced
from wakeline.projections.gangs import STALLED, GangState
from wakeline.projections.pods import PodState
from wakeline.services.common.scheduling.clearing import rooms_of
from wakeline.services.common.scheduling.draft import Draft, fits_in_record
from wakeline.services.common.scheduling.fit.fitter import PACK, NodePolicy
from wakeline.services.common.scheduling.gang import Gang, group_of, with_requests
from wakeline.services.common.scheduling.kept_room import NO_BARRIER, Barrier, Claim
from wakeline.services.common.scheduling.pause import Pause

_FILLED_AT_ONCE = 256
_LEAST_BYTES_PER_MEMBER = len('{"uid":"","name":"","node":""},')


@dataclass
class Trial:
    """The members that are assumed in the draft, and the first that found no node."""

    nodes: list[tuple[Pod, str]] = field(default_factory=list)
    why: str = ""
    stuck: tuple[Pod, Wait] | None = None

    def undo(self, draft: Draft) -> None:
        for pod, node in self.nodes:
            draft.unassume(pod, node)


def largest_first(pods: Sequence[Pod]) -> list[Pod]:
    """Large members have the fewest nodes to go to, so small ones must not take those."""
    totals: Counter[str] = Counter()
    for pod in pods:
        totals.update(pod.spec.requests)
    return sorted(
        pods,
        key=lambda pod: -sum(n / totals[name] for name, n in pod.spec.requests.items() if n),
    )


def too_large(gang: Gang, pods: Sequence[Pod]) -> Pause:
    message = f"{gang.thing} cannot be placed: its {len(pods):,} pods do not fit in one log record"
    return Pause(Wait("GangTooLarge", message, details={"gang": gang.thing.name}))


def is_surely_too_large(members: Sequence[PodState]) -> bool:
    sizes = (_LEAST_BYTES_PER_MEMBER + len(pod.fact.uid) + len(pod.fact.name) for pod in members)
    return sum(sizes) > MAX_EVENT_BYTES


def try_gang(
    draft: Draft, gang: Gang, pods: list[Pod], spares: list[Pod], barrier: Barrier
) -> Trial:
    """If nothing is `stuck`, the gang's minimum stays assumed. Otherwise the draft is as it was."""
    trial = _try(draft, gang, [*pods, *spares], barrier, None)
    mixed = trial.stuck and len({draft.fitter.shape_of(pod) for pod in pods}) > 1
    if mixed and trial.nodes and not draft.policy.node_policy(pods[0]).packing:
        # Spreading the first members can leave no node whole enough for the others.
        packed = _try(draft, gang, [*pods, *spares], barrier, PACK)
        return trial if packed.stuck else packed
    return trial


def _try(
    draft: Draft, gang: Gang, pods: list[Pod], barrier: Barrier, policy: NodePolicy | None
) -> Trial:
    trial, counted = Trial(), gang.counted.copy()
    first_of: dict[Hashable, Pod] = {}
    # A second pass serves members whose affinity is to a member that comes later.
    for _ in range(2):
        failed: dict[Hashable, tuple[Pod, Wait]] = {}
        left = []
        for pod in pods:
            group, shape = group_of(pod), draft.fitter.shape_of(pod)
            if counted[group] >= gang.minimums.get(group, 0) and counted.total() >= gang.total:
                continue
            first = first_of.setdefault(shape, pod)
            choice = failed[shape][1] if shape in failed else draft.choose(pod, barrier, policy)
            if isinstance(choice, Wait):
                failed[shape] = (first, choice)
                left.append(pod)
                continue
            draft.assume(pod, choice.node)
            counted[group] += 1
            trial.nodes.append((pod, choice.node))
            trial.why = trial.why or f"{pod.name} got {choice.why}"
        if not gang.is_short(counted):
            trial.stuck = None
            return trial
        pods, trial.stuck = left, next(iter(failed.values()))
    trial.undo(draft)
    return trial


def place_gang(draft: Draft, gang: Gang, trial: Trial, order_at: Position) -> bool:
    """Add the event for a trial that succeeded, unless it is too large for a record."""
    pending, record = draft.state.cluster.pending, draft.state.gangs.by_id.get(gang.id)
    present = [(pending[pod.uid], node) for pod, node in trial.nodes if pod.uid in pending]
    absent = [(pod, node) for pod, node in trial.nodes if pod.uid not in pending]
    waited_since = max(pod.wait_at for pod, _ in present)
    openings = [at for _, node in trial.nodes for at in draft.openings(node, waited_since)]
    event = GangPlaced(
        gang.thing,
        tuple(Member(pod.fact.uid, pod.fact.name, node) for pod, node in present),
        draft.seen,
        trial.why,
        rooms_of(absent, [group_of(pod) for pod, _ in absent]),
        draft.now_ms + gang.timeout_ms if absent else 0,
        causes=causes(
            max(pod.observed_at for pod, _ in present),
            max(openings, default=0),
            gang.defined_at,
            record.position if record else 0,
            order_at,
        ),
    )
    if not fits_in_record(event):
        return False
    draft.events.append(event)
    for pod, _ in present:
        draft.policy.assume(pod.fact)
        draft.placed.append(pod.fact.uid)
    changes_claims = absent or (record and record.phase != STALLED)
    # Its other members must get their turn before any pod that ranks below them.
    draft.closed |= bool(changes_claims or len(present) < len(gang.waiting))
    return True


def fill_reserved(
    draft: Draft, record: GangState, payer: Pod, pods: list[PodState], barrier: Barrier
) -> Pause | None:
    """Each member that is placed uses up one place of its group, even if it must go elsewhere.

    The places already count toward the limits of `payer`, and toward no others.
    """
    rooms = {(room.node, room.group): room for room in record.rooms}
    filled: Counter[tuple[str, str]] = Counter()
    placed: list[tuple[PodState, str]] = []
    pauses: dict[Hashable, Pause] = {}
    for pod in pods:
        fact, group = pod.fact, group_of(pod.fact)
        shape = (draft.fitter.shape_of(fact), draft.policy.account_key(fact))
        own = [key for key in rooms if key[1] == group] if shape not in pauses else []
        if not own or len(placed) == _FILLED_AT_ONCE:
            continue
        if wait := draft.policy.admit_beside(fact, payer):
            pauses[shape] = Pause(wait, draft.policy.cause(fact))
            continue
        found = _seat(draft, record, fact, rooms, own, barrier)
        if isinstance(found, Pause):
            pauses[shape] = found
            continue
        key, node = found
        draft.assume(fact, node)
        if draft.policy.account_key(fact) != draft.policy.account_key(payer):
            draft.policy.assume(fact)
        placed.append((pod, node))
        filled[key] += 1
        rooms[key] = replace(rooms[key], count=rooms[key].count - 1)
        if not rooms[key].count:
            del rooms[key]
    if not placed:
        return next(iter(pauses.values()))
    members = tuple(Member(pod.fact.uid, pod.fact.name, node) for pod, node in placed)
    used = tuple(Room(node, {}, count, group) for (node, group), count in filled.items())
    why = causes(record.position, max(pod.observed_at for pod, _ in placed))
    reason = "room was reserved for them"
    draft.conclude(GangPlaced(record.gang, members, draft.seen, reason, filled=used, causes=why))
    draft.placed += [member.uid for member in members]
    return None


def _seat(
    draft: Draft,
    record: GangState,
    pod: Pod,
    rooms: dict[tuple[str, str], Room],
    own: list[tuple[str, str]],
    barrier: Barrier,
) -> tuple[tuple[str, str], str] | Pause:
    reserved = rooms[own[0]].requests
    excess = {name: n - reserved.get(name, 0) for name, n in pod.spec.requests.items()}
    excess = {name: amount for name, amount in excess.items() if amount > 0}
    beyond = with_requests(pod, excess)
    if excess and (wait := draft.policy.admit([beyond])):
        return Pause(wait, draft.policy.cause(pod))
    for key in () if excess else own:
        if draft.fits(pod, key[0], NO_BARRIER):
            return key, key[0]
    others = tuple(replace(room, count=room.count - (key == own[0])) for key, room in rooms.items())
    claims = [claim for claim in barrier.claims if not claim.rank]
    choice = draft.choose(pod, Barrier([*claims, Claim(record.gang, record.position, others)]))
    if isinstance(choice, Wait):
        return Pause(choice, record.position, lacks_room=True)
    if excess:
        draft.policy.assume(beyond)
    return own[0], choice.node
