"""Reads claims, volumes, storage classes and the CSI kinds that bear on placement."""

import hashlib

import msgspec
from msgspec import Raw, field

from wakeline.events.facts.quantities import Quantity, parse_amounts
from wakeline.events.facts.selectors import NodeTerm, Requirement
from wakeline.events.facts.storage import (
    AttachLimits,
    ClaimReference,
    StorageCapacity,
    StorageClass,
    StorageDriver,
    Volume,
    VolumeClaim,
)
from wakeline.services.common.kube.interface import Resource
from wakeline.services.common.kube.reading.common import (
    ApiObject,
    LabelSelector,
    Metadata,
    NodeSelector,
    Unread,
    read_node_selector,
    read_selector,
)

_GROUP = "storage.k8s.io"
CLAIMS = Resource("", "v1", "persistentvolumeclaims", "PersistentVolumeClaim")
VOLUMES = Resource("", "v1", "persistentvolumes", "PersistentVolume", namespaced=False)
STORAGE_CLASSES = Resource(_GROUP, "v1", "storageclasses", "StorageClass", namespaced=False)
CSI_NODES = Resource(_GROUP, "v1", "csinodes", "CSINode", namespaced=False)
CSI_DRIVERS = Resource(_GROUP, "v1", "csidrivers", "CSIDriver", namespaced=False)
CSI_CAPACITIES = Resource(_GROUP, "v1", "csistoragecapacities", "CSIStorageCapacity")

SELECTED_NODE = "volume.kubernetes.io/selected-node"
BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_OLD_CLASS_NAME = "volume.beta.kubernetes.io/storage-class"
# Kubernetes hands its old built-in disks to these CSI drivers, whose attach limits then count.
_MIGRATED = (
    ("aws_elastic_block_store", "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("azure_disk", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("cinder", "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("gce_persistent_disk", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("portworx_volume", "kubernetes.io/portworx-volume", "pxd.portworx.com"),
    ("vsphere_volume", "kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com"),
)
_DRIVERS = {old: new for _, old, new in _MIGRATED} | {"kubernetes.io/no-provisioner": ""}


class _Status(ApiObject):
    phase: str = ""


class _Terms(ApiObject):
    storage_class_name: str | None = None
    volume_attributes_class_name: str | None = None
    access_modes: list[str] | None = None
    volume_mode: str | None = None


class _Resources(ApiObject):
    requests: dict[str, Quantity] | None = None


class _ClaimSpec(_Terms):
    resources: _Resources = field(default_factory=_Resources)
    selector: LabelSelector | None = None
    volume_name: str = ""


class _Claim(ApiObject):
    metadata: Metadata
    spec: _ClaimSpec = field(default_factory=_ClaimSpec)
    status: _Status = field(default_factory=_Status)


class _Csi(ApiObject):
    driver: str = ""
    volume_handle: str = ""


class VolumeAffinity(ApiObject):
    required: NodeSelector | None = None


class _VolumeSpec(_Terms):
    capacity: dict[str, Quantity] | None = None
    claim_ref: ClaimReference | None = None
    node_affinity: VolumeAffinity | None = None
    csi: _Csi | None = None
    aws_elastic_block_store: Unread | None = None
    azure_disk: Unread | None = None
    cinder: Unread | None = None
    gce_persistent_disk: Unread | None = None
    portworx_volume: Unread | None = None
    vsphere_volume: Unread | None = None


class _Volume(ApiObject):
    metadata: Metadata
    spec: _VolumeSpec = field(default_factory=_VolumeSpec)
    status: _Status = field(default_factory=_Status)


class _TopologyLabel(ApiObject):
    key: str
    values: list[str] | None = None


class _Topology(ApiObject):
    match_label_expressions: list[_TopologyLabel] | None = None


class _Class(ApiObject):
    metadata: Metadata
    provisioner: str = ""
    volume_binding_mode: str | None = None
    allowed_topologies: list[_Topology] | None = None


class _Allocatable(ApiObject):
    count: int | None = None


class _NodeDriver(ApiObject):
    name: str
    allocatable: _Allocatable | None = None


class _CsiSpec(ApiObject):
    drivers: list[_NodeDriver] | None = None
    storage_capacity: bool | None = None


class _CsiNodeOrDriver(ApiObject):
    metadata: Metadata
    spec: _CsiSpec = field(default_factory=_CsiSpec)


class _Capacity(ApiObject):
    metadata: Metadata
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: Quantity | None = None
    maximum_volume_size: Quantity | None = None


def read_claim(raw: Raw | bytes) -> VolumeClaim:
    claim = msgspec.json.decode(raw, type=_Claim)
    meta, spec, annotations = claim.metadata, claim.spec, claim.metadata.annotations or {}
    owner = meta.controller()
    return VolumeClaim(
        uid=meta.uid,
        namespace=meta.namespace,
        name=meta.name,
        storage_class=_class_name(meta, spec),
        size_bytes=parse_amounts(spec.resources.requests).get("storage", 0),
        access_modes=tuple(spec.access_modes or ()),
        block=spec.volume_mode == "Block",
        attributes_class=spec.volume_attributes_class_name or "",
        selector=read_selector(spec.selector) or (),
        volume=spec.volume_name,
        bound=bool(spec.volume_name) and BIND_COMPLETED in annotations,
        selected_node=annotations.get(SELECTED_NODE, "")[:253],
        owner_uid=owner.uid if owner and owner.controller else "",
        lost=claim.status.phase == "Lost",
        terminating=meta.deletion_timestamp is not None,
    )


def read_volume(raw: Raw | bytes) -> Volume:
    volume = msgspec.json.decode(raw, type=_Volume)
    meta, spec = volume.metadata, volume.spec
    migrated = (driver for source, _, driver in _MIGRATED if getattr(spec, source) is not None)
    driver = spec.csi.driver if spec.csi else next(migrated, "")
    handle = spec.csi.volume_handle if spec.csi else meta.name
    return Volume(
        uid=meta.uid,
        name=meta.name,
        storage_class=_class_name(meta, spec),
        size_bytes=parse_amounts(spec.capacity).get("storage", 0),
        access_modes=tuple(spec.access_modes or ()),
        block=spec.volume_mode == "Block",
        attributes_class=spec.volume_attributes_class_name or "",
        labels=dict(sorted((meta.labels or {}).items())),
        node_affinity=read_node_selector(spec.node_affinity.required)
        if spec.node_affinity
        else None,
        driver=driver,
        disk=hashlib.sha256(handle.encode()).hexdigest()[:16] if driver else "",
        claim=spec.claim_ref,
        available=volume.status.phase == "Available",
        terminating=meta.deletion_timestamp is not None,
    )


def read_storage_class(raw: Raw | bytes) -> StorageClass:
    found = msgspec.json.decode(raw, type=_Class)
    return StorageClass(
        uid=found.metadata.uid,
        name=found.metadata.name,
        driver=_DRIVERS.get(found.provisioner, found.provisioner),
        waits_for_consumer=found.volume_binding_mode == "WaitForFirstConsumer",
        topologies=tuple(map(_topology_term, found.allowed_topologies or ())) or None,
    )


def read_attach_limits(raw: Raw | bytes) -> AttachLimits:
    node = msgspec.json.decode(raw, type=_CsiNodeOrDriver)
    limits = {
        driver.name: driver.allocatable.count
        for driver in node.spec.drivers or ()
        if driver.allocatable and driver.allocatable.count is not None
    }
    return AttachLimits(node.metadata.uid, node.metadata.name, dict(sorted(limits.items())))


def read_storage_driver(raw: Raw | bytes) -> StorageDriver:
    found = msgspec.json.decode(raw, type=_CsiNodeOrDriver)
    return StorageDriver(found.metadata.uid, found.metadata.name, bool(found.spec.storage_capacity))


def read_storage_capacity(raw: Raw | bytes) -> StorageCapacity:
    found = msgspec.json.decode(raw, type=_Capacity)
    largest = found.capacity if found.maximum_volume_size is None else found.maximum_volume_size
    return StorageCapacity(
        uid=found.metadata.uid,
        namespace=found.metadata.namespace,
        name=found.metadata.name,
        storage_class=found.storage_class_name,
        nodes=read_selector(found.node_topology),
        largest_bytes=parse_amounts({"storage": largest or 0})["storage"],
    )


def _class_name(meta: Metadata, spec: _Terms) -> str:
    return (meta.annotations or {}).get(_OLD_CLASS_NAME, spec.storage_class_name or "")[:253]


def _topology_term(topology: _Topology) -> NodeTerm:
    labels = topology.match_label_expressions or ()
    return NodeTerm(tuple(Requirement(each.key, "In", tuple(each.values or ())) for each in labels))
