"""Required and preferred topology: the pods of a gang or a replica keep to one rack, or to few."""

import functools
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod, PodSpec, Topology
from wakeline.events.facts.waits import Wait
from wakeline.events.words import listed
from wakeline.services.common.scheduling.constraints.interface import (
    Constraint,
    NodeSets,
    Reason,
    Remedy,
    Scores,
)
from wakeline.services.common.scheduling.nodes.grid import ALL, WITHIN, Mask, Rows, Verdicts
from wakeline.services.common.scheduling.nodes.pod_info import one_of_each_spec
from wakeline.services.common.scheduling.nodes.residents import Resident
from wakeline.services.common.scheduling.nodes.snapshot import Snapshot
from wakeline.services.common.scheduling.nodes.tally import DomainCounts, Tally
from wakeline.services.common.scheduling.topics import TOPOLOGY, Topic

NO_TOPOLOGY_LABEL = "NoTopologyLabel"
OTHER_DOMAIN = "OtherTopologyDomain"
# More than all other preferences together, so that they only choose within a domain.
_POINTS = 10_000.0


class GangTopology(Constraint):
    ignores_requests = True
    reasons = {
        NO_TOPOLOGY_LABEL: Reason("node(s) lacked the label of the required topology", True),
        OTHER_DOMAIN: Reason("node(s) were outside the one topology domain of its gang", True),
    }

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        # By unit and required label: where its pods are.
        self._members: dict[Hashable, Tally] = {}

    def node_key(self, spec: PodSpec, namespace: str) -> Hashable:
        return (spec.topology and spec.topology.required) or None

    def filter_nodes(self, key: str) -> Iterator[tuple[str, Mask]]:
        yield NO_TOPOLOGY_LABEL, self.snapshot.grid.domains(key).missing

    def applies(self, pod: Pod) -> bool:
        return pod.spec.topology is not None and bool(pod.spec.topology.unit)

    def filter(self, pod: Pod, at: Rows) -> Verdicts:
        rule = _rule_of(pod)
        if rule.required and (members := self._placed(rule, rule.required)):
            yield OTHER_DOMAIN, ~members.any_near(at)
        elif rule.required and self._unknown_nodes(rule):
            yield OTHER_DOMAIN, np.ones(len(self.snapshot.grid.nodes), dtype=np.bool_)[at]

    def score(self, pod: Pod, fits: Mask) -> Scores:
        """The narrowest domain that has members and room. In it, or with none, the roomiest."""
        rule = _rule_of(pod)
        best, unused = fits, []
        for key in (*rule.preferred, rule.required) if rule.required else rule.preferred:
            if members := self._placed(rule, key):
                if key == rule.required:
                    break
                if (near := fits & members.any_near(ALL)).any():
                    best = near
                    break
            unused.append(key)
        for key in reversed(unused):
            domains = self.snapshot.grid.domains(key)
            if (sizes := domains.sums(best.astype(np.float64))).any():
                best = best & (domains.of_row == sizes.argmax())
        if best is not fits:
            yield "topology", best.astype(np.float64) * _POINTS

    def part_of(self, pod: Pod) -> Hashable:
        return _key(_rule_of(pod)) if self.applies(pod) else None

    def node_sets(self, pods: Sequence[Pod]) -> Sequence[NodeSets]:
        """Once a member has a node, `filter` and `score` bring the others to it."""
        if len(pods) < 2 or not (part := self.part_of(pods[0])):
            return ()
        if any(self.part_of(pod) != part for pod in one_of_each_spec(pods).values()):
            return ()
        rule = _rule_of(pods[0])
        if any(self._placed(rule, key) for key in filter(None, (rule.required, *rule.preferred))):
            return ()
        levels = enumerate((*rule.preferred, rule.required))
        return [
            NodeSets(OTHER_DOMAIN, key, key != rule.required, rule.preferred[:number])
            for number, key in levels
        ]

    def tracks(self, pod: Pod) -> bool:
        """A gang that is being replaced whole may begin anew in any domain."""
        return self.applies(pod) and not pod.terminating

    def reserve(self, resident: Resident) -> None:
        self._members.setdefault(self.part_of(resident.pod), Tally()).add(resident.node, 1)

    def unreserve(self, resident: Resident) -> None:
        key = self.part_of(resident.pod)
        self._members[key].add(resident.node, -1)
        if not self._members[key].by_node:
            del self._members[key]

    def concerns(self, pod: Pod, other: Pod) -> bool:
        """Room that is kept for one pod of a unit, or a bind in doubt, settles its domain."""
        part = self.part_of(pod)
        return bool(part and part == self.part_of(other) and _rule_of(pod).required)

    def changed_by(self, resident: Resident) -> Iterable[Topic]:
        return [self.part_of(resident.pod)]

    def retry_on(self, pod: Pod, codes: Collection[str]) -> Iterable[Topic]:
        return (TOPOLOGY, self.part_of(pod)) if OTHER_DOMAIN in codes else ()

    def restate(self, pod: Pod, wait: Wait, refusals: Mapping[str, Mask]) -> Wait:
        label = pod.spec.topology.required if pod.spec.topology else ""
        if label and refusals and self.snapshot.grid.domains(label).missing.all():
            return replace(wait, message=f"{wait.message} (no node has the label {label})")
        return wait

    def explain(self, pod: Pod, code: str, nodes: Sequence[Node]) -> str:
        rule = _rule_of(pod)
        if code == NO_TOPOLOGY_LABEL:
            return f"its required topology needs the node label {_label(rule.required)}, which"
        if not (members := self._placed(rule, rule.required)):
            gone, label = listed(self._unknown_nodes(rule)), _label(rule.required)
            return gone and f"its gang has pods on {gone}, whose {label} is unknown, which"
        numbers = self.snapshot.grid.domains(rule.required).numbers
        paths = (each for each, number in numbers.items() if members.occupied[number])
        places = listed([_in_words(rule.required, each) for each in paths])
        return f"it must be with the rest of its gang in {places}, which"

    def remedy(self, pod: Pod, code: str, node: Node) -> Remedy:
        advice = f"make its required topology {_label(_rule_of(pod).required)} a preferred one"
        return Remedy(advice, replace(pod.spec, topology=None))

    def _placed(self, rule: Topology, key: str) -> DomainCounts | None:
        """The unit's pods by the values of a label, if any is on a node that has it."""
        self.snapshot.residents.follow(self)
        tally = self._members.get(_key(rule))
        counts = self.snapshot.sums.of(tally, key) if tally else None
        return counts if counts and counts.total else None

    def _unknown_nodes(self, rule: Topology) -> list[str]:
        """A node that was deleted under the unit's pods may come back, in any domain."""
        tally, known = self._members.get(_key(rule)), self.snapshot.grid.rows
        return sorted(node for node in tally.by_node if node not in known) if tally else []


def _rule_of(pod: Pod) -> Topology:
    rule = pod.spec.topology
    assert rule
    return _with_paths(rule) if rule.levels else rule


@functools.lru_cache(maxsize=1024)
def _with_paths(rule: Topology) -> Topology:
    """Each label becomes its path. A preference widens level by level, up to what is required."""

    def path(label: str) -> str:
        return WITHIN.join([*rule.wider_than(label), label])

    settled = (rule.required, *rule.wider_than(rule.required))
    wider = rule.wider_than(rule.preferred[-1])[::-1] if rule.preferred else []
    preferred = dict.fromkeys([*rule.preferred, *(key for key in wider if key not in settled)])
    return Topology(rule.unit, path(rule.required), tuple(map(path, preferred)))


def _in_words(path: str, values: str) -> str:
    pairs = zip(path.split(WITHIN), values.split(WITHIN), strict=False)
    return " of ".join([f"{label}={value}" for label, value in pairs if value][::-1]) or f"{path}="


def _label(path: str) -> str:
    return path.rpartition(WITHIN)[2]


def _key(rule: Topology) -> Hashable:
    return (OTHER_DOMAIN, rule.unit, _label(rule.required))
