"""The trace of a Job, a Deployment or another workload. One that owns pods shares it with them."""

from collections.abc import Callable

from msgspec import Struct

from wakeline.events.base import Thing
from wakeline.events.facts.health import StatusCondition, Workload
from wakeline.events.facts.pods import Owner
from wakeline.events.types.health import WorkloadObserved, WorkloadRemoved
from wakeline.projections.base import folds
from wakeline.projections.fold import Step
from wakeline.projections.state import State
from wakeline.projections.traces.span_store import EraCache, Recent, SpanStore
from wakeline.projections.traces.spans import Context, Scope, span_id, trace_for

WORKLOAD_KINDS = ("cronjob", "daemonset", "deployment", "job", "replicaset", "statefulset")
_ROLLING = ("DaemonSet", "Deployment", "StatefulSet")
_WORK = "work"
MOST_LINKS = 10


class _Owned(Struct, gc=False):
    """By UID, of the things that it owns: those that last failed, and those that were last seen."""

    failed: dict[str, Context] = {}
    seen: dict[str, Context] = {}


class WorkloadTraces:
    """Of a workload and its application, the one that is logged second hangs under the other."""

    def __init__(self, spans: SpanStore, application: Callable[[Thing], Scope | None]) -> None:
        self._spans, self._application = spans, application
        self.logged_first: Recent[bool] = Recent()
        self.workloads: EraCache[Workload] = EraCache()
        # Not kept with the workloads, since pods may come first, and their owners never.
        self._owned: Recent[_Owned] = Recent()

    def resume(self, state: State) -> None:
        self.workloads.current.update(state.health.workloads)
        for fact in state.health.workloads.values():
            self._join_owner(fact)

    def end_era(self) -> None:
        self.workloads.start_era()

    def scope_of(self, uid: str) -> Scope | None:
        fact = self.workloads.get(uid)
        return _scope(fact.thing()) if fact else None

    def note_seen(self, owner: Owner, scope: Scope) -> None:
        _keep(self._owned_by(owner.uid).seen, scope.thing.uid, scope.context)

    def note_failure(self, owner: Owner | None, failure: Scope) -> None:
        """Should its owner fail, or its owner's owner, they link to this span."""
        above = self.workloads.get(owner.uid) if owner else None
        for each in filter(None, (owner, above and above.owner)):
            _keep(self._owned_by(each.uid).failed, failure.thing.uid, failure.context)

    @folds(WorkloadObserved)
    def _observed(self, event: WorkloadObserved, step: Step) -> None:
        spans, fact = self._spans, event.workload
        before, scope = self.workloads.get(fact.uid), _scope(fact.thing())
        same_era = fact.uid in self.workloads.current
        self.workloads.put(fact.uid, fact)
        self._join_owner(fact)
        if before is None:
            self._introduce(fact, scope, step)
        for change in _changes(before, fact) if before else ():
            spans.instant(f"{scope.thing.kind} {change}", scope, step)
        revised = before and before.revision not in ("", fact.revision)
        if fact.kind == "Job" and not (same_era or fact.failure or _is_done(fact)):
            spans.begin(fact.uid, _WORK, "job active", scope, step)
        elif fact.kind in _ROLLING and (revised or (not same_era and fact.updated < fact.desired)):
            spans.begin(fact.uid, _WORK, "rollout", scope, step)
        if revised and (owned := self._owned.get(fact.uid)):
            owned.failed.clear()
        if (failure := fact.failure) is None:
            if _is_done(fact):
                spans.end(fact.uid, _WORK, step)
            return
        name = _failure_name(fact, failure)
        if not (before and before.failure and _failure_name(before, before.failure) == name):
            span, owned = spans.instant(name, scope, step), self._owned.get(fact.uid) or _Owned()
            span.fail(str(failure), *(owned.failed or owned.seen).values())
            self.note_failure(fact.owner, span.scope)
            # Its owner's failure may have been logged first, with nothing to link to.
            if fact.owner and (owner := self.workloads.get(fact.owner.uid)):
                told = spans.instant(name, _scope(owner.thing()), step)
                told.fail(span.error if owner.failure else "", span.scope.context)
            if work := spans.end(fact.uid, _WORK, step, str(failure)):
                work.error_type = name.rpartition(": ")[2]

    @folds(WorkloadRemoved)
    def _removed(self, event: WorkloadRemoved, step: Step) -> None:
        if fact := self.workloads.pop(event.workload.uid):
            self._spans.instant(f"{fact.kind.lower()} removed", _scope(fact.thing()), step)
            self._spans.end_all(fact.uid, step)
            self._owned.pop(fact.uid, None)
            self.logged_first.pop(fact.uid, None)

    def _introduce(self, fact: Workload, scope: Scope, step: Step) -> None:
        """Its owner has another trace, so each links to the other."""
        root = self._spans.root(f"{scope.thing.kind} observed", scope, "", step)
        if (application := self._application(scope.thing)) is None:
            self.logged_first.put(fact.uid, True)
        elif application.context.trace.submitter:
            root.links += (application.context,)
        else:
            root.parent_id = application.context.span_id
        if fact.owner and fact.owner.kind.lower() in WORKLOAD_KINDS:
            owner = fact.owner
            above = _scope(owner.thing(fact.namespace))
            root.links += (above.context,)
            span = self._spans.instant(f"{scope.thing.kind} created", above, step)
            span.links += (scope.context,)

    def _join_owner(self, fact: Workload) -> None:
        if fact.owner and fact.kind == "ReplicaSet" and fact.desired:
            self.note_seen(fact.owner, _scope(fact.thing()))

    def _owned_by(self, uid: str) -> _Owned:
        owned = self._owned.get(uid) or _Owned()
        self._owned.put(uid, owned)
        return owned


def _scope(thing: Thing) -> Scope:
    """The trace is that of the application which is derived from its pods."""
    trace = trace_for("", "application", thing.uid, 0)
    return Scope(thing, Context(trace, span_id(thing.kind, thing.uid)), thing.uid)


def _keep(newest: dict[str, Context], uid: str, context: Context) -> None:
    newest.pop(uid, None)
    newest[uid] = context
    if len(newest) > MOST_LINKS:
        del newest[next(iter(newest))]


def _changes(before: Workload, fact: Workload) -> list[str]:
    happened = {
        "revised": before.revision not in ("", fact.revision),
        "scaled": before.desired != fact.desired,
        "suspended": fact.suspended and not before.suspended,
        "resumed": before.suspended and not fact.suspended,
        "completed": fact.holds("Complete") and not before.holds("Complete"),
        "recovered": before.failure and not fact.failure,
    }
    return [change for change, did in happened.items() if did]


def _is_done(fact: Workload) -> bool:
    if fact.kind == "Job":
        return fact.holds("Complete")
    settled = fact.desired == fact.current == fact.updated == fact.available
    return settled and fact.observed_generation >= fact.generation


def _failure_name(fact: Workload, failure: StatusCondition) -> str:
    reason = failure.diagnosis.code if failure.diagnosis else failure.reason
    what = {"ReplicaFailure": "lacks pods", "Progressing": "stuck"}.get(failure.type, "failed")
    return f"{fact.kind.lower()} {what}{f': {reason}' if reason else ''}"
