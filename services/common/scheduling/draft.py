"""One round in the making: the cluster as it would be after the decisions and trials so far."""

from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from wakeline.events.base import Event
from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.waits import Wait
from wakeline.events.position import START, Position, format_position
from wakeline.events.record import EventTooLarge, encode_event
from wakeline.projections.nodes import add_amounts, lacking, subtract_amounts
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.scheduling.fit.fitter import Choice, Fitter, NodePolicy
from wakeline.services.common.scheduling.fit.reasons import RESERVED
from wakeline.services.common.scheduling.kept_room import Barrier
from wakeline.services.common.scheduling.pause import Pause
from wakeline.services.common.scheduling.policy import Policy
from wakeline.services.common.scheduling.unsynced import BUDGETS, Unsynced

QUEUE_HELD = "QueueHeldForGang"


def fits_in_record(event: Event) -> bool:
    try:
        encode_event(event)
    except EventTooLarge:
        return False
    return True


class Draft:
    def __init__(
        self, state: State, fitter: Fitter, policy: Policy, now_ms: int, work: float
    ) -> None:
        self.state = state
        self.fitter = fitter
        self.policy = policy
        self.now_ms = now_ms
        self.unsynced = Unsynced(state)
        self.seen = format_position(state.position)
        self.events: list[Event] = []
        self.placed: list[str] = []
        self.work_left = work
        # Set by a decision that the rest of the round would have to know of.
        self.closed = False
        self._used: dict[str, Amounts] = {}
        self._blocked: dict[tuple[Barrier, Hashable], frozenset[str]] = {}

    @property
    def may_evict(self) -> bool:
        return self.state.writers.brake.stops == "none" and BUDGETS not in self.unsynced.syncs

    def conclude(self, event: Event) -> None:
        self.events.append(event)
        self.closed = True

    def used_on(self, node: str) -> Amounts:
        if node not in self._used:
            self._used[node] = dict(self.state.cluster.used_on(node))
        return self._used[node]

    def touched_nodes(self) -> list[str]:
        return list(self._used)

    def assume(self, pod: Pod, node: str) -> None:
        self.fitter.assume(pod, node)
        add_amounts(self.used_on(node), pod.spec.requests)

    def unassume(self, pod: Pod, node: str) -> None:
        self.fitter.unassume(pod)
        subtract_amounts(self.used_on(node), pod.spec.requests)
        self._blocked.clear()

    def hide(self, pod: PodState) -> None:
        self.fitter.hide(pod)
        subtract_amounts(self.used_on(pod.node), pod.fact.spec.requests)
        self._blocked.clear()

    def unhide(self, pod: PodState) -> None:
        self.fitter.unhide(pod)
        add_amounts(self.used_on(pod.node), pod.fact.spec.requests)

    def admit(self, pods: Sequence[Pod], barrier: Barrier) -> Pause | None:
        if wait := self.policy.admit(pods):
            return Pause(wait, self.policy.cause(pods[0]))
        for claim in barrier.claims:
            if claim.demand and (queue := self.policy.contested(pods, claim.demand)):
                message = f"the quota of queue {queue} is held back for {claim.owner}"
                wait = Wait(QUEUE_HELD, message, details={"queue": queue})
                return Pause(wait, claim.position)
        return None

    def shortfall(self, pod: Pod, node: str, barrier: Barrier) -> Amounts:
        """What must come free on a node that exists before the pod has room there."""
        allocatable = self.state.cluster.nodes[node].fact.allocatable
        used, kept = self.used_on(node), barrier.on_node.get(node, {})
        short = {
            resource: amount
            + used.get(resource, 0)
            + kept.get(resource, 0)
            - allocatable.get(resource, 0)
            for resource, amount in pod.spec.requests.items()
            if amount
        }
        return {resource: amount for resource, amount in short.items() if amount > 0}

    def fits(self, pod: Pod, node: str, barrier: Barrier) -> bool:
        if node not in self.state.cluster.nodes or self.shortfall(pod, node, barrier):
            return False
        return not self.fitter.why_not(pod, node)

    def choose(self, pod: Pod, barrier: Barrier, policy: NodePolicy | None = None) -> Choice | Wait:
        """The best node where the pod leaves all kept room alone."""
        self.work_left -= 1
        policy = policy or self.policy.node_policy(pod)
        if not barrier.on_node:
            return self.fitter.choose(pod, policy)
        # Claims are checked only once they are in the way, since most pods go elsewhere anyway.
        key = (barrier, tuple(pod.spec.requests.items()))
        while True:
            blocked = self._blocked.get(key, frozenset())
            choice = self.fitter.choose(pod, policy, blocked)
            if isinstance(choice, Wait):
                return _naming_claim(choice, barrier, blocked)
            if not self._is_blocked(pod, choice.node, barrier):
                return choice
            suspects = (choice.node,) if blocked else barrier.on_node
            found = [node for node in suspects if self._is_blocked(pod, node, barrier)]
            self._blocked[key] = blocked.union(found)

    def openings(self, node: str, since: Position) -> list[Position]:
        """What has made room on a node for a pod that has waited since then."""
        cluster = self.state.cluster
        changes = (cluster.freed_at.get(node, START), cluster.nodes[node].observed_at)
        return [position for position in changes if since and position > since]

    def _is_blocked(self, pod: Pod, node: str, barrier: Barrier) -> bool:
        kept, known = barrier.on_node.get(node), self.state.cluster.nodes.get(node)
        if kept is None or known is None:
            return False
        taken = dict(self.used_on(node))
        add_amounts(taken, kept)
        return bool(lacking(known.fact.allocatable, taken, pod.spec.requests))


def _naming_claim(wait: Wait, barrier: Barrier, blocked: frozenset[str]) -> Wait:
    for claim in barrier.claims if RESERVED in wait.nodes else ():
        if any(room.node in blocked for room in claim.rooms):
            return replace(wait, message=f"{wait.message} (room is kept for {claim.owner})")
    return wait
