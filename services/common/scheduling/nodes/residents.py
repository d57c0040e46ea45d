"""Which pod is on which node, as the fold and the open transaction have it."""

from collections.abc import Iterable

from msgspec import Struct

from wakeline.events.facts.pods import Pod
from wakeline.projections.cluster import Cluster
from wakeline.services.common.scheduling.topics import Topic
from wakeline.services.common.scheduling.work import Search, Work, finish

_PODS_PER_WORK = 100


class Resident(Struct, gc=False):
    """One that is `assumed` is there only in the transaction."""

    pod: Pod
    node: str
    assumed: bool = False

    def stands_for(self, other: "Resident") -> bool:
        """Whether no constraint can tell the two apart."""
        ours, theirs = self.pod, other.pod
        return (
            self.node == other.node
            and ours.terminating == theirs.terminating
            and ours.labels == theirs.labels
            and ours.spec == theirs.spec
        )


class Follower:
    """Keeps account of what residents use. Folded pods, trials and rollbacks all reach it alike."""

    def tracks(self, pod: Pod) -> bool:
        """Whether to be told of this resident."""
        return False

    def start(self, residents: Iterable[Resident]) -> None:
        """These were there before it began to follow."""
        for resident in residents:
            self.reserve(resident)

    def reserve(self, resident: Resident) -> None:
        """It has come."""

    def unreserve(self, resident: Resident) -> None:
        """It has gone. One that changes goes as it was, and comes as it is."""

    def changed_by(self, resident: Resident) -> Iterable[Topic]:
        """The topics that its coming or going concerns."""
        return ()


class Residents:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        # Where the transaction has put pods, in spite of the fold. None stands for a removal.
        self.overlay: dict[str, Resident | None] = {}
        # Moves at each refresh, and whenever a follower is told of a change.
        self.revision = 0
        self._followers: dict[Follower, dict[str, Resident]] = {}

    def follow(self, follower: Follower) -> dict[str, Resident]:
        """Returns those that it tracks. The first call costs a pass over all pods."""
        if follower not in self._followers:
            finish(self.prepare(follower, Work()))
        return self._followers[follower]

    def prepare(self, follower: Follower, work: Work) -> Search[None]:
        """That first pass, in steps."""
        if follower in self._followers:
            return
        tracks, overlay, known = follower.tracks, self.overlay, {}
        for node, usage in self._cluster.usage.items():
            for uid, each in usage.pods.items():
                if tracks(each.fact) and uid not in overlay:
                    known[uid] = Resident(each.fact, node)
            if work.ends_step(len(usage.pods) / _PODS_PER_WORK):
                yield
        known |= {uid: each for uid, each in overlay.items() if each and tracks(each.pod)}
        self._followers[follower] = known
        follower.start(known.values())

    def find(self, uid: str) -> Resident | None:
        if uid in self.overlay:
            return self.overlay[uid]
        pod = self._cluster.pods.get(uid)
        return Resident(pod.fact, pod.node) if pod and pod.takes_room else None

    def put(self, uid: str, resident: Resident | None) -> None:
        if resident and not resident.assumed:
            del self.overlay[uid]
        else:
            self.overlay[uid] = resident
        self._tell(uid, resident, None)

    def catch_up(self, changed: Iterable[str], topics: dict[Topic, None]) -> None:
        """Drop the overlay, take in these pods as they are folded, and note what that concerns."""
        overlay, pods, self.overlay = self.overlay, self._cluster.pods, {}
        self.revision += 1
        for uid in dict.fromkeys((*overlay, *changed)):
            pod, supposed = pods.get(uid), overlay.get(uid)
            if pod and supposed and supposed.pod is pod.fact and supposed.node == pod.node:
                supposed.assumed = False
                continue
            for follower, known in self._followers.items():
                if uid in known or (pod and pod.node and follower.tracks(pod.fact)):
                    self._tell(uid, self.find(uid), topics)
                    break

    def changed_by(self, resident: Resident) -> Iterable[Topic]:
        for follower, known in self._followers.items():
            if resident.pod.uid in known:
                yield from follower.changed_by(resident)

    def _tell(self, uid: str, resident: Resident | None, topics: dict[Topic, None] | None) -> None:
        for follower, known in self._followers.items():
            before = known.get(uid)
            after = resident if resident and follower.tracks(resident.pod) else None
            if not (before or after):
                continue
            self.revision += 1
            if before and after and after.stands_for(before):
                known[uid] = after
                continue
            if before:
                del known[uid]
                follower.unreserve(before)
            if after:
                known[uid] = after
                follower.reserve(after)
            if topics is not None:
                for each in filter(None, (before, after)):
                    topics.update(dict.fromkeys(follower.changed_by(each)))
