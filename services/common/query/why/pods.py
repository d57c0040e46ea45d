"""Why a pod waits, what is wrong with it, why it is where it is, or who removed it."""

from wakeline.events.base import Thing
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.waits import Wait
from wakeline.events.position import format_position
from wakeline.events.types.cluster import PodBound, PodObserved, PodRemoved, PodStatusChanged
from wakeline.events.types.gangs import GangPlaced
from wakeline.events.types.placements import PodDeferred, PodPlaced
from wakeline.events.types.workers import CreateExpected, DeleteExpected, ExpectationDropped
from wakeline.events.words import amount, counted, duration, listed, with_detail
from wakeline.projections.fold import Step
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.query.status import blockers
from wakeline.services.common.query.why.case import LAST_STEPS, Case
from wakeline.services.common.query.why.containers import explain_trouble
from wakeline.services.common.query.why.endings import explain_absence, explain_end
from wakeline.services.common.query.why.holds import explain_hold
from wakeline.services.common.query.why.node_failures import failures_in, own_steps
from wakeline.services.common.query.why.notices import (
    PLACING,
    ending_notice,
    last_notice,
    quoted,
    said_of_wait,
)
from wakeline.services.common.query.why.pod_lists import last_seen
from wakeline.services.common.query.why.preemptions import victims_of
from wakeline.services.common.runtime.moments import timestamp

_EACH_TYPE_CITED = 3


async def explain_pod(case: Case) -> None:
    await _recall_placement(case)
    _cite_life(case)
    if case.last(PodRemoved):
        await explain_end(case, "gone")
        return
    state = await case.state()
    pod = state.cluster.pods.get(case.thing.uid)
    if pod is None:
        await _explain_unseen(case, state)
    elif pod.fact.leaving:
        await explain_end(case, "ended" if pod.fact.finished else "terminating")
    elif hold := state.gate.held.get(pod.fact.uid):
        where = f"is on {pod.node}, but " if pod.node else ""
        lack = await explain_hold(case, state, hold)
        case.conclude("held", f"{case.thing} {where}is held by the gate: {lack}")
    elif pod.node:
        trouble = await explain_trouble(case, state, pod.fact)
        case.brief |= bool(trouble)
        await _explain_place(case, state, pod)
        if trouble:
            case.troubled = True
            case.conclude(case.verdict, f"{case.thing} {trouble}")
    else:
        await _explain_waiting(case, state, pod)


async def _explain_unseen(case: Case, state: State) -> None:
    """It is not in the state, and no event removed it. A new era may have begun as it went."""
    last, seen = case.steps[-1], case.last(PodObserved)
    if isinstance(last.event, CreateExpected) and last.position > state.writers.era_at:
        case.conclude("expected", f"{case.thing} is being created, and the shim has yet to see it")
    elif isinstance(last.event, ExpectationDropped) and not seen:
        case.conclude("unknown", f"{case.thing} was never seen: {last.event.detail}")
    elif ending_notice(case):
        await explain_end(case, "gone")
    else:
        await explain_absence(case, state, seen)
        if isinstance(last.event, DeleteExpected):
            case.find(f"the controller was about to delete it: {last.event.detail}")


async def _recall_placement(case: Case) -> None:
    """A long wait and a long crash loop may hide its placement between them."""
    pod = (await case.state()).cluster.pods.get(case.thing.uid)
    seen = last_seen(case)
    if node := (pod and pod.node) or (seen and seen.node):
        own = set(await case.indexed.life_of(case.thing, case.at))
        if len(own) > len(case.steps):
            there = await case.indexed.positions_of(Thing("node", "", node), case.at)
            await case.recall(sorted(own.intersection(there))[-LAST_STEPS:])


def _cite_life(case: Case) -> None:
    """Its first events and the last few of each type, so that a long wait hides nothing else."""
    by_type: dict[type, list[Step]] = {}
    for step in case.steps:
        by_type.setdefault(type(step.event), []).append(step)
    for steps in by_type.values():
        case.cite(*steps[-_EACH_TYPE_CITED:])
    case.cite(*case.having(PodObserved)[:1])


async def _explain_waiting(case: Case, state: State, pod: PodState) -> None:
    # NumPy comes with the scheduler's rules, and only this answer needs it.
    from wakeline.services.common.query.why.place_in_line import explain_place_in_line
    from wakeline.services.common.query.why.waiting import explain_wait

    await case.trace(case.last(PodDeferred))
    worked_out = await explain_wait(case, state, pod)
    await explain_place_in_line(case, state, pod)
    logged = pod.wait.message if pod.wait else said_of_wait(case)
    since = timestamp(pod.fact.created_ms or case.steps[0].time_ms)
    victims = "" if pod.wait else await victims_of(case, state, pod.fact, [])
    lead = f"preempted {victims}, and " if victims else ""
    cause = await _behind_wait(case, state)
    summary = f"{case.thing} {lead}has been waiting since {since}{cause}: {logged or worked_out}"
    case.conclude("waiting", summary, derived=bool(cause) or not logged)


async def _behind_wait(case: Case, state: State) -> str:
    """A scheduler names a taint or an unbound claim, and not what led to that."""
    obstacle, nodes = case.obstacle, [each.fact for each in state.cluster.nodes.values()]
    if obstacle is None:
        return ""
    if obstacle.kind != "node":
        for warning in state.health.warnings_of(obstacle)[-1:]:
            cause = warning.diagnosis or "Kubernetes warned"
            return f", because {cause} ({warning.reason} for {obstacle})"
        return ""
    if not any(each.ready for each in nodes):
        lead = f"no node is ready, and {obstacle}" if nodes[1:] else f"{obstacle}, the only one,"
    else:
        lead = f"{obstacle}, where it would fit,"
    for failure in failures_in(await own_steps(case, obstacle))[-1:]:
        case.cite(failure.began, failure.told)
        return f", because {lead} {failure}"
    return ""


async def _explain_place(case: Case, state: State, pod: PodState) -> None:
    fact, decision = pod.fact, case.last(PodPlaced, GangPlaced)
    verb = "runs on" if fact.phase == "Running" else "is bound to" if fact.node else "is placed on"
    decided = decision and _node_in(decision, fact) == pod.node
    causes = await case.trace(decision) if decided else []
    victims = await victims_of(case, state, fact, causes)
    lead = f"preempted {victims}, and " if victims else ""
    verdict, head = "bound" if fact.node else "placed", f"{case.thing} {lead}{verb} {pod.node}"
    bound = case.last(PodBound)
    if bound and isinstance(bound.event, PodBound) and bound.event.first_seen:
        # The log never had the pod unbound, so there is no moment at which to judge the bind.
        bound = None
    if decision and decided:
        event = decision.event
        assert isinstance(event, PodPlaced | GangPlaced)
        gang = f" with its gang {event.gang.name}" if type(event) is GangPlaced else ""
        case.conclude(verdict, with_detail(f"{head}, where the scheduler put it{gang}", event.why))
        for cause in causes:
            _note_freed_room(case, cause)
        if wait := case.last(PodDeferred):
            first = case.having(PodDeferred)[0]
            if wait.position < decision.position:
                case.find(f"it waited {duration(decision.time_ms - first.time_ms)} for that")
    elif notice := last_notice(case, PLACING):
        case.conclude(verdict, f"{head}: {quoted(notice)}")
        if bound:
            await _judge_bind(case, bound, pod.node)
    elif bound:
        who = f"Wakeline did not put it there: it asks for {fact.spec.scheduler}"
        who = "The log holds no decision to put it there" if fact.spec.managed else who
        case.conclude(verdict, f"{head}. {who}")
        await _judge_bind(case, bound, pod.node)
    else:
        case.conclude(verdict, f"{head}, where it already was when the log first saw it")
    if not case.brief and (rules := _own_rules(fact)):
        case.find(f"its choice of nodes was narrowed by {listed(rules)}")
    if not fact.node:
        case.find("the shim has yet to bind it, and its room is kept meanwhile")
        for blocker in blockers(state):
            case.find(blocker)
    if order := state.evictions.by_victim.get(fact.uid):
        await case.trace(*await case.cite_at(order.position))
        case.find(f"it is about to be evicted: {order.event.message}", order.event.on_behalf_of)


def _node_in(decision: Step, pod: Pod) -> str:
    if isinstance(decision.event, GangPlaced):
        return next((each.node for each in decision.event.members if each.uid == pod.uid), "")
    return decision.event.node if isinstance(decision.event, PodPlaced) else ""


def _note_freed_room(case: Case, cause: Step) -> None:
    event = cause.event
    if isinstance(event, PodRemoved | PodStatusChanged) and event.uid != case.thing.uid:
        at = format_position(cause.position)
        last = case.last(PodDeferred)
        rules = last.event.wait.nodes if last and isinstance(last.event, PodDeferred) else {}
        for_room = not rules or any(code.startswith("Insufficient") for code in rules)
        freed = "room came free for it" if for_room else "its way came clear"
        case.find(f"{freed} when {event.thing()} ended, at {at}", event.thing())


async def _judge_bind(case: Case, bound: Step, node: str) -> None:
    """Another scheduler logs no reasons, so say what it had to choose from."""
    from wakeline.services.common.query.why.trial import cycle_on

    if case.brief:
        return
    before = await case.indexed.state_before(bound.position)
    pod = before.cluster.pods.get(case.thing.uid)
    if pod is None or node not in before.cluster.nodes:
        return
    with cycle_on(before) as cycle:
        placer = cycle.core.placer
        cycle.core.transaction.remove([pod.fact.uid])
        codes = {name: placer.filter_node(pod.fact, name) for name in before.cluster.nodes}
        choice, capacity = placer.select_node(pod.fact), placer.snapshot.capacity
        asked = [name for name, n in pod.fact.spec.requests.items() if n and name != "pods"]
        free = listed([amount(name, capacity.free_on(node, name)) for name in asked])
    if isinstance(choice, Wait) and not choice.nodes:
        return
    fitting = sum(not code for code in codes.values())
    had = f", and {node} had {free} free" if free else ""
    case.find(
        f"just before the bind it fitted {fitting:,} of {counted(len(codes), 'node')}{had}",
        Thing("node", "", node),
    )
    if codes[node]:
        case.find(f"by Wakeline's rules it did not fit on {node}: {codes[node]}")


def _own_rules(pod: Pod) -> list[str]:
    spec = pod.spec
    selector = ", ".join(f"{key}={value}" for key, value in spec.node_selector.items())
    rules = {
        f"its node selector ({selector})": selector,
        "its node affinity": spec.node_affinity,
        "the node features that it needs": spec.node_features,
        "its pod affinity": spec.affinity,
        "its pod anti-affinity": spec.anti_affinity,
        "its topology spread": any(each.required for each in spec.spread),
        "its required topology": spec.topology and spec.topology.required,
        "its host ports": spec.host_ports,
        "its volumes": spec.claims,
    }
    return [name for name, applies in rules.items() if applies]
