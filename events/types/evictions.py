"""Facts about disruption budgets, orders to evict, and how those end."""

from wakeline.events.base import OBSERVERS, SCHEDULER, SHIM, Event, PositionText, Thing
from wakeline.events.facts.evictions import DisruptionBudget, KeptWait, Victim
from wakeline.events.facts.gangs import Room
from wakeline.events.types.cluster import PodEvent, PodNodeEvent
from wakeline.events.words import counted, with_aside


class BudgetObserved(Event, frozen=True, tag="budget.observed"):
    """A disruption budget appeared, or what it selects or allows changed."""

    writers = OBSERVERS

    budget: DisruptionBudget

    def about(self) -> tuple[Thing, ...]:
        return (self.budget.thing(),)

    def describe(self) -> str:
        return f"{self.budget.thing()} was seen, and allows {self.budget.allowed}"


class BudgetRemoved(Event, frozen=True, tag="budget.removed"):
    """A disruption budget has gone."""

    writers = OBSERVERS

    uid: str
    namespace: str
    name: str

    def about(self) -> tuple[Thing, ...]:
        return (Thing("poddisruptionbudget", self.namespace, self.name, self.uid),)

    def describe(self) -> str:
        return f"{self.about()[0]} has gone"


class EvictionOrdered(Event, frozen=True, tag="eviction.ordered"):
    """The shim evicts `victims` on behalf of a pod or gang, and `rooms` are kept for it.

    `waiting` has the UIDs of the pods that will take the room, and `awaited` those of pods that
    are leaving anyway. `decided_ms` is as in `pod.placed`.
    """

    writers = frozenset({SCHEDULER})

    on_behalf_of: Thing
    reason: str
    message: str
    victims: tuple[Victim, ...]
    seen: PositionText
    waiting: tuple[str, ...] = ()
    awaited: tuple[str, ...] = ()
    rooms: tuple[Room, ...] = ()
    priority: int = 0
    decided_ms: int = 0

    def about(self) -> tuple[Thing, ...]:
        return (self.on_behalf_of, *(victim.thing() for victim in self.victims))

    def describe(self) -> str:
        if not self.victims:
            return f"room that is coming free is kept for {self.on_behalf_of}"
        first, others = self.victims[0].thing(), len(self.victims) - 1
        more = f" and {others} more" if others else ""
        return f"{first}{more} must go: {self.message}"


class EvictionRefused(PodEvent, frozen=True, tag="eviction.refused"):
    """Kubernetes would not evict this victim, which ends the order at position `order`.

    With `of_preemptor`, it is the preemptor's bind that Kubernetes would refuse: that of the pod
    `pod_uid` to `node`. `accepted_on` is as in `placement.revoked`.
    """

    writers = frozenset({SHIM})

    order: PositionText
    reason: str
    of_preemptor: bool = False
    pod_uid: str = ""
    node: str = ""
    accepted_on: str = ""

    def describe(self) -> str:
        if self.of_preemptor:
            where = f" to {self.node}" if self.node else ""
            stays = f"{self.thing()} stays, since its preemptor could not be bound{where}"
            return f"{stays}: {self.reason}"
        return f"the eviction of {self.thing()} was refused: {self.reason}"


class EvictionEnded(Event, frozen=True, tag="eviction.ended"):
    """The order is over, and its room is no longer kept. If `overdue`, victims have not left.

    If `overtaken`, another scheduler's pods took the room.
    """

    writers = frozenset({SCHEDULER})

    on_behalf_of: Thing
    outcome: str
    overdue: bool = False
    overtaken: bool = False

    def about(self) -> tuple[Thing, ...]:
        return (self.on_behalf_of,)

    def describe(self) -> str:
        return f"the evictions for {self.on_behalf_of} ended: {self.outcome}"


class PodDisrupted(PodNodeEvent, frozen=True, tag="info.pod_disrupted"):
    """The pod is being preempted, evicted or drained, by whomever. It is said once for a pod.

    If Wakeline ordered it, `reason`, `message` and `on_behalf_of` are the order's. Otherwise
    `reason` is Kubernetes' own. `node` is empty if the pod was never bound.
    """

    writers = OBSERVERS

    reason: str
    message: str = ""
    on_behalf_of: Thing | None = None

    def about(self) -> tuple[Thing, ...]:
        return super().about() if self.node else (self.thing(),)

    def describe(self) -> str:
        return with_aside(f"{self.thing()} was disrupted", self.message or self.reason)


class WaitsRestated(Event, frozen=True, tag="info.waits_restated"):
    """Pods that were evicted in an earlier era or log had waited so long, which still counts."""

    writers = frozenset({SCHEDULER})

    waits: tuple[KeptWait, ...]

    def describe(self) -> str:
        return f"the waits of {counted(len(self.waits), 'evicted pod')} of an earlier era count"
