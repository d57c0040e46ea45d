"""The kinds that are listed and watched only to explain failures."""

import functools
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from wakeline.events.facts.health import KubeWarning
from wakeline.services.common.kube.feed import KubeFeed
from wakeline.services.common.kube.health.pacing import Paced
from wakeline.services.common.kube.interface import EVENTS, EVERYTHING, Kube, Resource, Scope
from wakeline.services.common.kube.reading.warnings import ReadEvent, read_event

# A selector cannot say "or", so it leaves out the commonest of the Normal events instead.
_ROUTINE = ("Scheduled", "Pulling", "Pulled", "Created", "Started", "SuccessfulCreate")


class Source:
    """Fills a table from one kind. `owns` picks that kind's facts, where kinds share a table."""

    listed = EVERYTHING

    def __init__(
        self,
        kube: Kube,
        resource: Resource,
        read: Callable[[Raw], Any],
        table: Paced[Any],
        owns: Callable[[Any], bool] = lambda _: True,
    ) -> None:
        self.name = resource.plural
        self.feed = KubeFeed(kube, resource, read)
        self._table, self._owns = table, owns

    async def list_in_pages(self) -> AsyncGenerator[None, None]:
        """A list that fails removes nothing."""
        feed, unlisted = self.feed, self._known()
        async with aclosing(feed.kube.list_pages(feed.resource, self.listed)) as pages:
            async for page in pages:
                feed.version = page.version
                for uid, fact in map(feed.observe, page.items):
                    unlisted.pop(uid, None)
                    if fact:
                        self.note(uid, fact)
                yield
        for uid in unlisted:
            self.note(uid, None)
        self.publish(listed=True)

    def note(self, uid: str, fact: Any) -> None:
        if fact:
            self._table.put(uid, fact)
        else:
            self._table.drop(uid)

    def publish(self, *, listed: bool = False) -> None:
        """Called after a whole list, or a batch of changes, has been noted."""

    def _known(self) -> dict[str, None]:
        return {uid: None for uid, fact in self._table.known() if self._owns(fact)}


class WarningSource(Source):
    """Event objects that say the same of one thing make one warning.

    The watch has no selector. Events get no bookmarks, so a watch that was sent nothing would have
    the API server read all that it had passed over again, each time that it was renewed.
    """

    listed = Scope(fields=",".join(f"reason!={each}" for each in _ROUTINE))

    def __init__(self, kube: Kube, scheduler_name: str | None, table: Paced[KubeWarning]) -> None:
        super().__init__(kube, EVENTS, functools.partial(read_event, scheduler_name), table)
        self._warning_of: dict[str, str] = {}
        self._parts: dict[str, dict[str, KubeWarning]] = {}
        self._changed: dict[str, None] = {}

    def note(self, uid: str, fact: ReadEvent | None) -> None:
        if old := self._warning_of.pop(uid, None):
            del self._parts[old][uid]
            self._changed[old] = None
        if fact and (new := fact.warning):
            self._warning_of[uid] = new.uid
            self._parts.setdefault(new.uid, {})[uid] = new
            self._changed[new.uid] = None

    def publish(self, *, listed: bool = False) -> None:
        changed, self._changed = self._changed, {}
        for uid in super()._known() | changed if listed else changed:
            if parts := self._parts.get(uid):
                latest = max(parts.values(), key=lambda each: (each.last_ms, str(each)))
                count = sum(each.count for each in parts.values())
                first_ms = min(each.first_ms for each in parts.values())
                self._table.put(uid, replace(latest, count=count, first_ms=first_ms))
            else:
                self._parts.pop(uid, None)
                self._table.drop(uid)

    def _known(self) -> dict[str, None]:
        return dict.fromkeys(self._warning_of)
