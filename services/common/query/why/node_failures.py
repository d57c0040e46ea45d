"""When a node was not ready, read from its own events, so that a failure outlasts its end."""

from dataclasses import dataclass

from msgspec.structs import replace

from wakeline.events.base import Thing
from wakeline.events.facts.health import StatusCondition
from wakeline.events.facts.nodes import Node
from wakeline.events.position import Position
from wakeline.events.types.cluster import NodeObserved, NodeRemoved
from wakeline.events.types.health import NodeHealthChanged
from wakeline.events.words import listed, with_aside
from wakeline.projections.fold import Step
from wakeline.services.common.query.why.case import LAST_STEPS, Case, events_in
from wakeline.services.common.runtime.moments import timestamp

# Several times the pods that a node can hold.
_MOST_ON_NODE = 1000
# A kubelet looks at its conditions every 10 s.
_REPORTED_MS = 15_000


@dataclass
class Failure:
    """`told` is the event that gave the `condition`. A new node is not ready at first, either."""

    began: Step
    since_ms: int
    was_ready: bool
    ended: Step | None = None
    told: Step | None = None
    condition: StatusCondition | None = None

    def __str__(self) -> str:
        text, ready = f"went NotReady at {timestamp(self.since_ms)}", self.condition
        if ready and ready.status == "Unknown":
            return with_aside(f"{text}, when its kubelet had stopped reporting", ready.reason)
        return with_aside(text, str(ready) if ready else "")


async def own_steps(case: Case, node: Thing) -> list[Step]:
    """The node's own events, without those of its pods."""
    uids = [node.uid] if node.uid else (await case.indexed.uids_of(node, case.at))[-2:]
    positions: list[Position] = []
    for uid in uids:
        own = await case.indexed.positions_by_uid(replace(node, uid=uid), case.at)
        positions += own[:1] + own[-LAST_STEPS:]
    return [step for step in await case.indexed.steps_at(positions) if not step.ignored]


async def steps_on(case: Case, node: str, since: Position, until: Position) -> list[Step]:
    """The events of the node and of its pods between two positions: the newest, if many."""
    positions = await case.indexed.positions_of(Thing("node", "", node), min(until, case.at))
    return await case.indexed.steps_at([p for p in positions if p >= since][-_MOST_ON_NODE:])


def failures_in(steps: list[Step]) -> list[Failure]:
    """Oldest first."""
    found: list[Failure] = []
    was_ready = False
    for step, seen in events_in(steps, NodeObserved):
        if not seen.node.ready and (was_ready or not found):
            found.append(Failure(step, seen.node.ready_ms or step.time_ms, was_ready))
        elif seen.node.ready and found and not was_ready:
            found[-1].ended = step
        was_ready = seen.node.ready
    # The condition is logged apart, a moment before or after.
    for step, changed in events_in(steps, NodeHealthChanged):
        ready = next((each for each in changed.health.conditions if each.type == "Ready"), None)
        failure = next((f for f in found if not f.ended or f.ended.position > step.position), None)
        if ready and failure:
            failure.told, failure.condition = step, ready
    return found


def failure_at(steps: list[Step], moment: Step) -> Failure | None:
    """The one under way then. A sync may log a failure after the evictions that it led to."""
    for failure in reversed(failures_in(steps)):
        if failure.began.position < moment.position or failure.since_ms < moment.time_ms:
            return None if failure.ended and failure.ended.position < moment.position else failure
    return None


def pressure_at(steps: list[Step], moment: Step) -> tuple[Step, str] | None:
    """What the node was short of then. The kubelet may evict before it reports that."""
    changes = events_in(steps, NodeHealthChanged)
    before = [each for each in changes if each[0].position < moment.position]
    soon = [e for e in changes[len(before) :] if e[0].time_ms - moment.time_ms <= _REPORTED_MS]
    for step, changed in before[-1:] + soon:
        if types := [c.type for c in changed.health.conditions if c.type.endswith("Pressure")]:
            return step, listed(types)
    return None


def node_at(steps: list[Step], moment: Step) -> Node | None:
    node = None
    for step in steps:
        if step.position < moment.position and isinstance(step.event, NodeObserved | NodeRemoved):
            node = step.event.node if isinstance(step.event, NodeObserved) else None
    return node
