"""One reservation, and the sum of those that a workload must respect."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wakeline.events.base import Thing
from wakeline.events.facts.gangs import Room
from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import Pod
from wakeline.events.position import Position
from wakeline.projections.membership import group_of
from wakeline.projections.nodes import add_amounts
from wakeline.projections.queue_tree import Account
from wakeline.services.common.scheduling.backfill import NEVER, by_node, due_ms
from wakeline.services.common.scheduling.gangs.gang import total_charged
from wakeline.services.common.scheduling.nodes.grid import Floats, Grid
from wakeline.services.common.scheduling.nodes.placer import Placer
from wakeline.services.common.scheduling.workload import Rank


def rooms_of(nodes: Sequence[tuple[Pod, str]], *, by_group: bool = False) -> tuple[Room, ...]:
    """How the log says that these pods are to go on these nodes."""
    counts: dict[tuple[str, str, tuple[tuple[str, int], ...]], int] = {}
    for pod, node in nodes:
        key = (node, group_of(pod) if by_group else "", tuple(pod.spec.requests.items()))
        counts[key] = counts.get(key, 0) + 1
    return tuple(
        Room(node, dict(requests), count, group)
        for (node, group, requests), count in counts.items()
    )


@dataclass(frozen=True, slots=True)
class Reservation:
    """`pods` has one of each kind that is to come. The room counts toward the limits of `payer`.

    A waiting gang's hold has the gang's `rank`, and its `demand` if it holds quota too. Room
    that was won `for_priority` yields to a higher `priority`.
    """

    owner: Thing
    position: Position
    rooms: tuple[Room, ...]
    pods: tuple[Pod, ...] = ()
    payer: Pod | None = None
    demand: Pod | None = None
    rank: Rank | None = None
    preempting: bool = False
    priority: int = 0
    for_priority: bool = False
    # For a hold: the gang's account, and its queues whose guarantee covers the gang.
    account: Account | None = None
    covered_by: frozenset[str] = frozenset()
    # Whether a guarantee could ever cover it.
    has_guarantor: bool = False
    # The other queues in its way, each with a resource that it borrows there.
    borrowers: frozenset[tuple[Account, str]] = frozenset()
    room_due_ms: int = 0
    quota_due_ms: int = 0

    @property
    def due_ms(self) -> int:
        """Work that ends by then may use a hold's room and quota."""
        return NEVER if self.room_due_ms == NEVER else max(self.room_due_ms, self.quota_due_ms)

    def keeps_out(self, id: str, rank: Rank, own: "Reservation | None") -> bool:
        """`own` is the room that an order keeps for the work that asks, if any."""
        if self.owner.uid == id:
            return False
        if self.rank:
            return self.rank < rank
        if own and self.was_ordered_after(own):
            # A later order counts on the earlier ones' room only if it outranks them.
            return own.yields_to(self.priority)
        return not self.yields_to(-rank[1][0])

    def was_ordered_after(self, other: "Reservation") -> bool:
        return self.preempting and other.position < self.position

    def yields_to(self, priority: int) -> bool:
        return self.for_priority and priority > self.priority

    def total(self) -> Amounts:
        total: Amounts = {}
        for amounts in by_node(self.rooms).values():
            add_amounts(total, amounts)
        return total_charged(pod for pod, _ in _claiming(self.rooms, self.pods)) | total

    def nodes_of(self, pod: Pod) -> Iterator[str]:
        """The log does not say which pod a room is for, so each that it would suit stands there."""
        for room in self.rooms:
            if _suits(room, pod):
                yield from [room.node] * room.count


def room_due_ms(placer: Placer, rooms: Sequence[Room], pods: Sequence[Pod]) -> int:
    """When held room is due, with the devices of the kinds of pod that it is for."""
    latest_ms = due_ms(placer.snapshot.state, rooms)
    if latest_ms == NEVER or not (claiming := _claiming(rooms, pods)):
        return latest_ms
    return max(latest_ms, *(each.due_ms(claiming) for each in placer.constraints))


def device_shares(placer: Placer, rooms: Sequence[Room], pods: Sequence[Pod]) -> list[float]:
    """For each node and each request for devices there, how much of that is free."""
    claiming, rows = _claiming(rooms, pods), placer.snapshot.grid.rows
    found: list[float] = []
    for uid, pod in {pod.uid: pod for pod, _ in claiming}.items():
        counts = Counter(node for each, node in claiming if each.uid == uid)
        for shares in (each for c in placer.applying_to(pod) for each in c.free_shares(pod)):
            found += (shares[rows[node]] / n if node in rows else 0 for node, n in counts.items())
    return found


def _claiming(rooms: Sequence[Room], pods: Sequence[Pod]) -> list[tuple[Pod, str]]:
    """The log has no devices for a room, so it counts those of the first pod that it suits."""
    found: list[tuple[Pod, str]] = []
    for room in rooms if any(pod.spec.devices for pod in pods) else ():
        pod = next((pod for pod in pods if _suits(room, pod)), None)
        found += [(pod, room.node)] * room.count if pod and pod.spec.devices else ()
    return found


def _suits(room: Room, pod: Pod) -> bool:
    return room.requests == pod.spec.requests and room.group in ("", group_of(pod))


class Blocking:
    """`lent` has the room of the holds that the workload may use, since it will end in time.

    Holds that are `yielding` to its guarantee keep it out only while it has room elsewhere.
    """

    def __init__(
        self,
        reservations: list[Reservation],
        lent: Sequence[Reservation] = (),
        yielding: Sequence[Reservation] = (),
    ) -> None:
        self.reservations, self.yielding = reservations, yielding
        self.preferred = Blocking([*reservations, *yielding]) if yielding else None
        self.lent = by_node(room for each in lent for room in each.rooms)
        self.lent_quota = [each.demand for each in lent if each.demand]
        self.lent_until_ms = min((each.due_ms for each in lent), default=0)
        # A workload that may use a hold's room still has that hold ahead of it.
        self.holds_ahead = [each for each in (*reservations, *lent) if each.rank]
        self.on_node = by_node(room for each in reservations for room in each.rooms)
        self.holds = [each for each in reservations if each.rank]
        self._grid: Grid | None = None
        self._kept: dict[str, Floats] = {}

    @cached_property
    def kinds(self) -> list[list[tuple[Pod, Reservation]]]:
        """The pods that are to come, with those that no constraint can tell apart in one list."""
        alike: dict[tuple[int, int, str], list[tuple[Pod, Reservation]]] = {}
        for reservation in self.reservations:
            for pod in reservation.pods:
                key = (id(pod.spec), id(pod.labels), pod.namespace)
                alike.setdefault(key, []).append((pod, reservation))
        return list(alike.values())

    @cached_property
    def without_doubtful_holds(self) -> "Blocking | None":
        """None if a guarantee could cover every holder."""
        rest = [each for each in self.reservations if each.has_guarantor or not each.rank]
        return Blocking(rest, (), self.yielding) if len(rest) < len(self.reservations) else None

    def kept(self, grid: Grid, resource: str) -> Floats:
        """How much is reserved on each node."""
        if self._grid is not grid:
            self._grid, self._kept = grid, {}
        if resource not in self._kept:
            kept = self._kept[resource] = np.zeros(grid.size)
            for node, amounts in self.on_node.items():
                if node in grid.rows:
                    kept[grid.rows[node]] = amounts.get(resource, 0)
        return self._kept[resource]


NOTHING_RESERVED = Blocking([])
