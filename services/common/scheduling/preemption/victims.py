"""Who may be evicted for a preemptor: priorities, queues, disruption budgets and whole gangs."""

import math
from collections import Counter
from collections.abc import Collection
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from wakeline.events.facts.evictions import FOR_GUARANTEE, FOR_PRIORITY
from wakeline.events.facts.nodes import Amounts, is_accelerator
from wakeline.events.facts.pods import Pod
from wakeline.projections.membership import gang_id_of, group_of
from wakeline.projections.pods import PodState
from wakeline.projections.queue_tree import Account
from wakeline.services.common.scheduling.fitting import Fitting, demand_of
from wakeline.services.common.scheduling.gangs.gang import Gang, total_charged, with_requests
from wakeline.services.common.scheduling.nodes.grid import Floats, Integers
from wakeline.services.common.scheduling.nodes.pod_info import kinds_of
from wakeline.services.common.scheduling.preemption.loss import Loss, loss_of, total_loss
from wakeline.services.common.scheduling.preemption.order_index import is_stuck
from wakeline.services.common.scheduling.preemption.victim_index import Reach, is_evictable
from wakeline.services.common.scheduling.preemption.victim_search import Cost, Step, VictimPolicy
from wakeline.services.common.scheduling.quota.limits import limits_too_low
from wakeline.services.common.scheduling.quota.reclaim import Sides, could_cover, covering
from wakeline.services.common.scheduling.reasons import Limit
from wakeline.services.common.scheduling.work import Search


class LastResort(Enum):
    """Whether partly borrowed work may go, though its queue then falls under its guarantee."""

    NO = auto()
    YES = auto()
    # Taking lesser victims first can leave its queue with nothing borrowed.
    FIRST = auto()


class Unit(NamedTuple):
    """What is left of a pod, a replica or a gang. For each account: a pod, and their requests."""

    pods: list[PodState]
    loss: Loss
    parts: dict[Account, tuple[Pod, Amounts]]
    budgets: Counter[tuple[str, ...]]
    may_go: bool


def node_costs(fitting: Fitting, reach: Reach, pod: Pod) -> Floats:
    """A rough order: by their lowest priority, and then those on which no gang need be broken."""
    index, demand = fitting.core.victims, demand_of(fitting.placer, pod)
    breaks_gang = fitting.places(demand, index.without_gangs(reach)) < 1
    return index.lowest_by_node(reach) + breaks_gang / 2


class Victims(VictimPolicy):
    """It serves one search, which begins with `remove_leaving`."""

    reach: Reach
    takes_repellers = True

    def __init__(self, fitting: Fitting, reach: Reach, last_resort: LastResort) -> None:
        super().__init__(fitting, reach)
        self._cycle, self._core, self._last_resort = fitting.cycle, fitting.core, last_resort
        state = self._cycle.state
        self._pod = min(fitting.workload.pods, key=lambda pod: pod.spec.priority)
        self._asked = fitting.core.quota.claim_of(fitting.workload.pods)
        self.priority = self._pod.spec.priority
        # Why each victim of the plan that was last checked may go.
        self.reasons: dict[str, str] = {}
        # Whether a victim was passed over that could go as a last resort.
        self.has_last_resort = False
        # Pods whose room comes free anyway, so that nobody else need be evicted for it.
        uids = sorted({*self._core.victims.terminating, *state.evictions.by_victim})
        pods = (state.cluster.pods.get(uid) for uid in uids if not self._is_spared(uid))
        self.leaving = {
            pod.fact.uid: pod
            for pod in pods
            if pod and pod.takes_room and not is_stuck(pod.fact, self._cycle.now_ms)
        }
        # Breaking a gang that is itself preempting would undo that order, and this one with it.
        pending, orders = state.cluster.pending, state.evictions.orders.values()
        first = (uid for order in orders for uid in order.event.waiting[:1] if uid in pending)
        self._barred = {gang_id_of(pending[uid].fact) for uid in first} - {""}
        self._spent: Counter[tuple[str, ...]] = Counter()
        self._gone_of: dict[str, Counter[str]] = {}
        self._units: dict[tuple[str, int], Unit] = {}
        self._reclaims = False
        # Before any victim goes: the limits in its way, and its pods that have others to follow.
        self.full_limits: list[Limit] = []
        self.followers: list[Pod] = []

    def remove_leaving(self) -> Search[None]:
        self.transaction.on_removal = self._count
        yield from self.transaction.remove_many(list(self.leaving), self._core.work)
        quota, pods = self._core.quota, self.fitting.workload.pods
        self._reclaims = quota.may_reclaim(pods)
        if quota.file:
            self.full_limits = limits_too_low(
                quota.ledger, [(quota.account_of(p), p) for p in pods]
            )
        kinds = kinds_of(pod for pod in pods if pod.spec.affinity)
        self.followers = [pod for pod in kinds if not self.is_first_of_its_kind(pod)]

    def is_first_of_its_kind(self, pod: Pod) -> bool:
        """Whether it must be near pods like itself, and there are none."""
        sets = self.fitting.placer.node_sets([pod])
        return bool(sets and sets[-1].topology_key)

    def rough_costs(self, pod: Pod) -> Floats:
        return node_costs(self.fitting, self.reach, pod)

    def promising(self, pod: Pod, rows: Integers) -> Integers:
        costs = self.rough_costs(pod)
        rows = super().promising(pod, rows[costs[rows] < math.inf])
        return np.asarray(rows[np.argsort(costs[rows], kind="stable")])

    def may_go(self, pod: PodState) -> bool:
        fact = pod.fact
        return (
            (self._reclaims or fact.spec.priority < self.priority)
            and is_evictable(fact)
            and not fact.terminating
            and fact.uid not in self.leaving
            and not self._is_spared(fact.uid)
            and not self._cycle.unsynced.lacks_gang_of(fact)
        )

    def preference(self, pod: PodState, lacking: Collection[str]) -> Cost:
        """What the pod itself holds is left out, since some such pod must go anyway."""
        unit, own = self._unit(pod, self._broken_by(pod)), loss_of([pod.fact], {})
        loss = unit.loss
        # Accelerators that the preemptor does not lack would be lost for nothing.
        needed = own.accelerators if any(map(is_accelerator, lacking)) else 0
        first = self._last_resort is LastResort.FIRST and not self._is_wholly_spare(unit, lacking)
        beyond = (loss.accelerators - needed, loss.cpu - own.cpu, loss.pods)
        return (not first, loss.highest_priority, loss.shielded > 0, *beyond)

    def cost(self, steps: list[Step]) -> Cost:
        units = [self._unit_for(step) for step in steps]
        loss = total_loss(unit.loss for unit in units)
        first = self._last_resort is LastResort.FIRST and not all(
            self._is_wholly_spare(unit, self._asked) for unit in units
        )
        # Kubernetes dates pods to the second. Within one, those seen later are the younger.
        return (not first, *loss, -min(step.pods[0].observed_at for step in steps))

    def step_for(self, pod: PodState, lacking: Collection[str]) -> Step | None:
        gang = self._broken_by(pod)
        if self._is_barred(pod, gang) or not self._may_take(self._unit(pod, gang), lacking):
            return None
        if gang is None:
            return Step((pod,))
        members, here = gang.running_uids, self._cycle.state.cluster.usage[pod.node].pods
        return Step(tuple(each for uid, each in here.items() if uid in members), gang.id)

    def shield_of(self, pod: PodState, lacking: Collection[str]) -> str:
        """Words for the verdict of `step_for`: why the pod must stay, or the empty string."""
        if pod.fact.uid in self.leaving or self.step_for(pod, lacking):
            return ""
        unit, sides = self._unit(pod, self._broken_by(pod)), self.sides_of(pod.fact)
        if sides.closed:
            return "behind a preemption policy"
        if not self._may_all_go(unit):
            return "under a disruption budget" if unit.may_go else "that Wakeline cannot evict"
        if not sides.reclaims_from(self.priority, pod.fact.spec.priority):
            return "of a priority that is respected"
        if self._is_reclaimed_ahead(unit):
            return "in room that was reclaimed for a guarantee"
        return "that must stay with other pods"

    def falling_with(self, pod: PodState) -> list[PodState]:
        """All that goes if this pod does, on whatever grounds. Nothing, if it may not go now."""
        unit = self._unit(pod, gang := self._broken_by(pod))
        return unit.pods if not self._is_barred(pod, gang) and self._may_all_go(unit) else []

    def could_go(self, pod: PodState) -> bool:
        """Whether there are grounds, for the lack of any one resource or of none."""
        if not self.may_go(pod):
            return False
        unit = self._unit(pod, self._broken_by(pod))
        return any(self._may_take(unit, each) for each in ((), *zip(self._asked)))

    def take(self, step: Step) -> None:
        """Members on other nodes give up only their quota, which is quicker."""
        if step.gang:
            here = self._parts(list(step.pods))
            for account, (pod, amounts) in self._unit_for(step).parts.items():
                own = here[account][1] if account in here else {}
                refund = {name: own.get(name, 0) - n for name, n in amounts.items()}
                self.transaction.charge(with_requests(pod, refund))
        super().take(step)

    def commit(self, steps: list[Step], lacking: Collection[str]) -> Search[bool]:
        checkpoint = self.transaction.checkpoint()
        for step in steps:
            unit = self._unit_for(step)
            if not self._may_take(unit, lacking):
                self._barred.add(step.gang or step.pods[0].fact.uid)
                yield from self.transaction.unwind(checkpoint, self._core.work)
                return False
            uids = [pod.fact.uid for pod in unit.pods]
            yield from self.transaction.remove_many(uids, self._core.work)
        return True

    def victims(self) -> list[str]:
        return [uid for uid in self.gone if uid not in self.leaving]

    def goes_with(self, pod: PodState) -> str:
        """The gang or the replica that goes whole with this victim, if any."""
        gang = self._broken_by(pod)
        return gang.id if gang else ""

    def taken(self) -> list[list[PodState]]:
        """The victims, in the groups that go or stay together, the dearest first."""
        pods, groups = self._cycle.state.cluster.pods, dict[str, list[PodState]]()
        for uid in self.victims():
            groups.setdefault(self.goes_with(pods[uid]) or uid, []).append(pods[uid])
        owned = self._core.victims.owned
        return sorted(
            groups.values(), key=lambda g: loss_of((p.fact for p in g), owned), reverse=True
        )

    def sides_of(self, victim: Pod) -> Sides:
        quota = self._core.quota
        return quota.sides(quota.account_of(self._pod), quota.account_of(victim))

    def grounds_for(self, unit: Unit, lacking: Collection[str]) -> str:
        """Why queues and priorities let all of it go now, or the empty string."""
        reason = FOR_PRIORITY
        for pod, freed in unit.parts.values():
            sides, priority, share = self.sides_of(pod), pod.spec.priority, 0.0
            if self._reclaims and sides.reclaims_from(self.priority, priority):
                share = sides.share_borrowed(self._asked, freed, lacking)
            if share >= 1 or (share > 0 and self._last_resort is not LastResort.NO):
                reason = FOR_GUARANTEE
            elif not (
                sides.outranks(self.priority, priority) and sides.yields_to_priority(freed, lacking)
            ):
                self.has_last_resort |= share > 0
                return ""
        return "" if reason == FOR_PRIORITY and self._is_reclaimed_ahead(unit) else reason

    def unit_of(self, pods: list[PodState]) -> Unit:
        self._core.work.spent += len(pods) / 8
        facts = [each.fact for each in pods]
        return Unit(
            pods,
            loss_of(facts, self._core.victims.owned),
            self._parts(pods),
            Counter(map(self._cycle.budgets.of, facts)),
            all(map(self.may_go, pods)),
        )

    def _is_barred(self, pod: PodState, gang: Gang | None) -> bool:
        is_own = (id := gang_id_of(pod.fact)) and id == gang_id_of(self._pod)
        return is_own or (gang.id if gang else pod.fact.uid) in self._barred

    def _is_reclaimed_ahead(self, unit: Unit) -> bool:
        """Whether it reclaimed its room while the preemptor waited, which never could have.

        Otherwise a queue's small work would win room from borrowers for work beyond its guarantee.
        """
        if not unit.pods:
            return False
        first, quota = unit.pods[0].fact, self._core.quota
        if self._cycle.state.evictions.reclaimed_ms.get(first.uid, -1) < self._pod.created_ms:
            return False
        ours = quota.account_of(self._pod)
        shared = [queue for queue in quota.account_of(first).queues if queue in ours.queues]
        asked = total_charged(self.fitting.workload.pods)
        is_covered = covering(quota.ledger, shared, total_charged([first]), counted=True)
        return bool(is_covered) and not any(could_cover(queue, asked) for queue in ours.queues)

    def _may_take(self, unit: Unit, lacking: Collection[str]) -> bool:
        return self._may_all_go(unit) and bool(self.grounds_for(unit, lacking))

    def _may_all_go(self, unit: Unit) -> bool:
        left = self._cycle.budgets.left
        return unit.may_go and all(n + self._spent[b] <= left(b) for b, n in unit.budgets.items())

    def _is_wholly_spare(self, unit: Unit, lacking: Collection[str]) -> bool:
        return not any(
            0 < self.sides_of(pod).share_borrowed(self._asked, freed, lacking) < 1
            for pod, freed in unit.parts.values()
        )

    def _unit_for(self, step: Step) -> Unit:
        return self._unit(step.pods[0], self._core.gangs.get(step.gang) if step.gang else None)

    def _unit(self, pod: PodState, gang: Gang | None) -> Unit:
        gone = self._gone_of.get(gang_id_of(pod.fact)) if gang else None
        key = (gang.id, gone.total() if gone else 0) if gang else (pod.fact.uid, -1)
        # Only with none of it gone does the key say which pods are left.
        if key[1] > 0 or key not in self._units:
            pods = [p for p in gang.running if p.fact.uid not in self.gone] if gang else [pod]
            self._units[key] = self.unit_of(pods)
        return self._units[key]

    def _parts(self, pods: list[PodState]) -> dict[Account, tuple[Pod, Amounts]]:
        by_account: dict[Account, list[Pod]] = {}
        for pod in pods:
            by_account.setdefault(self._core.quota.account_of(pod.fact), []).append(pod.fact)
        return {
            account: (max(facts, key=lambda each: each.spec.priority), total_charged(facts))
            for account, facts in by_account.items()
        }

    def _broken_by(self, pod: PodState) -> Gang | None:
        """The gang or the replica that cannot do without this pod."""
        id = gang_id_of(pod.fact)
        gang = self._core.gangs.get(id) if id else None
        if gang is None:
            return None
        replica = gang.replica_of.get(pod.fact.uid)
        count = 0 if pod.fact.uid in self.gone else len(replica.running) if replica else 1
        going = Counter({group_of(pod.fact): count})
        left = gang.counted - self._gone_of.get(id, Counter()) - going
        return gang if gang.is_short(left) else replica

    def _count(self, pod: Pod, count: int) -> None:
        if pod.uid not in self.leaving:
            self._spent[self._cycle.budgets.of(pod)] += count
            if id := gang_id_of(pod):
                self._gone_of.setdefault(id, Counter())[group_of(pod)] += count

    def _is_spared(self, uid: str) -> bool:
        return self._cycle.state.evictions.spared_until_ms.get(uid, 0) > self._cycle.now_ms
