"""`--watch`: any kind, or chosen fields of it, through the same sync as nodes and pods."""

import asyncio
import logging
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any

from msgspec import Raw, Struct
from msgspec.structs import replace

from wakeline.events.base import RECORDER, Event
from wakeline.events.errors import InputError, WakelineError
from wakeline.events.facts.watched import WatchedObject
from wakeline.events.kinds import kinds_meant, means_another
from wakeline.events.types.watched import (
    ObjectObserved,
    ObjectRemoved,
    WatchedObjectObserved,
    WatchedObjectRemoved,
)
from wakeline.services.common.kube.discovery import (
    Discover,
    NotServed,
    find_resource,
    full_name,
    short_names_of,
)
from wakeline.services.common.kube.feed import KubeFeed
from wakeline.services.common.kube.interface import Kube, Resource
from wakeline.services.common.kube.reading.field_paths import FieldPath, parse_path
from wakeline.services.common.kube.reading.watched import read_chosen, read_watched
from wakeline.services.common.runtime.sync import Kind, Mirror, synchronize
from wakeline.services.common.runtime.throttled_warning import ThrottledWarning
from wakeline.services.common.runtime.writer import Writer

logger = logging.getLogger(__name__)
_LOOK_EVERY_S = 10
_MOST_SHORT_NAMES = 8


class Watch(Struct, frozen=True):
    """With no `paths`, the kind's outline is logged: conditions, finalizers, counts and so on."""

    resource: Resource
    paths: tuple[FieldPath, ...] = ()
    known_as: str = ""
    short_names: tuple[str, ...] = ()

    def read(self, raw: Raw) -> WatchedObject:
        kind = self.resource
        fact = read_chosen(kind, self.paths, raw) if self.paths else read_watched(kind, raw)
        return replace(fact, known_as=self.known_as, short_names=self.short_names)


class Watches(list[Watch]):
    """Those whose kind has been found. `absent` says what is wrong with each of the others."""

    def __init__(self, discover: Discover, texts: Iterable[str]) -> None:
        self._discover = discover
        self._asked = [_parse(text) for text in texts]
        self._found: dict[str, Resource] = {}
        self.absent: list[str] = []

    async def look(self) -> list[Watch]:
        """Returns the watches that are new."""
        absent = []
        for name in dict.fromkeys(name for name, _ in self._asked if name not in self._found):
            try:
                self._found[name] = await find_resource(self._discover, name)
            except NotServed as fault:
                absent.append(str(fault))
        known = {watch.resource for watch in self}
        new = [await self._named(each) for each in self._merged() if each.resource not in known]
        self.extend(new)
        self.absent = absent
        return new

    def _merged(self) -> Iterable[Watch]:
        merged: dict[tuple[str, str], Watch] = {}
        for name, paths in self._asked:
            if (resource := self._found.get(name)) is None:
                continue
            _refuse_secrets(resource.kind)
            key = (resource.group, resource.plural)
            earlier = merged.get(key, Watch(resource, paths))
            if earlier.resource != resource or bool(earlier.paths) != bool(paths):
                raise InputError(
                    f"{resource.plural} are watched twice, in different ways. Give one version of "
                    "the kind, and either always with fields or never."
                )
            merged[key] = Watch(resource, tuple(dict.fromkeys(earlier.paths + paths)))
        return merged.values()

    async def _named(self, watch: Watch) -> Watch:
        """Of two kinds with one name, the first keeps it, even while that one is absent."""
        resource, kind = watch.resource, watch.resource.kind.lower()
        names = (name for name, _ in self._asked)
        earlier = takewhile(lambda name: self._found.get(name) != resource, names)
        taken = means_another(kind, resource.group) or any(kind in kinds_meant(n) for n in earlier)
        return replace(
            watch,
            known_as=f"{kind}.{resource.group}" if taken and resource.group else "",
            short_names=(await short_names_of(self._discover, resource))[:_MOST_SHORT_NAMES],
        )


async def find_watches(discover: Discover, texts: Iterable[str], *, wait: bool = False) -> Watches:
    """Each text is `KIND` or `KIND:path,path`. Those that name the same kind are merged.

    A kind that is not served is an error, unless the caller will `wait` in `watch_late_kinds`.
    """
    watches = Watches(discover, texts)
    await watches.look()
    for fault in watches.absent:
        if not wait:
            raise InputError(fault)
        logger.warning("%s It will be watched once it is installed.", fault)
    return watches


def watched_kinds(kube: Kube, writer: Writer, watches: Sequence[Watch]) -> list[Kind[Any]]:
    kinds: list[Kind[Any]] = []
    for watch in watches:
        name = full_name(watch.resource)
        feed = KubeFeed(kube, watch.resource, watch.read, optional=True)
        kinds.append(Kind(name, feed, _ObjectMirror(writer, name)))
    return kinds


async def watch_late_kinds(kube: Kube, writer: Writer, watches: Sequence[Watch]) -> None:
    """Sync each kind that was absent, from when it is installed. Run it beside the other syncs."""
    warning = ThrottledWarning(logger, "Looking for a watched kind")
    async with asyncio.TaskGroup() as tasks:
        while isinstance(watches, Watches) and watches.absent:
            try:
                new = await watches.look()
            except WakelineError as fault:
                warning.report(fault)
            else:
                await _drop_all_but(writer, watches)
                if new:
                    logger.info("Now watching %s.", ", ".join(each.resource.plural for each in new))
                    tasks.create_task(synchronize(writer, watched_kinds(kube, writer, new)))
            await asyncio.sleep(_LOOK_EVERY_S)


async def drop_unwatched(writer: Writer, watches: Sequence[Watch]) -> None:
    """Remove what an earlier term watched and this one does not, or does in the other way."""
    # Another copy may have found a kind that was absent when this one last looked.
    unsure = isinstance(watches, Watches) and bool(watches.absent)
    await _drop_all_but(writer, watches, keep_unknown=unsure)


async def _drop_all_but(
    writer: Writer, watches: Sequence[Watch], *, keep_unknown: bool = False
) -> None:
    chosen = {full_name(watch.resource): bool(watch.paths) for watch in watches}
    await writer.append(
        _removal(writer, fact, watched=False)
        for name, table in sorted(writer.state.watched.objects.items())
        if name in chosen or not keep_unknown
        for fact in table
        if chosen.get(name) != (fact.values is not None)
    )


def _parse(text: str) -> tuple[str, tuple[FieldPath, ...]]:
    name, colon, fields = (part.strip() for part in text.partition(":"))
    _refuse_secrets(name.partition(".")[0])
    return name, tuple(parse_path(each.strip()) for each in fields.split(",")) if colon else ()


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
