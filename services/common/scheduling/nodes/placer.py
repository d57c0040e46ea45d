"""Asks the constraints which node takes a pod.

An answer depends on the snapshot alone, never on how the caches came to be filled.
"""

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from wakeline.events.base import Event
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.waits import Wait
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.scheduling.bounded import Bounded
from wakeline.services.common.scheduling.constraints import registry
from wakeline.services.common.scheduling.constraints.interface import (
    Constraint,
    NodeSets,
    Pin,
    Reason,
)
from wakeline.services.common.scheduling.nodes.capacity import Openings
from wakeline.services.common.scheduling.nodes.grid import ALL, Floats, Mask, Rows, Verdicts
from wakeline.services.common.scheduling.nodes.node_rules import NodeKey, NodeRules
from wakeline.services.common.scheduling.nodes.pod_info import (
    PerSpec,
    PodInfo,
    encode,
    kinds_of,
    one_of_each_spec,
)
from wakeline.services.common.scheduling.nodes.ranking import (
    SPREAD,
    NodePolicy,
    Ranking,
    worth_of_room,
)
from wakeline.services.common.scheduling.nodes.snapshot import Snapshot
from wakeline.services.common.scheduling.reasons import (
    INSUFFICIENT,
    NO_NODE_FITS,
    RESERVED,
    UNKNOWN_NODE,
)
from wakeline.services.common.scheduling.topics import Topic
from wakeline.services.common.scheduling.work import Search, Work

_NODES_PER_WORK = 2000
_RESERVED = Reason("node(s) were reserved for a gang or a preemptor")


class Choice(Struct, frozen=True, gc=False):
    node: str
    why: str


class Confinement(NamedTuple):
    code: str
    nodes: Mask


class Likeness(NamedTuple):
    codes: tuple[str, ...]
    spec: bytes
    # If one more of these comes to be watched, `labels` changes for every such pod.
    label_keys: frozenset[str]
    labels: tuple[tuple[str, str], ...]


class Placer:
    def __init__(self, state: State, work: Work | None = None) -> None:
        self._work = work or Work()
        self.snapshot = Snapshot(state, self._work)
        self.constraints = [each(self.snapshot) for each in registry.CONSTRAINTS]
        self.info_of = PerSpec(PodInfo).of
        # Set while a gang is tried on one set of nodes.
        self.within: Confinement | None = None
        self.unranked = [each for each in self._overriding("applies") if not each.is_ranked]
        self._ranked = [each for each in self.constraints if each.is_ranked]
        self.lessening = self._overriding("lessened")
        self._with_node_sets = self._overriding("node_sets")
        self._preparing = self._overriding("prepare")
        self._restating = self._overriding("restate")
        self._with_parts = self._overriding("part_of")
        self._node_keys: Bounded[PodInfo, NodeRules] = Bounded(1024)
        # Like pods come one after another, so the last ranking is kept at hand.
        self._last: tuple[PodInfo, NodePolicy, Ranking] | None = None
        self._clear_caches()

    def prepare(self) -> Search[None]:
        for constraint in self._preparing:
            yield from constraint.prepare()

    def prepare_for(self, pods: Iterable[PodState]) -> Search[None]:
        for pod in one_of_each_spec(each.fact for each in pods).values():
            for constraint in self.applying_to(pod):
                yield from constraint.prepare_for(pod)

    def refresh(self, topics: dict[Topic, None]) -> Openings:
        grid = self.snapshot.grid
        openings = self.snapshot.refresh(topics)
        for constraint in self.constraints:
            topics.update(dict.fromkeys(constraint.refresh()))
        if topics:
            self._node_keys.clear()
            self._last = None
        if grid is not self.snapshot.grid:
            self._clear_caches()
        return openings

    def applying_to(self, pod: Pod, info: PodInfo | None = None) -> list[Constraint]:
        """Those that ask about other pods, for more than their resources."""
        info, revision = info or self.info_of(pod), self.snapshot.applies_revision
        if info.applying[0] != revision or info.applying[1] is not pod.labels:
            found = [each for each in self.unranked if each.applies(pod)]
            info.applying = (revision, pod.labels, found)
        return info.applying[2]

    def shape_of(self, pod: Pod) -> Hashable:
        """Pods of equal shape get equal answers, for as long as no more labels are watched."""
        info = self.info_of(pod)
        applying, watched = self.applying_to(pod, info), self.snapshot.watched_labels
        if pod.spec.ephemeral_claims or (applying and any(c.is_singular(pod) for c in applying)):
            return (info.key, pod.uid, *self._labels_of(pod, info))
        if info.shape[0] is not applying or info.shape[1] is not watched:
            info.shape = (applying, watched, (info.key, "", *self._labels_of(pod, info)))
        return info.shape[2]

    def label_keys(self, pod: Pod, info: PodInfo | None = None) -> list[str]:
        """The labels that are part of its shape whether they are watched or not."""
        return [key for each in self.applying_to(pod, info) for key in each.label_keys(pod)]

    def rules_for(self, pod: Pod) -> NodeRules:
        info = self.info_of(pod)
        if rules := self._node_keys.get(info):
            return rules
        key = tuple(each.node_key(pod.spec, pod.namespace) for each in self.constraints)
        return self._node_keys.keep(info, self.rules(key))

    def rules(self, key: NodeKey) -> NodeRules:
        if rules := self._rules.get(key):
            return rules
        self._charge_pass()
        return self._rules.keep(key, NodeRules(self.snapshot.grid, self.constraints, key))

    def select_node(
        self, pod: Pod, policy: NodePolicy = SPREAD, reserved: Mask | None = None
    ) -> Choice | Wait:
        found = self.best_node(pod, policy, reserved) or self.pre_filter(pod)
        return found or self.no_node_fits(pod, self.refusals(pod, reserved))

    def best_node(
        self, pod: Pod, policy: NodePolicy, reserved: Mask | None = None
    ) -> Choice | None:
        """The best node that is not `reserved` for other pods, with ties broken by name."""
        info = self.info_of(pod)
        applying = self.applying_to(pod, info)
        if info.barred:
            return None
        for constraint in applying:
            if constraint.pre_filter(pod):
                return None
        last = self._last
        known = last[2] if last and last[0] is info and last[1] is policy else None
        ranking = known or self._ranking(pod, info, policy)
        ranking.catch_up()
        scores, fits, count = ranking.scores, ranking.fits, ranking.count
        asked = [*applying, *self._ranked] if info.exceeds_float_precision else applying
        if count and (asked or self.within or reserved is not None):
            for constraint in asked:
                for _, refused in constraint.filter(pod, ALL):
                    fits = fits > refused  # "And not", in one pass.
            if self.within:
                fits = fits & self.within.nodes
            if reserved is not None:
                fits = fits > reserved
            count = int(np.count_nonzero(fits))
        if not count:
            return None
        names = self.snapshot.grid.names
        if count == 1:
            return Choice(names[fits.argmax()], "the only node that fits")
        preferences = ranking.preferences
        for constraint in reversed(applying):
            for name, points in constraint.score(pod, fits):
                scores, preferences = scores + points, [*preferences, name]
        row = _best_row(scores, fits) if count < ranking.count else scores.argmax()
        basis = "packing" if policy.packing else "free room"
        if preferences:
            basis = " and ".join([*preferences, basis])
        return Choice(names[row], f"the best of {count} nodes that fit, by {basis}")

    def no_node_fits(self, pod: Pod, refusals: dict[str, Mask]) -> Wait:
        self._charge_pass()
        counts = {code: int(np.count_nonzero(nodes)) for code, nodes in refusals.items()}
        told = counts | self._shortages(pod, refusals)
        causes = ", ".join(f"{count} {self.reason(code).words}" for code, count in told.items())
        message = f"0/{sum(counts.values())} nodes are available: "
        message += causes or "the cluster has no nodes"
        wait = Wait(NO_NODE_FITS, message, counts, unschedulable=True)
        for constraint in self._restating:
            wait = constraint.restate(pod, wait, refusals)
        return wait

    def pre_filter(self, pod: Pod) -> Wait | None:
        """What keeps the pod off every node."""
        if barred := self.info_of(pod).barred:
            return barred
        for constraint in self.applying_to(pod):
            if wait := constraint.pre_filter(pod):
                return wait
        return None

    def filter_node(self, pod: Pod, node: str) -> str:
        """The code of the first rule that fails on that node, or "" if the pod fits."""
        if wait := self.pre_filter(pod):
            return wait.code
        row = self.snapshot.grid.rows.get(node)
        if row is None:
            return UNKNOWN_NODE
        return next((code for code, refused in self._verdicts(pod, row, None) if refused), "")

    def refusals(self, pod: Pod, reserved: Mask | None = None) -> dict[str, Mask]:
        """Each node that refuses the pod, under the first rule that does."""
        found: dict[str, Mask] = {}
        left = self.snapshot.grid.everywhere(True)
        for code, refused in self._verdicts(pod, ALL, reserved):
            if np.count_nonzero(newly := left & refused):
                found[code] = found[code] | newly if code in found else newly
                left ^= newly
                if not np.count_nonzero(left):
                    break
        return found

    def usable(self, pod: Pod) -> Mask:
        """The nodes that it would fit if other pods left."""
        if self.pre_filter(pod):
            return self.snapshot.grid.everywhere(False)
        usable = self.snapshot.capacity.large_enough(self.info_of(pod).requests)
        usable &= self.rules_for(pod).allowed
        for code, refused in filter_with(self.applying_to(pod), pod, ALL):
            if self.reason(code).lasting:
                usable &= ~refused
        return usable & self.within.nodes if self.within else usable

    def decisions(self, pod: Pod, node: str) -> list[Event]:
        """Only a pod with a feature has any, since an older shim would not carry them out."""
        asked = self.applying_to(pod) if pod.spec.unsupported else ()
        return [event for each in asked for event in each.decisions(pod, node)]

    def node_sets(self, pods: Sequence[Pod]) -> Sequence[NodeSets]:
        """If several constraints confine a gang, the one with the smallest sets chooses."""
        offers = [found for each in self._with_node_sets if (found := each.node_sets(pods))]
        domains = self.snapshot.grid.domains
        return max(offers, key=lambda offer: domains(offer[-1].topology_key).slots, default=())

    def part_of(self, pod: Pod) -> Hashable:
        return next(filter(None, (each.part_of(pod) for each in self._with_parts)), None)

    def keeps_apart(self, pods: Sequence[Pod]) -> str:
        """A label, if no two of these members may share a node that has it."""
        kinds = kinds_of(pods)
        return next(filter(None, (c.keeps_apart(kinds) for c in self.applying_to(kinds[0]))), "")

    def most_on_each_node(self, apart: str) -> Floats:
        """How many members a node may take, if that label keeps them apart."""
        grid = self.snapshot.grid
        return np.where(grid.domains(apart).missing if apart else grid.everywhere(True), np.inf, 1)

    def pin_of(self, key: NodeKey) -> Pin:
        """The narrowest of the pins of such pods, or none."""
        asked = (each for each in zip(self.constraints, key, strict=True) if each[1] is not None)
        pins = [pin for constraint, its_key in asked for pin in constraint.pins(its_key)]
        domains = self.snapshot.grid.domains
        return min(pins, key=lambda pin: sum(1 / domains(k).slots for k, _ in pin), default=())

    def likeness(self, pod: Pod) -> Likeness | None:
        """Equal for pods of any size that other pods keep off the same nodes, if they keep any."""
        asked = (each for each in self.applying_to(pod) if each.ignores_requests)
        if not (codes := tuple(code for each in asked for code in each.reasons)):
            return None
        sizeless = encode((pod.namespace, replace(pod.spec, requests={})))
        return Likeness(codes, sizeless, frozenset(pod.labels), tuple(self._labels_of(pod)))

    def passing(self, pod: Pod, codes: Collection[str]) -> Mask:
        """The nodes that refuse the pod with none of these codes."""
        mask = self.snapshot.grid.everywhere(True)
        for code, refused in filter_with(self.applying_to(pod), pod, ALL):
            if code in codes:
                mask &= ~refused
        return mask

    def retry_on(self, pod: Pod, codes: Collection[str] | None) -> Iterator[Topic]:
        """`codes` are those for which nodes refused it. None means that any could be."""
        for constraint in self.applying_to(pod):
            own = [code for code in constraint.reasons if codes is None or code in codes]
            yield from constraint.retry_on(pod, own)

    def constraint_of(self, code: str) -> Constraint | None:
        family = code.partition(":")[0]
        return next((each for each in self.constraints if family in each.reasons), None)

    def reason(self, code: str) -> Reason:
        constraint = self.constraint_of(code)
        return constraint.reason(code) if constraint else _RESERVED

    def _labels_of(self, pod: Pod, info: PodInfo | None = None) -> Sequence[tuple[str, str]]:
        """Those that any answer depends on."""
        keys = self.snapshot.watched_labels.union(self.label_keys(pod, info))
        return sorted(each for each in pod.labels.items() if each[0] in keys) if keys else ()

    def _overriding(self, method: str) -> list[Constraint]:
        default = getattr(Constraint, method)
        return [each for each in self.constraints if getattr(type(each), method) is not default]

    def _charge_pass(self) -> None:
        """For working something out over all nodes."""
        self._work.spent += 1 + self.snapshot.grid.size / _NODES_PER_WORK

    def _clear_caches(self) -> None:
        self._rules: Bounded[NodeKey, NodeRules] = Bounded(1024)
        self._rankings: Bounded[Hashable, Ranking] = Bounded(512)
        self._last = None
        self._worths: Bounded[NodePolicy, dict[str, Floats]] = Bounded(8)

    def _ranking(self, pod: Pod, info: PodInfo, policy: NodePolicy) -> Ranking:
        rules = self._node_keys.get(info) or self.rules_for(pod)
        key = (info.requests, rules, policy.packing, policy.weights)
        if (ranking := self._rankings.get(key)) is None:
            self._charge_pass()
            grid, capacity = self.snapshot.grid, self.snapshot.capacity
            worth = self._worths.get(policy) or self._worths.keep(
                policy, worth_of_room(grid, capacity, policy)
            )
            ranking = self._rankings.keep(key, Ranking(grid, capacity, rules, info.requests, worth))
        self._last = (info, policy, ranking)
        return ranking

    def _verdicts(self, pod: Pod, at: Rows, reserved: Mask | None) -> Verdicts:
        of_nodes = self.rules_for(pod).refusals
        for constraint in self.constraints:
            for code, refused in of_nodes.get(constraint, ()):
                yield code, refused[at]
            if constraint.applies(pod):
                yield from constraint.filter(pod, at)
        if self.within:
            yield self.within.code, ~self.within.nodes[at]
        if reserved is not None:
            yield RESERVED, reserved[at]

    def _shortages(self, pod: Pod, refusals: dict[str, Mask]) -> dict[str, int]:
        """A message counts a node for each resource that it lacks, as kube-scheduler's does."""
        short = [nodes for code, nodes in refusals.items() if code.startswith(INSUFFICIENT)]
        if not short:
            return {}
        any_short = np.logical_or.reduce(short)
        lacking = filter_with(self._ranked, pod, ALL)
        counts = {code: int(np.count_nonzero(nodes & any_short)) for code, nodes in lacking}
        return {code: count for code, count in counts.items() if count}


def _best_row(scores: Floats, fits: Mask) -> Any:
    """The first with the highest score of those that fit. Picking those out is the slowest way."""
    if fits[row := scores.argmax()]:
        return row
    # Where many nodes fit, they tend to be alike and as little used, and so to tie.
    tied = (scores == scores[row]) & fits
    if tied[row := tied.argmax()]:
        return row
    rows = fits.nonzero()[0]
    return rows[scores.take(rows).argmax()]


def filter_with(constraints: Sequence[Constraint], pod: Pod, at: Rows) -> Verdicts:
    for constraint in constraints:
        if constraint.applies(pod):
            yield from constraint.filter(pod, at)
