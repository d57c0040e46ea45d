"""A pod's node selector, and its required and preferred node affinity."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod, PodSpec
from wakeline.events.facts.selectors import NodeTerm, Requirement
from wakeline.events.words import listed
from wakeline.services.common.scheduling.constraints.interface import (
    Constraint,
    Pin,
    Reason,
    Remedy,
    Scores,
)
from wakeline.services.common.scheduling.nodes.grid import NAME, Grid, Mask

NODE_AFFINITY = "NodeAffinity"
# Against 100 points for room, as with kube-scheduler's default weights.
_PREFERRED_NODE_POINTS = 200


class Wishes(NamedTuple):
    selector: tuple[tuple[str, str], ...]
    required: tuple[NodeTerm, ...] | None
    preferred: tuple[NodeTerm, ...]


def wishes_of(spec: PodSpec) -> Wishes:
    return Wishes(tuple(spec.node_selector.items()), spec.node_affinity, spec.preferred_nodes)


def selected_nodes(grid: Grid, wishes: Wishes) -> Mask:
    mask = grid.selected(tuple(Requirement(key, "In", (value,)) for key, value in wishes.selector))
    return mask if wishes.required is None else mask & grid.matching(wishes.required)


def pins_of(grid: Grid, terms: Sequence[NodeTerm] | None) -> Iterator[Pin]:
    """From each term, the values of the label that tells most nodes apart."""
    pin: list[tuple[str, str]] = []
    for term in terms or ():
        tests = [(each.key, each) for each in term.labels]
        tests += [(NAME, each) for each in term.fields if each.key == "metadata.name"]
        tests = [each for each in tests if each[1].operator == "In"]
        if not tests:
            return
        key, test = max(tests, key=lambda each: grid.domains(each[0]).slots)
        pin += [(key, value) for value in test.values]
    if pin:
        yield tuple(pin)


class NodeAffinity(Constraint):
    reasons = {NODE_AFFINITY: Reason("node(s) didn't match Pod's node affinity/selector", True)}

    def node_key(self, spec: PodSpec, namespace: str) -> Hashable:
        has_any = spec.node_selector or spec.node_affinity is not None or spec.preferred_nodes
        return wishes_of(spec) if has_any else None

    def filter_nodes(self, key: Wishes) -> Iterator[tuple[str, Mask]]:
        yield NODE_AFFINITY, ~selected_nodes(self.snapshot.grid, key)

    def score_nodes(self, key: Wishes, allowed: Mask) -> Scores:
        liked = np.zeros(len(allowed))
        for term in key.preferred:
            liked += term.weight * (self.snapshot.grid.matching((term,)) & allowed)
        if liked.any():
            yield "preferred node affinity", _PREFERRED_NODE_POINTS * (liked / liked.max(initial=1))

    def pins(self, key: Wishes) -> Iterator[Pin]:
        yield from ((label,) for label in key.selector)
        yield from pins_of(self.snapshot.grid, key.required)

    def explain(self, pod: Pod, code: str, nodes: Sequence[Node]) -> str:
        wants = [f"{key}={value}" for key, value in pod.spec.node_selector.items()]
        rules = [f"node selector ({', '.join(wants)})"] if wants else []
        if pod.spec.node_affinity is not None:
            rules.append("node affinity")
        return f"its {' or '.join(rules)}"

    def remedy(self, pod: Pod, code: str, node: Node) -> Remedy | None:
        spec = pod.spec
        met = {key: v for key, v in spec.node_selector.items() if node.labels.get(key) == v}
        if unmet := [f"{key}={v}" for key, v in spec.node_selector.items() if key not in met]:
            advice = f"drop {listed(unmet)} from its node selector"
            return Remedy(advice, replace(spec, node_selector=met))
        if pod.tied_to_node:
            return None
        return Remedy("drop its required node affinity", replace(spec, node_affinity=None))
