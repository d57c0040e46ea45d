"""Which pod is on which node, as the fold and the open transaction have it."""

from collections.abc import Iterable

from msgspec import Struct

from wakeline.events.facts.pods import Pod
from wakeline.projections.cluster import Cluster
from wakeline.services.common.scheduling.topics import Topic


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
        self._followers: dict[Follower, dict[str, Resident]] = {}

    def follow(self, follower: Follower) -> dict[str, Resident]:
        """Returns those that it tracks. The first call costs a pass over all pods."""
        if follower not in self._followers:
            tracks, known = follower.tracks, self.follow_changes(follower)
            for uid, each in self._cluster.pods.items():
                if tracks(each.fact) and each.takes_room and uid not in self.overlay:
                    known[uid] = Resident(each.fact, each.node)
            follower.start(known.values())
        return self._followers[follower]

    def follow_changes(self, follower: Follower) -> dict[str, Resident]:
        """With no such pass. To hear when a folded pod goes, the follower adds it to the result."""
        if follower not in self._followers:
            supposed = self.overlay.items()
            self._followers[follower] = {u: e for u, e in supposed if e and follower.tracks(e.pod)}
        return self._followers[follower]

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
            if before:
                if after and after.stands_for(before):
                    known[uid] = after
                    continue
                del known[uid]
                follower.unreserve(before)
            if after:
                known[uid] = after
                follower.reserve(after)
            if topics is not None:
                for each in filter(None, (before, after)):
                    topics.update(dict.fromkeys(follower.changed_by(each)))
