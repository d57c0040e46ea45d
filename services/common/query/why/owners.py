"""What a pod's owner did as the pod went: a scale-down, a rollout, or a Job that gave up."""

from itertools import pairwise

from wakeline.events.base import Thing
from wakeline.events.facts.health import Workload
from wakeline.events.types.health import WorkloadObserved
from wakeline.projections.fold import Step
from wakeline.services.common.query.why.case import LAST_STEPS, Case, events_in

# A workload is logged apart from its pods, so its change may come a little before or after.
_NEAR_MS = 10_000
_REORDERED_MS = 2000


def sightings(steps: list[Step], thing: Thing) -> list[tuple[Step, Workload]]:
    """Of this workload itself. Its events also have those of the workloads that it owns."""
    seen = events_in(steps, WorkloadObserved)
    return [(step, event.workload) for step, event in seen if event.workload.uid == thing.uid]


async def owners_doing(case: Case, owner: Thing, top: Thing, end: Step) -> str:
    positions = await case.indexed.positions_by_uid(owner, case.at)
    near = [p for p in positions if p < end.position][-LAST_STEPS:]
    near += [p for p in positions if p > end.position][:LAST_STEPS]
    seen = sightings(await case.indexed.steps_at(near), owner)
    settled = [
        s.position for s, w in seen if _is_settled(w) and s.time_ms < end.time_ms - _REORDERED_MS
    ]
    changes = sorted(pairwise(seen), key=lambda pair: abs(end.time_ms - pair[1][0].time_ms))
    for (_, old), (step, new) in changes:
        lead_ms = end.time_ms - step.time_ms
        # These take one pod at a time, for as long as that needs.
        slow = new.kind in ("StatefulSet", "DaemonSet")
        is_near = lead_ms >= -_NEAR_MS and (slow or lead_ms <= _NEAR_MS)
        is_over = any(position >= step.position for position in settled)
        if is_near and not is_over and (cause := await _change(case, old, new, top)):
            case.cite(step)
            return cause
    return ""


def _is_settled(workload: Workload) -> bool:
    """Whether it has no more pods to delete."""
    if workload.kind == "Job":
        return not workload.current
    current = workload.kind == "ReplicaSet" or workload.updated >= workload.desired
    seen = workload.observed_generation >= workload.generation
    return seen and current and workload.current <= workload.desired


async def _change(case: Case, old: Workload, new: Workload, top: Thing) -> str:
    if new.kind == "Job":
        if new.failure and not old.failure:
            return f"{new.thing()} failed ({new.failure.reason}), and stopped its pods"
        return f"{new.thing()} was suspended" if new.suspended and not old.suspended else ""
    ordinal = case.thing.name.rpartition("-")[2]
    stays = new.kind == "StatefulSet" and _number(ordinal) < new.desired
    if new.desired < old.desired and not stays:
        sets = (await case.state()).health.owned_by(new.owner.uid) if new.owner else []
        later = [each for each in sets if _number(each.revision) > _number(new.revision)]
        if later:
            return f"{top} was rolling out revision {min(_number(each.revision) for each in later)}"
        return f"{top} was scaled down from {old.desired:,} to {new.desired:,}"
    if new.kind != "ReplicaSet" and old.revision not in ("", new.revision):
        return f"{top} was rolling out a change"
    return ""


def _number(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 19 else 0
