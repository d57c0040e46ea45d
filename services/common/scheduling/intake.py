"""Follows the fold, and keeps each of Wakeline's waiting pods in the line where it belongs."""

from collections.abc import Hashable, Iterable
from itertools import islice

from wakeline.events.features import missing_features
from wakeline.projections.gangs import STARTED
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.scheduling.backlog import Backlog
from wakeline.services.common.scheduling.fit.fitter import Fitter
from wakeline.services.common.scheduling.gang import Gang, gang_id_of, group_of
from wakeline.services.common.scheduling.obstacles import obstacle
from wakeline.services.common.scheduling.policy import Policy
from wakeline.services.common.scheduling.reasons import Reasons
from wakeline.services.common.scheduling.roster import Roster

_PODS_FILED_AT_ONCE = 4096


class Intake:
    def __init__(
        self,
        state: State,
        fitter: Fitter,
        policy: Policy,
        roster: Roster,
        backlog: Backlog,
        reasons: Reasons,
    ) -> None:
        self._state = state
        self._fitter = fitter
        self._policy = policy
        self._roster = roster
        self._backlog = backlog
        self._reasons = reasons
        self._unfiled = dict.fromkeys(state.cluster.pending)
        self._layout: Hashable = None
        self._orders_revision: int | None = None
        self._in_orders: list[str] = []

    @property
    def behind(self) -> bool:
        return bool(self._unfiled)

    def look_again(self, uids: Iterable[str]) -> None:
        self._unfiled.update(dict.fromkeys(uids))

    def catch_up(self, changed: dict[str, None], now_ms: int) -> None:
        """A bounded amount of work, after which it may still be `behind`."""
        self._unfiled.update(changed)
        for id, before in self._roster.catch_up(changed).items():
            self._regroup(id, before)
        self._follow_orders()
        missing = tuple(missing_features(self._state.writers.terms))
        layout = (self._fitter.shapes_revision, self._policy.layout, missing)
        if self._layout != layout:
            self._layout = layout
            self.look_again(self._backlog.uids())
        for line in self._backlog.wake_due(now_ms):
            if line.obstacle:
                self.look_again(pod.fact.uid for pod in line.pods)
        for uid in list(islice(self._unfiled, _PODS_FILED_AT_ONCE)):
            del self._unfiled[uid]
            pod = self._state.cluster.pending.get(uid)
            if pod and pod.fact.spec.managed:
                self._file(pod, now_ms)
                self._reasons.joined(uid)
            else:
                self._backlog.remove(uid)
                self._reasons.left(uid)
        if not self._unfiled:
            # A dictionary that was once large stays large.
            self._unfiled = {}

    def _regroup(self, id: str, before: Gang) -> None:
        if before.waiting and (gang := self._roster.get(id)):
            line = self._backlog.of_gang.get(id)
            if line:
                self._backlog.wake(line)
            if gang.together != before.together or (line and line.urgent != self._is_urgent(gang)):
                self.look_again(pod.fact.uid for pod in gang.waiting)

    def _follow_orders(self) -> None:
        evictions = self._state.evictions
        if self._orders_revision != evictions.revision:
            self._orders_revision = evictions.revision
            self.look_again(self._in_orders)
            waiting = (uid for order in evictions.orders.values() for uid in order.event.waiting)
            self._in_orders = [*waiting, *evictions.by_victim]
            self.look_again(self._in_orders)

    def _is_urgent(self, gang: Gang) -> bool:
        record = self._state.gangs.by_id.get(gang.id)
        started = record is not None and record.phase == STARTED
        return started or gang.partial or gang.id in self._state.evictions.orders

    def _file(self, pod: PodState, now_ms: int) -> None:
        fact, backlog = pod.fact, self._backlog
        # Asked first, so that the roster follows every gang that has a waiting pod.
        id = gang_id_of(fact)
        gang = self._roster.get(id) if id else None
        if pause := obstacle(self._state, pod, now_ms):
            key = ("obstacle", pause.wait.message, pause.cause, pause.until_ms)
            backlog.file(pod, key, obstacle=pause)
        elif gang and group_of(fact) in gang.together:
            backlog.file(pod, ("gang", id), id, self._is_urgent(gang))
        elif fact.uid in self._state.evictions.orders:
            backlog.file(pod, ("preemptor", fact.uid), urgent=True)
        else:
            backlog.file(pod, (self._fitter.shape_of(fact), self._policy.lane_of(fact), id))
