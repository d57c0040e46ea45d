"""What disruption budgets still allow, after the evictions that are ordered."""

from collections import Counter
from collections.abc import Iterable, Mapping

from wakeline.events.facts.evictions import DisruptionBudget
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.selectors import selects
from wakeline.projections.state import State


class Budgets:
    """It stands for the state as it was when this was made."""

    def __init__(self, state: State) -> None:
        self._by_namespace: dict[str, list[DisruptionBudget]] = {}
        self._found: dict[tuple[str, int], tuple[str, ...]] = {}
        self._budgets = state.evictions.budgets.by_uid
        # By UID.
        self._left: dict[str, int] = {}
        for budget in state.evictions.budgets.by_uid.values():
            self._by_namespace.setdefault(budget.namespace, []).append(budget)
            self._left[budget.uid] = budget.allowed
        for order in state.evictions.orders.values() if self._left else ():
            for victim in state.evictions.still_to_evict(order):
                for uid in self.of(state.cluster.pods[victim.uid].fact):
                    self._left[uid] -= 1

    def of(self, pod: Pod) -> tuple[str, ...]:
        """The UIDs of the budgets that the eviction API would ask about this pod."""
        # It asks none about a pod that has not started.
        found = () if pod.phase == "Pending" or pod.terminating else self.selecting(pod)
        waived = len(found) == 1 and not pod.ready and self._budgets[found[0]].waives_unready
        return () if waived else found

    def selecting(self, pod: Pod) -> tuple[str, ...]:
        nearby = self._by_namespace.get(pod.namespace)
        if not nearby:
            return ()
        key = (pod.namespace, id(pod.labels))
        if key not in self._found:
            self._found[key] = tuple(e.uid for e in nearby if selects(e.selector, pod.labels))
        return self._found[key]

    def left(self, uids: tuple[str, ...]) -> float:
        """How many pods with these budgets may go. The eviction API refuses one with several."""
        if not uids:
            return float("inf")
        return max(self._left[uids[0]], 0) if len(uids) == 1 else 0

    def allow(
        self, pods: Iterable[Pod], spent: Mapping[tuple[str, ...], int] | None = None
    ) -> bool:
        wanted = Counter(map(self.of, pods))
        return all(n + (spent or {}).get(uids, 0) <= self.left(uids) for uids, n in wanted.items())
