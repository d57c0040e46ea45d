"""Large work that has held room for long has the first call on its queue's guarantee.

Otherwise the queue's later work would keep the guarantee used up, the large work would always
count as borrowing, and every other queue's guarantee could take the room held for it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from wakeline.events.base import Thing
from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.queues import Queue
from wakeline.projections.pods import PodState
from wakeline.projections.queue_tree import Account
from wakeline.services.common.scheduling.gangs.gang import total_charged
from wakeline.services.common.scheduling.quota.reclaim import could_cover
from wakeline.services.common.scheduling.workload import run_time_ms

# Most pods end well before their declared time. Work that only just ends before the guarantee is
# due would keep the large work waiting for all of that time, and much shorter work hardly does.
_TIMES_SHORTER = 4
# Work that has waited this many times its own run is put off no further.
_RUNS_WAITED = 8


class Earmark(NamedTuple):
    rank: tuple[int, int]
    owner: Thing
    account: Account
    # The queue whose guarantee it is.
    queue: Queue
    amounts: Amounts
    run_time_ms: float


class Earmarks:
    """Of those in one leaf queue, only the first counts."""

    def __init__(self, pods: Mapping[str, PodState]) -> None:
        self._pods = pods
        self._by_id: dict[str, Earmark] = {}
        self.first: dict[str, Earmark] = {}
        # By leaf queue: when the guarantee can first cover its earmark.
        self._due_ms: dict[str, int] = {}
        self._now_ms = 0

    def set(self, id: str, earmark: Earmark | None) -> list[Account]:
        """Returns the accounts whose earmarks have changed."""
        before = self._by_id.pop(id, None)
        if earmark:
            self._by_id[id] = earmark
        if earmark == before:
            return []
        in_order = sorted(self._by_id.values(), key=lambda each: (each.rank, each.owner.uid))
        self.first = {each.account.leaf.path: each for each in reversed(in_order)}
        return [each.account for each in (before, earmark) if each]

    def catch_up(self, now_ms: int, due_of: Callable[[Earmark], int]) -> list[Account]:
        """Returns the accounts whose earmarks are due, or are due at another time than before."""
        self._now_ms, before = now_ms, self._due_ms
        due_ms = self._due_ms = {path: due_of(each) for path, each in self.first.items()}
        return [
            each.account
            for at, each in self.first.items()
            if due_ms[at] != before.get(at, 0) or due_ms[at] <= now_ms < before.get(at, 0)
        ]

    def put_off_by(self, account: Account, pods: Sequence[Pod]) -> tuple[Earmark, int] | None:
        """The earmark whose guarantee these would still be using when it is due, and that time.

        Work within a guarantee is never reclaimed, so each long job would put it off by as long.
        """
        from_ms, path = self.too_late_from_ms(account, pods), account.leaf.path
        if from_ms is None or from_ms > self._now_ms:
            return None
        return self.first[path], self._due_ms[path]

    def too_late_from_ms(self, account: Account, pods: Sequence[Pod]) -> int | None:
        """From when they would put an earmark off for too long, if they started.

        A delay no longer than the earmark's own run is allowed at first, or most of the queue would
        stop. That allowance dwindles as the owner waits, or one delay could follow another.
        """
        first, due_ms = self.first.get(account.leaf.path), self._due_ms.get(account.leaf.path, 0)
        if first is None or due_ms <= self._now_ms or first.rank >= self._rank(pods):
            return None
        in_time_ms, asked = due_ms - run_time_ms(pods), total_charged(pods)
        named = first.queue.settings.guaranteed
        is_contested = any(asked.get(name) and first.amounts.get(name) for name in named)
        if not is_contested or math.isinf(in_time_ms) or math.isinf(first.run_time_ms):
            return None
        allowed_ms = (_RUNS_WAITED * (in_time_ms + first.run_time_ms) + first.rank[1]) / (
            _RUNS_WAITED + 1
        )
        return int(max(in_time_ms, allowed_ms)) + 1

    def is_due_before(self, account: Account, time_ms: float) -> bool:
        return self._due_ms.get(account.leaf.path, math.inf) < time_ms

    def longest_passing_ms(self, account: Account) -> float:
        """Work that declares no more than this is covered as if there were no earmark."""
        return (self._due_ms.get(account.leaf.path, 0) - self._now_ms) / _TIMES_SHORTER

    def in_queue(self, path: str) -> Amounts:
        return self.first[path].amounts if path in self.first else {}

    def ahead_of(self, account: Account, pods: Sequence[Pod]) -> Earmark | None:
        first = self.first.get(account.leaf.path)
        if first is None or first.rank >= self._rank(pods):
            return None
        return first if run_time_ms(pods) > self.longest_passing_ms(account) else None

    def passed_by(self, account: Account, pods: Sequence[Pod]) -> Earmark | None:
        """The earmark that does not count for these pods, because they are so short."""
        first = self.first.get(account.leaf.path)
        return first if first and run_time_ms(pods) <= self.longest_passing_ms(account) else None

    def earmark_for(self, owner: Thing, account: Account, pods: Sequence[Pod]) -> Earmark | None:
        amounts = total_charged(pods)
        if (queue := guarantor(account, amounts)) is None:
            return None
        return Earmark(self._rank(pods), owner, account, queue, amounts, run_time_ms(pods))

    def _rank(self, pods: Sequence[Pod]) -> tuple[int, int]:
        return min((-pod.spec.priority, pod.created_ms - self._waited_ms(pod)) for pod in pods)

    def _waited_ms(self, pod: Pod) -> int:
        known = self._pods.get(pod.uid)
        return known.waited_before_ms if known else 0


def guarantor(account: Account, amounts: Amounts) -> Queue | None:
    """The nearest queue whose guarantee names any of these, if that guarantee is large enough."""
    for queue in account.queues:
        if any(amounts.get(name) for name in queue.settings.guaranteed):
            return queue if could_cover(queue, amounts) else None
    return None


def with_earmark(used: Amounts, earmarked: Amounts, times: int) -> Amounts:
    return used | {name: used.get(name, 0) + times * n for name, n in earmarked.items()}
