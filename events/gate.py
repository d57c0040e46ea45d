"""The causal gate: it admits a thing when its needs are known, and holds it while they are not.

A hold never hides a fact. It only says that nothing may be decided for the thing yet.
"""

from collections.abc import Container, Iterable

from msgspec import Struct

from wakeline.events.base import Thing
from wakeline.events.position import Position, format_position
from wakeline.events.stamp import Admitted, Held, Need, Stamp

# What each kind of thing needs. A pod is an allocation once it has a node.
NEEDS: dict[str, tuple[str, ...]] = {
    "pod": ("application",),
    "allocation": ("application", "node"),
    "replica": ("model", "server"),
}

# The writer whose sync would bring each need. The shim logs the applications that it derives
# ahead of their pods, so only the controller's can be late.
PROVIDERS: dict[str, str] = {
    "application": "controller",
    "node": "shim",
    "model": "controller",
    "server": "agent-{key}",
}


def provider_of(need: Need) -> str:
    return PROVIDERS[need.kind].format(key=need.key)


class Hold(Struct):
    id: str
    kind: str
    thing: Thing
    keys: tuple[str, ...]
    missing: tuple[Need, ...]
    since: Position
    since_ms: int


class Gate:
    """It stores only what is held. What is known stays with the projections that know it."""

    def __init__(self) -> None:
        self.held: dict[str, Hold] = {}
        self._known: dict[str, Container[str]] = {}
        self._waiting_for: dict[Need, dict[str, None]] = {}

    def learn_from(self, need_kind: str, known: Container[str]) -> None:
        """`known` is the live collection of the keys that meet this kind of need."""
        self._known[need_kind] = known

    def require(self, id: str, kind: str, thing: Thing, keys: tuple[str, ...], at: Stamp) -> None:
        """Hold or admit a thing. `keys` name its needs, in the order of the table."""
        missing = tuple(
            Need(need, key)
            for need, key in zip(NEEDS[kind], keys, strict=True)
            if key not in self._known[need]
        )
        before = self._remove(id)
        if missing:
            since = (before.since, before.since_ms) if before else (at.position, at.time_ms)
            self._add(Hold(id, kind, thing, keys, missing, *since))
            if not before or before.missing != missing:
                at.remark(Held(id, thing, missing))
        elif before:
            at.remark(Admitted(id, thing, format_position(before.since)))

    def met(self, need_kind: str, key: str, at: Stamp) -> list[str]:
        """Look again at all that waited for this, and return their ids."""
        if not self.held:
            return []
        waited = sorted(self._waiting_for.get(Need(need_kind, key), ()))
        for id in waited:
            hold = self.held[id]
            self.require(id, hold.kind, hold.thing, hold.keys, at)
        return waited

    def forget(self, id: str, at: Stamp) -> None:
        if hold := self._remove(id):
            at.remark(Admitted(id, hold.thing, format_position(hold.since), gone=True))

    def restore(self, holds: Iterable[Hold]) -> None:
        for hold in holds:
            self._add(hold)

    def _add(self, hold: Hold) -> None:
        self.held[hold.id] = hold
        for need in hold.missing:
            self._waiting_for.setdefault(need, {})[hold.id] = None

    def _remove(self, id: str) -> Hold | None:
        hold = self.held.pop(id, None)
        for need in hold.missing if hold else ():
            del self._waiting_for[need][id]
            if not self._waiting_for[need]:
                del self._waiting_for[need]
        return hold
