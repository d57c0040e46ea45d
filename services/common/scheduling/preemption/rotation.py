"""Keeps priorities and guarantees from evicting in a circle.

A large job evicts covered work of its queue by priority, and so borrows. Another queue reclaims the
room, and its own large job does the same. The first queue then reclaims, and it all begins again.
"""

from wakeline.events.facts.evictions import FOR_PRIORITY
from wakeline.events.facts.queues import Queue
from wakeline.services.common.scheduling.gangs.gang import total_charged
from wakeline.services.common.scheduling.preemption.victims import Victims
from wakeline.services.common.scheduling.quota.reclaim import covering, surplus

_PODS_PER_WORK = 50


def would_rotate(policy: Victims) -> bool:
    """Whether evicted work would trade its queue's covered work for room that others may reclaim.

    The plan's victims are removed, and have their reasons.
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
        if emptied and queue.path in losing and _is_claimed(policy, queue, emptied):
            return True
    return False


def _is_claimed(policy: Victims, queue: Queue, resources: set[str]) -> bool:
    """Whether a pod waits outside this queue that its guarantee would let reclaim one of these."""
    core, pending = policy.fitting.core, policy.fitting.cycle.state.cluster.pending
    quota = core.quota
    ours = quota.account_of(policy.fitting.workload.pods[0])
    core.work.spent += len(pending) / _PODS_PER_WORK
    waiting = (pod.fact for pod in pending.values() if not pod.held_at)
    for (account, _), pod in {(quota.account_of(p), id(p.spec)): p for p in waiting}.items():
        sides, spec = quota.sides(account, ours), pod.spec
        is_outside = any(each.path == queue.path for each in sides.theirs)
        if is_outside and spec.preempts and sides.reclaims_from(spec.priority, policy.priority):
            claimed = covering(quota.ledger, sides.ours, spec.charged).values()
            if any(resources.intersection(names) for names in claimed):
                core.spared_for.add(pod.uid)
                return True
    return False
