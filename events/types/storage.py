"""Facts about claims, volumes, storage classes and CSI drivers."""

from wakeline.events.base import OBSERVERS, Event, Thing
from wakeline.events.facts.storage import (
    AttachLimits,
    StorageCapacity,
    StorageClass,
    StorageDriver,
    Volume,
    VolumeClaim,
)


class VolumeClaimObserved(Event, frozen=True, tag="volume_claim.observed"):
    """A PersistentVolumeClaim appeared or changed."""

    writers = OBSERVERS

    claim: VolumeClaim

    def about(self) -> tuple[Thing, ...]:
        return (self.claim.thing(),)

    def describe(self) -> str:
        claim = self.claim
        mark = f"bound to {claim.volume}" if claim.bound else "unbound"
        return f"{claim.thing()} was seen, {mark}"


class VolumeObserved(Event, frozen=True, tag="volume.observed"):
    """A PersistentVolume appeared or changed."""

    writers = OBSERVERS

    volume: Volume

    def about(self) -> tuple[Thing, ...]:
        return (self.volume.thing(),)

    def describe(self) -> str:
        claim = self.volume.claim
        mark = f"claimed by {claim.namespace}/{claim.name}" if claim else "unclaimed"
        return f"{self.volume.thing()} was seen, {mark}"


class StorageClassObserved(Event, frozen=True, tag="storage_class.observed"):
    """A StorageClass appeared or changed."""

    writers = OBSERVERS

    storage_class: StorageClass

    def about(self) -> tuple[Thing, ...]:
        return (self.storage_class.thing(),)

    def describe(self) -> str:
        return f"{self.storage_class.thing()} was seen"


class AttachLimitsObserved(Event, frozen=True, tag="attach_limits.observed"):
    """A CSINode appeared, or its attach limits changed."""

    writers = OBSERVERS

    limits: AttachLimits

    def about(self) -> tuple[Thing, ...]:
        return (self.limits.thing(),)

    def describe(self) -> str:
        return f"{self.limits.thing()} was seen"


class StorageDriverObserved(Event, frozen=True, tag="storage_driver.observed"):
    """A CSIDriver appeared or changed."""

    writers = OBSERVERS

    driver: StorageDriver

    def about(self) -> tuple[Thing, ...]:
        return (self.driver.thing(),)

    def describe(self) -> str:
        return f"{self.driver.thing()} was seen"


class StorageCapacityObserved(Event, frozen=True, tag="storage_capacity.observed"):
    """A CSIStorageCapacity appeared or changed."""

    writers = OBSERVERS

    capacity: StorageCapacity

    def about(self) -> tuple[Thing, ...]:
        return (self.capacity.thing(),)

    def describe(self) -> str:
        return f"{self.capacity.thing()} was seen"


class StorageRemoved(Event, frozen=True, tag="storage.removed"):
    """A storage object of any of these kinds has gone."""

    writers = OBSERVERS

    thing: Thing

    def about(self) -> tuple[Thing, ...]:
        return (self.thing,)

    def describe(self) -> str:
        return f"{self.thing} has gone"
