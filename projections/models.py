"""Models, pipelines, experiments, servers and replicas."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from wakeline.events.facts.models import (
    Experiment,
    Model,
    Pipeline,
    Replica,
    Server,
    Version,
    agent_of,
    replica_id,
)
from wakeline.events.gate import Gate
from wakeline.events.position import START, Position
from wakeline.events.stamp import Stamp
from wakeline.events.types import models as events
from wakeline.projections.base import Projection, folds
from wakeline.projections.table import Table

# How long, at the start of a term, the scheduler and the controller let agents report.
GRACE_S = 5


class Slot(Struct):
    """One version on one server: what the scheduler decided, and what the agent reports."""

    server: str
    version: Version
    # "placed", "drained", or empty while the scheduler has said nothing.
    decision: str = ""
    decided_at: Position = START
    # A state of `Replica`, or empty while the agent has said nothing.
    state: str = ""
    message: str = ""
    reported: Version | None = None
    reported_at: Position = START

    @property
    def routed(self) -> bool:
        return self.state == "loaded" and self.decision != "drained"

    def replica(self) -> Replica | None:
        state: Any = self.state
        return Replica(self.server, self.reported, state, self.message) if self.reported else None


class Failure(Struct, frozen=True):
    """The failed loads, in a row, of one version on one server."""

    version: str
    count: int
    message: str
    time_ms: int
    position: Position


class Models(Projection):
    models: Table[Model]
    pipelines: Table[Pipeline]
    experiments: Table[Experiment]
    servers: dict[str, Server]
    server_at: dict[str, Position]
    lost_at: dict[str, Position]
    on_server: dict[str, dict[str, Slot]]
    waits: dict[str, events.ModelDeferred]
    failures: dict[str, dict[str, Failure]]

    def __init__(self, gate: Gate) -> None:
        self.models = Table(Model)
        self.pipelines = Table(Pipeline)
        self.experiments = Table(Experiment)
        self.tables: dict[str, Table[Any]] = {
            Model.kind: self.models,
            Pipeline.kind: self.pipelines,
            Experiment.kind: self.experiments,
        }
        self.servers = {}
        self.server_at = {}
        self.lost_at = {}
        # The same slots twice: by server and version, and by model UID and (server, version).
        self.on_server = {}
        self.of_model: dict[str, dict[tuple[str, str], Slot]] = {}
        # By model UID, and failures then by server.
        self.waits = {}
        self.failures = {}
        # Lets a reader see that something changed. It is no part of the state.
        self.revision = 0
        self._defaults: tuple[int, dict[tuple[str, str], Experiment]] = (0, {})
        self._gate = gate
        gate.learn_from("model", self.models.by_uid)
        gate.learn_from("server", self.servers)

    def changed_since(self, revision: int) -> bool:
        return self.revision != revision

    def slots_of(self, model_uid: str) -> list[Slot]:
        slots = self.of_model.get(model_uid, {})
        return [slots[key] for key in sorted(slots)]

    def slot(self, server: str, version_id: str) -> Slot | None:
        return self.on_server.get(server, {}).get(version_id)

    def is_held(self, slot: Slot) -> bool:
        return _hold_id(slot) in self._gate.held

    def is_up(self, server: str) -> bool:
        known = self.servers.get(server)
        return known is not None and not known.fault and server not in self.lost_at

    def experiment_on(self, namespace: str, model_name: str) -> Experiment | None:
        """The experiment that takes a model's requests. Of several, the first by name has them."""
        if self._defaults[0] != self.experiments.revision:
            active = [each for each in self.experiments if each.default and not each.deleting]
            by_default = {(each.namespace, each.default): each for each in reversed(active)}
            self._defaults = (self.experiments.revision, by_default)
        return self._defaults[1].get((namespace, model_name))

    @folds(events.ModelDeclared, events.PipelineDeclared, events.ExperimentDeclared)
    def _declared(self, event: events.Declaration, at: Stamp) -> None:
        spec, table = event.spec, self.tables[event.spec.kind]
        namesake = table.named(spec.namespace, spec.name)
        table.put(spec, at.position)
        if namesake and namesake.uid != spec.uid:
            self._forget_model(namesake.uid, at)
        self._gate.met(spec.kind, spec.uid, at)
        self.revision += 1

    @folds(events.ModelRemoved, events.PipelineRemoved, events.ExperimentRemoved)
    def _removed(self, event: events.Removal, at: Stamp) -> None:
        table = self.tables.get(event.thing.kind)
        if table is not None and table.drop(event.thing.uid):
            self._forget_model(event.thing.uid, at)
            self.revision += 1

    @folds(events.ModelDeferred)
    def _deferred(self, event: events.ModelDeferred, at: Stamp) -> None:
        if event.model.uid in self.models.by_uid:
            self.waits[event.model.uid] = event
            self.revision += 1

    @folds(events.ModelSettled)
    def _settled(self, event: events.ModelSettled, at: Stamp) -> None:
        self.waits.pop(event.model.uid, None)
        self.revision += 1

    @folds(events.ServerObserved)
    def _server_observed(self, event: events.ServerObserved, at: Stamp) -> None:
        name = event.server.name
        if at.writer == agent_of(name):
            self.servers[name], self.server_at[name] = event.server, at.position
            self._gate.met("server", name, at)
            self.revision += 1

    @folds(events.ServerLost)
    def _server_lost(self, event: events.ServerLost, at: Stamp) -> None:
        if event.server in self.servers:
            self.lost_at[event.server] = at.position
            self.revision += 1

    @folds(events.ServerFound)
    def _server_found(self, event: events.ServerFound, at: Stamp) -> None:
        self.lost_at.pop(event.server, None)
        self.revision += 1

    @folds(events.ServerForgotten)
    def _server_forgotten(self, event: events.ServerForgotten, at: Stamp) -> None:
        if self.lost_at.pop(event.server, None):
            del self.servers[event.server], self.server_at[event.server]
            slots = self.on_server.get(event.server, {})
            for id in sorted(slots):
                self._clear_failure(slots[id])
                self._drop(slots[id], at)
            self.revision += 1

    @folds(events.ReplicaObserved)
    def _replica_observed(self, event: events.ReplicaObserved, at: Stamp) -> None:
        replica = event.replica
        if at.writer != agent_of(replica.server):
            return
        slot = self._slot_for(replica.server, replica.version)
        slot.state, slot.message = replica.state, replica.message
        slot.reported, slot.reported_at = replica.version, at.position
        if replica.state == "loaded":
            self._clear_failure(slot)
        self._require([slot], at)
        self.revision += 1

    @folds(events.ReplicaRemoved)
    def _replica_removed(self, event: events.ReplicaRemoved, at: Stamp) -> None:
        slot = self.slot(event.server, event.version.id)
        if slot is None or at.writer != agent_of(event.server):
            return
        if slot.decision == "placed":
            slot.state, slot.message, slot.reported, slot.reported_at = "", "", None, at.position
            self._gate.forget(_hold_id(slot), at)
        else:
            self._drop(slot, at)
        self.revision += 1

    @folds(events.ReplicaPlaced)
    def _placed(self, event: events.ReplicaPlaced, at: Stamp) -> None:
        slot = self._slot_for(event.server, event.version)
        slot.decision, slot.decided_at = "placed", at.position
        self.revision += 1

    @folds(events.ReplicaDrained)
    def _drained(self, event: events.ReplicaDrained, at: Stamp) -> None:
        uid, id = event.version.model.uid, event.version.id
        if event.failed and uid in self.models.by_uid:
            failures = self.failures.setdefault(uid, {})
            before = failures.get(event.server)
            count = before.count + 1 if before and before.version == id else 1
            failures[event.server] = Failure(id, count, event.why, at.time_ms, at.position)
        slot = self.slot(event.server, id)
        if slot and slot.state:
            slot.decision, slot.decided_at = "drained", at.position
        elif slot:
            self._drop(slot, at)
        self.revision += 1

    def _slot_for(self, server: str, version: Version) -> Slot:
        return self.slot(server, version.id) or self._add(Slot(server, version))

    def _add(self, slot: Slot) -> Slot:
        self.on_server.setdefault(slot.server, {})[slot.version.id] = slot
        self.of_model.setdefault(slot.version.model.uid, {})[slot.server, slot.version.id] = slot
        return slot

    def _drop(self, slot: Slot, at: Stamp) -> None:
        _discard(self.on_server, slot.server, slot.version.id)
        _discard(self.of_model, slot.version.model.uid, (slot.server, slot.version.id))
        self._gate.forget(_hold_id(slot), at)

    def _clear_failure(self, slot: Slot) -> None:
        failure = self.failures.get(slot.version.model.uid, {}).get(slot.server)
        if failure and failure.version == slot.version.id:
            _discard(self.failures, slot.version.model.uid, slot.server)

    def _forget_model(self, uid: str, at: Stamp) -> None:
        self.waits.pop(uid, None)
        self.failures.pop(uid, None)
        self._require((slot for slot in self.slots_of(uid) if slot.state), at)

    def _require(self, slots: Iterable[Slot], at: Stamp) -> None:
        for slot in slots:
            model = slot.version.model
            self._gate.require(_hold_id(slot), "replica", model, (model.uid, slot.server), at)

    def _slots(self) -> list[Slot]:
        return [slot for uid in sorted(self.of_model) for slot in self.slots_of(uid)]

    def restore(self, saved: bytes) -> None:
        super().restore(saved)
        for slots in self.on_server.values():
            for slot in slots.values():
                self._add(slot)

    def content(self) -> object:
        parts = {
            **{kind: list(table) for kind, table in self.tables.items()},
            "servers": self.servers,
            "lost": sorted(self.lost_at),
            "slots": [(s.server, s.version.id, s.decision, s.replica()) for s in self._slots()],
            "waits": {uid: event.wait for uid, event in self.waits.items()},
            "failures": {
                uid: {server: (f.version, f.count, f.message) for server, f in failures.items()}
                for uid, failures in self.failures.items()
            },
        }
        return {name: part for name, part in parts.items() if part}


def _hold_id(slot: Slot) -> str:
    return replica_id(slot.server, slot.version.id)


def _discard(nested: dict[str, dict[Any, Any]], outer: str, inner: object) -> None:
    del nested[outer][inner]
    if not nested[outer]:
        del nested[outer]
