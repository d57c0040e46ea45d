"""Facts about claims, volumes, storage classes and CSI drivers."""

from wakeline.events.base import OBSERVERS, ClusterObject, Event, NamespacedObject, Thing
from wakeline.events.facts.storage import (
    AttachLimits,
    StorageCapacity,
    StorageClass,
    StorageDriver,
    Volume,
    VolumeClaim,
)


class StorageObserved(Event, frozen=True):
    """A storage object appeared or changed. A subclass has one field, which is its fact."""

    writers = OBSERVERS

    @property
    def fact(self) -> ClusterObject | NamespacedObject:
        fact: ClusterObject | NamespacedObject = getattr(self, self.__struct_fields__[0])
        return fact

    def about(self) -> tuple[Thing, ...]:
        return (self.fact.thing(),)

    def describe(self) -> str:
        return f"{self.fact.thing()} was seen"


class VolumeClaimObserved(StorageObserved, frozen=True, tag="volume_claim.observed"):
    """A PersistentVolumeClaim appeared or changed."""

    claim: VolumeClaim

    def describe(self) -> str:
        claim = self.claim
        mark = f"bound to {claim.volume}" if claim.bound else "unbound"
        return f"{claim.thing()} was seen, {mark}"


class VolumeObserved(StorageObserved, frozen=True, tag="volume.observed"):
    """A PersistentVolume appeared or changed."""

    volume: Volume

    def describe(self) -> str:
        claim = self.volume.claim
        mark = f"claimed by {claim.namespace}/{claim.name}" if claim else "unclaimed"
        return f"{self.volume.thing()} was seen, {mark}"


class StorageClassObserved(StorageObserved, frozen=True, tag="storage_class.observed"):
    """A StorageClass appeared or changed."""

    storage_class: StorageClass


class AttachLimitsObserved(StorageObserved, frozen=True, tag="attach_limits.observed"):
    """A CSINode appeared, or its attach limits changed."""

    limits: AttachLimits


class StorageDriverObserved(StorageObserved, frozen=True, tag="storage_driver.observed"):
    """A CSIDriver appeared or changed."""

    driver: StorageDriver


class StorageCapacityObserved(StorageObserved, frozen=True, tag="storage_capacity.observed"):
    """A CSIStorageCapacity appeared or changed."""

    capacity: StorageCapacity


class StorageRemoved(Event, frozen=True, tag="storage.removed"):
    """A storage object of any of these kinds has gone."""

    writers = OBSERVERS

    thing: Thing

    def about(self) -> tuple[Thing, ...]:
        return (self.thing,)

    def describe(self) -> str:
        return f"{self.thing} has gone"
