"""What an era had said when it ended, so that the next can tell news from what it only restates."""

from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from wakeline.events.base import CONTROLLER, RECORDER, SHIM, Event
from wakeline.events.types import cluster, models, workers
from wakeline.events.types.evictions import PodDisrupted
from wakeline.events.types.placements import PodDeferred
from wakeline.events.types.watched import ObjectRemoved
from wakeline.projections.state import State
from wakeline.projections.table import Table
from wakeline.projections.writers import QUEUES

# An era knows a writer's part of the cluster once it has synced this kind.
MAIN_KINDS = {SHIM: "pods", RECORDER: "pods", CONTROLLER: QUEUES}
_encode = msgspec.json.Encoder().encode
_Gists = dict[type[Event], Callable[[Any], object]]

# These follow a pod's first `pod.observed`, which says it all. So only news is worth them.
_MILESTONES: _Gists = {
    cluster.PodBound: lambda e: (e.uid, e.node),
    cluster.PodStatusChanged: lambda e: (e.uid, e.phase, e.ready, e.terminating),
    PodDisrupted: lambda e: (e.uid, "leaving"),
}
_REMOVALS = (cluster.PodRemoved, cluster.NodeRemoved, ObjectRemoved)
# What writers conclude, as opposed to what they list.
_VERDICTS: _Gists = {
    PodDeferred: lambda e: (e.uid, "waits", e.wait.code),
    models.ModelDeferred: lambda e: (e.model.uid, "waits", e.wait.code),
    models.ReplicaPlaced: lambda e: (e.server, e.version.id, "placed"),
    workers.PhaseChanged: lambda e: (e.set_uid, e.group, e.phase),
    workers.TroubleChanged: lambda e: (e.set_uid, e.group, e.activity, e.reason),
    workers.GroupAutoscaled: lambda e: (e.set_uid, e.group, _encode(e.scaling)),
}


class Statements:
    """Only hashes are kept, so that the old state can be freed.

    It is `whole` if the state had been folded to the end of its era.
    """

    def __init__(self, state: State, *, whole: bool = True) -> None:
        self.whole = whole
        # Whether the log has lost its last records, so that this is ahead of it.
        self.rolled_back = False
        synced = state.writers.has_synced
        self.writers = {name for name, kind in MAIN_KINDS.items() if synced(name, kind)}
        self._hashes = array("q", sorted(map(hash, _gists_in(state))))
        self._repeated: set[object] = set()

    def mark_listed(self, events: Iterable[Event]) -> Iterator[Event]:
        """The events about an object that a first list has found."""
        for event in events:
            if milestone := _MILESTONES.get(type(event)):
                if not self._has(milestone(event)):
                    yield event
            else:
                yield restated(event) if self._has(_gist_of_listed(event)) else event

    def mark_lost(self, events: Iterable[Event]) -> Iterator[Event]:
        """One object's events that make up for a rollback. The fold needs even the milestones."""
        events = list(events)
        removals = (each for each in events if isinstance(each, _REMOVALS))
        had_gone = any(not self._has(each.about()[0].uid) for each in removals)
        for event in events:
            gist = _MILESTONES.get(type(event), _gist_of_listed)(event)
            yield restated(event) if had_gone or self._has(gist) else event

    def mark_verdict(self, event: Event) -> Event:
        """Each is restated once. If it is reached again later, that is news."""
        verdict = _VERDICTS.get(type(event))
        if verdict and self._has(gist := verdict(event)) and gist not in self._repeated:
            self._repeated.add(gist)
            return restated(event)
        return event

    def _has(self, gist: object) -> bool:
        wanted = hash(gist)
        index = bisect_left(self._hashes, wanted)
        return index < len(self._hashes) and self._hashes[index] == wanted


def restated(event: Event) -> Event:
    return replace(event, restated=True)


def without_milestones(events: Iterable[Event]) -> list[Event]:
    """For a list that nothing came before: what it finds happened before the log began."""
    return [event for event in events if type(event) not in _MILESTONES]


def fact_in(event: Event) -> Any:
    """An event that says how an object is has that object as its first field."""
    return getattr(event, event.__struct_fields__[0])


def _gist_of_listed(event: Event) -> object:
    if isinstance(event, cluster.ApplicationDeclared):
        # Its other fields come from whichever of its pods is listed first.
        return (event.application.id, "declared")
    if isinstance(event, cluster.PodObserved):
        return _encode(event.pod.untimed())
    return _encode(fact_in(event))


def _gists_in(state: State) -> Iterator[object]:
    for uid, pod in state.cluster.pods.items():
        fact = pod.fact
        yield uid
        yield _encode(fact.as_observed())
        yield (uid, fact.phase, fact.ready, fact.terminating)
        if fact.node:
            yield (uid, fact.node)
        if fact.leaving:
            yield (uid, "leaving")
        if pod.wait:
            yield (uid, "waits", pod.wait.code)
    yield from ((id, "declared") for id in state.applications.declared)
    yield from map(_encode, _other_facts(state))
    yield from state.cluster.nodes_by_uid
    yield from (uid for table in state.watched.objects.values() for uid in table.by_uid)
    for uid, deferred in state.models.waits.items():
        yield (uid, "waits", deferred.wait.code)
    for slots in state.models.on_server.values():
        for slot in slots.values():
            yield (slot.server, slot.version.id, slot.decision)
            yield _encode(slot.replica())
    for uid, progress in state.workers.progress.items():
        yield from ((uid, group, phase) for group, phase in progress.phases.items())
        yield from ((uid, group, _encode(each)) for group, each in progress.scalings.items())
        yield from map(_VERDICTS[workers.TroubleChanged], progress.troubles.values())


def _other_facts(state: State) -> Iterator[object]:
    tables: tuple[Table[Any], ...] = (
        *(state.namespaces.table, state.evictions.budgets, state.workers.sets),
        *state.storage.tables.values(),
        *state.devices.tables.values(),
        *state.gangs.pod_groups.values(),
        *state.models.tables.values(),
        *state.watched.objects.values(),
        state.watched.notices,
    )
    for table in tables:
        yield from table.by_uid.values()
    for facts in state.health.tables():
        yield from facts.values()
    yield from state.writers.unread.values()
    yield from state.cluster.nodes_by_uid.values()
    yield from state.models.servers.values()
    yield from (state.queues.file, state.queues.fault)
