"""A model's trace: it is declared and waits, and each replica is placed, loads and is drained."""

from wakeline.events.base import Thing
from wakeline.events.facts.models import Declared, Version
from wakeline.events.types import models
from wakeline.projections.base import folds
from wakeline.projections.fold import Step
from wakeline.projections.state import State
from wakeline.projections.traces.span_store import EraCache, SpanStore
from wakeline.projections.traces.spans import Context, Scope, root_scope, unread

WAITING = "model waiting"
_PLACED, _LOADING, _DRAINING = "replica placed", "replica loading", "replica draining"


class ModelTraces:
    def __init__(self, spans: SpanStore) -> None:
        self._spans = spans
        self.declared: EraCache[Declared] = EraCache()
        # What each server last said, by version id.
        self._reported: dict[str, dict[str, str]] = {}

    def resume(self, state: State) -> None:
        for table in state.models.tables.values():
            self.declared.current.update(table.by_uid)
        for server, slots in state.models.on_server.items():
            self._reported[server] = {id: slot.state for id, slot in slots.items() if slot.state}
            for slot in slots.values():
                if slot.decision == "drained":
                    self._begin(_DRAINING, server, slot.version, unread(slot.decided_at))
                elif slot.state == "loading":
                    self._begin(_LOADING, server, slot.version, unread(slot.reported_at))
                elif slot.decided_at > slot.reported_at and slot.state != "loaded":
                    self._begin(_PLACED, server, slot.version, unread(slot.decided_at))

    def end_era(self) -> None:
        self.declared.start_era()
        self._reported.clear()

    def scope_of(self, thing: Thing) -> Scope:
        spec = self.declared.get(thing.uid)
        return root_scope(thing, spec.traceparent if spec else "")

    @folds(models.ModelDeclared, models.PipelineDeclared, models.ExperimentDeclared)
    def _declared(self, event: models.Declaration, step: Step) -> None:
        spec, spans = event.spec, self._spans
        before = self.declared.get(spec.uid)
        self.declared.put(spec.uid, spec)
        scope = self.scope_of(spec.thing())
        if before is None or before.traceparent != spec.traceparent:
            root = spans.root(f"{spec.kind} declared", scope, scope.context.trace.submitter, step)
            root.error = spec.problem
            # A replica that was reported first, and is held, moves to the trace that is now known.
            for span in spans.open.get(spec.uid, {}).values():
                moved = Context(scope.context.trace, span.scope.context.span_id)
                span.scope = Scope(span.scope.thing, moved, span.scope.group)
        elif before != spec:
            name = f"{spec.kind} {'deleting' if spec.deleting else 'changed'}"
            spans.instant(name, scope, step).error = spec.problem
        else:
            spans.remember(step.position, scope.context)

    @folds(models.ModelRemoved, models.PipelineRemoved, models.ExperimentRemoved)
    def _removed(self, event: models.Removal, step: Step) -> None:
        if spec := self.declared.get(event.thing.uid):
            self._spans.instant(f"{spec.kind} removed", self.scope_of(spec.thing()), step)
            self._spans.end(spec.uid, WAITING, step)
            self.declared.pop(spec.uid)

    @folds(models.ModelDeferred)
    def _deferred(self, event: models.ModelDeferred, step: Step) -> None:
        if self.declared.get(event.model.uid):
            self._spans.begin(event.model.uid, WAITING, WAITING, self.scope_of(event.model), step)

    @folds(models.ModelSettled)
    def _settled(self, event: models.ModelSettled, step: Step) -> None:
        self._spans.end(event.model.uid, WAITING, step)

    @folds(models.ReplicaPlaced)
    def _placed(self, event: models.ReplicaPlaced, step: Step) -> None:
        server, version = event.server, event.version
        state = self._reported.get(server, {}).get(version.id)
        if state not in ("loading", "loaded"):
            self._begin(_PLACED, server, version, step)
            return
        if self._open(server, version) != _LOADING:
            self._end(server, version, step)
        self._spans.instant("replica adopted", self.scope_of(version.model), step)

    @folds(models.ReplicaObserved)
    def _observed(self, event: models.ReplicaObserved, step: Step) -> None:
        server, version, state = event.replica.server, event.replica.version, event.replica.state
        self._reported.setdefault(server, {})[version.id] = state
        under_way = self._open(server, version)
        if state == "loading" and under_way != _DRAINING:
            self._begin(_LOADING, server, version, step)
            return
        error = (event.replica.message or "the load failed") if state == "failed" else ""
        if under_way != _DRAINING:
            self._end(server, version, step, error)
        self._spans.instant(f"replica {state}", self.scope_of(version.model), step).error = error

    @folds(models.ReplicaDrained)
    def _drained(self, event: models.ReplicaDrained, step: Step) -> None:
        self._begin(_DRAINING, event.server, event.version, step)
        if event.version.id not in self._reported.get(event.server, ()):
            self._end(event.server, event.version, step)

    @folds(models.ReplicaRemoved)
    def _replica_removed(self, event: models.ReplicaRemoved, step: Step) -> None:
        self._reported.get(event.server, {}).pop(event.version.id, None)
        self._end(event.server, event.version, step)
        self._spans.instant("replica removed", self.scope_of(event.version.model), step)

    @folds(models.ServerForgotten)
    def _server_forgotten(self, event: models.ServerForgotten, step: Step) -> None:
        self._reported.pop(event.server, None)
        here = _lane(event.server, "")
        for owner, lanes in list(self._spans.open.items()):
            for lane in [lane for lane in lanes if lane.startswith(here)]:
                self._spans.end(owner, lane, step, "the server was lost")

    def _open(self, server: str, version: Version) -> str:
        span = self._spans.at(version.model.uid, _lane(server, version.id))
        return span.name if span else ""

    def _begin(self, name: str, server: str, version: Version, step: Step) -> None:
        scope = self.scope_of(version.model)
        self._spans.begin(version.model.uid, _lane(server, version.id), name, scope, step)

    def _end(self, server: str, version: Version, step: Step, error: str = "") -> None:
        self._spans.end(version.model.uid, _lane(server, version.id), step, error)


def _lane(server: str, version_id: str) -> str:
    return f"on {server}/{version_id}"
