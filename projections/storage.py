"""Claims, volumes, storage classes and attach limits."""

from typing import Any

import msgspec
from msgspec import Raw

from wakeline.events.facts.storage import (
    AttachLimits,
    StorageCapacity,
    StorageClass,
    StorageDriver,
    Volume,
    VolumeClaim,
)
from wakeline.events.stamp import Stamp
from wakeline.events.types.storage import (
    AttachLimitsObserved,
    StorageCapacityObserved,
    StorageClassObserved,
    StorageDriverObserved,
    StorageRemoved,
    VolumeClaimObserved,
    VolumeObserved,
)
from wakeline.projections.base import Projection, folds
from wakeline.projections.cluster import Cluster
from wakeline.projections.table import Table
from wakeline.projections.volume_stock import VolumeStock


class Storage(Projection):
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.claims = Table(VolumeClaim)
        self.volumes = Table(Volume)
        self.classes = Table(StorageClass)
        self.attach_limits = Table(AttachLimits)
        self.drivers = Table(StorageDriver)
        self.capacities = Table(StorageCapacity)
        self._tables: dict[str, Table[Any]] = {
            "persistentvolumeclaim": self.claims,
            "persistentvolume": self.volumes,
            "storageclass": self.classes,
            "csinode": self.attach_limits,
            "csidriver": self.drivers,
            "csistoragecapacity": self.capacities,
        }
        self._stock: VolumeStock | None = None

    @property
    def revision(self) -> int:
        return sum([table.revision for table in self._tables.values()])

    @property
    def stock(self) -> VolumeStock:
        """An index of the volumes, made when an unbound claim first needs it."""
        if self._stock is None:
            self._stock = VolumeStock(self.volumes.by_uid.values())
        return self._stock

    @folds(VolumeClaimObserved)
    def _claim_observed(self, event: VolumeClaimObserved, at: Stamp) -> None:
        self.claims.put(event.claim, at.position)

    @folds(VolumeObserved)
    def _volume_observed(self, event: VolumeObserved, at: Stamp) -> None:
        self._drop_volume(event.volume.uid)
        if namesake := self.volumes.named("", event.volume.name):
            self._drop_volume(namesake.uid)
        self.volumes.put(event.volume, at.position)
        if self._stock:
            self._stock.add(event.volume)

    @folds(StorageClassObserved)
    def _class_observed(self, event: StorageClassObserved, at: Stamp) -> None:
        self.classes.put(event.storage_class, at.position)

    @folds(AttachLimitsObserved)
    def _limits_observed(self, event: AttachLimitsObserved, at: Stamp) -> None:
        self.attach_limits.put(event.limits, at.position)

    @folds(StorageDriverObserved)
    def _driver_observed(self, event: StorageDriverObserved, at: Stamp) -> None:
        self.drivers.put(event.driver, at.position)

    @folds(StorageCapacityObserved)
    def _capacity_observed(self, event: StorageCapacityObserved, at: Stamp) -> None:
        self.capacities.put(event.capacity, at.position)

    @folds(StorageRemoved)
    def _removed(self, event: StorageRemoved, at: Stamp) -> None:
        table = self._tables.get(event.thing.kind)
        if table is self.volumes:
            self._drop_volume(event.thing.uid)
        elif table is not None:
            table.drop(event.thing.uid)

    def _drop_volume(self, uid: str) -> None:
        if (volume := self.volumes.drop(uid)) and self._stock:
            self._stock.remove(volume)

    def save(self) -> bytes:
        return msgspec.json.encode({kind: Raw(each.save()) for kind, each in self._tables.items()})

    def restore(self, saved: bytes) -> None:
        sections = msgspec.json.decode(saved, type=dict[str, Raw])
        for kind, table in self._tables.items():
            table.restore(sections[kind])

    def content(self) -> object:
        return {kind: list(table) for kind, table in self._tables.items() if table}
