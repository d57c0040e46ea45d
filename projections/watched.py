"""Kubernetes' own events, and the objects of watched kinds."""

import msgspec
from msgspec import Raw

from wakeline.events.facts.watched import Notice, WatchedObject
from wakeline.events.kinds import WatchedKinds
from wakeline.events.stamp import Stamp
from wakeline.events.types.watched import (
    NoticeExpired,
    NoticeObserved,
    ObjectObserved,
    ObjectRemoved,
    WatchedObjectObserved,
    WatchedObjectRemoved,
)
from wakeline.projections.base import Projection, folds
from wakeline.projections.table import Table


class Watched(Projection):
    def __init__(self) -> None:
        self.objects: dict[str, Table[WatchedObject]] = {}
        self._notices = Table(Notice)

    @property
    def notices(self) -> Table[Notice]:
        """Kept only so that a sync logs none twice. They are history, and no objects to show."""
        return self._notices

    def kinds(self) -> WatchedKinds:
        samples = (next(iter(table.by_uid.values())) for table in self.objects.values())
        return {each.thing().kind: each.kind_names() for each in samples}

    @folds(NoticeObserved)
    def _notice_observed(self, event: NoticeObserved, at: Stamp) -> None:
        self._notices.put(event.notice, at.position)

    @folds(NoticeExpired)
    def _notice_expired(self, event: NoticeExpired, at: Stamp) -> None:
        self._notices.drop(event.uid)

    @folds(ObjectObserved, WatchedObjectObserved)
    def _object_observed(self, event: ObjectObserved, at: Stamp) -> None:
        table = self.objects.setdefault(event.object.resource, Table(WatchedObject))
        table.put(event.object, at.position)

    @folds(ObjectRemoved, WatchedObjectRemoved)
    def _object_removed(self, event: ObjectRemoved, at: Stamp) -> None:
        if table := self.objects.get(event.resource):
            table.drop(event.object.uid)
            if not table:
                del self.objects[event.resource]

    def save(self) -> bytes:
        objects = {name: Raw(self.objects[name].save()) for name in sorted(self.objects)}
        return msgspec.json.encode((objects, Raw(self._notices.save())))

    def restore(self, saved: bytes) -> None:
        objects, notices = msgspec.json.decode(saved, type=tuple[dict[str, Raw], Raw])
        for resource, rows in objects.items():
            self.objects.setdefault(resource, Table(WatchedObject)).restore(rows)
        self._notices.restore(notices)

    def content(self) -> object:
        objects = {resource: list(table) for resource, table in self.objects.items()}
        return (objects, list(self._notices)) if objects or self._notices else None
