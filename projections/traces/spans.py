"""What a span is, and where its ids come from: the log alone, so every reader finds the same."""

import re
from hashlib import blake2b

from msgspec import Struct

from wakeline.events.base import Thing
from wakeline.events.facts.applications import FROM_LABEL, Application
from wakeline.events.position import Position
from wakeline.projections.fold import Step

_TRACEPARENT = re.compile(
    r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})"
)


class Trace(Struct, gc=False):
    """`submitter` is the span that a `traceparent` named, and `sampled` is its flag."""

    id: str
    submitter: str = ""
    sampled: bool = True


class Context(Struct, frozen=True, gc=False):
    """A held pod's `trace` is filled in when its application comes, so read it late."""

    trace: Trace
    span_id: str

    @property
    def traceparent(self) -> str:
        return f"00-{self.trace.id}-{self.span_id}-{self.trace.sampled:02x}"


class Scope(Struct, frozen=True, gc=False):
    """A thing, the span that its other spans hang under, and the group that it is shown with.

    The group is an application's id, a model's UID, or a writer's name.
    """

    thing: Thing
    context: Context
    group: str

    def about(self, thing: Thing) -> "Scope":
        return Scope(thing, self.context, self.group)


class Span(Struct, gc=False):
    """It runs from one step to another. An instant ends on its `start`, and an open one not yet."""

    name: str
    scope: Scope
    parent_id: str
    start: Step
    end: Step | None = None
    links: tuple[Context, ...] = ()
    error: str = ""
    node: str = ""
    # What the gate waited for, each as `kind key`.
    needs: tuple[str, ...] = ()
    # Whether its thing's other spans hang under it.
    is_root: bool = False
    # The kind of its error, if its name does not tell that.
    error_type: str = ""

    def fail(self, error: str, *causes: Context) -> Context:
        """Returns what its effects should link to."""
        self.error = error
        self.links += causes
        return self.scope.context


def span_id(*parts: object) -> str:
    return _digest(parts, 8)


def trace_for(traceparent: str, *parts: object) -> Trace:
    """The submitter's trace if it named a valid one, and else the one that `parts` identify."""
    if found := _TRACEPARENT.fullmatch(traceparent):
        return Trace(found[1], found[2], bool(int(found[3], 16) & 1))
    return Trace(_digest(parts, 16))


def root_scope(thing: Thing, traceparent: str = "", incarnation: int = 0) -> Scope:
    identity = (thing.kind, thing.uid, incarnation)
    return Scope(thing, Context(trace_for(traceparent, *identity), span_id(*identity)), thing.uid)


def application_scope(application: Application) -> Scope:
    # An id from a label is used again, by applications that have nothing else in common.
    incarnation = application.created_ms if application.source == FROM_LABEL else 0
    return root_scope(application.thing(), application.traceparent, incarnation)


def unread(position: Position) -> Step:
    """Stands for a step from before a snapshot. Whoever shows the span reads it from the log."""
    return Step(position, 0, "", "", None)


def _digest(parts: tuple[object, ...], size_bytes: int) -> str:
    return blake2b("\0".join(map(str, parts)).encode(), digest_size=size_bytes).hexdigest()
