"""Metrics that are read off the fold when Prometheus asks, and so cost nothing in between."""

from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version

from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from wakeline.events.base import AGENT, CONTROLLER, RECORDER, SHIM, role_of
from wakeline.events.gate import NEEDS
from wakeline.events.log.interface import Bounds
from wakeline.events.position import sequence_of
from wakeline.projections.scopes import Scope
from wakeline.projections.state import State
from wakeline.services.common.runtime.host import Host
from wakeline.services.common.runtime.publisher_traffic import PublisherTraffic
from wakeline.services.common.telemetry.exposition import gauge, gauge_by

# Users choose the names of agents, so each label has a bound.
MOST_WRITERS = 250
MOST_REASONS = 50
_SYNCING_ROLES = (CONTROLLER, SHIM, AGENT, RECORDER)


class Gauges(Collector):
    """`bounds` is the log's extent at this scrape, or None if the log did not answer."""

    def __init__(self, host: Host) -> None:
        self.bounds: Bounds | None = None
        self.caught_up = False
        self._host = host
        self._version = version("wakeline")

    def collect(self) -> Iterator[Metric]:
        yield gauge_by("build_info", "The release.", "version", {self._version: 1})
        yield from self._reading()
        yield from self._roles()
        yield from _published(self._host.follower.published)
        # A state that is still being replayed is the past, and would set alerts off.
        if self.caught_up:
            state = self._host.follower.state
            yield from _writers(state)
            yield from _serving(state)
            if state.scope is Scope.WHOLE:
                yield from _work(state)

    def _reading(self) -> Iterator[Metric]:
        follower, bounds = self._host.follower, self.bounds
        same_log = bounds is not None and bounds.log_id == follower.fold.log_id
        unread = bounds.last - follower.fold.sequence if bounds and same_log else follower.lag
        reachable = bounds is not None and not follower.warning.cause
        yield gauge("log_up", "1 if the log can be read.", reachable)
        yield gauge("log_lag_records", "Records not yet folded.", max(0, unread))
        yield gauge("log_sequence", "The last record folded.", follower.fold.sequence)
        if bounds:
            yield gauge("log_size_bytes", "What the log stores.", bounds.stored_bytes)
            yield gauge(
                "log_records", "Records that the log stores.", bounds.last - bounds.first + 1
            )
        yield CounterMetricFamily(
            "wakeline_ignored_records",
            "Records that fencing ignored, or that were no records.",
            follower.ignored_records,
        )

    def _roles(self) -> Iterator[Metric]:
        writers = {each.role.name: each.writer for each in self._host.leaderships}
        leading = {name: bool(writer and writer.current) for name, writer in writers.items()}
        stalled = {name: bool(writer and writer.stalled) for name, writer in writers.items()}
        yield gauge_by("leading", "1 if this process holds the term.", "writer", leading)
        yield gauge_by("stalled", "1 if it leads and its records do not land.", "writer", stalled)
        for each in self._host.leaderships:
            if (missed := getattr(each.role, "missed_wakeups", None)) is not None:
                help = "Decisions that only the periodic retry of all waiting work has found."
                yield CounterMetricFamily("wakeline_missed_wakeups", help, missed)


def _published(traffic: PublisherTraffic) -> Iterator[Metric]:
    help = "Messages from publishers, by whether they counted, or else why not."
    messages = CounterMetricFamily("wakeline_published", help, labels=["writer", "outcome"])
    for labels, count in traffic.messages.items():
        messages.add_metric(labels, count)
    yield messages


def _writers(state: State) -> Iterator[Metric]:
    writers = state.writers
    names = sorted(writers.terms.current, key=lambda name: (role_of(name) == AGENT, name))
    terms = {name: writers.terms.current[name] for name in names[:MOST_WRITERS]}
    claims = {name: sequence_of(term.claimed_at) for name, term in terms.items()}
    starts = {name: term.claimed_ms / 1000 for name, term in terms.items()}
    synced = {
        name: writers.in_sync(name) and not term.cut_off
        for name, term in terms.items()
        if role_of(name) in _SYNCING_ROLES
    }
    brake = {stops: writers.brake.stops == stops for stops in ("evictions", "all")}
    yield gauge_by("term", "The record that began the writer's term.", "writer", claims)
    yield gauge_by("term_start_time_seconds", "When that term began.", "writer", starts)
    yield gauge_by("in_sync", "1 if the writer's term has completed its syncs.", "writer", synced)
    yield gauge_by("brake", "1 for what the brake stops.", "stops", brake)
    yield gauge("era_size_bytes", "The size of the current era.", writers.era_bytes)
    sent = state.publishers.era_bytes
    yield gauge_by("era_published_bytes", "What a publisher has added to it.", "writer", sent)
    yield gauge("era_start_time_seconds", "When that era began.", writers.era_started_ms / 1000)


def _work(state: State) -> Iterator[Metric]:
    cluster, holds = state.cluster, state.gate.held
    held, orphans = dict.fromkeys(NEEDS, 0), dict.fromkeys(NEEDS, 0)
    is_orphan: dict[object, bool] = {}
    for hold in holds.values():
        if hold.missing not in is_orphan:
            is_orphan[hold.missing] = state.holds.is_orphan(hold)
        held[hold.kind] += 1
        orphans[hold.kind] += is_orphan[hold.missing]
    yield gauge_by("held_things", "What the causal gate holds.", "kind", held)
    yield gauge_by(
        "orphans", "Held things whose need a finished sync did not meet.", "kind", orphans
    )

    reasons = Counter(
        pod.wait.code if pod.wait else "Held" if uid in holds else "Undecided"
        for uid, pod in cluster.pending.items()
        if pod.fact.spec.managed
    )
    waiting = {"Held": 0, "Undecided": 0} | dict(reasons.most_common(MOST_REASONS))
    yield gauge_by("waiting_pods", "Wakeline's pods that have no node.", "reason", waiting)
    yield gauge("placed_pods", "Pods that are placed and not yet bound.", len(cluster.placed))
    yield gauge("binds_in_doubt", "Pods with an unrevoked old bind.", len(state.doubts.by_pod))
    yield CounterMetricFamily(
        "wakeline_foreign_binds",
        "Pods that name Wakeline and that something else bound, in this era.",
        state.rivals.last.count if state.rivals.last else 0,
    )
    yield gauge("pods", "Pods in the cluster.", len(cluster.pods))
    yield gauge("nodes", "Nodes in the cluster.", len(cluster.nodes))


def _serving(state: State) -> Iterator[Metric]:
    yield gauge("waiting_models", "Models that lack a server.", len(state.models.waits))
    yield gauge("lost_servers", "Model servers whose agent is silent.", len(state.models.lost_at))
