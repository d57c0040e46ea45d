"""All projections of one era, side by side."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import msgspec

from wakeline.events.base import Event
from wakeline.events.facts.applications import FROM_WORKER_SET
from wakeline.events.position import START, Position, position_at, sequence_of
from wakeline.events.stamp import Stamp
from wakeline.events.types.cluster import ApplicationDeclared, PodObserved
from wakeline.events.types.placements import PlacementRevoked, PodDeferred, PodPlaced
from wakeline.projections.applications import Applications
from wakeline.projections.base import Handler, Projection, handlers_of
from wakeline.projections.cluster import Cluster
from wakeline.projections.devices import Devices
from wakeline.projections.doubts import Doubts
from wakeline.projections.evictions import Evictions
from wakeline.projections.gang_runs import GangRuns
from wakeline.projections.gangs import Gangs
from wakeline.projections.health import Health
from wakeline.projections.holds import Holds
from wakeline.projections.job_orders import JobOrders
from wakeline.projections.models import Models
from wakeline.projections.namespaces import Namespaces
from wakeline.projections.publishers import Publishers
from wakeline.projections.queues import Queues
from wakeline.projections.refused_nodes import RefusedNodes
from wakeline.projections.rivals import Rivals
from wakeline.projections.run_history import RunHistory
from wakeline.projections.run_times import RunTimes
from wakeline.projections.scopes import Scope
from wakeline.projections.storage import Storage
from wakeline.projections.watched import Watched
from wakeline.projections.workers import Workers
from wakeline.projections.writers import Writers

_CLOCK_SECTION = "clock"


class State:
    """Projections fold each event, and are restored, in the order in which they are made here."""

    def __init__(self, scope: Scope = Scope.WHOLE) -> None:
        self.scope = scope
        self.position: Position = START
        self.time_ms = 0
        self.writers = Writers()
        self.holds = Holds(self.writers)
        self.gate = self.holds.gate
        self.cluster = Cluster(self.gate)
        self.applications = Applications(self.cluster)
        self.namespaces = Namespaces()
        self.storage = Storage(self.cluster)
        self.devices = Devices(self.cluster)
        self.workers = Workers(self.cluster)
        self.queues = Queues(self.cluster, self.applications)
        self.gangs = Gangs(self.cluster)
        self.gang_runs = GangRuns(self.cluster, self.gangs, self.workers)
        self.run_times = RunTimes(self.cluster)
        self.evictions = Evictions(self.cluster, self.gangs)
        self.models = Models(self.gate)
        self.watched = Watched()
        self.doubts = Doubts(self.cluster)
        self.refused_nodes = RefusedNodes(self.cluster)
        self.rivals = Rivals(self.cluster, self.writers, self.doubts)
        self.publishers = Publishers()
        self.health = Health(self.cluster)
        self.job_orders = JobOrders(self.cluster, self.gangs)
        self.run_history = RunHistory(self.cluster)

        self.projections = {
            name: value for name, value in vars(self).items() if isinstance(value, Projection)
        }
        self.handlers: dict[type[Event], list[Handler]] = {}
        for projection in sorted(self._in_scope(), key=lambda each: not each.folds_first):
            for event_type, handler in handlers_of(projection):
                self.handlers.setdefault(event_type, []).append(handler)
        if scope is Scope.WORKERS:
            _keep_workers_only(self.handlers, self.cluster)

    def _in_scope(self) -> list[Projection]:
        if self.scope is Scope.MODELS:
            return [self.writers, self.publishers, self.models]
        if self.scope is Scope.WORKERS:
            wanted = [self.cluster, self.applications, self.workers, self.queues, self.models]
            return [self.writers, self.publishers, *wanted]
        return list(self.projections.values())

    def apply(self, events: Iterable[Event], time_ms: int) -> None:
        """Fold events as the next record, without a log: no term or writer is checked."""
        at = Stamp()
        self.time_ms = at.time_ms = time_ms
        for position, event in enumerate(events, position_at(sequence_of(self.position) + 1)):
            self.position = at.position = position
            for handle in self.handlers.get(type(event), ()):
                handle(event, at)

    def digest(self) -> str:
        """A hash of what is known and decided, however the state came to hold it."""
        hasher = hashlib.sha256()
        for name, projection in self.projections.items():
            # An empty projection adds nothing, so that a new one leaves old digests as they were.
            if content := projection.content():
                hasher.update(msgspec.json.encode((name, content), order="deterministic"))
        return hasher.hexdigest()[:32]

    def save(self) -> dict[str, bytes]:
        return {name: b"".join(pieces) for name, pieces in self.capture().items()}

    def capture(self) -> dict[str, Iterator[bytes]]:
        sections = {name: projection.capture() for name, projection in self.projections.items()}
        clock = msgspec.json.encode((self.position, self.time_ms))
        return {_CLOCK_SECTION: iter([clock]), **sections}

    @classmethod
    def restore(cls, sections: Mapping[str, bytes], scope: Scope = Scope.WHOLE) -> "State":
        state = cls(scope)
        clock = msgspec.json.decode(sections[_CLOCK_SECTION], type=tuple[int, int])
        state.position, state.time_ms = clock
        for name, projection in state.projections.items():
            projection.restore(sections[name])
        return state


def _keep_workers_only(handlers: dict[type[Event], list[Handler]], cluster: Cluster) -> None:
    def is_worker(event: PodObserved) -> bool:
        # One that has lost its owner must be followed out of its set.
        owner = event.pod.owner
        return (
            owner is not None and owner.kind == FROM_WORKER_SET
        ) or event.pod.uid in cluster.pods

    def is_worker_set(event: ApplicationDeclared) -> bool:
        return event.application.source == FROM_WORKER_SET

    handlers[PodObserved] = [_only_if(is_worker, handlers[PodObserved])]
    handlers[ApplicationDeclared] = [_only_if(is_worker_set, handlers[ApplicationDeclared])]
    del handlers[PodPlaced], handlers[PodDeferred], handlers[PlacementRevoked]


def _only_if(wanted: Callable[[Any], bool], handlers: list[Handler]) -> Handler:
    def handle(event: Event, at: Stamp) -> None:
        if wanted(event):
            for handler in handlers:
                handler(event, at)

    return handle
