"""What queues and nodes say to one workload, once the reservations ahead of it are respected."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.waits import Wait
from wakeline.services.common.scheduling.blocking import Blocking, Reservation
from wakeline.services.common.scheduling.core import Cycle
from wakeline.services.common.scheduling.gangs.gang import total_charged
from wakeline.services.common.scheduling.nodes.capacity import Requests, slots
from wakeline.services.common.scheduling.nodes.grid import ALL, Floats, Mask
from wakeline.services.common.scheduling.nodes.node_rules import NodeKey
from wakeline.services.common.scheduling.nodes.placer import Choice, Placer, filter_with
from wakeline.services.common.scheduling.nodes.pod_info import counted_by_spec, one_of_each_spec
from wakeline.services.common.scheduling.nodes.ranking import NodePolicy
from wakeline.services.common.scheduling.preemption.victim_index import Reach, is_evictable
from wakeline.services.common.scheduling.quota.earmarks import guarantor
from wakeline.services.common.scheduling.quota.limits import headroom
from wakeline.services.common.scheduling.reasons import (
    HOLDER,
    QUEUE_HELD,
    RESERVED,
    Limit,
    Unschedulable,
)
from wakeline.services.common.scheduling.workload import Workload

_KINDS_PER_WORK = 20
_MOST_DEMANDS = 8


class Demand(NamedTuple):
    """A workload cannot start without room for this many such pods, on nodes that suit `key`."""

    requests: Requests
    key: NodeKey
    pods: int


class Fitting:
    __slots__ = ("_conflicts", "blocking", "core", "cycle", "placer", "workload")

    def __init__(self, cycle: Cycle, workload: Workload, blocking: Blocking | None = None) -> None:
        self.cycle, self.workload = cycle, workload
        self.core = core = cycle.core
        self.placer = core.placer
        self.blocking = blocking or core.reservations.against(workload, self.can_be_evicted)
        self._conflicts: dict[Hashable, tuple[int, Mask]] = {}

    def lighter(self) -> "Fitting | None":
        """For a gang that could make its minimum of lesser members than its first."""
        self.core.work.spent += len(self.workload.spares) / 16
        workload = self.workload.lighter()
        return Fitting(self.cycle, workload) if workload else None

    def for_hold(self) -> "Fitting":
        """A hold may outlast the time in which the workload could be backfilled.

        A holder that no guarantee could cover may wait for ever. So work that one could cover
        plans as if that hold were not there, or it would never get its earmark.
        """
        blocking, pods = self.blocking, self.workload.pods
        if blocking.lent_until_ms:
            blocking = self.core.reservations.against(self.workload, lambda: False)
        if blocking.without_doubtful_holds and guarantor(
            self.core.quota.account_of(pods[0]), total_charged(pods)
        ):
            blocking = blocking.without_doubtful_holds
        return self if blocking is self.blocking else Fitting(self.cycle, self.workload, blocking)

    def admit(self, pods: Sequence[Pod]) -> Unschedulable | None:
        quota = self.core.quota
        if refusal := quota.admit(pods):
            return refusal
        for hold in self.blocking.holds:
            if hold.demand and (limits := quota.contested(pods, hold.demand)):
                limit = limits[0]
                queue = limit.meter.key[0]
                message = f"the quota of queue {queue} is held back for {hold.owner}"
                wait = Wait(QUEUE_HELD, message, details={"queue": queue, HOLDER: str(hold.owner)})
                return Unschedulable(
                    wait, hold.position, limit=limit._replace(holder=hold.owner.uid)
                )
        return self._behind_earmark(pods) if quota.earmarks.first else None

    def _behind_earmark(self, pods: Sequence[Pod]) -> Unschedulable | None:
        """Only while its owner holds room or quota, and not work for other nodes than it holds."""
        quota = self.core.quota
        if not (found := quota.earmarks.put_off_by(quota.account_of(pods[0]), pods)):
            return None
        (earmark, due_ms), rows = found, self.placer.snapshot.grid.rows
        hold = next((h for h in self.blocking.holds_ahead if h.owner == earmark.owner), None)
        if hold is None:
            return None
        held = [rows[room.node] for room in hold.rooms if room.node in rows]
        if held and not any(self.placer.rules_for(pod).allowed[held].any() for pod in pods):
            return None
        queue = earmark.queue.path
        message = f"the guarantee of queue {queue} is due to {hold.owner} before this would end"
        wait = Wait(QUEUE_HELD, message, details={"queue": queue, HOLDER: str(hold.owner)})
        refusal = Unschedulable(wait, hold.position, behind_earmark=True)
        refusal.retry_at(due_ms)
        return refusal

    def best_node(self, pod: Pod, policy: NodePolicy | None = None) -> Choice | None:
        self.core.work.spent += 1
        policy = policy or self.core.quota.node_policy_for(self.placer.info_of(pod))
        if (preferred := self.blocking.preferred) and (
            choice := Fitting(self.cycle, self.workload, preferred).best_node(pod, policy)
        ):
            return choice
        if not self.blocking.on_node:
            return self.placer.best_node(pod, policy)
        # Reservations are summed only once they are in the way, since most pods go elsewhere.
        if not self.rivals(pod):
            choice = self.placer.best_node(pod, policy)
            if choice is None or not self._is_reserved(pod, choice.node):
                return choice
        self.core.work.spent += 1
        return self.placer.best_node(pod, policy, self.reserved(pod))

    def why_no_node(self, pod: Pod) -> Wait:
        """For a pod that has no `best_node`. It costs more than that search did."""
        if barred := self.placer.pre_filter(pod):
            return barred
        refusals = self.refusals(pod)
        wait = self.placer.no_node_fits(pod, refusals)
        for each in self._reserving(pod, refusals)[:1] if RESERVED in wait.nodes else ():
            message = f"{wait.message} (room is kept for {each.owner})"
            return replace(wait, message=message, details={HOLDER: str(each.owner)})
        return wait

    def is_backfill(self, nodes: Sequence[tuple[Pod, str]]) -> bool:
        """Whether these pods use held room or quota. What fits beside it does not.

        They are assumed on their nodes, but not yet charged to their queue.
        """
        for demand in self.blocking.lent_quota:
            if self.core.quota.contested([pod for pod, _ in nodes], demand):
                return True
        lent = self.blocking.lent
        return bool(lent) and any(
            self.placer.applying_to(pod)
            or any(
                self.free_on(node, r) < n for r, n in lent[node].items() if pod.spec.requests.get(r)
            )
            for pod, node in nodes
            if node in lent
        )

    def fits(self, pod: Pod, node: str) -> bool:
        return not self.filter_node(pod, node)

    def filter_node(self, pod: Pod, node: str) -> str:
        """The code of the first rule that fails on that node, or "" if the pod fits."""
        self.core.work.spent += 0.25
        if (code := self.placer.filter_node(pod, node)) or not self.blocking.on_node:
            return code
        row = self.placer.snapshot.grid.rows[node]
        conflicts = self.rivals(pod) and self._conflicting(pod)[row]
        return RESERVED if conflicts or self._is_reserved(pod, node) else ""

    def free_on(self, node: str, resource: str) -> int:
        kept = self.blocking.on_node.get(node, {}).get(resource, 0)
        return self.placer.snapshot.capacity.free_on(node, resource) - kept

    def shortfall(self, pod: Pod, node: str) -> Amounts:
        """What must come free on a node before the pod has room there."""
        asked = self.placer.info_of(pod).requests
        return {name: n for name, amount in asked if (n := amount - self.free_on(node, name)) > 0}

    def lacking(self, pod: Pod, node: str) -> list[str]:
        """The names of all that is short there, with classes of devices."""
        asked = self.placer.applying_to(pod)
        return [*self.shortfall(pod, node), *(name for c in asked for name in c.lacks(pod, node))]

    def reserved(self, pod: Pod) -> Mask:
        """At least those nodes that refuse the pod only because of reservations."""
        grid, capacity = self.placer.snapshot.grid, self.placer.snapshot.capacity
        mask = self._conflicting(pod).copy() if self.rivals(pod) else grid.everywhere(False)
        info = self.placer.info_of(pod)
        if info.exceeds_float_precision:
            nodes = (node for node in self.blocking.on_node if node in grid.rows)
            return mask | grid.named(node for node in nodes if self.shortfall(pod, node))
        for resource, amount in info.requests:
            mask |= capacity.column(resource).free - self.blocking.kept(grid, resource) < amount
        return mask

    def in_the_way(self, pod: Pod) -> list[Reservation]:
        """The reservations that keep it off a node that would take it otherwise."""
        return self._reserving(pod, self.refusals(pod))

    def refusals(self, pod: Pod) -> dict[str, Mask]:
        """Each node that refuses the pod, under the first rule that does."""
        return self.placer.refusals(pod, self.reserved(pod) if self.blocking.on_node else None)

    def rivals(self, pod: Pod) -> list[tuple[Pod, Reservation]]:
        """The reserved pods that could keep this one off a node by more than their requests."""
        placer, memo = self.placer, self.cycle.memo
        key = (self.blocking, placer.shape_of(pod))
        if key not in memo:
            kinds = self.blocking.kinds
            if not placer.applying_to(pod):
                if self.blocking not in memo:
                    memo[self.blocking] = [each for each in kinds if placer.applying_to(each[0][0])]
                kinds = memo[self.blocking]
            self.core.work.spent += len(kinds) / _KINDS_PER_WORK
            memo[key] = [
                each
                for kind in kinds
                if any(constraint.concerns(pod, kind[0][0]) for constraint in placer.unranked)
                or (any(its.preempting for _, its in kind) and self._crowded(pod, kind[0][0]))
                for each in kind
            ]
        found: list[tuple[Pod, Reservation]] = memo[key]
        return found

    def room(
        self, key: NodeKey, resources: Iterable[str], reach: Reach | None
    ) -> dict[str, Floats]:
        """What is free on each node, or could be. Nothing is, on nodes that do not suit `key`."""
        snapshot, within = self.placer.snapshot, self.placer.within
        allowed = self.placer.rules(key).allowed
        allowed = allowed & within.nodes if within else allowed
        room = {}
        for name in resources:
            free = snapshot.capacity.column(name).free - self.blocking.kept(snapshot.grid, name)
            room[name] = (free + reach.by_node(name) if reach else free) * allowed
        self.core.work.spent += 1
        return room

    def places(self, demand: Demand, reach: Reach | None) -> Floats:
        """For how many such pods each node could have room."""
        asked = {name: float(amount) for name, amount in demand.requests}
        found = slots(self.room(demand.key, asked, reach), asked)
        return np.broadcast_to(found, self.placer.snapshot.grid.size)

    def places_when_empty(self, demand: Demand) -> Floats:
        """Do not change the result."""
        memo, key = self.cycle.memo, (demand.requests, self.placer.rules(demand.key))
        if key not in memo:
            capacity, asked = self.placer.snapshot.capacity, dict(demand.requests)
            offered = {name: capacity.column(name).allocatable for name in asked}
            memo[key] = slots(offered, asked) * key[1].allowed
        return np.asarray(memo[key])

    def quota_within(self, limit: Limit, reach: Reach | None) -> float:
        """The most that could be left of a limit."""
        left = headroom(self.core.quota.ledger, limit.meter, limit.resource)
        return left + (reach.total(limit.resource) if reach else 0)

    def can_be_evicted(self) -> bool:
        """Only such work is backfilled, or a false run time would gain it something lasting."""
        quota = self.core.quota
        return quota.preempts and all(
            is_evictable(pod)
            and not self.cycle.budgets.selecting(pod)
            and quota.account_of(pod).leaf.settings.preemption != "disabled"
            for pod in self.workload.pods
        )

    def _reserving(self, pod: Pod, refusals: dict[str, Mask]) -> list[Reservation]:
        if (refused := refusals.get(RESERVED)) is None:
            return []
        rows = self.placer.snapshot.grid.rows
        direct = [
            each
            for each in self.blocking.reservations
            if any(room.node in rows and refused[rows[room.node]] for room in each.rooms)
        ]
        return direct or [reservation for _, reservation in self.rivals(pod)]

    def _is_reserved(self, pod: Pod, node: str) -> bool:
        return node in self.blocking.on_node and bool(self.shortfall(pod, node))

    def _conflicting(self, pod: Pod) -> Mask:
        """The nodes that refuse it once its rivals stand on theirs.

        They may never come, so they only keep it out. They meet none of its affinity or spread.
        """
        shape, transaction = self.placer.shape_of(pod), self.core.transaction
        known = self._conflicts.get(shape)
        if known and known[0] == transaction.revision:
            return known[1]
        before, mask = self._verdicts(pod), self.placer.snapshot.grid.everywhere(False)
        places = [(other, node) for other, its in self.rivals(pod) for node in its.nodes_of(other)]
        self.core.work.spent += 1 + len(places) / 4
        with transaction.trial():
            for number, (other, node) in enumerate(places):
                transaction.assume(replace(other, uid=f"reserved {number}"), node)
            for code, refused in self._verdicts(pod).items():
                mask |= refused & ~before[code] if code in before else refused
        # Otherwise the victims' replacements would undo what their eviction has made room for.
        grid = self.placer.snapshot.grid
        for other, its in self.rivals(pod):
            for key in self._crowded(pod, other) if its.preempting else ():
                domains = grid.domains(key)
                kept = domains.of_row[grid.named(its.nodes_of(other))]
                mask |= np.isin(domains.of_row, kept) & ~domains.missing
                self.core.work.spent += 1
        self._conflicts[shape] = (transaction.revision, mask)
        return mask

    def _crowded(self, pod: Pod, other: Pod) -> list[str]:
        return [key for each in self.placer.unranked for key in each.crowds(pod, other)]

    def _verdicts(self, pod: Pod) -> dict[str, Mask]:
        found: dict[str, Mask] = {}
        for code, refused in filter_with(self.placer.unranked, pod, ALL):
            found[code] = found[code] | refused if code in found else refused.copy()
        return found


def demand_of(placer: Placer, pod: Pod) -> Demand:
    """Amounts that floats cannot hold are left out, so that the bound stays a bound."""
    info = placer.info_of(pod)
    requests = () if info.exceeds_float_precision else info.requests
    return Demand(requests, placer.rules_for(pod).key, 1)


def demands_of(placer: Placer, workload: Workload) -> list[Demand]:
    """What each of its most numerous kinds of pod needs."""
    pods = (*workload.pods, *workload.spares)
    if not workload.spares and len(one_of_each_spec(pods)) == 1:
        return [demand_of(placer, pods[0])._replace(pods=len(pods))]
    counts: Counter[Demand] = Counter()
    for pod, count in counted_by_spec(pods):
        counts[demand_of(placer, pod)] += count
    if not workload.spares:
        return [each._replace(pods=count) for each, count in counts.most_common(_MOST_DEMANDS)]
    return [least_of(placer, list(counts), len(workload.pods))]


def least_of(placer: Placer, demands: Sequence[Demand], count: int) -> Demand:
    """What any `count` pods need, whichever of these kinds they are."""
    asked = [dict(each.requests) for each in demands]
    least = ((name, min(each.get(name, 0) for each in asked)) for name in asked[0])
    same = all(each.key == demands[0].key for each in demands)
    key = demands[0].key if same else (None,) * len(placer.constraints)
    return Demand(tuple(each for each in least if each[1]), key, count)
