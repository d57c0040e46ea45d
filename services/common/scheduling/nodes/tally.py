"""Counts of some kind of pod by node and by topology domain, and an index to find them by."""

from collections import deque
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

import numpy as np

from wakeline.events.facts.pods import Pod
from wakeline.services.common.scheduling.nodes.grid import (
    ALL,
    MISSING,
    Grid,
    Integers,
    Mask,
    Rows,
    cells_of,
)
from wakeline.services.common.scheduling.nodes.matcher import Matcher, NamespaceLabels

K = TypeVar("K")
Label = tuple[str, str] | None
_MOST_PLACES = 256
_MOST_SUMS = 512


class DomainCounts:
    """A tally summed over the nodes of each domain, or over the `eligible` ones.

    It is asked for every pod of a burst, so it spares calls to NumPy where they would not pay.
    """

    def __init__(
        self, grid: Grid, topology_key: str, scope: Hashable, eligible: Mask | None
    ) -> None:
        domains = self._domains = grid.domains(topology_key)
        self._rows = grid.rows
        self._eligible = None if eligible is None else cells_of(eligible)
        self.by_row = domains.by_row
        self.counts: Integers = np.zeros(domains.slots, dtype=np.intp)
        self.occupied: Mask = np.zeros(domains.slots, dtype=np.bool_)
        self._cells = (cells_of(domains.of_row), cells_of(self.counts), cells_of(self.occupied))
        self._occupied_rows = self.occupied[:MISSING] if domains.one_each else None
        self.total = 0
        if eligible is not None:
            self._eligible_domains = grid.cached(
                (topology_key, scope), lambda: np.flatnonzero(domains.sums(eligible))
            )

    def add(self, node: str, count: int) -> None:
        row = self._rows.get(node)
        if row is not None and (self._eligible is None or self._eligible[row]):
            domain_of, counts, occupied = self._cells
            if (domain := domain_of[row]) != MISSING:
                now = counts[domain] = counts[domain] + count
                occupied[domain] = now > 0
                self.total += count

    def any_near(self, at: Rows) -> Any:
        if at is ALL and self._occupied_rows is not None:
            return self._occupied_rows
        return self.by_row(self.occupied, at)

    def skewed(self, most_ahead: int, min_domains: int, at: Rows) -> Any:
        """Whether each node's domain is further ahead of the emptiest with an eligible node.

        With too few such domains, the emptiest counts as empty. None means that no domain is.
        """
        counts, eligible, most = self.counts, self._eligible_domains, most_ahead
        has_enough = len(eligible) >= min_domains and len(eligible) > 0
        if at is ALL and self._domains.are_few:
            few = counts.tolist()
            most += min([few[each] for each in eligible.tolist()]) if has_enough else 0
            flags = bytes([each > most for each in few])
            return self._domains.marked(flags) if any(flags) else None
        most += counts.item(eligible[counts.take(eligible).argmin()]) if has_enough else 0
        return self.by_row(counts > most, at) if self.total > most else None


class Tally:
    __slots__ = ("by_node", "sums")

    def __init__(self) -> None:
        self.by_node: dict[str, int] = {}
        self.sums: dict[Hashable, DomainCounts] = {}

    def add(self, node: str, count: int) -> None:
        if total := self.by_node.get(node, 0) + count:
            self.by_node[node] = total
        else:
            del self.by_node[node]
        for each in self.sums.values():
            each.add(node, count)


class DomainSums:
    """Sums tallies by domain as they are asked for, and keeps a bounded number up to date."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._summed: deque[tuple[Tally, Hashable]] = deque()

    def move_to(self, grid: Grid) -> None:
        self._grid = grid
        while self._summed:
            self._summed.pop()[0].sums.clear()

    def of(
        self, tally: Tally, topology_key: str, scope: Hashable = None, eligible: Mask | None = None
    ) -> DomainCounts:
        """`scope` names the `eligible` nodes, which are looked at only the first time."""
        key = (topology_key, scope)
        if sums := tally.sums.get(key):
            return sums
        if len(self._summed) >= _MOST_SUMS:
            oldest, its_key = self._summed.popleft()
            del oldest.sums[its_key]
        sums = tally.sums[key] = DomainCounts(self._grid, topology_key, scope, eligible)
        self._summed.append((tally, key))
        for node, count in tally.by_node.items():
            sums.add(node, count)
        return sums

    def count_near(self, tally: Tally, topology_key: str, at: Rows) -> Any:
        """How many of these pods share each node's domain."""
        sums = self.of(tally, topology_key)
        return sums.by_row(sums.counts, at)

    def any_near(self, tally: Tally, topology_key: str, at: Rows) -> Any:
        return self.of(tally, topology_key).any_near(at)


class SelectorIndex(Generic[K]):
    """Tallies filed by namespace and by a label that they demand, so a pod is tried on few."""

    def __init__(self, labels_of: NamespaceLabels) -> None:
        self.tallies: dict[K, Tally] = {}
        self._labels_of = labels_of
        self._matchers: dict[K, tuple[Matcher, ...]] = {}
        # Like pods come one after another, so the last answer is kept.
        self._last: tuple[Hashable, object, list[tuple[K, Tally]]] | None = None
        # At both levels, None is for the tallies that demand nothing.
        self._filed: dict[str | None, dict[Label, dict[K, Tally]]] = {}
        self._places: dict[K, list[tuple[str | None, Label]]] = {}

    def add(self, key: K, matchers: tuple[Matcher, ...]) -> Tally:
        """The tally counts only pods that all `matchers` match, or is about only those."""
        tally = self.tallies[key] = Tally()
        self._matchers[key], self._last, matcher = matchers, None, matchers[0]
        named = matcher.namespace_selector is None
        namespaces: list[str | None] = list(dict.fromkeys(matcher.namespaces)) if named else [None]
        places: list[tuple[str | None, Label]] = [(each, None) for each in namespaces]
        options: list[list[tuple[str | None, Label]]] = [
            [
                (each, (test.key, value))
                for each in namespaces
                for value in dict.fromkeys(test.values)
            ]
            for test in matcher.selector or ()
            if test.operator == "In" and len(namespaces) * len(test.values) <= _MOST_PLACES
        ]
        self._places[key] = min(options, key=self._crowding, default=places)
        for namespace, label in self._places[key]:
            self._filed.setdefault(namespace, {}).setdefault(label, {})[key] = tally
        return tally

    def remove(self, key: K) -> None:
        del self.tallies[key], self._matchers[key]
        self._last = None
        for namespace, label in self._places.pop(key):
            by_label = self._filed[namespace]
            del by_label[label][key]
            if not by_label[label]:
                del by_label[label]
            if not by_label:
                del self._filed[namespace]

    def matching(self, pod: Pod) -> list[tuple[K, Tally]]:
        """Do not change the result."""
        last, alike = self._last, (pod.namespace, pod.terminating)
        if last and last[1] is pod.labels and last[0] == alike:
            return last[2]
        found, may_change = [], False
        for key, tally in self.candidates(pod):
            matchers = self._matchers[key]
            may_change |= any(each.namespace_selector for each in matchers)
            if all(each.matches(pod, self._labels_of) for each in matchers):
                found.append((key, tally))
        self._last = None if may_change else (alike, pod.labels, found)
        return found

    def candidates(self, pod: Pod) -> list[tuple[K, Tally]]:
        """Every tally that may match this pod, once."""
        found: list[tuple[K, Tally]] = []
        for namespace in (pod.namespace, None):
            if by_label := self._filed.get(namespace):
                for label in (None, *pod.labels.items()):
                    if label in by_label:
                        found += by_label[label].items()
        return found

    def _crowding(self, places: list[tuple[str | None, Label]]) -> int:
        return sum(len(self._filed.get(where, {}).get(label, ())) for where, label in places)
