"""Who may be evicted for a preemptor: priorities, queues, disruption budgets and whole gangs."""

from collections import Counter
from collections.abc import Iterable, Sequence

from wakeline.events.facts.evictions import DisruptionBudget
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.selectors import selects
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.scheduling.clearing import Cost, Removals, Step
from wakeline.services.common.scheduling.draft import Draft
from wakeline.services.common.scheduling.gang import Gang, gang_id_of, group_of
from wakeline.services.common.scheduling.roster import Roster


def is_evictable(pod: Pod) -> bool:
    """Only Wakeline's own pods go, and not those that would come straight back to their node."""
    return pod.spec.managed and not (pod.owner and pod.owner.kind in ("DaemonSet", "Node"))


class Residents:
    """The lowest priority on each node, which shows at once that most pods can preempt nobody."""

    def __init__(self, state: State) -> None:
        self._cluster = state.cluster
        self._stale = dict.fromkeys(state.cluster.usage)
        self._levels: Counter[int] = Counter()
        self.lowest_on: dict[str, int] = {}
        self.terminating_on: dict[str, list[str]] = {}
        self.lowest: int | None = None
        # Moves when another pod begins to terminate.
        self.revision = 0

    def mark(self, nodes: Iterable[str]) -> None:
        for node in nodes:
            if node in self._cluster.usage or node in self.lowest_on or node in self.terminating_on:
                self._stale[node] = None
            else:
                self._stale.pop(node, None)

    def catch_up(self) -> None:
        if not self._stale:
            return
        for node in self._stale:
            if node in self.lowest_on:
                self._levels[self.lowest_on.pop(node)] -= 1
            before, usage = self.terminating_on.pop(node, []), self._cluster.usage.get(node)
            facts = [pod.fact for pod in usage.pods.values()] if usage else []
            if priorities := [fact.spec.priority for fact in facts if is_evictable(fact)]:
                self.lowest_on[node] = min(priorities)
                self._levels[self.lowest_on[node]] += 1
            if terminating := [fact.uid for fact in facts if fact.terminating]:
                self.terminating_on[node] = terminating
                self.revision += not set(terminating).issubset(before)
        self._stale.clear()
        self._levels = +self._levels
        self.lowest = min(self._levels, default=None)


class Allowances:
    """What disruption budgets still allow, after the evictions that are ordered and supposed."""

    def __init__(self, state: State) -> None:
        self._by_namespace: dict[str, list[DisruptionBudget]] = {}
        self._found: dict[tuple[str, int], list[DisruptionBudget]] = {}
        self._spent: Counter[str] = Counter()
        for budget in state.evictions.budgets.by_uid.values():
            self._by_namespace.setdefault(budget.namespace, []).append(budget)
        for order in state.evictions.orders.values():
            for victim in state.evictions.still_to_evict(order):
                self.spend(state.cluster.pods[victim.uid].fact, 1)

    def allow(self, pods: Iterable[Pod]) -> bool:
        wanted: Counter[str] = Counter()
        for pod in pods:
            budgets = self._budgets_of(pod)
            # The eviction API refuses a pod that has several.
            if len(budgets) > 1:
                return False
            for budget in budgets:
                wanted[budget.uid] += 1
                if self._spent[budget.uid] + wanted[budget.uid] > budget.allowed:
                    return False
        return True

    def spend(self, pod: Pod, count: int) -> None:
        for budget in self._budgets_of(pod):
            self._spent[budget.uid] += count

    def _budgets_of(self, pod: Pod) -> list[DisruptionBudget]:
        nearby = self._by_namespace.get(pod.namespace)
        # The eviction API asks no budget about a pod that has not started.
        if not nearby or pod.phase == "Pending" or pod.terminating:
            return []
        key = (pod.namespace, id(pod.labels))
        if key not in self._found:
            self._found[key] = [each for each in nearby if selects(each.selector, pod.labels)]
        return self._found[key]


class Victims(Removals):
    def __init__(
        self, draft: Draft, roster: Roster, residents: Residents, pods: Sequence[Pod]
    ) -> None:
        super().__init__(draft)
        self._roster = roster
        self._residents = residents
        self._pod = min(pods, key=lambda pod: pod.spec.priority)
        self._allowances = Allowances(draft.state)
        self._gone_of: dict[str, Counter[str]] = {}
        self._highest_of: dict[str, int] = {}
        self._untouchable = {gang_id_of(self._pod)} - {""}
        # Breaking a gang that is itself preempting would undo that order, and this one with it.
        pending, orders = draft.state.cluster.pending, draft.state.evictions.orders.values()
        uids = (uid for order in orders for uid in order.event.waiting[:1] if uid in pending)
        self._indivisible = {gang_id_of(pending[uid].fact) for uid in uids}
        self._by_guarantee: set[str] = set()
        self.whole_gangs: set[str] = set()
        self.priority = self._pod.spec.priority
        self.leaving = self._leaving()
        self.take(list(self.leaving.values()))
        self._reclaims = draft.policy.may_reclaim(pods)

    def by_guarantee(self, victims: Iterable[PodState]) -> bool:
        return any(victim.fact.uid in self._by_guarantee for victim in victims)

    def promising(self, nodes: list[str]) -> list[str]:
        lowest_on, bound = self._residents.lowest_on, self.priority + self._reclaims
        hopeful = [node for node in nodes if lowest_on.get(node, bound) < bound]
        return sorted(hopeful, key=lowest_on.__getitem__)

    def may_go(self, pod: PodState) -> bool:
        fact = pod.fact
        return (
            fact.spec.priority < self.priority + self._reclaims
            and is_evictable(fact)
            and not fact.terminating
            and fact.uid not in self.leaving
            and not self._is_spared(fact.uid)
            and not self.draft.unsynced.lacks_gang_of(fact)
        )

    def preference(self, pod: PodState) -> Cost:
        gang = self._gang_broken_by(pod)
        return (self._highest(gang), len(gang.running)) if gang else (pod.fact.spec.priority, 1)

    def cost(self, steps: list[Step]) -> Cost:
        gangs = [gang for step in steps if step.gang and (gang := self._roster.get(step.gang))]
        singles = [pod.fact for step in steps if not step.gang for pod in step.pods]
        priorities = [*(pod.spec.priority for pod in singles), *map(self._highest, gangs)]
        count = len(singles) + sum(len(gang.running) for gang in gangs)
        oldest_ms = min(pod.fact.created_ms for step in steps for pod in step.pods)
        return (max(priorities), count, sum(priorities), -oldest_ms)

    def step_for(self, pod: PodState) -> Step | None:
        if gang_id_of(pod.fact) in self._untouchable or not self._is_allowed(pod):
            return None
        gang = self._gang_broken_by(pod)
        if gang is None:
            return Step((pod,))
        if gang.id in self._indivisible:
            return None
        neighbours = self.draft.state.cluster.usage[pod.node].pods.values()
        members = [each for each in neighbours if gang_id_of(each.fact) == gang.id]
        members = [each for each in members if each.fact.uid not in self.leaving]
        return Step(tuple(members), gang.id) if all(map(self.may_go, members)) else None

    def commit(self, steps: list[Step]) -> bool:
        taken = [pod for step in steps if not step.gang for pod in step.pods]
        self.take(taken)
        gangs = [gang for step in steps if step.gang and (gang := self._roster.get(step.gang))]
        for gang in gangs:
            for member in gang.running:
                if member.fact.uid in self.gone:
                    continue
                if not (self.may_go(member) and self._is_allowed(member)):
                    self._indivisible.add(gang.id)
                    self.give_back(taken)
                    return False
                self.take([member])
                taken.append(member)
        self.whole_gangs.update(gang.id for gang in gangs)
        return True

    def take(self, pods: Sequence[PodState]) -> None:
        super().take(pods)
        for pod in pods:
            self.draft.policy.hide(pod)
            self._count(pod.fact, 1)

    def give_back(self, pods: Sequence[PodState]) -> None:
        super().give_back(pods)
        for pod in pods:
            self.draft.policy.unhide(pod)
            self._count(pod.fact, -1)

    def _count(self, pod: Pod, count: int) -> None:
        if pod.uid not in self.leaving:
            self._allowances.spend(pod, count)
            if id := gang_id_of(pod):
                self._gone_of.setdefault(id, Counter())[group_of(pod)] += count

    def _is_allowed(self, victim: PodState) -> bool:
        fact, policy = victim.fact, self.draft.policy
        if not self._allowances.allow([fact]):
            return False
        outranked = fact.spec.priority < self.priority
        if outranked and policy.may_evict(fact, self._pod, reclaiming=False):
            self._by_guarantee.discard(fact.uid)
            return True
        self._by_guarantee.add(fact.uid)
        return self._reclaims and policy.may_evict(fact, self._pod, reclaiming=True)

    def _gang_broken_by(self, pod: PodState) -> Gang | None:
        id = gang_id_of(pod.fact)
        gang = self._roster.get(id) if id else None
        if gang is None:
            return None
        left = gang.counted - self._gone_of.get(id, Counter()) - Counter([group_of(pod.fact)])
        return gang if gang.is_short(left) else None

    def _highest(self, gang: Gang) -> int:
        if gang.id not in self._highest_of:
            self._highest_of[gang.id] = max(pod.fact.spec.priority for pod in gang.running)
        return self._highest_of[gang.id]

    def _is_spared(self, uid: str) -> bool:
        return self.draft.state.evictions.spared_until_ms.get(uid, 0) > self.draft.now_ms

    def _leaving(self) -> dict[str, PodState]:
        """Pods whose room comes free anyway, so that nobody else need be evicted for it."""
        state = self.draft.state
        uids = [uid for uids in self._residents.terminating_on.values() for uid in uids]
        pods = (state.cluster.pods.get(uid) for uid in sorted({*uids, *state.evictions.by_victim}))
        return {
            pod.fact.uid: pod
            for pod in pods
            if pod and pod.takes_room and not self._is_spared(pod.fact.uid)
        }
