"""A gang that has waited for a while keeps later pods out of what it needs, as that comes free."""

from wakeline.events.position import causes
from wakeline.events.types.gangs import GangReserved
from wakeline.projections.gangs import HOLDING, GangState
from wakeline.projections.pods import PodState
from wakeline.services.common.scheduling.blocking import rooms_of
from wakeline.services.common.scheduling.core import fits_in_record
from wakeline.services.common.scheduling.fitting import Fitting
from wakeline.services.common.scheduling.gangs.gang import Gang
from wakeline.services.common.scheduling.gangs.waiting import end_hold
from wakeline.services.common.scheduling.placement import node_sets_within
from wakeline.services.common.scheduling.preemption.victim_index import Reach, will_end
from wakeline.services.common.scheduling.preemption.victim_search import (
    Cost,
    Step,
    VictimPolicy,
    clear_room,
)
from wakeline.services.common.scheduling.reasons import (
    QUOTA_FULL,
    Retry,
    Unschedulable,
    is_resolvable,
)
from wakeline.services.common.scheduling.topics import NODE
from wakeline.services.common.scheduling.work import Search

SHORTEST_HOLD_MS = 900_000
# A gang with this many holders ahead of it will not be next, whatever it holds.
_MOST_HOLDERS_AHEAD = 4


class _Departures(VictimPolicy):
    """Pods that end by themselves. One that has run for long will likely run for long yet."""

    # When they will end is a guess, so a wider search would buy little.
    nodes_compared = 24

    def may_go(self, pod: PodState) -> bool:
        return will_end(pod.fact)

    def preference(self, pod: PodState) -> Cost:
        return (not pod.fact.terminating, -pod.fact.created_ms)

    def cost(self, steps: list[Step]) -> Cost:
        return (*max(self.preference(step.pods[0]) for step in steps), len(steps))


def hold_back(fitting: Fitting, gang: Gang, refusal: Unschedulable) -> Search[None]:
    """A hold lapses, so that it can never deadlock with pods that wait on those it keeps out.

    Each lasts as long as the gang has waited, so that in the end one outlasts any pod.
    """
    cycle = fitting.cycle
    record = cycle.state.gangs.by_id.get(gang.id)
    if record is None:
        return
    holding, is_due = record.phase == HOLDING, cycle.now_ms >= record.until_ms
    if not is_resolvable(refusal.wait) or (holding and is_due):
        end_hold(cycle, gang)
    elif not is_due and (not holding or _serves(fitting, record, refusal)):
        refusal.retry_at(record.until_ms)
        refusal.wake_on += tuple((NODE, room.node) for room in record.rooms)
    elif event := (yield from _plan(fitting, record, refusal)):
        cycle.conclude(event)
    elif holding and cycle.placed:
        # Pods that this cycle has placed can be supposed gone only once they are folded.
        refusal.retry_at(cycle.now_ms)
    else:
        end_hold(cycle, gang)
        refusal.restless |= Retry.HOLD


def reach_of_holds(fitting: Fitting) -> Search[Reach | None]:
    """None if this workload may hold nothing now."""
    if len(fitting.blocking.holds) >= _MOST_HOLDERS_AHEAD:
        return None
    return (yield from fitting.core.victims.of_ending_pods(fitting.placer.snapshot.grid))


def _serves(fitting: Fitting, record: GangState, refusal: Unschedulable) -> bool:
    if not refusal.stuck:
        return bool(record.queue)
    nodes = (fitting.cycle.state.cluster.nodes.get(room.node) for room in record.rooms)
    return bool(record.rooms) and all(node and node.changed_at < record.position for node in nodes)


def _plan(
    fitting: Fitting, record: GangState, refusal: Unschedulable
) -> Search[GangReserved | None]:
    cycle, core, reach = fitting.cycle, fitting.core, (yield from reach_of_holds(fitting))
    if reach is None or (refusal.limit and not (yield from _quota_will_suffice(fitting, reach))):
        return None
    checkpoint, nodes = core.transaction.checkpoint(), None
    for _ in node_sets_within(fitting, reach):
        nodes = yield from clear_room(_Departures(fitting, reach))
        yield from core.transaction.unwind(checkpoint, core.work)
        if nodes:
            break
    if not nodes:
        return None
    lasting_ms = max(SHORTEST_HOLD_MS, cycle.now_ms - record.since_ms)
    event = GangReserved(
        record.gang,
        rooms_of(nodes) if refusal.stuck else (),
        record.until_ms if record.phase == HOLDING else cycle.now_ms + lasting_ms,
        record.queue if refusal.stuck else core.quota.queue_of(fitting.workload.pods[0]),
        causes=causes(record.position),
    )
    return event if (event.rooms or event.queue) and fits_in_record(event) else None


def _quota_will_suffice(fitting: Fitting, reach: Reach) -> Search[bool]:
    core, known = fitting.core, fitting.cycle.state.cluster.pods
    transaction, checkpoint = core.transaction, core.transaction.checkpoint()
    while refusal := core.quota.admit(fitting.workload.pods):
        limit = refusal.limit if refusal.wait.code == QUOTA_FULL else None
        if limit is None or fitting.quota_within(limit, reach) < limit.amount:
            break
        holders = core.quota.ledger.holders(limit.meter.key, limit.resource)
        ending = [u for u in holders if u not in transaction.removed and will_end(known[u].fact)]
        if not ending:
            break
        yield from transaction.remove_many(ending, core.work)
    yield from transaction.unwind(checkpoint, core.work)
    return refusal is None
