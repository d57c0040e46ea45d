"""What changed between two states."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct

from wakeline.events.base import Thing
from wakeline.events.facts.health import StatusCondition
from wakeline.events.position import format_position
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.query.indexed import IndexedLog
from wakeline.services.common.query.objects import Fields, other_objects, pod_fields
from wakeline.services.common.query.timeline import Mark, marks
from wakeline.services.common.runtime.moments import Moment, format_time

_UNORDERED = ("taints", "finalizers")
# These only repeat that something else has changed.
_BOOKKEEPING = ("observed_generation", "since_ms")
_EMPTY = (None, "")


class FieldChange(Struct, frozen=True):
    """`field` is a path with dots. A value is None where the field is absent."""

    field: str
    before: Any
    after: Any


class Change(Struct, frozen=True):
    """An object made again under its name is one that is removed and one that is added."""

    thing: Thing
    change: Literal["added", "removed", "changed"]
    fields: list[FieldChange]
    object: Fields


class End(Struct, frozen=True):
    position: str
    time: str
    digest: str


class Diff(Struct, frozen=True):
    """`writers` has the restarts, takeovers and syncs between the two ends."""

    before: End
    after: End
    changes: list[Change]
    writers: list[Mark]


async def diff(indexed: IndexedLog, start: Moment | None, end: Moment | None = None) -> Diff:
    """A moment of None is the end of the log. The two may come in either order."""
    first, last = sorted([await indexed.position_of(start), await indexed.position_of(end)])
    before, after = await indexed.state_at(start), await indexed.state_at(end)
    between = await marks(indexed, first + 1, last)
    return Diff(_end(before), _end(after), changes_between(before, after), between)


def changes_between(before: State, after: State) -> list[Change]:
    """In order of kind, namespace and name. Each has the `object` as it last was."""
    old, new = dict(other_objects(before)), dict(other_objects(after))
    for state, other, objects in ((before, after, old), (after, before, new)):
        for uid, pod in state.cluster.pods.items():
            twin = other.cluster.pods.get(uid)
            if twin is None or _essence(state, pod) != _essence(other, twin):
                objects[pod.fact.thing()] = pod_fields(state, pod)
    changes = [Change(thing, "removed", [], old[thing]) for thing in old if thing not in new]
    for thing, fields in new.items():
        if thing not in old:
            changes.append(Change(thing, "added", [], fields))
        elif changed := list(_compare("", old[thing], fields)):
            changes.append(Change(thing, "changed", changed, fields))
    if not before.queues.file and not after.queues.file:
        # With no queue file, the one queue only repeats what the nodes say.
        changes = [each for each in changes if each.thing.kind != "queue"]
    changes.sort(key=lambda each: (each.thing.kind, each.thing.namespace, each.thing.name))
    return changes


def _essence(state: State, pod: PodState) -> object:
    uid = pod.fact.uid
    return pod.fact, pod.node, pod.wait, uid in state.gate.held, state.health.pods.get(uid)


def _compare(path: str, before: Any, after: Any) -> Iterator[FieldChange]:
    if path == "conditions":
        before, after = _by_type(before), _by_type(after)
    elif path in _UNORDERED:
        if sorted(map(repr, before or ())) == sorted(map(repr, after or ())):
            return
    elif path == "containers":
        before, after = before or {}, after or {}
    if before == after or path in _BOOKKEEPING or (before in _EMPTY and after in _EMPTY):
        return
    if isinstance(before, dict) and isinstance(after, dict):
        for key in {**before, **after}:
            yield from _compare(f"{path}.{key}" if path else key, before.get(key), after.get(key))
    elif path != "groups":
        # A WorkerSet's groups are objects of their own here.
        yield FieldChange(path, before, after)


def _by_type(conditions: Any) -> dict[str, str]:
    """Each as its status and its reason, since neither their order nor their times are news."""
    read = msgspec.convert(conditions or (), list[StatusCondition])
    return {each.type: str(each).removeprefix(f"{each.type}=") for each in read}


def _end(state: State) -> End:
    return End(format_position(state.position), format_time(state.time_ms), state.digest())
