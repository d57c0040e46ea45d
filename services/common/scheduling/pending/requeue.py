"""Tries an unschedulable class again when a change could help it, and no more of them than that.

A change only marks rows of the table as candidates. Before a turn, the best candidate is checked
against cheap bounds, and is activated or else ruled out with all that are like it. So when the
room that came free is taken, those behind it cost one comparison.
"""

import heapq
import itertools
from collections.abc import Hashable
from functools import reduce
from operator import or_

import numpy as np

from wakeline.services.common.scheduling.core import Core, Cycle, News
from wakeline.services.common.scheduling.nodes.capacity import Openings
from wakeline.services.common.scheduling.nodes.grid import Integers
from wakeline.services.common.scheduling.pending.bounds import Bounds
from wakeline.services.common.scheduling.pending.hints import hints_for
from wakeline.services.common.scheduling.pending.pacing import Allowance, allowances, rest_ms
from wakeline.services.common.scheduling.pending.pod_class import PodClass
from wakeline.services.common.scheduling.pending.queue import SchedulingQueue
from wakeline.services.common.scheduling.reasons import Retry, Unschedulable, earliest
from wakeline.services.common.scheduling.topics import ANYTHING, TOPOLOGY, USED, Topic
from wakeline.services.common.scheduling.work import Search
from wakeline.services.common.scheduling.workload import Workload

_NODES_COMPARED_SINGLY = 8
_MOST_KEYS_COMPARED = 64
_ROWS_PER_WORK = 5000
_WORK_PER_TIMER = 0.05
# A hold ends its cycle, and has those behind it looked at again.
_WORK_AFTER_HOLD = 40
_SEARCHES = Retry.PLACEMENT | Retry.VICTIMS | Retry.HOLD


class Requeue:
    def __init__(self, core: Core, queue: SchedulingQueue, most_restated: float = np.inf) -> None:
        self._core, self._queue, self._table = core, queue, queue.unschedulable
        self._most_restated = most_restated
        self._allowances = {each.retry: each for each in allowances()}
        # Whether `pull` must be called before the next turn.
        self.due = False
        # Of (time, ticket, row, bits). One counts if its row has not been filed again since.
        self._timers: list[tuple[int, int, int, int]] = []
        self._tickets = itertools.count(1)
        self.now_ms = 0
        self._has_acted = False
        self._node_kinds: dict[Hashable, object] = {}
        self._once_folded: dict[Topic, None] = {}

    @property
    def busy(self) -> bool:
        return any(
            each.has_candidates and (each.left > 0 or each.retry == Retry.FIT)
            for each in self._allowances.values()
        )

    @property
    def at_rest(self) -> bool:
        return not any(each.has_candidates for each in self._allowances.values())

    @property
    def holds_from_ms(self) -> int:
        return self._allowances[Retry.HOLD].exhausted_until_ms or self.now_ms

    def next_deadline_ms(self) -> int | None:
        while self._timers and not self._counts(self._timers[0]):
            heapq.heappop(self._timers)
        evicts = (self._table["restless"] & (Retry.VICTIMS | Retry.RESTATE)).any()
        evicts = evicts or self._core.state.run_times.backfilled
        return earliest(
            self._timers[0][0] if self._timers else None,
            self._core.next_permission_ms(self.now_ms) if evicts else None,
            *(each.exhausted_until_ms for each in self._allowances.values() if each.has_candidates),
        )

    def file(
        self, pods: PodClass, workload: Workload | None, refusal: Unschedulable, work: float
    ) -> None:
        """An attempt of this much work has failed. There is no workload if none was made."""
        table, retry = self._table, pods.retried_for
        del self._queue.active[pods]
        pods.workload = workload
        table.file(pods, hints_for(self._core, workload, refusal) if workload else None)
        assert pods.row is not None
        row, timers = pods.row, [(refusal.until_ms, Retry.NOW)]
        if (refusal.preempts_from_ms or 0) > self.now_ms:
            timers.append((refusal.preempts_from_ms, Retry.VICTIMS))
        timers.append((refusal.holds_from_ms, Retry.HOLD))
        if retry & _SEARCHES and (resting_ms := rest_ms(work)):
            timers.append((self.now_ms + resting_ms, table["restless"].item(row) | Retry.RESTATE))
            table["restless"][row] = 0
        table["filed"][row] = next(self._tickets)
        table[f"from {Retry.VICTIMS}"][row] = refusal.preempts_from_ms or 0
        table[f"from {Retry.HOLD}"][row] = refusal.holds_from_ms or 0
        for time_ms, bits in timers:
            if time_ms is not None:
                heapq.heappush(self._timers, (time_ms, next(self._tickets), row, bits))
        if len(self._timers) > 4 * len(table.classes) + 64:
            self._timers = sorted(filter(self._counts, self._timers))
        if retry:
            self._allowances[Retry.RESTATE if retry == Retry.AUDIT else retry].spend(work)
            self.due = True
        if workload and refusal.stuck:
            self._note_node_kinds(table["node key"].item(row))

    def held(self, work: float) -> None:
        """A hold starts nothing, so even a search for one that succeeds is rationed."""
        self._allowances[Retry.HOLD].spend(work + _WORK_AFTER_HOLD)

    def placed(self, retry: int, uids: list[str]) -> None:
        """These pods were just placed, by a class that was tried again for `retry`."""
        core = self._core
        topics: dict[Topic, None] = {}
        core.quota.publish(topics)
        self._once_folded |= {t: None for t in topics if isinstance(t, tuple) and t[0] == USED}
        residents = core.placer.snapshot.residents
        for uid in uids:
            if resident := residents.find(uid):
                topics.update(dict.fromkeys(residents.changed_by(resident)))
        # In this cycle only what can start counts. Searches follow once the pods are folded.
        if topics and self._table.stir(topics):
            self._note_candidates()
        # Under queues every placement can change which candidate is the best.
        self.due |= bool(retry or core.quota.file) and not self.at_rest

    def catch_up(self, news: News, now_ms: int) -> Search[None]:
        table, self.now_ms = self._table, now_ms
        for allowance in self._allowances.values():
            allowance.refill(now_ms)
        if TOPOLOGY in news.topics:
            self._restate_after_node_changes()
        used, self._once_folded = self._once_folded, {}
        if not table.classes:
            return
        stirred = table["stirred"]
        table.stir(news.topics | used)
        if ANYTHING in news.topics:
            stirred |= table["restless"]
        self._stir_by(news.openings)
        while self._timers and self._timers[0][0] <= now_ms:
            if self._counts(timer := heapq.heappop(self._timers)):
                stirred[timer[2]] |= timer[3]
                if timer[3] & Retry.RESTATE:
                    table["restless"][timer[2]] |= timer[3] & _SEARCHES
            if self._core.work.ends_step(_WORK_PER_TIMER):
                yield
        self._note_candidates()

    def retry_all(self) -> None:
        self._table["stirred"][list(self._table.classes)] |= Retry.AUDIT
        self._note_candidates()

    def take_woken(self) -> list[PodClass]:
        """The classes to activate with no further question."""
        rows = np.flatnonzero(self._table.having(Retry.NOW))
        return [self._table.classes[row] for row in rows.tolist()]

    def pull(self, cycle: Cycle, *, idle: bool) -> Search[None]:
        """Activate the best candidate of each kind. Some kinds wait until the queue is `idle`."""
        for pods in self.take_woken():
            if not pods.obstacle:
                self._queue.activate(pods)
        *searches, reasons = self._allowances.values()
        for allowance in searches:
            if allowance.has_candidates and not (
                yield from self._pull(cycle, allowance, idle=idle)
            ):
                self.due = True
                return
        self.due = False
        if idle and not self._queue.active:
            self._pull_for_reason(reasons)

    def pull_claimants(self, cycle: Cycle, borrower: PodClass) -> Search[bool]:
        """Of each kind, activate the best that could evict it. False if the step ended first."""
        for retry in (Retry.FIT, Retry.PLACEMENT, Retry.VICTIMS):
            allowance = self._allowances[retry]
            if allowance.has_candidates and not (
                yield from self._pull(cycle, allowance, idle=False, borrower=borrower)
            ):
                return False
        return True

    def _pull(
        self, cycle: Cycle, allowance: Allowance, *, idle: bool, borrower: PodClass | None = None
    ) -> Search[bool]:
        """Returns False if the step ended first."""
        table, work, retry = self._table, self._core.work, allowance.retry
        # Room that has come free is never left unused, so that kind only gives way.
        while allowance.left > 0 or (idle and retry == Retry.FIT):
            if retry in (Retry.VICTIMS, Retry.HOLD):
                table.clear_bits("stirred", table[f"from {retry}"] > self.now_ms, retry)
            if not (candidates := table.having(retry)).any():
                allowance.has_candidates = allowance.behind = False
                if retry == Retry.FIT:
                    allowance.fill()
                return True
            if retry != Retry.FIT:
                # One that may simply fit needs no search yet. All ahead of it have had their turn.
                candidates &= ~table.having(Retry.FIT)
            if not len(rows := np.flatnonzero(candidates)):
                return True
            spent, row = work.spent, self._next(allowance, rows, borrower)
            if row is None:
                return True
            pods = table.classes[row]
            work.spent += 2 + len(rows) / _ROWS_PER_WORK
            ruled_out = yield from Bounds(cycle, table, pods, candidates).rule_out(retry)
            if ruled_out is None:
                self._queue.activate(pods, retry)
                return True
            table.clear_bits("stirred", ruled_out, retry)
            self._note_candidates()
            allowance.has_candidates = True
            allowance.spend(work.spent - spent)
            if work.ends_step(len(rows) / _ROWS_PER_WORK):
                return False
        return True

    def _next(self, allowance: Allowance, rows: Integers, borrower: PodClass | None) -> int | None:
        table, queue = self._table, self._queue
        if borrower:
            return queue.claimants.first_among(table, rows, borrower)
        row = allowance.next_in_turn(rows)
        return queue.turns.best(table, rows, table.deciding) if row is None else row

    def _pull_for_reason(self, allowance: Allowance) -> None:
        if not allowance.has_candidates:
            return
        table = self._table
        # Holders and overdue gangs act in such attempts, so every other turn is theirs.
        acting = table["alone"] | (table["restless"] & Retry.RESTATE != 0)
        if len(table.classes) > self._most_restated:
            table.clear_bits("stirred", ~acting, Retry.RESTATE)
        rows = np.flatnonzero(table.having(Retry.RESTATE | Retry.AUDIT))
        allowance.has_candidates = bool(len(rows))
        if len(rows) and allowance.left > 0:
            first = np.flatnonzero(acting & table.having(Retry.RESTATE))
            self._has_acted = len(first) > 0 and not self._has_acted
            if self._has_acted:
                row = int(first[table["filed"][first].argmin()])
            else:
                row = allowance.next_in_turn(rows, always=True) or 0
            retry = Retry.AUDIT if table["stirred"][row] == Retry.AUDIT else Retry.RESTATE
            self._queue.activate(table.classes[row], retry)

    def _note_candidates(self) -> None:
        # Eight rows at a time.
        word = np.bitwise_or.reduce(self._table["stirred"].view(np.uint64))
        bits = reduce(or_, word.tobytes())
        for retry, allowance in self._allowances.items():
            allowance.has_candidates = bool(bits & retry)
        self._allowances[Retry.RESTATE].has_candidates |= bool(bits & Retry.AUDIT)
        self.due |= bool(bits)

    def _counts(self, timer: tuple[int, int, int, int]) -> bool:
        return bool(0 < self._table["filed"][timer[2]] < timer[1])

    def _stir_by(self, openings: Openings) -> None:
        table, snapshot = self._table, self._core.placer.snapshot
        rows = {
            row: had
            for n, had in openings.items()
            if (row := snapshot.grid.rows.get(n)) is not None
        }
        if not rows or not table.resources:
            return
        free = {name: snapshot.capacity.column(name).free for name in table.resources}
        if len(rows) > _NODES_COMPARED_SINGLY:
            most = {name: each[list(rows)].max() for name, each in free.items()}
            nodes = (snapshot.grid.nodes[row] for row in rows)
            served = table.not_pinned_elsewhere(table.fitting_in(most), nodes)
            table.set_bits("stirred", served, Retry.FIT)
            return
        for row, had in rows.items():
            now = {name: each.item(row) for name, each in free.items()}
            served, node = table.served_better(had, now), snapshot.grid.nodes[row]
            # Room that came free and is kept for others gives them a new reason to wait.
            is_kept = node.name in self._core.reservations.nodes
            bits = Retry.FIT | Retry.RESTATE if is_kept else Retry.FIT
            table.set_bits("stirred", table.not_pinned_elsewhere(served, [node]), bits)

    def _restate_after_node_changes(self) -> None:
        """One more node like the others changes counts, but nobody's reason."""
        table, before, self._node_kinds = self._table, self._node_kinds, {}
        changed = np.zeros(table.keys.size, np.bool_)
        for number, key in table.keys.values.items():
            self._note_node_kinds(number)
            changed[number] = key not in before or before[key] != self._node_kinds.get(key)
        if changed.any():
            rows = changed.take(table["node key"]) & (table["limit"] == 0)
            table.set_bits("stirred", rows, Retry.RESTATE)

    def _note_node_kinds(self, number: int) -> None:
        """The rules that refuse nodes to pods of this key, and the sizes of the other nodes."""
        key, placer = self._table.keys.values.get(number), self._core.placer
        if key and key not in self._node_kinds and len(self._node_kinds) < _MOST_KEYS_COMPARED:
            rules, (offers, of_row) = placer.rules(key.key), placer.snapshot.grid.offers
            codes = [code for refusals in rules.refusals.values() for code, _ in refusals]
            present = np.flatnonzero(np.bincount(of_row[rules.allowed])).tolist()
            kinds = {frozenset(offers[each].items()) for each in present}
            self._node_kinds[key] = (tuple(codes), kinds)
