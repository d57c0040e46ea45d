"""The annotations that show a pod's place in line, and when they are worth writing again."""

from collections.abc import Container, Mapping
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from wakeline.events.facts.pods import Pod
from wakeline.projections.cluster import Cluster
from wakeline.services.common.kube.reading.common import read_optional_time_ms
from wakeline.services.common.runtime.moments import timestamp

if TYPE_CHECKING:
    from wakeline.services.common.scheduling.line.order import Job

QUEUED_IN = "wakeline.dev/queued-in"
_KEYS = (
    QUEUED_IN,
    "wakeline.dev/place-in-line",
    "wakeline.dev/estimated-start",
    "wakeline.dev/estimate-basis",
)
# A place or an estimate is written again once it is off by this share.
_TOLERANCE = 0.1
_LEAST_DRIFT_MS = 60_000


class Marks(NamedTuple):
    """The annotations' values. None removes one."""

    queue: str | None
    place: str | None
    start: str | None
    basis: str | None

    @classmethod
    def read(cls, annotations: Mapping[str, str] | None) -> "Marks | None":
        return (
            cls(*map(annotations.get, _KEYS)) if annotations and QUEUED_IN in annotations else None
        )

    @classmethod
    def of(cls, job: "Job") -> "Marks":
        place = str(job.place) if job.place else "held" if job.pods[0].held_at else "blocked"
        start = "unknown" if job.starts_ms is None else timestamp(job.starts_ms)
        return cls(job.queue, place, start, job.basis and job.basis.value)

    def annotations(self) -> dict[str, str | None]:
        return dict(zip(_KEYS, self, strict=True))

    def is_near(self, other: "Marks", now_ms: int) -> bool:
        if (self.queue, self.basis) != (other.queue, other.basis):
            return False
        places = [int(p) for p in (self.place, other.place) if p and p.isdecimal() and len(p) < 10]
        drift = abs(places[0] - places[-1]) if len(places) == 2 else None
        if self.place != other.place and (drift is None or drift > _TOLERANCE * places[0]):
            return False
        if self.start == other.start:
            return True
        ours, theirs = map(read_optional_time_ms, (self.start, other.start))
        allowed_ms = max(_LEAST_DRIFT_MS, _TOLERANCE * (ours - now_ms))
        return bool(ours and theirs) and abs(ours - theirs) <= allowed_ms


NO_MARKS = Marks(None, None, None, None)
# After a write with no answer. It is near no other, so the pod is written to or cleared again.
IN_DOUBT = Marks("?", None, None, None)


class MarksShown:
    """What the pods have on them, by UID, and since when."""

    def __init__(self) -> None:
        self.pods: dict[str, tuple[Marks, int]] = {}

    def note(self, pod: Pod, marks: Marks, now_ms: int) -> None:
        if marks is NO_MARKS:
            self.pods.pop(pod.uid, None)
        else:
            self.pods[pod.uid] = marks, now_ms

    def due(
        self, cluster: Cluster, jobs: dict[str, "Job"], now_ms: int, shunned: Container[str]
    ) -> list[tuple[Pod, Marks]]:
        """The front of the line takes turns with the pods that were written to longest ago."""
        self.pods = {uid: shown for uid, shown in self.pods.items() if uid in cluster.pods}
        due: dict[str, tuple[Pod, Marks]] = {}
        for uid, job in jobs.items():
            pod, shown = cluster.pending.get(uid), self.pods.get(uid)
            # One that can start now is about to be bound.
            if pod and pod.wait and (job.starts_ms is None or job.starts_ms > now_ms):
                marks = Marks.of(job)
                if not (shown and marks.is_near(shown[0], now_ms)):
                    due[uid] = pod.fact, marks
        for uid in self.pods:
            pod = cluster.pods[uid]
            if pod.fact.node or (uid not in jobs and uid in cluster.pending):
                due[uid] = pod.fact, NO_MARKS
        uids = [uid for uid, (fact, _) in due.items() if fact.namespace not in shunned]
        oldest = sorted(uids, key=lambda uid: self.pods[uid][1] if uid in self.pods else 0)
        return [due[uid] for uid in dict.fromkeys(chain(*zip(uids, oldest, strict=True)))]
