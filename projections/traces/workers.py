"""A WorkerSet's part of its application's trace: each call for a pod, and each suspension."""

from wakeline.events.base import Thing
from wakeline.events.facts.workers import WHOLE_SET, WorkerSet
from wakeline.events.types import cluster, workers
from wakeline.projections.base import folds
from wakeline.projections.fold import Step
from wakeline.projections.state import State
from wakeline.projections.traces.pods import PodTraces
from wakeline.projections.traces.span_store import EraCache, SpanStore
from wakeline.projections.traces.spans import Scope, application_scope, unread


class WorkerTraces:
    """It must handle a pod's removal before `pods` does, which then forgets the pod."""

    def __init__(self, spans: SpanStore, pods: PodTraces) -> None:
        self._spans = spans
        self._pods = pods
        self.sets: EraCache[WorkerSet] = EraCache()

    def resume(self, state: State) -> None:
        self.sets.current.update(state.workers.sets.by_uid)
        for uid, progress in state.workers.progress.items():
            for group, phase in progress.phases.items():
                if phase == "Suspending":
                    self._suspend(uid, group, unread(progress.phase_at[group]))
            for event in (*progress.creates.values(), *progress.deletes.values()):
                self._expected(event, unread(progress.expected_at[event.key]))

    def end_era(self) -> None:
        self.sets.start_era()

    def scope_of(self, thing: Thing) -> Scope | None:
        return self._scope(thing.uid)

    @folds(workers.WorkerSetObserved)
    def _observed(self, event: workers.WorkerSetObserved, step: Step) -> None:
        fact = event.worker_set
        changed = self.sets.get(fact.uid) != fact
        self.sets.put(fact.uid, fact)
        if changed and (scope := self._scope(fact.uid)):
            self._spans.instant("workerset observed", scope, step)
        names = {_suspension(name) for name in (WHOLE_SET, *(each.name for each in fact.groups))}
        for lane in list(self._spans.open.get(fact.uid, ())):
            if lane.startswith(_suspension("")) and lane not in names:
                self._spans.end(fact.uid, lane, step)

    @folds(workers.WorkerSetRemoved)
    def _removed(self, event: workers.WorkerSetRemoved, step: Step) -> None:
        if scope := self._scope(event.set_uid):
            self._spans.instant("workerset removed", scope, step)
            self._spans.end_all(event.set_uid, step)
            self.sets.pop(event.set_uid)

    @folds(workers.PhaseChanged)
    def _phase_changed(self, event: workers.PhaseChanged, step: Step) -> None:
        if event.phase == "Suspending":
            self._suspend(event.set_uid, event.group, step)
        elif scope := self._scope(event.set_uid):
            self._spans.end(event.set_uid, _suspension(event.group), step)
            outcome = "suspended" if event.phase == "Suspended" else "resumed"
            self._spans.instant(f"{_level(event.group)} {outcome}", scope, step)

    @folds(workers.CreateExpected, workers.DeleteExpected)
    def _expected(self, event: workers.Expectation, step: Step) -> None:
        spans, uid = self._spans, event.set_uid
        if (under := self._scope(uid)) is None:
            return
        name = "pod creation"
        if isinstance(event, workers.DeleteExpected):
            name = "pod deletion"
            during = spans.at(uid, _suspension(event.group)) or spans.at(
                uid, _suspension(WHOLE_SET)
            )
            if during and during.start.position < step.position:
                under = during.scope
        spans.begin(uid, f"call {event.key}", name, under.about(event.pod()), step)

    @folds(workers.ExpectationDropped)
    def _dropped(self, event: workers.ExpectationDropped, step: Step) -> None:
        self._spans.end(
            event.set_uid, f"call {event.pod_uid or event.pod_name}", step, event.detail
        )

    @folds(cluster.PodObserved)
    def _pod_observed(self, event: cluster.PodObserved, step: Step) -> None:
        pod = event.pod
        if pod.application in self.sets.current:
            self._spans.end(pod.application, f"call {pod.name}", step)
            if pod.terminating:
                self._spans.end(pod.application, f"call {pod.uid}", step)

    @folds(cluster.PodStatusChanged, cluster.PodRemoved)
    def _pod_going(self, event: cluster.PodEvent, step: Step) -> None:
        if not isinstance(event, cluster.PodStatusChanged) or event.terminating:
            self._spans.end(self._pods.application_of(event.uid), f"call {event.uid}", step)

    def _suspend(self, uid: str, group: str, step: Step) -> None:
        if scope := self._scope(uid):
            self._spans.begin(uid, _suspension(group), f"{_level(group)} suspension", scope, step)

    def _scope(self, uid: str) -> Scope | None:
        fact = self.sets.get(uid)
        return application_scope(fact.application()).about(fact.thing()) if fact else None


def _suspension(group: str) -> str:
    return f"suspension {group}"


def _level(group: str) -> str:
    return "group" if group else "workerset"
