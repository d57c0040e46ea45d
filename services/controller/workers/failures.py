"""How long a replica whose pod has ended waits before it is replaced."""

from dataclasses import dataclass

from wakeline.events.backoff import Backoff
from wakeline.projections.worker_survey import Survey

_FIRST_S = 1
_LONGEST_S = 300
FORGIVEN_AFTER_S = 600


@dataclass(slots=True)
class _Streak:
    pod_uids: set[str]
    backoff: Backoff
    until_s: float


class Failures:
    def __init__(self) -> None:
        self._streaks: dict[tuple[str, int], _Streak] = {}

    def backing_off(self, survey: Survey, now_s: float) -> dict[tuple[str, int], float]:
        """Until when each (group, replica) waits. The delay doubles with each failure in a row."""
        self._streaks = {
            key: streak
            for key, streak in self._streaks.items()
            if now_s < streak.until_s + FORGIVEN_AFTER_S
        }
        backing_off = {}
        for group, replicas in survey.groups.items():
            for index, replica in replicas.items():
                if not (finished := replica.finished()):
                    continue
                streak = self._streaks.get((group, index))
                if streak is None or finished[0].fact.uid not in streak.pod_uids:
                    backoff = streak.backoff if streak else Backoff(_FIRST_S, _LONGEST_S)
                    uids = {pod.fact.uid for pod in replica.pods}
                    until_s = now_s + backoff.next_delay_s()
                    streak = self._streaks[group, index] = _Streak(uids, backoff, until_s)
                if now_s < streak.until_s:
                    backing_off[group, index] = streak.until_s
        return backing_off
