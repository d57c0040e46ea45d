"""Pods that may arrive on a node without a placement of Wakeline's, and what is kept for them.

They may never come, so they only keep others out. They meet nobody's affinity or spread.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from wakeline.events.facts.gangs import Room
from wakeline.events.facts.pods import Pod
from wakeline.events.position import Position
from wakeline.projections.nodes import NodeState, lacking
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.scheduling.fit.needs import Needs


class Expected(NamedTuple):
    """Another scheduler's nominee, or a pod whose bind is in doubt.

    It yields to no priority. A nominee's scheduler would not know, and both pods would be bound.
    """

    pod: Pod
    node: str
    position: Position
    needs: Needs

    @property
    def room(self) -> Room:
        return Room(self.node, self.pod.spec.requests)


def is_nominee(pod: PodState) -> bool:
    return bool(pod.fact.nominated) and not pod.fact.spec.managed


def expected_pods(state: State, pending: Iterable[PodState]) -> list[Expected]:
    """`pending` must include every nominee."""
    found = [
        (pod.fact, pod.fact.nominated, pod.observed_at)
        for pod in pending
        if is_nominee(pod) and _could_run_on(pod.fact, state.cluster.nodes.get(pod.fact.nominated))
    ]
    for pod, doubt in state.doubts.needing_room():
        found.append((pod.fact, doubt.event.node, doubt.position))
    found.sort(key=lambda each: each[2])
    return [Expected(*each, Needs(each[0].spec, each[0].namespace)) for each in found]


def _could_run_on(pod: Pod, node: NodeState | None) -> bool:
    """A nomination stays until its scheduler looks again, which one that has gone never does."""
    if node is None or pod.spec.gates:
        return False
    spec, fact = pod.spec, node.fact
    terms = spec.node_affinity
    return (
        not lacking(fact.allocatable, {}, spec.requests)
        and spec.node_selector.items() <= fact.labels.items()
        and (terms is None or any(term.matches(fact.name, fact.labels) for term in terms))
    )


class Conflicts:
    """Which whole nodes an expected pod denies to newcomers. It stands for one state."""

    def __init__(self, state: State) -> None:
        self._nodes = state.cluster.nodes
        self._labels_of = state.namespaces.labels_of
        self._domains: dict[str, dict[str | None, list[str]]] = {}

    def rooms(self, expected: Expected, newcomers: Sequence[tuple[Pod, Needs]]) -> list[Room]:
        """Each takes all of its node's places for pods."""
        if expected.node not in self._nodes:
            return []
        names = (name for each in newcomers for name in self._denied(expected, *each))
        return [
            Room(name, {"pods": self._nodes[name].fact.allocatable.get("pods", 0)})
            for name in dict.fromkeys(names)
        ]

    def _denied(self, expected: Expected, pod: Pod, needs: Needs) -> Iterator[str]:
        ports = expected.pod.spec.host_ports
        if any(own.conflicts_with(other) for own in pod.spec.host_ports for other in ports):
            yield expected.node
        terms = [(term.topology_key, term.matcher, pod) for term in expected.needs.anti_affinity]
        terms += [(term.topology_key, term.matcher, expected.pod) for term in needs.anti_affinity]
        terms += [(rule.topology_key, matcher, expected.pod) for rule, matcher in needs.hard_spread]
        for topology_key, matcher, other in terms:
            if matcher.matches(other, self._labels_of):
                yield from self._domain_of(expected.node, topology_key)

    def _domain_of(self, node: str, topology_key: str) -> list[str]:
        if topology_key not in self._domains:
            by_value = self._domains[topology_key] = {}
            for name in sorted(self._nodes):
                value = self._nodes[name].fact.labels.get(topology_key)
                by_value.setdefault(value, []).append(name)
        value = self._nodes[node].fact.labels.get(topology_key)
        return [] if value is None else self._domains[topology_key][value]
