"""A folded state made straight from manifests, with no log and no cluster."""

import itertools

import msgspec
import orjson

from wakeline.events.position import format_position
from wakeline.events.stamp import Stamp
from wakeline.events.types import devices as device_events
from wakeline.events.types import storage as storage_events
from wakeline.events.types.cluster import NodeObserved, NodeRemoved, PodObserved, PodRemoved
from wakeline.events.types.namespaces import NamespaceObserved, NamespaceRemoved
from wakeline.events.types.placements import PodPlaced
from wakeline.projections.state import State
from wakeline.services.common.kube.reading import devices, storage
from wakeline.services.common.kube.reading.namespaces import read_namespace
from wakeline.services.common.kube.reading.nodes import read_node
from wakeline.services.common.kube.reading.pods import PodReader

KINDS = {
    "Node": (read_node, NodeObserved),
    "Pod": (PodReader(None), PodObserved),
    "Namespace": (read_namespace, NamespaceObserved),
    "PersistentVolumeClaim": (storage.read_claim, storage_events.VolumeClaimObserved),
    "PersistentVolume": (storage.read_volume, storage_events.VolumeObserved),
    "StorageClass": (storage.read_storage_class, storage_events.StorageClassObserved),
    "DeviceClass": (devices.read_device_class, device_events.DeviceClassObserved),
    "ResourceSlice": (devices.read_device_slice, device_events.DeviceSliceObserved),
    "DeviceTaintRule": (devices.read_taint_rule, device_events.DeviceTaintRuleObserved),
    "ResourceClaim": (devices.read_device_claim, device_events.DeviceClaimObserved),
    "CSINode": (storage.read_attach_limits, storage_events.AttachLimitsObserved),
    "CSIDriver": (storage.read_storage_driver, storage_events.StorageDriverObserved),
    "CSIStorageCapacity": (storage.read_storage_capacity, storage_events.StorageCapacityObserved),
}


def fact_of(manifest):
    """A manifest with no UID gets one from its kind and name."""
    meta = manifest["metadata"]
    uid = f"{manifest['kind']}/{meta.get('namespace', '')}/{meta['name']}"
    read, _ = KINDS[manifest["kind"]]
    return read(orjson.dumps({**manifest, "metadata": {"uid": uid, **meta}}))


class Scene:
    def __init__(self, *manifests):
        self.state = State()
        self._stamp = Stamp()
        self._positions = itertools.count(1)
        for manifest in manifests:
            self.add(manifest)

    def fold(self, event):
        self.state.position = self._stamp.position = next(self._positions)
        for handle in self.state.handlers[type(event)]:
            handle(event, self._stamp)

    def add(self, manifest, **changes):
        """Observe it, with `changes` to the fields of its fact, and return that fact."""
        fact = msgspec.structs.replace(fact_of(manifest), **changes)
        self.fold(KINDS[manifest["kind"]][1](fact))
        return fact

    def remove(self, fact):
        thing = fact.thing()
        events = {
            "pod": PodRemoved(thing.uid, thing.namespace, thing.name),
            "node": NodeRemoved(thing.uid, thing.name),
            "namespace": NamespaceRemoved(thing.uid, thing.name),
        }
        self.fold(events.get(thing.kind, storage_events.StorageRemoved(thing)))

    def place(self, pod, node):
        seen = format_position(self.state.position)
        self.fold(PodPlaced(pod.uid, pod.namespace, pod.name, node, seen))
