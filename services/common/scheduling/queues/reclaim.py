"""What guarantees, fences and offsets allow preemption to do.

A queue reclaims only up to its guarantee, and loses pods only down to it, so two queues can never
take the same room from each other in turn.
"""

from collections.abc import Sequence

from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.queues import Queue
from wakeline.projections.queue_ledger import Ledger
from wakeline.projections.queue_tree import Account
from wakeline.services.common.scheduling.queues.turns import priority_outside


def is_owed(ledger: Ledger, queues: Sequence[Queue], asked: Amounts) -> bool:
    """Whether the nearest guarantee, from the leaf up, covers what is asked on top of its use."""
    for queue in queues:
        guaranteed, used = queue.settings.guaranteed, ledger.tally((queue.path, "", "")).used
        if wanted := [resource for resource in guaranteed if asked.get(resource)]:
            return all(used.get(r, 0) + asked[r] <= guaranteed[r] for r in wanted)
    return False


def may_take(
    ledger: Ledger, victim: Pod, theirs: Account, pod: Pod, ours: Account, *, reclaiming: bool
) -> bool:
    if theirs.leaf.settings.preemption == "disabled" or theirs.refusal:
        # The second is a pod whose queue was removed, and that must evict nothing.
        return False
    shared = {queue.path for queue in ours.queues} & {queue.path for queue in theirs.queues}
    our_side = [queue for queue in ours.queues if queue.path not in shared]
    their_side = [queue for queue in theirs.queues if queue.path not in shared]
    if not our_side:
        return not reclaiming
    if any(queue.settings.preemption == "fence" for queue in our_side):
        return False
    lead = _priority(pod, our_side) - _priority(victim, their_side)
    if lead < (0 if reclaiming else 1):
        return False
    if reclaiming and not _side_is_owed(ledger, our_side, pod.spec.requests):
        return False
    return all(_can_spare(ledger, queue, victim.spec.requests) for queue in their_side)


def _side_is_owed(ledger: Ledger, side: Sequence[Queue], asked: Amounts) -> bool:
    """A parent that is at its guarantee cannot grow at its siblings' cost for one child's sake."""
    promised = [queue for queue in side if any(map(asked.get, queue.settings.guaranteed))]
    return bool(promised) and all(is_owed(ledger, (queue,), asked) for queue in promised)


def _can_spare(ledger: Ledger, queue: Queue, requests: Amounts) -> bool:
    guaranteed, used = queue.settings.guaranteed, ledger.tally((queue.path, "", "")).used
    freed = [resource for resource in guaranteed if requests.get(resource)]
    return not freed or any(used.get(r, 0) - requests[r] >= guaranteed[r] for r in freed)


def _priority(pod: Pod, side: Sequence[Queue]) -> int:
    priority = pod.spec.priority
    for queue in side:
        priority = priority_outside(queue, priority)
    return priority
