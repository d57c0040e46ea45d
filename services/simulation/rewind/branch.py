"""A copy of a past state, on which the production planner goes on with changed facts.

It works from the folded facts, so every constraint that was logged of a pod still binds it.
"""

from collections.abc import Iterable
from contextlib import closing

from wakeline.events.base import Event
from wakeline.events.facts.pods import Pod
from wakeline.events.types.cluster import (
    ApplicationDeclared,
    NodeRemoved,
    PodObserved,
    PodRemoved,
)
from wakeline.events.types.evictions import EvictionOrdered
from wakeline.events.types.workers import WorkerSetObserved
from wakeline.projections.state import State
from wakeline.services.common.scheduling.forward import claims
from wakeline.services.common.scheduling.forward.run import ForwardRun, adopted, as_new
from wakeline.services.common.scheduling.work import finish

# Longer than a queue's default preemption delay, and far shorter than a gang's deadline.
HORIZON_MS = 60_000


class Branch:
    """`gone` has the pods that it took away, each with a result and its cause."""

    def __init__(self, past: State, now_ms: int) -> None:
        self.state = State.restore(past.save())
        self.gone: dict[str, tuple[str, str]] = {}
        self._now_ms = now_ms

    def fold(self, events: Iterable[Event]) -> None:
        """As one record that counts."""
        self.state.apply(events, self._now_ms)

    def adopt_all(self) -> None:
        """Make every pod Wakeline's, whichever scheduler it names."""
        pods = [pod.fact for pod in self.state.cluster.pods.values()]
        self.fold(PodObserved(adopted(pod)) for pod in pods if not pod.spec.managed)

    def remove_pod(self, pod: Pod, result: str, cause: str) -> None:
        self.gone[pod.uid] = result, cause
        self._remove(pod)

    def remove_node(self, name: str) -> None:
        """A pod whose owner would make it again waits anew, under its old name."""
        cluster = self.state.cluster
        usage = cluster.usage.get(name)
        residents = [usage.pods[uid].fact for uid in sorted(usage.pods)] if usage else []
        self.fold([NodeRemoved(cluster.nodes[name].fact.uid, name)])
        for pod in residents:
            remade = pod.owner and not pod.tied_to_node and not pod.terminating
            if pod.node and not remade:
                self.remove_pod(pod, "lost", f"{name} has gone, and nothing makes the pod again")
            else:
                self._remove(pod)
                self.fold([PodObserved(as_new(adopted(pod)))])

    def add(self, events: list[Event]) -> None:
        """A pod or a WorkerSet takes the place of one with its name."""
        state = self.state
        added = [event.pod for event in events if isinstance(event, PodObserved)]
        names = {(pod.namespace, pod.name) for pod in added}
        sets = [event.worker_set for event in events if isinstance(event, WorkerSetObserved)]
        namesakes = (state.workers.sets.named(each.namespace, each.name) for each in sets)
        owners = {each.uid for each in namesakes if each}
        for pod in [each.fact for each in state.cluster.pods.values()]:
            if (pod.namespace, pod.name) in names or pod.application in owners:
                self.remove_pod(pod, "replaced", "a manifest takes its place")
        declared = set(state.applications.declared)
        self.fold(
            event
            for event in events
            if not (isinstance(event, ApplicationDeclared) and event.application.id in declared)
        )

    def play(self) -> None:
        """Decide until nothing is left to decide within the horizon. Every effect succeeds."""
        with closing(ForwardRun(self.state, self._now_ms)) as forward:
            forward.on_eviction = self._note_eviction
            finish(forward.play(self._now_ms + HORIZON_MS))

    def _remove(self, pod: Pod) -> None:
        freed = claims.released(self.state.devices, pod)
        self.fold([PodRemoved(pod.uid, pod.namespace, pod.name), *freed])

    def _note_eviction(self, pod: Pod, order: EvictionOrdered) -> None:
        self.gone[pod.uid] = "evicted", order.message
