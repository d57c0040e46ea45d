"""A gang that cannot start keeps time, holds room back, and gives up at its deadline."""

from wakeline.events.facts.evictions import GANG_INCOMPLETE, GANG_TIMED_OUT
from wakeline.events.facts.pods import Pod
from wakeline.events.position import START, causes
from wakeline.events.types.evictions import EvictionOrdered
from wakeline.events.types.gangs import GangReleased, GangReserved, GangStalled
from wakeline.projections.gangs import HOLDING, SOFT, STARTED, GangState
from wakeline.projections.pods import PodState
from wakeline.services.common.scheduling.backlog import Backlog
from wakeline.services.common.scheduling.clearing import Cost, Removals, Step, clear_room, rooms_of
from wakeline.services.common.scheduling.draft import Draft, fits_in_record
from wakeline.services.common.scheduling.gang import Gang
from wakeline.services.common.scheduling.kept_room import Barrier
from wakeline.services.common.scheduling.pause import Pause, earliest
from wakeline.services.common.scheduling.preemption import next_order_ms, victim_of
from wakeline.services.common.scheduling.queues.limits import QUOTA_FULL
from wakeline.services.common.scheduling.roster import Roster
from wakeline.services.common.scheduling.victims import Allowances

HOLD_AFTER_MS = 10_000
SHORTEST_HOLD_MS = 900_000
# A gang with this many holders ahead of it will not be next, whatever it holds.
_MOST_HOLDERS_AHEAD = 4
_KEEP_RUNNING = ("ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Node")


def _will_end(pod: Pod) -> bool:
    kind = pod.owner.kind if pod.owner else ""
    return pod.terminating or kind == "Job" or (pod.spec.managed and kind not in _KEEP_RUNNING)


class _Departures(Removals):
    """Pods that end by themselves. One that has run for long will likely run for long yet."""

    def may_go(self, pod: PodState) -> bool:
        return _will_end(pod.fact)

    def preference(self, pod: PodState) -> Cost:
        return (not pod.fact.terminating, -pod.fact.created_ms)

    def cost(self, steps: list[Step]) -> Cost:
        return (*max(self.preference(step.pods[0]) for step in steps), len(steps))


def end_finished_waits(draft: Draft, roster: Roster, backlog: Backlog) -> None:
    for id, record in draft.state.gangs.by_id.items():
        gang, reason = roster.get(id), ""
        if gang is None or not (gang.running or gang.waiting):
            reason = "its pods have gone"
        elif record.phase == STARTED:
            reason = "its other members did not come in time" * (draft.now_ms >= record.until_ms)
        elif not gang.waiting if record.phase == SOFT else id not in backlog.of_gang:
            reason = "none of its pods waits for it"
        if reason:
            draft.conclude(GangReleased(record.gang, reason, causes=causes(record.position)))


def stop_waiting(draft: Draft, gang: Gang, reason: str) -> None:
    if record := draft.state.gangs.by_id.get(gang.id):
        draft.conclude(GangReleased(gang.thing, reason, causes=causes(record.position)))


def keep_time(draft: Draft, gang: Gang, *, timed: bool) -> int | None:
    """Log that the gang waits, give it up if it is overdue, and return when to look again."""
    record, now_ms = draft.state.gangs.by_id.get(gang.id), draft.now_ms
    if record is None or bool(record.deadline_ms) != timed:
        since_ms = record.since_ms if record else now_ms
        deadline_ms = now_ms + gang.timeout_ms if timed else 0
        why = causes(record.position if record else gang.waiting[0].observed_at)
        event = GangStalled(gang.thing, since_ms, since_ms + HOLD_AFTER_MS, deadline_ms, causes=why)
        draft.events.append(event)
        draft.closed |= record is not None
        return None
    if not timed or now_ms < record.deadline_ms:
        return record.deadline_ms or None
    return give_up(draft, gang)


def give_up(draft: Draft, gang: Gang) -> int | None:
    state, record = draft.state, draft.state.gangs.by_id.get(gang.id)
    why = causes(record.position if record else START, gang.waiting[0].wait_at)
    late = f"{gang.thing} was not complete within {gang.timeout_ms // 1000} s"
    if gang.task_groups and not gang.hard:
        draft.conclude(GangReleased(gang.thing, f"{late}, and is Soft", soft=True, causes=why))
        return None
    pods = [pod for pod in gang.running if pod.fact.spec.managed] if gang.running else gang.waiting
    spared_ms = max(
        (state.evictions.spared_until_ms.get(pod.fact.uid, 0) for pod in pods), default=0
    )
    if retry_ms := spared_ms if spared_ms > draft.now_ms else next_order_ms(draft):
        return retry_ms
    busy = gang.id in state.evictions.orders or not draft.may_evict
    if pods and not busy and Allowances(state).allow(pod.fact for pod in pods):
        victims = tuple(victim_of(pod, gang.id) for pod in pods)
        reason = GANG_INCOMPLETE if gang.running else GANG_TIMED_OUT
        event = EvictionOrdered(gang.thing, reason, late, victims, draft.seen, causes=why)
        if fits_in_record(event):
            draft.conclude(event)
    return None


def hold_back(
    draft: Draft, gang: Gang, pods: list[Pod], barrier: Barrier, pause: Pause
) -> int | None:
    """Keep later pods out of the room or quota that the gang needs, as it comes free.

    A hold lapses, so that it can never deadlock with pods that wait on those it keeps out. Each
    lasts as long as the gang has waited, so that in the end one outlasts any pod.
    """
    record, now_ms = draft.state.gangs.by_id.get(gang.id), draft.now_ms
    if record is None:
        return None
    holding = record.phase == HOLDING
    if holding and now_ms >= record.until_ms:
        let_go(draft, gang)
    elif now_ms < record.until_ms and (not holding or _serves(draft, record, pause)):
        return record.until_ms
    elif event := _plan_hold(draft, record, pods, barrier, pause):
        draft.conclude(event)
    elif draft.placed:
        # Pods that this round has placed can be supposed gone only once they are folded.
        return now_ms
    else:
        let_go(draft, gang)
    return None


def wait_for_sync(draft: Draft, gang: Gang, pause: Pause) -> Pause:
    """A gang that cannot be judged holds no room back. If it is partly placed, its time runs."""
    let_go(draft, gang)
    if draft.closed or not gang.partial or draft.unsynced.lacks_gang_of(gang.payer):
        return pause
    return pause._replace(until_ms=keep_time(draft, gang, timed=True))


def next_deadline_ms(records: dict[str, GangState]) -> int | None:
    return earliest(*(record.until_ms for record in records.values() if record.phase == STARTED))


def let_go(draft: Draft, gang: Gang) -> None:
    """End its hold, if it has one, and keep its timers."""
    if (record := draft.state.gangs.by_id.get(gang.id)) and record.phase == HOLDING:
        times = (record.since_ms, draft.now_ms + HOLD_AFTER_MS, record.deadline_ms)
        draft.conclude(GangStalled(record.gang, *times, causes=causes(record.position)))


def _serves(draft: Draft, record: GangState, pause: Pause) -> bool:
    if not pause.lacks_room:
        return bool(record.queue)
    nodes = (draft.state.cluster.nodes.get(room.node) for room in record.rooms)
    return bool(record.rooms) and all(node and node.changed_at < record.position for node in nodes)


def _plan_hold(
    draft: Draft, record: GangState, pods: list[Pod], barrier: Barrier, pause: Pause
) -> GangReserved | None:
    if sum(claim.rank is not None for claim in barrier.claims) >= _MOST_HOLDERS_AHEAD:
        return None
    if not pause.lacks_room and not _quota_will_suffice(draft, pods):
        return None
    clearance = clear_room(pods, barrier, _Departures(draft))
    if clearance is None:
        return None
    lasting_ms = max(SHORTEST_HOLD_MS, draft.now_ms - record.since_ms)
    event = GangReserved(
        record.gang,
        rooms_of(clearance.nodes) if pause.lacks_room else (),
        record.until_ms if record.phase == HOLDING else draft.now_ms + lasting_ms,
        record.queue if pause.lacks_room else draft.policy.queue_of(pods[0]),
        causes=causes(record.position),
    )
    return event if (event.rooms or event.queue) and fits_in_record(event) else None


def _quota_will_suffice(draft: Draft, pods: list[Pod]) -> bool:
    policy, known = draft.policy, draft.state.cluster.pods
    hidden: dict[str, PodState] = {}
    while (wait := policy.admit(pods)) and wait.code == QUOTA_FULL:
        holders = (known[uid] for uid in policy.holders(wait) if uid not in hidden)
        ending = [pod for pod in holders if _will_end(pod.fact)]
        if not ending:
            break
        for pod in ending:
            hidden[pod.fact.uid] = pod
            policy.hide(pod)
    for pod in hidden.values():
        policy.unhide(pod)
    return wait is None
