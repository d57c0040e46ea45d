"""Claims, volumes, storage classes and attach limits."""

from typing import Any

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
    StorageObserved,
    StorageRemoved,
    VolumeClaimObserved,
    VolumeObserved,
)
from wakeline.projections.base import Projection, folds
from wakeline.projections.cluster import Cluster
from wakeline.projections.table import Table
from wakeline.projections.volume_stock import VolumeStock


class Storage(Projection):
    claims: Table[VolumeClaim]
    volumes: Table[Volume]
    classes: Table[StorageClass]
    attach_limits: Table[AttachLimits]
    drivers: Table[StorageDriver]
    capacities: Table[StorageCapacity]

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.claims = Table(VolumeClaim)
        self.volumes = Table(Volume)
        self.classes = Table(StorageClass)
        self.attach_limits = Table(AttachLimits)
        self.drivers = Table(StorageDriver)
        self.capacities = Table(StorageCapacity)
        self.tables: dict[str, Table[Any]] = {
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
        return sum([table.revision for table in self.tables.values()])

    @property
    def stock(self) -> VolumeStock:
        """An index of the volumes, made when an unbound claim first needs it."""
        if self._stock is None:
            self._stock = VolumeStock(self.volumes.by_uid.values())
        return self._stock

    @folds(VolumeClaimObserved, StorageClassObserved, AttachLimitsObserved)
    @folds(StorageDriverObserved, StorageCapacityObserved)
    def _observed(self, event: StorageObserved, at: Stamp) -> None:
        self.tables[event.fact.kind].put(event.fact, at.position)

    @folds(VolumeObserved)
    def _volume_observed(self, event: VolumeObserved, at: Stamp) -> None:
        self._drop_volume(event.volume.uid)
        if namesake := self.volumes.named("", event.volume.name):
            self._drop_volume(namesake.uid)
        self.volumes.put(event.volume, at.position)
        if self._stock:
            self._stock.add(event.volume)

    @folds(StorageRemoved)
    def _removed(self, event: StorageRemoved, at: Stamp) -> None:
        table = self.tables.get(event.thing.kind)
        if table is self.volumes:
            self._drop_volume(event.thing.uid)
        elif table is not None:
            table.drop(event.thing.uid)

    def _drop_volume(self, uid: str) -> None:
        if (volume := self.volumes.drop(uid)) and self._stock:
            self._stock.remove(volume)

    def content(self) -> object:
        return {kind: list(table) for kind, table in self.tables.items() if table}
