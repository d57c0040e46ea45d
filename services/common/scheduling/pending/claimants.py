"""Work that a guarantee covers, in a queue that its earmark puts behind those that borrow.

It goes first. Otherwise a borrower would start ahead of it, only to be evicted for it.
"""

import numpy as np

from wakeline.services.common.scheduling.gangs.gang import total_charged
from wakeline.services.common.scheduling.nodes.grid import Integers
from wakeline.services.common.scheduling.pending.pod_class import PodClass
from wakeline.services.common.scheduling.pending.table import Table
from wakeline.services.common.scheduling.quota.earmarks import Earmark, with_earmark
from wakeline.services.common.scheduling.quota.quota import Quota
from wakeline.services.common.scheduling.quota.reclaim import covering, surplus
from wakeline.services.common.scheduling.quota.shares import share_of_guarantee


class Claimants:
    def __init__(self, quota: Quota) -> None:
        self._quota = quota
        # By leaf queue: the earmarks that take all that is left of its guarantee.
        self._displacing: dict[str, Earmark] = {}

    def catch_up(self) -> bool:
        """Returns whether other queues may have claimants than before."""
        before, first = self._displacing, self._quota.earmarks.first
        self._displacing = {path: each for path, each in first.items() if self._displaces(each)}
        return before.keys() != self._displacing.keys()

    def __bool__(self) -> bool:
        """Whether there can be any."""
        return bool(self._displacing)

    def __contains__(self, pods: PodClass) -> bool:
        quota, account = self._quota, self._quota.account_of(pods.head)
        if pods.obstacle or account.refusal or account.leaf.path not in self._displacing:
            return False
        asking = [pod.fact for _, pod in pods.entries] if pods.gang else [pods.head]
        if quota.earmarks.ahead_of(account, asking):
            return False
        return bool(covering(quota.ledger, [account.leaf], total_charged(asking)))

    def likely(self, table: Table, rows: Integers) -> Integers:
        """Among these rows: all the claimants, and few others."""
        found, quota = np.zeros(len(rows), np.bool_), self._quota
        for number, account in table.accounts.values.items():
            if earmark := self._displacing.get(account.leaf.path):
                priority, queued = table["negated priority"][rows], table["created"][rows]
                passes = table["run time"][rows] <= quota.earmarks.longest_passing_ms(account)
                passes |= priority < earmark.rank[0]
                passes |= (priority == earmark.rank[0]) & (queued <= earmark.rank[1])
                for name in account.leaf.settings.guaranteed:
                    passes &= table.total(rows, name) <= -surplus(quota.ledger, account.leaf, name)
                found |= passes & (table["account"][rows] == number)
        return np.asarray(rows[found])

    def _displaces(self, earmark: Earmark) -> bool:
        leaf = earmark.account.leaf
        used = self._quota.ledger.tally((leaf.path, "", "")).used
        guaranteed, earmarked = leaf.settings.guaranteed, with_earmark(used, earmark.amounts, 1)
        is_under = share_of_guarantee(used, guaranteed) is not None
        return is_under and share_of_guarantee(earmarked, guaranteed) is None
