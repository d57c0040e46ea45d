"""Sums what could leave each node, so that a hopeless search is ruled out before it visits any.

It costs nothing until a workload first fails to start.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np

from wakeline.events.facts.pods import Pod, PodSpec
from wakeline.events.facts.selectors import Selector
from wakeline.projections.changes import Changes
from wakeline.projections.membership import mark_of
from wakeline.projections.queue_tree import Account, Meter
from wakeline.projections.state import State
from wakeline.services.common.scheduling.bounded import Bounded
from wakeline.services.common.scheduling.columns import Columns, Numbering
from wakeline.services.common.scheduling.gangs.gang import total_charged
from wakeline.services.common.scheduling.groups import add_to_group, remove_from_group
from wakeline.services.common.scheduling.nodes.capacity import Requests
from wakeline.services.common.scheduling.nodes.grid import Floats, Grid, Integers, Mask
from wakeline.services.common.scheduling.preemption.budgets import Budgets
from wakeline.services.common.scheduling.quota.quota import Quota
from wakeline.services.common.scheduling.quota.reclaim import has_slack
from wakeline.services.common.scheduling.topics import LOWEST_PRIORITY, Topic
from wakeline.services.common.scheduling.work import Search, Work

_KEEP_RUNNING = ("ReplicaSet", "ReplicationController", "StatefulSet")
_PODS_PER_WORK = 12


def is_evictable(pod: Pod) -> bool:
    """Only Wakeline's own pods go, and not those that would come straight back to their node."""
    return pod.spec.managed and not pod.tied_to_node


def will_end(pod: Pod) -> bool:
    kind = pod.owner.kind if pod.owner else ""
    declared = pod.terminating or bool(pod.spec.run_time_s)
    return declared or kind == "Job" or (is_evictable(pod) and kind not in _KEEP_RUNNING)


class _Kind(NamedTuple):
    """Residents that the same rules protect. Only those that can be evicted have an `account`."""

    ends: bool
    leaving: bool
    account: Account | None = None
    priority: int = 0
    budgets: tuple[str, ...] = ()
    # What each asks for of the resources that its queues guarantee.
    guaranteed: Requests = ()
    in_gang: bool = False


class Reach:
    """At least as much as could be freed, if at most `counts` pods of each entry may go."""

    def __init__(self, entries: Columns, counts: Floats, rows: Integers, nodes: int) -> None:
        self._entries, self._all = entries, (counts, rows)
        self._at = np.flatnonzero(counts > 0)
        self._counts, self._rows, self._nodes = counts[self._at], rows[self._at], nodes
        self._sums: dict[str, Floats] = {}
        self._smallest: dict[str, float] = {}

    def by_node(self, resource: str) -> Floats:
        return self._summed(resource)[: self._nodes]

    def total(self, resource: str) -> float:
        return float(self._summed(resource).sum())

    def smallest(self, resource: str) -> float:
        """The least that any of these pods holds of it, among those that hold some."""
        if resource not in self._smallest:
            amounts = self._entries.read(f"min {resource}")[self._at]
            self._smallest[resource] = float(amounts[amounts > 0].min(initial=np.inf))
        return self._smallest[resource]

    def only(self, entries: Mask) -> "Reach":
        return Reach(self._entries, self._all[0] * entries, self._all[1], self._nodes)

    def least(self, by_entry: Floats) -> Floats:
        """For each node, among the entries of which some pod may go."""
        least = np.full(self._nodes + 1, np.inf)
        np.minimum.at(least, self._rows, by_entry[self._at])
        return least[: self._nodes]

    def _summed(self, resource: str) -> Floats:
        """The last place is for pods whose node has gone, which still count toward quota."""
        if resource not in self._sums:
            amounts = np.minimum(
                self._entries.read(f"sum {resource}")[self._at],
                self._entries.read(f"max {resource}")[self._at] * self._counts,
            )
            self._sums[resource] = np.bincount(self._rows, amounts, self._nodes + 1).astype(float)
        return self._sums[resource]


class VictimIndex:
    def __init__(self, state: State, quota: Quota, work: Work) -> None:
        self._state, self._quota, self._work = state, quota, work
        self._started = False
        # The lowest priority among the pods that can be evicted, and the pods that are going.
        self.lowest: int | None = None
        self.terminating: dict[str, None] = {}
        # By an owner's UID, the pods that it owns and that would go with it.
        self.owned: dict[str, dict[str, Pod]] = {}
        self._owner_of: dict[str, str] = {}
        self._priority_of: dict[str, int] = {}
        self._levels: Counter[int] = Counter()
        # There is one entry for each kind of resident on each node.
        self._entries = Columns(kind=np.intp, node=np.intp, pods=np.float64)
        self._kinds: Numbering[_Kind] = Numbering()
        # By all that `_kind_of` reads. An entry keeps its spec, so that the id stays its own.
        self._kinds_by_look: Bounded[Hashable, tuple[_Kind, PodSpec]] = Bounded(4096)
        self._nodes: Numbering[str] = Numbering()
        self._entries_on: dict[str, list[int]] = {}
        self._stale: dict[str, None] = {}
        self._scopes: dict[str, tuple[str, Selector | None, bool]] = {}
        self._budgets_revision = -1
        self._rows: tuple[Grid, Integers] | None = None

    def start(self) -> Search[None]:
        if not self._started:
            self._started = True
            for node, usage in self._state.cluster.usage.items():
                self._stale[node] = None
                self._note(usage.pods)
                if self._work.ends_step(len(usage.pods) / 50):
                    yield
            self.lowest = min(self._levels, default=None)

    def catch_up(self, changes: Changes, in_orders: list[str], topics: dict[Topic, None]) -> None:
        if not self._started:
            return
        cluster = self._state.cluster
        self._note(changes.pods)
        if self.lowest != (lowest := min(self._levels, default=None)):
            self.lowest, topics[LOWEST_PRIORITY] = lowest, None
        nodes = (pod.node for uid in in_orders if (pod := cluster.pods.get(uid)))
        for node in (*changes.usage, *nodes):
            if node in cluster.usage or node in self._entries_on:
                self._stale[node] = None
            else:
                self._stale.pop(node, None)

    def of_ending_pods(self, grid: Grid) -> Search[Reach]:
        yield from self._update(None)
        return self._reach(grid, lambda kind: np.inf if kind.ends else 0)

    def of_victims(self, grid: Grid, pod: Pod, budgets: Budgets) -> Search[Reach]:
        """What evictions for this pod could free, with the pods that are leaving anyway."""
        yield from self._update(budgets)
        quota, ours, priority = self._quota, self._quota.account_of(pod), pod.spec.priority
        # Its own queue's victims can bring it under its guarantee too.
        reclaims = has_slack(quota.ledger, ours.queues) or priority > (self.lowest or 0)

        def may_go(kind: _Kind) -> float:
            if kind.leaving:
                return np.inf
            if kind.account is None or (kind.priority >= priority and not reclaims):
                return 0
            sides, requests = quota.sides(ours, kind.account), dict(kind.guaranteed)
            most = sides.spare_pods(requests) if sides.outranks(priority, kind.priority) else 0
            if reclaims and sides.reclaims_from(priority, kind.priority):
                for name in {name for queue in sides.ours for name in queue.settings.guaranteed}:
                    if (borrowed := sides.borrowed(name)) > 0:
                        each = 0 if kind.in_gang else requests.get(name)
                        most = max(most, math.ceil(borrowed / each) if each else np.inf)
            return min(most, budgets.left(kind.budgets))

        return self._reach(grid, may_go)

    def lowest_by_node(self, reach: Reach) -> Floats:
        """Infinite where no pod can be evicted."""
        return reach.least(self._by_kind(lambda k: np.inf if k.leaving else k.priority, np.inf))

    def last_end_by_node(self, grid: Grid) -> Floats:
        """When the pods that will end will all have. It is infinite if any has not said."""
        last = np.zeros(grid.size + 1)
        np.maximum.at(last, self._rows_in(grid), self._entries["ends"])
        return last[: grid.size]

    def under(self, reach: Reach, meter: Meter) -> Reach:
        def counts(kind: _Kind) -> bool:
            return bool(kind.account and any(each.key == meter.key for each in kind.account.limits))

        return reach.only(self._by_kind(counts, 0) > 0)

    def without_gangs(self, reach: Reach) -> Reach:
        return reach.only(self._by_kind(lambda kind: not kind.in_gang or kind.leaving, 0) > 0)

    def _reach(self, grid: Grid, may_go: Callable[[_Kind], float]) -> Reach:
        counts = np.minimum(self._by_kind(may_go, 0), self._entries["pods"])
        return Reach(self._entries, counts, self._rows_in(grid), grid.size)

    def _by_kind(self, value_of: Callable[[_Kind], float], unused: float) -> Floats:
        values = np.full(self._kinds.size, unused, dtype=np.float64)
        for number, kind in self._kinds.values.items():
            values[number] = value_of(kind)
        self._work.spent += 1 + len(values) / _PODS_PER_WORK + len(self._entries["kind"]) / 4000
        return values.take(self._entries["kind"])

    def _rows_in(self, grid: Grid) -> Integers:
        """Each entry's row in the grid."""
        if self._rows is None or self._rows[0] is not grid:
            rows = np.full(self._nodes.size, grid.size, dtype=np.intp)
            numbers = self._nodes.numbers
            rows[np.fromiter(numbers.values(), np.intp)] = grid.rows_of(numbers, grid.size)
            self._rows = (grid, rows)
        return self._rows[1].take(self._entries["node"])

    def _note(self, uids: Iterable[str]) -> None:
        pods, levels = self._state.cluster.pods, self._levels
        for uid in uids:
            if (before := self._priority_of.pop(uid, None)) is not None:
                levels[before] -= 1
                if not levels[before]:
                    del levels[before]
            self.terminating.pop(uid, None)
            if owner := self._owner_of.pop(uid, ""):
                remove_from_group(self.owned, owner, uid)
            if (pod := pods.get(uid)) and pod.takes_room:
                if is_evictable(pod.fact):
                    self._priority_of[uid] = pod.fact.spec.priority
                    levels[pod.fact.spec.priority] += 1
                if pod.fact.terminating:
                    self.terminating[uid] = None
                elif pod.fact.owner and pod.fact.owner.kind == "Pod":
                    self._owner_of[uid] = pod.fact.owner.uid
                    add_to_group(self.owned, pod.fact.owner.uid, uid, pod.fact)

    def _update(self, budgets: Budgets | None) -> Search[None]:
        yield from self.start()
        table = self._state.evictions.budgets
        if self._budgets_revision != table.revision:
            self._budgets_revision = table.revision
            scopes = {
                uid: (each.namespace, each.selector, each.waives_unready)
                for uid, each in table.by_uid.items()
            }
            changed = {scope[0] for _, scope in scopes.items() ^ self._scopes.items()}
            self._scopes = scopes
            for node, usage in self._state.cluster.usage.items() if changed else ():
                if any(pod.fact.namespace in changed for pod in usage.pods.values()):
                    self._stale[node] = None
        while self._stale:
            budgets = budgets or Budgets(self._state)
            if self._work.ends_step(self._sum_up(self._stale.popitem()[0], budgets)):
                yield

    def _sum_up(self, node: str, budgets: Budgets) -> float:
        """Returns the work that it took."""
        entries, usage = self._entries, self._state.cluster.usage.get(node)
        alike: dict[_Kind, list[Pod]] = {}
        kinds, victims = self._kinds_by_look, self._state.evictions.by_victim
        for pod in [each.fact for each in usage.pods.values()] if usage else ():
            look = (
                id(pod.spec),
                self._quota.account_of(pod),
                pod.owner and pod.owner.kind,
                pod.terminating,
                pod.uid in victims,
                budgets.of(pod),
            )
            known = kinds.get(look) or kinds.keep(look, (self._kind_of(pod, budgets), pod.spec))
            alike.setdefault(known[0], []).append(pod)
        if node not in self._nodes.numbers:
            self._rows = None
        old, new = self._entries_on.pop(node, []), []
        for kind, pods in alike.items():
            new.append(row := entries.add())
            entries["kind"][row], entries["node"][row] = (
                self._kinds.take(kind),
                self._nodes.take(node),
            )
            entries["pods"][row] = len(pods)
            ends_ms = self._state.run_times.ends_ms
            entries["ends"][row] = max([ends_ms(pod) or np.inf for pod in pods]) if kind.ends else 0
            sizes = [pod.spec.charged for pod in pods]
            # Only a claim that pods share makes their total less than their sum.
            totals = total_charged(pods) if any(pod.spec.devices for pod in pods) else None
            for name in dict.fromkeys(chain.from_iterable(sizes)):
                if amounts := [amount for size in sizes if (amount := size.get(name))]:
                    entries[f"sum {name}"][row] = totals.get(name, 0) if totals else sum(amounts)
                    entries[f"max {name}"][row] = max(amounts)
                    entries[f"min {name}"][row] = min(amounts)
        for row in old:
            self._kinds.give_back(entries["kind"].item(row))
            self._nodes.give_back(entries["node"].item(row))
            entries.remove(row)
        if new:
            self._entries_on[node] = new
        return len(new) / 4 + sum(map(len, alike.values())) / _PODS_PER_WORK

    def _kind_of(self, pod: Pod, budgets: Budgets) -> _Kind:
        leaving = pod.terminating or pod.uid in self._state.evictions.by_victim
        if not is_evictable(pod):
            return _Kind(will_end(pod), leaving)
        account = self._quota.account_of(pod)
        names = {name for queue in account.queues for name in queue.settings.guaranteed}
        guaranteed = tuple(each for each in pod.spec.charged.items() if each[0] in names)
        return _Kind(
            will_end(pod),
            leaving,
            account,
            pod.spec.priority,
            budgets.of(pod),
            guaranteed,
            bool(mark_of(pod)),
        )
