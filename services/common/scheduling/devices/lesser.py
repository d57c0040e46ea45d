"""The lesser forms of a workload's claims, for when its queue has no room for the most they take.

A claim gives up its largest `firstAvailable` alternatives first, and the devices that another
class's quota covers.
"""

import copy
from collections.abc import Iterator

from msgspec.structs import replace

from wakeline.events.facts.devices import is_class_resource
from wakeline.events.facts.pods import Pod, PodSpec
from wakeline.services.common.scheduling.constraints.device_claims import DeviceClaims
from wakeline.services.common.scheduling.fitting import Fitting
from wakeline.services.common.scheduling.reasons import QUOTA_TOO_SMALL, Unschedulable
from wakeline.services.common.scheduling.topics import RELEASED, RESERVATIONS, Topic

# A request has at most eight alternatives.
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
        if not is_class_resource(resource) or (lesser := _lessened(fitting, resource)) is None:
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
    workload, devices = copy.copy(fitting.workload), fitting.cycle.state.devices
    pods = (*workload.pods, *workload.spares)
    fitting.core.work.spent += len(pods) / 2
    largest = max((devices.most_to_spare(pod, resource) for pod in pods), default=0)
    if not largest:
        return None
    specs: dict[int, PodSpec] = {}

    def lessened(pod: Pod) -> Pod:
        if pod.spec.devices is None or not devices.is_known(pod):
            return pod
        if id(pod.spec) not in specs:
            needs = devices.needs_of(pod, pod.spec.devices.caps | {resource: largest - 1})
            specs[id(pod.spec)] = replace(pod.spec, devices=needs)
        return replace(pod, spec=specs[id(pod.spec)])

    workload.pods = list(map(lessened, workload.pods))
    workload.spares = list(map(lessened, workload.spares))
    return Fitting(fitting.cycle, workload)


def _could_be_met(fitting: Fitting) -> bool:
    """If no node has such devices, the quota is still what it waits for."""
    return all(each.could_be_met(pod) for each, pod in _claimants(fitting))


def _claimants(fitting: Fitting) -> Iterator[tuple[DeviceClaims, Pod]]:
    for pod in {id(pod.spec): pod for pod in fitting.workload.pods}.values():
        yield from ((c, pod) for c in fitting.placer.applying_to(pod) if type(c) is DeviceClaims)
