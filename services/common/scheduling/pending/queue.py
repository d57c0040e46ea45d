"""The waiting pods, in classes. Each class is active, and has a turn, or else is unschedulable."""

from bisect import bisect_left, insort
from collections.abc import Container, Hashable

from wakeline.events.facts.pods import Pod
from wakeline.projections.pods import PodState
from wakeline.services.common.scheduling.pending.claimants import Claimants
from wakeline.services.common.scheduling.pending.pod_class import PodClass
from wakeline.services.common.scheduling.pending.table import Table
from wakeline.services.common.scheduling.pending.turns import Turns
from wakeline.services.common.scheduling.quota.quota import Quota
from wakeline.services.common.scheduling.reasons import Unschedulable
from wakeline.services.common.scheduling.workload import SortKey, sort_key


class SchedulingQueue:
    """Dictionaries serve as sets with a fixed order."""

    def __init__(self, quota: Quota) -> None:
        self._quota = quota
        self.active: dict[PodClass, None] = {}
        self.unschedulable = Table()
        self.turns = Turns(quota)
        self.of_gang: dict[str, PodClass] = {}
        # The gangs that have lost their class. The planner empties it.
        self.left_gangs: dict[str, None] = {}
        self.filed: dict[str, tuple[PodClass, SortKey, Pod]] = {}
        self.classes: dict[Hashable, PodClass] = {}
        self._unranked: dict[PodClass, None] = {}
        self.claimants = Claimants(quota, self.turns)

    def file(
        self,
        pod: PodState,
        key: Hashable,
        gang: str = "",
        urgent: bool = False,
        obstacle: Unschedulable | None = None,
    ) -> None:
        """Put a pod in its class, and activate that class, unless the pod is there just so."""
        uid, key = pod.fact.uid, (key, urgent)
        if filed := self.filed.get(uid):
            if filed[2] is pod.fact and filed[0].key == key and filed[1] == sort_key(pod):
                return
            self.remove(uid)
        pods = self.classes.get(key)
        if pods is None:
            pods = self.classes[key] = PodClass(key, gang, urgent, obstacle)
        if gang:
            self.of_gang[gang] = pods
        order = sort_key(pod)
        if pods.entries and order < pods.entries[-1][0]:
            insort(pods.entries, (order, pod))
        else:
            pods.entries.append((order, pod))
        if pods.wait:
            pods.untold[uid] = None
        self.filed[uid] = (pods, order, pod.fact)
        self.activate(pods)

    def remove(self, uid: str) -> None:
        filed = self.filed.pop(uid, None)
        if filed is None:
            return
        pods, order, _ = filed
        index = 0 if pods.entries[0][0] is order else bisect_left(pods.entries, (order,))
        del pods.entries[index]
        if pods.untold:
            pods.untold.pop(uid, None)
        if not pods.entries:
            del self.classes[pods.key]
            if self.of_gang.get(pods.gang) is pods:
                del self.of_gang[pods.gang]
                self.left_gangs[pods.gang] = None
            self.unschedulable.discard(pods)
            self.turns.forget(pods)
            self.active.pop(pods, None)
            self._unranked.pop(pods, None)
        elif pods.gang or not index:
            self.activate(pods)

    def has_turn(self, id: str) -> bool:
        """Whether a gang, or a pod, is here with no obstacle."""
        return id in self.of_gang or (id in self.filed and not self.filed[id][0].obstacle)

    def activate(self, pods: PodClass, retry: int = 0) -> None:
        if pods.row is not None:
            self.unschedulable.discard(pods)
        pods.retried_for, pods.workload = retry, None
        self.active[pods] = self._unranked[pods] = None

    def rank_activated(self) -> None:
        for pods in self._unranked:
            self.turns.push(pods)
        if self._quota.reclaims:
            self.claimants.note(self._unranked)
        self._unranked.clear()

    def pop(self) -> PodClass | None:
        """It stays active, and gets another turn only when it is activated again."""
        self.rank_activated()
        return self.turns.pop()

    def claimant_against(self, pods: PodClass, passed: Container[PodClass]) -> PodClass | None:
        """The first active class that could evict one which has just been popped.

        One that only a parent's guarantee covers may have to give way to a sibling in turn. So ask
        again after each `swap`, with those that have been `passed` over.
        """
        self.rank_activated()
        if not self.claimants.any_active or self.claimants.is_safe(pods):
            return None
        claimant = self.claimants.first_active(pods)
        return None if claimant in passed else claimant

    def swap(self, popped: PodClass, other: PodClass) -> PodClass:
        """The other has this turn instead."""
        self.turns.push(popped)
        self.turns.take(other)
        return other
