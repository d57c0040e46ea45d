"""A recovery's trace: a writer claims its term, and syncs each kind."""

from wakeline.events.base import CONTROLLER, SCHEDULER, SHIM, Thing
from wakeline.events.types import lifecycle
from wakeline.projections.base import folds
from wakeline.projections.fold import Step
from wakeline.projections.state import State
from wakeline.projections.traces.span_store import SpanStore
from wakeline.projections.traces.spans import Scope, root_scope, unread
from wakeline.projections.writers import NEW_TERM

RECOVERY = "recovery"
WRITER = "writer"


class RecoveryTraces:
    def __init__(self, spans: SpanStore) -> None:
        self._spans = spans

    def resume(self, state: State) -> None:
        for writer, term in state.writers.terms.current.items():
            scope, syncs = _scope(writer, term.id), state.writers.syncs.get(writer, {})
            behind = {kind: sync for kind, sync in syncs.items() if not sync.completed_at}
            first = not syncs or any(sync.reason == NEW_TERM for sync in behind.values())
            if first and writer != SCHEDULER and not term.released:
                self._spans.begin_root(writer, RECOVERY, RECOVERY, scope, unread(term.claimed_at))
            for kind, sync in behind.items():
                self._spans.begin(writer, _sync(kind), _sync(kind), scope, unread(sync.started_at))

    def end_era(self) -> None:
        """Nothing of a term outlasts its era."""

    @folds(lifecycle.TermClaimed)
    def _claimed(self, event: lifecycle.TermClaimed, step: Step) -> None:
        spans, writer = self._spans, step.writer
        spans.end_all(writer, step, "its term ended first")
        span = spans.begin_root(writer, RECOVERY, RECOVERY, _scope(writer, step.term), step)
        # The scheduler has no source to sync with: it claims once it has read the log.
        if writer == SCHEDULER:
            spans.end(writer, RECOVERY, step)
        others = (spans.at(other, RECOVERY) for other in (CONTROLLER, SHIM) if other != writer)
        span.links += tuple(other.scope.context for other in others if other)

    @folds(lifecycle.TermReleased)
    def _released(self, event: lifecycle.TermReleased, step: Step) -> None:
        self._spans.end_all(step.writer, step, "its term ended first")
        self._spans.instant("term released", _scope(step.writer, step.term), step)

    @folds(lifecycle.SourceLost)
    def _source_lost(self, event: lifecycle.SourceLost, step: Step) -> None:
        span = self._spans.instant("cut off from Kubernetes", _scope(step.writer, step.term), step)
        span.fail(event.cause or "no answer")

    @folds(lifecycle.SourceReached)
    def _source_reached(self, event: lifecycle.SourceReached, step: Step) -> None:
        self._spans.instant("reached Kubernetes again", _scope(step.writer, step.term), step)

    @folds(lifecycle.SyncStarted)
    def _sync_started(self, event: lifecycle.SyncStarted, step: Step) -> None:
        name = _sync(event.kind)
        self._spans.end(step.writer, name, step, event.reason or "it began again")
        self._spans.begin(step.writer, name, name, _scope(step.writer, step.term), step)

    @folds(lifecycle.SyncCompleted)
    def _sync_completed(self, event: lifecycle.SyncCompleted, step: Step) -> None:
        self._spans.end(step.writer, _sync(event.kind), step)
        if list(self._spans.open.get(step.writer, ())) == [RECOVERY]:
            self._spans.end(step.writer, RECOVERY, step)


def _scope(writer: str, term: str) -> Scope:
    thing = Thing(WRITER, "", writer, term)
    return Scope(thing, root_scope(thing).context, writer)


def _sync(kind: str) -> str:
    return f"sync {kind}"
