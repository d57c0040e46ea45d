"""The table of serving kinds. Declaring, resync, status and finalizers all work from it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Raw

from wakeline.events.base import Event, Thing
from wakeline.events.facts.models import Declared, Experiment, Model, Pipeline
from wakeline.events.types import models as events
from wakeline.projections.state import State
from wakeline.services.common.kube.feed import KubeFeed
from wakeline.services.common.kube.interface import Json, Kube, Resource
from wakeline.services.common.kube.reading import serving_specs as specs
from wakeline.services.common.kube.reading.common import ApiObject, Metadata
from wakeline.services.common.runtime.sync import Kind, TableMirror

MODELS = Resource("wakeline.dev", "v1alpha1", "models", "Model")
PIPELINES = Resource("wakeline.dev", "v1alpha1", "pipelines", "Pipeline")
EXPERIMENTS = Resource("wakeline.dev", "v1alpha1", "experiments", "Experiment")

_LARGEST_SPEC_BYTES = 128 * 1024
_LONGEST_PROBLEM = 600


@dataclass(frozen=True)
class ServingKind:
    resource: Resource
    fact: type[Declared]
    # From the object's name and spec to the fact's own fields.
    read: Callable[[str, Json], dict[str, Any]]
    declared: Callable[[Any], Event]
    removed: Callable[[Thing], Event]

    def fact_of(self, metadata: Metadata, spec: Json) -> Declared:
        """An invalid object is a fact too, so that it gets a status and can be deleted."""
        try:
            if len(msgspec.json.encode(spec)) > _LARGEST_SPEC_BYTES:
                raise ValueError(f"the spec is larger than {_LARGEST_SPEC_BYTES // 1024} KiB")
            fields = self.read(metadata.name, spec)
        except (ValueError, msgspec.ValidationError) as fault:
            fields = {"problem": str(fault).replace("`$.", "`spec.")[:_LONGEST_PROBLEM]}
        return self.fact(
            metadata.uid,
            metadata.namespace,
            metadata.name,
            metadata.generation,
            deleting=metadata.deletion_timestamp is not None,
            traceparent=metadata.traceparent(),
            **fields,
        )

    def removal(self, fact: Declared) -> Event:
        return self.removed(fact.thing())


SERVING_KINDS = (
    ServingKind(MODELS, Model, specs.read_model, events.ModelDeclared, events.ModelRemoved),
    ServingKind(
        PIPELINES, Pipeline, specs.read_pipeline, events.PipelineDeclared, events.PipelineRemoved
    ),
    ServingKind(
        EXPERIMENTS,
        Experiment,
        specs.read_experiment,
        events.ExperimentDeclared,
        events.ExperimentRemoved,
    ),
)


class Stored(ApiObject):
    """An object as Kubernetes last showed it."""

    metadata: Metadata
    spec: Json | None = None
    status: Json | None = None


class ServingFeed(KubeFeed[Declared]):
    """It also keeps what the log has no use for: each object's status, finalizers and version."""

    def __init__(self, kube: Kube, kind: ServingKind) -> None:
        super().__init__(kube, kind.resource, self._read_and_keep, optional=True)
        self.kind = kind
        self.stored: dict[str, Stored] = {}
        self.revision = 0

    def sync_kind(self, state: State) -> Kind[Declared]:
        kind = self.kind
        mirror = TableMirror(state.models.tables[kind.fact.kind], kind.declared, kind.removal)
        return Kind(kind.resource.plural, self, mirror)

    def forget(self, uid: str) -> None:
        self.stored.pop(uid, None)

    async def list(self) -> dict[str, Declared | None]:
        found = await super().list()
        self.stored = {uid: each for uid, each in self.stored.items() if uid in found}
        return found

    def _read_and_keep(self, raw: Raw) -> Declared:
        stored = msgspec.json.decode(raw, type=Stored)
        fact = self.kind.fact_of(stored.metadata, stored.spec or {})
        stored.spec = stored.metadata.annotations = None
        self.stored[fact.uid] = stored
        self.revision += 1
        return fact
