"""Every span of a period. The log is traced from its start, so they are what a live export sent."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing

from msgspec.structs import replace

from wakeline.events.errors import InputError
from wakeline.events.position import Position, sequence_of
from wakeline.projections.fold import Fold, Step
from wakeline.projections.traces.span_store import LINKABLE_EVENTS, Recent
from wakeline.projections.traces.spans import Span
from wakeline.projections.traces.tracer import Tracer
from wakeline.projections.traces.views import SpanView, view_span
from wakeline.services.common.query.history import first_position
from wakeline.services.common.query.indexed import IndexedLog
from wakeline.services.common.runtime.moments import Moment
from wakeline.services.common.runtime.replay import Progress, stored_entries


async def period_of(
    indexed: IndexedLog, since: Moment | None, until: Moment | None
) -> tuple[Position, Position]:
    """Its first position and its last. A quiet period has the first just after the last."""
    first, last = await first_position(indexed, since), await indexed.position_of(until)
    by_time = since and until and until.time_ms and (since.time_ms or 0) > until.time_ms
    if by_time or first > last + 1:
        raise InputError(f"The period would begin at {since}, after its end at {until}.")
    return first, last


async def spans_between(
    indexed: IndexedLog,
    first: Position,
    last: Position,
    namespace: str | None = None,
    progress: Progress | None = None,
) -> AsyncGenerator[SpanView, None]:
    """Those that overlap the period, each after the earlier ones that it hangs under or blames."""
    tracer, earlier = Tracer(), _Earlier()

    def sort(span: Span, *, inside: bool) -> Iterator[Span]:
        if inside and namespace in (None, span.scope.thing.namespace):
            return earlier.ending_with(span)
        earlier.keep(span)
        return iter(())

    async with aclosing(_steps(indexed, last, progress)) as steps:
        async for step in steps:
            tracer.take(step)
            for span in tracer.drain():
                for each in sort(span, inside=step.position >= first):
                    yield view_span(each)
    for span in tracer.unfinished():
        for each in sort(span, inside=True):
            yield view_span(each)


class _Earlier:
    """Spans outside the period that one inside may need. Roots stay while their things live."""

    def __init__(self) -> None:
        self._roots: dict[str, Span] = {}
        self._failures: Recent[Span] = Recent(LINKABLE_EVENTS)
        self._others: Recent[Span] = Recent(LINKABLE_EVENTS)

    def keep(self, span: Span) -> None:
        id = span.scope.context.span_id
        if span.is_root:
            self._roots[id] = span
        else:
            (self._failures if span.error else self._others).put(id, span)
        removed = span.name == f"{span.scope.thing.kind} removed"
        if removed and (root := self._roots.pop(span.parent_id, None)):
            self._others.put(span.parent_id, root)

    def ending_with(self, span: Span) -> Iterator[Span]:
        """A link is followed from an error only, or each placement would bring others' traces."""
        needed, wanted = [], [span]
        while wanted:
            needed.append(each := wanted.pop())
            causes = (link.span_id for link in each.links) if each.error else ()
            wanted += filter(None, map(self._take, (each.parent_id, *causes)))
        return reversed(needed)

    def _take(self, id: str) -> Span | None:
        return (
            self._roots.pop(id, None) or self._failures.pop(id, None) or self._others.pop(id, None)
        )


async def _steps(
    indexed: IndexedLog, last: Position, progress: Progress | None
) -> AsyncGenerator[Step, None]:
    bounds, gaps = indexed.bounds, (await indexed.extent()).gaps
    fold = Fold(bounds.log_id)
    starts = (bounds.first, *(max(bounds.first, gap.resumes) for gap in gaps))
    ends = (*(gap.first - 1 for gap in gaps), bounds.last)
    for start, end in zip(starts, ends, strict=True):
        stretch = replace(bounds, last=min(end, sequence_of(last)))
        async with aclosing(stored_entries(indexed.log, stretch, start, progress)) as entries:
            async for entry in entries:
                for step in fold.steps(entry):
                    if step.position <= last:
                        yield step
