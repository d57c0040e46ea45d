"""The scheduler's decisions, as a pure function of the folded state and the time.

Its caches come from the fold alone, so a new planner on the same state decides the same. A line
is parked only while trying it again could not help.
"""

import math
from collections.abc import Hashable
from typing import cast

from wakeline.events.base import Event
from wakeline.events.facts.gangs import Room
from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import Pod
from wakeline.projections.gangs import STARTED
from wakeline.projections.nodes import add_amounts
from wakeline.projections.state import State
from wakeline.services.common.scheduling import gang_waiting
from wakeline.services.common.scheduling.backlog import Backlog, Line
from wakeline.services.common.scheduling.draft import Draft
from wakeline.services.common.scheduling.fit.fitter import Fitter
from wakeline.services.common.scheduling.gang import with_requests
from wakeline.services.common.scheduling.intake import Intake
from wakeline.services.common.scheduling.kept_room import KeptRoom, amounts_of
from wakeline.services.common.scheduling.parking import Parking
from wakeline.services.common.scheduling.pause import Pause, earliest
from wakeline.services.common.scheduling.policy import Turns
from wakeline.services.common.scheduling.preemption import (
    ORDER_TIMEOUT_MS,
    Preemption,
    end_finished_orders,
    noting_setback,
)
from wakeline.services.common.scheduling.queues.policy import QueuePolicy
from wakeline.services.common.scheduling.reasons import Reasons
from wakeline.services.common.scheduling.roster import Roster
from wakeline.services.common.scheduling.turns import gang_turn, pod_turn

# A round is short, so that its first binds start at once and heartbeats go on.
_WORK_PER_ROUND = 384
_REASONS_PER_ROUND = 256
_REASONS_BESIDE_DECISIONS = 32


class Planner:
    """Call `decide`, fold its events, and repeat while it is `busy`. Close it when done."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._changes = state.cluster.track()
        self._fitter = Fitter(state)
        self._policy = QueuePolicy(state)
        self._roster = Roster(state)
        self._backlog = backlog = Backlog()
        self._reasons = Reasons(backlog)
        self._intake = Intake(
            state, self._fitter, self._policy, self._roster, backlog, self._reasons
        )
        self._kept = KeptRoom(state, backlog, self._roster)
        self._preemption = Preemption(state, self._policy, self._roster)
        self._parking = Parking(
            state, self._fitter, self._policy, backlog, self._kept, self._preemption
        )
        self._assumed_on: list[str] = []
        self._decided = False

    def close(self) -> None:
        self._state.cluster.untrack(self._changes)
        self._fitter.close()
        self._policy.close()

    @property
    def busy(self) -> bool:
        """Whether `decide` has more to do even if nothing else happens."""
        return bool(self._decided or self._intake.behind or self._backlog.awake or self._reasons)

    def next_deadline_ms(self) -> int | None:
        """When time alone can next change a decision."""
        orders = self._state.evictions.orders.values()
        return earliest(
            self._backlog.next_deadline_ms(),
            gang_waiting.next_deadline_ms(self._state.gangs.by_id),
            *(order.time_ms + ORDER_TIMEOUT_MS for order in orders),
        )

    def decide(self, now_ms: int) -> list[Event]:
        """One short round. Each decision in it sees the earlier ones."""
        self._catch_up(now_ms)
        if self._intake.behind:
            return []
        events = self._round(now_ms, _WORK_PER_ROUND, math.inf)
        self._decided = bool(events)
        most = _REASONS_BESIDE_DECISIONS if events else _REASONS_PER_ROUND
        return events + self._reasons.tell(self._state.cluster.pending, most)

    def decide_placements(self, now_ms: int, pods: int) -> list[Event]:
        """One round with no limit on its work, and no reasons, until that many pods are placed."""
        self._catch_up(now_ms)
        while self._intake.behind:
            self._catch_up(now_ms)
        return self._round(now_ms, math.inf, pods)

    def _catch_up(self, now_ms: int) -> None:
        changes = self._changes
        self._fitter.refresh()
        self._parking.wake_relieved(changes, self._assumed_on)
        self._policy.refresh()
        self._preemption.residents.mark(changes.usage)
        self._kept.follow(changes)
        for each in self._kept.expected:
            self._fitter.tell_apart_for(each.pod)
        self._intake.catch_up(changes.pods, now_ms)
        for changed in (changes.pods, changes.nodes, changes.usage):
            changed.clear()

    def _round(self, now_ms: int, work: float, pods: float) -> list[Event]:
        draft = Draft(self._state, self._fitter, self._policy, now_ms, work)
        backlog = self._backlog
        end_finished_orders(draft)
        gang_waiting.end_finished_waits(draft, self._roster, backlog)
        if draft.closed:
            return draft.events
        self._kept.refresh()
        self._charge_reservations()
        self._parking.wake_after_syncs(draft.unsynced)
        self._parking.wake_urgent()
        urgent = Turns()
        for line in backlog.urgent:
            if line in backlog.awake:
                urgent.push(line)
        if self._take_turns(draft, urgent, pods, waking=False):
            self._charge_preemptors()
            self._parking.wake_others()
            turns = self._policy.turns()
            for line in backlog.awake:
                turns.push(line)
            self._take_turns(draft, turns, pods, waking=True)
        # If the fold does not take a placement, the pod must come back.
        self._intake.look_again(draft.placed)
        self._assumed_on = draft.touched_nodes()
        return draft.events

    def _take_turns(self, draft: Draft, turns: Turns, pods: float, *, waking: bool) -> bool:
        """Returns whether the round may go on."""
        backlog, relaxations = self._backlog, self._fitter.relaxations
        while not draft.closed and draft.work_left > 0 and len(draft.placed) < pods:
            line = cast("Line | None", turns.pop())
            if line is None:
                return True
            draft.work_left -= 0.5
            placed_before = len(draft.placed)
            if pause := self._turn(draft, line):
                if not draft.closed:
                    self._park(line, pause, draft.now_ms)
                continue
            for uid in draft.placed[placed_before:]:
                backlog.remove(uid)
            if line.entries:
                turns.push(line)
            if waking and backlog.parked and relaxations != self._fitter.relaxations:
                # A pod that was just placed can be what another's affinity or spread waited for.
                relaxations = self._fitter.relaxations
                for woken in self._parking.wake_others():
                    turns.push(woken)
        return False

    def _turn(self, draft: Draft, line: Line) -> Pause | None:
        if line.obstacle:
            return line.obstacle
        gang = self._roster.get(line.gang) if line.gang else None
        if draft.unsynced.syncs:
            pods = [pod.fact for pod in line.pods] if line.gang else [line.head]
            if pause := draft.unsynced.pause(pods, self._fitter):
                return gang_waiting.wait_for_sync(draft, gang, pause) if gang else pause
        barrier = self._kept.against(line)
        draft.work_left -= self._kept.take_work()
        if gang:
            pause = gang_turn(draft, gang, line.pods, barrier, self._preemption)
        else:
            pause = pod_turn(draft, line.first, barrier, self._preemption)
        return pause and noting_setback(draft, line.gang or line.head.uid, pause)

    def _park(self, line: Line, pause: Pause, now_ms: int) -> None:
        restate_ms = self._reasons.settle(line, pause.wait, pause.cause, now_ms)
        self._parking.park(line, pause, earliest(pause.until_ms, restate_ms))

    def _charge_reservations(self) -> None:
        for id, record in self._state.gangs.by_id.items():
            if record.phase == STARTED and (gang := self._roster.get(id)):
                self._charge(gang.payer, record.rooms)
        in_doubt: dict[Hashable, tuple[Pod, Amounts]] = {}
        for each in self._kept.expected:
            if each.pod.spec.managed and each.pod.uid in self._state.cluster.pending:
                _, total = in_doubt.setdefault(self._policy.account_key(each.pod), (each.pod, {}))
                add_amounts(total, each.pod.spec.requests)
        for pod, total in in_doubt.values():
            self._policy.assume(with_requests(pod, total))

    def _charge_preemptors(self) -> None:
        pending = self._state.cluster.pending
        for order in self._state.evictions.orders.values():
            for uid in [uid for uid in order.event.waiting if uid in pending][:1]:
                self._charge(pending[uid].fact, order.event.rooms)

    def _charge(self, pod: Pod, rooms: tuple[Room, ...]) -> None:
        """Room that is kept for a pod counts toward its queue's limits."""
        total: Amounts = {}
        for room in rooms:
            add_amounts(total, amounts_of(room))
        self._policy.assume(with_requests(pod, total))
