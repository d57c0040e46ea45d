"""An application's trace: it is declared, and each of its pods waits, is placed, bound and runs."""

from collections.abc import Callable
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from wakeline.events.base import Thing
from wakeline.events.facts.applications import Application
from wakeline.events.facts.pods import Pod
from wakeline.events.position import START, Position, parse_position
from wakeline.events.stamp import Voided
from wakeline.events.types import cluster, placements
from wakeline.events.types.gangs import GangPlaced
from wakeline.projections.base import folds
from wakeline.projections.fold import Step
from wakeline.projections.state import State
from wakeline.projections.traces.span_store import EraCache, Recent, SpanStore
from wakeline.projections.traces.spans import (
    Context,
    Scope,
    application_scope,
    root_scope,
    span_id,
    trace_for,
    unread,
)
from wakeline.projections.traces.workloads import MOST_LINKS, WorkloadTraces

WAITING = "pod waiting"
_PLACED = "pod placed"
_LIFE = "life"


class _Followed(Struct, gc=False):
    """`scope` is made at first use. Until then `wait_at` and `placed_at` tell what is open."""

    fact: Pod
    application: Application | None
    observed_at: Position
    wait_at: Position = START
    placed_at: Position = START
    node: str = ""
    scope: Scope | None = None
    restarts: int = 0


class PodTraces:
    # Called with a leaving pod's facts before and after each change.
    on_leaving: Callable[[Pod | None, Pod, Scope, Step], None]

    def __init__(self, spans: SpanStore, workloads: WorkloadTraces) -> None:
        self._spans, self._workloads = spans, workloads
        self._removed_roots: Recent[bool] = Recent()
        self.applications: EraCache[Application] = EraCache()
        self.pods: EraCache[_Followed] = EraCache()

    def resume(self, state: State) -> None:
        declared = state.applications.declared
        self.applications.current.update(declared)
        self.pods.current.update(
            (
                uid,
                _Followed(
                    pod.fact,
                    declared.get(pod.fact.application),
                    pod.observed_at,
                    pod.wait_at,
                    START if pod.fact.node else pod.placed_at,
                    pod.node,
                ),
            )
            for uid, pod in state.cluster.pods.items()
        )
        for uid, hold in state.gate.held.items():
            pod = self.pods.current.get(uid)
            if pod and pod.application is None and hold.since == pod.observed_at:
                self._introduce(pod, unread(hold.since))
        for uid, health in state.health.pods.items():
            self.pods.current[uid].restarts = sum(each.restarts for each in health.containers)
        workloads = state.health.workloads.values()
        for job in (each for each in workloads if each.kind == "Job" and not each.finished_ms):
            for uid in islice(state.cluster.members.get(job.uid, ()), MOST_LINKS):
                self._join_job(self.pods.current[uid])

    def end_era(self) -> None:
        for uid, pod in self.pods.current.items():
            if pod.wait_at or pod.placed_at:
                self._scope(pod)
            self.settle(uid)
        self.pods.start_era()
        self.applications.start_era()

    def scope_of(self, thing: Thing) -> Scope | None:
        if thing.kind == "pod":
            pod = self.pods.get(thing.uid)
            return self._scope(pod) if pod else None
        id = application_of_gang(thing) if thing.kind == "gang" else thing.uid
        application, thing = self.applications.get(id), replace(thing, uid=id)
        return application_scope(application).about(thing) if application else None

    def application_of(self, pod_uid: str) -> str:
        pod = self.pods.get(pod_uid)
        return pod.fact.application if pod else ""

    def settle(self, uid: str) -> None:
        """Put a held pod's spans in their trace: its application's, if that has come."""
        kept = self._spans.kept_back.pop(uid, None)
        if kept is None or (pod := self.pods.get(uid)) is None:
            return
        pod.application = self.applications.get(pod.fact.application)
        trace, (home, links) = self._scope(pod).context.trace, _home(pod)
        trace.id = home.trace.id
        trace.submitter = home.trace.submitter
        trace.sampled = home.trace.sampled
        kept[0].parent_id = home.span_id
        kept[0].links += links
        self._spans.finished += kept

    @folds(cluster.ApplicationDeclared)
    def _declared(self, event: cluster.ApplicationDeclared, step: Step) -> None:
        fact = event.application
        before, scope = self.applications.get(fact.id), application_scope(fact)
        self.applications.put(fact.id, fact)
        if self._removed_roots.pop(scope.context.span_id, None):
            # An owner's application goes with its last pod. Its root has been sent already.
            self._spans.instant("application declared again", scope, step)
        elif before is None or application_scope(before).context != scope.context:
            submitter, owner = scope.context.trace.submitter, self._workloads.scope_of(fact.id)
            root = self._spans.root("application declared", scope, submitter, step)
            if owner and submitter:
                root.links += (owner.context,)
            elif owner and fact.id in self._workloads.logged_first:
                root.parent_id = owner.context.span_id
        self._spans.remember(step.position, scope.context)

    @folds(cluster.ApplicationRemoved)
    def _application_removed(self, event: cluster.ApplicationRemoved, step: Step) -> None:
        if fact := self.applications.pop(event.id):
            scope = application_scope(fact)
            self._spans.instant("application removed", scope, step)
            self._removed_roots.put(scope.context.span_id, True)

    @folds(cluster.PodObserved)
    def _observed(self, event: cluster.PodObserved, step: Step) -> None:
        fact = event.pod
        same_era = fact.uid in self.pods.current
        pod = self.pods.get(fact.uid)
        before = pod.fact if pod else None
        if pod is None:
            pod = _Followed(fact, self.applications.get(fact.application), step.position)
            self._introduce(pod, step)
            self._join_job(pod)
        elif not same_era and (old := pod.scope) and self._scope(pod) is not old:
            # Its application was derived anew, from another of its pods.
            self._introduce(pod, step)
        self.pods.put(fact.uid, pod)
        self._spans.remember(step.position, self._scope(pod).context)
        pod.observed_at = step.position
        if not (same_era or fact.node or fact.leaving):
            self._spans.begin(fact.uid, _LIFE, "pod pending", self._scope(pod), step)
        self._advance(pod, before, fact, step)

    @folds(cluster.PodBound)
    def _bound(self, event: cluster.PodBound, step: Step) -> None:
        if pod := self.pods.get(event.uid):
            self._advance(pod, pod.fact, replace(pod.fact, node=event.node), step)

    @folds(cluster.PodStatusChanged)
    def _status_changed(self, event: cluster.PodStatusChanged, step: Step) -> None:
        if pod := self.pods.get(event.uid):
            self._advance(pod, pod.fact, event.applied_to(pod.fact), step)

    @folds(cluster.PodRemoved)
    def _removed(self, event: cluster.PodRemoved, step: Step) -> None:
        if pod := self.pods.get(event.uid):
            self._spans.instant("pod removed", self._scope(pod), step, pod.fact.node)
            self._spans.end(event.uid, _LIFE, step)
            self.settle(event.uid)
            self.pods.pop(event.uid)

    @folds(placements.PodDeferred)
    def _deferred(self, event: placements.PodDeferred, step: Step) -> None:
        if (pod := self.pods.get(event.uid)) is None:
            return
        scope, fact = self._scope(pod), pod.fact
        life = self._spans.at(fact.uid, _LIFE)
        if not (fact.node or fact.leaving or (life and life.name == _PLACED)):
            self._spans.begin(fact.uid, _LIFE, WAITING, scope, step)

    @folds(placements.PodPlaced)
    def _placed(self, event: placements.PodPlaced, step: Step) -> None:
        self._place(event.uid, event.node, step)

    @folds(GangPlaced)
    def _gang_placed(self, event: GangPlaced, step: Step) -> None:
        for member in event.members:
            self._place(member.uid, member.node, step)

    @folds(placements.PlacementRevoked)
    def _revoked(self, event: placements.PlacementRevoked, step: Step) -> None:
        if pod := self.pods.get(event.uid):
            self._spans.instant("placement revoked", self._scope(pod), step, event.node)
            life = self._spans.at(event.uid, _LIFE)
            if life and life.start.position == parse_position(event.placement):
                self._spans.end(event.uid, _LIFE, step, event.reason or "revoked")

    def _place(self, uid: str, node: str, step: Step) -> None:
        if (pod := self.pods.get(uid)) is None:
            return
        scope = self._scope(pod)
        if void := next((each for each in step.remarks if isinstance(each, Voided)), None):
            self._spans.instant("placement void", scope, step, node).error = void.reason
        else:
            self._spans.begin(uid, _LIFE, _PLACED, scope, step, node)

    def _introduce(self, pod: _Followed, step: Step) -> None:
        if pod.application is None and not pod.fact.finished:
            self._spans.kept_back[pod.fact.uid] = []
        home, links = _home(pod)
        self._spans.root("pod observed", self._scope(pod), home.span_id, step).links += links

    def _join_job(self, pod: _Followed) -> None:
        if (owner := pod.fact.owner) and owner.kind == "Job":
            self._workloads.note_seen(owner, self._scope(pod))

    def _advance(self, pod: _Followed, before: Pod | None, fact: Pod, step: Step) -> None:
        spans, scope, pod.fact = self._spans, self._scope(pod), fact
        phase = before.phase if before else "Pending"
        if fact.node and not (before and before.node):
            if fact.phase == "Pending":
                spans.begin(fact.uid, _LIFE, "pod bound", scope, step, fact.node)
            elif before:
                spans.instant("pod bound", scope, step, fact.node)
        if fact.phase not in (phase, "Pending", "Failed"):
            spans.instant(f"pod {fact.phase.lower()}", scope, step, fact.node)
        if fact.leaving:
            self.on_leaving(before, fact, scope, step)
        if fact.terminating and not (before and before.terminating):
            spans.instant("pod terminating", scope, step, fact.node)
        if fact.phase != "Pending" and (fact.node or fact.finished):
            spans.end(fact.uid, _LIFE, step)

    def _scope(self, pod: _Followed) -> Scope:
        """It also makes the pod's own steps linkable, however long ago they were."""
        spans, fact = self._spans, pod.fact
        application = self.applications.get(fact.application) or pod.application
        if application is not pod.application and fact.uid not in spans.kept_back:
            # It follows its application into another trace, as a reader that starts now would.
            before, pod.application = _home(pod), application
            if _home(pod) != before:
                pod.scope = None
        if pod.scope is None:
            context = Context(_home(pod)[0].trace, span_id("pod", fact.uid))
            pod.scope = Scope(fact.thing(), context, fact.application)
            if at := pod.placed_at or pod.wait_at:
                name = _PLACED if pod.placed_at else WAITING
                spans.begin(fact.uid, _LIFE, name, pod.scope, unread(at), pod.node)
                pod.placed_at = pod.wait_at = START
        if life := spans.at(fact.uid, _LIFE):
            spans.remember(life.start.position, life.scope.context)
        spans.remember(pod.observed_at, pod.scope.context)
        return pod.scope


def application_of_gang(gang: Thing) -> str:
    """A gang that stands for a whole application has that one's id after its source."""
    return gang.uid.partition(":")[2]


def _home(pod: _Followed) -> tuple[Context, tuple[Context, ...]]:
    """The parent of a pod's first span, and its links. A submitter of its own comes first."""
    fact = pod.fact
    if pod.application:
        parent = application_scope(pod.application).context
    else:
        parent = root_scope(Thing("application", fact.namespace, "", fact.application)).context
    if fact.traceparent and not (
        pod.application and pod.application.traceparent == fact.traceparent
    ):
        own = trace_for(fact.traceparent)
        if own.submitter:
            return Context(own, own.submitter), (parent,)
    return parent, ()
