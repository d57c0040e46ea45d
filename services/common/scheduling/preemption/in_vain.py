"""Keeps a borrower from evicting for room that waiting work would then reclaim from it.

Such work could not take the victims, or it would have. So they would be lost for nothing, and the
borrower would start only to be evicted.
"""

import heapq
import itertools
from collections.abc import Hashable

from wakeline.events.base import Thing
from wakeline.events.facts.evictions import FOR_PRIORITY
from wakeline.events.position import START
from wakeline.events.types.evictions import EvictionOrdered
from wakeline.projections.membership import gang_id_of
from wakeline.projections.pods import PodState
from wakeline.services.common.scheduling.blocking import Blocking, Reservation
from wakeline.services.common.scheduling.fitting import Fitting
from wakeline.services.common.scheduling.gangs.gang import as_one, total_charged
from wakeline.services.common.scheduling.nodes.pod_info import kinds_of
from wakeline.services.common.scheduling.placement import would_place
from wakeline.services.common.scheduling.pre_enqueue import workload_of
from wakeline.services.common.scheduling.preemption.victims import Victims
from wakeline.services.common.scheduling.quota.reclaim import Sides, covering, has_slack, surplus
from wakeline.services.common.scheduling.work import Search
from wakeline.services.common.scheduling.workload import Workload, sort_key

_PODS_AT_ONCE = 1000
_PODS_PER_WORK = 50
_MOST_COMPARED = 16


def reclaimer_of(fitting: Fitting, order: EvictionOrdered) -> Search[Thing | None]:
    """Waiting work that needs the room of this order, and could reclaim it from its owner."""
    core, pods, found = fitting.core, fitting.workload.pods, None
    leaf = core.quota.account_of(pods[0]).leaf
    if not core.quota.reclaims or covering(core.quota.ledger, [leaf], total_charged(pods)):
        return None
    checkpoint = core.transaction.checkpoint()
    leaving = [*(victim.uid for victim in order.victims), *order.awaited]
    yield from core.transaction.remove_many(leaving, core.work)
    claims = yield from _claims_against(fitting)
    for pod, sides, _ in heapq.nsmallest(
        _MOST_COMPARED, claims, key=lambda each: sort_key(each[0])
    ):
        other = workload_of(fitting.cycle, pod.fact.uid)
        if (
            other
            and _may_reclaim(other, fitting, sides)
            and (yield from _needs_room(other, fitting, order))
        ):
            core.spared_for.add(pod.fact.uid)
            found = other.thing
            break
    yield from core.transaction.unwind(checkpoint, core.work)
    return found


def would_rotate(policy: Victims) -> Search[bool]:
    """Whether evicted work would trade its queue's covered work for room that others may reclaim.

    Two queues could do that in turn for ever, so here any claim counts, even one that is not known
    to need that room. The plan's victims are removed, and have their reasons.
    """
    fitting, quota = policy.fitting, policy.fitting.core.quota
    workload, pods = fitting.workload, fitting.cycle.state.cluster.pods
    if not any(pod.waited_before_ms for pod in workload.members):
        return False
    outranked = (pods[uid].fact for uid in policy.victims() if policy.reasons[uid] == FOR_PRIORITY)
    losing = {queue.path for pod in outranked for queue in quota.account_of(pod).queues}
    asked = total_charged(workload.pods)
    for queue in quota.account_of(workload.pods[0]).queues:
        if covering(quota.ledger, [queue], asked):
            return False
        named = (name for name in queue.settings.guaranteed if asked.get(name))
        emptied = {name for name in named if surplus(quota.ledger, queue, name) < 0}
        if emptied and queue.path in losing:
            for pod, sides, claimed in (yield from _claims_against(fitting)):
                if emptied & claimed and any(each.path == queue.path for each in sides.theirs):
                    fitting.core.spared_for.add(pod.fact.uid)
                    return True
    return False


def _claims_against(fitting: Fitting) -> Search[list[tuple[PodState, Sides, set[str]]]]:
    """The first waiting pod of each kind that a guarantee covers, with the resources it names."""
    quota, pods, work = fitting.core.quota, fitting.workload.pods, fitting.core.work
    pending = iter(fitting.cycle.state.cluster.pending.values())
    first: dict[Hashable, PodState] = {}
    while some := list(itertools.islice(pending, _PODS_AT_ONCE)):
        for pod in some:
            fact = pod.fact
            if fact.spec.managed and fact.spec.preempts and not pod.held_at:
                key = (quota.account_of(fact), id(fact.spec), gang_id_of(fact))
                if (known := first.setdefault(key, pod)) is not pod:
                    first[key] = min(known, pod, key=sort_key)
        if work.ends_step(len(some) / _PODS_PER_WORK):
            yield
    ours, priority = quota.account_of(pods[0]), max(pod.spec.priority for pod in pods)
    found = []
    for pod in first.values():
        account, spec = quota.account_of(pod.fact), pod.fact.spec
        sides = quota.sides(account, ours)
        if has_slack(quota.ledger, sides.ours) and sides.reclaims_from(spec.priority, priority):
            named = covering(quota.ledger, sides.ours, spec.charged).values()
            found += [(pod, sides, set().union(*named))] if named else []
        if work.ends_step(0.1):
            yield
    return found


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
    cycle, thing = owner.cycle, order.on_behalf_of
    rest = [each for each in Fitting(cycle, other).blocking.reservations if each.owner != thing]
    yield from owner.placer.prepare_for(other.members)
    if not (yield from would_place(Fitting(cycle, other, Blocking(rest)))):
        return False
    kept = Reservation(thing, START, order.rooms, tuple(kinds_of(owner.workload.pods)))
    return not (yield from would_place(Fitting(cycle, other, Blocking([*rest, kept]))))
