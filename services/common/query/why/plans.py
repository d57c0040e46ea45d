"""The least that must change for a pod to fit one node: mend the first rule that fails, and again.

A plan is returned only after the scheduler's rules have accepted the pod with all of it applied.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

from msgspec.structs import replace

from wakeline.events.facts.nodes import Node, Taint
from wakeline.events.facts.pods import Pod, PodSpec, Toleration
from wakeline.events.facts.selectors import selects
from wakeline.events.words import amount, listed, taint_text
from wakeline.projections.pods import PodState
from wakeline.services.common.query.why.trial import Trial
from wakeline.services.common.scheduling.fit import reasons

_CORDON = "node.kubernetes.io/unschedulable"
# Kubernetes sets these for a node's conditions. Tolerating one does not make the node work.
_CURES = {
    "node.kubernetes.io/not-ready": "make node {} ready again",
    "node.kubernetes.io/unreachable": "make node {} ready again",
    "node.kubernetes.io/disk-pressure": "relieve the disk pressure on node {}",
    "node.kubernetes.io/memory-pressure": "relieve the memory pressure on node {}",
    "node.kubernetes.io/pid-pressure": "relieve the PID pressure on node {}",
    "node.kubernetes.io/network-unavailable": "mend the network of node {}",
    "node.cloudprovider.kubernetes.io/uninitialized": "wait for node {} to be initialized",
}
_OF_LEAVING_NODES = (
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
    "node.kubernetes.io/out-of-service",
)
_CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
# A deeper cut in a request counts as two changes.
_SLIGHT_CUT = 0.25
_MOST_CHANGES = 8
_MOST_SUSPECTS = 300
_NODES_RANKED = 200
_NODES_TRIED = 4
_RULES_OF_POD = {
    reasons.POD_AFFINITY: ("affinity", "drop its required pod affinity"),
    reasons.POD_ANTI_AFFINITY: ("anti_affinity", "drop its required pod anti-affinity"),
    reasons.SPREAD_LABEL: ("spread", "drop its topology spread constraints"),
    reasons.SPREAD_SKEW: ("spread", "drop its topology spread constraints"),
    reasons.HOST_PORT: ("host_ports", "drop its host ports"),
}


@dataclass
class Plan:
    """`pod` is as the `changes` leave it, and fits `node` once the pods in `removed` have gone."""

    node: str
    pod: Pod
    changes: list[str] = field(default_factory=list)
    removed: list[PodState] = field(default_factory=list)
    # The largest share by which a request was lowered.
    cut: float = 0
    on_control_plane: bool = False

    @property
    def size(self) -> tuple[int, int, int]:
        highest = max((pod.fact.spec.priority for pod in self.removed), default=0)
        changes = len(self.changes) + (self.cut > _SLIGHT_CUT) + 2 * self.on_control_plane
        return changes + len(self.removed), len(self.removed), highest


def refusals(trial: Trial, pod: Pod) -> dict[str, list[str]]:
    """The nodes that each rule turns down first, those with most of the room asked for first."""
    usable = set(trial.fitter.usable_nodes(pod))
    by_code: dict[str, list[tuple[float, str]]] = {}
    asked = pod.spec.requests
    for name in trial.state.cluster.nodes:
        short = trial.shortfall(pod, name)
        # Asking the rules about each of thousands of full nodes would take most of the time.
        full = short and name in usable
        code = reasons.INSUFFICIENT + min(short) if full else trial.fitter.why_not(pod, name)
        by_code.setdefault(code, []).append((sum(n / asked[r] for r, n in short.items()), name))
    return {code: [name for _, name in sorted(nodes)] for code, nodes in by_code.items()}


def best_plan(trial: Trial, pod: Pod, nodes: list[str]) -> Plan | None:
    """Of the first of these nodes, only the likeliest few are tried."""
    likely = sorted(nodes[:_NODES_RANKED], key=lambda name: _fewest_to_remove(trial, pod, name))
    tried = (plan_for(trial, pod, name, spare_daemons=True) for name in likely[:_NODES_TRIED])
    plans = [plan for plan in tried if plan]
    return min(plans, key=lambda plan: plan.size, default=None)


def plan_for(trial: Trial, pod: Pod, name: str, *, spare_daemons: bool = False) -> Plan | None:
    """A DaemonSet's pod or a static one comes straight back, so advice must spare those."""
    plan, node = Plan(name, pod), trial.state.cluster.nodes[name].fact
    plan.on_control_plane = any(each.key == _CONTROL_PLANE for each in untolerated(pod.spec, node))
    for _ in range(_MOST_CHANGES):
        code = trial.fitter.why_not(plan.pod, name)
        if not code:
            return plan
        lasts = code in reasons.LASTING
        if not lasts and (removed := _who_must_go(trial, plan.pod, node, spare_daemons)):
            plan.removed = removed
            return plan
        mended = _mend(plan.pod.spec, node, code) or _mend_behind_room(trial, plan.pod, node)
        # A DaemonSet's pod is of no use on any node but its own.
        if mended is None or (
            _is_daemon(pod) and mended[0].node_affinity != pod.spec.node_affinity
        ):
            return None
        plan.pod = replace(plan.pod, spec=mended[0])
        plan.changes.append(mended[1])
    return None


def smaller_plan(trial: Trial, pod: Pod, nodes: Iterable[str]) -> Plan | None:
    """The least cut in its requests with which it fits one of these, with nothing else changed."""
    for name in islice(nodes, _NODES_RANKED):
        asked = pod.spec.requests
        left = {each: asked[each] - n for each, n in trial.shortfall(pod, name).items()}
        smaller = replace(pod, spec=replace(pod.spec, requests=asked | left))
        if left and min(left.values()) > 0 and not trial.fitter.why_not(smaller, name):
            cut = listed([amount(each, n) for each, n in left.items()])
            deepest = max(1 - n / asked[each] for each, n in left.items())
            return Plan(name, smaller, [f"lower its request to {cut}"], cut=deepest)
    return None


def untolerated(spec: PodSpec, node: Node) -> list[Taint]:
    hard = (taint for taint in node.taints if taint.effect != "PreferNoSchedule")
    return [taint for taint in hard if not any(t.tolerates(taint) for t in spec.tolerations)]


def _mend(spec: PodSpec, node: Node, code: str) -> tuple[PodSpec, str] | None:
    if code == reasons.CORDONED:
        # To this pod, tolerating the cordon is the same as lifting it.
        lifted = (*spec.tolerations, Toleration(_CORDON, "Exists"))
        return replace(spec, tolerations=lifted), f"uncordon node {node.name}"
    if code == reasons.TAINT and (taints := untolerated(spec, node)):
        more = tuple(Toleration(each.key, "Equal", each.value, each.effect) for each in taints)
        if any(each.key in _OF_LEAVING_NODES for each in taints):
            return None
        changes = [_CURES[each.key].format(node.name) for each in taints if each.key in _CURES]
        if chosen := [taint_text(each) for each in taints if each.key not in _CURES]:
            changes.append(f"tolerate the taint {listed(chosen)}")
        change = ", and ".join(dict.fromkeys(changes))
        return replace(spec, tolerations=(*spec.tolerations, *more)), change
    if code == reasons.NODE_AFFINITY:
        met = {key: v for key, v in spec.node_selector.items() if node.labels.get(key) == v}
        if unmet := [f"{key}={v}" for key, v in spec.node_selector.items() if key not in met]:
            return replace(spec, node_selector=met), f"drop {listed(unmet)} from its node selector"
        return replace(spec, node_affinity=None), "drop its required node affinity"
    if code == reasons.NODE_FEATURES:
        lacking = listed(node.undeclared(spec.node_features))
        return replace(spec, node_features=()), f"enable {lacking} in the kubelet of {node.name}"
    if code in _RULES_OF_POD:
        name, change = _RULES_OF_POD[code]
        return replace(spec, **{name: ()}), change
    whole = node.allocatable
    large = {
        each: whole.get(each, 0) for each, n in spec.requests.items() if n > whole.get(each, 0)
    }
    if code.startswith(reasons.INSUFFICIENT) and large and all(large.values()):
        cut = listed([amount(each, n) for each, n in large.items()])
        return replace(spec, requests=spec.requests | large), f"lower its request to {cut}"
    return None


def _mend_behind_room(trial: Trial, pod: Pod, node: Node) -> tuple[PodSpec, str] | None:
    """Lack of room can hide a rule that would fail even on the empty node."""
    residents = trial.residents(node.name)
    for each in residents:
        trial.fitter.hide(each)
    code = trial.fitter.why_not(pod, node.name)
    for each in residents:
        trial.fitter.unhide(each)
    return _mend(pod.spec, node, code)


def _who_must_go(trial: Trial, pod: Pod, node: Node, spare_daemons: bool) -> list[PodState]:
    """Take away all suspects, then put back each that the pod can live with."""
    fitter = trial.fitter

    def may_go(each: PodState) -> bool:
        return not spare_daemons or each.fact.terminating or not _is_daemon(each.fact)

    suspects = {each.fact.uid: each for each in filter(may_go, trial.residents(node.name))}
    for each in suspects.values():
        fitter.hide(each)
    code = fitter.why_not(pod, node.name)
    if code in (reasons.POD_ANTI_AFFINITY, reasons.RESIDENT_ANTI_AFFINITY, reasons.CLAIM_IN_USE):
        for each in islice(filter(may_go, _at_odds_with(trial, pod)), _MOST_SUSPECTS):
            if suspects.setdefault(each.fact.uid, each).node != node.name:
                fitter.hide(each)
        code = fitter.why_not(pod, node.name)
    needed = []
    for each in sorted(suspects.values(), key=lambda each: _dearness(each, pod), reverse=True):
        fitter.unhide(each)
        if not code and fitter.why_not(pod, node.name):
            fitter.hide(each)
            needed.append(each)
    for each in needed:
        fitter.unhide(each)
    return needed[::-1]


def _at_odds_with(trial: Trial, pod: Pod) -> Iterable[PodState]:
    for usage in trial.state.cluster.usage.values():
        for other in usage.pods.values():
            fact = other.fact
            odds = (
                any(selects(term.selector, fact.labels) for term in pod.spec.anti_affinity)
                or any(selects(term.selector, pod.labels) for term in fact.spec.anti_affinity)
                or any(claim in fact.spec.claims for claim in pod.spec.claims)
            )
            if odds and not trial.is_gone(other):
                yield other


def _dearness(resident: PodState, pod: Pod) -> tuple[bool, bool, float, int, str]:
    """Those that are best kept: not leaving anyway, a DaemonSet's, and of little help."""
    fact, asked = resident.fact, pod.spec.requests
    helps = sum(min(fact.spec.requests.get(name, 0) / n, 1) for name, n in asked.items() if n)
    return not fact.terminating, _is_daemon(fact), -helps, fact.spec.priority, fact.name


def _is_daemon(pod: Pod) -> bool:
    return pod.owner is not None and pod.owner.kind in ("DaemonSet", "Node")


def _fewest_to_remove(trial: Trial, pod: Pod, node: str) -> float:
    fewest = 0.0
    for resource, short in trial.shortfall(pod, node).items():
        sizes = [each.fact.spec.requests.get(resource, 0) for each in trial.residents(node)]
        for count, size in enumerate(sorted(sizes, reverse=True), 1):
            short -= size
            if short <= 0:
                fewest = max(fewest, count)
                break
        else:
            return float("inf")
    return fewest
