"""Why a disruption budget lets no pod go, and which drains that blocks."""

from wakeline.events.base import Thing
from wakeline.events.facts.health import BudgetStatus
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.selectors import Selector, selects
from wakeline.events.types.evictions import BudgetRemoved
from wakeline.events.types.health import BudgetStatusDropped
from wakeline.events.words import counted, listed, with_aside
from wakeline.projections.failures import blocking_budget, staying_on
from wakeline.projections.state import State
from wakeline.services.common.query.why.case import Case
from wakeline.services.common.query.why.things import explain_other, explain_watched
from wakeline.services.common.query.why.warned import tell_warnings
from wakeline.services.common.query.why.worst_pod import worst_of

_CITED = 6


async def explain_budget(case: Case) -> None:
    state, uid = await case.state(), case.thing.uid
    budget = state.health.budgets.get(uid) or state.evictions.budgets.by_uid.get(uid)
    if budget is None:
        await explain_other(case)
        if case.last(BudgetRemoved, BudgetStatusDropped):
            case.conclude("gone", f"{case.thing} has gone")
        return
    case.cite(case.steps[0], *case.steps[-_CITED:])
    tell_warnings(case, state.health.warnings_of(case.thing))
    margin = margin_of(state, uid)
    if allowed := budget.allowed:
        case.conclude("open", f"{case.thing} allows {counted(allowed, 'eviction')}{margin}")
    else:
        drained = [
            node.fact.thing()
            for name, node in sorted(state.cluster.nodes.items())
            if node.fact.unschedulable
            and any(each.uid == uid for each, _ in blocking_budgets(state, name))
        ]
        summary = f"{case.thing} allows no eviction{margin}"
        if drained:
            nodes = listed([str(each) for each in drained], 3)
            summary += f", so it blocks the drain of {nodes}"
            case.find(f"it guards pods on {nodes}, where no new pod may go", *drained[:20])
        case.conclude("blocking" if drained else "closed", summary, derived=bool(drained))
        await explain_shortfall(case, state, case.thing, budget.selector)
    await explain_watched(case, state)


def blocking_budgets(state: State, node: str) -> list[tuple[BudgetStatus, list[Pod]]]:
    """Each with the pods that it keeps on the node."""
    kept: dict[str, list[Pod]] = {}
    for pod in sorted(staying_on(state, node), key=lambda pod: (pod.namespace, pod.name)):
        if budget := blocking_budget(state, pod):
            kept.setdefault(budget.uid, []).append(pod)
    return [(state.health.budgets[uid], pods) for uid, pods in kept.items()]


def margin_of(state: State, uid: str) -> str:
    status = state.health.budgets.get(uid)
    if status is None:
        return ""
    counts = f"{status.healthy:,} of {status.expected:,} healthy, {status.desired:,} needed"
    return with_aside("", f"{counts}; {status.reason}" if status.reason else counts)


async def explain_shortfall(
    case: Case, state: State, budget: Thing, selector: Selector | None
) -> None:
    """Either it leaves no slack, or its pods have used that up."""
    status = state.health.budgets.get(budget.uid)
    pods = [
        pod.fact
        for pod in state.cluster.pods.values()
        if pod.fact.namespace == budget.namespace and selects(selector, pod.fact.labels)
    ]
    if not pods:
        case.find(f"{budget} selects no pod")
        return
    if status and status.expected > 0 and status.needs_every_pod:
        case.find(
            f"{budget} needs every one of its pods, so it allows none to go even if all are healthy"
        )
    case.advise(
        f"add a healthy replica, or relax minAvailable or maxUnavailable of {budget}", budget
    )
    if theirs := await worst_of(case, state, [pod for pod in pods if not pod.ready]):
        case.find(f"it lacks a healthy pod, as {theirs.summary}", theirs.thing)
        case.adopt(theirs)
