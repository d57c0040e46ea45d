"""What the log knows of models, pipelines, experiments, model servers and replicas."""

import hashlib
from typing import Literal

from wakeline.events.base import AGENT, Fact, NamespacedObject, Thing, always_written

_LONGEST_NAME_ON_SERVER = 100


class Declared(NamespacedObject, frozen=True):
    """What the three kinds share. One with a `problem` is invalid, and its spec is left out."""

    generation: int = 0
    deleting: bool = False
    problem: str = ""
    traceparent: str = ""

    def uses(self) -> tuple[str, ...]:
        """The names of the models, in its own namespace, that it sends requests to."""
        return ()


class Version(Fact, frozen=True):
    """One set of a model's files. Its `id` is also the name under which a server holds it."""

    id: str
    model: Thing
    storage_uri: str
    requirements: tuple[str, ...] = ()
    memory_bytes: int = 0


class Model(Declared, frozen=True):
    kind = "model"

    storage_uri: str = ""
    requirements: tuple[str, ...] = ()
    memory_bytes: int = 0
    replicas: int = 1
    server: str = ""

    def version(self) -> Version:
        """Only another UID or address makes another version, so nothing else causes a reload."""
        digest = hashlib.sha256(f"{self.uid} {self.storage_uri}".encode()).hexdigest()[:12]
        id = f"{self.namespace}_{self.name[:_LONGEST_NAME_ON_SERVER]}_{digest}"
        return Version(id, self.thing(), self.storage_uri, self.requirements, self.memory_bytes)


class Source(Fact, frozen=True):
    """Tensors that flow in a pipeline. No `step` means the request, and no `tensor` means all."""

    step: str
    side: Literal["inputs", "outputs"]
    tensor: str = ""


class Join(Fact, frozen=True):
    """Where a step, or the pipeline's answer, takes its tensors from, and their new names."""

    sources: tuple[Source, ...] = ()
    renames: tuple[tuple[Source, str], ...] = ()


class Step(Fact, frozen=True):
    name: str
    takes: Join


class Pipeline(Declared, frozen=True):
    """Each step comes after all that it takes tensors from."""

    kind = "pipeline"

    steps: tuple[Step, ...] = ()
    output: Join = always_written(Join())

    def uses(self) -> tuple[str, ...]:
        return tuple(step.name for step in self.steps)


class Candidate(Fact, frozen=True):
    name: str
    weight: int


class Experiment(Declared, frozen=True):
    """It also takes the requests that are sent to the model named in `default`."""

    kind = "experiment"

    candidates: tuple[Candidate, ...] = ()
    default: str = ""
    mirror: str = ""
    mirror_percent: int = 0

    def uses(self) -> tuple[str, ...]:
        names = (*(candidate.name for candidate in self.candidates), self.mirror)
        return tuple(dict.fromkeys(filter(None, names)))


class Server(Fact, frozen=True):
    """A model server, as its agent sees it. With a `fault`, it does not answer."""

    name: str
    url: str
    capabilities: tuple[str, ...] = ()
    memory_bytes: int = 0
    fault: str = ""

    def is_named_by(self, model: Model) -> bool:
        """`server: pool` also means `pool-0` and `pool-1`, as a StatefulSet names its pods."""
        pool, _, ordinal = self.name.rpartition("-")
        return model.server in ("", self.name) or (model.server == pool and ordinal.isdecimal())

    def lacks(self, model: Model) -> list[str]:
        return [each for each in model.requirements if each not in self.capabilities]

    def suits(self, model: Model) -> bool:
        return self.is_named_by(model) and not self.lacks(model)


class Replica(Fact, frozen=True):
    """A version on a server. It is `stored` if its files are there and it is not loaded."""

    server: str
    version: Version
    state: Literal["stored", "loading", "loaded", "failed"]
    message: str = ""


def agent_of(server: str) -> str:
    """The writer that speaks for a server."""
    return f"{AGENT}-{server}"


def server_thing(server: str) -> Thing:
    return Thing("server", "", server)


def replica_id(server: str, version_id: str) -> str:
    """The id under which the causal gate holds a replica."""
    return f"replica/{server}/{version_id}"
