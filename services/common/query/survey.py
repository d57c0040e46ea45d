"""Reads the live cluster for an audit, with list and get calls alone."""

from collections.abc import Callable, Iterable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import orjson
from msgspec import Raw

from wakeline.events.errors import InputError
from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.watched import WatchedObject
from wakeline.services.common.kube.discovery import Discover, find_resource, full_name, resources_in
from wakeline.services.common.kube.interface import (
    CONFIG_MAPS,
    NODES,
    PODS,
    SERVICES,
    WORKER_SETS,
    Kube,
    NotFound,
    Refused,
    Resource,
)
from wakeline.services.common.kube.nesting import encode_for_reading
from wakeline.services.common.kube.reading.common import (
    UNREADABLE,
    Metadata,
    read_identity,
    read_metadata,
    read_time_ms,
)
from wakeline.services.common.kube.reading.cutting import read_to_fit
from wakeline.services.common.kube.reading.nodes import read_node
from wakeline.services.common.kube.reading.pods import PodReader
from wakeline.services.common.kube.reading.watched import read_watched
from wakeline.services.common.kube.serving_kinds import EXPERIMENTS, MODELS, PIPELINES

OWN_KINDS = (WORKER_SETS, MODELS, PIPELINES, EXPERIMENTS)


@dataclass
class Found:
    """An object of any kind. `since_ms` has when each condition, and its `deletion`, began."""

    fact: WatchedObject
    since_ms: dict[str, int]
    desired: int | None


@dataclass
class Survey:
    """`objects` has a node or a pod only if it is being deleted, or its kind is listed too."""

    nodes: dict[str, Node] = field(default_factory=dict)
    pods: dict[str, Pod] = field(default_factory=dict)
    objects: dict[str, Found] = field(default_factory=dict)
    listed: dict[str, Resource] = field(default_factory=dict)
    unchecked: list[str] = field(default_factory=list)
    # The API version and kind of each owner that is named.
    owner_kinds: set[tuple[str, str]] = field(default_factory=set)


async def survey(kube: Kube, discover: Discover, watched: Iterable[str]) -> Survey:
    """Besides Wakeline's kinds and the `watched` ones, it lists their owners' and the pods'."""
    found = Survey()

    def take(resource: Resource, read: Callable[[Raw], Any], raw: Raw) -> None:
        fact, problem = read_to_fit(read, raw)
        if problem:
            cut = f"{resource.kind} {fact.name}: {problem}, so it is audited cut down"
            found.unchecked.append(cut)
        (found.pods if resource == PODS else found.nodes)[fact.uid] = fact
        if _note_owner(found, raw).deletion_timestamp:
            _take(found, resource, raw)

    await _each(kube, found, NODES, partial(take, NODES, read_node))
    await _each(kube, found, PODS, partial(take, PODS, PodReader("")))
    resources = list(OWN_KINDS)
    for name in watched:
        with suppress(InputError):
            resources.append(await find_resource(discover, name))
    listed: set[tuple[str, str]] = set()
    looked_up: set[tuple[str, str]] = set()
    while resources:
        for resource in resources:
            # Each version of a kind serves the same objects.
            if (resource.group, resource.plural) not in listed:
                listed.add((resource.group, resource.plural))
                await _list_kind(kube, found, resource)
        resources = []
        for api_version, kind in sorted(found.owner_kinds - looked_up):
            looked_up.add((api_version, kind))
            with suppress(NotFound, Refused):
                served = await resources_in(discover, api_version)
                resources += [each for each in served if each.kind == kind]
    await _get_dependents(kube, found)
    return found


def _note_owner(found: Survey, raw: Raw | bytes) -> Metadata:
    metadata = read_metadata(raw)
    if owner := metadata.controller():
        found.owner_kinds.add((owner.api_version, owner.kind))
    return metadata


async def _list_kind(kube: Kube, found: Survey, resource: Resource) -> None:
    try:
        with suppress(NotFound):
            await _each(kube, found, resource, lambda raw: _take(found, resource, raw))
        found.listed[full_name(resource)] = resource
    except Refused as fault:
        found.unchecked.append(f"{resource.plural}: {fault}")


async def _get_dependents(kube: Kube, found: Survey) -> None:
    sets = [each.fact for each in found.objects.values() if each.fact.kind == WORKER_SETS.kind]
    for resource, prefix in ((SERVICES, ""), (CONFIG_MAPS, "autoscaler-")):
        try:
            for each in sets:
                with suppress(NotFound):
                    body = await kube.get(resource, each.namespace, prefix + each.name)
                    _take(found, resource, encode_for_reading(body))
        except Refused as fault:
            found.unchecked.append(f"{resource.plural}: {fault}")


async def _each(kube: Kube, found: Survey, resource: Resource, take: Callable[[Raw], None]) -> None:
    async with aclosing(kube.list_pages(resource)) as pages:
        async for page in pages:
            for raw in page.items:
                try:
                    take(raw)
                except UNREADABLE as fault:
                    found.unchecked.append(f"{resource.kind} {read_identity(raw).name}: {fault}")


def _take(found: Survey, resource: Resource, raw: Raw | bytes) -> None:
    body = orjson.loads(bytes(raw))
    since_ms, desired = {}, None
    if deleted := _note_owner(found, raw).deletion_timestamp:
        since_ms["deletion"] = read_time_ms(deleted)
    if resource == WORKER_SETS:
        status = body.get("status") or {}
        desired = status.get("desired")
        for part in (status, *status.get("groups", ())):
            for each in part.get("conditions", ()):
                if (each["type"], each["status"]) == ("Suspending", "True"):
                    began_ms = read_time_ms(each.get("lastTransitionTime"))
                    since_ms["Suspending"] = min(began_ms, since_ms.get("Suspending", began_ms))
    fact = read_watched(resource, raw)
    found.objects[fact.uid] = Found(fact, since_ms, desired)
