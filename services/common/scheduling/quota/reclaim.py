"""What guarantees, fences and offsets allow preemption to do.

A queue reclaims only up to its guarantee, and loses pods only down to it, so two queues can never
take the same room from each other in turn.
"""

import math
from collections.abc import Sequence

from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.queues import Queue
from wakeline.projections.queue_ledger import Ledger
from wakeline.projections.queue_tree import Account
from wakeline.services.common.scheduling.quota.shares import priority_outside


def is_owed(ledger: Ledger, queues: Sequence[Queue], asked: Amounts) -> bool:
    """Whether the nearest guarantee, from the leaf up, covers what is asked on top of its use."""
    for queue in queues:
        guaranteed, used = queue.settings.guaranteed, ledger.tally((queue.path, "", "")).used
        if wanted := [resource for resource in guaranteed if asked.get(resource)]:
            return all(used.get(r, 0) + asked[r] <= guaranteed[r] for r in wanted)
    return False


def spare_pods(ledger: Ledger, queues: Sequence[Queue], requests: Amounts) -> float:
    """How many pods with these requests the queues can lose, and still keep their guarantees."""
    fewest = math.inf
    for queue in queues:
        guaranteed, used = queue.settings.guaranteed, ledger.tally((queue.path, "", "")).used
        counts = (
            (used.get(r, 0) - due) // requests[r]
            for r, due in guaranteed.items()
            if requests.get(r)
        )
        fewest = min(fewest, max(counts, default=math.inf))
    return max(fewest, 0)


class Sides:
    """A preemptor's queues and a victim's, each from its leaf up to where the two meet."""

    def __init__(self, ours: Account, theirs: Account) -> None:
        shared = {queue.path for queue in ours.queues} & {queue.path for queue in theirs.queues}
        self.ours = [queue for queue in ours.queues if queue.path not in shared]
        self.theirs = [queue for queue in theirs.queues if queue.path not in shared]
        # A victim with a refusal is one whose queue was removed, and that must evict nothing.
        self._closed = bool(
            ours.refusal
            or theirs.refusal
            or theirs.leaf.settings.preemption == "disabled"
            or any(queue.settings.preemption == "fence" for queue in self.ours)
        )

    def outranks(self, priority: int, victim_priority: int, *, reclaiming: bool) -> bool:
        """Whether the queue file lets the one evict the other, whatever the queues use."""
        if self._closed or (reclaiming and not self.ours):
            return False
        lead = _priority(priority, self.ours) - _priority(victim_priority, self.theirs)
        least = min(lead, priority - victim_priority)
        return least >= 0 if reclaiming else least > 0

    def is_owed(self, ledger: Ledger, asked: Amounts) -> bool:
        """A parent at its guarantee cannot grow at its siblings' cost for one child's sake."""
        promised = [queue for queue in self.ours if any(map(asked.get, queue.settings.guaranteed))]
        return bool(promised) and all(is_owed(ledger, (queue,), asked) for queue in promised)


def _priority(priority: int, side: Sequence[Queue]) -> int:
    for queue in side:
        settings = queue.settings
        priority = priority_outside(settings.priority_offset, not settings.priority_fence, priority)
    return priority
