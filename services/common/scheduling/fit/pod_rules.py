"""What other pods say about a node: host ports, topology spread, affinity and anti-affinity."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from wakeline.events.facts.pods import Pod, Spread
from wakeline.events.facts.selectors import selects
from wakeline.services.common.scheduling.fit import reasons
from wakeline.services.common.scheduling.fit.bounded import Bounded
from wakeline.services.common.scheduling.fit.census import Census
from wakeline.services.common.scheduling.fit.grid import (
    ALL,
    NAME,
    Floats,
    Grid,
    Mask,
    Rows,
    Verdicts,
)
from wakeline.services.common.scheduling.fit.needs import Matcher, Needs
from wakeline.services.common.scheduling.fit.node_rules import NodeRules
from wakeline.services.common.scheduling.fit.tally import DomainCounts, Tally

# Against 100 points for room, as with kube-scheduler's default weights.
_PREFERRED_POD_POINTS = 200
_SOFT_SPREAD_POINTS = 200


class PodRules:
    def __init__(self, grid: Grid, census: Census) -> None:
        self._grid = grid
        self._census = census
        self._node_rules: Bounded[bytes, NodeRules] = Bounded(256)

    def node_rules(self, needs: Needs) -> NodeRules:
        found = self._node_rules.get(needs.node_key)
        return found or self._node_rules.keep(needs.node_key, NodeRules(self._grid, needs.spec))

    def port_verdicts(self, needs: Needs, at: Rows) -> Verdicts:
        for port in needs.spec.host_ports:
            for holders in self._census.holding(port):
                yield reasons.HOST_PORT, self._any_near(holders, NAME, at)

    def verdicts(self, pod: Pod, needs: Needs, at: Rows) -> Verdicts:
        census = self._census
        for rule, _ in needs.hard_spread:
            if (labelled := self._grid.domains(rule.topology_key)).any_missing:
                yield reasons.SPREAD_LABEL, labelled.missing[at]
        for rule, matcher in needs.hard_spread:
            sums = self._spread_sums(needs, rule, matcher)
            counts = sums.counts.take(sums.eligible_domains)
            enough = len(counts) >= max(rule.min_domains, 1)
            fewest = counts.item(counts.argmin()) if enough else 0
            most = fewest + rule.max_skew - selects(rule.selector, pod.labels)
            yield reasons.SPREAD_SKEW, sums.by_row(sums.counts > most, at)
        if needs.affinity:
            yield from self._affinity_verdicts(pod, needs, at)
        for term in needs.anti_affinity:
            rivals = census.matching((term.matcher,))
            if rivals.by_node:
                yield reasons.POD_ANTI_AFFINITY, self._any_near(rivals, term.topology_key, at)
        for term, holders in census.repelling.candidates(pod):
            if term.matcher.matches(pod, census.labels_of):
                yield reasons.RESIDENT_ANTI_AFFINITY, self._any_near(holders, term.topology_key, at)

    def awaited(self, needs: Needs) -> Iterator[Tally]:
        """The pods whose coming, and not only their going, could let this one in."""
        if needs.partners:
            yield self._census.matching(needs.partners)
        for _, matcher in needs.hard_spread:
            yield self._census.matching((matcher,))

    def preferences(self, pod: Pod, needs: Needs, fits: Mask) -> Iterator[tuple[str, Floats]]:
        """The name of each preference that tells the nodes that fit apart, and its points."""
        census = self._census
        pulls = [(term, census.matching((term.matcher,))) for term in needs.preferred]
        pulls += [
            (term, holders)
            for term, holders in census.swaying.candidates(pod)
            if term.matcher.matches(pod, census.labels_of)
        ]
        if pulls:
            # A resident's required affinity has no weight, and counts as the least there is.
            pull = sum(
                (term.weight or 1) * self._near(tally, term.topology_key, ALL)
                for term, tally in pulls
            )
            if (points := _scaled(pull, fits, _PREFERRED_POD_POINTS)) is not None:
                yield "preferred pod affinity", points
        if needs.soft_spread:
            crowding: Any = 0
            unlabelled = self._grid.everywhere(False)
            for rule, matcher in needs.soft_spread:
                sums = self._spread_sums(needs, rule, matcher)
                crowding = crowding + sums.by_row(sums.counts, ALL) / max(rule.max_skew, 1)
                unlabelled |= self._grid.domains(rule.topology_key).missing
            crowding[unlabelled] = crowding.max() + 1
            if (points := _scaled(-crowding, fits, _SOFT_SPREAD_POINTS)) is not None:
                yield "topology spread", points

    def _affinity_verdicts(self, pod: Pod, needs: Needs, at: Rows) -> Verdicts:
        census = self._census
        partners = census.matching(needs.partners)
        keys = [term.topology_key for term in needs.affinity]
        is_first = not any(census.summed(partners, key).total for key in keys) and all(
            matcher.matches(pod, census.labels_of) for matcher in needs.partners
        )
        for key in keys:
            if is_first:
                yield reasons.POD_AFFINITY, self._grid.domains(key).missing[at]
            else:
                yield reasons.POD_AFFINITY, ~self._any_near(partners, key, at)

    def _near(self, tally: Tally, topology_key: str, at: Rows) -> Any:
        """How many of these pods share each node's domain."""
        sums = self._census.summed(tally, topology_key)
        return sums.by_row(sums.counts, at)

    def _any_near(self, tally: Tally, topology_key: str, at: Rows) -> Any:
        sums = self._census.summed(tally, topology_key)
        return sums.by_row(sums.occupied, at)

    def _spread_sums(self, needs: Needs, rule: Spread, matcher: Matcher) -> DomainCounts:
        tally = self._census.matching((matcher,))
        peers = needs.hard_spread if rule.required else needs.soft_spread
        keys = tuple(peer.topology_key for peer, _ in peers)
        scope = (needs.node_key, keys, rule.honors_affinity, rule.honors_taints)
        if sums := tally.sums.get((rule.topology_key, scope)):
            return sums
        eligible = self._grid.everywhere(True)
        for key in keys:
            eligible &= ~self._grid.domains(key).missing
        if rule.honors_affinity:
            eligible &= self.node_rules(needs).selected
        if rule.honors_taints:
            eligible &= ~self.node_rules(needs).tainted
        return self._census.summed(tally, rule.topology_key, scope, eligible)


def _scaled(values: Any, fits: Mask, points: int) -> Floats | None:
    among = values[fits]
    least, most = among.min(), among.max()
    return None if least == most else np.asarray((values - least) * (points / (most - least)))
