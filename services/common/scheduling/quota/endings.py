"""When a full limit or guarantee will have room, going by the run times of the pods under it."""

from bisect import bisect_left, insort
from collections.abc import Collection, Iterable

from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import Pod
from wakeline.projections.queue_tree import MeterKey
from wakeline.projections.state import State
from wakeline.services.common.scheduling.preemption.victim_index import will_end
from wakeline.services.common.scheduling.quota.earmarks import Earmark
from wakeline.services.common.scheduling.quota.quota import Quota
from wakeline.services.common.scheduling.work import Work

_PODS_PER_WORK = 100
# When a pod will have ended, its UID, and how much of a resource it then gives back.
_Ending = tuple[int, str, int]


class Endings:
    """Each answer is the earliest that can be, since pods of unknown length may end at once.

    It is 0 if there is room now, or if the pods that end would leave too little.
    """

    def __init__(self, state: State, quota: Quota, work: Work) -> None:
        self._state, self._quota, self._work = state, quota, work
        # For a resource of a meter: its pods' endings by UID, and in order.
        self._followed: dict[tuple[MeterKey, str], tuple[dict[str, _Ending], list[_Ending]]] = {}
        self._asked: set[MeterKey] = set()

    def catch_up(self, uids: Collection[str]) -> None:
        """It goes on following only the meters that it was asked about since the last call."""
        asked, self._asked = self._asked, set()
        self._followed = {key: each for key, each in self._followed.items() if key[0] in asked}
        for (key, resource), (by_uid, in_order) in self._followed.items():
            for uid in uids:
                if before := by_uid.pop(uid, None):
                    del in_order[bisect_left(in_order, before)]
            for pod in self._ending(uids, resource):
                if any(each.key == key for each in self._quota.account_of(pod).meters):
                    by_uid[pod.uid] = self._ending_of(pod, resource)
                    insort(in_order, by_uid[pod.uid])

    def due_ms(self, demand: Pod) -> int:
        """When its limits admit it."""
        limits, asked = self._quota.account_of(demand).limits, demand.spec.requests
        return max((self._room_ms(each.key, each.max, asked) for each in limits), default=0)

    def covered_ms(self, earmark: Earmark) -> int:
        """When the guarantee covers the work for which it is earmarked."""
        queue = earmark.queue
        return self._room_ms((queue.path, "", ""), queue.settings.guaranteed, earmark.amounts)

    def _room_ms(self, key: MeterKey, most: Amounts, asked: Amounts) -> int:
        self._asked.add(key)
        used, latest_ms = self._quota.ledger.tally(key).used, 0
        for resource in (name for name in most if asked.get(name)):
            short = used.get(resource, 0) + asked[resource] - most[resource]
            for ends_ms, _, amount in self._in_order(key, resource) if short > 0 else ():
                latest_ms, short = max(latest_ms, ends_ms), short - amount
                if short <= 0:
                    break
            if short > 0:
                return 0
        return latest_ms

    def _in_order(self, key: MeterKey, resource: str) -> list[_Ending]:
        if (key, resource) not in self._followed:
            uids = self._quota.ledger.holders(key, resource)
            self._work.spent += len(uids) / _PODS_PER_WORK
            by_uid = {p.uid: self._ending_of(p, resource) for p in self._ending(uids, resource)}
            self._followed[key, resource] = (by_uid, sorted(by_uid.values()))
        return self._followed[key, resource][1]

    def _ending(self, uids: Iterable[str], resource: str) -> Iterable[Pod]:
        pods = (p.fact for p in map(self._state.cluster.pods.get, uids) if p and p.takes_room)
        return (p for p in pods if p.spec.managed and p.spec.charged.get(resource) and will_end(p))

    def _ending_of(self, pod: Pod, resource: str) -> _Ending:
        return self._state.run_times.ends_ms(pod) or 0, pod.uid, pod.spec.charged[resource]
