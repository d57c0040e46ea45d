"""What guarantees, fences and offsets allow preemption to do.

Work reclaims only while a guarantee covers it, and only from work that no guarantee covers. So what
has reclaimed room cannot lose it to a reclaim, and nothing is evicted back and forth.
"""

import math
from collections.abc import Collection, Iterable, Sequence

from wakeline.events.facts.nodes import Amounts, is_accelerator
from wakeline.events.facts.queues import Queue
from wakeline.projections.queue_ledger import Ledger
from wakeline.projections.queue_tree import Account
from wakeline.services.common.scheduling.quota.shares import priority_outside

# Kubernetes keeps all priorities above this for its system classes.
_HIGHEST_USER_PRIORITY = 1_000_000_000


def covering(
    ledger: Ledger, queues: Iterable[Queue], amounts: Amounts, *, counted: bool = False
) -> dict[str, list[str]]:
    """The queues that are within their guarantee with these amounts, if not `counted` already.

    Each comes with the resources among these that its guarantee names.
    """
    found = {}
    for queue in queues:
        guaranteed = queue.settings.guaranteed
        if named := [name for name in guaranteed if amounts.get(name)]:
            over = (
                surplus(ledger, queue, name) + (0 if counted else amounts[name]) for name in named
            )
            if max(over) <= 0:
                found[queue.path] = named
    return found


def could_cover(queue: Queue, amounts: Amounts) -> bool:
    """Whether its guarantee names any of these, and would cover them if nothing else ran."""
    guaranteed = queue.settings.guaranteed
    named = [name for name in guaranteed if amounts.get(name)]
    return bool(named) and all(amounts[name] <= guaranteed[name] for name in named)


def has_slack(ledger: Ledger, queues: Iterable[Queue]) -> bool:
    """Whether a guarantee of these queues could cover any more work."""
    return any(surplus(ledger, q, name) < 0 for q in queues for name in q.settings.guaranteed)


class Sides:
    """A preemptor's queues and a victim's, each from its leaf up to where the two meet."""

    def __init__(self, ledger: Ledger, ours: Account, theirs: Account) -> None:
        self._ledger = ledger
        shared = {queue.path for queue in ours.queues} & {queue.path for queue in theirs.queues}
        self.ours = [queue for queue in ours.queues if queue.path not in shared]
        self.theirs = [queue for queue in theirs.queues if queue.path not in shared]
        self._respects_priority = theirs.leaf.settings.respects_priority
        # A victim with a refusal is one whose queue was removed, and that must evict nothing.
        self.closed = bool(
            ours.refusal
            or theirs.refusal
            or theirs.leaf.settings.preemption == "disabled"
            or any(queue.settings.preemption == "fence" for queue in self.ours)
        )

    def outranks(self, priority: int, victim_priority: int) -> bool:
        return not self.closed and self._lead(priority, victim_priority) > 0

    def reclaims_from(self, priority: int, victim_priority: int) -> bool:
        """Whether the file and the priorities allow a reclaim, whatever the queues use."""
        if self.closed or not self.ours:
            return False
        if self._respects_priority:
            return self._lead(priority, victim_priority) >= 0
        return victim_priority <= max(priority, _HIGHEST_USER_PRIORITY)

    def borrowed(self, resource: str) -> float:
        """How much of it the victim's side uses beyond every guarantee on that side."""
        return min((surplus(self._ledger, q, resource) for q in self.theirs), default=math.inf)

    def spare_pods(self, requests: Amounts) -> float:
        """How many such pods the victim's side can lose, and keep each guarantee in something."""
        fewest = math.inf
        for queue in self.theirs:
            named = (name for name in queue.settings.guaranteed if requests.get(name))
            counts = (surplus(self._ledger, queue, name) // requests[name] for name in named)
            fewest = min(fewest, max(counts, default=math.inf))
        return max(fewest, 0)

    def yields_to_priority(self, freed: Amounts, lacking: Collection[str]) -> bool:
        """Priority takes from another queue only what it can spare."""
        contested = [name for name in lacking if freed.get(name)]
        return self.spare_pods(freed) >= 1 and (
            not contested or any(self.borrowed(name) >= freed[name] for name in contested)
        )

    def share_borrowed(self, asked: Amounts, freed: Amounts, lacking: Collection[str]) -> float:
        """How much of a victim a guarantee may reclaim: none up to 0, and all of it from 1."""
        claimed = {n for named in covering(self._ledger, self.ours, asked).values() for n in named}
        contested = [name for name in lacking if freed.get(name)]
        guaranteed = covering(self._ledger, self.theirs, freed, counted=True).values()
        if any(name in named for named in guaranteed for name in contested):
            return 0
        # Guaranteed accelerators that it took along with its claim would be reclaimed in turn.
        for name in (each for each in contested if each not in claimed and is_accelerator(each)):
            owed = (queue for queue in self.theirs if queue.settings.guaranteed.get(name))
            if any(surplus(self._ledger, queue, name) < freed[name] for queue in owed):
                return 0
        return max((self.borrowed(n) / freed[n] for n in contested if n in claimed), default=0)

    def _lead(self, priority: int, victim_priority: int) -> int:
        """An offset can protect a victim, but never lets a pod evict one of higher priority."""
        lead = _priority(priority, self.ours) - _priority(victim_priority, self.theirs)
        return min(lead, priority - victim_priority)


def surplus(ledger: Ledger, queue: Queue, resource: str) -> int:
    """What the queue uses beyond its guarantee. It is negative while some of that is left."""
    used = ledger.tally((queue.path, "", "")).used
    return used.get(resource, 0) - queue.settings.guaranteed.get(resource, 0)


def _priority(priority: int, side: Sequence[Queue]) -> int:
    for queue in side:
        settings = queue.settings
        priority = priority_outside(settings.priority_offset, not settings.priority_fence, priority)
    return priority
