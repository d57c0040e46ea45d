"""Reads Kubernetes' own events, and the few fields that are logged of an object of any kind."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import msgspec
from msgspec import Raw

from wakeline.events.base import Thing
from wakeline.events.facts.pods import Owner
from wakeline.events.facts.watched import Notice, ObjectCondition, WatchedObject
from wakeline.services.common.kube.discovery import full_name
from wakeline.services.common.kube.interface import Resource
from wakeline.services.common.kube.reading.common import (
    ApiObject,
    Metadata,
    read_identity,
    read_time_ms,
)
from wakeline.services.common.kube.reading.field_paths import FieldPath, read_values
from wakeline.services.common.kube.reading.warnings import decode_event

# Schedulers and autoscalers each have their own reasons, but all use these words.
_ON_PLACEMENT = re.compile(r"schedul|evict|preempt|bind|gang|scale(up|down)|quota|^outof", re.I)
_COUNTS_OR_SUSPENDS = re.compile(r"replicas$|^parallelism$|^numOfHosts$|^suspend|^paused$", re.I)
_DEEPEST = 5
_MOST_FIELDS = 200
_LONGEST_MESSAGE = 2000


class _Object(ApiObject):
    metadata: Metadata
    spec: Any = None
    status: Any = None


_decode_object = msgspec.json.Decoder(_Object).decode


def read_notice(raw: Raw | bytes) -> Notice:
    event = decode_event(raw)
    meta, about = event.metadata, event.involved_object
    return Notice(
        meta.uid,
        meta.namespace,
        meta.name,
        Thing(about.kind.lower(), about.namespace, about.name, about.uid),
        event.reason[:128],
        event.message[:_LONGEST_MESSAGE],
        (event.source.component or event.reporting_component)[:128],
        read_time_ms(meta.creation_timestamp),
    )


def is_about_placement(notice: Notice) -> bool:
    # The descheduler gives the name of its strategy as the reason.
    return _ON_PLACEMENT.search(notice.reason) is not None or "descheduler" in notice.source


def read_watched(resource: Resource, raw: Raw | bytes) -> WatchedObject:
    found = _decode_object(raw)
    meta, owner = found.metadata, found.metadata.controller()
    listed = found.status.get("conditions") if isinstance(found.status, dict) else None
    conditions = [c for c in listed if isinstance(c, dict)] if isinstance(listed, list) else []
    fields = _fields("", {"spec": found.spec, "status": found.status}, _DEEPEST)
    return WatchedObject(
        meta.uid,
        meta.namespace,
        meta.name,
        resource.kind,
        full_name(resource),
        meta.generation,
        Owner(owner.kind, owner.name, owner.uid) if owner else None,
        tuple(meta.finalizers or ()),
        meta.deletion_timestamp is not None,
        tuple(
            ObjectCondition(
                *(str(each.get(key) or "")[:128] for key in ("type", "status", "reason"))
            )
            for each in conditions[:_MOST_FIELDS]
        ),
        dict(islice(fields, _MOST_FIELDS)),
    )


def read_chosen(resource: Resource, paths: Iterable[FieldPath], raw: Raw) -> WatchedObject:
    meta = read_identity(raw)
    # The items of a list lack these two, and those of a watch have them.
    values, problem = read_values(resource.typed(msgspec.json.decode(raw)), paths)
    names = (meta.uid, meta.namespace, meta.name, resource.kind, full_name(resource))
    return WatchedObject(*names, problem=problem, values=values)


def _fields(path: str, value: object, depth: int) -> Iterator[tuple[str, int | bool]]:
    """Only numbers and booleans, and nothing from a pod template."""
    if isinstance(value, list) and depth:
        for number, item in enumerate(value):
            if isinstance(item, dict):
                label = str(item.get("groupName") or item.get("name") or number)[:63]
                yield from _fields(f"{path}[{label}]", item, depth - 1)
    elif isinstance(value, dict) and depth and "containers" not in value:
        for key, inner in sorted(value.items()):
            place = f"{path}.{key[:63]}".lstrip(".")
            if isinstance(inner, int) and _COUNTS_OR_SUSPENDS.search(key):
                yield place, inner
            else:
                yield from _fields(place, inner, depth - 1)
