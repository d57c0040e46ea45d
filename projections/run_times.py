"""When the pods that declared a run time will end, and which of them use held room."""

from wakeline.events.facts.pods import Pod
from wakeline.events.stamp import Stamp
from wakeline.events.types.cluster import PodRemoved
from wakeline.events.types.gangs import GangPlaced
from wakeline.events.types.placements import BackfillsRestated, PodPlaced
from wakeline.projections.base import Projection, folds
from wakeline.projections.cluster import Cluster


class RunTimes(Projection):
    """Both are by UID, and say nothing of a pod that takes no room.

    `backfilled` has the run time in seconds for which the room was lent. No edit extends that.
    """

    placed_ms: dict[str, int]
    backfilled: dict[str, int]

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.placed_ms, self.backfilled = {}, {}

    def ends_ms(self, pod: Pod) -> int | None:
        """For a pod that takes room. None if that is not known."""
        if pod.terminating and pod.grace_ends_ms:
            return pod.grace_ends_ms
        started_ms = pod.started_ms or self.placed_ms.get(pod.uid)
        run_time_s = self.backfilled.get(pod.uid) or pod.spec.run_time_s
        return started_ms + 1000 * run_time_s if started_ms and run_time_s else None

    @folds(PodPlaced)
    def _pod_placed(self, event: PodPlaced, at: Stamp) -> None:
        if (pod := self._cluster.pods.get(event.uid)) and pod.fact.spec.run_time_s:
            self._note(event.uid, at, backfilled=event.backfilled)

    @folds(GangPlaced)
    def _gang_placed(self, event: GangPlaced, at: Stamp) -> None:
        for member in event.members:
            if (pod := self._cluster.pods.get(member.uid)) and pod.fact.spec.run_time_s:
                self._note(member.uid, at, backfilled=event.backfilled)

    @folds(BackfillsRestated)
    def _restated(self, event: BackfillsRestated, at: Stamp) -> None:
        uids = [uid for uid in event.uids if uid in self._cluster.pods]
        lent_s = dict(zip(event.uids, event.run_times_s, strict=False))
        self.backfilled.update({uid: lent_s.get(uid, 0) for uid in uids})
        self._cluster.mark_pods(uids)

    @folds(PodRemoved)
    def _removed(self, event: PodRemoved, at: Stamp) -> None:
        if self.placed_ms or self.backfilled:
            self.placed_ms.pop(event.uid, None)
            self.backfilled.pop(event.uid, None)

    def _note(self, uid: str, at: Stamp, *, backfilled: bool) -> None:
        if self._cluster.pods[uid].placed_at == at.position:
            self.placed_ms[uid] = at.time_ms
            self.backfilled.pop(uid, None)
            if backfilled:
                self.backfilled[uid] = self._cluster.pods[uid].fact.spec.run_time_s
