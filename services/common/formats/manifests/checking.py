"""Refuses what an API server would, as far as scheduling depends on it, and names the field."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta

from wakeline.events.facts.pods import PLAIN_INTEGER
from wakeline.events.facts.quantities import parse_thousandths
from wakeline.services.common.formats.manifests.reading import FieldPath, Manifest
from wakeline.services.common.kube.interface import Json
from wakeline.services.common.kube.reading import devices
from wakeline.services.common.kube.reading.common import (
    UNREADABLE,
    ApiObject,
    LabelSelector,
    Metadata,
)
from wakeline.services.common.kube.reading.nodes import read_node
from wakeline.services.common.kube.reading.pod_shape import ClaimSource, Spec
from wakeline.services.common.kube.reading.pods import PodReader
from wakeline.services.common.kube.reading.storage import VolumeAffinity

Result = TypeVar("Result")
Count = Annotated[int, Meta(ge=0)]
Amounts = dict[str, str]

_STEP = re.compile(r"\.([^.\[]+)|\[([0-9]+)\]")
_NAME = re.compile(r"[a-z0-9][-a-z0-9.]{0,252}")
_STANDARD_RESOURCE = re.compile("cpu|memory|ephemeral-storage|hugepages-.+")
_TYPE_WORDS = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a map",
    "null": "nothing",
}
_AMOUNT_MAPS = ("requests", "limits", "overhead", "capacity", "allocatable", "podFixed")
_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")
_CHOICES = {
    "operator": (*_OPERATORS, "Equal", ""),
    "effect": ("NoSchedule", "PreferNoSchedule", "NoExecute", ""),
    "whenUnsatisfiable": ("DoNotSchedule", "ScheduleAnyway"),
}
# Only these can hold amounts or choices. The rest of an object is not walked.
_WALKED = frozenset(
    {
        *("spec", "status", "containers", "initContainers", "resources", "tolerations", "taints"),
        *("affinity", "nodeAffinity", "podAffinity", "podAntiAffinity", "overhead"),
        "requiredDuringSchedulingIgnoredDuringExecution",
        "preferredDuringSchedulingIgnoredDuringExecution",
        *("nodeSelectorTerms", "preference", "podAffinityTerm", "matchExpressions", "matchFields"),
        *("labelSelector", "namespaceSelector", "selector", "topologySpreadConstraints"),
    }
)


class _Object(ApiObject):
    metadata: Metadata
    spec: Json = {}
    status: Json = {}


class _Resources(ApiObject):
    requests: Amounts = {}


class _ClaimSpec(ApiObject):
    resources: _Resources
    access_modes: list[str] = []
    storage_class_name: str = ""
    volume_name: str = ""
    selector: LabelSelector | None = None


class ClaimShape(ApiObject):
    spec: _ClaimSpec
    metadata: Metadata | None = None


class _EphemeralSource(ApiObject):
    volume_claim_template: ClaimShape


class _Volume(ApiObject):
    name: str
    ephemeral: _EphemeralSource | None = None
    persistent_volume_claim: ClaimSource | None = None


class _Container(ApiObject):
    resources: Json = {}
    ports: list[Json] = []


class _PodExtras(ApiObject):
    """What the API server's stand-in reads, besides what the shim does."""

    containers: Annotated[list[_Container], Meta(min_length=1)]
    volumes: list[_Volume] = []
    priority_class_name: str = ""
    runtime_class_name: str = ""
    termination_grace_period_seconds: Count = 0


class _PriorityClass(ApiObject):
    value: int
    global_default: bool = False
    preemption_policy: Literal["Never", "PreemptLowerPriority"] = "PreemptLowerPriority"


class _Overhead(ApiObject):
    pod_fixed: Amounts = {}


class _RuntimeClass(ApiObject):
    overhead: _Overhead | None = None
    scheduling: Spec | None = None


class _VolumeSpec(ApiObject):
    capacity: Amounts
    access_modes: list[str] = []
    storage_class_name: str = ""
    claim_ref: Amounts = {}
    node_affinity: VolumeAffinity | None = None


class _PersistentVolume(ApiObject):
    spec: _VolumeSpec


class _Topology(ApiObject):
    match_label_expressions: list[Json] = []


class _StorageClass(ApiObject):
    provisioner: str
    volume_binding_mode: Literal["Immediate", "WaitForFirstConsumer"] = "Immediate"
    allowed_topologies: list[_Topology] = []


Share = Count | Annotated[str, Meta(pattern="^[0-9]{1,3}%$")]


class _BudgetSpec(ApiObject):
    selector: LabelSelector | None = None
    min_available: Share = 0
    max_unavailable: Share = 0


class _Budget(ApiObject):
    spec: _BudgetSpec


_SHAPES: dict[str, type] = {
    "PriorityClass": _PriorityClass,
    "RuntimeClass": _RuntimeClass,
    "PersistentVolume": _PersistentVolume,
    "PersistentVolumeClaim": ClaimShape,
    "StorageClass": _StorageClass,
    "PodDisruptionBudget": _Budget,
}
_read_pod = PodReader(None)


def check_object(manifest: Manifest) -> None:
    """Check all but a pod template, which `check_pod` does."""
    shaped(manifest, (), manifest.body, _Object)
    if not manifest.name:
        raise manifest.error(("metadata", "name"), "it is missing")
    if not _NAME.fullmatch(manifest.name):
        cause = "a name has only lower-case letters, digits, dashes and dots"
        raise manifest.error(("metadata", "name"), cause)
    if shape := _SHAPES.get(manifest.kind):
        shaped(manifest, (), manifest.body, shape)
    if manifest.kind != "Pod":
        _check_values(manifest, (), manifest.body)
    if manifest.kind == "Node":
        read_with(manifest, (), manifest.body, read_node)
    if manifest.group == devices.DEVICE_CLAIMS.group:
        _check_device_object(manifest)


def _check_device_object(manifest: Manifest) -> None:
    body = manifest.body
    if manifest.kind == devices.TAINT_RULES.kind:
        read_with(manifest, (), body, devices.read_taint_rule)
        return
    if not body["apiVersion"].endswith(("/v1", "/v1beta2")):
        cause = f"its fields differ from those of {devices.DEVICE_CLAIMS.api_version}, so use that"
        raise manifest.error(("apiVersion",), cause)
    if manifest.kind == devices.CLAIM_TEMPLATES.kind:
        claim = body.get("spec")
        if not isinstance(claim, dict) or "spec" not in claim:
            raise manifest.error(("spec", "spec"), "it is missing")
        read_with(manifest, ("spec",), {"metadata": {}, **claim}, devices.read_device_claim)
    elif manifest.kind == devices.DEVICE_CLAIMS.kind:
        read_with(manifest, (), body, devices.read_device_claim)
    elif manifest.kind == devices.DEVICE_CLASSES.kind:
        read_with(manifest, (), body, devices.read_device_class)
    elif not read_with(manifest, (), body, devices.read_device_slice).slice_count:
        cause = "it is missing. Say how many slices the pool has, which is usually 1"
        raise manifest.error(("spec", "pool", "resourceSliceCount"), cause)


def check_pod(manifest: Manifest, path: FieldPath, pod: Json) -> None:
    """`pod` is a pod or a template, which stands at `path` in the manifest."""
    shaped(manifest, (*path, "spec"), pod.get("spec", {}), _PodExtras)
    _check_values(manifest, path, pod)
    fact = read_with(manifest, path, {"metadata": {}, **pod}, _read_pod)
    _check_resource_names(manifest, path, pod["spec"])
    for index, each in enumerate(fact.spec.tolerations):
        if each.operator in ("Gt", "Lt") and not PLAIN_INTEGER.fullmatch(each.value):
            cause = f"{each.operator} needs a whole number with no plus sign or leading zero"
            raise manifest.error((*path, "spec", "tolerations", index, "value"), cause)


def _check_resource_names(manifest: Manifest, path: FieldPath, spec: Json) -> None:
    holders: list[tuple[FieldPath, Json]] = [((), spec)]
    for key in ("containers", "initContainers"):
        holders += [((key, index), each) for index, each in enumerate(spec.get(key, ()))]
    for at, holder in holders:
        for key in ("requests", "limits"):
            for name in holder.get("resources", {}).get(key, ()):
                if "/" not in name and not _STANDARD_RESOURCE.fullmatch(name):
                    cause = (
                        "Kubernetes refuses a resource with no domain, but for cpu, memory, "
                        "ephemeral-storage and hugepages. Write it as in nvidia.com/gpu"
                    )
                    raise manifest.error((*path, "spec", *at, "resources", key, name), cause)


def shaped(manifest: Manifest, path: FieldPath, value: object, shape: type[Result]) -> Result:
    return read_with(manifest, path, value, lambda raw: msgspec.json.decode(raw, type=shape))


def read_with(
    manifest: Manifest, path: FieldPath, value: object, read: Callable[[bytes], Result]
) -> Result:
    """Run one of the services' own readers, and reword its error for the user."""
    try:
        return read(msgspec.json.encode(value))
    except UNREADABLE as fault:
        cause, _, where = str(fault).partition(" - at `$")
        steps = [
            name or int(index)
            for name, index in _STEP.findall(where.rstrip("`").partition("[...]")[0])
        ]
        if missing := re.fullmatch("Object missing required field `(.*)`", cause):
            cause, steps = "it is missing", [*steps, missing[1]]
        elif cause.startswith("Expected `"):
            cause = "expected" + re.sub("`(.*?)`", _in_words, cause.removeprefix("Expected"))
        raise manifest.error((*path, *steps), cause[0].lower() + cause[1:]) from None


def _in_words(types: re.Match[str]) -> str:
    names = types[1].removesuffix(" | null").split(" | ")
    return " or ".join(_TYPE_WORDS.get(name, name) for name in names)


def _check_values(manifest: Manifest, path: FieldPath, value: Any) -> None:
    if isinstance(value, list):
        for index, inner in enumerate(value):
            _check_values(manifest, (*path, index), inner)
    elif isinstance(value, dict):
        for key, inner in value.items():
            if key in _AMOUNT_MAPS and isinstance(inner, dict) and "podFixed" not in inner:
                _check_amounts(manifest, (*path, key), inner)
            elif key in _CHOICES and inner not in _CHOICES[key]:
                choices = ", ".join(filter(None, _CHOICES[key]))
                raise manifest.error((*path, key), f"{inner!r} is not one of {choices}")
            elif key in _WALKED:
                _check_values(manifest, (*path, key), inner)


def _check_amounts(manifest: Manifest, path: FieldPath, amounts: Json) -> None:
    for resource, quantity in amounts.items():
        try:
            parse_thousandths(str(quantity))
        except ValueError as fault:
            raise manifest.error((*path, resource), str(fault)) from None
