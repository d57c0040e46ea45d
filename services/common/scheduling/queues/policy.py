"""The planner's policy under the queue file in force. With no file it keeps no sums at all."""

from collections.abc import Hashable, Sequence

from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.waits import Wait
from wakeline.events.position import Position
from wakeline.projections.nodes import add_amounts
from wakeline.projections.pods import PodState
from wakeline.projections.queue_ledger import Ledger, counts_applications
from wakeline.projections.queue_tree import Account, QueueTree
from wakeline.projections.state import State
from wakeline.services.common.scheduling.fit.ranking import SPREAD, NodePolicy
from wakeline.services.common.scheduling.gang import as_one, gang_id_of
from wakeline.services.common.scheduling.policy import Policy, Turns
from wakeline.services.common.scheduling.queues.limits import (
    limit_contested,
    limit_in_the_way,
    meter_named_by,
)
from wakeline.services.common.scheduling.queues.reclaim import is_owed, may_take
from wakeline.services.common.scheduling.queues.shares import lightest_guarantees
from wakeline.services.common.scheduling.queues.turns import FairTurns

_MOST_STAMPS = 50_000


class QueuePolicy(Policy):
    def __init__(self, state: State) -> None:
        self._queues = state.queues
        self._account_of = state.queues.account_of
        self._applications = state.applications.declared
        self._tree: QueueTree | None = None
        self._ledger: Ledger | None = None
        self._node_policy = SPREAD
        self._assumed: list[tuple[Account, Pod]] = []
        self._hidden: dict[str, tuple[Account, Pod]] = {}
        self._ledger_revision = 0
        self._stamps: dict[Hashable, Hashable] = {}
        self._lightest: tuple[Amounts, dict[str, float]] | None = None
        self.refresh()

    def close(self) -> None:
        if self._ledger:
            self._ledger.close()
            self._ledger = None

    def refresh(self) -> None:
        if self._tree is not self._queues.tree:
            self._adopt(self._queues.tree)
        elif self._ledger:
            for account, pod in self._hidden.values():
                self._ledger.count(account, pod, 1)
            for account, pod in self._assumed:
                self._ledger.count(account, pod, -1)
            self._ledger.catch_up()
            self._notice_changes(self._ledger)
        self._assumed.clear()
        self._hidden.clear()

    def lane_of(self, pod: Pod) -> Hashable:
        if self._ledger is None:
            return None
        account = self._account_of(pod)
        # A pod that is its own application, or is as old as it, needs no lane for that.
        apart = pod.application != pod.uid and (
            counts_applications(account) or self._started_ms(pod) != pod.created_ms
        )
        return (account.key, pod.application) if apart and not account.refusal else account.key

    def queue_of(self, pod: Pod) -> str:
        return self._account_of(pod).leaf.path if self._ledger else ""

    def node_policy(self, pod: Pod) -> NodePolicy:
        return self._node_policy

    def turns(self) -> Turns:
        ledger = self._ledger
        if ledger is None:
            return Turns()
        if self._lightest is None or self._lightest[0] != ledger.capacity:
            weights = lightest_guarantees(ledger.tree.configured.values(), ledger.capacity)
            self._lightest = (dict(ledger.capacity), weights)
        return FairTurns(ledger, self._account_of, self._started_ms, self._lightest[1])

    def admit(self, pods: Sequence[Pod]) -> Wait | None:
        if self._ledger is None:
            return self._queues.tree.closed
        return limit_in_the_way(self._ledger, ((self._account_of(pod), pod) for pod in pods))

    def account_key(self, pod: Pod) -> Hashable:
        return self._account_of(pod).key if self._ledger else None

    def admit_beside(self, pod: Pod, payer: Pod) -> Wait | None:
        if self._ledger is None or self.account_key(pod) == self.account_key(payer):
            return None
        paid = {meter.key for meter in self._account_of(payer).limits}
        return limit_in_the_way(self._ledger, [(self._account_of(pod), pod)], paid)

    def contested(self, pods: Sequence[Pod], demand: Pod) -> str:
        if self._ledger is None:
            return ""
        ours, theirs = self._account_of(pods[0]), self._account_of(demand)
        asked = as_one(pods).spec.requests
        shared = {queue.path for queue in theirs.queues}
        if is_owed(self._ledger, [each for each in ours.queues if each.path not in shared], asked):
            return ""
        return limit_contested(self._ledger, ours, asked, theirs, demand.spec.requests)

    def headroom(self, pod: Pod, wait: Wait) -> int:
        key, resource = meter_named_by(wait), wait.details["resource"]
        for meter in self._account_of(pod).limits:
            if self._ledger and meter.key == key and resource in meter.max:
                return meter.max[resource] - self._ledger.tally(key).used.get(resource, 0)
        return 0

    def circumstances(self, pod: Pod) -> Hashable:
        found: list[Hashable] = [self.layout]
        if self._ledger is None:
            return self.layout
        for meter in self._account_of(pod).meters:
            tally = self._ledger.tally(meter.key)
            found += (min(tally.used.get(r, 0), due) for r, due in meter.guaranteed.items())
            if meter.max_applications:
                full = len(tally.applications) >= meter.max_applications
                found.append(full and frozenset(tally.applications))
        return tuple(found)

    def stamp(self, pod: Pod) -> Hashable:
        if self._ledger is None:
            return self.layout
        account = self._account_of(pod)
        if account.refusal:
            return self.layout
        running = tuple(
            pod.application in self._ledger.tally(meter.key).applications
            for meter in account.limits
            if meter.max_applications
        )
        # A gang asks for more than this pod shows, and a preemptor counts on what others use.
        exact = pod.spec.priority > 0 or bool(gang_id_of(pod))
        key = (account, running, pod.spec.priority > 0, exact or tuple(pod.spec.requests.items()))
        stamp = self._stamps.get(key)
        if stamp is None:
            if len(self._stamps) >= _MOST_STAMPS:
                self._stamps.clear()
            basis = _basis(self._ledger, account, pod, exact=exact)
            stamp = self._stamps[key] = (self.layout, running, basis)
        return stamp

    def cause(self, pod: Pod) -> Position:
        return self._queues.file_at or self._queues.fault_at

    def assume(self, pod: Pod) -> None:
        if self._ledger:
            self._assumed.append((self._account_of(pod), pod))
            self._ledger.count(*self._assumed[-1], 1)
            self._notice_changes(self._ledger)

    def hide(self, pod: PodState) -> None:
        fact = pod.fact
        if self._ledger and pod.takes_room and fact.spec.managed and fact.uid not in self._hidden:
            self._hidden[fact.uid] = (self._account_of(fact), fact)
            self._ledger.count(*self._hidden[fact.uid], -1)
            self._notice_changes(self._ledger)

    def unhide(self, pod: PodState) -> None:
        if self._ledger and (hidden := self._hidden.pop(pod.fact.uid, None)):
            self._ledger.count(*hidden, 1)
            self._notice_changes(self._ledger)

    def holders(self, wait: Wait) -> list[str]:
        key, resource = meter_named_by(wait), wait.details["resource"]
        return self._ledger.holders(key, resource) if self._ledger else []

    def preemption_delay_ms(self, pod: Pod) -> int:
        return self._account_of(pod).leaf.settings.preemption_delay_ms if self._ledger else 0

    def may_reclaim(self, pods: Sequence[Pod]) -> bool:
        if self._ledger is None or not pods or not self._preempts():
            return False
        asked: Amounts = {}
        for pod in pods:
            add_amounts(asked, pod.spec.requests)
        account = self._account_of(pods[0])
        return not account.refusal and is_owed(self._ledger, account.queues, asked)

    def may_evict(self, victim: Pod, pod: Pod, *, reclaiming: bool) -> bool:
        if self._ledger is None:
            return not self._queues.tree.closed
        theirs, ours = self._account_of(victim), self._account_of(pod)
        if ours.refusal or not self._preempts():
            return False
        return may_take(self._ledger, victim, theirs, pod, ours, reclaiming=reclaiming)

    def _preempts(self) -> bool:
        return self._queues.file is None or self._queues.file.preempts

    def _started_ms(self, pod: Pod) -> int:
        application = self._applications.get(pod.application)
        return min(pod.created_ms, application.created_ms) if application else pod.created_ms

    def _adopt(self, tree: QueueTree) -> None:
        self.close()
        self._tree, self._lightest, self._node_policy = tree, None, SPREAD
        if tree.file:
            self._ledger = Ledger(self._queues)
            self._ledger_revision = self._ledger.revision
            self._node_policy = NodePolicy(tree.file.packs, tree.file.resource_weights)
        self._stamps.clear()
        self.layout += 1
        self.revision += 1

    def _notice_changes(self, ledger: Ledger) -> None:
        if self._ledger_revision != ledger.revision:
            self._ledger_revision = ledger.revision
            self._stamps.clear()
            self.revision += 1


def _basis(ledger: Ledger, account: Account, pod: Pod, *, exact: bool) -> Hashable:
    """Values and no counters, so that an assumption made again each round looks like no change.

    For most pods the answer itself will do, and then a busy queue does not keep waking them.
    """
    sums: list[int] = []
    owed = False
    for meter in account.meters:
        tally = ledger.tally(meter.key)
        sums += [tally.used.get(resource, 0) for resource in (*meter.max, *meter.guaranteed)]
        sums.append(len(tally.applications))
        owed |= any(tally.used.get(r, 0) < due for r, due in meter.guaranteed.items())
    if owed or pod.spec.priority > 0:
        return (*sums, ledger.pods_past_guarantees)
    if exact:
        return tuple(sums)
    wait = limit_in_the_way(ledger, [(account, pod)])
    return wait.message if wait else ""
