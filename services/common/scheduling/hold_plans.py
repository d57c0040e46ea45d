"""Which room and quota waiting work should hold, and whether it may hold any.

A hold takes only what its pods need on a node. It prefers nodes whose pods have declared the
earliest end, and then those whose pods are youngest. A lone pod for which the end of any other
would make room holds nothing, since smaller pods cannot starve it.
"""

import math
from collections.abc import Collection, Mapping
from enum import Enum, auto
from typing import Any

import numpy as np

from wakeline.events.facts.gangs import Room
from wakeline.events.facts.pods import Pod
from wakeline.events.position import causes
from wakeline.events.types.gangs import GangReserved
from wakeline.projections.gangs import GangState
from wakeline.projections.pods import PodState
from wakeline.services.common.scheduling.backfill import by_node
from wakeline.services.common.scheduling.blocking import device_shares, room_due_ms, rooms_of
from wakeline.services.common.scheduling.core import fits_in_record
from wakeline.services.common.scheduling.fitting import Fitting, demand_of
from wakeline.services.common.scheduling.gangs.gang import as_one
from wakeline.services.common.scheduling.node_sets import node_sets_within
from wakeline.services.common.scheduling.nodes.grid import Floats, Integers
from wakeline.services.common.scheduling.nodes.node_rules import NodeKey
from wakeline.services.common.scheduling.preemption.victim_index import Reach, will_end
from wakeline.services.common.scheduling.preemption.victim_search import (
    Cost,
    Step,
    VictimPolicy,
    clear_room,
)
from wakeline.services.common.scheduling.reasons import (
    QUOTA_FULL,
    Limit,
    Unschedulable,
)
from wakeline.services.common.scheduling.work import Search

SHORTEST_HOLD_MS = 900_000
# Work with this many holders ahead of it on its nodes, or in its queue, will not be next anyway.
_MOST_HOLDERS_AHEAD = 2
# Every hold is a cost to each decision.
_MOST_HOLDERS = 64
_PODS_AT_ONCE = 512


class Crowd(Enum):
    """Where the holders are."""

    CLUSTER = auto()
    NODES = auto()
    # On the nodes of members that differ in where they may run.
    UNLIKE_NODES = auto()
    QUEUE = auto()


class _Departures(VictimPolicy):
    """Pods that end by themselves: first those that have said when, and then the youngest.

    One that has run for long will likely run for long yet.
    """

    # The most promising nodes come first, so a wider search would buy little.
    nodes_compared = 8

    def __init__(self, fitting: Fitting, reach: Reach, record: GangState) -> None:
        super().__init__(fitting, reach)
        # A new plan keeps what has been gathered, unless another node is known to be due sooner.
        self._held = {room.node for room in record.rooms}

    def rough_costs(self, pod: Pod) -> Floats:
        return self.fitting.core.victims.last_end_by_node(self.fitting.placer.snapshot.grid)

    def promising(self, pod: Pod, rows: Integers) -> Integers:
        rows = super().promising(pod, rows)
        held = self.fitting.placer.snapshot.grid.named(self._held)
        return np.asarray(rows[np.lexsort((~held[rows], self.rough_costs(pod)[rows]))])

    def may_go(self, pod: PodState) -> bool:
        return will_end(pod.fact)

    def preference(self, pod: PodState, lacking: Collection[str]) -> Cost:
        fact, cycle = pod.fact, self.fitting.cycle
        ends_ms = cycle.state.run_times.ends_ms(fact) or math.inf
        # A pod that is past its time says nothing by it.
        known_ms = ends_ms if ends_ms > cycle.now_ms else math.inf
        return (0 if fact.terminating and ends_ms == math.inf else known_ms, -fact.created_ms)

    def cost(self, steps: list[Step]) -> Cost:
        known_ms, age = max(self.preference(step.pods[0], ()) for step in steps)
        if steps[0].pods[0].node in self._held:
            return (known_ms, 0, len(steps), age)
        return (known_ms, 1, age, len(steps))


def crowded_by(fitting: Fitting) -> Crowd | None:
    """Which holders are too many for this workload to hold as well, if any are."""
    blocking, placer, pods = fitting.blocking, fitting.placer, fitting.workload.pods
    if (count := len(blocking.holds_ahead) + len(blocking.yielding)) < _MOST_HOLDERS_AHEAD:
        return None
    if count >= _MOST_HOLDERS:
        return Crowd.CLUSTER
    account = fitting.core.quota.account_of(pods[0])
    # Those of its own queue count even if they yield to it, or all would hold the same room.
    ahead = [*blocking.holds_ahead, *(h for h in blocking.yielding if h.account == account)]
    rules, rows = dict.fromkeys(map(placer.rules_for, pods)), placer.snapshot.grid.rows
    allowed = np.logical_or.reduce([each.allowed for each in rules])
    near = [h for h in ahead if any(r.node in rows and allowed[rows[r.node]] for r in h.rooms)]
    if len(near) >= _MOST_HOLDERS_AHEAD:
        return Crowd.NODES if len(rules) == 1 else Crowd.UNLIKE_NODES
    rivals = sum(1 for hold in ahead if hold.demand and hold.account == account)
    return Crowd.QUEUE if rivals >= _MOST_HOLDERS_AHEAD else None


def reach_of_holds(fitting: Fitting) -> Search[Reach]:
    cycle = fitting.cycle
    if _Departures not in cycle.memo:
        grid = fitting.placer.snapshot.grid
        cycle.memo[_Departures] = yield from fitting.core.victims.of_ending_pods(grid)
    reach: Reach = cycle.memo[_Departures]
    return reach


def is_large(
    fitting: Fitting, asked: Mapping[str, Any], key: NodeKey, limit: Limit | None, reach: Reach
) -> Any:
    """Whether smaller work could keep taking what one pod lacks. The amounts may be arrays.

    Otherwise the next pod to end makes room for it, and it needs no hold.
    """
    if limit:
        reach = fitting.core.victims.under(reach, limit.meter)
        return asked.get(limit.resource, 0) > reach.smallest(limit.resource)
    room = fitting.room(key, asked, None)
    lacks = {name: asked[name] > free.max(initial=0) for name, free in room.items()}
    lacks = {name: each for name, each in lacks.items() if np.any(each)}
    large = [each & (asked[name] > reach.smallest(name)) for name, each in lacks.items()]
    return np.any(large, axis=0) | ~np.any(list(lacks.values()), axis=0)


def plan_hold(
    fitting: Fitting, record: GangState, refusal: Unschedulable
) -> Search[GangReserved | None]:
    if crowded_by(fitting):
        return None
    core, reach = fitting.core, (yield from reach_of_holds(fitting))
    if fitting.workload.gang is None:
        demand = demand_of(fitting.placer, fitting.workload.pods[0])
        if not is_large(fitting, dict(demand.requests), demand.key, refusal.limit, reach):
            refusal.too_small_to_hold = True
            return None
    if refusal.limit and not (yield from _quota_will_suffice(fitting, reach)):
        return None
    checkpoint, nodes = core.transaction.checkpoint(), None
    policy = _Departures(fitting, reach, record)
    for _ in node_sets_within(fitting, reach, policy.rough_costs):
        nodes = yield from clear_room(policy)
        yield from core.transaction.unwind(checkpoint, core.work)
        if nodes:
            break
    if not nodes:
        lighter = fitting.lighter() if refusal.stuck else None
        if lighter is None:
            return None
        return (yield from plan_hold(lighter.for_hold(), record, refusal))
    rooms = rooms_of(nodes) if refusal.stuck or record.rooms else ()
    event = hold_of(fitting, record, refusal, rooms)
    return event if (event.rooms or event.queue) and fits_in_record(event) else None


def hold_of(
    fitting: Fitting, record: GangState, refusal: Unschedulable, rooms: tuple[Room, ...]
) -> GangReserved:
    cycle, limit = fitting.cycle, refusal.limit
    lasting_ms = max(SHORTEST_HOLD_MS, cycle.now_ms - record.since_ms)
    queue = record.queue if refusal.stuck else fitting.core.quota.queue_of(fitting.workload.pods[0])
    # It would be pointless to let a hold lapse just before its room is due.
    until_ms = max(cycle.now_ms + lasting_ms, due_for(fitting, rooms, queue) + SHORTEST_HOLD_MS)
    shares = [
        max(fitting.free_on(node, name), 0) / amount if node in cycle.state.cluster.nodes else 0
        for node, amounts in by_node(rooms).items()
        for name, amount in amounts.items()
        if amount
    ]
    shares += device_shares(fitting.placer, rooms, fitting.workload.pods)
    shares += [fitting.quota_within(limit, None) / limit.amount] if limit else []
    shortfall = int(1e6 * sum(max(1 - share, 0) for share in shares) / max(len(shares), 1))
    why = causes(record.position)
    return GangReserved(record.gang, rooms, until_ms, queue, shortfall=shortfall, causes=why)


def due_for(fitting: Fitting, rooms: tuple[Room, ...], queue: str) -> int:
    """When a hold on these rooms is due, with the quota of `queue` if it names one."""
    endings = fitting.core.reservations.endings
    quota_ms = endings.due_ms(as_one(fitting.workload.pods)) if queue else 0
    return max(room_due_ms(fitting.placer, rooms, fitting.workload.pods), quota_ms)


def _quota_will_suffice(fitting: Fitting, reach: Reach) -> Search[bool]:
    core = fitting.core
    transaction, checkpoint = core.transaction, core.transaction.checkpoint()
    while refusal := core.quota.admit(fitting.workload.pods):
        limit = refusal.limit if refusal.wait.code == QUOTA_FULL else None
        if limit is None or fitting.quota_within(limit, reach) < limit.amount:
            break
        holders = (pod for pod, _ in core.quota.ledger.holdings(limit.meter.key, limit.resource))
        ending = [p.uid for p in holders if p.uid not in transaction.removed and will_end(p)]
        if not ending:
            break
        for start in range(0, len(ending), _PODS_AT_ONCE):
            yield from transaction.remove_many(ending[start : start + _PODS_AT_ONCE], core.work)
            if not core.quota.admit(fitting.workload.pods):
                break
    yield from transaction.unwind(checkpoint, core.work)
    return refusal is None
