"""Weighted dominant-resource fairness: how much of its due a queue has. Less goes first."""

from collections.abc import Hashable, Iterable
from typing import Any

from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.queues import Queue


def priority_outside(offset: Any, unfenced: Any, priority: Any) -> Any:
    """What a priority inside a queue is worth among that queue's siblings. Arrays will do too."""
    return offset + priority * unfenced


def dominant_share(amounts: Amounts, whole: Amounts) -> float:
    """The largest fraction of any one resource. Those that `whole` lacks are left out."""
    largest = 0.0
    for resource, amount in amounts.items():
        if (total := whole.get(resource)) and amount > largest * total:
            largest = amount / total
    return largest


def guarantees_under(queues: Iterable[Queue]) -> dict[str, list[Amounts]]:
    """For each parent, the different guarantees that its children have or would have."""
    found: dict[str, dict[Hashable, Amounts]] = {}
    for queue in queues:
        own = (queue.path.rpartition(".")[0], queue.settings)
        for parent, settings in (own, (queue.path, queue.template)):
            if guaranteed := settings.guaranteed:
                found.setdefault(parent, {})[tuple(guaranteed.items())] = guaranteed
    return {parent: list(each.values()) for parent, each in found.items()}


def lightest(guarantees: Iterable[Amounts], capacity: Amounts) -> float:
    """The smallest weight that any of these gives."""
    return min(filter(None, (dominant_share(each, capacity) for each in guarantees)), default=1.0)


def standing(queue: Queue, used: Amounts, capacity: Amounts, lightest: float) -> tuple[int, float]:
    """Queues under their guarantee come first. The rest share in proportion to their guarantees.

    One with no guarantee weighs as much as its `lightest` sibling, so a guarantee never hurts.
    """
    guaranteed = queue.settings.guaranteed
    if guaranteed and (fraction := dominant_share(used, guaranteed)) < 1:
        return 0, fraction
    return 1, dominant_share(used, capacity) / (dominant_share(guaranteed, capacity) or lightest)
