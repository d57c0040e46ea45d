"""The scheduler skips work only where trying again could not help."""

from contextlib import closing

from wakeline.events.base import SCHEDULER, Event
from wakeline.events.types.placements import PodDeferred
from wakeline.projections.state import State
from wakeline.services.common.scheduling.planner import Planner
from wakeline.services.simulation.fuzz.checker import Appended, Checker, Rule, Violation


class NothingMissed(Rule):
    """A new planner finds no decision, and no other reason, that the running one has missed."""

    costly = True

    def __init__(self, checker: Checker) -> None:
        super().__init__(checker)
        self._decided_ms = 0
        self._missed_at: int | None = None
        self._lasting: Violation | None = None

    def on_record(self, appended: Appended) -> None:
        if appended.record and appended.entry.writer == SCHEDULER:
            self._decided_ms = self.checker.fold.state.time_ms

    def at_rest(self) -> None:
        # A timer may put it right later, which must not hide that it was missed.
        if self._lasting:
            raise self._lasting
        state = self.checker.fold.state
        if state.writers.brake.stops != "all" and (event := self._first_missed(state)):
            violation = Violation(f"a new planner finds that {event.describe()}")
            if self._missed_at == state.position:
                self._lasting = violation
            self._missed_at = state.position
            raise violation

    def _first_missed(self, state: State) -> Event | None:
        """At a time that the running planner has surely reached, whatever its clock has done."""
        hosts = (each.host for each in self.world.instances.values() if each.running)
        now_ms = min([self._decided_ms, *(host.follower.clock.now_ms() for host in hosts if host)])
        with closing(Planner(state)) as planner:
            while True:
                for event in planner.decide(now_ms):
                    if not isinstance(event, PodDeferred):
                        return event
                    logged = state.cluster.pods[event.uid].wait
                    if logged is None or logged.code != event.wait.code:
                        return event
                if not planner.busy:
                    return None
