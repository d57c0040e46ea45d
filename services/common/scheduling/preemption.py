"""Orders evictions when they would let a pod or a gang start, and sees each order to its end."""

from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from wakeline.events.base import Thing
from wakeline.events.facts.evictions import FOR_GUARANTEE, FOR_PRIORITY, Victim
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.waits import Wait
from wakeline.events.position import causes
from wakeline.events.types.evictions import EvictionEnded, EvictionOrdered
from wakeline.projections.evictions import BURST_MS, Order, Setback
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.scheduling.clearing import rooms_of
from wakeline.services.common.scheduling.draft import Draft, fits_in_record
from wakeline.services.common.scheduling.gang import gang_id_of
from wakeline.services.common.scheduling.kept_room import Barrier
from wakeline.services.common.scheduling.pause import Pause, earliest
from wakeline.services.common.scheduling.policy import Policy
from wakeline.services.common.scheduling.queues.limits import QUOTA_FULL
from wakeline.services.common.scheduling.queues.quota_victims import clear_quota_and_room
from wakeline.services.common.scheduling.roster import Roster
from wakeline.services.common.scheduling.victims import Residents, Victims

PREEMPTING = "Preempting"
ORDER_TIMEOUT_MS = 900_000
_OVERTAKEN = "another scheduler's pods took the room that came free"


def victim_of(pod: PodState, gang: str = "") -> Victim:
    return Victim(pod.fact.uid, pod.fact.namespace, pod.fact.name, pod.node, gang)


def evictions_could_cure(wait: Wait | None) -> bool:
    return wait is not None and (wait.unschedulable or wait.code == QUOTA_FULL)


def is_cleared(state: State, order: Order) -> bool:
    uids = [*(victim.uid for victim in order.event.victims), *order.event.awaited]
    return not any((pod := state.cluster.pods.get(uid)) and pod.takes_room for uid in uids)


def _ending(order: Order, outcome: str, *, overdue: bool = False) -> EvictionEnded:
    return EvictionEnded(order.event.on_behalf_of, outcome, overdue, causes=causes(order.position))


def end_finished_orders(draft: Draft) -> None:
    state = draft.state
    for order in state.evictions.orders.values():
        if outcome := _outcome(state, order):
            draft.conclude(_ending(order, outcome))
        elif draft.now_ms >= order.time_ms + ORDER_TIMEOUT_MS:
            draft.conclude(_ending(order, "not all pods have left in time", overdue=True))


def _outcome(state: State, order: Order) -> str:
    """Why the order is over, or the empty string."""
    evictions, waiting = state.evictions, order.event.waiting
    if not waiting:
        return "" if evictions.still_to_evict(order) else "all its pods are leaving"
    pods = [pod for uid in waiting if (pod := state.cluster.pods.get(uid))]
    outcome = ""
    if not evictions.is_needed(order):
        outcome = "it was placed" if any(pod.node for pod in pods) else "it no longer waits whole"
    elif any(_stays(state, uid) for uid in order.event.awaited):
        outcome = "a pod that it counted on to leave is staying after all"
    elif waits := [pod.wait for pod in pods if pod.wait_at > order.position]:
        other = next((wait for wait in waits if wait and wait.code != PREEMPTING), None)
        outcome = f"it now waits as {other.code}" if other else ""
    broken = evictions.broken_gangs(order) if outcome else set()
    unfinished = (each for each in order.event.victims if each.gang in broken)
    return "" if any(map(evictions.is_staying, unfinished)) else outcome


def _stays(state: State, uid: str) -> bool:
    pod = state.cluster.pods.get(uid)
    if pod is None or not pod.takes_room:
        return False
    return not pod.fact.terminating and uid not in state.evictions.by_victim


def await_victims(draft: Draft, order: Order, pause: Pause) -> Pause:
    """What a preemptor does when it still cannot start."""
    if is_cleared(draft.state, order):
        if order.event.on_behalf_of.uid in draft.state.evictions.intruded:
            draft.conclude(replace(_ending(order, _OVERTAKEN), overtaken=True))
        else:
            draft.conclude(_ending(order, "the room that came free is not enough any more"))
        return pause
    nodes = list(dict.fromkeys(room.node for room in order.event.rooms))
    where = nodes[0] if len(nodes) == 1 else f"{len(nodes)} nodes"
    details = {"node": where} if len(nodes) == 1 else {}
    wait = Wait(PREEMPTING, f"room is kept on {where}, which other pods must leave", {}, details)
    return Pause(wait, order.position, lacks_room=True)


def setback_of(draft: Draft, uid: str) -> Setback | None:
    """What keeps a preemptor from ordering evictions now, if anything does."""
    setback = draft.state.evictions.setbacks.get(uid)
    return setback if setback and setback.paused_until_ms > draft.now_ms else None


def noting_setback(draft: Draft, uid: str, pause: Pause) -> Pause:
    wait, setback = pause.wait, setback_of(draft, uid)
    if setback is None or not evictions_could_cure(wait):
        return pause
    if setback.refusal:
        cause, detail = (
            f"its bind would be refused: {setback.refusal}",
            {"refusal": setback.refusal},
        )
    else:
        cause, detail = f"{setback.count} times, {_OVERTAKEN}", {"overtaken": str(setback.count)}
    message = f"{wait.message} (preemption is paused: {cause})"
    return pause._replace(wait=replace(wait, message=message, details=wait.details | detail))


def next_order_ms(draft: Draft) -> int | None:
    """None if the cap on evictions allows an order now, else when to try again."""
    paid_until_ms = draft.state.evictions.paid_until_ms
    return paid_until_ms if paid_until_ms > draft.now_ms else None


class Preemption:
    def __init__(self, state: State, policy: Policy, roster: Roster) -> None:
        self._state = state
        self._policy = policy
        self._roster = roster
        self.residents = Residents(state)

    def permissions(self) -> Hashable:
        """Moves when an eviction that was not allowed could be."""
        evictions = self._state.evictions
        return (evictions.revision, evictions.budgets.revision, self._state.writers.brake_at)

    def revision(self) -> Hashable:
        """Moves when a search for victims that failed could succeed, though no room came free."""
        residents = self.residents
        residents.catch_up()
        return (self.permissions(), residents.lowest, residents.revision, self._roster.revision)

    def is_hopeful(self, pods: Sequence[Pod]) -> bool:
        self.residents.catch_up()
        lowest, priority = self.residents.lowest, min(pod.spec.priority for pod in pods)
        if lowest is None or priority < lowest or not all(pod.spec.preempts for pod in pods):
            return False
        return priority > lowest or self._policy.may_reclaim(pods)

    def attempt(
        self, draft: Draft, who: Thing, pods: Sequence[Pod], barrier: Barrier
    ) -> int | None:
        """Conclude the draft with an order, or return when time alone could change the answer."""
        state = self._state
        if not draft.may_evict or not self.is_hopeful(pods):
            return None
        if delay_ms := self._policy.preemption_delay_ms(pods[0]):
            from_ms = min(pod.created_ms for pod in pods) + delay_ms
            if from_ms > draft.now_ms:
                return from_ms
        if setback := setback_of(draft, who.uid):
            return setback.paused_until_ms
        if ready_ms := next_order_ms(draft):
            return ready_ms + BURST_MS // 4
        full = self._policy.admit(pods)
        rule = Victims(draft, self._roster, self.residents, pods)
        clearance = clear_quota_and_room(rule, pods, barrier)
        if draft.placed:
            # Who must go depends on this round's placements, so it is settled once they are folded.
            draft.closed |= bool(clearance and len(clearance.gone) > len(rule.leaving))
            return draft.now_ms
        if clearance:
            nodes = {node for _, node in clearance.nodes}
            victims = [pod for pod in clearance.gone if pod.fact.uid not in rule.leaving]
            holders = set(self._policy.holders(full) if full and rule.leaving else ())
            awaited = [
                uid for uid, pod in rule.leaving.items() if pod.node in nodes or uid in holders
            ]
            waiting = [pod.uid for pod in pods if pod.uid in state.cluster.pending]
            reason, message = self._grounds(who, pods[0], rule, victims)
            event = EvictionOrdered(
                who,
                reason,
                message,
                tuple(victim_of(pod, _whole_gang(pod, rule)) for pod in victims),
                draft.seen,
                tuple(waiting),
                tuple(awaited),
                rooms_of(clearance.nodes),
                rule.priority,
                causes=causes(
                    state.cluster.pods[waiting[0]].observed_at,
                    self._policy.cause(pods[0]) if reason == FOR_GUARANTEE else 0,
                ),
            )
            if (victims or awaited) and fits_in_record(event):
                draft.conclude(event)
        return earliest(
            *(ms for ms in state.evictions.spared_until_ms.values() if ms > draft.now_ms)
        )

    def _grounds(
        self, who: Thing, pod: Pod, rule: Victims, victims: list[PodState]
    ) -> tuple[str, str]:
        if rule.by_guarantee(victims):
            queue = self._policy.queue_of(pod)
            return FOR_GUARANTEE, f"{who} needs the room, and queue {queue} is below its guarantee"
        return FOR_PRIORITY, f"{who} needs the room, and has the higher priority {rule.priority}"


def _whole_gang(pod: PodState, rule: Victims) -> str:
    id = gang_id_of(pod.fact)
    return id if id in rule.whole_gangs else ""
