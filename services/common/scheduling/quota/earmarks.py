"""Large work that has held room for long has the first call on its queue's guarantee.

Otherwise the queue's later work would keep the guarantee used up, the large work would always
count as borrowing, and every other queue's guarantee could take the room held for it.
"""

from collections.abc import Sequence
from typing import NamedTuple

from wakeline.events.base import Thing
from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import Pod
from wakeline.projections.queue_tree import Account
from wakeline.services.common.scheduling.gangs.gang import total_charged


class Earmark(NamedTuple):
    rank: tuple[int, int]
    owner: Thing
    account: Account
    amounts: Amounts


class Earmarks:
    """Of those in one leaf queue, only the first counts."""

    def __init__(self) -> None:
        self._by_id: dict[str, Earmark] = {}
        self._first: dict[str, Earmark] = {}

    def set(self, id: str, earmark: Earmark | None) -> list[Account]:
        """Returns the accounts whose earmarks have changed."""
        before = self._by_id.pop(id, None)
        if earmark:
            self._by_id[id] = earmark
        if earmark == before:
            return []
        in_order = sorted(self._by_id.values(), key=lambda each: (each.rank, each.owner.uid))
        self._first = {each.account.leaf.path: each for each in reversed(in_order)}
        return [each.account for each in (before, earmark) if each]

    def in_queue(self, path: str) -> Amounts:
        return self._first[path].amounts if path in self._first else {}

    def ahead_of(self, account: Account, pods: Sequence[Pod]) -> Earmark | None:
        first = self._first.get(account.leaf.path)
        return first if first and first.rank < _rank(pods) else None


def earmark_for(owner: Thing, account: Account, pods: Sequence[Pod]) -> Earmark | None:
    """None unless the nearest guarantee that names what they ask for is large enough for them."""
    amounts = total_charged(pods)
    for queue in account.queues:
        if named := [(n, most) for n, most in queue.settings.guaranteed.items() if amounts.get(n)]:
            suffices = all(amounts[name] <= most for name, most in named)
            return Earmark(_rank(pods), owner, account, amounts) if suffices else None
    return None


def with_earmark(used: Amounts, earmarked: Amounts, times: int) -> Amounts:
    return used | {name: used.get(name, 0) + times * n for name, n in earmarked.items()}


def _rank(pods: Sequence[Pod]) -> tuple[int, int]:
    return min((-pod.spec.priority, pod.created_ms) for pod in pods)
