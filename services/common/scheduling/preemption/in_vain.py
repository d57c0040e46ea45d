"""Keeps a borrower from evicting for room that waiting work would then reclaim from it.

Such work could not take the victims, or it would have. So they would be lost for nothing, and the
borrower would start only to be evicted.
"""

import heapq
from collections.abc import Callable

from wakeline.events.base import Thing
from wakeline.events.facts.evictions import FOR_PRIORITY
from wakeline.events.facts.pods import Pod
from wakeline.events.position import START
from wakeline.events.types.evictions import EvictionOrdered
from wakeline.projections.evictions import leavers_of
from wakeline.projections.pods import PodState
from wakeline.projections.queue_tree import Account
from wakeline.services.common.scheduling.blocking import Blocking, Reservation
from wakeline.services.common.scheduling.fitting import Fitting, demands_of
from wakeline.services.common.scheduling.gangs.gang import as_one, total_charged
from wakeline.services.common.scheduling.nodes.pod_info import kinds_of
from wakeline.services.common.scheduling.placement import would_place
from wakeline.services.common.scheduling.pre_enqueue import workload_of
from wakeline.services.common.scheduling.quota.reclaim import Sides, covering, has_slack
from wakeline.services.common.scheduling.work import Search
from wakeline.services.common.scheduling.workload import Workload, sort_key

_WORK_PER_KIND = 0.1
_MOST_COMPARED = 16


def reclaimer_of(fitting: Fitting, order: EvictionOrdered) -> Search[Thing | None]:
    """Waiting work that needs the room of this order, and could reclaim it from its owner."""
    core, pods, found = fitting.core, fitting.workload.pods, None
    ours = core.quota.account_of(pods[0])
    if not core.quota.reclaims or covering(core.quota.ledger, [ours.leaf], total_charged(pods)):
        return None
    checkpoint = core.transaction.checkpoint()
    yield from core.transaction.remove_many(leavers_of(order), core.work)
    for pod in (yield from _claims_against(fitting)):
        other = workload_of(fitting.cycle, pod.uid)
        sides = core.quota.sides(core.quota.account_of(pod), ours)
        if other and core.work.ends_step(2 + len(other.members) / 16):
            yield
        if other and _may_reclaim(other, fitting, sides):
            is_taken = yield from _needs_room(other, fitting, order)
            if is_taken or (yield from _could_rotate(other, fitting, sides, order)):
                core.spared_for.add(pod.uid)
                found = other.thing
                break
    yield from core.transaction.unwind(checkpoint, core.work)
    return found


def outranker_of(fitting: Fitting, order: EvictionOrdered) -> Search[Thing | None]:
    """Work of a higher priority that needs this cleared room, and only waits out its delay.

    Reclaimed room is never handed on like this: the victims could come back, and go again for ever.
    """
    quota, pods = fitting.core.quota, fitting.workload.pods
    if not quota.file or order.reason != FOR_PRIORITY:
        return None
    ours, priority = quota.account_of(pods[0]), max(pod.spec.priority for pod in pods)

    def is_open(account: Account) -> bool:
        return not quota.sides(account, ours).closed

    def outranks_later(pod: Pod) -> bool:
        return (
            pod.spec.priority > priority
            and quota.preempts_from_ms([pod]) > fitting.cycle.now_ms
            and quota.sides(quota.account_of(pod), ours).outranks(pod.spec.priority, priority)
        )

    for pod in (yield from _first_few(fitting, is_open, outranks_later)):
        sides = quota.sides(quota.account_of(pod), ours)
        other = workload_of(fitting.cycle, pod.uid)
        if other is None or other.urgent:
            continue
        with fitting.core.transaction.trial():
            fitting.core.transaction.charge(as_one(pods))
            may_evict = sides.spare_pods(total_charged(pods)) >= 1
        if may_evict and other.pods and (yield from _needs_room(other, fitting, order)):
            return other.thing
    return None


def _claims_against(fitting: Fitting) -> Search[list[Pod]]:
    """Waiting pods that a guarantee covers against the workload."""
    quota, pods = fitting.core.quota, fitting.workload.pods
    ours, priority = quota.account_of(pods[0]), max(pod.spec.priority for pod in pods)

    def may_claim(account: Account) -> bool:
        return has_slack(quota.ledger, quota.sides(account, ours).ours)

    def claims(pod: Pod) -> bool:
        sides = quota.sides(quota.account_of(pod), ours)
        is_covered = covering(quota.ledger, sides.ours, pod.spec.charged)
        return bool(is_covered) and sides.reclaims_from(pod.spec.priority, priority)

    return _first_few(fitting, may_claim, claims)


def _first_few(
    fitting: Fitting, wants_account: Callable[[Account], bool], wants: Callable[[Pod], bool]
) -> Search[list[Pod]]:
    """One pod each of the first few wanted kinds, among those that wait and may evict."""
    preemptors, work, found = fitting.core.preemptors, fitting.core.work, list[PodState]()
    yield from preemptors.prepare()
    for account in preemptors.accounts:
        for pod in preemptors.first_of_each_kind(account) if wants_account(account) else ():
            if wants(pod.fact):
                found.append(pod)
            if work.ends_step(_WORK_PER_KIND):
                yield
        if work.ends_step(_WORK_PER_KIND):
            yield
    return [pod.fact for pod in heapq.nsmallest(_MOST_COMPARED, found, key=sort_key)]


def _may_reclaim(other: Workload, owner: Fitting, sides: Sides) -> bool:
    """Once the owner had started. Work that is urgent has room of its own coming."""
    if other.urgent or not other.pods or not all(pod.spec.preempts for pod in other.pods):
        return False
    core, pods = owner.core, owner.workload.pods
    with core.transaction.trial():
        core.transaction.charge(as_one(pods))
        claim = core.quota.claim_of(other.pods)
        return sides.share_borrowed(claim, total_charged(pods), claim) > 0


def _needs_room(other: Workload, owner: Fitting, order: EvictionOrdered) -> Search[bool]:
    """Whether it would start without the owner, and not beside it."""
    cycle, rest = owner.cycle, _beside(other, owner)
    yield from owner.placer.prepare_for(other.members)
    if not (yield from would_place(Fitting(cycle, other, Blocking(rest)))):
        return False
    kept = Reservation(order.on_behalf_of, START, order.rooms, tuple(kinds_of(owner.workload.pods)))
    return not (yield from would_place(Fitting(cycle, other, Blocking([*rest, kept]))))


def _could_rotate(
    other: Workload, owner: Fitting, sides: Sides, order: EvictionOrdered
) -> Search[bool]:
    """Whether it could start in that room and with further evictions, going by sizes alone.

    Two queues could each trade their covered work for such room, and reclaim it in turn, for ever.
    So an owner that was itself evicted does not get the benefit of the doubt.
    """
    cycle, pods = owner.cycle, owner.workload.pods
    was_evicted = any(pod.waited_before_ms for pod in owner.workload.members)
    if not was_evicted or all(sides.borrowed(name) >= 0 for name in total_charged(pods)):
        return False
    grid, pod = owner.placer.snapshot.grid, min(other.pods, key=lambda each: each.spec.priority)
    yield from owner.core.victims.start()
    reach = yield from owner.core.victims.of_victims(grid, pod, cycle.budgets)
    fitting = Fitting(cycle, other, Blocking(_beside(other, owner)))
    places = [(fitting.places(each, reach), each.pods) for each in demands_of(owner.placer, other)]
    taken = grid.named(room.node for room in order.rooms)
    return all(each.sum() >= n for each, n in places) and any(
        each[taken].any() for each, _ in places
    )


def _beside(other: Workload, owner: Fitting) -> list[Reservation]:
    """What it must respect, but for the owner's own.

    An owner that gives up its order keeps its hold. If that kept the other out, the victims could
    come back and be evicted again, for ever.
    """
    reservations, workload = Fitting(owner.cycle, other).blocking.reservations, owner.workload
    return [
        each
        for each in reservations
        if each.owner.uid != workload.id or (each.rank and workload.urgent)
    ]
