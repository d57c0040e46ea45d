"""Pods that may arrive on a node without a placement of Wakeline's, and what is kept for them.

They may never come, so they only keep others out. They meet nobody's affinity or spread.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from wakeline.events.facts.gangs import Room
from wakeline.events.facts.pods import Pod
from wakeline.events.position import Position
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.scheduler.fit.needs import Needs


class Expected(NamedTuple):
    """Another scheduler's nominee, or a pod whose bind is in doubt.

    As in kube-scheduler, a nominee yields to a higher `priority`. The other yields to nobody.
    """

    pod: Pod
    node: str
    position: Position
    priority: int | None
    needs: Needs

    @property
    def room(self) -> Room:
        return Room(self.node, self.pod.spec.requests)

    def keeps_out(self, priority: int) -> bool:
        return self.priority is None or priority <= self.priority


def is_nominee(pod: PodState) -> bool:
    return bool(pod.fact.nominated) and not pod.fact.spec.managed


def expected_pods(state: State, pending: Iterable[PodState]) -> list[Expected]:
    """`pending` must include every nominee."""
    found: list[tuple[Pod, str, Position, int | None]] = [
        (pod.fact, pod.fact.nominated, pod.observed_at, pod.fact.spec.priority)
        for pod in pending
        if is_nominee(pod)
    ]
    for pod, doubt in state.doubts.needing_room():
        found.append((pod.fact, doubt.event.node, doubt.position, None))
    found.sort(key=lambda each: each[2])
    return [Expected(*each, Needs(each[0].spec, each[0].namespace)) for each in found]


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
