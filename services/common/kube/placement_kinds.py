"""The kinds besides nodes and pods that a placement depends on, ready for the sync procedure."""

from collections.abc import Callable
from typing import Any

from msgspec import Raw

from wakeline.events.base import Event
from wakeline.events.types import devices
from wakeline.events.types import storage as events
from wakeline.events.types.namespaces import NamespaceObserved, NamespaceRemoved
from wakeline.projections.state import State
from wakeline.services.common.kube.feed import KubeFeed
from wakeline.services.common.kube.interface import NAMESPACES, Kube, Resource
from wakeline.services.common.kube.reading import devices as device_reading
from wakeline.services.common.kube.reading import storage as reading
from wakeline.services.common.kube.reading.namespaces import read_namespace
from wakeline.services.common.runtime.sync import Kind, TableMirror

# Each kind with its reader, and the event that logs its fact.
_Kinds = tuple[tuple[Resource, Callable[[Raw], Any], Callable[[Any], Event]], ...]
_STORAGE: _Kinds = (
    (reading.CLAIMS, reading.read_claim, events.VolumeClaimObserved),
    (reading.VOLUMES, reading.read_volume, events.VolumeObserved),
    (reading.STORAGE_CLASSES, reading.read_storage_class, events.StorageClassObserved),
    (reading.CSI_NODES, reading.read_attach_limits, events.AttachLimitsObserved),
    (reading.CSI_DRIVERS, reading.read_storage_driver, events.StorageDriverObserved),
    (reading.CSI_CAPACITIES, reading.read_storage_capacity, events.StorageCapacityObserved),
)
# Clusters before Kubernetes 1.34 do not serve these.
_DEVICES: _Kinds = (
    (device_reading.DEVICE_CLASSES, device_reading.read_device_class, devices.DeviceClassObserved),
    (device_reading.DEVICE_SLICES, device_reading.read_device_slice, devices.DeviceSliceObserved),
    (device_reading.DEVICE_CLAIMS, device_reading.read_device_claim, devices.DeviceClaimObserved),
    (device_reading.TAINT_RULES, device_reading.read_taint_rule, devices.DeviceTaintRuleObserved),
)


def placement_kinds(kube: Kube, state: State) -> list[Kind[Any]]:
    namespaces = TableMirror(
        state.namespaces.table, NamespaceObserved, lambda old: NamespaceRemoved(old.uid, old.name)
    )
    kinds = [Kind(NAMESPACES.plural, KubeFeed(kube, NAMESPACES, read_namespace), namespaces)]
    for resource, read, observed in _STORAGE:
        table = state.storage.tables[resource.kind.lower()]
        mirror = TableMirror(table, observed, lambda old: events.StorageRemoved(old.thing()))
        kinds.append(Kind(resource.plural, KubeFeed(kube, resource, read), mirror))
    for resource, read, observed in _DEVICES:
        table = state.devices.tables[resource.kind.lower()]
        mirror = TableMirror(table, observed, lambda old: devices.DeviceObjectRemoved(old.thing()))
        feed = KubeFeed(kube, resource, read, optional=True)
        kinds.append(Kind(resource.plural, feed, mirror))
    return kinds
