"""Cheap bounds that rule out an attempt, for one class and for all that are no better off.

Each returns the rows that are ruled out, or None if the class is worth an attempt. A bound only
ever errs toward an attempt.
"""

from functools import reduce

import numpy as np

from wakeline.events.facts.nodes import is_accelerator
from wakeline.services.common.scheduling.core import Cycle
from wakeline.services.common.scheduling.fitting import Fitting, demands_of
from wakeline.services.common.scheduling.gangs.gang import total_charged
from wakeline.services.common.scheduling.hold_plans import (
    Crowd,
    crowded_by,
    is_large,
    reach_of_holds,
)
from wakeline.services.common.scheduling.nodes.capacity import slots
from wakeline.services.common.scheduling.nodes.grid import ALL, Floats, Mask
from wakeline.services.common.scheduling.nodes.placer import Confinement
from wakeline.services.common.scheduling.pending.hints import Scope
from wakeline.services.common.scheduling.pending.pod_class import PodClass
from wakeline.services.common.scheduling.pending.table import Table
from wakeline.services.common.scheduling.pending.turns import RANK
from wakeline.services.common.scheduling.preemption.preempt import can_preempt, reach_of_victims
from wakeline.services.common.scheduling.preemption.victim_index import Reach
from wakeline.services.common.scheduling.quota.reclaim import has_slack
from wakeline.services.common.scheduling.reasons import APPLICATIONS, Limit, Retry
from wakeline.services.common.scheduling.work import Search

# Of rows by nodes, in one comparison.
_MOST_CELLS = 100_000


class Bounds:
    """`rows` are the candidates for one kind of retry, and the class is among them.

    Sets of rows are masks: most rows are candidates, and whole columns are the quickest to compare.
    """

    def __init__(self, cycle: Cycle, table: Table, pods: PodClass, rows: Mask) -> None:
        assert pods.workload and pods.row is not None
        self._core, self._table, self._row = cycle.core, table, pods.row
        self._workload, self._rows = pods.workload, rows
        with cycle.core.quota.as_seen_by(pods.workload):
            self._fitting = Fitting(cycle, pods.workload)
        self._own = np.zeros(len(rows), np.bool_)
        self._own[pods.row] = True

    def rule_out(self, retry: int) -> Search[Mask | None]:
        with self._core.quota.as_seen_by(self._workload):
            if retry != Retry.HOLD and self._fitting.lighter():
                # Only the bound on places holds for every choice of members.
                is_open = retry == Retry.VICTIMS or self._table["limit"][self._row]
                return None if is_open or self._has_places(None) else self._own
            if retry == Retry.VICTIMS:
                return (yield from self._for_victims())
            if retry == Retry.HOLD:
                return (yield from self._for_hold())
            return self._for_placement()

    def _for_placement(self) -> Mask | None:
        table, row = self._table, self._row
        if not (table["pods"][row] or table["limit"][row]):
            return None
        if refusal := self._fitting.admit(self._workload.pods):
            return self._short_of_quota(refusal.limit) if refusal.limit else None
        if self._has_places(None):
            return self._kept_out_by_other_pods()
        if table["limit"][row] and table["alone"][row]:
            return None
        # The cluster may be too full for the others, whatever nodes they may use.
        capacity, limited = self._core.placer.snapshot.capacity, table["limit"] > 0
        most = {name: capacity.column(name).free.max(initial=0) for name in table.resources}
        rows: Mask = self._rows & ~limited & table.exceeding(most)
        rows |= self._without_places(None, self._peers() & ~rows)
        # Their quota has come free, so what they lack now is nodes.
        if (admitted := rows & limited).any():
            table.set_limit(admitted, None)
            table.set_bits("stirred", admitted, table["searches"] | Retry.RESTATE)
            table.set_bits("restless", admitted, Retry.HOLD)
        return rows

    def _kept_out_by_other_pods(self) -> Mask | None:
        """There is room, but perhaps only where a port or a rule still refuses it and its like."""
        table, placer = self._table, self._core.placer
        filed = table.likenesses.values.get(table["likeness"].item(self._row))
        if filed is None or table["limit"][self._row]:
            return None
        pod = self._workload.pods[0]
        if placer.pre_filter(pod):
            return None
        nodes = placer.passing(pod, filed.codes)
        if filed != placer.likeness(pod):
            return None
        placer.within = Confinement("", nodes)
        try:
            if self._has_places(None):
                return None
            rows = self._without_places(None, self._peers() & self._same("likeness", "limit"))
        finally:
            placer.within = None
        table.set_bits("stirred", rows & table["unaware"], Retry.RESTATE)
        return rows

    def _short_of_quota(self, limit: Limit) -> Mask | None:
        table, row, rows = self._table, self._row, self._rows
        account = self._core.quota.account_of(self._workload.pods[0])
        number, left = table.limit_number(limit, account), self._fitting.quota_within(limit, None)
        if table["alone"][row]:
            return self._own if table["limit"][row] == number else None
        if limit.holder:
            # Work for which the limit itself is too low may hold or evict, so it is judged apart.
            rows = self._peers() & (table.total(ALL, limit.resource) <= left)
            left = limit.amount - 1
        if table["limit"][row] == number:
            rows = rows & self._same("limit", "alone") & (table["amount"] > left)
            return rows | self._own
        # They waited for nodes or for other quota, and this has gone meanwhile.
        rows = rows & self._same("account", "limit", "alone")
        rows &= table.total(ALL, limit.resource) > left
        if not rows[row] or limit.resource == APPLICATIONS:
            return None
        table.set_limit(rows, limit, account)
        table.set_bits("stirred", rows, Retry.RESTATE)
        if not limit.holder:
            table.set_bits("stirred", rows, table["searches"])
            table.set_bits("restless", rows, Retry.HOLD)
        return rows

    def _for_victims(self) -> Search[Mask | None]:
        table, pods = self._table, self._workload.pods
        yield from self._core.victims.start()
        if not self._fitting.cycle.may_evict:
            table.set_bits("restless", self._rows, Retry.VICTIMS)
            return self._rows
        rows = self._peers() & self._same("account", "least priority")
        if can_preempt(self._core, pods):
            table.set_bits("restless", rows, Retry.VICTIMS)
            return self._beyond((yield from reach_of_victims(self._fitting)), rows)
        rows = rows & self._no_better_covered() | self._own
        table.clear_bits("restless", rows, Retry.VICTIMS)
        return rows

    def _for_hold(self) -> Search[Mask | None]:
        self._fitting = self._fitting.for_hold()
        table, row, crowd = self._table, self._row, crowded_by(self._fitting)
        reach = None if crowd else (yield from reach_of_holds(self._fitting))
        rows = self._peers(holding=True)
        if crowd == Crowd.UNLIKE_NODES:
            rows = self._own
        elif crowd in (Crowd.NODES, Crowd.QUEUE):
            rows = rows & self._same("node key" if crowd == Crowd.NODES else "account")
        if crowd != Crowd.CLUSTER and self._depends_on_guarantee():
            rows = rows & self._same("account") & self._no_better_covered() | self._own
        if reach and table["pods"][row] and not table["gang"][row]:
            refusal = self._core.quota.admit(self._workload.pods)
            limit = refusal.limit if refusal else None
            if bool(limit) != bool(table["limit"][row]):
                return None
            large = is_large(self._fitting, table.asked(ALL), self._scope.key, limit, reach)
            if (small := np.broadcast_to(np.logical_not(large), len(rows)))[row]:
                return np.asarray(rows & small & self._same("node key", "limit", "gang"))
        table.set_bits("restless", rows, Retry.HOLD)
        return self._beyond(reach, rows)

    def _depends_on_guarantee(self) -> bool:
        """Whether other work may have fewer holds in the way of its own."""
        blocking = self._fitting.blocking
        return self._core.quota.has_guarantees and bool(
            blocking.yielding or blocking.without_doubtful_holds
        )

    def _beyond(self, reach: Reach | None, rows: Mask) -> Mask | None:
        """Those for which too little could be freed."""
        if reach is None:
            return rows
        table, refusal = self._table, self._core.quota.admit(self._workload.pods)
        limit = refusal and refusal.limit
        if limit and (left := self._fitting.quota_within(limit, reach)) < limit.amount:
            if table["limit"][self._row] != table.limit_number(limit, None):
                return self._own
            return np.asarray(rows & self._same("limit") & (table["amount"] > left) | self._own)
        return None if self._has_places(reach) else self._without_places(reach, rows)

    def _peers(self, *, holding: bool = False) -> Mask:
        """The candidates that must respect every reservation that this class must."""
        table, row = self._table, self._row
        if table["alone"][row]:
            return self._own
        rows: Mask = self._rows & ~table["alone"]
        blocking = self._fitting.blocking
        if not (blocking.reservations or blocking.holds_ahead or (holding and blocking.yielding)):
            return rows
        behind = np.ones(len(rows), np.bool_)
        for values in (table[name] for name in reversed(RANK[-3:]) if name in table.deciding):
            behind = (values > values[row]) | (behind & (values == values[row]))
        rows &= behind
        holds = self._fitting.blocking.holds
        if not holding and (due_ms := max((hold.due_ms for hold in holds), default=0)):
            # Shorter work may use room that is held.
            run_ms, slack_ms = table["run time"], due_ms - self._fitting.cycle.now_ms
            shorter = run_ms < run_ms[row] if self._fitting.can_be_evicted() else ~self._own
            rows &= ~shorter | (run_ms > slack_ms)
        if holds and self._core.quota.file:
            # A hold may yield to the guarantee of another.
            slack, ledger = np.zeros(table.accounts.size, np.bool_), self._core.quota.ledger
            for number, account in table.accounts.values.items():
                slack[number] = has_slack(ledger, account.queues)
            self._core.work.spent += len(slack) / 50
            alike = self._same("account") & self._no_better_covered()
            rows &= ~slack.take(table["account"]) | alike | self._own
        return rows

    def _no_better_covered(self) -> Mask:
        """Of one account, no guarantee that fails to cover this class covers one that asks more."""
        table, pods, found = self._table, self._workload.pods, np.ones(len(self._rows), np.bool_)
        asked, account = total_charged(pods), self._core.quota.account_of(pods[0])
        passing_ms = self._core.quota.earmarks.longest_passing_ms(account)
        if 0 < passing_ms < table["run time"][self._row]:
            found &= table["run time"] > passing_ms
        for name in {name: None for queue in account.queues for name in queue.settings.guaranteed}:
            total, amount = table.total(ALL, name), asked.get(name, 0)
            found &= (total >= amount) & ((total > 0) == (amount > 0))
        for name in (name for name, amount in asked.items() if amount and is_accelerator(name)):
            found &= table.total(ALL, name) > 0
        return found

    def _same(self, *names: str) -> Mask:
        columns = (self._table[name] for name in names)
        return np.asarray(reduce(np.logical_and, (each == each[self._row] for each in columns)))

    @property
    def _scope(self) -> Scope:
        return self._table.keys.values[self._table["node key"].item(self._row)]

    def _has_places(self, reach: Reach | None) -> bool:
        table, row, placer = self._table, self._row, self._core.placer
        if not (wanted := table["pods"].item(row)):
            return True
        asked = {name: each for name in table.resources if (each := table[f"asks {name}"][row])}
        scope, grid = self._scope, placer.snapshot.grid
        by_node = slots(self._fitting.room(scope.key, asked, reach), asked)
        if scope.apart:
            by_node = np.minimum(by_node, placer.most_on_each_node(scope.apart))
        sums = grid.domains(scope.within).sums if scope.within and asked else np.sum
        places = sums(by_node).max(initial=0)
        if reach or not table["holding"][row] or places >= wanted:
            return bool(places >= wanted)
        # Room for even one member may be worth moving a hold to, unless it is held already.
        record = self._core.state.gangs.by_id.get(self._workload.id)
        held = grid.named(room.node for room in (record.rooms if record else ()))
        if wanted >= len(self._workload.pods):
            return bool(by_node[~held].any())
        demands = demands_of(placer, self._workload)
        return places > 0 or any(self._fitting.places(each, None)[~held].any() for each in demands)

    def _without_places(self, reach: Reach | None, rows: Mask) -> Mask:
        """This class has too few, and so have the rows that are returned."""
        table, rows = self._table, rows & self._same("node key")
        if not rows.any():
            return rows
        asks_less = np.zeros(len(rows), np.bool_)
        for each in (table["pods"], *table.asked(ALL).values()):
            asks_less |= each < each[self._row]
        if len(lesser := np.flatnonzero(rows & asks_less)):
            rows[lesser] = self._too_few_places(reach, table.asked(lesser), table["pods"][lesser])
        return rows

    def _too_few_places(
        self, reach: Reach | None, asked: dict[str, Floats], wanted: Floats
    ) -> Mask:
        room = self._fitting.room(self._scope.key, asked, reach)
        most = self._core.placer.most_on_each_node(self._scope.apart)
        fewest = np.minimum(slots(room, {name: each.min() for name, each in asked.items()}), most)
        if np.sum(fewest) < wanted.min():
            return np.ones(len(wanted), np.bool_)
        roomy, short = np.flatnonzero(fewest >= 1), np.zeros(len(wanted), np.bool_)
        room = {name: free[roomy] for name, free in room.items()}
        for name, each in asked.items():
            short |= each > room[name].max(initial=0)
        some = np.flatnonzero(~short)[: 1 + _MOST_CELLS // len(roomy)]
        places = slots(room, {name: each[some, None] for name, each in asked.items()})
        short[some] = np.minimum(places, most[roomy]).sum(axis=1) < wanted[some]
        self._core.work.spent += places.size / 10_000
        return short
