"""The trace of one thing, afterwards: which of the gathered spans it shows, and in what order."""

from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from wakeline.events.base import Thing
from wakeline.events.errors import InputError
from wakeline.events.position import parse_position, sequence_of
from wakeline.events.types.cluster import PodObserved
from wakeline.projections.traces.recoveries import RECOVERY, WRITER
from wakeline.projections.traces.spans import Span
from wakeline.projections.traces.views import SpanView, view_span
from wakeline.services.common.query.finding import resolve
from wakeline.services.common.query.indexed import IndexedLog
from wakeline.services.common.query.managed_index import healing
from wakeline.services.common.query.names import command_line_name, parse_name
from wakeline.services.common.query.trace_gathering import APPLICATION_KINDS, Gathering
from wakeline.services.common.runtime.moments import Moment

DEFAULT_POD_LIMIT = 50
_SERVING_KINDS = ("model", "pipeline", "experiment")
TRACED_KINDS = ("pod", *APPLICATION_KINDS, "gang", *_SERVING_KINDS, WRITER)


class TraceReport(Struct, frozen=True):
    """Each span follows its parent. Those still open have lasted `until_ms`.

    `more_pods` says that the limit left older pods out.
    """

    thing: Thing
    spans: list[SpanView]
    until_ms: int
    more_pods: bool = False


async def find_traced(indexed: IndexedLog, text: str, namespace: str | None = None) -> Thing:
    """Like `resolve`, and it also knows `writer/NAME`, and `recovery` for the last of any."""
    name = parse_name(text, namespace)
    if name.kinds & {WRITER, RECOVERY}:
        return Thing(WRITER, "", name.name)
    if not name.kind and name.name == RECOVERY:
        return Thing(WRITER, "", "")
    return await resolve(indexed, text, namespace)


@healing
async def trace_of(
    indexed: IndexedLog,
    thing: Thing,
    at: Moment | None = None,
    pod_limit: int = DEFAULT_POD_LIMIT,
) -> TraceReport:
    """Up to a moment, for the last thing that had this name unless it comes with a UID."""
    if thing.kind not in TRACED_KINDS:
        raise InputError(
            f"A {thing.kind} has no trace. Pods, applications, gangs, WorkerSets, models and "
            f"writers do. Try `wakeline history {command_line_name(thing)}`."
        )
    gathering = Gathering(indexed, await indexed.position_of(at))
    record = await indexed.record(sequence_of(gathering.end))
    until_ms = max(record.reached_ms if record else 0, (at and at.time_ms) or 0)
    more_pods = False
    if thing.kind == WRITER:
        thing, spans = await gathering.recovery(thing.name)
    else:
        thing = await gathering.identify(thing)
        pods, more_pods = await gathering.gather(thing, pod_limit)
        spans = _of_thing(gathering.spans(), thing, pods, more_pods)
    return TraceReport(thing, list(_as_tree(map(view_span, spans))), until_ms, more_pods)


def _of_thing(spans: list[Span], thing: Thing, pods: list[Thing], more_pods: bool) -> list[Span]:
    """Its own spans and its pods', with their ancestors."""
    uids = {pod.uid for pod in pods}
    whole = thing.kind in (*APPLICATION_KINDS, *_SERVING_KINDS)
    # An application from a label may have had earlier lives, each with a root of its own.
    roots = [s for s in spans if s.name == "application declared" and s.scope.group == thing.uid]
    root_id = roots[-1].scope.context.span_id if roots else None
    earlier = {root.scope.context.span_id for root in roots} - {root_id}

    def shown(span: Span) -> bool:
        about = span.scope.thing
        if about.kind != "pod":
            own = whole and span.scope.group == thing.uid
            return own and not earlier & {span.parent_id, span.scope.context.span_id}
        if about.uid:
            return about.uid in uids
        # A creation knows its pod by name alone.
        made = span.end.event if span.end else None
        if isinstance(made, PodObserved):
            return made.pod.uid in uids
        # With pods left out, the step that ended it may not have been read.
        return whole and span.scope.group == thing.uid and not more_pods

    by_id = {span.scope.context.span_id: span for span in spans}
    chosen: dict[str, Span] = {}
    for each in filter(shown, spans):
        span: Span | None = each
        while span and span.scope.context.span_id not in chosen:
            chosen[span.scope.context.span_id] = span
            span = by_id.get(span.parent_id)
    return list(chosen.values())


def _as_tree(views: Iterable[SpanView]) -> Iterator[SpanView]:
    ordered = sorted(views, key=lambda view: (parse_position(view.position), not view.instant))
    ids = {view.span_id for view in ordered}
    children: dict[str | None, list[SpanView]] = {}
    for view in ordered:
        children.setdefault(view.parent_id if view.parent_id in ids else None, []).append(view)

    def descend(parent_id: str | None, depth: int) -> Iterator[SpanView]:
        for view in children.pop(parent_id, ()):
            yield replace(view, depth=depth)
            yield from descend(view.span_id, depth + 1)

    yield from descend(None, 0)
    # A submitter can name any parent, even one that makes a ring.
    while children:
        yield from descend(next(iter(children)), 0)
