"""Turns steps into spans. It keeps what is alive or under way, and nothing of what has gone."""

from collections.abc import Callable, Iterator
from typing import Any

from wakeline.events.base import SHIM, Event, Thing
from wakeline.events.facts.health import PREEMPTED
from wakeline.events.published import Published
from wakeline.events.stamp import Admitted, Held, Need
from wakeline.events.types.evictions import EvictionOrdered, EvictionRefused
from wakeline.events.types.health import WarningObserved
from wakeline.events.types.lifecycle import EraStarted
from wakeline.projections.base import handlers_of
from wakeline.projections.fold import Step
from wakeline.projections.state import State
from wakeline.projections.traces.drains import DrainTraces
from wakeline.projections.traces.models import ModelTraces
from wakeline.projections.traces.names import Names
from wakeline.projections.traces.nodes import NodeTraces
from wakeline.projections.traces.pod_failures import PodFailures
from wakeline.projections.traces.pods import PodTraces
from wakeline.projections.traces.recoveries import RecoveryTraces
from wakeline.projections.traces.span_store import SpanStore
from wakeline.projections.traces.spans import Context, Scope, Span, span_id, trace_for, unread
from wakeline.projections.traces.workers import WorkerTraces
from wakeline.projections.traces.workloads import WorkloadTraces


class Tracer:
    """To trace a thing it needs the steps about that, and about what it links to, in order."""

    def __init__(self) -> None:
        self._spans = spans = SpanStore()
        self._nodes = NodeTraces(spans)
        self._workloads = WorkloadTraces(spans, lambda thing: self._pods.scope_of(thing))
        self._pods: PodTraces = PodTraces(spans, self._workloads)
        self._failures = PodFailures(spans, self._pods, self._nodes, self._workloads)
        self._workers = WorkerTraces(spans, self._pods)
        self._models = ModelTraces(spans)
        self._parts = (
            self._nodes,
            self._workloads,
            self._workers,
            self._pods,
            self._models,
            RecoveryTraces(spans),
            DrainTraces(spans, self._nodes, self._pods),
        )
        self._names = Names(self._traced)
        self._handlers: dict[type[Event], list[Callable[[Any, Step], None]]] = {}
        for part in (self._failures, *self._parts):
            for event_type, handler in handlers_of(part):
                self._handlers.setdefault(event_type, []).append(handler)

    def resume(self, state: State) -> None:
        """Go on from a state whose steps were not seen. Spans under way get `unread` starts."""
        for part in self._parts:
            part.end_era()
        self._spans.open.clear()
        self._spans.forget_positions()
        self._names.forget()
        for part in self._parts:
            part.resume(state)
        for hold in state.gate.held.values():
            self._hold(hold.id, hold.thing, hold.missing, unread(hold.since))

    def take(self, step: Step) -> Context | None:
        """Returns the span that the step began, or else that of the thing it is about."""
        event, spans = step.event, self._spans
        if event is None or step.ignored:
            return None
        if type(event) is Published:
            return self._published(event, step)
        self._names.take(event)
        if isinstance(event, EraStarted):
            self._end_era(step)
        elif handlers := self._handlers.get(type(event)):
            for handle in handlers:
                handle(event, step)
        elif isinstance(event, WarningObserved) and _tells_of_preemption(event, step):
            by = event.warning.preemptor
            by = self._names.find(by) if by and not by.uid else by
            self._failures.preempted(event.warning, by, step)
        else:
            self._note(event, step)
        context = spans.begun_by(step.position)
        for remark in step.remarks:
            if isinstance(remark, Held):
                self._hold(remark.id, remark.thing, remark.missing, step)
            elif isinstance(remark, Admitted):
                self._admit(remark, step, context)
        if context is None and (things := event.about()) and (scope := self._scope_of(things[0])):
            return scope.context
        return context

    def drain(self) -> list[Span]:
        """The spans that have finished since the last call."""
        finished, self._spans.finished = self._spans.finished, []
        return finished

    def unfinished(self) -> Iterator[Span]:
        """Those that are open, and those of pods that still wait for their application."""
        return self._spans.unfinished()

    def _published(self, event: Published, step: Step) -> Context | None:
        """An instant in its subject's trace, linked to the publisher's own span."""
        trace = trace_for(event.traceparent) if event.traceparent else None
        own = Context(trace, trace.submitter) if trace and trace.submitter else None
        thing = event.subject and self._names.find(event.subject)
        if not thing or not (scope := self._scope_of_traced(thing)):
            return own
        span = self._spans.instant(event.type, scope, step)
        span.links += (own,) if own else ()
        return span.scope.context

    def _scope_of_traced(self, thing: Thing) -> Scope | None:
        is_served = self._models.declared.get(thing.uid)
        return self._models.scope_of(thing) if is_served else self._scope_of(thing)

    def _traced(self) -> Iterator[Thing]:
        yield from (pod.fact.thing() for pod in self._pods.pods.current.values())
        yield from (node.fact.thing() for node in self._nodes.nodes.current.values())
        owners = (self._pods.applications, self._workers.sets, self._workloads.workloads)
        for cache in (*owners, self._models.declared):
            yield from (fact.thing() for fact in cache.current.values())

    def _end_era(self, step: Step) -> None:
        self._names.forget()
        for part in self._parts:
            part.end_era()
        for owner in list(self._spans.open):
            self._spans.end_all(owner, step)

    def _note(self, event: Event, step: Step) -> None:
        """Any other event is an instant in the traces of the things that it is about."""
        name = event.wire_name().removeprefix("info.").replace(".", " ").replace("_", " ")
        if isinstance(event, WarningObserved):
            # No error, since a healthy rollout has failed probes and pods that wait for room.
            name = f"warning: {event.warning.reason}"
        main: tuple[Context, ...] = ()
        if isinstance(event, EvictionOrdered) and not self._scope_of(event.on_behalf_of):
            # A gang that is no application has no trace, so its first member stands for it.
            for uid in event.waiting[:1]:
                if member := self._pods.scope_of(Thing("pod", "", "", uid)):
                    self._spans.remember(step.position, member.context)
                    main = (member.context,)
        for number, scope in enumerate(map(self._scope_of, event.about())):
            # A node's trace would drown in what is said of its pods.
            if scope and not (number and scope.thing.kind == "node"):
                span = self._spans.instant(name, scope, step)
                span.links += main
                span.error = event.reason if isinstance(event, EvictionRefused) else ""
                main = main if number else (span.scope.context,)

    def _hold(self, id: str, thing: Thing, missing: tuple[Need, ...], step: Step) -> None:
        span = self._spans.at(thing.uid, _held(id))
        if span is None and (scope := self._scope_of(thing)):
            name = "pod held" if thing.kind == "pod" else "replica held"
            span = self._spans.begin(thing.uid, _held(id), name, scope, step)
            # One event can hold several replicas of one model.
            own = Context(scope.context.trace, span_id(id, name, step.position))
            span.scope = Scope(thing, own, scope.group)
        if span:
            needs = map(str, missing)
            span.needs = tuple(dict.fromkeys((*span.needs[-3:], *needs)))
        if all(need.kind != "application" for need in missing):
            self._pods.settle(id)

    def _admit(self, remark: Admitted, step: Step, by: Context | None) -> None:
        span = self._spans.end(remark.thing.uid, _held(remark.id), step)
        if span and by:
            span.links += (by,)
        self._pods.settle(remark.id)

    def _scope_of(self, thing: Thing) -> Scope | None:
        if thing.kind == "model":
            return self._models.scope_of(thing)
        if thing.kind == "node":
            return self._nodes.scope_of(thing)
        own = None if thing.kind == "application" else self._workloads.scope_of(thing.uid)
        return own or self._workers.scope_of(thing) or self._pods.scope_of(thing)


def _tells_of_preemption(event: WarningObserved, step: Step) -> bool:
    """The shim also sees the events that it posts, of preemptions that it has logged already."""
    echo = step.writer == SHIM and event.warning.source == "wakeline"
    return event.warning.reason == PREEMPTED and not echo


def _held(id: str) -> str:
    return f"held {id}"
