"""Large work that has waited a while keeps later pods out of what it needs, as that comes free.

A hold is reviewed after 15 minutes, after as long as the work had waited, or 15 minutes after its
room is due, whichever is latest. Without progress it lapses briefly, so that it cannot block for
ever a pod that a running pod waits for. It still outlasts any pod that ends.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from wakeline.events.facts.pods import Pod
from wakeline.events.position import START, causes
from wakeline.events.types.gangs import GangReserved
from wakeline.projections.gangs import HOLDING, STALLED, GangState
from wakeline.services.common.scheduling.backfill import NEVER, due_ms
from wakeline.services.common.scheduling.blocking import room_due_ms, rooms_of
from wakeline.services.common.scheduling.core import fits_in_record
from wakeline.services.common.scheduling.fitting import Fitting
from wakeline.services.common.scheduling.gangs.waiting import HOLD_AFTER_MS, end_hold
from wakeline.services.common.scheduling.hold_plans import due_for, hold_of, plan_hold
from wakeline.services.common.scheduling.preemption.preempt import evict_overstayers
from wakeline.services.common.scheduling.reasons import (
    Retry,
    Unschedulable,
    is_resolvable,
)
from wakeline.services.common.scheduling.topics import HOPELESS, NODE
from wakeline.services.common.scheduling.work import Search
from wakeline.services.common.scheduling.workload import run_time_ms


def hold_back(fitting: Fitting, refusal: Unschedulable) -> Search[None]:
    """A hold lapses, so that it can never deadlock with pods that wait on those it keeps out.

    Each lasts as long as the work has waited, so that in the end one outlasts any pod. One that
    has come nearer to its goal is in no deadlock, and is renewed with all that it has gathered.
    """
    cycle, workload = fitting.cycle, fitting.workload
    record = cycle.state.gangs.by_id.get(workload.id)
    if record is None:
        # A gang's is being logged. A lone pod has none until it holds, since most never need to.
        until_ms = (cycle.now_ms if workload.gang else workload.pods[0].created_ms) + HOLD_AFTER_MS
        if cycle.now_ms < until_ms:
            refusal.holds_from_ms = until_ms if is_resolvable(refusal.wait) else None
            return
        record = GangState(workload.thing, STALLED, workload.members[0].wait_at, cycle.now_ms)
    lent, fitting = fitting, fitting.for_hold()
    holding, is_due = record.phase == HOLDING, cycle.now_ms >= record.until_ms
    if not is_resolvable(refusal.wait):
        end_hold(cycle, workload.id)
    elif holding and is_due:
        renewal = hold_of(fitting, record, refusal, record.rooms)
        # Backfilled work hides what it has gathered, so it is not judged before that is due.
        is_early = cycle.now_ms < due_for(fitting, record.rooms, renewal.queue)
        if (is_early or renewal.shortfall < record.shortfall) and _serves(fitting, record, refusal):
            cycle.conclude(renewal)
        else:
            end_hold(cycle, workload.id)
    elif holding and _serves(fitting, record, refusal):
        refusal.retry_at(record.until_ms)
        if lent_until_ms := lent.blocking.lent_until_ms:
            # From then on it would end too late, and must respect a hold that it need not now.
            refusal.retry_at(lent_until_ms - int(run_time_ms(workload.pods)) + 1)
        quota = fitting.core.quota
        late_ms = quota.earmarks.too_late_from_ms(quota.account_of(workload.pods[0]), workload.pods)
        refusal.retry_at(late_ms if late_ms and late_ms > cycle.now_ms else None)
        refusal.holding = True
        refusal.wake_on += ((HOPELESS, workload.id), *((NODE, r.node) for r in record.rooms))
        yield from evict_overstayers(lent, refusal)
        yield from _follow_free_room(fitting, record, refusal)
    elif not holding and cycle.now_ms < (from_ms := max(record.until_ms, cycle.holds_from_ms)):
        refusal.holds_from_ms = from_ms
    elif event := (yield from plan_hold(fitting, record, refusal)):
        cycle.conclude(_instead_of(record, event) if holding else event)
    elif holding and cycle.placed:
        # Pods that this cycle has placed can be supposed gone only once they are folded.
        refusal.retry_at(cycle.now_ms)
    else:
        end_hold(cycle, workload.id)
        refusal.restless |= Retry.HOLD


def hold_before_passing(fitting: Fitting, nodes: Sequence[tuple[Pod, str]]) -> bool:
    """A borrower that is to start in a later hold's room holds that room first, for one cycle.

    Its start may make that hold yield to work which would then evict it. Its hold has the same
    effect, and lets that work go first.
    """
    cycle, workload = fitting.cycle, fitting.workload
    record = cycle.state.gangs.by_id.get(workload.id)
    new = {node for _, node in nodes} - {room.node for room in (record.rooms if record else ())}
    if not cycle.core.reservations.are_held_behind(workload, new):
        return False
    why = causes(record.position if record else workload.members[0].observed_at)
    event = GangReserved(workload.thing, rooms_of(nodes), cycle.now_ms, causes=why)
    if is_logged := fits_in_record(event):
        cycle.conclude(event)
    return is_logged


def _serves(fitting: Fitting, record: GangState, refusal: Unschedulable) -> bool:
    if not refusal.stuck:
        return bool(record.queue)
    nodes = (fitting.cycle.state.cluster.nodes.get(room.node) for room in record.rooms)
    unchanged = all(node and node.changed_at < record.position for node in nodes)
    refused = fitting.cycle.state.refused_nodes.nodes_of(refusal.stuck, fitting.cycle.now_ms)
    unchanged &= all(refused.get(room.node, START) < record.position for room in record.rooms)
    return bool(record.rooms) and unchanged and due_ms(fitting.cycle.state, record.rooms) != NEVER


def _follow_free_room(fitting: Fitting, record: GangState, refusal: Unschedulable) -> Search[None]:
    """Room for a member has come free on a node that is not held, which may be the better one."""
    cycle, held = fitting.cycle, {room.node for room in record.rooms}
    if cycle.closed or held.issuperset(refusal.fitted):
        return
    event, before = (yield from plan_hold(fitting, record, refusal)), record.rooms
    if (
        event
        and event.shortfall < hold_of(fitting, record, refusal, before).shortfall
        and room_due_ms(fitting.placer, event.rooms, fitting.workload.pods)
        <= room_due_ms(fitting.placer, before, fitting.workload.pods)
    ):
        cycle.conclude(_instead_of(record, event))


def _instead_of(record: GangState, event: GangReserved) -> GangReserved:
    """A change of plan wins no time."""
    return replace(event, until_ms=record.until_ms, shortfall=record.shortfall)
