"""What all events and facts have in common."""

from typing import Annotated, ClassVar, TypeVar

from msgspec import Meta, Struct, field

from wakeline.events.position import POSITION_PATTERN

CONTROLLER = "controller"
SHIM = "shim"
SCHEDULER = "scheduler"
AGENT = "agent"
RECORDER = "recorder"
OPERATOR = "operator"
ERA = "era"
# Other services, which publish CloudEvents and write no records.
APP = "app"

OBSERVERS = frozenset({SHIM, RECORDER})
TERM_HOLDERS = frozenset({CONTROLLER, SHIM, SCHEDULER, AGENT, RECORDER})
# Their records always count. They are sent once, and depend on no state.
TERMLESS = frozenset({ERA, OPERATOR})

T = TypeVar("T")
PositionText = Annotated[str, Meta(pattern=POSITION_PATTERN)]


def role_of(writer: str) -> str:
    """A role with many writers names them `role-name`, as in `agent-gpu-0`."""
    return writer.partition("-")[0]


def always_written(default: T) -> T:
    """A default that is never left out of the JSON.

    msgspec leaves a default out only if the value is that very object. So any default but None, a
    boolean, a small integer or something empty would give equal facts two forms, and two digests.
    """
    return field(default_factory=lambda: default)


class Fact(Struct, frozen=True, omit_defaults=True, gc=False):
    """A value inside an event. Its dictionaries are shared, so never change them."""


class Thing(Fact, frozen=True):
    """Something that events are about, named as kubectl would: the kind is lower case, singular."""

    kind: str
    namespace: str
    name: str
    uid: str = ""

    def __str__(self) -> str:
        inside = f"{self.namespace}/" if self.namespace else ""
        return f"{self.kind} {inside}{self.name}"


class ClusterObject(Fact, frozen=True):
    """A fact about a Kubernetes object that is in no namespace."""

    kind: ClassVar[str]

    uid: str
    name: str

    def thing(self) -> Thing:
        return Thing(self.kind, "", self.name, self.uid)


class NamespacedObject(Fact, frozen=True):
    """A fact about a Kubernetes object in a namespace."""

    kind: ClassVar[str]

    uid: str
    namespace: str
    name: str

    def thing(self) -> Thing:
        return Thing(self.kind, self.namespace, self.name, self.uid)


class Event(Struct, frozen=True, kw_only=True, tag_field="type", omit_defaults=True, gc=False):
    """Something that happened. `causes` lists the positions of the events that led to it.

    If it is `restated`, an earlier era or log has said the same, so it is no news.
    """

    # The roles that may write it. The fold ignores it from any other.
    writers: ClassVar[frozenset[str]] = frozenset()

    causes: tuple[str, ...] = ()
    restated: bool = False

    @classmethod
    def wire_name(cls) -> str:
        return str(cls.__struct_config__.tag)

    def type_name(self) -> str:
        """The name to show and to route by. For a published event, its publisher chose it."""
        return self.wire_name()

    def about(self) -> tuple[Thing, ...]:
        """The things in whose history this event belongs, the main one first."""
        return ()

    def gate_id(self) -> str:
        """The id under which the gate would hold what this is about. Causal order waits for it."""
        return ""

    def describe(self) -> str:
        """One plain sentence, without a full stop."""
        return ", ".join(map(str, self.about()))


class UnknownEvent(Event, frozen=True, tag="info.unknown"):
    """Stands in for an informational event of a newer release, so that positions stay right."""

    writers = TERM_HOLDERS

    original_type: str

    def describe(self) -> str:
        return f"an informational event that this release does not know: {self.original_type}"
