"""Parked lines that lack nothing but resources, indexed so that a pod which ends wakes few.

Most pods that wait in a busy cluster are of this kind, and room comes free all the time.
"""

from bisect import bisect_left, insort
from collections.abc import Hashable, Sequence
from typing import Generic, NamedTuple, TypeVar

from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.waits import Wait
from wakeline.projections.nodes import lacking
from wakeline.services.common.scheduling.fit import reasons

T = TypeVar("T", bound=Hashable)

# Only a change to a node itself can lift these.
_OF_THE_NODE = (reasons.OUTSIDE_POOL, reasons.CORDONED, reasons.TAINT, reasons.NODE_AFFINITY)
_NODES_CHECKED_SINGLY = 8


def is_plain_shortage(wait: Wait) -> bool:
    return wait.code == reasons.NO_NODE_FITS and all(
        code in _OF_THE_NODE or code.startswith(reasons.INSUFFICIENT) for code in wait.nodes
    )


class _Entry(NamedTuple):
    resource: str
    place: tuple[int, int]
    requests: Amounts
    group: Hashable


class Shortage(Generic[T]):
    """Each is sorted under the resource that most nodes lack, and filed in its caller's group."""

    def __init__(self) -> None:
        self.groups: dict[Hashable, dict[T, None]] = {}
        # For each group, amounts that none of its items asks for more than.
        self.most: dict[Hashable, Amounts] = {}
        self._entries: dict[T, _Entry] = {}
        self._by_resource: dict[str, list[tuple[tuple[int, int], T]]] = {}
        self._added = 0

    def __bool__(self) -> bool:
        return bool(self._entries)

    def everyone(self) -> list[T]:
        return list(self._entries)

    def add(self, item: T, requests: Amounts, wait: Wait, group: Hashable) -> None:
        lacked = [code for code in wait.nodes if code not in _OF_THE_NODE]
        code = max(lacked, key=wait.nodes.__getitem__, default="")
        resource = code.removeprefix(reasons.INSUFFICIENT)
        self._added += 1
        place = (requests.get(resource, 0), self._added)
        self._entries[item] = _Entry(resource, place, requests, group)
        self._join_group(item, group)
        insort(self._by_resource.setdefault(resource, []), (place, item))

    def discard(self, item: T) -> None:
        if entry := self._entries.pop(item, None):
            self._leave_group(item, entry.group)
            ranked = self._by_resource[entry.resource]
            del ranked[bisect_left(ranked, (entry.place,))]
            if not ranked:
                del self._by_resource[entry.resource]

    def regroup(self, item: T, group: Hashable) -> None:
        self._leave_group(item, self._entries[item].group)
        self._entries[item] = self._entries[item]._replace(group=group)
        self._join_group(item, group)

    def relieved_by(self, rooms: Sequence[Amounts]) -> list[T]:
        """At least all those whose requests fit in one of these amounts of free room."""
        most: Amounts = {}
        for room in rooms:
            for resource, amount in room.items():
                most[resource] = max(amount, most.get(resource, 0))
        rooms = rooms if len(rooms) <= _NODES_CHECKED_SINGLY else [most]
        return [
            item
            for resource, ranked in self._by_resource.items()
            if resource
            for _, item in ranked[: bisect_left(ranked, ((most.get(resource, 0) + 1, 0),))]
            if not all(lacking(room, {}, self._entries[item].requests) for room in rooms)
        ]

    def _join_group(self, item: T, group: Hashable) -> None:
        self.groups.setdefault(group, {})[item] = None
        most = self.most.setdefault(group, {})
        for resource, amount in self._entries[item].requests.items():
            most[resource] = max(amount, most.get(resource, 0))

    def _leave_group(self, item: T, group: Hashable) -> None:
        del self.groups[group][item]
        if not self.groups[group]:
            del self.groups[group], self.most[group]
