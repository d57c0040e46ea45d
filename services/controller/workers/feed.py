"""WorkerSets as a kind of the sync procedure. Each one declares an application."""

from collections.abc import Callable, Iterable

from msgspec import Raw

from wakeline.events.base import Event
from wakeline.events.facts.applications import FROM_WORKER_SET
from wakeline.events.facts.workers import WorkerSet
from wakeline.events.types.cluster import ApplicationDeclared, ApplicationRemoved
from wakeline.events.types.workers import WorkerSetObserved, WorkerSetRemoved
from wakeline.projections.state import State
from wakeline.services.common.kube.feed import KubeFeed
from wakeline.services.common.kube.interface import WORKER_SETS, Kube
from wakeline.services.common.kube.reading.worker_sets import Wanted, read_worker_set
from wakeline.services.common.runtime.sync import Mirror


class WorkerSetFeed(KubeFeed[WorkerSet]):
    """Keeps templates and queries, which are not logged. `on_change` gets each UID it reads."""

    def __init__(self, kube: Kube) -> None:
        super().__init__(kube, WORKER_SETS, self._keep, optional=True)
        self.wanted: dict[str, Wanted] = {}
        self.on_change: Callable[[str], None] = lambda uid: None

    async def list(self) -> dict[str, WorkerSet | None]:
        found = await super().list()
        for uid in self.wanted.keys() - found.keys():
            del self.wanted[uid]
        return found

    def forget(self, uid: str) -> None:
        self.wanted.pop(uid, None)

    def _keep(self, raw: Raw) -> WorkerSet:
        wanted = read_worker_set(raw)
        self.wanted[wanted.fact.uid] = wanted
        self.on_change(wanted.fact.uid)
        return wanted.fact


class WorkerSetMirror(Mirror[WorkerSet]):
    def __init__(self, state: State) -> None:
        self.facts = state.workers.sets.by_uid
        self._applications = state.applications.declared

    def events(self, before: WorkerSet | None, after: WorkerSet | None) -> Iterable[Event]:
        # A crash can fall between two records. The set is what a sync compares, so it goes last.
        if after is not None:
            if _is_unknown(after):
                yield ApplicationRemoved(after.uid, after.namespace, after.name)
            elif (
                before is None or _is_unknown(before) or before.application() != after.application()
            ):
                yield ApplicationDeclared(after.application())
            yield WorkerSetObserved(after)
        elif before is not None:
            yield ApplicationRemoved(before.uid, before.namespace, before.name)
            yield WorkerSetRemoved(before.uid, before.namespace, before.name)

    def leftovers(self, *, thorough: bool) -> Iterable[Event]:
        """An application whose set went after a crash between those two records."""
        return [
            ApplicationRemoved(id, application.namespace, application.name)
            for id, application in (self._applications.items() if thorough else ())
            if application.source == FROM_WORKER_SET and id not in self.facts
        ]


def _is_unknown(fact: WorkerSet) -> bool:
    """Whether its groups cannot be read. It then gets no application, so its pods are held."""
    return bool(fact.problem) and not fact.groups
