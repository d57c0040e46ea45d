"""The kinds besides nodes and pods that a placement depends on, ready for the sync procedure."""

from collections.abc import Callable
from typing import Any

from msgspec import Raw

from wakeline.events.base import Event
from wakeline.events.types import storage as events
from wakeline.events.types.namespaces import NamespaceObserved, NamespaceRemoved
from wakeline.projections.state import State
from wakeline.projections.table import Table
from wakeline.services.common.kube.feed import KubeFeed
from wakeline.services.common.kube.interface import NAMESPACES, Kube, Resource
from wakeline.services.common.kube.reading import storage as reading
from wakeline.services.common.kube.reading.namespaces import read_namespace
from wakeline.services.common.runtime.sync import Kind, TableMirror


def placement_kinds(kube: Kube, state: State) -> list[Kind[Any]]:
    def kind(
        resource: Resource,
        read: Callable[[Raw], Any],
        table: Table[Any],
        observed: Callable[[Any], Event],
        removed: Callable[[Any], Event] = lambda fact: events.StorageRemoved(fact.thing()),
    ) -> Kind[Any]:
        mirror = TableMirror(table, observed, removed)
        return Kind(resource.plural, KubeFeed(kube, resource, read), mirror)

    storage = state.storage
    return [
        kind(
            NAMESPACES,
            read_namespace,
            state.namespaces.table,
            NamespaceObserved,
            lambda fact: NamespaceRemoved(fact.uid, fact.name),
        ),
        kind(reading.CLAIMS, reading.read_claim, storage.claims, events.VolumeClaimObserved),
        kind(reading.VOLUMES, reading.read_volume, storage.volumes, events.VolumeObserved),
        kind(
            reading.STORAGE_CLASSES,
            reading.read_storage_class,
            storage.classes,
            events.StorageClassObserved,
        ),
        kind(
            reading.CSI_NODES,
            reading.read_attach_limits,
            storage.attach_limits,
            events.AttachLimitsObserved,
        ),
        kind(
            reading.CSI_DRIVERS,
            reading.read_storage_driver,
            storage.drivers,
            events.StorageDriverObserved,
        ),
        kind(
            reading.CSI_CAPACITIES,
            reading.read_storage_capacity,
            storage.capacities,
            events.StorageCapacityObserved,
        ),
    ]
