"""What a failed attempt says about when to make another: what it lacks, and which changes help."""

from collections.abc import Hashable
from typing import NamedTuple

from wakeline.events.facts.pods import Pod
from wakeline.projections.membership import counted_application
from wakeline.projections.queue_tree import Account, MeterKey
from wakeline.services.common.scheduling.constraints.interface import Pin
from wakeline.services.common.scheduling.core import Core
from wakeline.services.common.scheduling.fitting import Demand, demand_of, demands_of, least_of
from wakeline.services.common.scheduling.nodes.node_rules import NodeKey
from wakeline.services.common.scheduling.nodes.placer import Likeness
from wakeline.services.common.scheduling.nodes.pod_info import kinds_of
from wakeline.services.common.scheduling.preemption.preempt import may_preempt
from wakeline.services.common.scheduling.reasons import (
    APPLICATIONS,
    NOT_IN_SYNC,
    RESERVED,
    Limit,
    Retry,
    Unschedulable,
)
from wakeline.services.common.scheduling.topics import (
    LOWEST_PRIORITY,
    NEAR_LIMIT,
    OFFERED,
    OVERSTAY,
    RELEASED,
    RESERVATIONS,
    STARTED,
    SYNCS,
    UNDER_GUARANTEE,
    USED,
    Topic,
)
from wakeline.services.common.scheduling.workload import Workload, run_time_ms

# Topics, each with the `Retry` bits that it calls for.
Watch = tuple[tuple[Topic, int], ...]
# A constraint's change may help, or may alter what the table holds of the pod.
_FIT_OR_RESTATE = Retry.FIT | Retry.RESTATE


class Scope(NamedTuple):
    """The nodes that count toward a demand, and how."""

    key: NodeKey
    # All of the demand must be met within one value of this label, if there is one.
    within: str
    # A node that has this label takes one pod at most.
    apart: str


class Hints(NamedTuple):
    """Watches on queues are apart from its `own`, since many classes share them."""

    demand: Demand | None
    scope: Scope | None
    limit: Limit | None
    own: Watch
    of_queues: Watch
    restless: int
    # The searches that it could make, if nodes were what it lacked.
    searches: int
    account: Account
    least_priority: int
    run_time_ms: float
    is_gang: bool
    alone: bool
    pin: Pin
    # For a lone pod that other pods keep off nodes by more than their size.
    likeness: Likeness | None
    # Its reason names none of those rules, since it lacked room first.
    unaware: bool
    # It holds room, and lacks nothing else.
    holding: bool


def hints_for(core: Core, workload: Workload, refusal: Unschedulable) -> Hints:
    quota, limit, restless = core.quota, refusal.limit, refusal.restless
    pods = workload.pods or [workload.members[0].fact]
    accounts = list(dict.fromkeys(map(quota.account_of, pods)))
    own: dict[Topic, int] = {}
    of_queues: dict[Topic, int] = {}
    demand, likeness = None, None
    if refusal.stuck or limit:
        demand, is_exact = _demand(core, workload, refusal)
        if not {name for name, _ in demand.requests}.issubset(core.placer.snapshot.grid.resources):
            # Names without end would each take a column.
            demand, own[OFFERED] = None, Retry.NOW
        for name, _ in demand.requests if demand else ():
            core.placer.snapshot.capacity.column(name)
        if refusal.stuck and not is_exact:
            restless |= Retry.PLACEMENT
        if demand and not workload.gang and (likeness := core.placer.likeness(pods[0])):
            own |= dict.fromkeys(core.placer.retry_on(pods[0], likeness.codes), Retry.FIT)
        own |= dict.fromkeys(_constraint_topics(core, workload, refusal), _FIT_OR_RESTATE)
        of_queues |= dict.fromkeys(quota.watch_limits(pods), Retry.RESTATE)
    guarantees = [meter.key for each in accounts for meter in each.meters if meter.guaranteed]
    # Held quota can come free with no attempt to follow, if nodes are then what it lacks.
    awaits_victims = refusal.preempts_from_ms is not None or bool(limit and limit.holder)
    if refusal.stuck or limit:
        # What is held for a borrower does not keep a queue from its guarantee.
        held = (limit and limit.holder) or RESERVED in refusal.wait.nodes
        # A holder may have come to be behind an earmark, and must then let go.
        bits = _FIT_OR_RESTATE if held or refusal.holding else Retry.FIT
        bits |= Retry.VICTIMS if awaits_victims else 0
        of_queues |= {(UNDER_GUARANTEE, key): bits for key in guarantees}
    if refusal.behind_earmark:
        of_queues |= {(UNDER_GUARANTEE, key): Retry.FIT for key in guarantees}
    if limit and limit.resource == APPLICATIONS:
        own |= {(STARTED, counted_application(pod)): Retry.NOW for pod in pods}
    if awaits_victims:
        of_queues[LOWEST_PRIORITY] = Retry.VICTIMS
    if refusal.wait.code == NOT_IN_SYNC:
        own[SYNCS] = Retry.FIT
    if limit and (refusal.too_small_to_hold or refusal.holds_from_ms):
        # Until it is found to be large, only the pods under that limit matter.
        restless &= ~Retry.HOLD
        of_queues |= {(USED, limit.meter.key): Retry.HOLD}
    elif refusal.holds_from_ms:
        restless |= Retry.HOLD
    if refusal.holding:
        own[OVERSTAY] = Retry.RESTATE
    own |= dict.fromkeys(refusal.wake_on, Retry.NOW)
    lighter = workload.lighter()
    alone = workload.urgent or len(accounts) > 1 or lighter is not None
    searches = Retry.VICTIMS if may_preempt(core, lighter.pods if lighter else pods) else 0
    searches |= Retry.HOLD
    return Hints(
        demand,
        demand and _scope(core, workload, demand),
        limit,
        tuple(own.items()),
        tuple(of_queues.items()),
        restless,
        searches,
        accounts[0],
        min(pod.spec.priority for pod in pods),
        run_time_ms(pods),
        workload.gang is not None,
        alone or core.reservations.has(workload.id),
        core.placer.pin_of(demand.key) if demand and not restless & Retry.PLACEMENT else (),
        likeness,
        bool(likeness and refusal.wait.nodes.keys().isdisjoint(likeness.codes)),
        refusal.holding and refusal.stuck is not None,
    )


def limit_key(limit: Limit, account: Hashable) -> tuple[MeterKey, str, Hashable]:
    """Whether quota that a gang holds is denied to a pod depends on the pod's account."""
    return (limit.meter.key, limit.resource, (limit.holder, account) if limit.holder else None)


def limit_watch(key: tuple[MeterKey, str, Hashable]) -> Watch:
    released = ((RELEASED, key[0]), Retry.FIT)
    if not key[2]:
        return (released,)
    # Once the limit itself is too low for it, it may hold or evict.
    return (released, (RESERVATIONS, _FIT_OR_RESTATE), ((NEAR_LIMIT, key[0]), Retry.FIT))


def _demand(core: Core, workload: Workload, refusal: Unschedulable) -> tuple[Demand, bool]:
    """What it cannot start without, and whether only more of that could help it."""
    placer, pod = core.placer, refusal.stuck or workload.pods[0]
    demand = demand_of(placer, pod)
    if workload.gang is None:
        return demand, bool(demand.requests)
    demands = demands_of(placer, workload)
    if refusal.awaits_first_fit:
        return least_of(placer, demands, 1), False
    is_exact = len(demands) == 1 and not workload.spares and bool(demand.requests)
    is_exact = is_exact and not any(map(placer.applying_to, _kinds(workload)))
    demand = next((each for each in demands if each[:2] == demand[:2]), demands[0])
    return demand, is_exact and not placer.node_sets(workload.pods)


def _scope(core: Core, workload: Workload, demand: Demand) -> Scope:
    if len(workload.pods) < 2:
        return Scope(demand.key, "", "")
    sets, apart = core.placer.node_sets(workload.pods), core.placer.keeps_apart(_kinds(workload))
    return Scope(demand.key, sets[-1].topology_key if sets else "", apart)


def _constraint_topics(core: Core, workload: Workload, refusal: Unschedulable) -> list[Topic]:
    codes = refusal.codes or tuple(refusal.wait.nodes)
    reserved, confined = RESERVED in codes, bool(core.placer.node_sets(workload.pods))
    topics: list[Topic] = [RESERVATIONS] if reserved else []
    for pod in _kinds(workload):
        topics += core.placer.retry_on(pod, None if reserved or confined else codes)
    return topics


def _kinds(workload: Workload) -> list[Pod]:
    return kinds_of((*workload.pods, *workload.spares))
