"""The least that must change for a pod to fit one node: mend the first rule that fails, and again.

Each constraint offers its own remedy. A plan stands only if the core then accepts the pod.

No plan removes a DaemonSet's pod, a static one or a member of the pod's own gang, or tolerates a
sick or leaving node.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

import numpy as np
from msgspec.structs import replace

from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod
from wakeline.events.words import amount, listed
from wakeline.projections.pods import PodState
from wakeline.services.common.query.why.trial import distance, fewest_to_remove, residents
from wakeline.services.common.scheduling.constraints.interface import Remedy
from wakeline.services.common.scheduling.constraints.taints import untolerated
from wakeline.services.common.scheduling.fitting import Fitting

_CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
# A deeper cut in a request counts as two changes.
_SLIGHT_CUT = 0.25
_MOST_CHANGES = 8
_MOST_SUSPECTS = 300
_NODES_RANKED = 200
_NODES_TRIED = 4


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


def refusals(fitting: Fitting, pod: Pod) -> dict[str, list[str]]:
    """The nodes that each rule turns down first, those with most of the room asked for first."""
    names = fitting.placer.snapshot.grid.names
    return {
        code: sorted(
            (names[row] for row in np.flatnonzero(nodes).tolist()),
            key=lambda name: distance(fitting, pod, name),
        )
        for code, nodes in fitting.refusals(pod).items()
    }


def best_plan(fitting: Fitting, pod: Pod, nodes: list[str]) -> Plan | None:
    """Of the first of these nodes, only the likeliest few are tried."""
    likely = sorted(nodes[:_NODES_RANKED], key=lambda name: _least_removed(fitting, pod, name))
    tried = (plan_for(fitting, pod, name, spare_daemons=True) for name in likely[:_NODES_TRIED])
    return min(filter(None, tried), key=lambda plan: plan.size, default=None)


def plan_for(fitting: Fitting, pod: Pod, name: str, *, spare_daemons: bool = False) -> Plan | None:
    """A DaemonSet's pod or a static one comes straight back, so advice must spare those."""
    plan, node = Plan(name, pod), fitting.cycle.state.cluster.nodes[name].fact
    plan.on_control_plane = any(each.key == _CONTROL_PLANE for each in untolerated(pod.spec, node))
    for _ in range(_MOST_CHANGES):
        code = fitting.filter_node(plan.pod, name)
        if not code:
            return plan
        if not fitting.placer.reason(code).lasting:
            plan.removed = _who_must_go(fitting, plan.pod, name, spare_daemons)
            if plan.removed:
                return plan
        remedy = _remedy(fitting, plan.pod, node)
        if remedy is None:
            # Lack of room can hide a rule that would fail even on the empty node.
            with fitting.core.transaction.trial():
                fitting.core.transaction.remove(
                    [each.fact.uid for each in residents(fitting, name)]
                )
                remedy = _remedy(fitting, plan.pod, node)
        if remedy is None:
            return None
        plan.pod = replace(plan.pod, spec=remedy.spec)
        plan.changes.append(remedy.advice)
    return None


def smaller_plan(fitting: Fitting, pod: Pod, nodes: Iterable[str]) -> Plan | None:
    """The least cut in its requests with which it fits one of these, with nothing else changed."""
    for name in islice(nodes, _NODES_RANKED):
        asked = pod.spec.requests
        left = {each: asked[each] - n for each, n in fitting.shortfall(pod, name).items()}
        smaller = replace(pod, spec=replace(pod.spec, requests=asked | left))
        if left and min(left.values()) > 0 and fitting.fits(smaller, name):
            cut = listed([amount(each, n) for each, n in left.items()])
            deepest = max(1 - n / asked[each] for each, n in left.items())
            return Plan(name, smaller, [f"lower its request to {cut}"], cut=deepest)
    return None


def _remedy(fitting: Fitting, pod: Pod, node: Node) -> Remedy | None:
    code = fitting.filter_node(pod, node.name)
    constraint = fitting.placer.constraint_of(code)
    return constraint.remedy(pod, code, node) if constraint else None


def _who_must_go(fitting: Fitting, pod: Pod, node: str, spare_daemons: bool) -> list[PodState]:
    nearby = sorted(residents(fitting, node), key=lambda each: _dearness(each, pod))
    suspects = (
        each
        for each in chain(nearby, islice(_rivals_elsewhere(fitting, pod, node), _MOST_SUSPECTS))
        if not spare_daemons or each.fact.terminating or not each.fact.tied_to_node
    )

    return fewest_to_remove(fitting, suspects, lambda: fitting.fits(pod, node))


def _rivals_elsewhere(fitting: Fitting, pod: Pod, node: str) -> Iterator[PodState]:
    """It is asked once the node's own pods are gone, so the rule that still fails is the one."""
    code = fitting.filter_node(pod, node)
    constraint = fitting.placer.constraint_of(code)
    if constraint in fitting.placer.unranked and constraint and not constraint.reason(code).lasting:
        for other in fitting.cycle.state.cluster.usage:
            if other != node:
                nearby = residents(fitting, other)
                yield from (each for each in nearby if constraint.concerns(pod, each.fact))


def _dearness(resident: PodState, pod: Pod) -> tuple[bool, bool, float, int, str]:
    """Those that are best kept: not leaving anyway, a DaemonSet's, and of little help."""
    fact, asked = resident.fact, pod.spec.requests
    helps = sum(min(fact.spec.requests.get(name, 0) / n, 1) for name, n in asked.items() if n)
    return not fact.terminating, fact.tied_to_node, -helps, fact.spec.priority, fact.name


def _least_removed(fitting: Fitting, pod: Pod, node: str) -> float:
    fewest = 0.0
    for resource, short in fitting.shortfall(pod, node).items():
        sizes = [each.fact.spec.requests.get(resource, 0) for each in residents(fitting, node)]
        for count, size in enumerate(sorted(sizes, reverse=True), 1):
            short -= size
            if short <= 0:
                fewest = max(fewest, count)
                break
        else:
            return float("inf")
    return fewest
