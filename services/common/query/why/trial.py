"""Runs the scheduling core on a past state, with supposed changes. The state itself stays."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice

from msgspec.structs import replace

from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod
from wakeline.events.position import START
from wakeline.projections.membership import gang_id_of
from wakeline.projections.nodes import NodeState
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.query.why.guarantees import is_guaranteed
from wakeline.services.common.scheduling.blocking import NOTHING_RESERVED
from wakeline.services.common.scheduling.core import Core, Cycle
from wakeline.services.common.scheduling.fitting import Fitting
from wakeline.services.common.scheduling.placement import Placement, place
from wakeline.services.common.scheduling.preemption.victim_search import Step, spare_needless
from wakeline.services.common.scheduling.work import finish
from wakeline.services.common.scheduling.workload import Workload

HOSTNAME = "kubernetes.io/hostname"
_MOST_REMOVED = 2000


@contextmanager
def cycle_on(state: State, new_nodes: Sequence[Node] = ()) -> Iterator[Cycle]:
    if new_nodes:
        state = copy.copy(state)
        state.cluster = copy.copy(state.cluster)
        added = {node.name: NodeState(node, START, START) for node in new_nodes}
        state.cluster.nodes = state.cluster.nodes | added
    with closing(Core(state, state.time_ms)) as core:
        yield Cycle(core, state.time_ms)


@contextmanager
def fitting_for(cycle: Cycle, workload: Workload) -> Iterator[Fitting]:
    """Another scheduler knows nothing of Wakeline's reservations."""
    managed = workload.members[0].fact.spec.managed
    with cycle.core.quota.as_seen_by(workload):
        yield Fitting(cycle, workload, None if managed else NOTHING_RESERVED)


def try_placing(fitting: Fitting) -> Placement:
    with fitting.core.transaction.trial():
        return finish(place(fitting))


def fewest_to_remove(
    fitting: Fitting, suspects: Iterable[PodState], enough: Callable[[], bool]
) -> list[PodState]:
    """Of these, in this order, some whose removal is enough and of which none can be spared."""
    transaction, steps = fitting.core.transaction, []
    with transaction.trial():
        others = (pod for pod in suspects if may_be_asked_to_go(fitting, pod))
        for pod in islice(others, _MOST_REMOVED):
            transaction.remove([pod.fact.uid])
            steps.append(Step((pod,)))
            if enough():
                return [step.pods[0] for step in spare_needless(transaction, steps, enough)]
    return []


def may_be_asked_to_go(fitting: Fitting, pod: PodState) -> bool:
    """Not one of its own gang, which may then be short of one more, or within a guarantee."""
    id = gang_id_of(fitting.workload.members[0].fact)
    is_own = bool(id) and gang_id_of(pod.fact) == id and not pod.fact.terminating
    # A hold of its own queue yields only while borrowers stand in it, and would get their room.
    leaf = fitting.core.quota.account_of(fitting.workload.members[0].fact).leaf
    holds = (e for e in fitting.blocking.yielding if e.account and e.account.leaf is leaf)
    is_held = any(room.node == pod.node for hold in holds for room in hold.rooms)
    return not (is_own or is_held or is_guaranteed(fitting, pod.fact))


def residents(fitting: Fitting, node: str) -> list[PodState]:
    usage, gone = fitting.cycle.state.cluster.usage.get(node), fitting.core.transaction.removed
    return [pod for uid, pod in usage.pods.items() if uid not in gone] if usage else []


def distance(fitting: Fitting, pod: Pod, node: str) -> float:
    """How much of what the pod asks for is missing there, as a sum of shares."""
    return sum(n / pod.spec.requests[name] for name, n in fitting.shortfall(pod, node).items())


def twin_of(node: Node, number: int) -> Node:
    # A name that no real node can have, and that sorts after them all.
    name = f"~new node {number}"
    return replace(node, uid=name, name=name, labels=node.labels | {HOSTNAME: name})
