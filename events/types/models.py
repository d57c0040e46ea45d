"""Events about serving: what is declared, what servers hold, and what the scheduler decides."""

from wakeline.events.base import AGENT, CONTROLLER, SCHEDULER, Event, Thing
from wakeline.events.facts.models import (
    Declared,
    Experiment,
    Model,
    Pipeline,
    Replica,
    Server,
    Version,
    replica_id,
    server_thing,
)
from wakeline.events.facts.quantities import format_amount
from wakeline.events.facts.waits import Wait
from wakeline.events.words import with_detail


class Declaration(Event, frozen=True):
    writers = frozenset({CONTROLLER})

    spec: Declared

    def about(self) -> tuple[Thing, ...]:
        return (self.spec.thing(),)

    def describe(self) -> str:
        if self.spec.deleting:
            return f"{self.spec.thing()} is being deleted"
        if self.spec.problem:
            return f"{self.spec.thing()} is invalid: {self.spec.problem}"
        return f"{self.spec.thing()} was declared: {self._summary()}"

    def _summary(self) -> str:
        return f"it uses {', '.join(self.spec.uses())}"


class Removal(Event, frozen=True):
    writers = frozenset({CONTROLLER})

    thing: Thing

    def about(self) -> tuple[Thing, ...]:
        return (self.thing,)

    def describe(self) -> str:
        return f"{self.thing} is gone"


class ModelDeclared(Declaration, frozen=True, tag="model.declared"):
    """A Model is new, has changed, or is being deleted."""

    spec: Model

    def _summary(self) -> str:
        count = self.spec.replicas
        return f"{count} replica{'' if count == 1 else 's'} of {self.spec.storage_uri}"


class PipelineDeclared(Declaration, frozen=True, tag="pipeline.declared"):
    """A Pipeline is new, has changed, or is being deleted."""

    spec: Pipeline


class ExperimentDeclared(Declaration, frozen=True, tag="experiment.declared"):
    """An Experiment is new, has changed, or is being deleted."""

    spec: Experiment


class ModelRemoved(Removal, frozen=True, tag="model.removed"):
    """Kubernetes no longer has the Model."""


class PipelineRemoved(Removal, frozen=True, tag="pipeline.removed"):
    """Kubernetes no longer has the Pipeline."""


class ExperimentRemoved(Removal, frozen=True, tag="experiment.removed"):
    """Kubernetes no longer has the Experiment."""


class ModelDeferred(Event, frozen=True, tag="model.deferred"):
    """This generation of the model lacks replicas that fit nowhere, for a new reason."""

    writers = frozenset({SCHEDULER})

    model: Thing
    generation: int
    wait: Wait

    def about(self) -> tuple[Thing, ...]:
        return (self.model,)

    def describe(self) -> str:
        return f"{self.model} waits: {self.wait.message}"


class ModelSettled(Event, frozen=True, tag="model.settled"):
    """The model no longer waits for a server."""

    writers = frozenset({SCHEDULER})

    model: Thing

    def about(self) -> tuple[Thing, ...]:
        return (self.model,)

    def describe(self) -> str:
        return f"{self.model} no longer waits for a server"


class ServerObserved(Event, frozen=True, tag="server.observed"):
    """A server is new, has other settings, or has stopped or begun to answer its agent."""

    writers = frozenset({AGENT})

    server: Server

    def about(self) -> tuple[Thing, ...]:
        return (server_thing(self.server.name),)

    def describe(self) -> str:
        server = self.server
        if server.fault:
            return f"server {server.name} does not answer: {server.fault}"
        memory = format_amount("memory", server.memory_bytes)
        offers = ", ".join(server.capabilities) or "no capabilities"
        return f"server {server.name} answers, with {memory} of memory and {offers}"


class ServerVerdict(Event, frozen=True):
    writers = frozenset({SCHEDULER})

    server: str

    def about(self) -> tuple[Thing, ...]:
        return (server_thing(self.server),)


class ServerLost(ServerVerdict, frozen=True, tag="server.lost"):
    """The server's agent fell silent, so its replicas move."""

    def describe(self) -> str:
        return f"server {self.server} is lost: its agent fell silent"


class ServerFound(ServerVerdict, frozen=True, tag="server.found"):
    """The agent of a lost server is heard again, and is in sync."""

    def describe(self) -> str:
        return f"server {self.server} is back: its agent is in sync"


class ServerForgotten(ServerVerdict, frozen=True, tag="server.forgotten"):
    """A server has been lost for so long that it and its replicas leave the state."""

    def describe(self) -> str:
        return f"server {self.server} stayed lost, and was forgotten"


class ReplicaObserved(Event, frozen=True, tag="replica.observed"):
    """An agent says how a version of a model stands on its server."""

    writers = frozenset({AGENT})

    replica: Replica

    def about(self) -> tuple[Thing, ...]:
        return self.replica.version.model, server_thing(self.replica.server)

    def gate_id(self) -> str:
        return replica_id(self.replica.server, self.replica.version.id)

    def describe(self) -> str:
        replica = self.replica
        how = {"stored": "is not loaded", "failed": "failed to load"}.get(replica.state)
        said = f"{replica.version.model} {how or f'is {replica.state}'} on {replica.server}"
        return with_detail(said, replica.message)


class ReplicaEvent(Event, frozen=True):
    server: str
    version: Version

    def about(self) -> tuple[Thing, ...]:
        return self.version.model, server_thing(self.server)

    def gate_id(self) -> str:
        return replica_id(self.server, self.version.id)


class ReplicaRemoved(ReplicaEvent, frozen=True, tag="replica.removed"):
    """The server no longer holds this version, loaded or as files."""

    writers = frozenset({AGENT})

    def describe(self) -> str:
        return f"{self.version.model} from {self.version.storage_uri} is gone from {self.server}"


class ReplicaPlaced(ReplicaEvent, frozen=True, tag="replica.placed"):
    """The agent must keep this version loaded. An `adopted` one was there already."""

    writers = frozenset({SCHEDULER})

    why: str = ""
    adopted: bool = False

    def describe(self) -> str:
        how = "adopted" if self.adopted else "placed"
        return with_detail(f"{self.version.model} was {how} on {self.server}", self.why)


class ReplicaDrained(ReplicaEvent, frozen=True, tag="replica.drained"):
    """Gateways drop the route now, and the agent unloads after a delay.

    If its load `failed`, `why` is the agent's message, and the server is avoided for a while.
    """

    writers = frozenset({SCHEDULER})

    why: str
    failed: bool = False

    def describe(self) -> str:
        why = f"its load failed: {self.why}" if self.failed else self.why
        return f"{self.version.model} leaves {self.server}: {why}"
