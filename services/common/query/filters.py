"""Which events mean trouble, and which are about things with certain labels."""

from wakeline.events.base import Event, Thing
from wakeline.events.facts.health import Workload
from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.selectors import Selector, selects
from wakeline.events.types import cluster, evictions, health, lifecycle, placements
from wakeline.events.types.watched import NoticeObserved
from wakeline.projections.fold import Step
from wakeline.projections.state import State


def is_warning(event: Event | None) -> bool:
    """What a new era only restates is no news, and a deleted pod's exit is no failure."""
    if event is None or event.restated:
        return False
    match event:
        case health.PodHealthChanged() | health.NodeHealthChanged():
            return not event.health.well
        case health.WorkloadObserved():
            return event.workload.failure is not None
        case health.CoverageChanged():
            return bool(event.unread)
        case cluster.NodeObserved():
            return not event.node.ready
        case cluster.PodStatusChanged():
            return event.phase == "Failed" and not event.terminating
        case placements.PlacementRevoked():
            return event.refused
        case NoticeObserved():
            return event.notice.reason != "Scheduled"
    return isinstance(
        event,
        health.WarningObserved
        | placements.PodDeferred
        | evictions.PodDisrupted
        | evictions.EvictionRefused
        | lifecycle.SourceLost,
    )


class Labelled:
    """Call it with each step in turn. A thing keeps its last labels after it has gone."""

    def __init__(self, selector: Selector, state: State) -> None:
        self._selector = selector
        self._matching: set[str] = set()
        for pod in state.cluster.pods.values():
            self._note(pod.fact)
        for node in state.cluster.nodes_by_uid.values():
            self._note(node)
        for workload in state.health.workloads.values():
            self._note(workload)

    def __call__(self, step: Step) -> bool:
        match event := None if step.ignored else step.event:
            case lifecycle.EraStarted():
                self._matching.clear()
            case cluster.PodObserved():
                self._note(event.pod)
            case cluster.NodeObserved():
                self._note(event.node)
            case health.WorkloadObserved():
                self._note(event.workload)
        things: tuple[Thing, ...] = step.event.about() if step.event else ()
        # A pod's event also names its node, whose labels are not the pod's.
        things = (*things[:1], *(each for each in things[1:] if each.kind == "pod"))
        return any(str(each) in self._matching for each in things)

    def _note(self, fact: Pod | Node | Workload) -> None:
        matches = selects(self._selector, fact.labels)
        (self._matching.add if matches else self._matching.discard)(str(fact.thing()))
