"""Finds the cheapest pods whose leaving would make room, for preemptors and starving gangs."""

import heapq
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from wakeline.events.facts.gangs import Room
from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.waits import Wait
from wakeline.projections.pods import PodState
from wakeline.services.common.scheduling.draft import Draft
from wakeline.services.common.scheduling.kept_room import Barrier

# As in kube-scheduler, a large cluster is not searched whole. The most promising nodes come first.
_NODES_COMPARED = 128

Cost = tuple[int, ...]


class Step(NamedTuple):
    """Pods on one node that go together. `gang` is set if that whole gang must go with them."""

    pods: tuple[PodState, ...]
    gang: str = ""


class Removals:
    """Which pods may be supposed gone, and what that costs. `gone` is hidden in the draft."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.gone: dict[str, PodState] = {}

    def promising(self, nodes: list[str]) -> list[str]:
        return nodes

    def may_go(self, pod: PodState) -> bool:
        raise NotImplementedError

    def preference(self, pod: PodState) -> Cost:
        """Lower goes first."""
        raise NotImplementedError

    def cost(self, steps: list[Step]) -> Cost:
        raise NotImplementedError

    def step_for(self, pod: PodState) -> Step | None:
        """What must go from its node if this pod goes, or None if it may not go now."""
        return Step((pod,))

    def commit(self, steps: list[Step]) -> bool:
        """Take these for good. A failure must keep the same steps from being offered again."""
        for step in steps:
            self.take(step.pods)
        return True

    def take(self, pods: Sequence[PodState]) -> None:
        for pod in pods:
            self.gone[pod.fact.uid] = pod
            self.draft.hide(pod)

    def give_back(self, pods: Sequence[PodState]) -> None:
        for pod in pods:
            del self.gone[pod.fact.uid]
            self.draft.unhide(pod)


@dataclass
class Clearance:
    nodes: list[tuple[Pod, str]] = field(default_factory=list)
    gone: list[PodState] = field(default_factory=list)


def rooms_of(nodes: Sequence[tuple[Pod, str]], groups: Sequence[str] = ()) -> tuple[Room, ...]:
    counts: dict[tuple[str, str, tuple[tuple[str, int], ...]], int] = {}
    for index, (pod, node) in enumerate(nodes):
        key = (node, groups[index] if groups else "", tuple(pod.spec.requests.items()))
        counts[key] = counts.get(key, 0) + 1
    return tuple(
        Room(node, dict(requests), count, group)
        for (node, group, requests), count in counts.items()
    )


def clear_room(pods: Sequence[Pod], barrier: Barrier, removals: Removals) -> Clearance | None:
    """A node for every pod, and who must leave for that. The draft ends with nothing gone."""
    draft, clearance = removals.draft, Clearance()
    searches: dict[Hashable, _Search] = {}
    try:
        for pod in pods:
            choice = draft.choose(pod, barrier)
            if isinstance(choice, Wait):
                shape = draft.fitter.shape_of(pod)
                if shape not in searches:
                    searches[shape] = _Search(pod, barrier, removals, len(pods))
                node = searches[shape].clear_best(pod)
                if not node:
                    return None
            else:
                node = choice.node
            draft.assume(pod, node)
            clearance.nodes.append((pod, node))
        clearance.gone = list(removals.gone.values())
        return clearance
    finally:
        for pod, node in clearance.nodes:
            draft.unassume(pod, node)
        removals.give_back(list(removals.gone.values()))


class _Search:
    """The nodes for one shape, by what it costs to clear each."""

    def __init__(self, pod: Pod, barrier: Barrier, removals: Removals, wanted: int) -> None:
        self._barrier = barrier
        self._removals = removals
        self._draft = removals.draft
        usable = self._draft.fitter.usable_nodes(pod)
        self._unseen: Iterator[str] = iter(removals.promising(usable))
        self._heap: list[tuple[Cost, str]] = []
        self._compared = max(_NODES_COMPARED, wanted)

    def clear_best(self, pod: Pod) -> str:
        heap, removals = self._heap, self._removals
        while True:
            while len(heap) < self._compared and (node := next(self._unseen, "")):
                if steps := self._steps_on(node, pod):
                    heapq.heappush(heap, (removals.cost(steps), node))
            if not heap:
                return ""
            # Earlier members' victims may have changed what this node costs.
            known_cost, node = heapq.heappop(heap)
            if steps := self._steps_on(node, pod):
                cost = removals.cost(steps)
                heapq.heappush(heap, (cost, node))
                if cost <= known_cost and removals.commit(steps):
                    return node

    def _steps_on(self, node: str, pod: Pod) -> list[Step]:
        """Take pods until it fits, then give back each that need not go, the dearest first."""
        draft, removals, barrier = self._draft, self._removals, self._barrier
        steps: list[Step] = []
        fits = False
        for resident in self._candidates(node, pod):
            if resident.fact.uid not in removals.gone and (step := removals.step_for(resident)):
                if step.gang:
                    step = _absorbing(step, steps, removals)
                removals.take(step.pods)
                steps.append(step)
                if fits := draft.fits(pod, node, barrier):
                    break
        draft.work_left -= bool(steps)
        for index in reversed(range(len(steps) - 1 if fits else 0)):
            removals.give_back(steps[index].pods)
            if draft.fits(pod, node, barrier):
                del steps[index]
            else:
                removals.take(steps[index].pods)
        for step in steps:
            removals.give_back(step.pods)
        return steps if fits else []

    def _candidates(self, node: str, pod: Pod) -> list[PodState]:
        removals, usage = self._removals, self._draft.state.cluster.usage.get(node)
        residents = [
            each
            for uid, each in (usage.pods.items() if usage else ())
            if uid not in removals.gone and removals.may_go(each)
        ]
        short = self._draft.shortfall(pod, node, self._barrier)
        for resource, amount in short.items():
            if sum(each.fact.spec.requests.get(resource, 0) for each in residents) < amount:
                return []
        return sorted(
            residents,
            key=lambda each: (
                removals.preference(each),
                _misfit(each.fact.spec.requests, short),
                -each.fact.created_ms,
                each.fact.uid,
            ),
        )


def _misfit(requests: Amounts, short: Amounts) -> tuple[float, float]:
    """Those that cover most of what is short come first, and of these the smallest."""
    shares = [requests.get(resource, 0) / amount for resource, amount in short.items()]
    return -sum(min(share, 1) for share in shares), sum(shares)


def _absorbing(step: Step, steps: list[Step], removals: Removals) -> Step:
    """Members that were taken singly join their gang's step, so that none is given back alone."""
    uids = {pod.fact.uid for pod in step.pods}
    singles = [each for each in steps if each.pods[0].fact.uid in uids]
    for single in singles:
        steps.remove(single)
        removals.give_back(single.pods)
    return Step(tuple(pod for pod in step.pods if pod.fact.uid not in removals.gone), step.gang)
