"""Tells in a cordoned node's trace that a disruption budget keeps pods on it."""

from collections.abc import Iterable, Iterator

from wakeline.events.facts.health import BudgetStatus
from wakeline.events.facts.pods import Pod
from wakeline.events.types import cluster, evictions, health
from wakeline.projections.base import folds
from wakeline.projections.failures import Ending, refuses_eviction
from wakeline.projections.fold import Step
from wakeline.projections.health import guards
from wakeline.projections.state import State
from wakeline.projections.traces.nodes import NodeTraces
from wakeline.projections.traces.pods import PodTraces
from wakeline.projections.traces.span_store import EraCache, SpanStore
from wakeline.projections.traces.spans import span_id


class DrainTraces:
    """It must handle each event after `nodes` and `pods`, whose facts it reads."""

    def __init__(self, spans: SpanStore, nodes: NodeTraces, pods: PodTraces) -> None:
        self._spans, self._nodes, self._pods = spans, nodes, pods
        self._closed: dict[str, BudgetStatus] = {}
        self._waiving: set[str] = set()
        # For each cordoned node, the budgets that have been told of since they last opened.
        self._told: EraCache[dict[str, bool]] = EraCache()

    def resume(self, state: State) -> None:
        self._closed = {uid: b for uid, b in state.health.budgets.items() if not b.allowed}
        rules = state.evictions.budgets.by_uid
        self._waiving = {uid for uid, each in rules.items() if each.waives_unready}
        for node in state.cluster.nodes_by_uid.values():
            if node.unschedulable:
                self._told.put(node.name, {})
        for name, budget in self._news(self._on_cordoned(), self._closed.values()):
            self._told.current[name][budget.uid] = budget.needs_every_pod

    def end_era(self) -> None:
        self._closed.clear()
        self._waiving.clear()
        self._told.start_era()

    @folds(cluster.NodeObserved)
    def _node_observed(self, event: cluster.NodeObserved, step: Step) -> None:
        name = event.node.name
        if not event.node.unschedulable:
            self._told.pop(name)
        elif name not in self._told.current:
            self._told.put(name, self._told.get(name) or {})
            if self._closed:
                self._tell(self._on_cordoned(), self._closed.values(), step)

    @folds(cluster.NodeRemoved)
    def _node_removed(self, event: cluster.NodeRemoved, step: Step) -> None:
        self._told.pop(event.name)

    @folds(cluster.PodObserved)
    def _pod_observed(self, event: cluster.PodObserved, step: Step) -> None:
        if event.pod.node in self._told.current:
            self._tell([event.pod], self._closed.values(), step)

    @folds(health.BudgetStatusChanged)
    def _status_changed(self, event: health.BudgetStatusChanged, step: Step) -> None:
        budget = event.budget
        if budget.allowed:
            self._forget(budget.uid)
        else:
            self._closed[budget.uid] = budget
            self._tell(self._on_cordoned(), [budget], step)

    @folds(health.BudgetStatusDropped)
    def _status_dropped(self, event: health.BudgetStatusDropped, step: Step) -> None:
        self._forget(event.budget.uid)

    @folds(evictions.BudgetObserved)
    def _rules_observed(self, event: evictions.BudgetObserved, step: Step) -> None:
        self._waiving.discard(event.budget.uid)
        if event.budget.waives_unready:
            self._waiving.add(event.budget.uid)

    @folds(evictions.BudgetRemoved)
    def _rules_removed(self, event: evictions.BudgetRemoved, step: Step) -> None:
        self._waiving.discard(event.uid)

    def _forget(self, uid: str) -> None:
        self._closed.pop(uid, None)
        for told in self._told.current.values():
            told.pop(uid, None)

    def _on_cordoned(self) -> Iterator[Pod]:
        cordoned = self._told.current
        pods = self._pods.pods.current.values() if cordoned else ()
        return (pod.fact for pod in pods if pod.fact.node in cordoned)

    def _news(
        self, pods: Iterable[Pod], budgets: Iterable[BudgetStatus]
    ) -> Iterator[tuple[str, BudgetStatus]]:
        for pod in (each for each in pods if not each.tied_to_node):
            for budget in budgets:
                is_news = self._told.current[pod.node].get(budget.uid) != budget.needs_every_pod
                waives = budget.uid in self._waiving
                if is_news and guards(budget, pod) and refuses_eviction(budget, pod, waives):
                    yield pod.node, budget

    def _tell(self, pods: Iterable[Pod], budgets: Iterable[BudgetStatus], step: Step) -> None:
        for name, budget in self._news(pods, budgets):
            blocked = self._told.current[name][budget.uid] = budget.needs_every_pod
            if node := self._nodes.nodes.get(name):
                title = f"drain {'blocked' if blocked else 'waits'}: {budget.name}"
                id = span_id(node.fact.uid, "drain", budget.uid, step.position)
                span = self._spans.instant(title, node.scope, step, id=id)
                cordon = node.causes.get(Ending.DRAIN)
                span.links += (cordon,) if cordon else ()
                if blocked:
                    span.fail(f"{budget.thing()} needs every one of its pods")
