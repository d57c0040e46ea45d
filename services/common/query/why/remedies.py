"""What would give waiting work its nodes. Each remedy is tried on the core before it is offered."""

import copy
from bisect import bisect_left
from collections.abc import Collection
from functools import cache

from msgspec.structs import replace

from wakeline.events.base import Thing
from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod
from wakeline.events.words import amounts, listed
from wakeline.projections.membership import job_of
from wakeline.projections.pods import PodState
from wakeline.services.common.query.names import command_line_name
from wakeline.services.common.query.why import plans
from wakeline.services.common.query.why.case import Case
from wakeline.services.common.query.why.plans import Plan
from wakeline.services.common.query.why.pod_lists import (
    pod_names,
    pod_things,
    removal_words,
    with_whole_gangs,
)
from wakeline.services.common.query.why.trial import (
    HOSTNAME,
    cycle_on,
    distance,
    fitting_for,
    may_be_asked_to_go,
    try_placing,
    twin_of,
)
from wakeline.services.common.scheduling.fitting import Fitting
from wakeline.services.common.scheduling.preemption.victim_search import (
    Cost,
    Step,
    VictimPolicy,
    clear_room,
)
from wakeline.services.common.scheduling.reasons import INSUFFICIENT, RESERVED
from wakeline.services.common.scheduling.work import finish

_PLANS_SHOWN = 3
_MOST_DEAD_TRIED = 10
_LARGEST_GANG_PLANNED = 256
_MOST_NEW_NODES = 512


class _AnyPods(VictimPolicy):
    """A person may remove any pod, but one that is tied to its node comes straight back."""

    def may_go(self, pod: PodState) -> bool:
        if not may_be_asked_to_go(self.fitting, pod):
            return False
        return pod.fact.terminating or not pod.fact.tied_to_node

    def preference(self, pod: PodState, lacking: Collection[str]) -> Cost:
        return (not pod.fact.terminating,)

    def cost(self, steps: list[Step]) -> Cost:
        return (len(steps), max(step.pods[0].fact.spec.priority for step in steps))


def advise_pod(case: Case, fitting: Fitting, pod: Pod, by_code: dict[str, list[str]]) -> None:
    found = [plans.best_plan(fitting, pod, names) for names in by_code.values()]
    short = [names for code, names in by_code.items() if code.startswith((INSUFFICIENT, RESERVED))]
    nearest = sorted(
        (name for names in short for name in names[:50]), key=lambda n: distance(fitting, pod, n)
    )
    found.append(plans.smaller_plan(fitting, pod, nearest))
    whole = (_with_whole_gangs(fitting, plan) for plan in found if plan)
    ranked = sorted(filter(None, whole), key=lambda plan: plan.size)
    told: dict[str, Plan] = {}
    for plan in ranked:
        if plan.size[0] <= ranked[0].size[0] + 2 or not plan.changes or plan.cut:
            told.setdefault(_text(fitting, plan.changes, plan.removed), plan)
    for text, plan in list(told.items())[:_PLANS_SHOWN]:
        node = fitting.cycle.state.cluster.nodes[plan.node].fact.thing()
        case.advise(f"{text}. It then fits on {plan.node}", node, *pod_things(plan.removed))
    case.obstacle = _dead_node_for(fitting, pod)
    for code in by_code:
        constraint = fitting.placer.constraint_of(code)
        if constraint and not case.remedies and (hint := constraint.untried_remedy(pod, code)):
            case.advise(f"{hint}. This was not tried")


def _with_whole_gangs(fitting: Fitting, plan: Plan) -> Plan | None:
    """None if the pod no longer fits then, as may happen with affinity or spread."""
    plan.removed = with_whole_gangs(fitting, plan.removed)
    with fitting.core.transaction.trial():
        fitting.core.transaction.remove([pod.fact.uid for pod in plan.removed])
        return plan if not plan.removed or fitting.fits(plan.pod, plan.node) else None


def _dead_node_for(fitting: Fitting, pod: Pod) -> Thing | None:
    """One that would take the pod, if only it were ready."""
    dead = [each.fact for each in fitting.cycle.state.cluster.nodes.values() if not each.fact.ready]
    for node in dead[:_MOST_DEAD_TRIED]:
        plan = plans.plan_for(fitting, pod, node.name)
        if plan and len(plan.changes) == 1 and not (plan.removed or plan.cut):
            return node.thing()
    return None


def advise_gang(case: Case, fitting: Fitting) -> None:
    transaction, pods = fitting.core.transaction, fitting.cycle.state.cluster.pods
    if len(fitting.workload.pods) > _LARGEST_GANG_PLANNED:
        return
    with transaction.trial():
        if not (nodes := finish(clear_room(_AnyPods(fitting, None)))):
            return
        transaction.remove([pod.uid for pod, _ in nodes])
        removed = with_whole_gangs(fitting, [pods[uid] for uid in transaction.removed])
        transaction.remove([p.fact.uid for p in removed if p.fact.uid not in transaction.removed])
        if removed and not try_placing(fitting).stuck:
            case.advise(
                f"{_text(fitting, [], removed)}. All of the gang then fits", *pod_things(removed)
            )


def advise_run_time(case: Case, fitting: Fitting) -> None:
    """The longest for which it would be backfilled, if there is one."""
    cycle, workload = fitting.cycle, fitting.workload
    for due_ms in sorted({hold.due_ms for hold in fitting.blocking.holds}, reverse=True):
        if (seconds := (due_ms - cycle.now_ms) // 1000) < 1:
            return
        shorter = copy.copy(workload)
        shorter.pods = [replace(p, spec=replace(p.spec, run_time_s=seconds)) for p in workload.pods]
        trial = Fitting(cycle, shorter)
        if not trial.admit(shorter.pods) and not try_placing(trial).stuck:
            case.advise(
                f"declare a wakeline.dev/run-time well under {seconds:,} s, which is when the "
                "held room is due. It is then backfilled, and evicted if it overstays"
            )
            return


def advise_bump(case: Case, fitting: Fitting) -> None:
    """If it would start, once it was ahead of its own queue's holders."""
    first, *others = fitting.workload.members
    leaf = fitting.core.quota.account_of(first.fact).leaf
    is_behind = any(h.account and h.account.leaf is leaf for h in fitting.blocking.holds)
    if not (is_behind and first.fact.spec.managed):
        return
    bumped = copy.copy(fitting.workload)
    bumped.members = [replace(first, bumped_ms=fitting.cycle.now_ms), *others]
    trial = Fitting(fitting.cycle, bumped)
    if not trial.admit(bumped.pods) and not try_placing(trial).stuck:
        job = job_of(first.fact)
        case.advise(f"run `wakeline bump {command_line_name(job)}`, to go first in its queue", job)


def advise_nodes(case: Case, fitting: Fitting, stuck: Pod, left_over: int) -> None:
    state, usable = fitting.cycle.state, fitting.placer.usable(stuck)
    like = fitting.placer.snapshot.grid.nodes[usable.argmax()] if usable.any() else _made_for(stuck)

    @cache
    def suffice(count: int) -> bool:
        twins = [twin_of(like, number) for number in range(count)]
        with cycle_on(state, twins) as cycle, fitting_for(cycle, fitting.workload) as larger:
            return not try_placing(larger).stuck

    most = min(left_over, _MOST_NEW_NODES)
    if not suffice(most):
        return
    count = 1 + bisect_left(range(1, most), True, key=suffice)
    nodes = "a node" if count == 1 else f"{count:,} nodes"
    if like.uid:
        case.advise(f"add {nodes} like {like.name}", like.thing())
        return
    labels = [f"{key}={value}" for key, value in like.labels.items() if key != HOSTNAME]
    marked = f", labelled {listed(labels)}" if labels else ""
    if like.declared_features:
        marked += f", declaring {listed(like.declared_features)}"
    asks = any(n for name, n in like.allocatable.items() if name != "pods")
    room = f" with room for {amounts(like.allocatable)}" if asks else ""
    case.advise(f"add {nodes}{room}{marked}")


def _text(fitting: Fitting, changes: list[str], removed: list[PodState]) -> str:
    leaving = [pod for pod in removed if pod.fact.terminating]
    staying = [pod for pod in removed if not pod.fact.terminating]
    parts = list(changes)
    if staying:
        parts.append(removal_words(fitting, staying))
    if leaving:
        parts.append(f"wait for {pod_names(leaving)} to go")
    return ", and ".join(parts)


def _made_for(pod: Pod) -> Node:
    labels = dict(pod.spec.node_selector)
    for term in (pod.spec.node_affinity or ())[:1]:
        labels |= {t.key: t.values[0] for t in term.labels if t.operator == "In" and t.values}
    return Node("", "", pod.spec.requests, labels, declared_features=pod.spec.node_features)
