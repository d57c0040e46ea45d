"""A span as it is shown and exported, with its attributes by the semantic conventions."""

from msgspec import Struct

from wakeline.events.base import Event, Thing, role_of
from wakeline.events.facts.health import PodHealth
from wakeline.events.facts.models import Replica
from wakeline.events.facts.waits import Wait
from wakeline.events.position import format_position, sequence_of
from wakeline.events.types import cluster, health, lifecycle, models, placements, workers
from wakeline.events.types.gangs import GangPlaced
from wakeline.projections.traces.spans import Span
from wakeline.projections.traces.workloads import WORKLOAD_KINDS

Attribute = str | int | bool | tuple[str, ...]


class Link(Struct, frozen=True):
    trace_id: str
    span_id: str


class SpanView(Struct, frozen=True):
    """`end_ms` and `end_position` are None while it is open, and an `instant` has no length.

    `joined` says that the trace is a submitter's, whose `sampled` flag then holds.
    """

    name: str
    trace_id: str
    span_id: str
    parent_id: str | None
    service: str
    writer: str
    thing: Thing
    message: str
    start_ms: int
    end_ms: int | None
    position: str
    end_position: str | None
    ended_by: str | None
    instant: bool
    error: str | None
    joined: bool
    sampled: bool
    attributes: dict[str, Attribute]
    links: tuple[Link, ...]
    # How many ancestors it has among the spans that it is listed with.
    depth: int = 0


def view_span(span: Span) -> SpanView:
    start, end, thing, context = span.start, span.end, span.scope.thing, span.scope.context
    assert start.event is not None, "an unread start must be read from the log first"
    instant = end is not None and end.position == start.position
    message = start.event.describe()
    attributes = _of_thing(thing, span.scope.group)
    if span.needs:
        message = f"the gate holds {thing} until it knows {' and '.join(span.needs)}"
        attributes["wakeline.held.needs"] = span.needs
    else:
        attributes |= _of_event(start.event)
    if span.node:
        attributes["k8s.node.name"] = span.node
    attributes |= {
        "messaging.message.id": str(sequence_of(start.position)),
        "wakeline.event.type": start.event.type_name(),
        "wakeline.term": start.term,
    }
    if start.event.causes:
        attributes["wakeline.causes"] = start.event.causes
    if span.error:
        attributes["error.type"] = span.error_type or span.name.rpartition(": ")[2]
    reason = attributes.get("wakeline.wait.reason")
    return SpanView(
        name=f"{span.name}: {reason}" if reason else span.name,
        trace_id=context.trace.id,
        span_id=context.span_id,
        parent_id=span.parent_id or None,
        service=role_of(start.writer),
        writer=start.writer,
        thing=thing,
        message=message,
        start_ms=start.time_ms,
        # Two writers' clocks can disagree.
        end_ms=max(start.time_ms, end.time_ms) if end else None,
        position=format_position(start.position),
        end_position=format_position(end.position) if end else None,
        ended_by=end.event.describe() if end and end.event and not instant else None,
        instant=instant,
        error=span.error or None,
        joined=bool(context.trace.submitter),
        sampled=context.trace.sampled,
        attributes=attributes,
        links=tuple(dict.fromkeys(Link(each.trace.id, each.span_id) for each in span.links)),
    )


def _of_thing(thing: Thing, group: str) -> dict[str, Attribute]:
    prefix = (
        f"{'k8s' if thing.kind in ('pod', 'node', *WORKLOAD_KINDS) else 'wakeline'}.{thing.kind}"
    )
    named: dict[str, Attribute] = {
        "k8s.namespace.name": thing.namespace,
        f"{prefix}.name": thing.name,
        f"{prefix}.uid": thing.uid if thing.kind != "writer" else "",
        "wakeline.application.uid": group if thing.kind in ("pod", "application") else "",
    }
    return {key: value for key, value in named.items() if value}


def _of_event(event: Event) -> dict[str, Attribute]:
    named: dict[str, Attribute] = {}
    match event:
        case cluster.ApplicationDeclared(application=fact):
            named = {"wakeline.queue": fact.queue, **_of_workload(fact.source, fact.name, fact.id)}
        case cluster.PodObserved(pod=pod):
            named = {"k8s.node.name": pod.node, "wakeline.queue": pod.spec.membership.queue}
            if pod.owner:
                named |= _of_workload(pod.owner.kind, pod.owner.name, pod.owner.uid)
        case placements.PodDeferred() | models.ModelDeferred():
            named = _of_wait(event.wait)
        case cluster.PodNodeEvent():
            named = {"k8s.node.name": event.node}
        case health.PodHealthChanged(health=PodHealth(containers=(first, *_))):
            named = {
                "k8s.container.name": first.name,
                "k8s.container.restart_count": first.restarts,
            }
        case GangPlaced():
            named = {"wakeline.gang.name": event.gang.name}
        case workers.GroupEvent():
            named = {"wakeline.workerset.name": event.set_name, "wakeline.group": event.group}
        case (
            models.ReplicaEvent(server=server, version=version)
            | models.ReplicaObserved(replica=Replica(server=server, version=version))
        ):
            named = {"wakeline.server": server, "wakeline.model.version": version.id}
        case lifecycle.TermClaimed():
            named = {"wakeline.instance": event.instance}
    return {key: value for key, value in named.items() if value}


def _of_wait(wait: Wait) -> dict[str, Attribute]:
    return {"wakeline.wait.reason": wait.code, "wakeline.queue": wait.details.get("queue", "")}


def _of_workload(kind: str, name: str, uid: str) -> dict[str, Attribute]:
    prefix = f"k8s.{kind.lower()}"
    return {f"{prefix}.name": name, f"{prefix}.uid": uid} if kind.lower() in WORKLOAD_KINDS else {}
