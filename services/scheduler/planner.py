"""The scheduler's decisions, as a pure function of the folded state and the time.

Its caches come from the fold alone, so a new planner on the same state decides the same.
"""

from collections.abc import Hashable
from itertools import islice
from typing import cast

from wakeline.events.base import Event
from wakeline.events.facts.waits import Wait
from wakeline.events.position import causes, format_position
from wakeline.events.types.placements import PodPlaced
from wakeline.projections.state import State
from wakeline.services.scheduler.backlog import Backlog, Line
from wakeline.services.scheduler.fit.fitter import Fitter
from wakeline.services.scheduler.obstacles import obstacle, retry_at_ms
from wakeline.services.scheduler.policy import Policy
from wakeline.services.scheduler.reasons import Reasons

_TURNS_PER_ROUND = 256
_PODS_FILED_PER_ROUND = 8192


class Planner:
    """Call `decide`, fold its events, and repeat while it is `busy`. Close it when done."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._changes = state.cluster.track()
        self._fitter = Fitter(state)
        self._policy = Policy()
        self._backlog = Backlog()
        self._reasons = Reasons(self._backlog)
        self._unfiled = dict.fromkeys(state.cluster.pending)
        self._revisions: Hashable = None

    def close(self) -> None:
        self._state.cluster.untrack(self._changes)
        self._fitter.close()

    @property
    def busy(self) -> bool:
        """Whether `decide` has more to do even if nothing else happens."""
        return bool(self._unfiled or self._backlog.awake or self._reasons)

    def next_deadline_ms(self) -> int | None:
        return self._backlog.next_deadline_ms()

    def decide(self, now_ms: int) -> list[Event]:
        state, backlog, fitter = self._state, self._backlog, self._fitter
        fitter.refresh()
        self._unfiled.update(self._changes.pods)
        for changed in (self._changes.pods, self._changes.nodes, self._changes.usage):
            changed.clear()
        for uid in list(islice(self._unfiled, _PODS_FILED_PER_ROUND)):
            del self._unfiled[uid]
            self._file(uid, now_ms)
        if self._unfiled:
            return []
        backlog.wake_due(now_ms)
        if self._revisions != fitter.relaxations:
            self._revisions = fitter.relaxations
            backlog.wake_changed(self._stamp)
        events: list[Event] = []
        turns = self._policy.turns()
        for each in backlog.awake:
            turns.push(each)
        for _ in range(_TURNS_PER_ROUND):
            line = cast("Line | None", turns.pop())
            if line is None:
                break
            pod, fact = line.first, line.head
            if wait := obstacle(state, pod, now_ms):
                self._reasons.settle(line, wait, 0, now_ms)
                retry_ms = retry_at_ms(pod.refusal) if pod.refusal else 0
                backlog.park(line, None, retry_ms if retry_ms > now_ms else None)
                continue
            choice = fitter.choose(fact)
            if isinstance(choice, Wait):
                again_ms = self._reasons.settle(line, choice, 0, now_ms)
                backlog.park(line, self._stamp(line), again_ms)
                continue
            fitter.assume(fact, choice.node)
            backlog.remove(fact.uid)
            self._unfiled[fact.uid] = None
            seen, why = format_position(state.position), causes(pod.observed_at, pod.wait_at)
            names = (fact.uid, fact.namespace, fact.name)
            events.append(PodPlaced(*names, choice.node, seen, choice.why, causes=why))
            if line.entries:
                turns.push(line)
        return events + self._reasons.tell(state.cluster.pending, 32 if events else 256)

    def _stamp(self, line: Line) -> Hashable:
        return self._fitter.stamp(line.head)

    def _file(self, uid: str, now_ms: int) -> None:
        pod = self._state.cluster.pending.get(uid)
        if pod is None or not pod.fact.spec.managed:
            self._backlog.remove(uid)
            self._reasons.left(uid)
            return
        if pod.refusal or obstacle(self._state, pod, now_ms):
            key: Hashable = ("alone", uid, uid in self._state.gate.held)
        else:
            key = self._fitter.shape_of(pod.fact)
        self._backlog.file(pod, key)
        self._reasons.joined(uid)
