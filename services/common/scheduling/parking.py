"""Parks a line with what its answer rests on, and wakes it when any of that changes."""

import math
from collections.abc import Hashable, Iterable

from wakeline.events.facts.pods import Pod
from wakeline.events.facts.waits import Wait
from wakeline.projections.changes import Changes
from wakeline.projections.nodes import subtract_amounts
from wakeline.projections.state import State
from wakeline.services.common.scheduling.backlog import Backlog, Line
from wakeline.services.common.scheduling.draft import QUEUE_HELD
from wakeline.services.common.scheduling.fit.fitter import Fitter
from wakeline.services.common.scheduling.gang import with_requests
from wakeline.services.common.scheduling.kept_room import KeptRoom
from wakeline.services.common.scheduling.pause import Pause
from wakeline.services.common.scheduling.policy import Policy
from wakeline.services.common.scheduling.preemption import (
    Preemption,
    evictions_could_cure,
    is_cleared,
)
from wakeline.services.common.scheduling.queues.limits import QUOTA_FULL
from wakeline.services.common.scheduling.shortage import is_plain_shortage
from wakeline.services.common.scheduling.unsynced import NOT_IN_SYNC, Unsynced


class Parking:
    def __init__(
        self,
        state: State,
        fitter: Fitter,
        policy: Policy,
        backlog: Backlog,
        kept: KeptRoom,
        preemption: Preemption,
    ) -> None:
        self._state = state
        self._fitter = fitter
        self._policy = policy
        self._backlog = backlog
        self._kept = kept
        self._preemption = preemption
        self._revisions: Hashable = None
        self._standing: Hashable = None
        self._relaxations = 0
        self._unsynced: set[str] = set()
        self._unsynced_basis: Hashable = None

    def park(self, line: Line, pause: Pause, until_ms: int | None) -> None:
        pod, backlog = line.head, self._backlog
        line.lacks_room_for = (pause.kinds or (pod,)) if pause.lacks_room else ()
        members = (each.fact for each in line.pods) if line.gang else (pod,)
        line.limited_like = tuple({self._policy.account_key(p): p for p in members}.values())
        backlog.park(line, until_ms)
        if line.obstacle:
            return
        plain = not line.gang and not line.urgent
        if pause.wait.code == NOT_IN_SYNC:
            backlog.unsynced[line] = None
        elif plain and not pause.lacks_room and self._only_queue_can_help(pod, pause.wait):
            self._file_refused(line, pause.wait, self._circumstances(pod))
        elif plain and is_plain_shortage(pause.wait) and not self._preemption.is_hopeful([pod]):
            # The fitter tells of room freed since it was last asked, so it is asked now.
            self._relaxations = self._fitter.relaxations
            backlog.shortage.add(line, pod.spec.requests, pause.wait, self._standing_of(pod))
        else:
            backlog.stamps[line] = self._stamp(line)

    def wake_relieved(self, changes: Changes, assumed_on: list[str]) -> None:
        """Wake the lines short of resources that these changes to the fold could have helped."""
        cluster, shortage = self._state.cluster, self._backlog.shortage
        if not shortage or self._relaxations == self._fitter.relaxations:
            return
        self._relaxations = self._fitter.relaxations
        rooms = []
        for name in dict.fromkeys([*changes.usage, *assumed_on]):
            if node := cluster.nodes.get(name):
                rooms.append(dict(node.fact.allocatable))
                subtract_amounts(rooms[-1], cluster.used_on(name))
        self._wake(shortage.everyone() if changes.nodes else shortage.relieved_by(rooms))

    def wake_after_syncs(self, unsynced: Unsynced) -> None:
        """A kind that is back in sync can help any line, since victims depend on some as well."""
        parked, state = self._backlog.parked, self._state
        before, self._unsynced = self._unsynced, set(unsynced.syncs)
        if before - self._unsynced:
            self._wake([line for line in parked if not line.obstacle])
        # Which kinds a pod needs changes with its claims, and with the terms of residents.
        elif before and self._unsynced_basis != (
            basis := (state.storage.revision, self._fitter.relaxations)
        ):
            self._unsynced_basis = basis
            self._wake(list(self._backlog.unsynced))

    def wake_urgent(self) -> None:
        self._wake_changed(self._backlog.urgent)

    def wake_others(self) -> list[Line]:
        backlog = self._backlog
        if not (backlog.stamps or backlog.shortage or backlog.quota_waits):
            return []
        fit, queues = self._fitter.relaxations, self._policy.revision
        revisions = (fit, queues, self._kept.revision, self._preemption.revision())
        if revisions == self._revisions:
            return []
        self._revisions = revisions
        woken = self._wake_changed(line for line in backlog.stamps if not line.urgent)
        standing = (queues, self._preemption.residents.lowest)
        if self._standing != standing:
            self._standing = standing
            woken += self._wake([*self._with_other_standing(), *self._no_longer_refused()])
        return woken

    def _only_queue_can_help(self, pod: Pod, wait: Wait) -> bool:
        hopeful = evictions_could_cure(wait) and self._preemption.is_hopeful([pod])
        return wait.code != QUEUE_HELD and not hopeful

    def _circumstances(self, pod: Pod) -> Hashable:
        self._preemption.residents.catch_up()
        return (self._policy.circumstances(pod), self._preemption.residents.lowest)

    def _file_refused(self, line: Line, wait: Wait, circumstances: Hashable) -> None:
        pod, full = line.head, wait.code == QUOTA_FULL
        amount = pod.spec.requests[wait.details["resource"]] if full else math.inf
        account = self._policy.account_key(pod)
        self._backlog.quota_waits.add(line, account, wait, circumstances, amount)

    def _no_longer_refused(self) -> list[Line]:
        """The lines that their queue now answers otherwise, or that may now preempt."""
        policy, waits, found = self._policy, self._backlog.quota_waits, []
        for group in list(waits.groups.values()):
            pod, before = next(iter(group.lines)).head, group.wait
            circumstances = self._circumstances(pod)
            if circumstances == group.circumstances and (
                before.code != QUOTA_FULL or policy.headroom(pod, before) < group.least
            ):
                continue
            lines = list(group.lines)
            for line in lines:
                waits.discard(line)
            for line in lines:
                wait = policy.admit([line.head])
                same = wait and (wait.code, wait.details) == (before.code, before.details)
                if same and self._only_queue_can_help(line.head, before):
                    self._file_refused(line, before, circumstances)
                else:
                    found.append(line)
        return found

    def _with_other_standing(self) -> list[Line]:
        """The lines short of resources that a quota now refuses, or that may now preempt."""
        shortage, found = self._backlog.shortage, []
        for before, lines in list(shortage.groups.items()):
            head = next(iter(lines)).head
            standing, largest = self._standing_of(head), with_requests(head, shortage.most[before])
            if standing == before and not self._policy.admit([largest]):
                continue
            shortage.most[before] = {}
            for line in list(lines):
                if self._policy.admit([line.head]) or self._preemption.is_hopeful([line.head]):
                    found.append(line)
                else:
                    shortage.regroup(line, standing)
        return found

    def _standing_of(self, pod: Pod) -> Hashable:
        return (self._policy.account_key(pod), self._circumstances(pod))

    def _wake_changed(self, lines: Iterable[Line]) -> list[Line]:
        stamps = self._backlog.stamps
        return self._wake(
            [line for line in lines if line in stamps and stamps[line] != self._stamp(line)]
        )

    def _wake(self, lines: list[Line]) -> list[Line]:
        for line in lines:
            self._backlog.wake(line)
        return lines

    def _stamp(self, line: Line) -> Hashable:
        pod, preemption = line.head, self._preemption
        stamp = [*map(self._policy.stamp, line.limited_like), self._kept.revision]
        if line.gang:
            stamp.append(preemption.permissions())
        if line.wait and line.wait.code == QUEUE_HELD:
            demands = (claim.demand for claim in self._kept.against(line).claims)
            stamp += (self._policy.contested([pod], demand) for demand in demands if demand)
        if line.urgent and (order := self._state.evictions.orders.get(line.gang or pod.uid)):
            stamp.append(is_cleared(self._state, order))
        stamp += map(self._fitter.stamp, line.lacks_room_for)
        if evictions_could_cure(line.wait) and preemption.is_hopeful([pod]):
            # Room that comes free can complete a plan, also for a pod that lacks quota.
            stamp += (preemption.revision(), self._fitter.stamp(pod))
        return tuple(stamp)
