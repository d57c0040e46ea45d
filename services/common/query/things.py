"""The things that an era holds, each as its latest fact, worked out from the events alone."""

from typing import Any, NamedTuple

from msgspec.structs import replace

from wakeline.events.base import CONTROLLER, Event, Thing
from wakeline.events.errors import InputError
from wakeline.events.facts import devices, storage
from wakeline.events.facts.applications import Application
from wakeline.events.facts.evictions import DisruptionBudget
from wakeline.events.facts.gangs import PodGroup
from wakeline.events.facts.models import Experiment, Model, Pipeline
from wakeline.events.facts.namespaces import Namespace
from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod, PodTimes
from wakeline.events.facts.watched import WatchedObject
from wakeline.events.facts.workers import WorkerSet
from wakeline.events.types.cluster import PodBound, PodStatusChanged
from wakeline.events.types.models import ReplicaRemoved
from wakeline.events.types.watched import ObjectRemoved
from wakeline.projections.statements import fact_in
from wakeline.projections.writers import WORKER_SETS

# A kind of `KINDS`, and a UID.
Key = tuple[str, str]


class KindOfThing(NamedTuple):
    """`sync` is what `sync.completed` calls the kind, if that is the same for all its things."""

    fact: type
    sync: str = ""


KINDS = {
    "pod": KindOfThing(Pod, "pods"),
    "node": KindOfThing(Node, "nodes"),
    "application": KindOfThing(Application, "pods"),
    "namespace": KindOfThing(Namespace, "namespaces"),
    "object": KindOfThing(WatchedObject),
    "podgroup": KindOfThing(PodGroup),
    "poddisruptionbudget": KindOfThing(DisruptionBudget, "poddisruptionbudgets"),
    "persistentvolumeclaim": KindOfThing(storage.VolumeClaim, "persistentvolumeclaims"),
    "persistentvolume": KindOfThing(storage.Volume, "persistentvolumes"),
    "storageclass": KindOfThing(storage.StorageClass, "storageclasses"),
    "deviceclass": KindOfThing(devices.DeviceClass, "deviceclasses"),
    "resourceslice": KindOfThing(devices.DeviceSlice, "resourceslices"),
    "devicetaintrule": KindOfThing(devices.DeviceTaintRule, "devicetaintrules"),
    "resourceclaim": KindOfThing(devices.DeviceClaim, "resourceclaims"),
    "workerset": KindOfThing(WorkerSet, WORKER_SETS),
    "model": KindOfThing(Model, "models"),
    "pipeline": KindOfThing(Pipeline, "pipelines"),
    "experiment": KindOfThing(Experiment, "experiments"),
}
CONTROLLER_SYNCS = (WORKER_SETS, "models", "pipelines", "experiments")
_KIND_OF = {kind.fact: name for name, kind in KINDS.items()}


class Known(NamedTuple):
    """`sync` names the list that would show that the thing has gone."""

    fact: Any
    sync: str

    @property
    def thing(self) -> Thing:
        thing: Thing = self.fact.thing()
        return thing


def kinds_named(asked: tuple[str, ...]) -> list[str]:
    for each in asked:
        if each not in KINDS:
            raise InputError(f"No kind of thing is named {each!r}. They are: {', '.join(KINDS)}.")
    return sorted(set(asked or KINDS))


class Things:
    """Unlike the state, it keeps pods' timestamps."""

    def __init__(self, kinds: list[str]) -> None:
        self.known: dict[Key, Known] = {}
        self._kinds = frozenset(kinds)

    def take(self, event: Event, writer: str) -> Key | None:
        """Returns the thing that the event may have changed."""
        if isinstance(event, PodBound | PodStatusChanged):
            return self._update_pod(event)
        if event.wire_name().endswith("removed"):
            thing = event.about()[0]
            key = ("object" if isinstance(event, ObjectRemoved) else thing.kind, thing.uid)
            # A replica's removal names its model first.
            if key[0] not in self._kinds or isinstance(event, ReplicaRemoved):
                return None
            self.known.pop(key, None)
            return key
        fact = fact_in(event)
        if (kind := _KIND_OF.get(type(fact), "")) not in self._kinds:
            return None
        key = (kind, fact.thing().uid)
        self.known[key] = Known(fact, _sync_of(kind, fact, writer))
        return key

    def _update_pod(self, event: PodBound | PodStatusChanged) -> Key | None:
        key = ("pod", event.uid)
        if (known := self.known.get(key)) is None:
            return None
        pod: Pod = known.fact
        if isinstance(event, PodStatusChanged):
            pod = replace(event.applied_to(pod), times=event.times or pod.times)
        elif event.node:
            pod = replace(pod, node=event.node)
            if event.bound_ms:
                pod = replace(pod, times=replace(pod.times or PodTimes(), bound_ms=event.bound_ms))
        self.known[key] = Known(pod, known.sync)
        return key


def _sync_of(kind: str, fact: Any, writer: str) -> str:
    if isinstance(fact, WatchedObject):
        return fact.resource
    if isinstance(fact, PodGroup):
        # No sync has this name, so these wait until their writer is in sync on all kinds.
        return f"podgroups of {fact.source}"
    if isinstance(fact, Application) and writer == CONTROLLER:
        return WORKER_SETS
    return KINDS[kind].sync
