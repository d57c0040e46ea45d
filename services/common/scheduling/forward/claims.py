"""What the shim and Kubernetes do to resource claims as pods come and go, as events to fold."""

from msgspec.structs import replace

from wakeline.events.base import Event
from wakeline.events.facts.devices import ClaimUse, DeviceClaim
from wakeline.events.facts.pods import Pod
from wakeline.events.types.devices import DeviceClaimObserved
from wakeline.projections.devices import Devices


def reserved(devices: Devices, pod: Pod) -> list[Event]:
    return [
        DeviceClaimObserved(
            replace(
                claim,
                allocation=devices.allocation_of(claim),
                reserved_for=tuple(dict.fromkeys((*claim.reserved_for, pod.uid))),
            )
        )
        for claim in devices.claims_of(pod)
    ]


def released(devices: Devices, pod: Pod) -> list[Event]:
    events: list[Event] = []
    for claim in (each for each in devices.claims_of(pod) if pod.uid in each.reserved_for):
        left = tuple(uid for uid in claim.reserved_for if uid != pod.uid)
        events.append(
            DeviceClaimObserved(replace(claim, reserved_for=left) if left else unallocated(claim))
        )
    return events


def drained(devices: Devices) -> list[Event]:
    """Kubernetes is about to free the claims of pods that have ended."""
    claims = sorted(devices.draining_claims(), key=lambda claim: claim.uid)
    return [DeviceClaimObserved(unallocated(claim)) for claim in claims]


def with_new_claims(devices: Devices, pod: Pod) -> tuple[Pod, list[Event]]:
    """A replacement gets claims of its own, like those that were made for the pod it replaces."""
    uses, events = [], list[Event]()
    for number, use in enumerate(pod.device_claims):
        claim = devices.claims.named(pod.namespace, use.name)
        if claim and use.templated:
            name = f"{pod.uid} {number}"
            events.append(
                DeviceClaimObserved(
                    replace(unallocated(claim), uid=name, name=name, owner_uid=pod.uid)
                )
            )
            uses.append(ClaimUse(name, templated=True))
        else:
            uses.append(use)
    return replace(pod.as_observed(), device_claims=tuple(uses)), events


def unallocated(claim: DeviceClaim) -> DeviceClaim:
    return replace(claim, allocation=None, announced=None, reserved_for=(), terminating=False)
