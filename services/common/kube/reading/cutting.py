"""Cuts down the fact of an object that is too large for a record, or cannot be read whole.

Leaving the object out would hide a cordon, or the room that a pod takes. So the fact keeps what
protects others, and fails closed through fields that every release knows. Its `problem` says why.

Each kind is cut so that it fails closed, in ways that a scheduler of the first release obeys too.
"""

import hashlib
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from wakeline.events.base import Fact
from wakeline.events.facts import devices, storage
from wakeline.events.facts.evictions import DisruptionBudget
from wakeline.events.facts.gangs import CUT_DOWN_SUFFIX, PodGroup
from wakeline.events.facts.membership import Membership, TaskGroup
from wakeline.events.facts.models import Declared
from wakeline.events.facts.namespaces import Namespace
from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod, PodSpec, PodTerm
from wakeline.events.facts.selectors import CUT_DOWN_LABEL, Selector
from wakeline.events.facts.watched import WatchedObject
from wakeline.events.facts.workers import WorkerSet
from wakeline.events.record import MAX_EVENT_BYTES
from wakeline.services.common.kube.nesting import decode_at_any_depth
from wakeline.services.common.kube.reading.common import UNREADABLE, read_identity

T = TypeVar("T")

_LARGEST_FACT_BYTES = MAX_EVENT_BYTES - 4096
# A fact is at most 30 times as long as its object, so a smaller object needs no closer look.
_SMALL_BYTES = _LARGEST_FACT_BYTES // 32
# What one list or map may keep, so that all of a fact's together fit.
_PART_BYTES = 100_000
_MOST_FIELDS_TRIED = 100
_HOSTNAME = "kubernetes.io/hostname"
_KEPT_FIRST = ("wakeline.dev/", "kubernetes.io/", "topology.kubernetes.io/")
_FIELDS_THAT_HOLD_ROOM = frozenset(
    {
        *("spec", "containers", "initContainers", "resources", "overhead", "affinity", "volumes"),
        *("hostNetwork", "allocatedResources", "containerStatuses", "initContainerStatuses"),
    }
)
_encode = msgspec.json.Encoder().encode
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


def read_to_fit(read: Callable[[Raw], T], raw: Raw) -> tuple[T, str]:
    """The object's fact, and why it had to be cut down, if it had."""
    try:
        fact = decode_at_any_depth(read, raw)
    except UNREADABLE:
        fact, lost = _read_in_parts(read, raw)
        named = " and ".join(each[:63] for each in lost[:3]) or "fields"
        problem = f"its {named} cannot be read"
        return _cut_down(_with_short_texts(fact), problem, lost), problem
    if len(raw) <= _SMALL_BYTES or not isinstance(fact, Fact) or _size(fact) <= _SMALL_BYTES:
        return fact, ""
    fact = _with_short_texts(fact)
    # The scheduler words a PodGroup's tasks in a message, which is three times as long.
    if _size(fact) <= (_PART_BYTES if isinstance(fact, PodGroup) else _LARGEST_FACT_BYTES):
        return fact, ""
    problem = "it is too large for the log"
    return _cut_down(fact, problem, []), problem


def _read_in_parts(read: Callable[[Raw], T], raw: Raw) -> tuple[T, list[str]]:
    """What can be read of an object, and the paths of the fields that had to be left out."""
    # The smallest object that every reader accepts. Each ignores the fields of other kinds.
    body: dict[str, Any] = {
        "metadata": msgspec.to_builtins(read_identity(raw)),
        "spec": {"groups": []},
        "involvedObject": {},
    }

    def takes(name: str, value: object) -> bool:
        try:
            read(Raw(_encode(body | {name: value})))
        except UNREADABLE:
            return False
        body[name] = value
        return True

    lost = []
    for name, section in list(decode_at_any_depth(_decode_fields, raw).items())[
        :_MOST_FIELDS_TRIED
    ]:
        if takes(name, section):
            continue
        is_map = bytes(section).startswith(b"{")
        fields = decode_at_any_depth(_decode_fields, section) if is_map else {}
        if not 0 < len(fields) <= _MOST_FIELDS_TRIED:
            lost.append(name)
            continue
        for key, value in fields.items():
            if not takes(name, body.get(name, {}) | {key: value}):
                lost.append(f"{name}.{key}")
    # Once more, since some readers keep what they read last.
    return read(Raw(_encode(body))), lost


def _with_short_texts(value: Any) -> Any:
    """Kubernetes does not limit some names, such as an owner's, and other events repeat them."""
    if isinstance(value, str) and len(value) > _SMALL_BYTES:
        return f"{value[:253]}~{hashlib.sha256(value.encode()).hexdigest()[:16]}"
    if isinstance(value, tuple):
        return tuple(map(_with_short_texts, value))
    if isinstance(value, Fact) and not isinstance(value, TaskGroup):
        return type(value)(*map(_with_short_texts, msgspec.structs.astuple(value)))
    return value


def _cut_down(fact: Any, problem: str, lost: list[str]) -> Any:
    match fact:
        case Pod():
            return _cut_pod(fact, problem, lost)
        case Declared():
            identity = (fact.uid, fact.namespace, fact.name, fact.generation, fact.deleting)
            return type(fact)(*identity, problem)
    changes = _closed_storage(fact) or _closed_devices(fact) or _closed(fact, lost)
    return fact if changes is None else replace(fact, problem=problem, **changes)


def _closed(fact: object, lost: list[str]) -> dict[str, Any] | None:
    match fact:
        case Node():
            # A pod can tolerate any taint or cordon, but none goes outside the pool.
            return {
                "excluded": True,
                "allocatable": _some_entries(fact.allocatable),
                "labels": _some_entries(fact.labels),
                "taints": _some(fact.taints),
                "declared_features": _some(fact.declared_features),
            }
        case Namespace():
            return {"labels": _some_labels(fact.labels, lost)}
        case DisruptionBudget():
            selector = _wider(fact.selector, _PART_BYTES)
            unknown = any(each.startswith("spec") for each in lost)
            return {"selector": () if unknown else selector, "allowed": 0}
        case PodGroup():
            # Its gang then waits as for a missing PodGroup. A minimum out of reach would instead
            # time the gang out, and evict its running members.
            return {"name": fact.thing().name + CUT_DOWN_SUFFIX, "task_minimums": {}}
        case WorkerSet():
            # The controller leaves a set alone while the log differs from what it has read.
            return {"groups": _some(replace(each, workers_to_delete=()) for each in fact.groups)}
        case WatchedObject():
            return {
                "finalizers": _some(fact.finalizers),
                "fields": _some_entries(fact.fields),
                "values": fact.values and _some_entries(fact.values),
            }
    return None


def _closed_storage(fact: object) -> dict[str, Any] | None:
    match fact:
        case storage.VolumeClaim():
            return {"lost": True, "selector": (), "access_modes": _some(fact.access_modes)}
        case storage.Volume():
            return {
                "node_affinity": (),
                "available": False,
                "labels": _some_entries(fact.labels),
                "access_modes": _some(fact.access_modes),
            }
        case storage.StorageClass():
            return {"topologies": ()}
        case storage.AttachLimits():
            return {"limits": _some_entries(fact.limits)}
        case storage.StorageDriver():
            return {"reports_capacity": True}
        case storage.StorageCapacity():
            return {"nodes": None}
    return None


def _closed_devices(fact: object) -> dict[str, Any] | None:
    """A claim keeps its allocation, since its devices are taken whatever it asked for."""
    match fact:
        case devices.DeviceClass():
            return {"selectors": ("false",)}
        case devices.DeviceSlice():
            return {"devices": (), "nodes": fact.nodes and ()}
        case devices.DeviceTaintRule():
            return {"blocks": True, "selectors": ()}
        case devices.DeviceClaim():
            allocation = fact.allocation and replace(fact.allocation, nodes=())
            return {"spec": devices.ClaimSpec(), "allocation": allocation, "announced": None}
    return None


def _cut_pod(pod: Pod, problem: str, lost: list[str]) -> Pod:
    """It will not be placed, so it keeps only what affects other pods."""
    spec = pod.spec
    if lost:
        bar = f"fields that cannot be read ({', '.join(each[:63] for each in lost[:3])})"
    else:
        bar = "labels and constraints that are too large for the log"
    requests = _some_entries(spec.requests)
    ports = _some(spec.host_ports)
    claims = _some(spec.claims)
    repelled = _wider_terms(spec.anti_affinity)
    whole = (requests, ports, claims) == (spec.requests, spec.host_ports, spec.claims)
    if not whole or any(each.rpartition(".")[2] in _FIELDS_THAT_HOLD_ROOM for each in lost):
        # Nobody knows what it holds of its node, so no other pod may join it there.
        repelled += (_against_all(_HOSTNAME),)
    kept = PodSpec(
        spec.scheduler,
        spec.managed,
        requests,
        spec.priority,
        anti_affinity=repelled,
        host_ports=ports,
        claims=claims,
        unsupported=(*spec.unsupported, bar),
        membership=_cut_membership(spec.membership),
        problem=problem,
        topology=spec.topology,
    )
    return replace(pod, spec=kept, labels=_some_labels(pod.labels, lost))


def _cut_membership(membership: Membership) -> Membership:
    gang = membership.gang
    if gang is None or _size(gang) <= _PART_BYTES:
        return membership
    barred = _encode(PodSpec(unsupported=("a task group that is too large for the log",))).decode()
    groups = _some(TaskGroup(each.name, each.size, placement=barred) for each in gang.task_groups)
    return replace(membership, gang=replace(gang, task_groups=groups))


def _wider_terms(terms: tuple[PodTerm, ...]) -> tuple[PodTerm, ...]:
    """Anti-affinity that fits, and keeps away at least the same pods."""
    if _size(terms) <= _PART_BYTES:
        return terms
    share = _PART_BYTES // (4 * len(terms))
    wider = []
    for term in terms:
        term = replace(term, selector=_wider(term.selector, share))
        if _size((term.namespaces, term.namespace_selector)) > share:
            term = replace(term, namespaces=(), namespace_selector=())
        wider.append(term)
    if _size(wider) <= _PART_BYTES:
        return tuple(wider)
    return _some(map(_against_all, dict.fromkeys([_HOSTNAME, *(t.topology_key for t in terms)])))


def _against_all(topology_key: str) -> PodTerm:
    return PodTerm(topology_key, selector=(), namespace_selector=())


def _wider(selector: Selector | None, most_bytes: int) -> Selector | None:
    """A shorter selector. Dropping a requirement can only make it select more."""
    return selector and _some(selector, most_bytes)


def _some_labels(labels: dict[str, str], lost: list[str]) -> dict[str, str]:
    kept = _some_entries(labels)
    if kept == labels and "metadata.labels" not in lost:
        return labels
    return dict(sorted((kept | {CUT_DOWN_LABEL: ""}).items()))


def _some_entries(entries: dict[str, T]) -> dict[str, T]:
    return dict(_some(entries.items(), first=lambda entry: entry[0].startswith(_KEPT_FIRST)))


def _some(
    items: Iterable[T], most_bytes: int = _PART_BYTES, first: Callable[[T], bool] = lambda _: False
) -> tuple[T, ...]:
    """As many as fit, in their order. The longest are left out, since those are the least usual."""
    listed = list(items)
    ranked = sorted((not first(each), _size(each) + 1, index) for index, each in enumerate(listed))
    kept = []
    for _, size_bytes, index in ranked:
        if size_bytes <= most_bytes:
            most_bytes -= size_bytes
            kept.append(index)
    return tuple(listed[index] for index in sorted(kept))


def _size(value: object) -> int:
    return len(_encode(value))
