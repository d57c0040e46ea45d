"""When a full limit or guarantee will have room, going by the run times of the pods under it."""

from bisect import bisect_left, insort
from collections.abc import Collection, Iterable, Iterator

from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import Pod
from wakeline.projections.queue_tree import MeterKey
from wakeline.projections.state import State
from wakeline.services.common.scheduling.preemption.victim_index import will_end
from wakeline.services.common.scheduling.quota.earmarks import Earmark
from wakeline.services.common.scheduling.quota.quota import Quota
from wakeline.services.common.scheduling.work import Work

_PODS_PER_WORK = 100
# When a pod will have ended, and how much of a resource it then gives back.
_Ending = tuple[int, int]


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
            for uid, ending in self._endings(self._holdings_among(uids, key, resource)).items():
                by_uid[uid] = ending
                insort(in_order, ending)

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
            # Nor is it known when the pods will end for which room is reserved.
            short -= self._quota.reserved_under(key, resource) if short > 0 else 0
            for ends_ms, amount in self._in_order(key, resource) if short > 0 else ():
                latest_ms, short = max(latest_ms, ends_ms), short - amount
                if short <= 0:
                    break
            if short > 0:
                return 0
        return latest_ms

    def _in_order(self, key: MeterKey, resource: str) -> list[_Ending]:
        if (key, resource) not in self._followed:
            by_uid = self._endings(self._quota.ledger.holdings(key, resource))
            self._work.spent += self._quota.ledger.tally(key).pods / _PODS_PER_WORK
            self._followed[key, resource] = (by_uid, sorted(by_uid.values()))
        return self._followed[key, resource][1]

    def _holdings_among(
        self, uids: Iterable[str], key: MeterKey, resource: str
    ) -> Iterator[tuple[Pod, int]]:
        for pod in (p.fact for p in map(self._state.cluster.pods.get, uids) if p and p.takes_room):
            amount = pod.spec.managed and pod.spec.charged.get(resource)
            if amount and any(each.key == key for each in self._quota.account_of(pod).meters):
                yield pod, amount

    def _endings(self, holdings: Iterable[tuple[Pod, int]]) -> dict[str, _Ending]:
        ends_ms = self._state.run_times.ends_ms
        return {pod.uid: (ends_ms(pod) or 0, amount) for pod, amount in holdings if will_end(pod)}
