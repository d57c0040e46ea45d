"""Who goes next: at each level of the tree the queue most in need, then one of its applications."""

import heapq
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from wakeline.events.facts.pods import Pod
from wakeline.events.facts.queues import Queue
from wakeline.projections.queue_ledger import Ledger
from wakeline.projections.queue_tree import Account
from wakeline.services.common.scheduling.policy import Contender, Turns
from wakeline.services.common.scheduling.queues.shares import dominant_share, standing


@dataclass(slots=True, eq=False)
class _Branch:
    """A queue, or one `application` of a fair queue, with all that waits under it."""

    queue: Queue
    parent: "_Branch | None"
    depth: int
    application: str | None = None
    # Entries are (rank, ticket, priority, order, branch or contender). A branch that has moved
    # leaves its old entry behind, which is known by its ticket.
    heap: list[tuple[Any, int, int, Any, Any]] = field(default_factory=list)
    ticket: int = -1

    def top(self) -> tuple[Any, int, int, Any, Any] | None:
        while self.heap:
            _, ticket, _, _, entry = self.heap[0]
            if not isinstance(entry, _Branch) or entry.ticket == ticket:
                return self.heap[0]
            heapq.heappop(self.heap)
        return None


def priority_outside(queue: Queue, priority: int) -> int:
    """What a priority inside a queue is worth among that queue's siblings."""
    return queue.settings.priority_offset + (0 if queue.settings.priority_fence else priority)


class FairTurns(Turns):
    """Each turn ranks again only the branches that were pushed to or popped from."""

    def __init__(
        self,
        ledger: Ledger,
        account_of: Callable[[Pod], Account],
        started_ms: Callable[[Pod], int],
        lightest: Mapping[str, float],
    ) -> None:
        super().__init__()
        self._ledger = ledger
        self._account_of = account_of
        self._started_ms = started_ms
        self._lightest = lightest
        self._branches: dict[tuple[str, str | None], _Branch] = {}
        self._root: _Branch | None = None
        self._moved: dict[_Branch, None] = {}
        self._tickets = itertools.count()

    def push(self, contender: Contender) -> None:
        pod, order = contender.head, contender.order
        account = self._account_of(pod)
        if account.refusal:
            # Its queue may be a parent or no queue at all, and it takes nothing from the others.
            super().push(contender)
            return
        branch = self._branch(account.queues)
        settings, priority = account.leaf.settings, -order[0]
        rank: object = order
        if settings.fair:
            branch = self._child(branch, account.leaf, pod.application)
        elif settings.priority_first:
            rank = (order[0], self._started_ms(pod), order)
        else:
            rank = (self._started_ms(pod), order)
        heapq.heappush(branch.heap, (rank, next(self._tickets), priority, order, contender))
        self._mark(branch)

    def pop(self) -> Contender | None:
        for moved in sorted(self._moved, key=lambda each: -each.depth):
            self._rank(moved)
        self._moved.clear()
        branch = self._root
        while branch and (top := branch.top()):
            if not isinstance(top[4], _Branch):
                contender: Contender = heapq.heappop(branch.heap)[4]
                self._mark(branch)
                return contender
            branch = top[4]
        return super().pop()

    def _branch(self, queues: tuple[Queue, ...]) -> _Branch:
        if known := self._branches.get((queues[0].path, None)):
            return known
        if len(queues) > 1:
            return self._child(self._branch(queues[1:]), queues[0], None)
        self._root = self._branches[queues[0].path, None] = _Branch(queues[0], None, 0)
        return self._root

    def _child(self, parent: _Branch, queue: Queue, application: str | None) -> _Branch:
        key = (queue.path, application)
        if key not in self._branches:
            self._branches[key] = _Branch(queue, parent, parent.depth + 1, application)
        return self._branches[key]

    def _mark(self, branch: _Branch) -> None:
        while branch.parent and branch not in self._moved:
            self._moved[branch] = None
            branch = branch.parent

    def _rank(self, branch: _Branch) -> None:
        top, parent = branch.top(), branch.parent
        branch.ticket = next(self._tickets)
        if top is None or parent is None:
            return
        _, _, priority, order, _ = top
        ledger, queue = self._ledger, branch.queue
        if branch.application is None:
            priority = priority_outside(queue, priority)
            used = ledger.tally((queue.path, "", "")).used
            lightest = self._lightest.get(parent.queue.path, 1.0)
            share = standing(queue, used, ledger.capacity, lightest)
        else:
            used = ledger.by_application.get((queue.path, branch.application), {})
            share = (1, dominant_share(used, ledger.capacity))
        first = (-priority, share) if parent.queue.settings.priority_first else (share, -priority)
        heapq.heappush(parent.heap, ((first, order[1:]), branch.ticket, priority, order, branch))
