"""The lesser forms of a workload, for when its queue has no room for the most that it takes."""

import copy

from msgspec.structs import replace

from wakeline.services.common.scheduling.fitting import Fitting
from wakeline.services.common.scheduling.nodes.pod_info import one_of_each_spec
from wakeline.services.common.scheduling.reasons import QUOTA_TOO_SMALL, Unschedulable
from wakeline.services.common.scheduling.topics import RELEASED, RESERVATIONS, Topic

_MOST_FORMS = 16


def within_quota(
    fitting: Fitting, refusal: Unschedulable | None
) -> tuple[Fitting, Unschedulable | None, tuple[Topic, ...]]:
    """The first form that the queues admit, or else the least with its refusal.

    The topics say when a greater form may be admitted.
    """
    if refusal is None:
        return fitting, None, ()
    topics: list[Topic] = []
    best = fitting, refusal
    for _ in range(_MOST_FORMS):
        limit = refusal.limit
        resource = limit.resource if limit else refusal.wait.details.get("resource", "")
        if (lesser := _lessened(fitting, resource)) is None:
            break
        if limit:
            topics += [(RELEASED, limit.meter.key), *([RESERVATIONS] if limit.holder else [])]
        fitting, found = lesser, lesser.admit(lesser.workload.pods)
        if _could_be_met(fitting):
            if found is None:
                return fitting, None, tuple(topics)
            if found.wait.code != QUOTA_TOO_SMALL or best[1].wait.code == QUOTA_TOO_SMALL:
                best = fitting, found
        if found is None:
            break
        refusal = found
    return *best, tuple(topics)


def naming_quota(no_room: Unschedulable, over_quota: Unschedulable | None) -> Unschedulable:
    """If only a lesser form was tried, free devices may be what the queue has no room for."""
    if over_quota:
        message = f"{no_room.wait.message}. For other devices, {over_quota.wait.message}"
        no_room.wait = replace(no_room.wait, message=message)
    return no_room


def _lessened(fitting: Fitting, resource: str) -> Fitting | None:
    pods, needed = (*fitting.workload.pods, *fitting.workload.spares), len(fitting.workload.pods)
    for constraint in fitting.placer.lessening:
        if lesser := constraint.lessened(pods, resource):
            workload = copy.copy(fitting.workload)
            workload.pods, workload.spares = lesser[:needed], lesser[needed:]
            return Fitting(fitting.cycle, workload)
    return None


def _could_be_met(fitting: Fitting) -> bool:
    """If no node has what this form asks for, the quota is still what it waits for."""
    pods = one_of_each_spec(fitting.workload.pods).values()
    return all(each.could_be_met(pod) for pod in pods for each in fitting.placer.applying_to(pod))
