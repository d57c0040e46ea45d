"""How long a replica whose pod has ended waits before it is replaced."""

from dataclasses import dataclass

from wakeline.projections.worker_survey import Survey

FIRST_REST_S = 1
LONGEST_REST_S = 300
FORGIVEN_AFTER_S = 600


@dataclass(slots=True)
class _Streak:
    pod_uids: set[str]
    rest_s: float
    until_s: float


class Failures:
    def __init__(self) -> None:
        self._streaks: dict[tuple[str, int], _Streak] = {}

    def backing_off(self, survey: Survey, now_s: float) -> dict[tuple[str, int], float]:
        """When the rest of each (group, replica) ends. It doubles with each failure in a row."""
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
                    rest_s = min(streak.rest_s * 2, LONGEST_REST_S) if streak else FIRST_REST_S
                    uids = {pod.fact.uid for pod in replica.pods}
                    streak = self._streaks[group, index] = _Streak(uids, rest_s, now_s + rest_s)
                if now_s < streak.until_s:
                    backing_off[group, index] = streak.until_s
        return backing_off
