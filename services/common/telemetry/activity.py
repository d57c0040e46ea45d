"""Counters and latencies, from the events that a process folds once it has caught up."""

from prometheus_client import CollectorRegistry, Counter, Histogram

from wakeline.events.base import Event
from wakeline.events.catalog import EVENT_TYPES
from wakeline.events.stamp import Voided
from wakeline.events.types.cluster import PodBound, PodObserved, PodRemoved
from wakeline.events.types.evictions import PodDisrupted
from wakeline.events.types.gangs import GangPlaced
from wakeline.events.types.placements import PlacementRevoked, PodPlaced
from wakeline.projections.fold import Step
from wakeline.projections.state import State
from wakeline.services.common.runtime.follower import Follower
from wakeline.services.common.telemetry.queue_metrics import QueueMetrics

_BIND_BUCKETS_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_WAIT_BUCKETS_S = (0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 15, 60, 300, 1800, 7200, 43200)


class Activity:
    def __init__(
        self, follower: Follower, registry: CollectorRegistry, queues: QueueMetrics
    ) -> None:
        self._follower, self._queues = follower, queues
        events = Counter("wakeline_events_total", "Events folded.", ["type"], registry=registry)
        # All start at zero, or `increase` would miss the first of each.
        self._counters = {known: events.labels(name) for name, known in EVENT_TYPES.items()}
        self._void = Counter(
            "wakeline_void_decisions_total",
            "Decisions that no longer held where they landed.",
            registry=registry,
        )
        self._bind = Histogram(
            "wakeline_bind_duration_seconds",
            "From a pod's placement until the log shows it bound.",
            buckets=_BIND_BUCKETS_S,
            registry=registry,
        )
        self._scheduling = Histogram(
            "wakeline_scheduling_duration_seconds",
            "From the first sight of a pod until the log shows it bound, waits included.",
            buckets=_WAIT_BUCKETS_S,
            registry=registry,
        )
        self._state: State | None = None
        self._seen_ms: dict[str, int] = {}
        self._placed_ms: dict[str, int] = {}

    def observe(self, step: Step) -> None:
        if step.ignored or step.event is None:
            return
        if self._follower.state is not self._state:
            # Nothing would say that these pods have gone.
            self._state, self._seen_ms, self._placed_ms = self._follower.state, {}, {}
        if counter := self._counters.get(type(step.event)):
            counter.inc()
        if any(isinstance(remark, Voided) for remark in step.remarks):
            self._void.inc()
        else:
            self._time(step.event, step.time_ms)

    def _time(self, event: Event, time_ms: int) -> None:
        match event:
            case PodObserved(pod=pod) if pod.node:
                self._bound(pod.uid, time_ms)
            case PodObserved(pod=pod) if pod.spec.managed:
                self._seen_ms.setdefault(pod.uid, time_ms)
            case PodPlaced():
                self._placed_ms[event.uid] = time_ms
            case GangPlaced():
                self._placed_ms.update((member.uid, time_ms) for member in event.members)
            case PlacementRevoked() if event.uid not in self._follower.state.cluster.placed:
                self._placed_ms.pop(event.uid, None)
            case PodBound():
                self._bound(event.uid, time_ms)
            case PodRemoved():
                self._seen_ms.pop(event.uid, None)
                self._placed_ms.pop(event.uid, None)
            case PodDisrupted() if event.on_behalf_of and not event.restated:
                self._queues.count_victim(self._follower.state, event.uid, event.reason)

    def _bound(self, uid: str, time_ms: int) -> None:
        if uid in self._placed_ms:
            self._queues.count_start(self._follower.state, uid, time_ms)
        for began, histogram in ((self._placed_ms, self._bind), (self._seen_ms, self._scheduling)):
            if uid in began:
                # Two writers' clocks can disagree.
                histogram.observe(max(0, time_ms - began.pop(uid)) / 1000)
