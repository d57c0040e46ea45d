"""Who goes next: at each level of the tree the queue most in need, then one of its applications.

Active classes are kept in heaps. The best of many unschedulable ones is found in arrays instead,
by the same ranks.
"""

import heapq
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.queues import Queue
from wakeline.projections.membership import counted_application
from wakeline.services.common.scheduling.columns import Columns
from wakeline.services.common.scheduling.nodes.grid import Integers
from wakeline.services.common.scheduling.pending.pod_class import PodClass
from wakeline.services.common.scheduling.quota.earmarks import with_earmark
from wakeline.services.common.scheduling.quota.quota import Quota
from wakeline.services.common.scheduling.quota.shares import (
    guarantees_under,
    lightest,
    priority_outside,
    share_of_guarantee,
    weighted_share,
)

# A class's rank in its branch, by the names of the table's columns. Lower goes first.
RANK = ("lead", "started", "negated priority", "created", "observed")
_FIELDS = ("offset", "unfenced", "priority first", "tier", "share")
# In a fair queue, bumped work waits as an application that uses nothing.
_BUMPED = "(bumped)"


@dataclass(slots=True, eq=False)
class _Branch:
    """A queue, or one `application` of a fair queue, with all that waits under it."""

    queue: Queue
    parent: "_Branch | None"
    application: str = ""
    depth: int = 0
    row: int = 0
    # How many branches and classes hang from it.
    children: int = 0
    # Of (rank, ticket, branch or class). One that has moved leaves its old entry behind.
    heap: list[tuple[tuple[Any, ...], int, Any]] = field(default_factory=list)
    ticket: int = 0

    def push(self, rank: tuple[Any, ...], child: Any, ticket: int) -> None:
        if len(self.heap) > 2 * self.children + 32:
            self.heap = [entry for entry in self.heap if entry[1] == entry[2].ticket]
            heapq.heapify(self.heap)
        child.ticket, heap, entry = ticket, self.heap, (rank, ticket, child)
        if len(heap) > 2 and heap[0][2] is child and entry < heap[1] and entry < heap[2]:
            # In a burst, one class has turn after turn.
            heap[0] = entry
        else:
            heapq.heappush(heap, entry)

    def top(self) -> tuple[tuple[Any, ...], int, Any] | None:
        heap = self.heap
        while heap and heap[0][1] != heap[0][2].ticket:
            heapq.heappop(heap)
        return heap[0] if heap else None


def _rank_among_siblings(fields: Sequence[Any], best: Sequence[Any]) -> tuple[Any, ...]:
    """For one branch or for arrays of them, from the rank of the best that waits under it."""
    offset, unfenced, priority_first, tier, share = fields
    negated = -priority_outside(offset, unfenced, -best[-3])
    return (negated * priority_first, tier, share, negated, best[-2], best[-1])


class Turns:
    def __init__(self, quota: Quota) -> None:
        self._quota = quota
        # Urgent classes, and those that no queue holds, go first and by their own rank alone.
        self._unqueued = _Branch(Queue(""), None)
        self._root: _Branch | None = None
        self._branches: dict[tuple[str, str], _Branch] = {}
        self._columns = Columns(parent=np.intp, depth=np.intp)
        self._columns.add()
        self._moved: dict[_Branch, None] = {}
        self._tickets = itertools.count(1)
        self._capacity: Amounts = {}
        self._guarantees = guarantees_under(quota.tree.configured.values())
        self._lightest: dict[str, float] = {}

    def push(self, pods: PodClass) -> None:
        """Give it a turn, in place of any that it has."""
        negated, created, observed, _ = pods.entries[0][0]
        branch, lead, started = self._unqueued, 0 if pods.urgent else 1, 0
        if self._quota.file and not pods.urgent:
            pod = pods.head
            if not (account := self._quota.account_of(pod)).refusal:
                settings = account.leaf.settings
                bumped, application = pods.entries[0][1].bumped_ms, ""
                if settings.fair:
                    application = _BUMPED if bumped else counted_application(pod)
                branch = self._branch(account.queues, application)
                lead = negated if settings.fair or settings.priority_first else 0
                started = 0 if settings.fair else -bumped or self._quota.started_ms(pod)
        if pods.branch is not branch:
            branch.children += 1
            self.forget(pods)
            pods.branch = branch
        pods.rank = (lead, started, negated, created, observed)
        branch.push(pods.rank, pods, next(self._tickets))
        if branch.parent:
            self._mark(branch)

    def forget(self, pods: PodClass) -> None:
        branch, pods.branch, pods.ticket = pods.branch, None, 0
        while branch:
            self._mark(branch)
            branch.children -= 1
            if branch.children or branch.parent is None:
                return
            del self._branches[branch.queue.path, branch.application]
            self._moved.pop(branch, None)
            self._columns.remove(branch.row)
            branch.ticket, branch = 0, branch.parent

    def pop(self) -> PodClass | None:
        top = self._unqueued.top()
        if top is None and self._root:
            self._catch_up()
            for moved in sorted(self._moved, key=lambda each: -each.depth):
                self._rank(moved)
            self._moved.clear()
            top = self._root.top()
            while top and isinstance(top[2], _Branch):
                top = top[2].top()
        if top is None:
            return None
        pods: PodClass = top[2]
        self.take(pods)
        return pods

    def take(self, pods: PodClass) -> None:
        """It uses up its turn."""
        pods.ticket = 0
        if pods.branch.parent:
            self._mark(pods.branch)

    def first_of(self, classes: Sequence[PodClass]) -> PodClass:
        """Which of these active classes would go first."""
        ranks = np.array([(*pods.rank, pods.branch.row) for pods in classes])
        table = dict(zip((*RANK, "branch"), ranks.T, strict=True))
        return classes[self.best(table, np.arange(len(classes)), RANK)]

    def best(
        self, table: Columns | dict[str, Integers], rows: Integers, deciding: Sequence[str]
    ) -> int:
        """Which of these rows would go first. The table has each class's rank and `branch` row."""
        if len(rows) == 1:
            return int(rows[0])
        keys = [table[name] for name in deciding]
        unqueued = rows[table["branch"].take(rows) == 0] if self._root else rows
        if len(unqueued):
            return int(_winners(unqueued, None, keys)[0])
        self._catch_up()
        columns = self._columns
        rows = _winners(rows, table["branch"], keys)
        # For each branch with a candidate under it: that candidate, and the end of its rank.
        at, best = table["branch"][rows], [table[name][rows] for name in RANK[-3:]]
        for depth in range(int(columns["depth"][at].max()), 0, -1):
            if len(rows) == 1:
                break
            level = np.flatnonzero(columns["depth"][at] == depth)
            rank = _rank_among_siblings([columns[name][at] for name in _FIELDS], best)
            parents = columns["parent"][at]
            won = _winners(level, parents, rank)
            best[0][won], at[won] = rank[-3][won], parents[won]
            left = columns["depth"][at] < depth
            rows, at, best = rows[left], at[left], [each[left] for each in best]
        return int(rows[0])

    def _branch(self, queues: tuple[Queue, ...], application: str) -> _Branch:
        queue = queues[0]
        if known := self._branches.get((queue.path, application)):
            return known
        above = queues if application else queues[1:]
        parent = self._branch(above, "") if above else None
        branch = _Branch(queue, parent, application, row=self._columns.add())
        self._branches[queue.path, application] = branch
        self._columns["lightest child"][branch.row] = self._lightest.get(queue.path, 1.0)
        if parent is None:
            self._root = branch
            return branch
        parent.children += 1
        branch.depth, own = parent.depth + 1, queue.settings
        values = {
            "parent": parent.row,
            "depth": branch.depth,
            "offset": 0 if application else own.priority_offset,
            "unfenced": bool(application) or not own.priority_fence,
            "priority first": parent.queue.settings.priority_first,
        }
        for name, value in values.items():
            self._columns[name][branch.row] = value
        self._weigh(branch)
        return branch

    def _mark(self, branch: _Branch) -> None:
        while branch.parent and branch not in self._moved:
            self._moved[branch] = None
            branch = branch.parent

    def _catch_up(self) -> None:
        """Work out again the shares of the branches whose use has changed."""
        quota, keys = self._quota, dict[tuple[str, str], None]()
        if self._capacity != quota.ledger.capacity:
            self._weigh_all()
        for account, application in quota.moved:
            keys[account.leaf.path, application] = None
            for queue in account.queues:
                keys[queue.path, ""] = None
        quota.moved.clear()
        for key in keys:
            if (branch := self._branches.get(key)) and branch.parent:
                self._weigh(branch)
                if branch.ticket:
                    self._mark(branch)

    def _weigh(self, branch: _Branch) -> None:
        ledger, columns, path = self._quota.ledger, self._columns, branch.queue.path
        assert branch.parent
        if branch.application:
            used, guaranteed = ledger.by_application.get((path, branch.application), {}), {}
        else:
            used, guaranteed = ledger.tally((path, "", "")).used, branch.queue.settings.guaranteed
        earmarked = {} if branch.application else self._quota.earmarks.in_queue(path)
        tier, share = 0, share_of_guarantee(with_earmark(used, earmarked, 1), guaranteed)
        # Counted twice here, it leaves the others some way over their guarantees. Otherwise each
        # of their pods that ends would entitle them to the room that is held.
        used = with_earmark(used, earmarked, 2)
        for name in self._capacity:
            columns[f"used {name}"][branch.row] = used.get(name, 0)
            columns[f"guaranteed {name}"][branch.row] = guaranteed.get(name, 0)
        if share is None:
            weight = columns["lightest child"].item(branch.parent.row)
            tier, share = 1, weighted_share(used, guaranteed, self._capacity, weight)
        columns["tier"][branch.row], columns["share"][branch.row] = tier, share

    def _weigh_all(self) -> None:
        """The size of the cluster has changed, and every share with it."""
        columns, known = self._columns, self._capacity.keys()
        capacity = self._capacity = dict(self._quota.ledger.capacity)
        self._lightest = {path: lightest(each, capacity) for path, each in self._guarantees.items()}
        for path, weight in self._lightest.items():
            if parent := self._branches.get((path, "")):
                columns["lightest child"][parent.row] = weight
        for branch in self._branches.values() if capacity.keys() - known else ():
            if branch.parent:
                self._weigh(branch)
        rows = np.flatnonzero(columns["tier"])
        used = {name: columns[f"used {name}"][rows] for name in capacity}
        guaranteed = {name: columns[f"guaranteed {name}"][rows] for name in capacity}
        weights = columns["lightest child"][columns["parent"][rows]]
        columns["share"][rows] = weighted_share(used, guaranteed, capacity, weights, np.maximum)
        ranked = [self._root] if self._root else []
        for branch in ranked:
            self._mark(branch)
            ranked += (c for _, t, c in branch.heap if t == c.ticket and isinstance(c, _Branch))

    def _rank(self, branch: _Branch) -> None:
        branch.ticket = 0
        if (top := branch.top()) and branch.parent:
            fields = [self._columns[name].item(branch.row) for name in _FIELDS]
            branch.parent.push(_rank_among_siblings(fields, top[0]), branch, next(self._tickets))


def _winners(rows: Integers, groups: Integers | None, keys: Iterable[Any]) -> Integers:
    """The row with the lowest keys in each group. `groups` and the keys are by row."""
    for key in keys:
        if len(rows) == 1:
            break
        # Quicker than `min` and `max`, above all for few rows.
        values = key.take(rows)
        least, most = values[values.argmin()], values[values.argmax()]
        if least == most:
            continue
        if groups is not None:
            of_row = groups.take(rows)
            by_group = np.full(of_row.max() + 1, most)
            np.minimum.at(by_group, of_row, values)
            least = by_group.take(of_row)
        rows = rows[values == least]
    return rows
