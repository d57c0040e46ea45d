"""Reads a WorkerSet into the fact that is logged, and the parts that stay in memory."""

import hashlib
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct

from wakeline.events.facts.workers import MAX_PODS_IN_GROUP, WorkerGroup, WorkerSet
from wakeline.services.common.kube.interface import Json
from wakeline.services.common.kube.reading.common import Metadata, read_time_ms
from wakeline.services.common.kube.reading.topology import topology_annotations

Count = Annotated[int, Meta(ge=0)]


class Autoscale(Struct, frozen=True, rename="camel"):
    query: str = ""
    target_per_replica: Annotated[float, Meta(gt=0)] = 1
    cpu_utilization: Count = 0
    interval_seconds: Annotated[int, Meta(ge=1)] = 15
    scale_down_delay_seconds: Count = 300


class _Group(Struct, rename="camel"):
    name: Annotated[str, Meta(min_length=1)]
    template: Json
    replicas: Count = 1
    min_replicas: Count = 0
    max_replicas: Count | None = None
    hosts_per_replica: Annotated[int, Meta(ge=1, le=MAX_PODS_IN_GROUP)] = 1
    suspend: bool = False
    workers_to_delete: tuple[str, ...] = ()
    autoscale: Autoscale | None = None


class _Spec(Struct, rename="camel"):
    groups: list[_Group]
    queue: str = ""
    suspend: bool = False
    replicas: Count | None = None
    scaled_group: str = ""
    generate_token: bool = False


class _WorkerSet(Struct):
    metadata: Metadata
    spec: _Spec
    status: dict[str, Any] | None = None


class Wanted(Struct, frozen=True):
    """One version of a WorkerSet. Templates and autoscaling settings are by group."""

    fact: WorkerSet
    templates: dict[str, Json]
    autoscale: dict[str, Autoscale]
    version: str
    status: Json
    # The group whose count came from `spec.replicas`, if any.
    scaled_group: str = ""
    generate_token: bool = False


_decode = msgspec.json.Decoder(_WorkerSet).decode


def read_worker_set(raw: Raw | bytes) -> Wanted:
    """Raises one of `UNREADABLE`, which names the field at fault."""
    found = _decode(raw)
    meta, spec = found.metadata, found.spec
    said = dict(topology_annotations(meta.annotations or {}))
    templates = {group.name: _annotated(group.template, said) for group in spec.groups}
    if len(templates) < len(spec.groups):
        raise ValueError("two groups have the same name - at `$.spec.groups`")
    scaled = ""
    if spec.replicas is not None:
        group = _scaled_group(spec)
        scaled, group.replicas = group.name, spec.replicas
    fact = WorkerSet(
        uid=meta.uid,
        namespace=meta.namespace,
        name=meta.name,
        generation=meta.generation,
        groups=tuple(map(_read_group, spec.groups)),
        queue=spec.queue,
        suspend=spec.suspend,
        deleting=meta.deletion_timestamp is not None,
        created_ms=read_time_ms(meta.creation_timestamp),
        traceparent=meta.traceparent(),
    )
    autoscale = {group.name: group.autoscale for group in spec.groups if group.autoscale}
    version, status = meta.resource_version, found.status or {}
    return Wanted(fact, templates, autoscale, version, status, scaled, spec.generate_token)


def _scaled_group(spec: _Spec) -> _Group:
    """The CRD has the same rule, so that the API server refuses a scale that would be unclear."""
    if spec.scaled_group:
        groups = [group for group in spec.groups if group.name == spec.scaled_group]
    else:
        groups = [group for group in spec.groups if group.min_replicas != group.max_replicas]
    groups = [group for group in groups if group.autoscale is None]
    if len(groups) != 1:
        raise ValueError(
            "replicas counts one group, which has no autoscale of its own. "
            "Name that group in spec.scaledGroup - at `$.spec.replicas`"
        )
    return groups[0]


def _annotated(template: Json, defaults: dict[str, str]) -> Json:
    """New pods get their set's topology. It is not in the template's hash, so it replaces none."""
    if not defaults:
        return template
    own = msgspec.convert(template.get("metadata") or {}, Metadata).annotations or {}
    metadata = (template.get("metadata") or {}) | {"annotations": defaults | own}
    return template | {"metadata": metadata}


def _read_group(group: _Group) -> WorkerGroup:
    if group.max_replicas is not None and group.min_replicas > group.max_replicas:
        raise ValueError(f"minReplicas of the group {group.name!r} is above its maxReplicas")
    template = msgspec.json.encode(group.template, order="deterministic")
    return WorkerGroup(
        name=group.name,
        replicas=group.replicas,
        min_replicas=group.min_replicas,
        max_replicas=group.max_replicas,
        hosts=group.hosts_per_replica,
        suspend=group.suspend,
        autoscaled=group.autoscale is not None,
        template=hashlib.sha256(template).hexdigest()[:10],
        workers_to_delete=group.workers_to_delete,
    )
