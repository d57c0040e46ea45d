"""The caches that decisions rest on, and one cycle of decisions. Both come from the fold alone."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

from wakeline.events.base import Event
from wakeline.events.position import START, Position, format_position
from wakeline.events.record import EventTooLarge, encode_event
from wakeline.projections.state import State
from wakeline.services.common.scheduling.backfill import NEVER, backfilled_pods
from wakeline.services.common.scheduling.gangs.gang import Gang
from wakeline.services.common.scheduling.gangs.index import GangIndex
from wakeline.services.common.scheduling.nodes.capacity import Openings
from wakeline.services.common.scheduling.nodes.placer import Placer
from wakeline.services.common.scheduling.preemption.budgets import Budgets
from wakeline.services.common.scheduling.preemption.order_index import OrderIndex, stuck_from_ms
from wakeline.services.common.scheduling.preemption.preemptors import Preemptors
from wakeline.services.common.scheduling.preemption.victim_index import VictimIndex
from wakeline.services.common.scheduling.quota.quota import Quota
from wakeline.services.common.scheduling.reservations import Reservations
from wakeline.services.common.scheduling.topics import (
    ANYTHING,
    HOPELESS,
    NAMESPACES,
    NODE,
    OFFERED,
    OVERSTAY,
    RESERVATIONS,
    SYNCS,
    TOPOLOGY,
    Topic,
)
from wakeline.services.common.scheduling.transaction import Transaction
from wakeline.services.common.scheduling.unsynced import BUDGETS, Unsynced
from wakeline.services.common.scheduling.work import Work


@dataclass(slots=True)
class News:
    """What has changed since the last cycle. Each of the `gangs` is as it was, if that is known."""

    topics: dict[Topic, None]
    openings: Openings
    pods: list[str]
    gangs: dict[str, Gang | None]


class Core:
    """It serves one queue file. Close it when done."""

    def __init__(self, state: State, now_ms: int) -> None:
        self.state = state
        self.work = Work()
        self.placer = Placer(state, self.work)
        self.placer.snapshot.now_ms = now_ms
        self.quota = Quota(state)
        self.gangs = GangIndex(state)
        self.orders = OrderIndex(state)
        self.victims = VictimIndex(state, self.quota, self.work)
        self.preemptors = Preemptors(state, self.work)
        self.reservations = Reservations(
            state, self.placer, self.quota, self.gangs, self.work, now_ms
        )
        self.transaction = Transaction(self.placer.snapshot, self.quota)
        self._changes = state.cluster.track()
        self._unsynced: set[str] = set()
        # The waiting pods whose claims have kept other work from evicting.
        self.spared_for: set[str] = set()
        self._permissions: object = None
        # When each backfilled pod must have ended, in order.
        self._backfilled = 0
        self._overstays_ms: list[int] | None = None

    def close(self) -> None:
        self.state.cluster.untrack(self._changes)
        self.placer.snapshot.close()
        self.quota.ledger.close()

    def refresh(self, now_ms: int) -> News:
        """End the transaction, and catch up with the fold."""
        changes, snapshot = self._changes, self.placer.snapshot
        snapshot.now_ms = now_ms
        topics: dict[Topic, None] = {}
        self.quota.publish(topics)
        self.transaction.end()
        backfilled = self.state.run_times.backfilled
        if self._backfilled != len(backfilled) or not backfilled.keys().isdisjoint(changes.pods):
            self._backfilled = len(backfilled)
            self._overstays_ms = None
        self.quota.ledger.catch_up()
        grid = snapshot.grid
        openings = self.placer.refresh(topics)
        if self.quota.file:
            # Only the fair order needs it, and that is never asked before a refresh.
            offers = (each.offers().items() for each in self.placer.constraints)
            self.quota.ledger.count_besides_nodes(dict(chain.from_iterable(offers)))
        topics.update({(NODE, name): None for name in changes.nodes})
        if TOPOLOGY in topics and grid.resources != snapshot.grid.resources:
            topics[OFFERED] = None
        named, orders = self.orders.catch_up(changes.pods, topics)
        gangs = self.gangs.catch_up(changes.pods, named)
        self.victims.catch_up(changes, named, topics)
        self.preemptors.catch_up(changes.pods)
        # On a node with reservations, who has how much room depends on who asks.
        reserved = self.reservations.nodes
        openings |= {name: {} for name in openings if name in reserved}
        freed = self.reservations.catch_up([*gangs, *orders], orders, changes, now_ms)
        if freed is not None or (reserved and NAMESPACES in topics):
            topics[RESERVATIONS] = None
            openings |= {name: {} for name in freed or ()}
            hopeless = (each.owner.uid for each in self.reservations if each.due_ms == NEVER)
            topics |= {(HOPELESS, id): None for id in hopeless}
        self.quota.publish(topics)
        unsynced, before = set(Unsynced(self.state).syncs), self._unsynced
        if before - unsynced:
            topics[SYNCS] = None
        self._unsynced = unsynced
        if self.spared_for and not self.spared_for.isdisjoint(changes.pods):
            self.spared_for.clear()
            topics[ANYTHING] = None
        if self._permissions_changed(now_ms) or topics or openings or gangs or changes.usage:
            topics[ANYTHING] = None
            if self._first_overstay_ms(0) <= now_ms:
                topics[OVERSTAY] = None
        news = News(topics, openings, [*changes.pods, *named], gangs)
        changes.clear()
        return news

    def next_permission_ms(self, now_ms: int) -> int | None:
        """When time alone next allows an eviction that is not allowed now."""
        evictions, pods = self.state.evictions, self.state.cluster.pods
        times_ms = [evictions.paid_until_ms, *evictions.spared_until_ms.values()]
        # Once a pod is stuck, its room is lacking again and its queue may borrow again.
        leaving = map(pods.get, self.victims.terminating) if self.quota.file else ()
        times_ms += (stuck_from_ms(pod.fact) for pod in leaving if pod)
        first_ms = min((each for each in times_ms if each > now_ms), default=math.inf)
        first_ms = min(first_ms, self._first_overstay_ms(now_ms))
        return None if first_ms == math.inf else int(first_ms)

    def _first_overstay_ms(self, after_ms: int) -> float:
        if self._overstays_ms is None:
            self._overstays_ms = sorted(ms for _, ms in backfilled_pods(self.state))
        index = bisect_right(self._overstays_ms, after_ms) if after_ms else 0
        return self._overstays_ms[index] if index < len(self._overstays_ms) else math.inf

    def _permissions_changed(self, now_ms: int) -> bool:
        evictions, before = self.state.evictions, self._permissions
        self._permissions = (
            evictions.revision,
            evictions.budgets.revision,
            self.state.writers.brake_at,
            self.next_permission_ms(now_ms),
        )
        return before != self._permissions


class Cycle:
    """One record in the making. Each decision in it sees the earlier ones."""

    def __init__(self, core: Core, now_ms: int) -> None:
        self.core = core
        self.state = core.state
        self.now_ms = now_ms
        self.unsynced = Unsynced(core.state)
        self.seen = format_position(core.state.position)
        self.events: list[Event] = []
        self.placed: list[str] = []
        # Set by a decision that the rest of the cycle would have to know of.
        self.closed = False
        # Set by a placement after which a hold is due later, so that more work may pass it.
        self.puts_off_holds = False
        # Whether the work whose turn it is would borrow, while room is kept for others.
        self.may_pass_holds = False
        # Searches for room to hold are rationed, and the next may have to wait until then.
        self.holds_from_ms = now_ms
        # For answers that hold until the cycle ends.
        self.memo: dict[Any, Any] = {}

    @cached_property
    def budgets(self) -> Budgets:
        return Budgets(self.state)

    @property
    def may_evict(self) -> bool:
        """Whether the brake, the shim's view of budgets and the cap on evictions allow an order."""
        return (
            self.state.writers.brake.stops == "none"
            and BUDGETS not in self.unsynced.syncs
            and self.state.evictions.paid_until_ms <= self.now_ms
        )

    @property
    def decided_ms(self) -> int:
        """The time to log with the next decision. One in a record is enough."""
        return 0 if self.placed else self.now_ms

    def conclude(self, event: Event) -> None:
        self.events.append(event)
        self.closed = True

    def openings(self, node: str, since: Position) -> list[Position]:
        """What has made room on a node for a pod that has waited since then."""
        cluster = self.state.cluster
        changes = (cluster.freed_at.get(node, START), cluster.nodes[node].observed_at)
        return [position for position in changes if since and position > since]


def fits_in_record(event: Event) -> bool:
    try:
        encode_event(event)
    except EventTooLarge:
        return False
    return True
