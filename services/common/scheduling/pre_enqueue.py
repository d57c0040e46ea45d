"""What keeps a pod waiting before any queue or node is asked."""

from wakeline.events.facts.evictions import GANG_TIMED_OUT
from wakeline.events.facts.pods import PodSpec
from wakeline.events.facts.waits import Wait
from wakeline.events.features import missing_features
from wakeline.projections.pods import PodState, Refusal, backoff_ms
from wakeline.projections.state import State
from wakeline.services.common.scheduling.core import Cycle
from wakeline.services.common.scheduling.reasons import (
    AWAITING_UPGRADE,
    BIND_IN_DOUBT,
    ON_HOLD,
    Unschedulable,
    barred,
)
from wakeline.services.common.scheduling.workload import Workload


def retry_at_ms(refusal: Refusal) -> int:
    return refusal.time_ms + backoff_ms(refusal.in_a_row)


def refused_for_ms(refusal: Refusal) -> int:
    """How long its binds have failed at the least, once its latest backoff is over."""
    return retry_at_ms(refusal) - refusal.first_ms


def pre_enqueue(state: State, pod: PodState, now_ms: int) -> Unschedulable | None:
    fact = pod.fact
    if pod.held_at:
        held = state.job_orders.covering(fact)[0].event
        return Unschedulable(
            Wait(ON_HOLD, held.describe(), {}, {"job": held.job.name}), pod.held_at
        )
    if problem := fact.spec.membership.problem:
        code = "AwaitingOwner" if fact.spec.membership.awaited else "InvalidAnnotation"
        return Unschedulable(Wait(code, problem, details={"problem": problem}))
    if hold := state.gate.held.get(fact.uid):
        needs = " and ".join(map(str, hold.missing))
        details = {need.kind: need.key for need in hold.missing}
        return Unschedulable(Wait("Held", f"its {needs} is not known yet", details=details))
    for node, doubt in state.doubts.by_pod.get(fact.uid, {}).items():
        message = f"an earlier bind to {node} could still land, and cannot be revoked yet"
        return Unschedulable(Wait(BIND_IN_DOUBT, message, details={"node": node}), doubt.position)
    if order := state.evictions.by_victim.get(fact.uid):
        code = GANG_TIMED_OUT if order.event.reason == GANG_TIMED_OUT else "Evicted"
        return Unschedulable(Wait(code, order.event.message), order.position)
    if (refusal := pod.refusal) and now_ms < retry_at_ms(refusal):
        message = f"it is tried again later, because {refusal.message}"
        wait = Wait("BindRefused", message, details={"refusal": refusal.message})
        return Unschedulable(wait, refusal.position, until_ms=retry_at_ms(refusal))
    if bar := barred(fact.spec):
        return Unschedulable(bar)
    return awaited_upgrade(state, fact.spec) if fact.spec.unsupported else None


def awaited_upgrade(state: State, spec: PodSpec) -> Unschedulable | None:
    terms = state.writers.terms
    for feature, writer in missing_features(terms, spec.unsupported):
        message = f"it has {feature}, which the release of the {writer} does not support"
        wait = Wait(AWAITING_UPGRADE, message, details={"feature": feature, "writer": writer})
        return Unschedulable(wait, terms.current[writer].claimed_at)
    return None


def workload_of(cycle: Cycle, id: str) -> Workload | None:
    """What the scheduler would try for a pod or a gang, if it tries anything."""
    state, pod = cycle.state, cycle.state.cluster.pending.get(id)
    if pod and (
        id in cycle.placed or not pod.fact.spec.managed or pre_enqueue(state, pod, cycle.now_ms)
    ):
        return None
    gang = cycle.core.gangs.deciding(pod.fact) if pod else cycle.core.gangs.get(id)
    if pod and not gang:
        return Workload([pod], None, id in state.evictions.orders)
    ready = [
        each
        for each in (gang.waiting if gang else ())
        if cycle.core.gangs.deciding(each.fact) is gang
        and not pre_enqueue(state, each, cycle.now_ms)
    ]
    return Workload(ready, gang, gang.urgent) if gang and ready else None
