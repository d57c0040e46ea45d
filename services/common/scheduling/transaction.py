"""Suppositions about nodes and quota, on top of the fold, with checkpoint and rollback."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from wakeline.events.facts.pods import Pod
from wakeline.projections.pods import PodState
from wakeline.services.common.scheduling.nodes.residents import Resident
from wakeline.services.common.scheduling.nodes.snapshot import Snapshot
from wakeline.services.common.scheduling.quota.quota import Quota
from wakeline.services.common.scheduling.work import Search, Work

Checkpoint = tuple[int, int]
_MOVES_AT_ONCE = 128


class Transaction:
    """Constraints hear of every move through the snapshot, so none of them undoes anything."""

    def __init__(self, snapshot: Snapshot, quota: Quota) -> None:
        # The folded pods that are supposed gone, by UID.
        self.removed: dict[str, Pod] = {}
        # Told of each such pod with 1 as it goes, and with -1 as it comes back.
        self.on_removal: Callable[[Pod, int], None] | None = None
        # Moves with every change but a further assumed pod.
        self.revision = 0
        self._snapshot = snapshot
        self._quota = quota
        self._moves: list[tuple[str, Resident | None]] = []
        self._charges: list[Pod] = []

    def assume(self, pod: Pod, node: str) -> None:
        """It takes room on the node. It counts toward quota only once it is charged."""
        self._moves.append((pod.uid, self._snapshot.put(pod.uid, Resident(pod, node, True))))

    def charge(self, pod: Pod) -> None:
        if self._quota.file:
            self._quota.count(pod, 1)
            self._charges.append(pod)

    def remove(self, uids: Iterable[str]) -> None:
        """They give up their room, and those that are folded give up their quota too."""
        self._moves += [(uid, self._move(uid, None)) for uid in uids]

    def remove_many(self, uids: Sequence[str], work: Work) -> Search[None]:
        for start in range(0, len(uids), _MOVES_AT_ONCE):
            self.remove(some := uids[start : start + _MOVES_AT_ONCE])
            if work.ends_step(len(some) / 4):
                yield

    def add_back(self, pods: Iterable[PodState]) -> None:
        for pod in pods:
            uid = pod.fact.uid
            self._moves.append((uid, self._move(uid, Resident(pod.fact, pod.node))))

    def checkpoint(self) -> Checkpoint:
        return len(self._moves), len(self._charges)

    def rollback(self, checkpoint: Checkpoint) -> None:
        while len(self._moves) > checkpoint[0]:
            self._move(*self._moves.pop())
        while len(self._charges) > checkpoint[1]:
            self._quota.count(self._charges.pop(), -1)

    def unwind(self, checkpoint: Checkpoint, work: Work) -> Search[None]:
        """A rollback that may be too long for one step."""
        while len(self._moves) > checkpoint[0] + _MOVES_AT_ONCE:
            self.rollback((len(self._moves) - _MOVES_AT_ONCE, len(self._charges)))
            if work.ends_step(_MOVES_AT_ONCE / 4):
                yield
        self.rollback(checkpoint)

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Whatever is supposed inside is rolled back."""
        checkpoint = self.checkpoint()
        try:
            yield
        finally:
            self.rollback(checkpoint)

    def end(self) -> None:
        """The fold takes over. Assumed pods stay until the snapshot's refresh, which is cheaper."""
        self.rollback((0 if self.removed else len(self._moves), 0))
        self._moves.clear()

    def _move(self, uid: str, resident: Resident | None) -> Resident | None:
        before = self._snapshot.put(uid, resident)
        self.revision += 1
        if before and not before.assumed:
            self.removed[uid] = before.pod
            self._count_removal(before.pod, 1)
        if resident and not resident.assumed:
            self._count_removal(self.removed.pop(uid), -1)
        return before

    def _count_removal(self, pod: Pod, count: int) -> None:
        if pod.spec.managed:
            self._quota.count(pod, -count)
        if self.on_removal:
            self.on_removal(pod, count)
