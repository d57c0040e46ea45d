"""The context in which an event is folded, and what a fold may remark on it."""

from msgspec import Struct

from wakeline.events.base import Thing
from wakeline.events.position import START, Position


class Need(Struct, frozen=True, order=True):
    """Something that must be known first, such as the node `gpu-7`."""

    kind: str
    key: str

    def __str__(self) -> str:
        return f"{self.kind} {self.key}"


class Held(Struct, frozen=True, tag="held", tag_field="remark"):
    """The gate began to hold a thing, or what it waits for changed."""

    id: str
    thing: Thing
    missing: tuple[Need, ...]


class Admitted(Struct, frozen=True, tag="admitted", tag_field="remark"):
    """A wait ended: the needs are met, or else the thing has `gone`."""

    id: str
    thing: Thing
    held_since: str
    gone: bool = False


class Voided(Struct, frozen=True, tag="voided", tag_field="remark"):
    """A decision no longer held where it landed, and changed nothing."""

    reason: str


Remark = Held | Admitted | Voided


class Stamp:
    """One object serves a whole fold, so a handler must copy what it wants to keep."""

    __slots__ = ("position", "remarks", "time_ms", "writer")

    def __init__(self) -> None:
        self.position: Position = START
        self.time_ms = 0
        self.writer = ""
        # Only readers that explain the log collect remarks.
        self.remarks: list[Remark] | None = None

    def remark(self, remark: Remark) -> None:
        if self.remarks is not None:
            self.remarks.append(remark)
