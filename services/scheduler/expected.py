"""Pods that may arrive on a node without a placement of Wakeline's, and whose room is left free."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from wakeline.events.facts.gangs import Room
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.selectors import selects
from wakeline.events.position import Position
from wakeline.projections.pods import PodState
from wakeline.projections.state import State


class Expected(NamedTuple):
    """Another scheduler's nominee, or a pod whose bind is in doubt.

    As in kube-scheduler, a nominee yields to a higher `priority`. The other yields to nobody.
    """

    pod: Pod
    node: str
    position: Position
    priority: int | None

    @property
    def room(self) -> Room:
        return Room(self.node, self.pod.spec.requests, 1)

    def has_rules_with(self, newcomer: Pod) -> bool:
        """Whether it could keep that pod off a node by more than the resources it takes."""
        own, other = self.pod.spec, newcomer.spec
        # A nominee may never come, so nobody may go to a node for its sake.
        attracts = any(selects(term.selector, self.pod.labels) for term in other.affinity)
        if attracts and self.priority is not None:
            return False
        return bool(
            own.anti_affinity
            or other.anti_affinity
            or other.spread
            or (own.host_ports and other.host_ports)
            or (own.claims and other.claims)
        )

    def without_requests(self) -> Pod:
        spec = replace(self.pod.spec, requests={})
        return replace(self.pod, uid=f"{self.pod.uid} on {self.node}", spec=spec)


def is_nominee(pod: PodState) -> bool:
    return bool(pod.fact.nominated) and not pod.fact.spec.managed


def expected_pods(state: State, pending: Iterable[PodState]) -> list[Expected]:
    """`pending` must include every nominee."""
    found = [
        Expected(pod.fact, pod.fact.nominated, pod.observed_at, pod.fact.spec.priority)
        for pod in pending
        if is_nominee(pod)
    ]
    found += [
        Expected(pod.fact, doubt.event.node, doubt.position, None)
        for pod, doubt in state.doubts.needing_room()
    ]
    return sorted(found, key=lambda each: each.position)
