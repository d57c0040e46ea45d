"""Large work that has held room for long has the first call on its queue's guarantee.

Otherwise the queue's later work would keep the guarantee used up, the large work would always
count as borrowing, and every other queue's guarantee could take the room held for it.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import Pod
from wakeline.projections.queue_tree import Account
from wakeline.services.common.scheduling.gangs.gang import total_requests


class Earmark(NamedTuple):
    rank: tuple[int, int]
    key: Hashable
    account: Account
    amounts: Amounts


class Earmarks:
    """Of those in one leaf queue, only the first counts."""

    def __init__(self) -> None:
        self._by_key: dict[Hashable, Earmark] = {}
        self._first: dict[str, Earmark] = {}

    def set(self, key: Hashable, account: Account | None, pods: Sequence[Pod]) -> list[Account]:
        """With no account it ends. Returns the accounts whose earmarks have changed."""
        before, amounts = self._by_key.pop(key, None), total_requests(pods)
        if account and _could_cover(account, amounts):
            self._by_key[key] = Earmark(_rank(pods), key, account, amounts)
        if (after := self._by_key.get(key)) == before:
            return []
        last_first = sorted(self._by_key.values(), key=lambda each: each[:2], reverse=True)
        self._first = {each.account.leaf.path: each for each in last_first}
        return [each.account for each in (before, after) if each]

    def in_queue(self, path: str) -> Amounts:
        return self._first[path].amounts if path in self._first else {}

    def ahead_of(self, account: Account, pods: Sequence[Pod]) -> Earmark | None:
        first = self._first.get(account.leaf.path)
        return first if first and first.rank < _rank(pods) else None


def with_earmark(used: Amounts, earmarked: Amounts, times: int) -> Amounts:
    return used | {name: used.get(name, 0) + times * n for name, n in earmarked.items()}


def _rank(pods: Sequence[Pod]) -> tuple[int, int]:
    return min((-pod.spec.priority, pod.created_ms) for pod in pods)


def _could_cover(account: Account, amounts: Amounts) -> bool:
    """Whether the nearest guarantee that names any of these is large enough for them."""
    for queue in account.queues:
        if named := [(n, most) for n, most in queue.settings.guaranteed.items() if amounts.get(n)]:
            return all(amounts[name] <= most for name, most in named)
    return False
