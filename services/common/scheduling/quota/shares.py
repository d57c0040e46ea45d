"""Weighted dominant-resource fairness: how much of its due a queue has. Less goes first."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.queues import Queue

# `max`, or `np.maximum` to work out the shares of many queues at once.
Larger = Callable[[Any, Any], Any]


def priority_outside(offset: Any, unfenced: Any, priority: Any) -> Any:
    """What a priority inside a queue is worth among that queue's siblings. Arrays will do too."""
    return offset + priority * unfenced


def dominant_share(amounts: Mapping[str, Any], whole: Amounts, larger: Larger = max) -> Any:
    """The largest fraction of any one resource. Those that `whole` lacks are left out."""
    largest = 0.0
    for resource, amount in amounts.items():
        if total := whole.get(resource):
            largest = larger(largest, amount / float(total))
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


def share_of_guarantee(used: Amounts, guaranteed: Amounts) -> float | None:
    """None unless the queue is under its guarantee. Such queues come before all others."""
    return share if guaranteed and (share := dominant_share(used, guaranteed)) < 1 else None


def weighted_share(
    used: Mapping[str, Any],
    guaranteed: Mapping[str, Any],
    capacity: Amounts,
    lightest: Any,
    larger: Larger = max,
) -> Any:
    """Queues share what is left in proportion to their guarantees.

    One with no guarantee weighs as much as its `lightest` sibling, so a guarantee never hurts.
    """
    weight = dominant_share(guaranteed, capacity, larger)
    return dominant_share(used, capacity, larger) / (weight + (weight == 0) * lightest)
