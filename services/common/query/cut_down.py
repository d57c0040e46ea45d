"""The objects that the log holds only in part, as `status` and `why` show them."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

from msgspec import Struct

from wakeline.projections.state import State
from wakeline.projections.table import Table

# What follows for an object of each kind.
_EFFECTS = {
    "pod": "Wakeline does not place it, and on a node it still takes its room",
    "node": "it takes no new pods",
    "namespace": "anti-affinity treats it as having any label",
    "persistentvolumeclaim": "pods that use it wait",
    "persistentvolume": "pods that use it wait",
    "storageclass": "no volume is provisioned from it",
    "csinode": "a driver whose limit is not known attaches nothing new there",
    "csidriver": "it provisions only where it reports capacity",
    "csistoragecapacity": "it counts for no node",
    "deviceclass": "pods that ask for it wait",
    "resourceslice": "no device of its pool is given out",
    "devicetaintrule": "no device that it could match is given out",
    "resourceclaim": "pods that use it wait, and its devices stay taken",
    "poddisruptionbudget": "it allows no eviction",
    "podgroup": "its pods wait",
    "workerset": "the controller leaves it alone",
}


class CutDownView(Struct, frozen=True):
    kind: str
    namespace: str
    name: str
    uid: str
    problem: str
    effect: str


def cut_down(state: State) -> list[CutDownView]:
    cluster, storage = state.cluster, state.storage
    tables: tuple[Table[Any], ...] = (
        *(state.namespaces.table, state.evictions.budgets, state.workers.sets),
        *storage.tables.values(),
        *state.devices.tables.values(),
        *state.gangs.pod_groups.values(),
        *state.watched.objects.values(),
    )
    facts: Iterable[Any] = chain(
        cluster.nodes_by_uid.values(), *(t.by_uid.values() for t in tables)
    )
    found = [(fact.thing(), fact.problem) for fact in facts if fact.problem]
    pods = (pod.fact for pod in cluster.pods.values())
    found += [(pod.thing(), pod.spec.problem) for pod in pods if pod.spec.problem]
    views = []
    for thing, problem in found:
        effect = _EFFECTS.get(thing.kind, "some of its fields are left out")
        views.append(
            CutDownView(thing.kind, thing.namespace, thing.name, thing.uid, problem, effect)
        )
    return sorted(views, key=lambda view: (view.kind, view.namespace, view.name))
