"""Reads device classes, slices and claims. Their opaque parameters are never decoded."""

import contextlib
from collections.abc import Mapping

import msgspec
from msgspec import Raw, Struct, field

from wakeline.events.facts.devices import (
    ALL_DEVICES,
    Allocation,
    Alternative,
    AttributeMatch,
    ClaimSpec,
    ClaimUse,
    Device,
    DeviceClaim,
    DeviceClass,
    DeviceSlice,
    DeviceTaintRule,
    GivenDevice,
)
from wakeline.events.facts.quantities import Quantity
from wakeline.services.common.kube.interface import Resource
from wakeline.services.common.kube.reading.common import (
    ApiObject,
    Metadata,
    NodeSelector,
    Unread,
    read_node_selector,
)
from wakeline.services.common.kube.reading.pod_shape import ApiPod

_GROUP = "resource.k8s.io"
DEVICE_CLASSES = Resource(_GROUP, "v1", "deviceclasses", "DeviceClass", namespaced=False)
DEVICE_SLICES = Resource(_GROUP, "v1", "resourceslices", "ResourceSlice", namespaced=False)
DEVICE_CLAIMS = Resource(_GROUP, "v1", "resourceclaims", "ResourceClaim")
TAINT_RULES = Resource(
    _GROUP, "v1", "devicetaintrules", "DeviceTaintRule", False, ("v1beta2", "v1alpha3")
)
CLAIM_TEMPLATES = Resource(_GROUP, "v1", "resourceclaimtemplates", "ResourceClaimTemplate")

# Kubernetes frees only a claim that has this finalizer.
DELETE_PROTECTION = "resource.kubernetes.io/delete-protection"
ANNOUNCEMENT = "wakeline.dev/allocating"


class Announcement(Struct, frozen=True, omit_defaults=True):
    """The annotation with which a shim precedes each write that reserves a claim."""

    id: str
    allocation: Allocation | None = None


class _Cel(ApiObject):
    expression: str = ""


class _Selector(ApiObject):
    cel: _Cel = field(default_factory=_Cel)


class _ClassSpec(ApiObject):
    selectors: list[_Selector] | None = None
    config: list[Unread] | None = None
    extended_resource_name: str | None = None


class _Class(ApiObject):
    metadata: Metadata
    spec: _ClassSpec = field(default_factory=_ClassSpec)


class _Capacity(ApiObject):
    value: Quantity = 0


class _Taint(ApiObject):
    effect: str = ""

    @property
    def blocks(self) -> bool:
        """Kubernetes has unknown effects count as None."""
        return self.effect in ("NoSchedule", "NoExecute")


class _RuleSelector(ApiObject):
    """Kubernetes 1.35 dropped the last two."""

    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    device_class_name: str | None = None
    selectors: list[_Selector] | None = None


class _RuleSpec(ApiObject):
    device_selector: _RuleSelector | None = None
    taint: _Taint = field(default_factory=_Taint)


class _Rule(ApiObject):
    metadata: Metadata
    spec: _RuleSpec = field(default_factory=_RuleSpec)


class _Device(ApiObject):
    name: str
    attributes: dict[str, dict[str, bool | int | str | list[Raw] | None]] | None = None
    capacity: dict[str, _Capacity] | None = None
    taints: list[_Taint] | None = None
    consumes_counters: list[Unread] | None = None
    allow_multiple_allocations: bool | None = None
    binds_to_node: bool | None = None
    binding_conditions: list[str] | None = None
    node_allocatable_resource_mappings: dict[str, Raw] | None = None


class _Pool(ApiObject):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 0


class _SliceSpec(ApiObject):
    driver: str = ""
    pool: _Pool = field(default_factory=_Pool)
    node_name: str | None = None
    node_selector: NodeSelector | None = None
    all_nodes: bool | None = None
    devices: list[_Device] | None = None


class _Slice(ApiObject):
    metadata: Metadata
    spec: _SliceSpec = field(default_factory=_SliceSpec)


class _Wanted(ApiObject):
    name: str = ""
    device_class_name: str = ""
    selectors: list[_Selector] | None = None
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool | None = None
    tolerations: list[Unread] | None = None
    capacity: Unread | None = None


class _Request(ApiObject):
    name: str
    exactly: _Wanted | None = None
    first_available: list[_Wanted] | None = None


class _Constraint(ApiObject):
    requests: list[str] | None = None
    match_attribute: str | None = None


class _Requests(ApiObject):
    requests: list[_Request] | None = None
    constraints: list[_Constraint] | None = None


class _ClaimSpec(ApiObject):
    devices: _Requests = field(default_factory=_Requests)


class _Result(ApiObject):
    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool | None = None


class _Results(ApiObject):
    results: list[_Result] | None = None


class _Allocation(ApiObject):
    devices: _Results = field(default_factory=_Results)
    node_selector: NodeSelector | None = None


class _Consumer(ApiObject):
    uid: str = ""


class _ClaimStatus(ApiObject):
    allocation: _Allocation | None = None
    reserved_for: list[_Consumer] | None = None


class _Claim(ApiObject):
    metadata: Metadata
    spec: _ClaimSpec = field(default_factory=_ClaimSpec)
    status: _ClaimStatus = field(default_factory=_ClaimStatus)


def read_device_class(raw: Raw | bytes) -> DeviceClass:
    found = msgspec.json.decode(raw, type=_Class)
    meta, spec = found.metadata, found.spec
    selectors = _selectors(spec.selectors)
    fields = (meta.uid, meta.name, selectors, bool(spec.config), meta.generation)
    return DeviceClass(*fields, extended_resource=spec.extended_resource_name or "")


def read_taint_rule(raw: Raw | bytes) -> DeviceTaintRule:
    """With no selector it matches no device, and with an empty one all."""
    found = msgspec.json.decode(raw, type=_Rule)
    meta, which = found.metadata, found.spec.device_selector
    if which is None or not found.spec.taint.blocks:
        return DeviceTaintRule(meta.uid, meta.name, blocks=False)
    return DeviceTaintRule(
        meta.uid,
        meta.name,
        driver=which.driver or "",
        pool=which.pool or "",
        device=which.device or "",
        device_class=which.device_class_name or "",
        selectors=_selectors(which.selectors),
    )


def read_device_slice(raw: Raw | bytes) -> DeviceSlice:
    found = msgspec.json.decode(raw, type=_Slice)
    spec, pool = found.spec, found.spec.pool
    per_device = not (spec.node_name or spec.node_selector or spec.all_nodes)
    return DeviceSlice(
        found.metadata.uid,
        found.metadata.name,
        spec.driver,
        pool.name,
        pool.generation,
        pool.resource_slice_count,
        spec.node_name or "",
        read_node_selector(spec.node_selector),
        tuple(_device(each, per_device=per_device) for each in spec.devices or ()),
    )


def read_device_claim(raw: Raw | bytes) -> DeviceClaim:
    found = msgspec.json.decode(raw, type=_Claim)
    meta, status, owner = found.metadata, found.status, found.metadata.controller()
    announcement = Announcement("")
    if (text := (meta.annotations or {}).get(ANNOUNCEMENT)) and (
        DELETE_PROTECTION in (meta.finalizers or ())
    ):
        with contextlib.suppress(msgspec.MsgspecError):
            announcement = msgspec.json.decode(text, type=Announcement)
    return DeviceClaim(
        meta.uid,
        meta.namespace,
        meta.name,
        _claim_spec(found.spec.devices),
        owner.uid if owner else "",
        meta.deletion_timestamp is not None,
        _allocation(status.allocation) if status.allocation else None,
        tuple(each.uid for each in status.reserved_for or ()),
        announcement.id,
        None if status.allocation else announcement.allocation,
    )


def read_claim_uses(pod: ApiPod) -> tuple[ClaimUse, ...]:
    """A template for which Kubernetes found no claim necessary is left out."""
    made = {
        each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses or ()
    }
    uses = []
    for each in pod.spec.resource_claims or ():
        if each.resource_claim_name:
            uses.append(ClaimUse(each.resource_claim_name))
        elif each.name not in made or made[each.name]:
            uses.append(ClaimUse(made.get(each.name) or "", templated=True))
    return tuple(uses)


def _selectors(selectors: list[_Selector] | None) -> tuple[str, ...]:
    return tuple(each.cel.expression for each in selectors or ())


def _device(device: _Device, *, per_device: bool) -> Device:
    attributes, has_lists = {}, False
    for name, typed in sorted((device.attributes or {}).items()):
        for kind, value in typed.items():
            has_lists |= isinstance(value, list)
            if isinstance(value, bool | int | str):
                attributes[name] = f"{kind}:{str(value).lower() if kind == 'bool' else value}"
    features = {
        "a taint": any(each.blocks for each in device.taints or ()),
        "shared counters": device.consumes_counters,
        "consumable capacity": device.allow_multiple_allocations,
        "binding conditions": device.binding_conditions or device.binds_to_node,
        "its own node selection": per_device,
        "a share of its node's resources": device.node_allocatable_resource_mappings,
        "an attribute that is a list": has_lists,
    }
    capacity = {name: str(each.value) for name, each in sorted((device.capacity or {}).items())}
    return Device(device.name, attributes, capacity, _first(features))


def _claim_spec(devices: _Requests) -> ClaimSpec:
    requests, constraints = devices.requests or [], devices.constraints or []
    ways = [[each.exactly] if each.exactly else each.first_available or [] for each in requests]
    every = [way for each in ways for way in each]
    features = {
        "an unknown kind of request": not all(ways),
        "an unknown allocation mode": any(
            each.allocation_mode not in ("ExactCount", "All") for each in every
        ),
        "device tolerations": any(each.tolerations for each in every),
        "a request for capacity": any(each.capacity is not None for each in every),
        "a constraint other than matchAttribute": not all(c.match_attribute for c in constraints),
    }
    return ClaimSpec(
        tuple(
            tuple(_alternative(request, way) for way in its)
            for request, its in zip(requests, ways, strict=True)
        ),
        tuple(
            AttributeMatch(each.match_attribute, tuple(each.requests or ()))
            for each in constraints
            if each.match_attribute
        ),
        _first(features),
    )


def _alternative(request: _Request, way: _Wanted) -> Alternative:
    return Alternative(
        request.name if request.exactly else f"{request.name}/{way.name}",
        way.device_class_name,
        _selectors(way.selectors),
        ALL_DEVICES if way.allocation_mode == "All" else max(way.count, 1),
        bool(way.admin_access),
    )


def _allocation(found: _Allocation) -> Allocation:
    devices = tuple(
        GivenDevice(each.request, each.driver, each.pool, each.device, bool(each.admin_access))
        for each in found.devices.results or ()
    )
    terms = read_node_selector(found.node_selector)
    if terms and len(terms) == 1 and not terms[0].labels and len(terms[0].fields) == 1:
        test = terms[0].fields[0]
        if (test.key, test.operator, len(test.values)) == ("metadata.name", "In", 1):
            return Allocation(devices, test.values[0])
    return Allocation(devices, nodes=terms)


def _first(features: Mapping[str, object]) -> str:
    return next((name for name, present in features.items() if present), "")
