"""Finds a traced thing by its name, since a publisher gives no UID."""

from collections.abc import Callable, Iterable

from wakeline.events.base import Event, Thing
from wakeline.events.types import cluster, health, models, workers

_APPEARING = (
    cluster.PodObserved,
    cluster.NodeObserved,
    health.WorkloadObserved,
    cluster.ApplicationDeclared,
    workers.WorkerSetObserved,
    models.Declaration,
)
_LEAVING = {
    f"{kind}.removed"
    for kind in ("pod", "node", "application", "workerset", "model", "pipeline", "experiment")
} | {health.WorkloadRemoved.wire_name()}


class Names:
    """It is built when first asked, so a log with no published events pays nothing for it."""

    def __init__(self, traced: Callable[[], Iterable[Thing]]) -> None:
        self._traced = traced
        self._by_name: dict[tuple[str, str, str], Thing] | None = None

    def find(self, named: Thing) -> Thing | None:
        if self._by_name is None:
            self._by_name = {_key(thing): thing for thing in self._traced()}
        return self._by_name.get(_key(named))

    def take(self, event: Event) -> None:
        if self._by_name is None:
            return
        if isinstance(event, _APPEARING):
            thing = event.about()[0]
            self._by_name[_key(thing)] = thing
        elif event.wire_name() in _LEAVING:
            for thing in event.about()[:1]:
                if self._by_name.get(_key(thing)) == thing:
                    del self._by_name[_key(thing)]

    def forget(self) -> None:
        self._by_name = None


def _key(thing: Thing) -> tuple[str, str, str]:
    return thing.kind, thing.namespace, thing.name
