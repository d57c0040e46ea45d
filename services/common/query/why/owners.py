"""What a pod's owner did as the pod went: a scale-down, a rollout, or a Job that gave up."""

from itertools import pairwise

from wakeline.events.base import Thing
from wakeline.events.facts.health import Workload
from wakeline.events.types.health import WorkloadObserved
from wakeline.projections.fold import Step
from wakeline.services.common.query.why.case import LAST_STEPS, Case, events_in

# A controller deletes its pods first, and writes its status after. That is then logged paced.
_LEAD_MS, _LAG_MS = 10_000, 15_000


def sightings(steps: list[Step], thing: Thing) -> list[tuple[Step, Workload]]:
    """Of this workload itself. Its events also have those of the workloads that it owns."""
    seen = events_in(steps, WorkloadObserved)
    return [(step, event.workload) for step, event in seen if event.workload.uid == thing.uid]


async def owners_doing(case: Case, owner: Thing, top: Thing, end: Step) -> str:
    positions = await case.indexed.positions_by_uid(owner, case.at)
    near = [p for p in positions if p < end.position][-LAST_STEPS:]
    near += [p for p in positions if p > end.position][:LAST_STEPS]
    seen = sightings(await case.indexed.steps_at(near), owner)
    for (_, old), (step, new) in pairwise(seen):
        is_near = -_LAG_MS <= end.time_ms - step.time_ms <= _LEAD_MS
        if is_near and (cause := await _change(case, old, new, top)):
            case.cite(step)
            return cause
    # These go one pod at a time, so they may have begun long before.
    for step, last in [each for each in seen if each[0].position < end.position][-1:]:
        shrinks, rolls = last.current > last.desired, last.updated < last.current
        if last.kind in ("StatefulSet", "DaemonSet") and (shrinks or rolls):
            case.cite(step)
            return f"{owner} was {'scaling down' if shrinks else 'rolling out a change'}"
    return ""


async def _change(case: Case, old: Workload, new: Workload, top: Thing) -> str:
    if new.kind == "Job":
        if new.failure and not old.failure:
            return f"{new.thing()} failed ({new.failure.reason}), and stopped its pods"
        return f"{new.thing()} was suspended" if new.suspended and not old.suspended else ""
    if new.desired < old.desired:
        sets = (await case.state()).health.owned_by(new.owner.uid) if new.owner else []
        later = [each for each in sets if _revision(each) > _revision(new)]
        if later:
            return f"{top} was rolling out revision {min(map(_revision, later))}"
        return f"{top} was scaled down from {old.desired:,} to {new.desired:,}"
    if new.kind != "ReplicaSet" and new.revision != old.revision:
        return f"{top} was rolling out a change"
    return ""


def _revision(workload: Workload) -> int:
    text = workload.revision
    return int(text) if text.isdecimal() and len(text) < 19 else 0
