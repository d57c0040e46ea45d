"""Which eviction orders name which pods, so that a change to a pod looks at few orders."""

from collections.abc import Iterable

from wakeline.events.facts.pods import Pod
from wakeline.projections.evictions import Order, leavers_of
from wakeline.projections.state import State
from wakeline.services.common.scheduling.groups import add_to_group, remove_from_group
from wakeline.services.common.scheduling.topics import VICTIMS, Topic

ORDER_TIMEOUT_MS = 900_000
# How long after its grace period a pod counts as stuck. An order is more patient with its own
# victims, or finalizers that hang would have it evict on one node after another.
_STUCK_AFTER_MS = 10_000
_VICTIM_STUCK_AFTER_MS = 60_000


class OrderIndex:
    def __init__(self, state: State) -> None:
        self._state = state
        self._revision = -1
        self._known: dict[str, Order] = {}
        self._naming: dict[str, dict[str, None]] = {}
        # By their preemptor's UID: the orders that may be over, and when time could end each.
        self.unchecked: dict[str, None] = {}
        self.deadlines_ms: dict[str, int] = {}
        self.catch_up((), {})

    def catch_up(
        self, pods: Iterable[str], topics: dict[Topic, None]
    ) -> tuple[list[str], list[str]]:
        """Returns whom orders have begun or ceased to name, and the orders that are concerned."""
        orders, named = self._state.evictions.orders, []
        concerned: dict[str, None] = {}
        if self._revision != self._state.evictions.revision:
            self._revision = self._state.evictions.revision
            for ours, theirs, begun in ((self._known, orders, False), (orders, self._known, True)):
                for id in [id for id, order in ours.items() if theirs.get(id) is not order]:
                    concerned[id] = None
                    named += [id, *self._file(id, ours[id], begun=begun)]
            self._known = orders.copy()
        if self._naming:
            for uid in (*pods, *named):
                concerned.update(self._naming.get(uid, {}))
        for id in concerned:
            self.deadlines_ms.pop(id, None)
            if order := orders.get(id):
                self.unchecked[id] = None
                if is_cleared(self._state, order) or self._state.evictions.broken_gangs(order):
                    topics[VICTIMS, id] = None
        return named, list(concerned)

    def _file(self, id: str, order: Order, *, begun: bool) -> list[str]:
        uids = [*order.event.waiting, *leavers_of(order.event)]
        for uid in uids:
            if begun:
                add_to_group(self._naming, uid, id, None)
            else:
                remove_from_group(self._naming, uid, id)
        return uids


def stuck_from_ms(pod: Pod) -> int:
    """It is 0 unless the end of its grace period is known."""
    return pod.grace_ends_ms and pod.grace_ends_ms + _STUCK_AFTER_MS


def is_stuck(pod: Pod, now_ms: int) -> bool:
    return 0 < stuck_from_ms(pod) <= now_ms


def stuck_at_ms(state: State, order: Order) -> int | None:
    """When the first of the pods that it waits for counts as stuck, if it is still there."""
    pods, event = state.cluster.pods, order.event
    slack_ms = {victim.uid: _VICTIM_STUCK_AFTER_MS for victim in event.victims}
    slack_ms |= dict.fromkeys(event.awaited, _STUCK_AFTER_MS)
    times_ms = (
        pod.fact.grace_ends_ms + ms
        for uid, ms in slack_ms.items()
        if (pod := pods.get(uid)) and pod.takes_room and pod.fact.grace_ends_ms
    )
    return min(times_ms, default=None)


def is_cleared(state: State, order: Order) -> bool:
    pods, leavers = state.cluster.pods, leavers_of(order.event)
    if any((pod := pods.get(uid)) and pod.takes_room for uid in leavers):
        return False
    return not state.devices.is_still_reserved_for(leavers)
