"""The trace of one thing, afterwards: which of the gathered spans it shows, and in what order."""

from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from wakeline.events.base import Thing
from wakeline.events.errors import InputError
from wakeline.events.position import START, Position, parse_position, sequence_of
from wakeline.events.types.cluster import PodObserved
from wakeline.projections.traces.recoveries import RECOVERY, WRITER
from wakeline.projections.traces.spans import Span
from wakeline.projections.traces.views import SpanView, view_span
from wakeline.projections.traces.workloads import WORKLOAD_KINDS
from wakeline.services.common.query.finding import resolve
from wakeline.services.common.query.incidents.listing import listen
from wakeline.services.common.query.indexed import IndexedLog
from wakeline.services.common.query.liveness import Listener
from wakeline.services.common.query.managed_index import healing
from wakeline.services.common.query.names import command_line_name, parse_name
from wakeline.services.common.query.trace_gathering import APPLICATION_KINDS, Gathering
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.common.runtime.moments import Moment

DEFAULT_POD_LIMIT = 50
_SERVING_KINDS = ("model", "pipeline", "experiment")
TRACED_KINDS = ("pod", *APPLICATION_KINDS, "gang", "node", *WORKLOAD_KINDS, *_SERVING_KINDS, WRITER)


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
    first: Position = START,
    listener: Listener | None = None,
) -> TraceReport:
    """Up to a moment, for the last thing that had this name unless it comes with a UID.

    Spans that ended before `first` are left out, unless others hang under them.
    """
    gathering = Gathering(indexed, await indexed.position_of(at))
    if thing.kind not in TRACED_KINDS:
        thing = await _application_owned_by(indexed, thing, gathering.end)
    until_ms = await time_reached(indexed, at, listener)
    more_pods = False
    if thing.kind == WRITER:
        thing, spans = await gathering.recovery(thing.name)
    else:
        thing = await gathering.identify(thing)
        pods, more_pods = await gathering.gather(thing, pod_limit)
        spans = _of_thing(gathering.spans(), thing, gathering.groups, pods, more_pods)
    spans = _with_ancestors((s for s in spans if not s.end or s.end.position >= first), spans)
    return TraceReport(thing, list(_as_tree(map(view_span, spans))), until_ms, more_pods)


async def time_reached(
    indexed: IndexedLog, at: Moment | None, listener: Listener | None = None
) -> int:
    """How long the spans that are open at this moment have lasted.

    A quiet cluster logs nothing. So if any writer is heard, the log is taken to hold up to now.
    """
    if at is None and listener and await listen(indexed, listener):
        at = Moment(time_ms=max(Clock().now_ms(), (await indexed.extent()).last_ms))
    record = await indexed.record(sequence_of(await indexed.position_of(at)))
    return max(record.reached_ms if record else 0, (at and at.time_ms) or 0)


async def _application_owned_by(indexed: IndexedLog, thing: Thing, end: Position) -> Thing:
    """An object of a watched kind is in the trace of the pods that it owns."""
    for uid in [thing.uid] if thing.uid else (await indexed.uids_of(thing, end))[-1:]:
        if application := await indexed.named_by_uid(uid, "application"):
            return application
    raise InputError(
        f"A {thing.kind} has no trace. Pods and their owners, nodes, applications, gangs, models "
        f"and writers do. Try `wakeline history {command_line_name(thing)}`."
    )


def _of_thing(
    spans: list[Span], thing: Thing, groups: set[str], pods: list[Thing], more_pods: bool
) -> list[Span]:
    """Its own spans and its pods', with their ancestors."""
    uids = {pod.uid for pod in pods}
    whole = thing.kind not in ("pod", "gang")
    # An application from a label may have had earlier lives, each with a root of its own.
    roots = [s for s in spans if s.name == "application declared" and s.scope.group == thing.uid]
    root_id = roots[-1].scope.context.span_id if roots else None
    earlier = {root.scope.context.span_id for root in roots} - {root_id}

    def shown(span: Span) -> bool:
        about = span.scope.thing
        if about.kind != "pod":
            own = whole and span.scope.group in groups
            return own and not earlier & {span.parent_id, span.scope.context.span_id}
        if about.uid:
            return about.uid in uids
        # A creation knows its pod by name alone.
        made = span.end.event if span.end else None
        if isinstance(made, PodObserved):
            return made.pod.uid in uids
        # With pods left out, the step that ended it may not have been read.
        return whole and span.scope.group == thing.uid and not more_pods

    return _with_ancestors(filter(shown, spans), spans)


def _with_ancestors(wanted: Iterable[Span], spans: list[Span]) -> list[Span]:
    by_id = {span.scope.context.span_id: span for span in spans}
    chosen: dict[str, Span] = {}
    for each in wanted:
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
