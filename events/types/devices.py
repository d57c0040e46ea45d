"""Facts about device classes, slices and claims, and the scheduler's choice of devices."""

from wakeline.events.base import OBSERVERS, SCHEDULER, Event, Thing
from wakeline.events.facts.devices import (
    DeviceClaim,
    DeviceClass,
    DeviceSlice,
    DeviceTaintRule,
    Grant,
)
from wakeline.events.types.cluster import PodNodeEvent
from wakeline.events.words import counted, listed


class DeviceClassObserved(Event, frozen=True, tag="info.device_class_observed"):
    """A DeviceClass appeared or changed."""

    writers = OBSERVERS

    device_class: DeviceClass

    def about(self) -> tuple[Thing, ...]:
        return (self.device_class.thing(),)

    def describe(self) -> str:
        return f"{self.device_class.thing()} was seen"


class DeviceSliceObserved(Event, frozen=True, tag="info.device_slice_observed"):
    """A ResourceSlice appeared or changed."""

    writers = OBSERVERS

    slice: DeviceSlice

    def about(self) -> tuple[Thing, ...]:
        own, node = self.slice.thing(), self.slice.node
        return (own, Thing("node", "", node)) if node else (own,)

    def describe(self) -> str:
        return f"{self.slice.thing()} was seen, with {counted(len(self.slice.devices), 'device')}"


class DeviceTaintRuleObserved(Event, frozen=True, tag="info.device_taint_rule_observed"):
    """A DeviceTaintRule appeared or changed."""

    writers = OBSERVERS

    rule: DeviceTaintRule

    def about(self) -> tuple[Thing, ...]:
        return (self.rule.thing(),)

    def describe(self) -> str:
        return f"{self.rule.thing()} was seen"


class DeviceClaimObserved(Event, frozen=True, tag="info.device_claim_observed"):
    """A ResourceClaim appeared or changed."""

    writers = OBSERVERS

    claim: DeviceClaim

    def about(self) -> tuple[Thing, ...]:
        return (self.claim.thing(),)

    def describe(self) -> str:
        claim = self.claim
        if claim.allocation is None:
            mark = "about to be allocated" if claim.announced else "unallocated"
        else:
            mark = f"with {listed(list(map(str, claim.allocation.devices))) or 'no devices'}"
        if claim.reserved_for:
            mark += f", reserved for {counted(len(claim.reserved_for), 'pod')}"
        return f"{claim.thing()} was seen, {mark}"


class DeviceObjectRemoved(Event, frozen=True, tag="info.device_object_removed"):
    """A DeviceClass, ResourceSlice, DeviceTaintRule or ResourceClaim has gone."""

    writers = OBSERVERS

    thing: Thing

    def about(self) -> tuple[Thing, ...]:
        return (self.thing,)

    def describe(self) -> str:
        return f"{self.thing} has gone"


class DevicesGranted(PodNodeEvent, frozen=True, tag="info.devices_granted"):
    """It follows a pod's placement. These devices are taken until that is bound or revoked."""

    writers = frozenset({SCHEDULER})

    grants: tuple[Grant, ...]

    def describe(self) -> str:
        devices = [str(device) for each in self.grants for device in each.allocation.devices]
        return f"{self.thing()} was given {listed(devices) or 'no devices'} on {self.node}"
