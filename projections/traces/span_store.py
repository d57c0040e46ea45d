"""The spans that are open, those that have finished, and which span each recent event began."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Generic, TypeVar

from wakeline.events.errors import InputError
from wakeline.events.position import Position, parse_position
from wakeline.projections.fold import Step
from wakeline.projections.traces.spans import Context, Scope, Span, span_id

T = TypeVar("T")
LINKABLE_EVENTS = 20_000
REMEMBERED = 5000
_MOST_KEPT_BACK = 64


class SpanStore:
    """Open spans are kept by owner, such as a pod, and by lane, which holds at most one."""

    def __init__(self) -> None:
        self.finished: list[Span] = []
        self.open: dict[str, dict[str, Span]] = {}
        # By UID, the finished spans of pods whose trace is not known yet.
        self.kept_back: dict[str, list[Span]] = {}
        self._begun_by: OrderedDict[Position, Context] = OrderedDict()

    def root(self, name: str, scope: Scope, parent_id: str, step: Step) -> Span:
        """The instant that a thing's other spans hang under. It need not wait for their end."""
        return self._finish(self._make(name, scope, parent_id, step, is_root=True), step)

    def instant(self, name: str, under: Scope, step: Step, node: str = "", id: str = "") -> Span:
        if step.event and step.event.restated:
            # It happened in an earlier era. Showing it now would stretch the trace to this moment.
            self.remember(step.position, self.begun_by(step.position) or under.context)
            return Span(name, under, "", step)
        return self._finish(self._child(name, under, step, node, id), step)

    def begin(
        self, owner: str, lane: str, name: str, under: Scope, step: Step, node: str = ""
    ) -> Span:
        """End what is open in the lane, and open this."""
        return self._put(owner, lane, self._child(name, under, step, node))

    def begin_root(self, owner: str, lane: str, name: str, scope: Scope, step: Step) -> Span:
        return self._put(owner, lane, self._make(name, scope, "", step, is_root=True))

    def at(self, owner: str, lane: str) -> Span | None:
        lanes = self.open.get(owner)
        return lanes.get(lane) if lanes else None

    def end(self, owner: str, lane: str, step: Step, error: str = "") -> Span | None:
        lanes = self.open.get(owner)
        if not lanes or (span := lanes.pop(lane, None)) is None:
            return None
        if not lanes:
            del self.open[owner]
        span.error = error or span.error
        return self._finish(span, step)

    def end_all(self, owner: str, step: Step, error: str = "") -> None:
        for lane in list(self.open.get(owner, ())):
            self.end(owner, lane, step, error)

    def unfinished(self) -> Iterator[Span]:
        for spans in self.kept_back.values():
            yield from spans
        for lanes in self.open.values():
            yield from lanes.values()

    def remember(self, position: Position, context: Context) -> None:
        self._begun_by[position] = context
        if len(self._begun_by) > LINKABLE_EVENTS:
            self._begun_by.popitem(last=False)

    def begun_by(self, position: Position) -> Context | None:
        return self._begun_by.get(position)

    def forget_positions(self) -> None:
        self._begun_by.clear()

    def _child(self, name: str, under: Scope, step: Step, node: str, id: str = "") -> Span:
        thing, parent = under.thing, under.context
        # The reason after a colon is no part of the id.
        id = id or span_id(thing.uid or thing.name, name.partition(": ")[0], step.position)
        context = Context(parent.trace, id)
        span = self._make(name, Scope(thing, context, under.group), parent.span_id, step)
        span.node = node
        return span

    def _make(
        self, name: str, scope: Scope, parent_id: str, step: Step, *, is_root: bool = False
    ) -> Span:
        span = Span(name, scope, parent_id, step, is_root=is_root)
        if step.event and step.event.causes:
            span.links = tuple(filter(None, map(self._cause, step.event.causes)))
        if step.position not in self._begun_by:
            self.remember(step.position, scope.context)
        return span

    def _cause(self, position: str) -> Context | None:
        try:
            return self._begun_by.get(parse_position(position))
        except InputError:
            return None

    def _put(self, owner: str, lane: str, span: Span) -> Span:
        self.end(owner, lane, span.start)
        self.open.setdefault(owner, {})[lane] = span
        return span

    def _finish(self, span: Span, step: Step) -> Span:
        span.end = step
        kept = self.kept_back.get(span.scope.thing.uid)
        if kept is None or len(kept) >= _MOST_KEPT_BACK:
            self.finished.append(span)
        else:
            kept.append(span)
        return span


class Recent(OrderedDict[str, T]):
    """It forgets all but the values that were put last."""

    def __init__(self, most: int = 0) -> None:
        super().__init__()
        self._most = most or REMEMBERED

    def put(self, key: str, value: T) -> None:
        self[key] = value
        self.move_to_end(key)
        if len(self) > self._most:
            self.popitem(last=False)


class EraCache(Generic[T]):
    """Facts kept across eras, so that logging one again does not start a second trace.

    A thing that goes between two eras is never said to have gone, so it is dropped one era later.
    """

    def __init__(self) -> None:
        self.current: dict[str, T] = {}
        self._older: dict[str, T] = {}

    def __len__(self) -> int:
        return len(self.current) + len(self._older)

    def get(self, id: str) -> T | None:
        return self.current.get(id) or self._older.get(id)

    def put(self, id: str, value: T) -> None:
        self._older.pop(id, None)
        self.current[id] = value

    def pop(self, id: str) -> T | None:
        older = self._older.pop(id, None)
        return self.current.pop(id, older)

    def start_era(self) -> None:
        self._older, self.current = self.current, {}
