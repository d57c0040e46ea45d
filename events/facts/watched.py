"""What is logged only for readers: Kubernetes' own events, and any watched kind."""

import msgspec

from wakeline.events.base import Fact, Thing
from wakeline.events.facts.pods import Owner

_encode = msgspec.json.Encoder(order="deterministic").encode
Value = str | int | float | bool


def value_text(value: object) -> str:
    """As a manifest spells it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


class Notice(Fact, frozen=True):
    """A Kubernetes event about scheduling or eviction. Its repeats are not logged."""

    uid: str
    namespace: str
    name: str
    subject: Thing
    reason: str
    message: str
    source: str = ""
    first_ms: int = 0


class ObjectCondition(Fact, frozen=True):
    type: str
    status: str
    reason: str = ""


class WatchedObject(Fact, frozen=True):
    """`resource` is `plural.version.group`. `fields` has replica and suspend fields by path.

    If fields were chosen, `values` has those by path, and all else but its identity is left out.
    `known_as` is `kind.group`, for a kind whose name alone means another.
    """

    uid: str
    namespace: str
    name: str
    kind: str
    resource: str
    generation: int = 0
    owner: Owner | None = None
    finalizers: tuple[str, ...] = ()
    deleting: bool = False
    conditions: tuple[ObjectCondition, ...] = ()
    fields: dict[str, int | bool] = {}
    problem: str = ""
    values: dict[str, Value] | None = None
    known_as: str = ""
    short_names: tuple[str, ...] = ()

    def __eq__(self, other: object) -> bool:
        """In Python, 1 equals True."""
        return isinstance(other, WatchedObject) and _encode(self) == _encode(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def kind_names(self) -> tuple[str, ...]:
        return (self.resource, *self.short_names)

    def thing(self) -> Thing:
        return Thing(self.known_as or self.kind.lower(), self.namespace, self.name, self.uid)

    def holds(self, condition: str) -> bool:
        return any(each.type == condition and each.status == "True" for each in self.conditions)
