"""Finds a workload's pods, and their failures, even when they have gone."""

from collections.abc import Sequence

from wakeline.events.base import Thing
from wakeline.events.facts.health import Workload
from wakeline.events.position import Position
from wakeline.events.types.cluster import PodObserved, PodStatusChanged
from wakeline.events.types.evictions import PodDisrupted
from wakeline.events.types.health import PodHealthChanged, WarningObserved, WorkloadObserved
from wakeline.projections.fold import Step
from wakeline.services.common.query.indexed import IndexedLog

# Kubernetes cuts a name to this length before it adds a random ending.
_LONGEST_PREFIX = 52
_MOST_PODS = 20
_MOST_READ = 60
_MOST_OF_EACH = 5


async def pods_named_for(
    indexed: IndexedLog, top: Thing, owners: Sequence[Workload], until: Position
) -> list[Thing]:
    """Those named as the pods of these owners are, the last to be mentioned first."""
    named = await indexed.named_like("pod", top.namespace, f"{top.name}-"[:_LONGEST_PREFIX], until)
    starts = tuple(f"{each.name}-"[:_LONGEST_PREFIX] for each in owners)
    return [each for each in named if each.name.startswith(starts)]


async def pod_failures(
    indexed: IndexedLog, top: Thing, life: Sequence[Position], until: Position
) -> list[Step]:
    """The last failures and recoveries of a workload's pods. `life` has its own events."""
    seen = (step.event for step in await indexed.steps_at(life[-_MOST_READ:]))
    owners = {e.workload.uid: e.workload for e in seen if isinstance(e, WorkloadObserved)}
    found: list[Step] = []
    for pod in (await pods_named_for(indexed, top, list(owners.values()), until))[:_MOST_PODS]:
        own = await indexed.positions_by_uid(pod, until)
        steps = [s for s in await indexed.steps_at(own[:3] + own[-_MOST_READ:]) if not s.ignored]
        facts = (step.event.pod for step in steps if isinstance(step.event, PodObserved))
        if any(fact.owner and fact.owner.uid in owners for fact in facts):
            found += [step for step in steps if _is_failure(step)][-_MOST_OF_EACH:]
    return found


def _is_failure(step: Step) -> bool:
    event = step.event
    if isinstance(event, PodStatusChanged):
        return event.phase == "Failed" and not event.terminating
    if isinstance(event, WarningObserved):
        # Those with no more than a reason, such as BackOff, repeat what the pod's health says.
        return bool(event.warning.diagnosis or event.warning.message)
    return isinstance(event, PodHealthChanged | PodDisrupted)
