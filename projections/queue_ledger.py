"""What each queue, user, group and application uses, summed from the fold on demand.

Each reader has its own ledger, so the scheduler can add its assumptions to one unseen by others.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field

from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import FINISHED_PHASES, Pod
from wakeline.projections.changes import Changes
from wakeline.projections.membership import counted_application
from wakeline.projections.nodes import add_amounts, subtract_amounts
from wakeline.projections.pods import PodState
from wakeline.projections.queue_tree import Account, MeterKey
from wakeline.projections.queues import Queues


@dataclass(slots=True)
class Tally:
    """`applications` counts each one's pods, and is kept only where their number is limited."""

    used: Amounts = field(default_factory=dict)
    pods: int = 0
    applications: dict[str, int] = field(default_factory=dict)


_NOTHING = Tally()
_PODS_IN_A_STEP = 5000


class Ledger:
    """It counts Wakeline's pods that take room, under the file in force when it was made."""

    def __init__(self, queues: Queues, *, sums: bool = True) -> None:
        """Without `sums` it stays empty, and costs nothing."""
        self.tree = queues.tree
        # What the nodes of the pool hold.
        self.capacity: Amounts = {}
        # By queue and application, in the queues that order applications fairly.
        self.by_application: dict[tuple[str, str], Amounts] = {}
        # Told just before a pod is added or taken away.
        self.before_count: Callable[[Account, Pod], None] | None = None
        self._queues = queues
        self._cluster = queues.cluster
        self._tallies: dict[MeterKey, Tally] = {}
        self._accounts: dict[str, Account] = {}
        self._charged: dict[Account, dict[str, Pod]] = {}
        self._besides_nodes: Amounts = {}
        self._allocatable: dict[str, Amounts] = {}
        self._changes = self._cluster.track() if sums else Changes()
        if sums:
            self._changes.nodes.update(dict.fromkeys(self._cluster.nodes))
            self._charge(self._cluster.pods.values())
            self.catch_up()

    @classmethod
    def in_steps(cls, queues: Queues) -> Generator[None, None, "Ledger"]:
        """For a reader that must not hold its loop. Events may be folded between the steps."""
        ledger, cluster = cls(queues, sums=False), queues.cluster
        ledger._changes = cluster.track()
        ledger._changes.nodes.update(dict.fromkeys(cluster.nodes))
        pods = list(cluster.pods.values())
        try:
            for first in range(0, len(pods), _PODS_IN_A_STEP):
                ledger._charge(pods[first : first + _PODS_IN_A_STEP])
                yield
        except GeneratorExit:
            ledger.close()
            raise
        ledger.catch_up()
        return ledger

    def close(self) -> None:
        self._cluster.untrack(self._changes)

    def tally(self, key: MeterKey) -> Tally:
        return self._tallies.get(key, _NOTHING)

    def accounts(self) -> list[Account]:
        """Those under which pods take room."""
        return list(self._charged)

    def used_by_queue(self) -> dict[str, Amounts]:
        """A copy, by path, for each queue that has pods."""
        whole = ((path, tally) for (path, whose, _), tally in self._tallies.items() if not whose)
        return {path: dict(tally.used) for path, tally in whole}

    def holders(self, key: MeterKey, resource: str) -> list[str]:
        """The UIDs of the pods that count for a resource in a tally, in no fixed order."""
        return [pod.uid for pod, _ in self.holdings(key, resource)]

    def holdings(self, key: MeterKey, resource: str) -> Iterator[tuple[Pod, int]]:
        """Each of the `holders`, with how much it counts for."""
        spec, amount = None, 0
        for account, pods in self._charged.items():
            for pod in pods.values() if any(each.key == key for each in account.meters) else ():
                if pod.spec is not spec:
                    spec, amount = pod.spec, pod.spec.charged.get(resource, 0)
                if amount:
                    yield pod, amount

    def catch_up(self) -> None:
        """Take in what was folded since the last call. A new file needs a new ledger."""
        for uid in self._changes.pods:
            if account := self._accounts.pop(uid, None):
                self.count(account, self._charged[account].pop(uid), -1)
                if not self._charged[account]:
                    del self._charged[account]
            pod = self._cluster.pods.get(uid)
            if pod and pod.takes_room and pod.fact.spec.managed:
                account = self._accounts[uid] = self._queues.account_of(pod.fact)
                self._charged.setdefault(account, {})[uid] = pod.fact
                self.count(account, pod.fact, 1)
        for name in self._changes.nodes:
            subtract_amounts(self.capacity, self._allocatable.pop(name, {}))
            node = self._cluster.nodes.get(name)
            if node and not node.fact.excluded:
                self._allocatable[name] = node.fact.allocatable
                add_amounts(self.capacity, node.fact.allocatable)
        self._changes.clear()

    def count_besides_nodes(self, offers: Amounts) -> None:
        """Devices by class are capacity too, though only selectors can tell how many there are."""
        if offers != self._besides_nodes:
            subtract_amounts(self.capacity, self._besides_nodes)
            add_amounts(self.capacity, offers)
            self._besides_nodes = offers

    def count(self, account: Account, pod: Pod, sign: int) -> None:
        """Add a pod, or with a `sign` of -1 take it away."""
        if self.before_count:
            self.before_count(account, pod)
        self._count_amounts(account, pod.spec.charged, sign)
        self._count_application(account, pod, sign)

    def _charge(self, states: Iterable[PodState]) -> None:
        """Pods of one template are summed together, which keeps a restart short."""
        account_of, accounts = self._queues.account_of, self._accounts
        alike: dict[tuple[Account, int], list[Pod]] = {}
        for state in states:
            pod = state.fact
            if state.node and pod.spec.managed and pod.phase not in FINISHED_PHASES:
                account = accounts[pod.uid] = account_of(pod)
                alike.setdefault((account, id(pod.spec)), []).append(pod)
        for (account, _), pods in alike.items():
            self._charged.setdefault(account, {}).update((pod.uid, pod) for pod in pods)
            self._count_amounts(account, pods[0].spec.charged, len(pods))
            if counts_applications(account):
                for pod in pods:
                    self._count_application(account, pod, 1)

    def _count_amounts(self, account: Account, requests: Amounts, pods: int) -> None:
        for meter in account.meters:
            tally = self._tallies.get(meter.key)
            if tally is None:
                tally = self._tallies[meter.key] = Tally()
            _add_times(tally.used, requests, pods)
            tally.pods += pods
            if not tally.pods and not tally.used:
                del self._tallies[meter.key]

    def _count_application(self, account: Account, pod: Pod, sign: int) -> None:
        for meter in account.limits:
            if meter.max_applications and (tally := self._tallies.get(meter.key)):
                _add_times(tally.applications, {counted_application(pod): 1}, sign)
        if account.leaf.settings.fair:
            key = (account.leaf.path, counted_application(pod))
            _add_times(self.by_application.setdefault(key, {}), pod.spec.charged, sign)
            if not self.by_application[key]:
                del self.by_application[key]


def counts_applications(account: Account) -> bool:
    """Whether it matters, under this account, how much of a pod's application runs already."""
    return account.leaf.settings.fair or any(meter.max_applications for meter in account.limits)


def _add_times(total: dict[str, int], amounts: dict[str, int], times: int) -> None:
    for name, amount in amounts.items():
        if now := total.get(name, 0) + amount * times:
            total[name] = now
        else:
            total.pop(name, None)
