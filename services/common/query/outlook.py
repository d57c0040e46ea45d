"""What `status` leads with: what is wrong now, and how full the cluster is."""

from msgspec import Struct

from wakeline.events.base import Thing
from wakeline.events.facts.nodes import Amounts
from wakeline.projections.nodes import add_amounts
from wakeline.projections.state import State
from wakeline.services.common.query.device_counts import devices_on
from wakeline.services.common.query.incidents.listing import wrong_now
from wakeline.services.common.scheduling.gangs.gang import total_charged


class Wrong(Struct, frozen=True):
    """An incident without its times, which only the log's history tells."""

    kind: str
    summary: str
    cause: Thing
    ask: Thing | None


class Capacity(Struct, frozen=True):
    """Of the nodes that take new pods. `waiting` is what the pods with no node request."""

    allocatable: Amounts
    used: Amounts
    waiting: Amounts
    not_ready: int
    cordoned: int


class Outlook(Struct, frozen=True):
    wrong: list[Wrong]
    capacity: Capacity
    knows_failures: bool


def outlook_of(state: State, now_ms: int = 0) -> Outlook:
    allocatable: Amounts = {}
    used: Amounts = {}
    nodes = state.cluster.nodes_by_uid.values()
    for node in nodes:
        if node.ready and not node.unschedulable:
            add_amounts(allocatable, node.allocatable)
            add_amounts(used, state.cluster.used_on(node.name))
    devices, taken = devices_on(state, [n.name for n in nodes if n.ready and not n.unschedulable])
    allocatable |= devices
    used |= taken
    waiting = total_charged(pod.fact for pod in state.cluster.pending.values())
    not_ready = sum(not node.ready for node in nodes)
    cordoned = sum(node.ready and node.unschedulable for node in nodes)
    return Outlook(
        [Wrong(e.kind, e.summary, e.cause, e.ask) for e in wrong_now(state, now_ms)],
        Capacity(dict(sorted(allocatable.items())), used, waiting, not_ready, cordoned),
        knows_failures=bool(state.writers.unread),
    )
