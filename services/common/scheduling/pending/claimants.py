"""Work that a guarantee covers goes ahead of any borrower that it could evict.

The fair order ranks queues, and would not see to that: a queue under its guarantee may be next with
work that takes it over, and an earmark or a priority can put a borrower's queue first. The borrower
would start, only to be evicted at once.
"""

import heapq
import itertools
from collections.abc import Hashable, Iterable

import numpy as np

from wakeline.events.facts.pods import Pod
from wakeline.events.facts.queues import Queue
from wakeline.projections.queue_tree import Account
from wakeline.services.common.scheduling.nodes.grid import Integers, Mask
from wakeline.services.common.scheduling.pending.pod_class import PodClass
from wakeline.services.common.scheduling.pending.table import Table
from wakeline.services.common.scheduling.pending.turns import Turns
from wakeline.services.common.scheduling.quota.quota import Quota
from wakeline.services.common.scheduling.quota.reclaim import covering, has_slack, surplus
from wakeline.services.common.scheduling.reasons import Retry
from wakeline.services.common.scheduling.topics import UNDER_GUARANTEE, Topic

# With how many claimants one borrower is compared.
_MOST_COMPARED = 32


class Claimants:
    def __init__(self, quota: Quota, turns: Turns) -> None:
        self._quota, self._turns = quota, turns
        # Active claimants in heaps of (rank, ticket, class), by branch and priority. An entry
        # counts while its class has that ticket.
        self._active: dict[Hashable, list[tuple[tuple[int, ...], int, PodClass]]] = {}
        # By their numbers in the table: accounts whose guarantees are known to be used up.
        self._used_up: dict[int, Account] = {}
        self._entries = self._most_entries = 0

    @property
    def any_active(self) -> bool:
        """It may err toward yes."""
        return bool(self._active)

    def note(self, classes: Iterable[PodClass]) -> None:
        """These have just been given a turn.

        Unless a guarantee is earmarked, a burst of work that has never waited is left out.
        """
        for pods in classes:
            is_contested = pods.entries[0][1].wait or self._quota.earmarks.first
            if is_contested and not pods.obstacle and self._claims(pods):
                heap = self._active.setdefault((pods.branch, pods.head.spec.priority), [])
                heapq.heappush(heap, (pods.rank, pods.ticket, pods))
                self._entries += 1
        if self._entries > self._most_entries:
            self._drop_used_turns()

    def look_again(self, active: Iterable[PodClass], topics: Iterable[Topic]) -> None:
        """A guarantee that has room again may cover classes which have a turn already."""
        keys = {each[1] for each in topics if type(each) is tuple and each[0] == UNDER_GUARANTEE}
        if keys:
            self._used_up.clear()
            account_of = self._quota.account_of
            self.note(
                pods
                for pods in active
                if pods.ticket and any(meter.key in keys for meter in account_of(pods.head).meters)
            )

    def is_safe(self, pods: PodClass) -> bool:
        """Whether it gives way to no claimant at all."""
        if pods.urgent or pods.obstacle:
            return True
        account = self._quota.account_of(pods.head)
        return bool(account.refusal) or self._covers([account.leaf], pods)

    def first_active(self, borrower: PodClass) -> PodClass | None:
        found: list[PodClass] = []
        for key, heap in list(itertools.islice(self._active.items(), _MOST_COMPARED)):
            while heap and not (heap[0][1] == heap[0][2].ticket and self._claims(heap[0][2])):
                heapq.heappop(heap)
            if not heap:
                del self._active[key]
            elif self._could_evict(heap[0][2], borrower):
                found.append(heap[0][2])
        return self._turns.first_of(found) if found else None

    def first_among(self, table: Table, rows: Integers, borrower: PodClass) -> int | None:
        """The same for these rows of unschedulable classes."""
        rows = self._likely(table, rows, borrower)
        for _ in range(min(len(rows), _MOST_COMPARED)):
            row = self._turns.best(table, rows, table.deciding)
            if self._claims(pods := table.classes[row]) and self._could_evict(pods, borrower):
                return row
            rows = rows[rows != row]
        return None

    def _drop_used_turns(self) -> None:
        for key, heap in list(self._active.items()):
            heap[:] = sorted(entry for entry in heap if entry[1] == entry[2].ticket)
            if not heap:
                del self._active[key]
        self._entries = sum(map(len, self._active.values()))
        self._most_entries = 2 * self._entries + _MOST_COMPARED // 2

    def _claims(self, pods: PodClass) -> bool:
        quota = self._quota
        if not has_slack(quota.ledger, quota.account_of(pods.head).queues):
            return False
        asking = _asking(pods)
        return all(pod.spec.preempts for pod in asking) and quota.may_reclaim(asking)

    def _could_evict(self, claimant: PodClass, other: PodClass) -> bool:
        """Whether the claimant could reclaim room from the other, once that had started."""
        quota, ours, theirs = self._quota, claimant.head, other.head
        sides = quota.sides(quota.account_of(ours), quota.account_of(theirs))
        return (
            sides.reclaims_from(ours.spec.priority, theirs.spec.priority)
            and not self._covers(sides.theirs, other)
            and self._covers(sides.ours, claimant)
        )

    def _likely(self, table: Table, rows: Integers, pods: PodClass) -> Integers:
        """Among these rows: all that could evict a class whose turn it is, and few others."""
        quota, theirs = self._quota, self._quota.account_of(pods.head)
        accounts, used_up = table.accounts.values.items(), self._used_up
        if accounts <= used_up.items():
            return rows[:0]
        rows = rows[table["searches"][rows] & Retry.VICTIMS != 0]
        numbers, found = table["account"][rows], [rows[:0]]
        for number, account in [each for each in accounts if used_up.get(each[0]) is not each[1]]:
            if not has_slack(quota.ledger, account.queues):
                used_up[number] = account
                continue
            sides = quota.sides(account, theirs)
            own = rows[numbers == number] if sides.ours and not sides.closed else rows[:0]
            if len(own) and not self._covers(sides.theirs, pods):
                found += (own[self._within(table, own, account, queue)] for queue in sides.ours)
        return np.unique(np.concatenate(found))

    def _covers(self, queues: list[Queue], pods: PodClass) -> bool:
        return bool(covering(self._quota.ledger, queues, self._quota.claim_of(_asking(pods))))

    def _within(self, table: Table, rows: Integers, account: Account, queue: Queue) -> Mask:
        """Which of one account's rows the guarantee of this queue may cover."""
        earmarks = self._quota.earmarks
        behind = np.zeros(len(rows), np.bool_)
        if earmark := earmarks.first.get(account.leaf.path):
            priority, queued = table["negated priority"][rows], table["created"][rows]
            behind = priority > earmark.rank[0]
            behind |= (priority == earmark.rank[0]) & (queued > earmark.rank[1])
            behind &= table["run time"][rows] > earmarks.longest_passing_ms(account)
        named, fits = np.zeros(len(rows), np.bool_), np.ones(len(rows), np.bool_)
        for name in queue.settings.guaranteed:
            asked = table.total(rows, name)
            claimed = asked + behind * earmarks.in_queue(account.leaf.path).get(name, 0)
            fits &= (asked == 0) | (claimed <= -surplus(self._quota.ledger, queue, name))
            # The table has no column for devices that are claimed.
            named |= (asked > 0) | (name not in table.resources)
        return named & fits


def _asking(pods: PodClass) -> list[Pod]:
    if pods.workload and pods.workload.pods:
        return pods.workload.pods
    return [pod.fact for _, pod in pods.entries] if pods.gang else [pods.head]
