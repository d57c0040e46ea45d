"""Tries changes on a past state with the scheduler's own rules. The state itself never changes."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from wakeline.events.base import Thing
from wakeline.events.facts.evictions import FOR_PRIORITY
from wakeline.events.facts.gangs import Room
from wakeline.events.facts.nodes import Amounts, Node
from wakeline.events.facts.pods import Pod, PodSpec
from wakeline.events.position import START
from wakeline.projections.gangs import HOLDING, STARTED
from wakeline.projections.nodes import NodeState, add_amounts
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.scheduling.expected import Conflicts, expected_pods
from wakeline.services.common.scheduling.fit.fitter import Fitter
from wakeline.services.common.scheduling.fit.needs import Needs
from wakeline.services.common.scheduling.policy import order_of
from wakeline.services.common.scheduling.roster import Roster, gang_id_of

HOSTNAME = "kubernetes.io/hostname"


class Trial:
    """Room that is kept for others stands on its node as a made-up pod, listed in `kept`."""

    def __init__(self, state: State, kept: Sequence[tuple[Thing, Room]]) -> None:
        self.state = state
        self.kept = kept
        self.fitter = Fitter(state)
        self._extra: dict[str, Amounts] = {}
        self._gone: set[str] = set()
        for number, (_, room) in enumerate(kept):
            requests = {name: each * room.count for name, each in room.requests.items()}
            self.assume(Pod(f"kept {number}", "", "", "", PodSpec(requests=requests)), room.node)

    def assume(self, pod: Pod, node: str) -> None:
        self.fitter.assume(pod, node)
        add_amounts(self._extra.setdefault(node, {}), pod.spec.requests)

    def remove(self, pod: PodState) -> None:
        self.fitter.hide(pod)
        self._gone.add(pod.fact.uid)
        freed = {name: -each for name, each in pod.fact.spec.requests.items()}
        add_amounts(self._extra.setdefault(pod.node, {}), freed)

    def supposes_on(self, node: str) -> bool:
        return node in self._extra

    def is_gone(self, pod: PodState) -> bool:
        return pod.fact.uid in self._gone

    def residents(self, node: str) -> list[PodState]:
        usage = self.state.cluster.usage.get(node)
        return [pod for uid, pod in usage.pods.items() if uid not in self._gone] if usage else []

    def free(self, node: str, resource: str) -> int:
        cluster = self.state.cluster
        taken = cluster.used_on(node).get(resource, 0)
        if node in self._extra:
            taken += self._extra[node].get(resource, 0)
        return cluster.nodes[node].fact.allocatable.get(resource, 0) - taken

    def shortfall(self, pod: Pod, node: str) -> Amounts:
        asked = pod.spec.requests.items()
        return {name: n for name, each in asked if each and (n := each - self.free(node, name)) > 0}

    def distance(self, pod: Pod, node: str) -> float:
        """How much of what the pod asks for is missing there, as a sum of shares."""
        return sum(n / pod.spec.requests[name] for name, n in self.shortfall(pod, node).items())


@contextmanager
def trial_for(state: State, pod: PodState, new_nodes: Sequence[Node] = ()) -> Iterator[Trial]:
    kept = list(_kept_from(state, pod))
    if new_nodes:
        state = copy.copy(state)
        state.cluster = copy.copy(state.cluster)
        added = {node.name: NodeState(node, START, START) for node in new_nodes}
        state.cluster.nodes = state.cluster.nodes | added
    trial = Trial(state, kept)
    try:
        yield trial
    finally:
        trial.fitter.close()


def twin_of(node: Node, number: int) -> Node:
    # A name that no real node can have, and that sorts after them all.
    name = f"~new node {number}"
    return replace(node, uid=name, name=name, labels=node.labels | {HOSTNAME: name})


def _kept_from(state: State, pod: PodState) -> Iterator[tuple[Thing, Room]]:
    fact = pod.fact
    if not fact.spec.managed:
        return
    conflicts, newcomer = Conflicts(state), (fact, Needs(fact.spec, fact.namespace))
    for each in expected_pods(state, state.cluster.pending.values()):
        if each.pod.uid != fact.uid:
            for room in (each.room, *conflicts.rooms(each, [newcomer])):
                yield each.pod.thing(), room
    own, roster = gang_id_of(fact), Roster(state)
    for id, record in state.gangs.by_id.items():
        gang = roster.get(id) if record.phase == HOLDING else None
        ahead = gang and gang.waiting and order_of(gang.waiting[0]) < order_of(pod)
        if id != own and (record.phase == STARTED or ahead):
            yield from ((record.gang, room) for room in record.rooms)
    for id, order in state.evictions.orders.items():
        event = order.event
        outranked = event.reason == FOR_PRIORITY and fact.spec.priority > event.priority
        if id not in (own, fact.uid) and not outranked:
            yield from ((event.on_behalf_of, room) for room in event.rooms)
