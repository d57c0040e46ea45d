"""What the planner asks of queues, and the answers when there is one unlimited queue."""

import heapq
from collections.abc import Hashable, Sequence
from typing import Protocol

from wakeline.events.facts.pods import Pod
from wakeline.events.facts.waits import Wait
from wakeline.events.position import START, Position
from wakeline.projections.pods import PodState
from wakeline.services.common.scheduling.fit.fitter import SPREAD, NodePolicy

# Lower goes first: the negated priority, the time of creation, the position seen at, the UID.
Order = tuple[int, int, Position, str]


def order_of(pod: PodState) -> Order:
    return (-pod.fact.spec.priority, pod.fact.created_ms, pod.observed_at, pod.fact.uid)


class Contender(Protocol):
    """A line of like pods, or a gang. `head` is the pod that would go next."""

    @property
    def head(self) -> Pod: ...
    @property
    def order(self) -> Order: ...


class Turns:
    """Who goes next in one round. A contender that still has pods is pushed again."""

    def __init__(self) -> None:
        self._heap: list[tuple[Order, Contender]] = []

    def push(self, contender: Contender) -> None:
        heapq.heappush(self._heap, (contender.order, contender))

    def pop(self) -> Contender | None:
        return heapq.heappop(self._heap)[1] if self._heap else None


class Policy:
    """Plain priority order with no limits. Answers depend on the fold and assumptions alone."""

    # Moves whenever any `stamp` may have.
    revision = 0
    # Moves whenever any `lane_of` may have, which makes the planner sort all waiting pods again.
    layout = 0

    def close(self) -> None:
        """Stop following the fold."""

    def refresh(self) -> None:
        """Catch up with the fold, and drop what was assumed or hidden."""

    def lane_of(self, pod: Pod) -> Hashable:
        """Pods with equal lanes and equal requests get the same answers, and keep their order."""
        return None

    def queue_of(self, pod: Pod) -> str:
        return ""

    def node_policy(self, pod: Pod) -> NodePolicy:
        return SPREAD

    def turns(self) -> Turns:
        return Turns()

    def admit(self, pods: Sequence[Pod]) -> Wait | None:
        """Why these pods may not take their room together, if so."""
        return None

    def account_key(self, pod: Pod) -> Hashable:
        """Pods with equal keys count toward the same limits."""
        return None

    def admit_beside(self, pod: Pod, payer: Pod) -> Wait | None:
        """Like `admit`, but it leaves out the limits that bind `payer` too."""
        return None

    def contested(self, pods: Sequence[Pod], demand: Pod) -> str:
        """The queue, if any, where these pods would take quota that `demand` needs."""
        return ""

    def headroom(self, pod: Pod, wait: Wait) -> int:
        """How much is left of the resource that `admit` found full for this pod."""
        return 0

    def circumstances(self, pod: Pod) -> Hashable:
        """All but `headroom` that can lift a refusal under its account, or let a pod reclaim."""
        return None

    def holders(self, wait: Wait) -> list[str]:
        """The UIDs of the pods that use what a refusal of `admit` found full."""
        return []

    def stamp(self, pod: Pod) -> Hashable:
        """Changes when `admit`, `may_reclaim` or `may_evict` could answer otherwise for it."""
        return None

    def cause(self, pod: Pod) -> Position:
        """The event behind the rules that apply to it."""
        return START

    def assume(self, pod: Pod) -> None:
        """Count a pod until the next refresh. A made-up one stands for a gang's reserved room."""

    def hide(self, pod: PodState) -> None:
        """Count a pod that takes room as gone, until `unhide` or the next refresh."""

    def unhide(self, pod: PodState) -> None:
        """Undo `hide`."""

    def preemption_delay_ms(self, pod: Pod) -> int:
        """How long after its creation a pod may first evict others."""
        return 0

    def may_reclaim(self, pods: Sequence[Pod]) -> bool:
        """Whether these pods may evict others to reach their queue's guarantee."""
        return False

    def may_evict(self, victim: Pod, pod: Pod, *, reclaiming: bool) -> bool:
        """Whether queues let `victim` go for `pod`, on top of those that are hidden.

        The planner has checked priorities: the victim's is lower, or no higher if `reclaiming`.
        """
        return True
