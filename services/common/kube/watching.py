"""`--watch`: any kind, or chosen fields of it, through the same sync as nodes and pods."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Struct

from wakeline.events.base import RECORDER, Event
from wakeline.events.errors import InputError
from wakeline.events.facts.watched import WatchedObject
from wakeline.events.types.watched import (
    ObjectObserved,
    ObjectRemoved,
    WatchedObjectObserved,
    WatchedObjectRemoved,
)
from wakeline.services.common.kube.discovery import Discover, find_resource, full_name
from wakeline.services.common.kube.feed import KubeFeed
from wakeline.services.common.kube.interface import Kube, Resource
from wakeline.services.common.kube.reading.field_paths import FieldPath, parse_path
from wakeline.services.common.kube.reading.watched import read_chosen, read_watched
from wakeline.services.common.runtime.sync import Kind, Mirror
from wakeline.services.common.runtime.writer import Writer


class Watch(Struct, frozen=True):
    """With no `paths`, the kind's outline is logged: conditions, finalizers, counts and so on."""

    resource: Resource
    paths: tuple[FieldPath, ...] = ()


async def find_watches(discover: Discover, texts: Iterable[str]) -> list[Watch]:
    """Each text is `KIND` or `KIND:path,path`. Those that name the same kind are merged."""
    found: dict[tuple[str, str], Watch] = {}
    for text in texts:
        name, colon, fields = (part.strip() for part in text.partition(":"))
        _refuse_secrets(name.partition(".")[0])
        paths = tuple(parse_path(each.strip()) for each in fields.split(",")) if colon else ()
        resource = await find_resource(discover, name)
        _refuse_secrets(resource.kind)
        key = (resource.group, resource.plural)
        earlier = found.get(key, Watch(resource, paths))
        if earlier.resource != resource or bool(earlier.paths) != bool(paths):
            raise InputError(
                f"{resource.plural} are watched twice, in different ways. Give one version of "
                "the kind, and either always with fields or never."
            )
        found[key] = Watch(resource, tuple(dict.fromkeys(earlier.paths + paths)))
    return list(found.values())


def watched_kinds(kube: Kube, writer: Writer, watches: Sequence[Watch]) -> list[Kind[Any]]:
    kinds: list[Kind[Any]] = []
    for watch in watches:
        resource, name = watch.resource, full_name(watch.resource)
        read = functools.partial(read_watched, resource)
        if watch.paths:
            read = functools.partial(read_chosen, resource, watch.paths)
        feed = KubeFeed(kube, resource, read, optional=True)
        kinds.append(Kind(name, feed, _ObjectMirror(writer, name)))
    return kinds


async def drop_unwatched(writer: Writer, watches: Sequence[Watch]) -> None:
    """Remove what an earlier term watched and this one does not, or does in the other way."""
    chosen = {full_name(watch.resource): bool(watch.paths) for watch in watches}
    await writer.append(
        _removal(writer, fact, watched=False)
        for name, table in sorted(writer.state.watched.objects.items())
        for fact in table
        if chosen.get(name) != (fact.values is not None)
    )


def _refuse_secrets(name: str) -> None:
    if name.lower() in ("secret", "secrets"):
        raise InputError("Secrets cannot be watched, since every subscriber can read the log.")


def _is_recorded_outline(writer: Writer, fact: WatchedObject) -> bool:
    """The first release's events mean this and nothing else, and refuse any other writer."""
    return writer.name == RECORDER and fact.values is None


def _removal(writer: Writer, fact: WatchedObject, *, watched: bool) -> Event:
    removed = ObjectRemoved if _is_recorded_outline(writer, fact) else WatchedObjectRemoved
    return removed(fact.resource, fact.thing(), watched)


class _ObjectMirror(Mirror[WatchedObject]):
    def __init__(self, writer: Writer, resource: str) -> None:
        self._writer = writer
        self._objects = writer.state.watched.objects
        self._resource = resource

    def uids(self) -> Iterable[str]:
        table = self._objects.get(self._resource)
        return table.by_uid if table else ()

    def current(self, uid: str) -> WatchedObject | None:
        table = self._objects.get(self._resource)
        return table.by_uid.get(uid) if table else None

    def events(self, before: WatchedObject | None, after: WatchedObject | None) -> Iterable[Event]:
        if after:
            outline = _is_recorded_outline(self._writer, after)
            yield ObjectObserved(after) if outline else WatchedObjectObserved(after)
        elif before:
            yield _removal(self._writer, before, watched=True)
