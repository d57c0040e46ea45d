"""Where each queue stands: what it uses, borrows, waits for and keeps idle."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from wakeline.events.base import Thing
from wakeline.events.facts.gangs import Room
from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.queues import Queue
from wakeline.projections.membership import gang_id_of, group_of
from wakeline.projections.nodes import add_amounts
from wakeline.projections.pods import PodState
from wakeline.projections.queue_ledger import Ledger
from wakeline.projections.queue_tree import Account
from wakeline.projections.state import State
from wakeline.services.common.scheduling.gangs.gang import total_charged
from wakeline.services.common.scheduling.quota.reclaim import surplus


@dataclass(slots=True)
class Standing:
    """A parent's figures include its children's. `held_idle` is free, but kept for its work."""

    queue: Queue
    used: Amounts = field(default_factory=dict)
    borrowed: Amounts = field(default_factory=dict)
    demand: Amounts = field(default_factory=dict)
    held_idle: Amounts = field(default_factory=dict)
    waiting_pods: int = 0
    # When the oldest of those was made.
    oldest_ms: int | None = None


class Kept(NamedTuple):
    """Room that is kept for a pod or gang."""

    owner: Thing
    account: Account
    rooms: tuple[Room, ...]


class Standings:
    """`by_path` has the file's queues, and every other that has pods."""

    def __init__(self, state: State, ledger: Ledger) -> None:
        self.state, self.ledger = state, ledger
        self.by_path = {path: Standing(queue) for path, queue in ledger.tree.configured.items()}
        # The paths that only refused pods ask for, or that the file has dropped.
        self.missing: set[str] = set()
        # The waiting pods in sets that differ only in age, each with its oldest pod first.
        self.waiting = [(state.queues.account_of(pods[0].fact), pods) for pods in _alike(state)]
        self.kept = list(self._kept_rooms())
        for account in ledger.accounts():
            self._lineage(account)
        self._sum_demand()
        self._sum_held_idle()
        self._sum_use()

    def _lineage(self, account: Account) -> list[Standing]:
        for queue in account.queues:
            if queue.path not in self.by_path:
                self.by_path[queue.path] = Standing(queue)
                self.missing.add(queue.path)
            if queue.path in self.missing and not account.refusal:
                self.by_path[queue.path].queue = queue
                self.missing.remove(queue.path)
        return [self.by_path[queue.path] for queue in account.queues]

    def _sum_demand(self) -> None:
        sums: dict[Account, Standing] = {}
        for account, pods in self.waiting:
            own = sums.get(account) or sums.setdefault(account, Standing(account.leaf))
            fact, count = pods[0].fact, len(pods)
            asked = {name: amount * count for name, amount in fact.spec.charged.items()}
            if fact.spec.devices and fact.spec.devices.joint:
                asked = total_charged(pod.fact for pod in pods)
            _add_waiting(own, asked, count, fact.created_ms)
        for account, own in sums.items():
            for each in self._lineage(account):
                _add_waiting(each, own.demand, own.waiting_pods, own.oldest_ms or 0)

    def _sum_held_idle(self) -> None:
        cluster = self.state.cluster
        taken: dict[str, Amounts] = {}
        claimants = self._claimants()
        rooms = [(kept, room) for kept in self.kept for room in kept.rooms]
        with_claims = {room.node for kept, room in rooms if kept.owner.uid in claimants}
        devices = self.state.devices.free_on(with_claims)
        for kept, room in rooms:
            if node := cluster.nodes.get(room.node):
                used = taken.setdefault(room.node, dict(cluster.used_on(room.node)))
                offered = node.fact.allocatable | devices.get(room.node, {})
                asked = {name: amount * room.count for name, amount in room.requests.items()}
                if pod := next(filter(_fills(room), claimants.get(kept.owner.uid, ())), None):
                    asked = total_charged([pod] * room.count)
                idle = {
                    name: min(amount, free)
                    for name, amount in asked.items()
                    if (free := offered.get(name, 0) - used.get(name, 0)) > 0
                }
                add_amounts(used, idle)
                for each in self._lineage(kept.account):
                    add_amounts(each.held_idle, idle)

    def _claimants(self) -> dict[str, list[Pod]]:
        """By the UID of what room is kept for, one of each kind of its pods that claim devices."""
        found: dict[str, list[Pod]] = {}
        alone = (self.state.cluster.pending.get(kept.owner.uid) for kept in self.kept)
        for pod in (*filter(None, alone), *(pods[0] for _, pods in self.waiting)):
            if pod.fact.spec.devices:
                found.setdefault(gang_id_of(pod.fact) or pod.fact.uid, []).append(pod.fact)
        return found

    def _sum_use(self) -> None:
        """What a child's guarantee covers is not borrowed, whatever its parent's says."""
        of_children: dict[str, Amounts] = {}
        for path in sorted(self.by_path, key=len, reverse=True):
            each = self.by_path[path]
            each.used = dict(self.ledger.tally((path, "", "")).used)
            most = of_children.get(path, each.used) if self.ledger.tree.file else {}
            over = ((n, min(surplus(self.ledger, each.queue, n), most[n])) for n in most)
            each.borrowed = {name: amount for name, amount in over if amount > 0}
            add_amounts(of_children.setdefault(path.rpartition(".")[0], {}), each.borrowed)

    def _kept_rooms(self) -> Iterator[Kept]:
        state = self.state
        orders = ((o.event.on_behalf_of, o.event.rooms) for o in state.evictions.orders.values())
        holds = ((record.gang, record.rooms) for record in state.gangs.by_id.values())
        # Work that has an order may still have its hold, and needs the room only once.
        kept = {owner.uid: (owner, rooms) for owner, rooms in (*holds, *orders) if rooms}
        owners = {gang_id_of(pods[0].fact): pods[0] for _, pods in self.waiting} if kept else {}
        if any(id not in owners and id not in state.cluster.pods for id in kept):
            # A gang that has started keeps room for members that do not exist yet.
            owners |= {gang_id_of(pod.fact): pod for pod in state.cluster.pods.values()}
        for id, (owner, rooms) in kept.items():
            if pod := state.cluster.pods.get(id) or owners.get(id):
                yield Kept(owner, state.queues.account_of(pod.fact), rooms)


def _fills(room: Room) -> Callable[[Pod], bool]:
    return lambda pod: room.group in ("", group_of(pod)) and pod.spec.requests == room.requests


def _alike(state: State) -> list[list[PodState]]:
    """The fold shares equal specs and waits, so their identities tell like pods apart."""
    found: dict[Hashable, list[PodState]] = {}
    declared = state.applications.declared
    for pod in state.cluster.pending.values():
        fact = pod.fact
        spec = fact.spec
        if spec.managed:
            application = None if spec.membership.queue else declared.get(fact.application)
            queue = application.queue if application else ""
            key = (id(spec), id(pod.wait), fact.namespace, queue, gang_id_of(fact))
            if (pods := found.get(key)) is None:
                found[key] = [pod]
            else:
                pods.append(pod)
                if fact.created_ms < pods[0].fact.created_ms:
                    pods[0], pods[-1] = pod, pods[0]
    return list(found.values())


def _add_waiting(standing: Standing, asked: Amounts, pods: int, oldest_ms: int) -> None:
    add_amounts(standing.demand, asked)
    standing.waiting_pods += pods
    if standing.oldest_ms is None or oldest_ms < standing.oldest_ms:
        standing.oldest_ms = oldest_ms
