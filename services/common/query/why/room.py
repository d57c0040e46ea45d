"""For pods that wait for nodes: what turns them down, who holds the room, and what would help."""

from collections import Counter
from collections.abc import Collection, Sequence

from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.waits import Wait
from wakeline.events.words import amount, amounts, counted, listed, taint_text
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.query.why import plans
from wakeline.services.common.query.why.case import Case
from wakeline.services.common.query.why.plans import Plan
from wakeline.services.common.query.why.pod_lists import largest_holders, pod_names, pod_things
from wakeline.services.common.query.why.trial import HOSTNAME, Trial, trial_for, twin_of
from wakeline.services.common.scheduling.fit import reasons

_PLANS_SHOWN = 3
_NODES_SHOWN = 2
_MOST_GANG_PLANS = 32
_MOST_NEW_NODES = 512
_FOR_VOLUMES = {
    reasons.NO_VOLUME: "create a PersistentVolume that matches, on a node that it may use",
    reasons.NO_STORAGE: "give its storage class more capacity, or ask for less",
    reasons.VOLUME_AFFINITY: "bring back or add a node that can reach its volumes",
}


def explain_room(case: Case, state: State, waiting: PodState, pods: Sequence[Pod]) -> str | Wait:
    """`pods` must start together. Returns the node that the first fits, if all fit, or why not."""
    with trial_for(state, waiting) as trial:
        first_node, stuck = _place(trial, pods)
        if not stuck:
            return first_node
        pod = stuck[0]
        wait = trial.fitter.choose(pod)
        assert isinstance(wait, Wait)
        if wait.code != reasons.NO_NODE_FITS:
            return wait
        if len(pods) > 1:
            case.find(
                f"of the {len(pods):,} pods that must start together, {len(pods) - len(stuck):,} "
                f"fit. The next is {pod.name}, which asks for {amounts(pod.spec.requests)}"
            )
        else:
            case.find(f"it asks for {amounts(pod.spec.requests)}")
        by_code = plans.refusals(trial, pod)
        for code in sorted(by_code, key=lambda code: (-len(by_code[code]), code)):
            _tell_refusal(case, trial, pod, code, by_code[code])
        for owner in dict.fromkeys(owner for owner, _ in trial.kept):
            nodes = sorted({room.node for each, room in trial.kept if each == owner})
            case.find(f"room on {listed(nodes)} is kept for {owner}, which comes first", owner)
        usable = trial.fitter.usable_nodes(pod)
        if len(pods) > 1:
            _advise_gang(case, trial, stuck)
        else:
            _advise_pod(case, trial, pod, by_code)
    _advise_volumes(case, pod, by_code)
    like = state.cluster.nodes[usable[0]].fact if usable else None
    _advise_nodes(case, state, waiting, pods, like or _made_for(pod), len(stuck))
    return wait


def _place(trial: Trial, pods: Sequence[Pod]) -> tuple[str, list[Pod]]:
    nodes, stuck, failed = [], [], set()
    for pod in pods:
        shape = trial.fitter.shape_of(pod)
        choice = None if shape in failed else trial.fitter.choose(pod)
        if choice is None or isinstance(choice, Wait):
            failed.add(shape)
            stuck.append(pod)
        else:
            trial.assume(pod, choice.node)
            nodes.append(choice.node)
    return "".join(nodes[:1]), stuck


def _tell_refusal(case: Case, trial: Trial, pod: Pod, code: str, names: list[str]) -> None:
    nodes = [trial.state.cluster.nodes[name].fact for name in names]
    things = [node.thing() for node in nodes[:20]]
    some = _some(names)
    if code.startswith(reasons.INSUFFICIENT):
        resource = code.removeprefix(reasons.INSUFFICIENT)
        _tell_holders(case, trial, pod, resource, nodes)
    elif code == reasons.CORDONED:
        case.find(f"a cordon keeps it off {some}", *things)
    elif code == reasons.TAINT:
        taints = Counter(each for node in nodes for each in plans.untolerated(pod.spec, node))
        texts = [taint_text(taint) for taint, _ in taints.most_common()]
        case.find(f"it does not tolerate {listed(texts, 3)}, which keeps it off {some}", *things)
    elif code == reasons.NODE_AFFINITY:
        wants = [f"{key}={value}" for key, value in pod.spec.node_selector.items()]
        rules = [f"node selector ({', '.join(wants)})"] * bool(wants)
        rules += ["node affinity"] * (pod.spec.node_affinity is not None)
        case.find(f"its {' or '.join(rules)} keeps it off {some}", *things)
    elif code == reasons.NODE_FEATURES:
        lacking = sorted(
            {each for node in nodes for each in node.undeclared(pod.spec.node_features)}
        )
        case.find(
            f"it needs a kubelet that declares {listed(lacking)}, which keeps it off {some}",
            *things,
        )
    else:
        words = reasons.no_node_fits({code: 1}).message.partition(": 1 ")[2]
        case.find(f"the rule {code} keeps it off {some}: {words}", *things)
        plan = None if code in reasons.LASTING else plans.plan_for(trial, pod, names[0])
        if plan and plan.removed and not plan.changes:
            who = pod_names(plan.removed)
            case.find(f"in its way on {plan.node}: {who}", *pod_things(plan.removed))


def _some(names: list[str]) -> str:
    if len(names) == 1:
        return f"node {names[0]}"
    return f"{counted(len(names), 'node')} ({listed(sorted(names), 3)})"


def _tell_holders(case: Case, trial: Trial, pod: Pod, resource: str, nodes: list[Node]) -> None:
    asked = pod.spec.requests[resource]
    full = [node for node in nodes if node.allocatable.get(resource, 0) >= asked]
    if small := [node for node in nodes if node.allocatable.get(resource, 0) < asked]:
        largest = max(node.allocatable.get(resource, 0) for node in small)
        has = f"at most {amount(resource, largest)} in all" if largest else f"no {resource}"
        case.find(f"{_some([node.name for node in small])} could never take it, having {has}")
    if len(full) > _NODES_SHOWN:
        case.find(f"{len(full):,} nodes have too little {resource} free. The nearest follow")
    for node in full[:_NODES_SHOWN]:
        holders = largest_holders(trial.residents(node.name), resource)
        free = amount(resource, max(trial.free(node.name, resource), 0))
        whole = amount(resource, node.allocatable[resource]).removesuffix(f" {resource}")
        who = pod_names(holders, "" if resource == "pods" else resource)
        left = "left" if trial.supposes_on(node.name) else "free"
        case.find(
            f"node {node.name} has {free} {left} of {whole}"
            + f". Its room is held by {who}" * bool(holders),
            node.thing(),
            *pod_things(holders),
        )


def _advise_pod(case: Case, trial: Trial, pod: Pod, by_code: dict[str, list[str]]) -> None:
    found = [plans.best_plan(trial, pod, names) for names in by_code.values()]
    short = [names for code, names in by_code.items() if code.startswith(reasons.INSUFFICIENT)]
    nearest = sorted(
        (name for names in short for name in names[:50]), key=lambda n: trial.distance(pod, n)
    )
    found.append(plans.smaller_plan(trial, pod, nearest))
    ranked = sorted(filter(None, found), key=lambda plan: plan.size)
    told: dict[str, Plan] = {}
    for plan in ranked:
        if plan.size[0] <= ranked[0].size[0] + 2 or not plan.changes or plan.cut:
            told.setdefault(_plan_text(plan), plan)
    for text, plan in list(told.items())[:_PLANS_SHOWN]:
        node = trial.state.cluster.nodes[plan.node].fact.thing()
        case.advise(f"{text}. It then fits on {plan.node}", node, *pod_things(plan.removed))


def _advise_volumes(case: Case, pod: Pod, codes: Collection[str]) -> None:
    """Volumes cannot be made up for a trial, so these are not promised to be enough."""
    claims = listed(pod.spec.claims)
    for code, text in _FOR_VOLUMES.items():
        if code in codes and not case.remedies:
            case.advise(f"{text} (its claims: {claims}). This was not tried")


def _plan_text(plan: Plan) -> str:
    leaving = [pod for pod in plan.removed if pod.fact.terminating]
    staying = [pod for pod in plan.removed if not pod.fact.terminating]
    parts = list(plan.changes)
    if staying:
        parts.append(f"remove the pod{'s' * (len(staying) > 1)} {pod_names(staying, most=8)}")
    if leaving:
        parts.append(f"wait for {pod_names(leaving)} to go")
    return ", and ".join(parts)


def _advise_gang(case: Case, trial: Trial, stuck: list[Pod]) -> None:
    removed: list[PodState] = []
    plans_left = _MOST_GANG_PLANS
    for pod in stuck:
        choice = trial.fitter.choose(pod)
        if not isinstance(choice, Wait):
            trial.assume(pod, choice.node)
            continue
        usable = sorted(trial.fitter.usable_nodes(pod), key=lambda n: trial.distance(pod, n))
        plan = plans.best_plan(trial, pod, usable) if plans_left else None
        if plan is None or plan.changes:
            return
        plans_left -= 1
        for each in plan.removed:
            trial.remove(each)
        trial.assume(pod, plan.node)
        removed += plan.removed
    if removed:
        text = _plan_text(Plan("", stuck[0], removed=removed))
        case.advise(f"{text}. All of the gang then fits", *pod_things(removed))


def _advise_nodes(
    case: Case, state: State, waiting: PodState, pods: Sequence[Pod], like: Node, most: int
) -> None:
    twins = [twin_of(like, number) for number in range(min(most, _MOST_NEW_NODES))]
    with trial_for(state, waiting, twins) as trial:
        # Each new node is opened only when a pod fits nowhere else.
        closed = [twin.name for twin in twins]
        for pod in pods:
            choice = trial.fitter.choose(pod, avoid=frozenset(closed))
            if isinstance(choice, Wait) and closed:
                closed.pop()
                choice = trial.fitter.choose(pod, avoid=frozenset(closed))
            if isinstance(choice, Wait):
                return
            trial.assume(pod, choice.node)
    count = len(twins) - len(closed)
    nodes = "a node" if count == 1 else f"{count:,} nodes"
    if like.uid:
        case.advise(f"add {nodes} like {like.name}", like.thing())
    else:
        labels = [f"{key}={value}" for key, value in like.labels.items() if key != HOSTNAME]
        marked = f", labelled {listed(labels)}" if labels else ""
        if like.declared_features:
            marked += f", declaring {listed(like.declared_features)}"
        case.advise(f"add {nodes} with room for {amounts(like.allocatable)}{marked}")


def _made_for(pod: Pod) -> Node:
    labels = dict(pod.spec.node_selector)
    for term in (pod.spec.node_affinity or ())[:1]:
        labels |= {t.key: t.values[0] for t in term.labels if t.operator == "In" and t.values}
    return Node("", "", pod.spec.requests, labels, declared_features=pod.spec.node_features)
