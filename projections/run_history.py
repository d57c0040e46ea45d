"""How long the last jobs of each kind have run, for estimates of those that declare no time."""

import hashlib
import re

from wakeline.events.facts.pods import Pod
from wakeline.events.stamp import Stamp
from wakeline.events.types.cluster import PodStatusChanged
from wakeline.events.types.jobs import RunHistoryRestated
from wakeline.projections.base import Projection, folds
from wakeline.projections.cluster import Cluster
from wakeline.projections.membership import gang_id_of, job_of

_MOST_KINDS = 2000
_MOST_SAMPLES = 50
_FEWEST_SAMPLES = 3
_FEWEST_TO_DOUBT_A_USER = 10
_KINDS_PER_EVENT = 200
# What tells one run from the next: a part with a digit, or the ending that Kubernetes draws.
_SERIAL = re.compile(r"[-.](?:[a-z]*[0-9][a-z0-9]*|[b-df-hj-np-tv-xz]{5})(?=[-.]|$)|[0-9]+")


class RunHistory(Projection):
    """It is no part of the digest, since no decision depends on it."""

    folds_first = True

    # Seconds from the bind to success, oldest first, by a hash of what the jobs have in common.
    # Under a hash of the user alone are percents of declared run times instead.
    samples: dict[str, tuple[int, ...]]
    has_inherited: bool
    # A gang's members end together, and count once.
    _last_gangs: list[str]

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.samples, self.has_inherited, self._last_gangs = {}, False, []

    def like(self, pod: Pod) -> list[tuple[int, ...]]:
        """The run times of like jobs, where there are enough. The most alike come first."""
        found = (self.samples.get(kind, ()) for kind in _kinds_of(pod)) if self.samples else ()
        return [each for each in found if len(each) >= _FEWEST_SAMPLES]

    def percents_used(self, pod: Pod) -> tuple[int, ...]:
        """How much of their declared run times the jobs of its user took, if there are enough."""
        found = self.samples.get(_hash(_submitter_of(pod)), ()) if self.samples else ()
        return found if len(found) >= _FEWEST_TO_DOUBT_A_USER else ()

    @folds(PodStatusChanged)
    def _changed(self, event: PodStatusChanged, at: Stamp) -> None:
        if event.phase != "Succeeded" or event.terminating:
            return
        pod = self._cluster.pods.get(event.uid)
        # One that was told to stop has not shown how long its work takes.
        if pod is None or pod.fact.leaving or not pod.bound_ms:
            return
        if gang := gang_id_of(pod.fact):
            if (run := f"{gang} {pod.bound_ms // 60_000}") in self._last_gangs:
                return
            self._last_gangs = [*self._last_gangs[-15:], run]
        ended_ms = (event.times and event.times.finished_ms) or at.time_ms
        ran_s = max(1, (ended_ms - pod.bound_ms) // 1000)
        found = dict.fromkeys(_kinds_of(pod.fact), ran_s)
        if declared_s := pod.fact.spec.run_time_s:
            found[_hash(_submitter_of(pod.fact))] = 100 * ran_s // declared_s
        for kind, sample in found.items():
            self._keep(kind, (*self.samples.get(kind, ()), sample))

    @folds(RunHistoryRestated)
    def _restated(self, event: RunHistoryRestated, at: Stamp) -> None:
        self.has_inherited = True
        for kind, earlier in event.samples.items():
            self._keep(kind, (*earlier, *self.samples.get(kind, ())))

    def _keep(self, kind: str, samples: tuple[int, ...]) -> None:
        self.samples.pop(kind, None)
        self.samples[kind] = samples[-_MOST_SAMPLES:]
        if len(self.samples) > _MOST_KINDS:
            del self.samples[next(iter(self.samples))]


def restatements(samples: dict[str, tuple[int, ...]]) -> list[RunHistoryRestated]:
    kinds = list(samples.items())
    starts = range(0, len(kinds), _KINDS_PER_EVENT)
    return [RunHistoryRestated(dict(kinds[n : n + _KINDS_PER_EVENT])) for n in starts]


def _kinds_of(pod: Pod) -> list[str]:
    """Jobs of one namespace, queue, user and size: first those with a like name, and then all."""
    gang = pod.spec.membership.gang
    wide = f"{_submitter_of(pod)} {sorted(pod.spec.charged.items())} {gang.size if gang else 0}"
    return [_hash(f"{wide} {_SERIAL.sub('', job_of(pod).name)}"), _hash(wide)]


def _submitter_of(pod: Pod) -> str:
    return f"{pod.namespace} {pod.spec.membership.queue} {pod.spec.membership.user}"


def _hash(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=8).hexdigest()
