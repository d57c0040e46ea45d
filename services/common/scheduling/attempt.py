"""One attempt at one workload: start it, or say why it waits and do what could end the wait."""

from wakeline.events.facts.pods import Pod
from wakeline.events.position import START, causes, format_position
from wakeline.events.types.gangs import GangReleased
from wakeline.events.types.placements import PodPlaced
from wakeline.projections.pods import PodState
from wakeline.services.common.scheduling.core import Cycle
from wakeline.services.common.scheduling.fitting import Fitting
from wakeline.services.common.scheduling.gangs import starting, waiting
from wakeline.services.common.scheduling.holds import hold_back, hold_before_passing
from wakeline.services.common.scheduling.lesser import naming_quota, within_quota
from wakeline.services.common.scheduling.placement import Placement, no_room, place, would_place
from wakeline.services.common.scheduling.preemption.orders import await_victims, note_setback
from wakeline.services.common.scheduling.preemption.preempt import gives_way, preempt
from wakeline.services.common.scheduling.reasons import (
    Retry,
    Unschedulable,
    earliest,
    is_resolvable,
)
from wakeline.services.common.scheduling.work import Search
from wakeline.services.common.scheduling.workload import Workload


def attempt(cycle: Cycle, workload: Workload) -> Search[Unschedulable | None]:
    """With None it has started, or else it has closed the cycle and needs another attempt."""
    if not workload.urgent:
        return _attempt(cycle, workload)
    return _attempt_urgent(cycle, workload)


def start_unopposed(cycle: Cycle, pod: PodState) -> bool:
    """`attempt` for a lone pod that simply fits. It is for bursts, where its set-up costs the most.

    With False nothing has changed, and the pod needs a whole attempt.
    """
    core, fact = cycle.core, pod.fact
    if core.reservations.any or cycle.unsynced.syncs or core.quota.admit((fact,)):
        return False
    choice = core.placer.best_node(fact, core.quota.node_policy_for(core.placer.info_of(fact)))
    if choice is None:
        return False
    core.work.spent += 1
    core.transaction.assume(fact, choice.node)
    _commit_pod(cycle, pod, choice.node, choice.why, False)
    return True


def would_start(cycle: Cycle, workload: Workload) -> Search[bool]:
    """Whether there is quota and room for it now. Nothing changes."""
    if not workload.pods:
        return False
    fitting = Fitting(cycle, workload)
    yield from fitting.placer.prepare_for(workload.members)
    return (yield from would_place(_admit(fitting)[0]))


def _attempt_urgent(cycle: Cycle, workload: Workload) -> Search[Unschedulable | None]:
    with cycle.core.quota.as_seen_by(workload):
        if (yield from gives_way(cycle, workload)):
            return None
        return (yield from _attempt(cycle, workload))


def _attempt(cycle: Cycle, workload: Workload) -> Search[Unschedulable | None]:
    fitting, gang = Fitting(cycle, workload), workload.gang
    if cycle.unsynced.syncs:
        pods = (pod.fact for pod in workload.members)
        if refusal := cycle.unsynced.refusal(pods, fitting.placer):
            # Which kinds a pod needs changes with its claims, and with the terms of residents.
            refusal.restless |= Retry.PLACEMENT
            return waiting.wait_for_sync(cycle, workload, refusal)
    yield from fitting.placer.prepare_for(workload.members)
    if gang:
        if started := starting.started_record(cycle, gang):
            return (yield from starting.fill_reserved(fitting, gang, started))
        if (refusal := waiting.not_assembled(cycle, gang, workload)) or cycle.closed:
            return refusal
    transaction, placement = cycle.core.transaction, None
    whole, over_quota = _admit(fitting)
    fitting, refusal, more_quota = within_quota(whole, over_quota)
    # Only the fold can tell the next workload how little a lesser form has taken.
    is_lesser = fitting is not whole
    if refusal is None:
        placement = yield from place(fitting)
        if placement.stuck:
            refusal = naming_quota(no_room(fitting, placement), over_quota)
        elif (refusal := (yield from _commit(fitting, placement))) is None:
            cycle.closed |= is_lesser
            return None
        else:
            yield from transaction.unwind(placement.checkpoint, cycle.core.work)
            refusal.restless, placement = Retry.PLACEMENT, None
    refusal.wake_on += more_quota
    refusal.retry_at(cycle.state.refused_nodes.first_lapse_ms(workload.members, cycle.now_ms))
    if order := cycle.state.evictions.orders.get(workload.id):
        return await_victims(fitting, order, refusal)
    if is_resolvable(refusal.wait):
        yield from _preempt(fitting, refusal)
    if gang and not cycle.closed:
        waiting.keep_time(cycle, gang, refusal, some_fit=bool(placement and placement.nodes))
    if not cycle.closed:
        yield from hold_back(fitting, refusal)
    note_setback(cycle, workload.id, refusal)
    return refusal


def _commit(fitting: Fitting, placement: Placement) -> Search[Unschedulable | None]:
    cycle, workload = fitting.cycle, fitting.workload
    if cycle.may_pass_holds and hold_before_passing(fitting, placement.nodes):
        yield from cycle.core.transaction.unwind(placement.checkpoint, cycle.core.work)
    elif workload.gang:
        return (yield from starting.commit(fitting, workload.gang, placement))
    else:
        node, is_backfill = placement.nodes[0][1], fitting.is_backfill(placement.nodes)
        _commit_pod(cycle, workload.members[0], node, placement.why, is_backfill)
    return None


def _admit(fitting: Fitting) -> tuple[Fitting, Unschedulable | None]:
    """Goes on with a lighter minimum, if the queues admit only that."""
    refusal = fitting.admit(fitting.workload.pods)
    if refusal and (lighter := fitting.lighter()) and not lighter.admit(lighter.workload.pods):
        return lighter, None
    return fitting, refusal


def _preempt(fitting: Fitting, refusal: Unschedulable) -> Search[None]:
    yield from preempt(fitting, refusal)
    if fitting.cycle.closed or not (lighter := fitting.lighter()):
        return
    # Its limit may be another, but the gang is tried again on the terms of one refusal.
    own = lighter.admit(lighter.workload.pods) or Unschedulable(refusal.wait)
    yield from preempt(lighter, own)
    refusal.restless |= own.restless
    refusal.preempts_from_ms = earliest(refusal.preempts_from_ms, own.preempts_from_ms)


def _commit_pod(cycle: Cycle, pod: PodState, node: str, reason: str, is_backfill: bool) -> None:
    fact = pod.fact
    order = cycle.state.evictions.orders.get(fact.uid)
    if order or pod.wait_at or pod.refusal:
        why = causes(order.position if order else START, *_news_for(cycle, pod, fact, node))
    else:
        why = (format_position(pod.observed_at),)
    cycle.events.append(
        PodPlaced(
            fact.uid,
            fact.namespace,
            fact.name,
            node,
            cycle.seen,
            reason,
            cycle.decided_ms,
            is_backfill,
            causes=why,
        )
    )
    if fact.spec.unsupported:
        cycle.events += cycle.core.placer.decisions(fact, node)
    cycle.core.transaction.charge(fact)
    cycle.placed.append(fact.uid)
    cycle.closed |= order is not None
    if hold := cycle.state.gangs.by_id.get(fact.uid):
        cycle.conclude(GangReleased(hold.gang, "it was placed", causes=causes(hold.position)))


def _news_for(cycle: Cycle, pod: PodState, fact: Pod, node: str) -> list[int]:
    """The events that made it wait, and those since then that may have let it start."""
    found = [pod.observed_at, pod.wait_at, pod.refusal.position if pod.refusal else START]
    if pod.wait_at:
        declared_at = cycle.state.applications.declared_at.get(fact.application, START)
        found += cycle.openings(node, pod.wait_at)
        found += [each for each in (cycle.core.quota.cause, declared_at) if each > pod.wait_at]
    return found
