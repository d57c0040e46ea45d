"""A copy of a past state, on which the production planner goes on with changed facts.

It works from the folded facts, so every constraint that was logged of a pod still binds it.
"""

from collections.abc import Iterable
from contextlib import closing

from msgspec.structs import replace

from wakeline.events.base import Event
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.selectors import selects
from wakeline.events.types.cluster import (
    ApplicationDeclared,
    NodeRemoved,
    PodBound,
    PodObserved,
    PodRemoved,
)
from wakeline.events.types.evictions import BudgetObserved
from wakeline.events.types.workers import WorkerSetObserved
from wakeline.projections.state import State
from wakeline.services.common.scheduling.planner import Planner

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
        self.fold(PodObserved(_adopted(pod)) for pod in pods if not pod.spec.managed)

    def remove_pod(self, pod: Pod, result: str, cause: str) -> None:
        self.gone[pod.uid] = result, cause
        self.fold([PodRemoved(pod.uid, pod.namespace, pod.name)])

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
                fresh = replace(_adopted(pod), node="", phase="Pending", ready=False)
                self.fold([PodRemoved(pod.uid, pod.namespace, pod.name), PodObserved(fresh)])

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
        state, end_ms = self.state, self._now_ms + HORIZON_MS
        with closing(Planner(state)) as planner:
            while state.writers.brake.stops != "all":
                self.fold(events := planner.decide(self._now_ms))
                if self._evict() or events or planner.busy:
                    continue
                deadline_ms = planner.next_deadline_ms()
                if deadline_ms is None or max(deadline_ms, self._now_ms + 1) > end_ms:
                    break
                self._now_ms = max(deadline_ms, self._now_ms + 1)
        placed = [(pod.fact, pod.node) for pod in state.cluster.placed.values()]
        self.fold(PodBound(pod.uid, pod.namespace, pod.name, node) for pod, node in placed)

    def _evict(self) -> bool:
        evictions, pods = self.state.evictions, self.state.cluster.pods
        victims = [(pods[uid].fact, by) for uid, by in evictions.by_victim.items() if uid in pods]
        for pod, order in victims:
            # The disruption controller would count the loss.
            self.fold(
                [
                    BudgetObserved(replace(budget, allowed=max(0, budget.allowed - 1)))
                    for budget in evictions.budgets
                    if budget.namespace == pod.namespace and not pod.terminating
                    if selects(budget.selector, pod.labels)
                ]
            )
            self.remove_pod(pod, "evicted", order.event.message)
        return bool(victims)


def _adopted(pod: Pod) -> Pod:
    return replace(pod, spec=replace(pod.spec, managed=True))
