"""Weighted dominant-resource fairness: how much of its due a queue has. Less goes first."""

from collections.abc import Iterable

from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.queues import Queue


def dominant_share(amounts: Amounts, whole: Amounts) -> float:
    """The largest fraction of any one resource. Those that `whole` lacks are left out."""
    return max((amount / whole[r] for r, amount in amounts.items() if whole.get(r)), default=0.0)


def lightest_guarantees(queues: Iterable[Queue], capacity: Amounts) -> dict[str, float]:
    """For each parent, the smallest weight that a guarantee gives any of its children."""
    lightest: dict[str, float] = {}
    for queue in queues:
        own = (queue.path.rpartition(".")[0], queue.settings)
        for parent, settings in (own, (queue.path, queue.template)):
            if weight := dominant_share(settings.guaranteed, capacity):
                lightest[parent] = min(weight, lightest.get(parent, weight))
    return lightest


def standing(queue: Queue, used: Amounts, capacity: Amounts, lightest: float) -> tuple[int, float]:
    """Queues under their guarantee come first. The rest share in proportion to their guarantees.

    One with no guarantee weighs as much as its `lightest` sibling, so a guarantee never hurts.
    """
    guaranteed = queue.settings.guaranteed
    if guaranteed and (fraction := dominant_share(used, guaranteed)) < 1:
        return 0, fraction
    return 1, dominant_share(used, capacity) / (dominant_share(guaranteed, capacity) or lightest)
