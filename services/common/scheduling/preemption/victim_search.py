"""Finds the cheapest pods whose leaving would make room, for preemptors and for gangs that hold."""

import heapq
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import Pod
from wakeline.projections.pods import PodState
from wakeline.services.common.scheduling.fitting import Fitting, demand_of
from wakeline.services.common.scheduling.node_sets import node_sets_within, parts_of
from wakeline.services.common.scheduling.nodes.grid import Floats, Integers
from wakeline.services.common.scheduling.nodes.placer import filter_with
from wakeline.services.common.scheduling.nodes.pod_info import one_of_each_spec
from wakeline.services.common.scheduling.preemption.repellers import Repellers
from wakeline.services.common.scheduling.preemption.victim_index import Reach
from wakeline.services.common.scheduling.transaction import Transaction
from wakeline.services.common.scheduling.work import Search

Cost = tuple[float, ...]
_FEWEST_NODES_COMPARED = 4


class Step(NamedTuple):
    """Pods on one node that go together. `gang` is set if that gang or replica goes whole."""

    pods: tuple[PodState, ...]
    gang: str = ""


class VictimPolicy:
    """Which pods may be supposed gone, and what that costs. No more than `reach` can go."""

    # As in kube-scheduler, a large cluster is not searched whole. Promising nodes come first.
    nodes_compared = 128
    # Whether pods on other nodes may go for a node's sake.
    takes_repellers = False

    def __init__(self, fitting: Fitting, reach: Reach | None) -> None:
        self.fitting, self.reach = fitting, reach
        self.transaction = fitting.core.transaction
        self.gone = self.transaction.removed

    def rough_costs(self, pod: Pod) -> Floats:
        """By node, for choosing among sets of nodes."""
        return np.zeros(self.fitting.placer.snapshot.grid.size)

    def promising(self, pod: Pod, rows: Integers) -> Integers:
        """Those that lack the least of what the pod asks for come first."""
        demand = demand_of(self.fitting.placer, pod)
        room = self.fitting.room(demand.key, dict(demand.requests), None)
        lacks = np.zeros(len(rows))
        for name, amount in demand.requests:
            lacks += np.maximum(1 - room[name][rows] / amount, 0)
        for constraint in self.fitting.placer.applying_to(pod):
            for shares in constraint.free_shares(pod):
                lacks += np.maximum(1 - shares[rows], 0)
        return np.asarray(rows[np.argsort(lacks, kind="stable")])

    def may_go(self, pod: PodState) -> bool:
        raise NotImplementedError

    def preference(self, pod: PodState, lacking: Collection[str]) -> Cost:
        """Lower goes first."""
        raise NotImplementedError

    def cost(self, steps: list[Step]) -> Cost:
        raise NotImplementedError

    def step_for(self, pod: PodState, lacking: Collection[str]) -> Step | None:
        """What must go from its node if this pod goes, or None if it may not go now."""
        return Step((pod,))

    def commit(self, steps: list[Step], lacking: Collection[str]) -> Search[bool]:
        """Take these for good. A failure must keep the same steps from being offered again."""
        yield from self.transaction.remove_many(
            [pod.fact.uid for step in steps for pod in step.pods], self.fitting.core.work
        )
        return True

    def take(self, step: Step) -> None:
        """For a trial on one node."""
        self.transaction.remove([pod.fact.uid for pod in step.pods])


def clear_room(policy: VictimPolicy) -> Search[list[tuple[Pod, str]] | None]:
    """A node for every pod of the workload. They stay assumed, and the victims stay removed."""
    fitting, transaction = policy.fitting, policy.transaction
    if not (policy.reach and (parts := parts_of(fitting))):
        return (yield from _clear_for(policy, fitting.workload.pods))
    nodes, failed = [], set[Hashable]()
    for part in parts:
        checkpoint = transaction.checkpoint()
        for _ in node_sets_within(part, policy.reach, policy.rough_costs, failed):
            if found := (yield from _clear_for(policy, part.workload.pods)):
                nodes += found
                break
            yield from transaction.unwind(checkpoint, fitting.core.work)
        else:
            return None
    return nodes


def _clear_for(policy: VictimPolicy, pods: list[Pod]) -> Search[list[tuple[Pod, str]] | None]:
    fitting, nodes = policy.fitting, []
    breadth = _breadth(policy, pods)
    # A further pass serves members whose affinity is to a member that comes later.
    while pods:
        searches: dict[Hashable, _NodeSearch] = {}
        left = []
        for pod in pods:
            if fitting.core.work.ends_step():
                yield
            choice = fitting.best_node(pod)
            if choice is None:
                shape = fitting.placer.shape_of(pod)
                if shape not in searches:
                    searches[shape] = _NodeSearch(policy, breadth[id(pod.spec)])
                    yield from searches[shape].start(pod)
                node = yield from searches[shape].clear_best(pod)
            else:
                node = choice.node
            if node:
                policy.transaction.assume(pod, node)
                nodes.append((pod, node))
            elif fitting.placer.applying_to(pod):
                left.append(pod)
            else:
                return None
        if len(left) == len(pods):
            return None
        pods = left
    return nodes


def steps_on(
    policy: VictimPolicy, pod: Pod, node: str, repellers: Sequence[PodState] = ()
) -> list[Step]:
    """Take pods until it fits, then give back each that need not go, the dearest first."""
    fitting, transaction = policy.fitting, policy.transaction
    short, steps = fitting.shortfall(pod, node), list[Step]()
    lacking = fitting.lacking(pod, node) if fitting.placer.applying_to(pod) else short

    def covers(some: list[Step]) -> bool:
        """Quicker than asking the constraints, and it nearly always settles the matter."""
        pods = [each.fact for step in some for each in step.pods if each.node == node]
        return all(sum(e.spec.requests.get(r, 0) for e in pods) >= n for r, n in short.items())

    with transaction.trial():
        for resident in _candidates(policy, node, short, lacking, repellers):
            if resident.fact.uid not in policy.gone and (
                step := policy.step_for(resident, lacking)
            ):
                if pod.spec.affinity and _is_depended_on(policy, step, pod, node):
                    continue
                step = _absorbing(policy, step, steps) if step.gang else step
                policy.take(step)
                steps.append(step)
                if covers(steps) and fitting.fits(pod, node):
                    return spare_needless(
                        transaction, steps, lambda: fitting.fits(pod, node), covers
                    )
    return []


def spare_needless(
    transaction: Transaction,
    steps: list[Step],
    enough: Callable[[], bool],
    may_suffice: Callable[[list[Step]], bool] | None = None,
) -> list[Step]:
    """Give back each step that a later one has made needless. Returns those that stay taken."""
    needed = steps.copy()
    for index in reversed(range(len(steps) - 1)):
        others = needed[:index] + needed[index + 1 :]
        if may_suffice is None or may_suffice(others):
            transaction.add_back(steps[index].pods)
            if enough():
                needed = others
            else:
                transaction.remove([pod.fact.uid for pod in steps[index].pods])
    return needed


def _breadth(policy: VictimPolicy, pods: list[Pod]) -> dict[int, int]:
    """How many nodes to compare, by the id of a spec. Unlike members share the effort."""
    info_of = policy.fitting.placer.info_of
    kinds = {spec: info_of(pod).key for spec, pod in one_of_each_spec(pods).items()}
    counts = Counter(kinds[id(pod.spec)] for pod in pods)
    share = max(policy.nodes_compared // len(counts), _FEWEST_NODES_COMPARED)
    return {spec: max(share, counts[kind]) for spec, kind in kinds.items()}


class _NodeSearch:
    """The nodes for one shape, by what it costs to clear each."""

    def __init__(self, policy: VictimPolicy, compared: int) -> None:
        self._policy, self._compared = policy, compared
        self._repellers = Repellers(policy.fitting)
        self._unseen: Iterator[str] = iter(())
        self._heap: list[tuple[Cost, str]] = []
        # Searches that suppose pods gone on other nodes are dear, even when they fail.
        self._wide_searches_left = 2 * compared

    def start(self, pod: Pod) -> Search[None]:
        policy, fitting = self._policy, self._policy.fitting
        usable = fitting.placer.usable(pod)
        if policy.reach:
            usable &= fitting.places(demand_of(fitting.placer, pod), policy.reach) >= 1
        rows = policy.promising(pod, np.flatnonzero(usable)).tolist()
        if policy.takes_repellers and fitting.placer.applying_to(pod):
            yield from self._repellers.find(pod, policy.may_go)
            # A node that has no victims of its own may be the one.
            usable[rows] = False
            rows += np.flatnonzero(usable & self._repellers.nodes())[: self._compared].tolist()
        self._unseen = map(fitting.placer.snapshot.grid.names.__getitem__, rows)

    def clear_best(self, pod: Pod) -> Search[str]:
        heap, policy, work = self._heap, self._policy, self._policy.fitting.core.work
        while True:
            while len(heap) < self._compared and (node := next(self._unseen, "")):
                repellers = self._repellers.around(node) if self._wide_searches_left else []
                self._wide_searches_left -= bool(repellers)
                if steps := steps_on(policy, pod, node, repellers):
                    heapq.heappush(heap, (policy.cost(steps), node))
                if work.ends_step():
                    yield
            if not heap:
                return ""
            # Earlier members' victims may have changed what this node costs.
            known_cost, node = heapq.heappop(heap)
            if steps := steps_on(policy, pod, node, self._repellers.around(node)):
                cost = policy.cost(steps)
                heapq.heappush(heap, (cost, node))
                lacking = policy.fitting.lacking(pod, node)
                if cost <= known_cost and (yield from policy.commit(steps, lacking)):
                    return node
            if work.ends_step():
                yield


def _candidates(
    policy: VictimPolicy,
    node: str,
    short: Amounts,
    lacking: Collection[str],
    repellers: Sequence[PodState],
) -> list[PodState]:
    fitting = policy.fitting
    usage = fitting.cycle.state.cluster.usage.get(node)
    residents = [
        each
        for uid, each in (usage.pods.items() if usage else ())
        if uid not in policy.gone and policy.may_go(each)
    ]
    fitting.core.work.spent += 0.5 + len(residents) / 4 + len(residents) ** 2 / 200
    for resource, amount in short.items():
        if sum(each.fact.spec.requests.get(resource, 0) for each in residents) < amount:
            return []
    fitting.core.work.spent += len(repellers) / 4 + len(repellers) ** 2 / 200
    return sorted(
        (*residents, *(each for each in repellers if each.fact.uid not in policy.gone)),
        key=lambda each: (
            policy.preference(each, lacking),
            _misfit(each.fact.spec.requests, short),
            -each.fact.created_ms,
            -each.observed_at,
        ),
    )


def _is_depended_on(policy: VictimPolicy, step: Step, pod: Pod, node: str) -> bool:
    """Whether, without these pods, the node would refuse it whoever else left."""
    placer = policy.fitting.placer
    policy.fitting.core.work.spent += 0.25
    with policy.transaction.trial():
        policy.transaction.remove([each.fact.uid for each in step.pods])
        verdicts = filter_with(placer.unranked, pod, placer.snapshot.grid.rows[node])
        return any(refused and placer.reason(code).lasting for code, refused in verdicts)


def _misfit(requests: Amounts, short: Amounts) -> tuple[float, float]:
    """Those that cover most of what is short come first, and of these the smallest."""
    shares = [requests.get(resource, 0) / amount for resource, amount in short.items()]
    return -sum(min(share, 1) for share in shares), sum(shares)


def _absorbing(policy: VictimPolicy, step: Step, steps: list[Step]) -> Step:
    """Members that were taken singly join their gang's step, so that none is given back alone."""
    uids = {pod.fact.uid for pod in step.pods}
    for single in [each for each in steps if each.pods[0].fact.uid in uids]:
        steps.remove(single)
        policy.transaction.add_back(single.pods)
    return Step(tuple(pod for pod in step.pods if pod.fact.uid not in policy.gone), step.gang)
