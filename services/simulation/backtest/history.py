"""Reads from a log what arrived in a period, how long it ran, and how the cluster changed."""

import math
from contextlib import aclosing
from itertools import pairwise

from wakeline.events.base import CONTROLLER, OBSERVERS, SCHEDULER, Event
from wakeline.events.errors import InputError
from wakeline.events.facts.applications import FROM_WORKER_SET
from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import PodTimes
from wakeline.events.log.interface import Entry, Log
from wakeline.events.types.cluster import (
    ApplicationDeclared,
    NodeObserved,
    NodeRemoved,
    PodBound,
    PodObserved,
    PodRemoved,
    PodStatusChanged,
)
from wakeline.events.types.devices import (
    DeviceClaimObserved,
    DeviceClassObserved,
    DeviceObjectRemoved,
    DeviceSliceObserved,
    DeviceTaintRuleObserved,
)
from wakeline.events.types.evictions import BudgetObserved, BudgetRemoved, EvictionOrdered
from wakeline.events.types.gangs import GangPlaced, PodGroupObserved
from wakeline.events.types.jobs import JobEvent
from wakeline.events.types.lifecycle import BrakeSet, SyncCompleted, TermClaimed
from wakeline.events.types.namespaces import NamespaceObserved
from wakeline.events.types.placements import PodPlaced
from wakeline.events.types.storage import StorageObserved
from wakeline.events.types.workers import WorkerSetObserved
from wakeline.projections.fold import Fold
from wakeline.projections.state import State
from wakeline.projections.writers import QUEUES
from wakeline.services.common.query.blind_spots import blind_at_end
from wakeline.services.common.query.liveness import Listener, present_of
from wakeline.services.common.query.status import is_recording
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.common.runtime.moments import Moment, format_time
from wakeline.services.common.runtime.replay import (
    Progress,
    check_inside,
    compare_to,
    record_time_ms,
    start_for,
    stored_entries,
)
from wakeline.services.common.scheduling.planner import RETRY_ALL_EVERY_S
from wakeline.services.simulation.backtest.claims import device_offers, release_claims
from wakeline.services.simulation.backtest.lineages import Lineages
from wakeline.services.simulation.backtest.period import QUEUE_FILE_EVENTS, Period
from wakeline.services.simulation.backtest.rerun import add_lineages

# These happen again at their own times. What a job needs is never removed, since in a backtest
# the job may still wait by then.
_REPLAYED = (
    *(NodeObserved, NodeRemoved, NamespaceObserved, StorageObserved, PodGroupObserved),
    *(WorkerSetObserved, BudgetObserved, BudgetRemoved, BrakeSet, JobEvent, *QUEUE_FILE_EVENTS),
    *(DeviceClassObserved, DeviceSliceObserved, DeviceClaimObserved, DeviceObjectRemoved),
    DeviceTaintRuleObserved,
)
_NO_TIMES = PodTimes()


async def read_period(
    log: Log,
    since: Moment | None,
    until: Moment | None,
    *,
    restarts: bool = False,
    progress: Progress | None = None,
    listener: Listener | None = None,
) -> Period:
    """It reads on past `until`, to learn how long the period's last jobs ran.

    With no `listener`, the log is taken to end at its last record.
    """
    # Reading can take long, and what is logged meanwhile is not read.
    now_ms, bounds = Clock().now_ms(), await log.bounds()
    if since and until and (since.time_ms or 0) > (until.time_ms or math.inf):
        raise InputError(f"--since, {since}, is later than --until, {until}.")
    # A time before the log's first record means from its start.
    for moment in filter(None, (since if since and since.position is not None else None, until)):
        await check_inside(log, bounds, moment)
    first = await start_for(log, bounds, since) if since else bounds.first
    fold = Fold(bounds.log_id)
    reader = _Reader(fold, since, until)
    async with aclosing(stored_entries(log, bounds, first, progress)) as entries:
        async for entry in entries:
            reader.take(entry)
    state = fold.state
    terms = {name: t.id for name, t in state.writers.terms.current.items() if not t.released}
    heard = await listener.heard_observers(terms) if listener else None
    present = present_of(state.time_ms, now_ms, terms, heard)
    period = reader.finish(present.time_ms, restarts=restarts)
    if listener and (period.until_ms or 0) > state.time_ms:
        period.assumptions += await blind_at_end(state, listener)
    if until and (until.time_ms or 0) > present.time_ms:
        period.assumptions.append(
            f"The log shows the cluster only until {format_time(present.time_ms)}, so the period "
            "ends then."
        )
    return period


class _Reader:
    def __init__(self, fold: Fold, since: Moment | None, until: Moment | None) -> None:
        self._fold, self._since, self._until = fold, since, until
        self._period = Period()
        self._lineages: Lineages | None = None
        self._nodes: dict[str, Node] = {}
        # When each of the scheduler's terms began.
        self._terms_ms: list[int] = []

    def take(self, entry: Entry) -> None:
        if record_time_ms(entry) is None:
            self._fold.apply(entry)
            return
        if self._lineages is None and (not self._since or compare_to(entry, self._since) > 0):
            self._begin_if_sighted()
        if self._until and self._period.until_ms is None and compare_to(entry, self._until) > 0:
            self._period.until_ms = self._asked_end_ms()
            if self._lineages:
                self._lineages.takes_new = False
        for step in self._fold.steps(entry):
            if step.event and not step.ignored:
                if step.writer == SCHEDULER and isinstance(step.event, TermClaimed):
                    self._terms_ms.append(step.time_ms)
                if self._lineages:
                    self._follow(self._lineages, step.event, step.time_ms)

    def finish(self, present_ms: int, *, restarts: bool) -> Period:
        period = self._period
        if self._lineages is None:
            # Jobs run and wait even in a period with no record.
            self._begin_if_sighted()
        if period.until_ms is None:
            period.until_ms = min(self._asked_end_ms(), present_ms) if self._until else present_ms
        if self._lineages is None or period.until_ms <= period.origin_ms:
            raise InputError(
                "There is nothing to replay: the log has no record in that period, or none after "
                "it first knew the cluster's nodes, pods and queues."
            )
        period.restarts = restarts
        if self._since and (self._since.time_ms or math.inf) < period.origin_ms:
            period.assumptions.append(
                f"The log shows the cluster only from {format_time(period.origin_ms)}, so the "
                "period starts then."
            )
        for begun_ms, ended_ms in pairwise([*self._terms_ms, period.until_ms]):
            times_ms = range(begun_ms, ended_ms, 1000 * RETRY_ALL_EVERY_S)
            period.retries_ms += (ms for ms in times_ms if ms > period.origin_ms)
        add_lineages(period, self._lineages, self._fold.state, present_ms)
        release_claims(period)
        period.actual_nodes += device_offers(period)
        return period

    def _asked_end_ms(self) -> int:
        """For a position, that is the time of the last record folded."""
        return (self._until and self._until.time_ms) or self._fold.state.time_ms

    def _begin_if_sighted(self) -> None:
        state, period = self._fold.state, self._period
        period.recording = is_recording(state)
        if not (_has_listed(state, "nodes") and _has_listed(state, "pods")):
            return
        if not (period.recording or state.writers.has_synced(CONTROLLER, QUEUES)):
            return
        period.origin_ms = now_ms = max(state.time_ms, (self._since and self._since.time_ms) or 0)
        period.state = State.restore(state.save())
        period.state.writers.forget_all_but_brake()
        self._nodes = {name: node.fact for name, node in state.cluster.nodes.items()}
        period.actual_nodes = period.nodes()
        self._lineages = lineages = Lineages(now_ms, adopts=period.recording)
        for pod in state.cluster.pods.values():
            lineages.see(pod.fact, now_ms, state, PodTimes(pod.bound_ms or now_ms))

    def _follow(self, lineages: Lineages, event: Event, now_ms: int) -> None:
        state = self._fold.state
        pods = state.cluster.pods
        if isinstance(event, PodBound):
            if pod := pods.get(event.uid):
                lineages.see(pod.fact, now_ms, state, PodTimes(event.bound_ms))
        elif isinstance(event, PodObserved | PodStatusChanged):
            said = event.pod if isinstance(event, PodObserved) else event
            if pod := pods.get(said.uid):
                lineages.see(pod.fact, now_ms, state, said.times or _NO_TIMES)
        elif isinstance(event, PodRemoved):
            lineages.gone(event.uid, now_ms, state)
        elif isinstance(event, PodPlaced | GangPlaced):
            for member in event.members if isinstance(event, GangPlaced) else (event,):
                lineages.note_placed(member.uid, now_ms)
        elif isinstance(event, EvictionOrdered):
            lineages.note_order(event, now_ms)
        elif isinstance(event, SyncCompleted):
            self._drop_unlisted(lineages, now_ms)
        elif _is_replayed(event):
            self._change(lineages, event, now_ms)

    def _drop_unlisted(self, lineages: Lineages, now_ms: int) -> None:
        """A new era starts empty, so it never says what went just before."""
        state = self._fold.state
        for uid in lineages.present() if _has_listed(state, "pods") else ():
            if uid not in state.cluster.pods:
                lineages.gone(uid, now_ms, state)
        for name, node in list(self._nodes.items()) if _has_listed(state, "nodes") else ():
            if name not in state.cluster.nodes:
                self._change(lineages, NodeRemoved(node.uid, name), now_ms)

    def _change(self, lineages: Lineages, event: Event, now_ms: int) -> None:
        cluster, period = self._fold.state.cluster, self._period
        if isinstance(event, NodeObserved):
            self._nodes[event.node.name] = event.node
            period.actual_nodes.append((now_ms, event.node.name, event.node))
        elif isinstance(event, NodeRemoved) and event.name not in cluster.nodes:
            self._nodes.pop(event.name, None)
            period.actual_nodes.append((now_ms, event.name, None))
            for uid in list(usage.pods) if (usage := cluster.usage.get(event.name)) else ():
                lineages.node_lost(uid, now_ms)
        if period.until_ms is None:
            period.changes.append((now_ms, event))


def _has_listed(state: State, kind: str) -> bool:
    return any(state.writers.has_synced(writer, kind) for writer in OBSERVERS)


def _is_replayed(event: Event) -> bool:
    if isinstance(event, ApplicationDeclared):
        return event.application.source == FROM_WORKER_SET
    return isinstance(event, _REPLAYED)
