"""One turn of one line: place its next pod or its gang, or else say why it waits."""

from wakeline.events.facts.pods import Pod
from wakeline.events.facts.waits import Wait
from wakeline.events.position import START, Position, causes, format_position
from wakeline.events.types.placements import PodPlaced
from wakeline.projections.gangs import STARTED
from wakeline.projections.pods import PodState
from wakeline.services.common.scheduling import gang_placing, gang_waiting
from wakeline.services.common.scheduling.draft import Draft
from wakeline.services.common.scheduling.fit.fitter import Choice
from wakeline.services.common.scheduling.gang import Gang
from wakeline.services.common.scheduling.kept_room import Barrier
from wakeline.services.common.scheduling.obstacles import refused_for_ms
from wakeline.services.common.scheduling.pause import Pause, earliest
from wakeline.services.common.scheduling.preemption import (
    Preemption,
    await_victims,
    evictions_could_cure,
)


def pod_turn(draft: Draft, pod: PodState, barrier: Barrier, preemption: Preemption) -> Pause | None:
    state, fact = draft.state, pod.fact
    order = state.evictions.orders.get(fact.uid)
    choice = draft.admit([fact], barrier) or draft.choose(fact, barrier)
    if not isinstance(choice, Choice):
        pause = choice if isinstance(choice, Pause) else Pause(choice, lacks_room=True)
        if order:
            return await_victims(draft, order, pause)
        if evictions_could_cure(pause.wait):
            return pause._replace(until_ms=preemption.attempt(draft, fact.thing(), [fact], barrier))
        return pause
    draft.assume(fact, choice.node)
    draft.policy.assume(fact)
    draft.placed.append(fact.uid)
    why = _causes_of_placing(draft, pod, choice.node, order.position if order else START)
    draft.events.append(
        PodPlaced(
            fact.uid, fact.namespace, fact.name, choice.node, draft.seen, choice.why, causes=why
        )
    )
    draft.closed |= order is not None
    return None


def _causes_of_placing(
    draft: Draft, pod: PodState, node: str, ordered_at: Position
) -> tuple[str, ...]:
    if not (pod.wait_at or pod.refusal or ordered_at):
        return (format_position(pod.observed_at),)
    reasons = [pod.observed_at, pod.wait_at, ordered_at]
    if pod.refusal:
        reasons.append(pod.refusal.position)
    if pod.wait_at:
        declared_at = draft.state.applications.declared_at.get(pod.fact.application, START)
        news = (draft.policy.cause(pod.fact), declared_at)
        reasons += draft.openings(node, pod.wait_at)
        reasons += [position for position in news if position > pod.wait_at]
    return causes(*reasons)


def gang_turn(
    draft: Draft, gang: Gang, ready: list[PodState], barrier: Barrier, preemption: Preemption
) -> Pause | None:
    state, details = draft.state, {"gang": gang.thing.name}
    record, order = state.gangs.by_id.get(gang.id), state.evictions.orders.get(gang.id)
    if record and record.phase == STARTED:
        return gang_placing.fill_reserved(draft, record, gang.payer, ready, barrier)
    if order and not order.event.waiting:
        return Pause(Wait("GangReleasing", order.event.message, {}, details), order.position)
    if gang.lacks_pod_group:
        gang_waiting.stop_waiting(draft, gang, "its PodGroup has gone")
        trouble = "does not exist"
        if gang.problem:
            trouble, details["problem"] = f"was cut down: {gang.problem}", gang.problem
        message = f"its {gang.source} PodGroup {gang.thing.name} {trouble}"
        return Pause(Wait("PodGroupMissing", message, {}, details))
    members, counted = gang.pick(ready)
    # Stand-ins make up for the members of task groups alone.
    short = counted[""] < gang.minimums[""] if gang.may_reserve else gang.is_short(counted)
    if short or not members:
        return _await_members(draft, gang)
    pods = [pod.fact for pod in members]
    pods += gang.stand_ins(counted, pods[0]) if gang.may_reserve else []
    if gang_placing.is_surely_too_large(members):
        return gang_placing.too_large(gang, pods)
    refused_ms = max(refused_for_ms(pod.refusal) if pod.refusal else 0 for pod in members)
    if gang.partial and refused_ms >= gang.timeout_ms:
        # Each placement stops the gang's timer, so a member that never binds needs its own.
        gang_waiting.give_up(draft, gang)
        if draft.closed:
            return None
    pods = gang_placing.largest_first(pods)
    pause, some_fit = draft.admit(pods, barrier), False
    if pause is None:
        pause, some_fit = _start(draft, gang, pods, ready, barrier)
    if pause is None:
        return None
    kinds = {draft.fitter.shape_of(pod): pod for pod in (*pods, *(each.fact for each in ready))}
    pause = _stall(draft, gang, pods, barrier, preemption, pause, some_fit)
    return pause._replace(kinds=tuple(kinds.values()))


def _start(
    draft: Draft, gang: Gang, pods: list[Pod], ready: list[PodState], barrier: Barrier
) -> tuple[Pause | None, bool]:
    """Why the gang could not start, if so, and whether some of it would fit."""
    picked = {pod.uid for pod in pods}
    spares = [] if gang.may_reserve else [pod.fact for pod in ready if pod.fact.uid not in picked]
    trial = gang_placing.try_gang(draft, gang, pods, spares, barrier)
    if trial.stuck:
        member, wait = trial.stuck
        message = (
            f"{gang.thing} needs {len(pods)} pods placed together, and {len(trial.nodes)} fit. "
            f"For the next like {member.name}: {wait.message}"
        )
        details = {"gang": gang.thing.name, "member": member.name}
        wait = Wait("GangDoesNotFit", message, wait.nodes, details, wait.unschedulable)
        return Pause(wait, gang.defined_at, lacks_room=True), bool(trial.nodes)
    pause = None
    if any(pod.uid not in picked for pod, _ in trial.nodes):
        pause = draft.admit([pod for pod, _ in trial.nodes], barrier)
    order = draft.state.evictions.orders.get(gang.id)
    if not pause and gang_placing.place_gang(draft, gang, trial, order.position if order else 0):
        draft.closed |= order is not None
        return None, True
    trial.undo(draft)
    return (pause or gang_placing.too_large(gang, pods))._replace(lacks_room=True), False


def _stall(
    draft: Draft,
    gang: Gang,
    pods: list[Pod],
    barrier: Barrier,
    preemption: Preemption,
    pause: Pause,
    some_fit: bool,
) -> Pause:
    if order := draft.state.evictions.orders.get(gang.id):
        return await_victims(draft, order, pause)
    curable = evictions_could_cure(pause.wait)
    times_ms = [preemption.attempt(draft, gang.thing, pods, barrier) if curable else None]
    record, logged = draft.state.gangs.by_id.get(gang.id), len(draft.events)
    # As in YuniKorn, the timeout starts once some of a gang could have been placed.
    timed = gang.partial or (gang.may_reserve and (some_fit or bool(record and record.deadline_ms)))
    if not draft.closed:
        times_ms.append(gang_waiting.keep_time(draft, gang, timed=timed))
    if not draft.closed and len(draft.events) == logged:
        if curable:
            times_ms.append(gang_waiting.hold_back(draft, gang, pods, barrier, pause))
        else:
            gang_waiting.let_go(draft, gang)
    return pause._replace(until_ms=earliest(*times_ms))


def _await_members(draft: Draft, gang: Gang) -> Pause:
    until_ms = None
    if gang.partial:
        gang_waiting.let_go(draft, gang)
        until_ms = None if draft.closed else gang_waiting.keep_time(draft, gang, timed=True)
    else:
        gang_waiting.stop_waiting(draft, gang, "some of its pods have gone")
    needs = [f"{count} in group {name}" for name, count in gang.minimums.items() if count]
    needs = [f"{gang.total} pods"] * bool(gang.total) + needs
    message = f"{gang.thing} needs {' and '.join(needs)}, and not all exist or can be placed yet"
    wait = Wait("GangIncomplete", message, details={"gang": gang.thing.name})
    return Pause(wait, gang.defined_at, until_ms=until_ms)
