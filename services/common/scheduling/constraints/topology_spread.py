"""Topology spread constraints, required and preferred."""

from collections.abc import Collection, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod, PodSpec, Spread
from wakeline.events.facts.selectors import selects
from wakeline.services.common.scheduling.constraints.interface import (
    Constraint,
    Reason,
    Remedy,
    Scores,
    scaled,
)
from wakeline.services.common.scheduling.constraints.node_affinity import selected_nodes, wishes_of
from wakeline.services.common.scheduling.constraints.taints import tainted_nodes
from wakeline.services.common.scheduling.nodes.grid import ALL, Grid, Mask, Rows, Verdicts
from wakeline.services.common.scheduling.nodes.matcher import Matcher
from wakeline.services.common.scheduling.nodes.pod_info import PerSpec, encode
from wakeline.services.common.scheduling.nodes.snapshot import Snapshot
from wakeline.services.common.scheduling.nodes.tally import DomainCounts
from wakeline.services.common.scheduling.topics import TOPOLOGY, Topic

SPREAD_LABEL = "SpreadLabelMissing"
SPREAD_SKEW = "SpreadSkew"
_WORDS = "node(s) didn't match pod topology spread constraints"
# Against 100 points for room, as with kube-scheduler's default weights.
_SOFT_SPREAD_POINTS = 200


class _Rule(NamedTuple):
    """`scope` is equal for all rules that count pods on the same nodes."""

    spread: Spread
    matcher: Matcher
    scope: bytes


class _Rules:
    def __init__(self, spec: PodSpec, namespace: str) -> None:
        self.hard: list[_Rule] = []
        self.soft: list[_Rule] = []
        for each in spec.spread:
            # As in kube-scheduler, a constraint with an empty selector counts no pods.
            matcher = Matcher(each.selector or None, (namespace,), skips_terminating=True)
            scope = (
                _keys_beside(spec, each),
                wishes_of(spec) if each.honors_affinity else None,
                spec.tolerations if each.honors_taints else None,
            )
            (self.hard if each.required else self.soft).append(_Rule(each, matcher, encode(scope)))
        self.label_keys = {test.key for each in spec.spread for test in each.selector or ()}


class TopologySpread(Constraint):
    ignores_requests = True
    reasons = {
        SPREAD_LABEL: Reason(f"{_WORDS} (missing required label)", True),
        SPREAD_SKEW: Reason(_WORDS),
    }

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self._rules_of = PerSpec(_Rules).of

    def applies(self, pod: Pod) -> bool:
        return bool(pod.spec.spread)

    def prepare_for(self, pod: Pod) -> Iterable[None]:
        rules = self._rules_of(pod)
        return self.snapshot.pods.prepare((each.matcher,) for each in rules.hard + rules.soft)

    def filter(self, pod: Pod, at: Rows) -> Verdicts:
        rules = self._rules_of(pod).hard
        for rule in rules:
            if (labelled := self.snapshot.grid.domains(rule.spread.topology_key)).any_missing:
                yield SPREAD_LABEL, labelled.missing[at]
        for rule in rules:
            spread, sums = rule.spread, self._sums(pod.spec, rule)
            most_ahead = spread.max_skew - (1 if selects(spread.selector, pod.labels) else 0)
            if (skewed := sums.skewed(most_ahead, spread.min_domains, at)) is not None:
                yield SPREAD_SKEW, skewed

    def score(self, pod: Pod, fits: Mask) -> Scores:
        if not (rules := self._rules_of(pod).soft):
            return ()
        grid = self.snapshot.grid
        crowding, unlabelled = np.zeros(grid.size), grid.everywhere(False)
        for rule in rules:
            sums = self._sums(pod.spec, rule)
            crowding += sums.by_row(sums.counts, ALL) / max(rule.spread.max_skew, 1)
            unlabelled |= grid.domains(rule.spread.topology_key).missing
        crowding[unlabelled] = crowding.max() + 1
        points = scaled(-crowding, fits, _SOFT_SPREAD_POINTS)
        return () if points is None else [("topology spread", points)]

    def label_keys(self, pod: Pod) -> Collection[str]:
        return self._rules_of(pod).label_keys

    def concerns(self, pod: Pod, other: Pod) -> bool:
        rules = self._rules_of(pod).hard if pod.spec.spread else ()
        return any(rule.matcher.matches(other, self.snapshot.pods.labels_of) for rule in rules)

    def repellers(self, pod: Pod) -> Iterator[tuple[str, Collection[str]]]:
        for rule in self._rules_of(pod).hard:
            yield rule.spread.topology_key, self.snapshot.pods.matching((rule.matcher,)).by_node

    def crowds(self, pod: Pod, other: Pod) -> Iterator[str]:
        """A pod that has the same rule keeps the skew by itself."""
        for rule in self._rules_of(other).hard if other.spec.spread else ():
            counts = rule.matcher.matches(pod, self.snapshot.pods.labels_of)
            if counts and rule.spread not in pod.spec.spread:
                yield rule.spread.topology_key

    def labels_watched_by(self, other: Pod) -> Collection[str]:
        return self._rules_of(other).label_keys if other.spec.spread else ()

    def retry_on(self, pod: Pod, codes: Collection[str]) -> Iterator[Topic]:
        if SPREAD_SKEW in codes:
            yield TOPOLOGY
            for rule in self._rules_of(pod).hard:
                yield from rule.matcher.topics()

    def remedy(self, pod: Pod, code: str, node: Node) -> Remedy:
        return Remedy("drop its topology spread constraints", replace(pod.spec, spread=()))

    def _sums(self, spec: PodSpec, rule: _Rule) -> DomainCounts:
        spread, grid = rule.spread, self.snapshot.grid
        tally = self.snapshot.pods.matching((rule.matcher,))
        if sums := tally.sums.get((spread.topology_key, rule.scope)):
            return sums
        eligible = grid.cached(rule.scope, partial(_eligible_nodes, grid, spec, spread))
        return self.snapshot.sums.of(tally, spread.topology_key, rule.scope, eligible)


def _eligible_nodes(grid: Grid, spec: PodSpec, spread: Spread) -> Mask:
    eligible = grid.everywhere(True)
    for key in _keys_beside(spec, spread):
        eligible &= ~grid.domains(key).missing
    if spread.honors_affinity:
        # The node pool acts as one more selector on every pod.
        eligible &= selected_nodes(grid, wishes_of(spec)) & ~grid.excluded
    if spread.honors_taints:
        eligible &= ~tainted_nodes(grid, spec.tolerations)
    return eligible


def _keys_beside(spec: PodSpec, spread: Spread) -> list[str]:
    return [each.topology_key for each in spec.spread if each.required == spread.required]
