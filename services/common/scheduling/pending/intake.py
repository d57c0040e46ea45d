"""Follows the fold, and keeps each of Wakeline's waiting pods in the class where it belongs."""

from collections.abc import Hashable, Iterable

from wakeline.events.features import missing_features
from wakeline.projections.membership import gang_id_of
from wakeline.projections.pods import PodState
from wakeline.services.common.scheduling.core import Core, News
from wakeline.services.common.scheduling.pending.pod_class import PodClass
from wakeline.services.common.scheduling.pending.queue import SchedulingQueue
from wakeline.services.common.scheduling.pre_enqueue import pre_enqueue
from wakeline.services.common.scheduling.work import Search

_PODS_AT_ONCE = 64
_WORK_PER_POD = 0.375


class Intake:
    def __init__(self, core: Core, queue: SchedulingQueue) -> None:
        self._core, self._queue = core, queue
        self._unfiled = dict.fromkeys(core.state.cluster.pending)
        self._missing_features: Hashable = None
        self._watched_labels: frozenset[str] = frozenset()

    def look_again(self, uids: Iterable[str]) -> None:
        self._unfiled.update(dict.fromkeys(uids))

    def catch_up(self, news: News, now_ms: int) -> Search[None]:
        core, queue = self._core, self._queue
        self.look_again(news.pods)
        for id, before in news.gangs.items():
            if id in queue.filed:
                self.look_again([id])
                queue.activate(queue.filed[id][0])
            pods = queue.of_gang.get(id)
            if (pods or (before and before.waiting)) and (gang := core.gangs.get(id)):
                if pods:
                    queue.activate(pods)
                if not before or (gang.together, gang.urgent) != (before.together, before.urgent):
                    self.look_again(pod.fact.uid for pod in gang.waiting)
                if core.work.ends_step(0.5 + len(gang.waiting) / 32):
                    queue.rank_activated()
                    yield
        missing = tuple(missing_features(core.state.writers.terms))
        if self._missing_features != missing:
            self._missing_features = missing
            self.look_again(queue.filed)
        self._follow_watched_labels()
        yield from self._file_all(now_ms)

    def wake(self, classes: list[PodClass], now_ms: int) -> Search[None]:
        """The obstacle of a class may be gone by now, so its pods are filed anew."""
        for pods in classes:
            self._queue.activate(pods)
            if pods.obstacle:
                self.look_again(pod.fact.uid for _, pod in pods.entries)
            if self._core.work.ends_step(_WORK_PER_POD):
                self._queue.rank_activated()
                yield
        yield from self._file_all(now_ms)

    def _follow_watched_labels(self) -> None:
        """Pods that were alike may differ in a label that has come to matter."""
        placer = self._core.placer
        if new := placer.snapshot.watched_labels - self._watched_labels:
            self._watched_labels |= new
            for pods in self._queue.classes.values():
                if not pods.gang and not new.issubset(placer.label_keys(pods.head)):
                    self.look_again(pod.fact.uid for _, pod in pods.entries)

    def _file_all(self, now_ms: int) -> Search[None]:
        queue, pending = self._queue, self._core.state.cluster.pending
        uids, self._unfiled = self._unfiled, {}
        filed = 0
        for uid in uids:
            pod = pending.get(uid)
            if pod is None or not pod.fact.spec.managed:
                queue.remove(uid)
                continue
            self._file(pod, now_ms)
            filed += 1
            if not filed % _PODS_AT_ONCE and self._core.work.ends_step(
                _PODS_AT_ONCE * _WORK_PER_POD
            ):
                queue.rank_activated()
                yield

    def _file(self, pod: PodState, now_ms: int) -> None:
        core, fact, queue = self._core, pod.fact, self._queue
        # Asked first, so that the index follows every gang that has a waiting pod.
        gang = core.gangs.deciding(fact)
        if obstacle := pre_enqueue(core.state, pod, now_ms):
            key = ("obstacle", obstacle.wait.message, obstacle.cause, obstacle.until_ms)
            queue.file(pod, key, obstacle=obstacle)
        elif gang:
            queue.file(pod, ("gang", gang.id), gang.id, gang.urgent)
        elif fact.uid in core.state.evictions.orders:
            queue.file(pod, ("preemptor", fact.uid), urgent=True)
        elif fact.uid in core.state.gangs.by_id:
            queue.file(pod, ("holder", fact.uid))
        else:
            queue.file(
                pod, (core.placer.shape_of(fact), core.quota.lane_of(fact), gang_id_of(fact))
            )
