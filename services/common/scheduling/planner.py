"""The scheduler's decisions, as a pure function of the folded state and the time.

Its caches come from the fold alone and only skip work, so a new planner on the same state decides
the same for each workload.
"""

import math

from wakeline.events.base import Event
from wakeline.events.position import causes
from wakeline.events.types.gangs import GangReleased, GangReserved
from wakeline.projections.gangs import STARTED
from wakeline.projections.state import State
from wakeline.services.common.scheduling.attempt import attempt, start_unopposed, would_start
from wakeline.services.common.scheduling.core import Core, Cycle
from wakeline.services.common.scheduling.gangs.waiting import why_wait_is_over
from wakeline.services.common.scheduling.pending.intake import Intake
from wakeline.services.common.scheduling.pending.pod_class import PodClass
from wakeline.services.common.scheduling.pending.queue import SchedulingQueue
from wakeline.services.common.scheduling.pending.reporter import Reporter
from wakeline.services.common.scheduling.pending.requeue import Requeue
from wakeline.services.common.scheduling.preemption.orders import end_finished_orders
from wakeline.services.common.scheduling.reasons import Retry, Unschedulable, earliest
from wakeline.services.common.scheduling.work import WORK_PER_STEP, Search, finish
from wakeline.services.common.scheduling.workload import Workload

# How often a scheduler calls `retry_all`.
RETRY_ALL_EVERY_S = 600
_REASONS_PER_CYCLE = 256
_REASONS_BESIDE_DECISIONS = 32
_RELEASES_PER_CYCLE = 256
_CLOCK_JITTER_MS = 1000


class Planner:
    """Call `decide`, fold its events, and repeat while it is `busy`. Close it when done."""

    def __init__(self, state: State, most_restated: float = math.inf) -> None:
        """While more than `most_restated` kinds of work wait, their reasons may be out of date."""
        self._state, self._most_restated = state, most_restated
        # How many decisions `retry_all` has led to. Each is a change that went unnoticed.
        self.missed_wakeups = 0
        self.retries_all = False
        # The cycle under way, and the position of the state that it began on.
        self._cycle: Search[list[Event]] | None = None
        self._position = state.position
        self._decided = False
        self._start()

    def close(self) -> None:
        if self._cycle:
            self._cycle.close()
        self._core.close()

    @property
    def searching(self) -> bool:
        """Whether a cycle is under way. If the state changes meanwhile, all caches are lost."""
        return self._cycle is not None

    @property
    def busy(self) -> bool:
        """Whether `decide` has more to do even if nothing else happens."""
        waiting = self._queue.active or self._reporter or self._requeue.busy
        return bool(self._cycle or self._decided or self.retries_all or waiting)

    @property
    def work_spent(self) -> float:
        """Since its caches were last made anew."""
        return self._core.work.spent

    def next_deadline_ms(self) -> int | None:
        """When time alone can next change a decision."""
        core = self._core
        return earliest(
            self._requeue.next_deadline_ms(),
            *core.orders.deadlines_ms.values(),
            *core.reservations.lapses_ms.values(),
            *self._started.values(),
        )

    def retry_all(self) -> None:
        """Try everything that waits once more, in time that nothing else needs."""
        self.retries_all = True

    def decide(self, now_ms: int) -> list[Event]:
        """One short step. Most steps are a whole cycle, whose decisions go into one record."""
        if self._cycle is None or self._position != self._state.position:
            self._begin(now_ms, math.inf)
        assert self._cycle
        self._core.work.begin_step()
        try:
            next(self._cycle)
        except StopIteration as end:
            self._cycle, self._decided = None, bool(end.value)
            most = _REASONS_BESIDE_DECISIONS if end.value else _REASONS_PER_CYCLE
            return [*end.value, *self._reporter.tell(self._state.cluster.pending, most)]
        return []

    def decide_placements(self, now_ms: int, pods: int) -> list[Event]:
        """One cycle with no limit on its work, and no reasons, until that many pods are placed."""
        self._begin(now_ms, pods)
        assert self._cycle
        cycle, self._cycle = self._cycle, None
        return finish(cycle)

    def _start(self) -> None:
        self._core = core = Core(self._state, self._state.time_ms)
        self._queue = queue = SchedulingQueue(core.quota)
        self._intake, self._requeue = Intake(core, queue), Requeue(core, queue, self._most_restated)
        self._reporter = Reporter()
        # The gangs whose record may be obsolete, and when each that has started gives up its room.
        self._unchecked = dict.fromkeys(self._state.gangs.by_id)
        self._started: dict[str, int] = {}

    def _begin(self, now_ms: int, pods: float) -> None:
        # Rationed searches are put off until a time, which a clock that is set back makes distant.
        is_set_back = now_ms < self._requeue.now_ms - _CLOCK_JITTER_MS
        if self._cycle or is_set_back or self._core.quota.tree is not self._state.queues.tree:
            self.close()
            self._start()
        self._position, self._cycle = self._state.position, self._run(now_ms, pods)

    def _run(self, now_ms: int, pods: float) -> Search[list[Event]]:
        core, requeue = self._core, self._requeue
        yield from core.placer.prepare()
        news = core.refresh(now_ms)
        yield from requeue.catch_up(news, now_ms)
        if self.retries_all:
            self.retries_all = False
            requeue.retry_all()
        holders = (uid for uid in news.pods if uid in self._state.gangs.by_id)
        self._unchecked.update(dict.fromkeys((*news.gangs, *holders)))
        if core.quota.reclaims:
            self._queue.claimants.look_again(self._queue.active, news.topics)
        yield from self._intake.catch_up(news, now_ms)
        yield from self._intake.wake(requeue.take_woken(), now_ms)
        cycle = Cycle(core, now_ms)
        end_finished_orders(cycle)
        yield from self._end_finished_waits(cycle)
        if core.work.ends_step():
            yield
        yield from self._take_turns(cycle, pods)
        # If the fold does not take a placement, the pod must come back.
        self._intake.look_again(cycle.placed)
        return cycle.events

    def _end_finished_waits(self, cycle: Cycle) -> Search[None]:
        unchecked, records = self._unchecked, self._state.gangs.by_id
        unchecked.update(self._queue.left_gangs)
        self._queue.left_gangs.clear()
        unchecked.update({id: None for id, ms in self._started.items() if ms <= cycle.now_ms})
        for id in list(unchecked):
            record, is_queued = records.get(id), self._queue.has_turn(id)
            self._started.pop(id, None)
            if record and (reason := why_wait_is_over(cycle, record, is_queued=is_queued)):
                cycle.conclude(GangReleased(record.gang, reason, causes=causes(record.position)))
                if len(cycle.events) >= _RELEASES_PER_CYCLE:
                    return
            else:
                del unchecked[id]
                if record and record.phase == STARTED:
                    self._started[id] = record.until_ms
            if self._core.work.ends_step(0.1):
                yield

    def _take_turns(self, cycle: Cycle, most_pods: float) -> Search[None]:
        queue, requeue, work = self._queue, self._requeue, self._core.work
        unlimited, began_at, reclaims = most_pods < math.inf, work.spent, self._core.quota.reclaims
        # The classes of lone pods of which one has just started, so that the next is likely to.
        starting: set[PodClass] = set()
        while not cycle.closed and len(cycle.placed) < most_pods:
            if work.ends_step(0.5):
                if not unlimited:
                    return
                work.begin_step()
            if requeue.due:
                yield from requeue.pull(cycle, idle=False)
                if requeue.due:
                    continue
            pods = queue.pop()
            if pods is None:
                yield from requeue.pull(cycle, idle=True)
                if queue.active or requeue.due:
                    continue
                return
            if reclaims and not (pods := (yield from self._give_way(cycle, pods))):
                continue
            if pods in starting and start_unopposed(cycle, pods.entries[0][1]):
                self._dequeue(cycle.placed[-1:], 0)
                continue
            started = yield from self._take_turn(cycle, pods)
            if started and not pods.gang:
                starting.add(pods)
            else:
                starting.discard(pods)
            if work.spent - began_at > WORK_PER_STEP and not unlimited:
                # A turn that pauses starts a new step, and turn after turn could do so for ever.
                return

    def _take_turn(self, cycle: Cycle, pods: PodClass) -> Search[bool]:
        """Returns whether any pod was placed."""
        requeue, work = self._requeue, self._core.work
        spent, placed, retry = work.spent, len(cycle.placed), pods.retried_for
        workload = None if pods.obstacle else self._workload_of(pods)
        cycle.holds_from_ms = cycle.now_ms if retry == Retry.HOLD else requeue.holds_from_ms
        cycle.may_pass_holds = self._may_pass_holds(pods)
        refusal = (yield from attempt(cycle, workload)) if workload else pods.obstacle
        if retry == Retry.AUDIT and (cycle.closed or not refusal):
            self.missed_wakeups += 1
        if refusal and cycle.closed and cycle.events and type(cycle.events[-1]) is GangReserved:
            requeue.held(work.spent - spent)
        if refusal and not cycle.closed:
            self._set_aside(cycle, pods, workload, refusal, work.spent - spent)
        elif uids := cycle.placed[placed:]:
            self._dequeue(uids, retry)
            cycle.puts_off_holds |= self._puts_off_holds(uids)
            return True
        else:
            self._queue.activate(pods)
        return False

    def _give_way(self, cycle: Cycle, pods: PodClass) -> Search[PodClass | None]:
        """Whose turn it is: a claimant's, if this class would start and be evicted for that one.

        With None the step has ended, and the class keeps its turn.
        """
        queue, passed = self._queue, set[PodClass]()
        if cycle.puts_off_holds and not queue.claimants.is_safe(pods):
            # Only the fold shows who can pass those holds now, and would evict this class.
            queue.turns.push(pods)
            cycle.closed = True
            return None
        while queue.claimants.any_active or not self._requeue.at_rest:
            if queue.claimants.is_safe(pods):
                break
            if not (yield from self._requeue.pull_claimants(cycle, pods)):
                queue.turns.push(pods)
                return None
            if (claimant := queue.claimant_against(pods, passed)) is None:
                break
            key = (would_start, pods, len(cycle.placed))
            if not passed and key not in cycle.memo:
                cycle.memo[key] = yield from would_start(cycle, self._workload_of(pods))
            if not passed and not cycle.memo[key]:
                break
            passed.add(pods)
            pods = queue.swap(pods, claimant)
        return pods

    def _may_pass_holds(self, pods: PodClass) -> bool:
        core = self._core
        contested = core.quota.reclaims and core.reservations.any
        return contested and not self._queue.claimants.is_safe(pods)

    def _puts_off_holds(self, placed: list[str]) -> bool:
        reservations, residents = self._core.reservations, self._core.placer.snapshot.residents
        found = filter(None, map(residents.find, placed if reservations.any else ()))
        return any(reservations.are_put_off_by(each.pod, each.node) for each in found)

    def _dequeue(self, placed: list[str], retry: int) -> None:
        for uid in placed:
            self._queue.remove(uid)
        if self._queue.unschedulable.classes:
            self._requeue.placed(retry, placed)

    def _workload_of(self, pods: PodClass) -> Workload:
        if not pods.gang:
            return Workload([pods.entries[0][1]], None, pods.urgent)
        self._core.work.spent += 2 + len(pods.entries) / 16
        members = [pod for _, pod in pods.entries]
        return Workload(members, self._core.gangs.get(pods.gang), pods.urgent)

    def _set_aside(
        self,
        cycle: Cycle,
        pods: PodClass,
        workload: Workload | None,
        refusal: Unschedulable,
        work: float,
    ) -> None:
        if (again_ms := self._reporter.settle(pods, refusal, cycle.now_ms)) and workload:
            refusal.retry_at(again_ms)
        self._core.work.spent += 1
        self._requeue.file(pods, workload, refusal, work + 1.5)
