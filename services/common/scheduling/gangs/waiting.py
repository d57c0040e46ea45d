"""A gang that cannot start keeps time, and is given up at its deadline."""

from collections.abc import Sequence

from wakeline.events.facts.evictions import GANG_INCOMPLETE, GANG_TIMED_OUT
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.waits import Wait
from wakeline.events.position import START, causes
from wakeline.events.record import MAX_EVENT_BYTES
from wakeline.events.types.evictions import EvictionOrdered
from wakeline.events.types.gangs import GangReleased, GangStalled
from wakeline.projections.gangs import HOLDING, SOFT, STARTED, GangState
from wakeline.services.common.scheduling.core import Cycle, fits_in_record
from wakeline.services.common.scheduling.gangs.gang import Gang
from wakeline.services.common.scheduling.pre_enqueue import refused_for_ms
from wakeline.services.common.scheduling.preemption.orders import victim_of
from wakeline.services.common.scheduling.reasons import UNSUPPORTED, Retry, Unschedulable
from wakeline.services.common.scheduling.workload import Workload

HOLD_AFTER_MS = 10_000
_LEAST_BYTES_PER_MEMBER = len('{"uid":"","name":"","node":""},')


def not_assembled(cycle: Cycle, gang: Gang, workload: Workload) -> Unschedulable | None:
    """What keeps a gang waiting before any queue or node is asked. It may close the cycle."""
    order, details = cycle.state.evictions.orders.get(gang.id), {"gang": gang.thing.name}
    if order and not order.event.waiting:
        wait = Wait("GangReleasing", order.event.message, {}, details)
        return Unschedulable(wait, order.position)
    if gang.lacks_pod_group:
        _release(cycle, gang, "its PodGroup has gone")
        if gang.unsupported:
            whose = f"its {gang.source} PodGroup {gang.thing.name}"
            message = f"{whose} has {gang.unsupported}, which Wakeline cannot check"
            return Unschedulable(Wait(UNSUPPORTED, message, {}, details))
        trouble = "does not exist"
        if gang.problem:
            trouble, details["problem"] = f"was cut down: {gang.problem}", gang.problem
        message = f"its {gang.source} PodGroup {gang.thing.name} {trouble}"
        return Unschedulable(Wait("PodGroupMissing", message, {}, details))
    if not workload.pods:
        return _await_members(cycle, gang)
    pending = cycle.state.cluster.pending
    members = [pending[pod.uid] for pod in workload.pods if pod.uid in pending]
    sizes = (_LEAST_BYTES_PER_MEMBER + len(pod.fact.uid) + len(pod.fact.name) for pod in members)
    if sum(sizes) > MAX_EVENT_BYTES:
        return too_large(gang, workload.pods)
    refused_ms = max(refused_for_ms(pod.refusal) if pod.refusal else 0 for pod in members)
    if gang.partial and refused_ms >= gang.timeout_ms:
        # Each placement stops the gang's timer, so a member that never binds needs its own.
        _give_up(cycle, gang)
    return None


def too_large(gang: Gang, pods: Sequence[Pod]) -> Unschedulable:
    message = f"{gang.thing} cannot be placed: its {len(pods):,} pods do not fit in one log record"
    return Unschedulable(Wait("GangTooLarge", message, details={"gang": gang.thing.name}))


def why_wait_is_over(cycle: Cycle, record: GangState, *, is_queued: bool) -> str:
    """Why a gang's record should be released, or the empty string."""
    if record.gang.kind == "pod":
        return "" if is_queued else "it no longer waits for room"
    gang = cycle.core.gangs.get(record.gang.uid)
    if gang is None or not (gang.running or gang.waiting):
        return "its pods have gone"
    if (gang.running or gang.waiting)[0].held_at and not is_queued and record.phase != SOFT:
        return "an operator put it on hold"
    if record.phase == STARTED:
        return "its other members did not come in time" if cycle.now_ms >= record.until_ms else ""
    awaited = gang.waiting if record.phase == SOFT else is_queued
    return "" if awaited else "none of its pods waits for it"


def keep_time(cycle: Cycle, gang: Gang, refusal: Unschedulable, *, some_fit: bool = False) -> None:
    """Log that the gang waits, and give it up if it is overdue."""
    record, now_ms = cycle.state.gangs.by_id.get(gang.id), cycle.now_ms
    deadline_ms = record.deadline_ms if record else 0
    # As in YuniKorn, the timeout starts once some of a gang could have been placed.
    timed = gang.partial or (gang.may_reserve and (some_fit or bool(deadline_ms)))
    if is_news := record is None or bool(deadline_ms) != timed:
        since_ms = record.since_ms if record else now_ms
        deadline_ms = now_ms + gang.timeout_ms if timed else 0
        why = causes(record.position if record else gang.waiting[0].observed_at)
        event = GangStalled(gang.thing, since_ms, since_ms + HOLD_AFTER_MS, deadline_ms, causes=why)
        cycle.events.append(event)
        # The first record of a gang that was evicted may give it an earmark.
        cycle.closed |= record is not None or bool(gang.waited_before_ms)
    if not timed:
        refusal.awaits_first_fit = gang.may_reserve
    elif is_news or now_ms < deadline_ms:
        refusal.retry_at(deadline_ms)
    else:
        _give_up(cycle, gang)
        refusal.restless |= Retry.RESTATE


def wait_for_sync(cycle: Cycle, workload: Workload, refusal: Unschedulable) -> Unschedulable:
    """Work that cannot be judged holds no room back. If it is partly placed, its time runs."""
    end_hold(cycle, workload.id)
    gang = workload.gang
    if gang and gang.partial and not cycle.closed and not cycle.unsynced.lacks_gang_of(gang.payer):
        keep_time(cycle, gang, refusal)
    return refusal


def end_hold(cycle: Cycle, id: str) -> None:
    """It keeps its timers."""
    if (record := cycle.state.gangs.by_id.get(id)) and record.phase == HOLDING:
        times = (record.since_ms, cycle.now_ms + HOLD_AFTER_MS, record.deadline_ms)
        cycle.conclude(GangStalled(record.gang, *times, causes=causes(record.position)))


def _await_members(cycle: Cycle, gang: Gang) -> Unschedulable:
    needs = [f"{gang.total} pods"] if gang.total else []
    needs += [f"{count} in group {name}" for name, count in gang.minimums.items() if count]
    message = f"{gang.thing} needs {' and '.join(needs)}, and not all exist or can be placed yet"
    wait = Wait("GangIncomplete", message, details={"gang": gang.thing.name})
    refusal = Unschedulable(wait, gang.defined_at)
    if not gang.partial:
        _release(cycle, gang, "some of its pods have gone")
        return refusal
    end_hold(cycle, gang.id)
    if not cycle.closed:
        keep_time(cycle, gang, refusal)
    return refusal


def _release(cycle: Cycle, gang: Gang, reason: str) -> None:
    if record := cycle.state.gangs.by_id.get(gang.id):
        cycle.conclude(GangReleased(gang.thing, reason, causes=causes(record.position)))


def _give_up(cycle: Cycle, gang: Gang) -> None:
    evictions, record = cycle.state.evictions, cycle.state.gangs.by_id.get(gang.id)
    why = causes(record.position if record else START, gang.waiting[0].wait_at)
    late = f"{gang.thing} was not complete within {gang.timeout_ms // 1000} s"
    if gang.task_groups and not gang.hard:
        cycle.conclude(GangReleased(gang.thing, f"{late}, and is Soft", soft=True, causes=why))
        return
    pods = [pod for pod in gang.running if pod.fact.spec.managed] if gang.running else gang.waiting
    spared = any(evictions.spared_until_ms.get(pod.fact.uid, 0) > cycle.now_ms for pod in pods)
    if spared or not pods or gang.id in evictions.orders or not cycle.may_evict:
        return
    if cycle.budgets.allow(pod.fact for pod in pods):
        event = EvictionOrdered(
            gang.thing,
            GANG_INCOMPLETE if gang.running else GANG_TIMED_OUT,
            late,
            tuple(victim_of(pod, gang.id) for pod in pods),
            cycle.seen,
            decided_ms=cycle.decided_ms,
            causes=why,
        )
        if fits_in_record(event):
            cycle.conclude(event)
