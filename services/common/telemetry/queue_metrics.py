"""The metrics of each queue. In all of them, a parent's figures include its children's."""

import itertools
from bisect import bisect_left
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.utils import floatToGoString

from wakeline.events.facts import evictions
from wakeline.events.facts.nodes import Amounts
from wakeline.projections.queue_ledger import Ledger
from wakeline.projections.queue_tree import QueueTree
from wakeline.projections.scopes import Scope
from wakeline.projections.state import State
from wakeline.services.common.scheduling.quota.standing import Standing, Standings
from wakeline.services.common.telemetry.exposition import gauge, gauge_by

# Users choose the names of queues and resources, so each label has a bound.
MOST_QUEUES = 250
MOST_RESOURCES = 16
_WAIT_BUCKETS_S = (1, 10, 60, 300, 900, 3600, 14_400, 43_200, 86_400, 259_200, float("inf"))
_REASONS = (
    *(evictions.FOR_PRIORITY, evictions.FOR_GUARANTEE, evictions.FOR_OVERSTAY),
    *(evictions.GANG_INCOMPLETE, evictions.GANG_TIMED_OUT),
)
_AMOUNTS: dict[str, tuple[str, Callable[[Standing], Amounts]]] = {
    "usage": ("What a queue's placed pods request.", lambda each: each.used),
    "borrowed": ("What it uses beyond its guarantees.", lambda each: each.borrowed),
    "demand": ("What its waiting pods request.", lambda each: each.demand),
    "held_idle": ("What is free, but kept for its waiting work.", lambda each: each.held_idle),
}


@dataclass(slots=True)
class _Counts:
    waits: list[int] = field(default_factory=lambda: [0] * len(_WAIT_BUCKETS_S))
    waited_s: float = 0
    # All start at zero, or `increase` would miss the first of each.
    victims: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_REASONS, 0))
    # While its guarantee is starved: since when, and a pod of the work that is first in line.
    starved_ms: int | None = None
    first: str = ""


class QueueMetrics:
    """`state` gives None while history is replayed. Judging starvation takes NumPy and the core."""

    def __init__(
        self, state: Callable[[], State | None], now_ms: Callable[[], int], *, judges: bool
    ) -> None:
        self._state, self._now_ms, self._judges = state, now_ms, judges
        self._ledger: Ledger | None = None
        self._tree: QueueTree | None = None
        # The queues that have series.
        self._counts: dict[str, _Counts] = {}

    def count_start(self, state: State, uid: str, time_ms: int) -> None:
        if pod := state.cluster.pods.get(uid):
            waited_s = max(0, time_ms - pod.fact.created_ms) / 1000
            bucket = bisect_left(_WAIT_BUCKETS_S, waited_s)
            for counts in self._counts_of(state, uid):
                counts.waits[bucket] += 1
                counts.waited_s += waited_s
                if counts.first == uid:
                    counts.starved_ms = None

    def count_victim(self, state: State, uid: str, reason: str) -> None:
        for counts in self._counts_of(state, uid) if uid in state.cluster.pods else ():
            counts.victims[reason] = counts.victims.get(reason, 0) + 1

    def tidy(self) -> None:
        """Keep the ledger's list of changes short when scrapes stop."""
        state = self._state()
        if self._ledger and state and self._ledger.tree is state.queues.tree:
            self._ledger.catch_up()
        elif self._ledger:
            self._ledger.close()
            self._ledger = None

    def collect_in_steps(self) -> Iterator[Metric | None]:
        """Events may be folded whenever it yields. None is only a chance to pause."""
        while True:
            state = self._state()
            if state is None or state.scope is not Scope.WHOLE:
                return
            self.tidy()
            if self._ledger:
                break
            self._ledger = yield from Ledger.in_steps(state.queues)
        standings, now_ms = Standings(state, self._ledger), self._now_ms()
        shown = self._shown(standings)
        yield None
        yield from _amounts(shown)
        pods = {each.queue.path: each.waiting_pods for each in shown}
        ages = {each.queue.path: max(0, now_ms - (each.oldest_ms or now_ms)) for each in shown}
        yield _by_queue("waiting_pods", "Its pods that have no node.", pods)
        yield _by_queue("longest_wait_seconds", "The age of the oldest of those.", ages, 1000)
        if self._judges:
            starved = yield from self._starved_for_ms(standings, now_ms)
            help = "How long work that its guarantee covers has been kept waiting by others."
            yield _by_queue("starved_seconds", help, starved, 1000)
        yield from self._counters()
        help = "1 while the newest queue file is refused."
        yield gauge("queue_file_invalid", help, bool(state.queues.fault))

    def _counts_of(self, state: State, uid: str) -> Iterator[_Counts]:
        self._follow(state.queues.tree)
        account = state.queues.account_of(state.cluster.pods[uid].fact)
        for queue in reversed(account.queues):
            if queue.path not in self._counts and not account.refusal:
                self._admit(queue.path)
            if counts := self._counts.get(queue.path):
                yield counts

    def _follow(self, tree: QueueTree) -> None:
        """The file's queues have the first call on series, from the root down."""
        if tree is not self._tree:
            paths = sorted(tree.configured, key=_depth)[:MOST_QUEUES]
            self._counts = {path: self._counts.get(path) or _Counts() for path in paths}
            self._tree = tree

    def _admit(self, path: str) -> None:
        if len(self._counts) < MOST_QUEUES:
            self._counts[path] = _Counts()

    def _shown(self, standings: Standings) -> list[Standing]:
        """A queue that a rule made keeps its series when it is empty, until another needs them."""
        self._follow(standings.ledger.tree)
        present = standings.by_path
        new = [path for path in present if path not in self._counts]
        new = sorted((path for path in new if path not in standings.missing), key=_depth)
        empty = [path for path in self._counts if path not in present]
        for path in empty[: max(0, len(self._counts) + len(new) - MOST_QUEUES)]:
            del self._counts[path]
        for path in new:
            self._admit(path)
        return [present[path] for path in self._counts if path in present]

    def _starved_for_ms(
        self, standings: Standings, now_ms: int
    ) -> Generator[None, None, dict[str, int]]:
        """The time starts again whenever the first in line starts, since reclaiming works."""
        from wakeline.services.common.scheduling.quota.starvation import starved_guarantees

        starved = yield from starved_guarantees(standings, now_ms)
        placed, found = standings.state.cluster.placed, {}
        for path, counts in self._counts.items():
            workload = starved.get(path)
            if workload is None:
                counts.starved_ms = None
            elif counts.starved_ms is None or counts.first in placed:
                counts.starved_ms = now_ms
            counts.first = workload.members[0].fact.uid if workload else ""
            if (each := standings.by_path.get(path)) and each.queue.settings.guaranteed:
                found[path] = now_ms - (counts.starved_ms or now_ms)
        return found

    def _counters(self) -> Iterator[Metric]:
        help = "From a pod's creation until it is bound."
        waits = HistogramMetricFamily("wakeline_queue_wait_seconds", help, labels=["queue"])
        help = "Its pods that Wakeline has evicted."
        victims = CounterMetricFamily("wakeline_queue_victims", help, labels=["queue", "reason"])
        bounds = [floatToGoString(each) for each in _WAIT_BUCKETS_S]  # type: ignore[no-untyped-call]
        for path, counts in self._counts.items():
            buckets = list(zip(bounds, itertools.accumulate(counts.waits), strict=True))
            waits.add_metric([path], buckets, counts.waited_s)
            for reason, count in counts.victims.items():
                victims.add_metric([path, reason], count)
        yield from (waits, victims)


def _amounts(shown: list[Standing]) -> Iterator[Metric]:
    helps = {name: help for name, (help, _) in _AMOUNTS.items()}
    helps |= {"max": "A queue's limit.", "guaranteed": "A queue's guarantee."}
    families = {
        name: GaugeMetricFamily(f"wakeline_queue_{name}", help, labels=["queue", "resource"])
        for name, help in helps.items()
    }
    for each in shown:
        settings = each.queue.settings
        named = ("cpu", "memory", *settings.max, *settings.guaranteed, *each.used, *each.demand)
        zeros = dict.fromkeys(itertools.islice(dict.fromkeys(named), MOST_RESOURCES), 0)
        values = {name: zeros | read(each) for name, (_, read) in _AMOUNTS.items()}
        values |= {"max": settings.max, "guaranteed": settings.guaranteed}
        for name, amounts in values.items():
            for resource in (resource for resource in zeros if resource in amounts):
                value = amounts[resource] / (1000 if resource == "cpu" else 1)
                families[name].add_metric([each.queue.path, resource], value)
    yield from families.values()


def _by_queue(name: str, help: str, values: dict[str, int], per_unit: int = 1) -> Metric:
    return gauge_by(f"queue_{name}", help, "queue", {p: n / per_unit for p, n in values.items()})


def _depth(path: str) -> int:
    return path.count(".")
