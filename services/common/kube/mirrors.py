"""Compares nodes and pods with the log, and makes the smallest events that update it."""

from collections.abc import Iterable

from msgspec.structs import replace

from wakeline.events.base import Event
from wakeline.events.facts.applications import FROM_WORKER_SET
from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod
from wakeline.events.position import causes
from wakeline.events.types.cluster import (
    ApplicationDeclared,
    ApplicationRemoved,
    NodeObserved,
    NodeRemoved,
    PodBound,
    PodObserved,
    PodRemoved,
    PodStatusChanged,
)
from wakeline.projections.membership import application_of
from wakeline.projections.state import State
from wakeline.services.common.kube.disruptions import disruption_of
from wakeline.services.common.runtime.sync import Mirror


class NodeMirror(Mirror[Node]):
    def __init__(self, state: State) -> None:
        self.facts = state.cluster.nodes_by_uid

    def events(self, before: Node | None, after: Node | None) -> Iterable[Event]:
        if after:
            yield NodeObserved(after)
        elif before:
            yield NodeRemoved(before.uid, before.name)


class PodMirror(Mirror[Pod]):
    """It also derives applications, and logs each ahead of its first pod.

    WorkerSets are the controller's to declare, unless there is `no_controller` on this log.
    """

    def __init__(self, state: State, *, no_controller: bool = False) -> None:
        self._cluster = state.cluster
        self._applications = state.applications
        self._evictions = state.evictions
        self._no_controller = no_controller
        self._declaring: set[str] = set()
        self._left: dict[str, None] = {}

    def uids(self) -> Iterable[str]:
        return self._cluster.pods

    def current(self, uid: str) -> Pod | None:
        pod = self._cluster.pods.get(uid)
        return (pod.fact.as_observed() if pod.fact.device_claims else pod.fact) if pod else None

    def differs(self, before: Pod | None, after: Pod | None) -> bool:
        if before is None or after is None:
            return before is not after
        return before.node != after.node or before.untimed() != after.untimed()

    def events(self, before: Pod | None, after: Pod | None) -> Iterable[Event]:
        if before and (after is None or after.application != before.application):
            self._left[before.application] = None
        if after is None:
            return self._removal(before) if before else []
        if before and before.grace_ends_ms:
            # The kubelet's last delete cuts the grace period to nothing, which is no news.
            after = replace(after, grace_ends_ms=before.grace_ends_ms)
        status = PodStatusChanged.of(after)
        events: list[Event] = []
        if before:
            updated = status.applied_to(before)
            status_is_new = updated != before
            only_status = after == replace(
                updated, node=before.node or after.node, times=after.times
            )
        else:
            status_is_new, only_status = after.phase != "Pending" or after.terminating, False
        if not only_status:
            events += (*self._declaration(after), PodObserved(after))
        # These follow even a `pod.observed` that says as much, for those who follow only them.
        if after.node and not (before and before.node == after.node):
            events.append(self._bind_of(after, first_seen=before is None))
        if status_is_new:
            events.append(status)
        if after.leaving and not (before and before.leaving):
            events += filter(None, [disruption_of(after, self._evictions)])
        return events

    def leftovers(self, *, thorough: bool) -> Iterable[Event]:
        declared, members = self._applications.declared, self._cluster.members
        ids = sorted(declared.keys() - members.keys()) if thorough else list(self._left)
        self._left.clear()
        self._declaring.clear()
        unused = [declared[id] for id in ids if id in declared and id not in members]
        return [
            ApplicationRemoved(each.id, each.namespace, each.name)
            for each in unused
            if self._is_ours(each.source)
        ]

    def _removal(self, pod: Pod) -> Iterable[Event]:
        if not pod.leaving and (disruption := disruption_of(pod, self._evictions)):
            yield disruption
        yield PodRemoved(pod.uid, pod.namespace, pod.name)

    def _bind_of(self, pod: Pod, *, first_seen: bool) -> PodBound:
        known = self._cluster.pods.get(pod.uid)
        placed_at = known.placed_at if known and known.node == pod.node else 0
        names, bound_ms = (pod.uid, pod.namespace, pod.name), pod.times.bound_ms if pod.times else 0
        return PodBound(*names, pod.node, bound_ms, first_seen, causes=causes(placed_at))

    def _declaration(self, pod: Pod) -> Iterable[Event]:
        if pod.application in self._applications.declared or pod.application in self._declaring:
            return
        application = application_of(pod)
        if self._is_ours(application.source):
            self._declaring.add(pod.application)
            yield ApplicationDeclared(application)

    def _is_ours(self, source: str) -> bool:
        return self._no_controller or source != FROM_WORKER_SET
