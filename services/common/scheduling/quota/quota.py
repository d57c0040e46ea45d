"""What queues say about a workload, under one queue file. With no file it keeps no sums at all."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager

from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import Pod
from wakeline.projections.membership import counted_application
from wakeline.projections.queue_ledger import Ledger, counts_applications
from wakeline.projections.queue_tree import Account, Meter, MeterKey
from wakeline.projections.state import State
from wakeline.services.common.scheduling.bounded import Bounded
from wakeline.services.common.scheduling.gangs.gang import total_charged
from wakeline.services.common.scheduling.nodes.pod_info import PodInfo
from wakeline.services.common.scheduling.nodes.ranking import SPREAD, NodePolicy
from wakeline.services.common.scheduling.quota.earmarks import Earmark, Earmarks
from wakeline.services.common.scheduling.quota.limits import limit_in_the_way, limits_contested
from wakeline.services.common.scheduling.quota.reclaim import Sides, covering
from wakeline.services.common.scheduling.reasons import APPLICATIONS, Limit, Unschedulable
from wakeline.services.common.scheduling.topics import (
    NEAR_LIMIT,
    RELEASED,
    STARTED,
    UNDER_GUARANTEE,
    USED,
    Topic,
)
from wakeline.services.common.scheduling.workload import Workload


class Quota:
    def __init__(self, state: State) -> None:
        queues = self._queues = state.queues
        file = self.file = queues.file
        self.tree = queues.tree
        self.account_of = queues.account_of
        self.ledger = Ledger(queues, sums=file is not None)
        self.ledger.before_count = self._note
        self.node_policy = NodePolicy(file.packs, file.resource_weights) if file else SPREAD
        self._packs_accelerators = not (file and (file.packs or file.spreads))
        self.preempts = file.preempts if file else not self.tree.closed
        configured = self.tree.configured.values()
        settings = [each for queue in configured for each in (queue.settings, queue.template)]
        self.has_guarantees = any(each.guaranteed for each in settings)
        self.reclaims = self.preempts and self.has_guarantees
        # The accounts and applications whose use has changed. The fair order empties it.
        self.moved: dict[tuple[Account, str], None] = {}
        self.earmarks = Earmarks(state.cluster.pods)
        self._applications = state.applications.declared
        self._reserved: dict[Hashable, tuple[Account, Pod, bool]] = {}
        self._held: dict[Hashable, Amounts] = {}
        self._unpublished: list[Topic] = []
        self._sides: Bounded[tuple[Account, Account], Sides] = Bounded(16_384)
        # As they were when topics were last published.
        self._used_before: dict[MeterKey, tuple[Meter, Amounts]] = {}
        self._ran_before: dict[tuple[MeterKey, str], bool] = {}
        self._most_asked: Bounded[tuple[MeterKey, str], int] = Bounded(100_000)

    @property
    def cause(self) -> int:
        """The position of the event behind the rules."""
        return self._queues.file_at or self._queues.fault_at

    def lane_of(self, pod: Pod) -> Hashable:
        """Pods with equal lanes and equal requests get the same answers, and keep their order."""
        if self.file is None:
            return None
        account, started_ms = self.account_of(pod), self.started_ms(pod)
        # A pod that is its own application, or is as old as it, needs no lane for that.
        application = counted_application(pod)
        if application == pod.uid or account.refusal:
            return account.key
        if started_ms != pod.created_ms:
            return (account.key, application, started_ms)
        return (account.key, application) if counts_applications(account) else account.key

    def started_ms(self, pod: Pod) -> int:
        application = self._applications.get(pod.application)
        return min(pod.created_ms, application.created_ms) if application else pod.created_ms

    def node_policy_for(self, info: PodInfo) -> NodePolicy:
        """Unless the file says otherwise, accelerators are packed, to keep whole nodes free."""
        return (self._packs_accelerators and info.packed) or self.node_policy

    def queue_of(self, pod: Pod) -> str:
        return self.account_of(pod).leaf.path if self.file else ""

    def preemption_delay_ms(self, pod: Pod) -> int:
        """How long after its creation a pod may first evict others."""
        return self.account_of(pod).leaf.settings.preemption_delay_ms if self.file else 0

    def preempts_from_ms(self, pods: Sequence[Pod]) -> int:
        delay_ms = self.preemption_delay_ms(pods[0])
        return min(pod.created_ms for pod in pods) + delay_ms if delay_ms else 0

    def admit(self, pods: Sequence[Pod], payer: Pod | None = None) -> Unschedulable | None:
        """Why these may not take their room together. Limits that bind `payer` are left out."""
        if self.file is None and not self.tree.closed:
            return None
        paid = {meter.key for meter in self.account_of(payer).limits} if payer else ()
        refusal = limit_in_the_way(self.ledger, [(self.account_of(p), p) for p in pods], paid)
        if refusal:
            refusal.cause = self.cause
        return refusal

    def contested(self, pods: Sequence[Pod], demand: Pod) -> list[Limit]:
        """The limits under which these pods would take quota that `demand` needs."""
        ours, theirs = self.account_of(pods[0]), self.account_of(demand)
        asked = total_charged(pods)
        if covering(self.ledger, self.sides(ours, theirs).ours, self.claim_of(pods)):
            return []
        return limits_contested(self.ledger, ours, asked, theirs, demand.spec.requests)

    def may_reclaim(self, pods: Sequence[Pod]) -> bool:
        """Whether these pods may evict others to reach their queue's guarantee."""
        account, claim = self.account_of(pods[0]), self.claim_of(pods)
        return not account.refusal and bool(covering(self.ledger, account.queues, claim))

    def claim_of(self, pods: Sequence[Pod]) -> Amounts:
        """What must be left of a guarantee for it to cover these pods."""
        asked = total_charged(pods)
        if ahead := self.earmarks.ahead_of(self.account_of(pods[0]), pods):
            return {name: n + ahead.amounts.get(name, 0) for name, n in asked.items() if n}
        return asked

    def earmark(self, id: str, earmark: Earmark | None) -> None:
        for account in self.earmarks.set(id, earmark):
            self.moved[account, ""] = None
            self.may_cover_more(account)

    def may_cover_more(self, account: Account) -> None:
        self._unpublished += ((UNDER_GUARANTEE, each.key) for each in account.meters)

    def sides(self, ours: Account, theirs: Account) -> Sides:
        return self._sides.get((ours, theirs)) or self._sides.keep(
            (ours, theirs), Sides(self.ledger, ours, theirs)
        )

    def count(self, pod: Pod, sign: int) -> None:
        """Use it through a Transaction."""
        if self.file:
            self.ledger.count(self.account_of(pod), pod, sign)

    def reserve(self, key: Hashable, pod: Pod | None, *, preempting: bool = False) -> None:
        """Reserved room counts toward its queue's limits, as this made-up pod, until it is None."""
        if before := self._reserved.pop(key, None):
            self.ledger.count(before[0], before[1], -1)
        if pod and self.file:
            self._reserved[key] = (self.account_of(pod), pod, preempting)
            self.count(pod, 1)

    def reserved_under(self, key: MeterKey, resource: str) -> int:
        """What counts toward a queue or a user's limit, and is held by no pod yet."""
        return sum(
            pod.spec.charged.get(resource, 0)
            for account, pod, _ in self._reserved.values()
            if any(meter.key == key for meter in account.meters)
        )

    def hold(self, key: Hashable, demand: Pod | None) -> None:
        """Quota that a gang holds back brings each of its limits that much nearer."""
        self._held.pop(key, None)
        if demand:
            self._held[key] = demand.spec.requests
            self._unpublished += ((NEAR_LIMIT, each.key) for each in self.account_of(demand).limits)

    @contextmanager
    def as_seen_by(self, workload: Workload) -> Iterator[None]:
        """Urgent work overlooks what preemptors have reserved.

        Their victims count until they have gone, so they would keep each other waiting.
        """
        lifted = [each for each in self._reserved.values() if each[2]] if workload.urgent else []
        for account, pod, _ in lifted:
            self.ledger.count(account, pod, -1)
        try:
            yield
        finally:
            for account, pod, _ in lifted:
                self.ledger.count(account, pod, 1)

    def watch_limits(self, pods: Sequence[Pod]) -> Iterator[Topic]:
        """The topics that say when a limit may have become too low for these pods."""
        asked = total_charged(pods)
        for account in dict.fromkeys(map(self.account_of, pods)):
            for meter in account.limits:
                for resource in meter.max:
                    if asked.get(resource, 0) > self._most_asked.get((meter.key, resource), 0):
                        self._most_asked.keep((meter.key, resource), asked[resource])
                yield (NEAR_LIMIT, meter.key)

    def publish(self, topics: dict[Topic, None]) -> None:
        """Note what has changed since the last call. What a trial changed and undid is no news."""
        for key, (meter, before) in self._used_before.items():
            used = self._used(meter)
            if used == before:
                continue
            topics[USED, key] = None
            if fallen := [name for name, amount in before.items() if used.get(name, 0) < amount]:
                topics[RELEASED, key] = None
            if any(used.get(name, 0) < meter.guaranteed.get(name, 0) for name in fallen):
                topics[UNDER_GUARANTEE, key] = None
            risen = (name for name in meter.max if used.get(name, 0) > before.get(name, 0))
            is_full = 0 < meter.max_applications <= used[APPLICATIONS]
            if (is_full and used[APPLICATIONS] != before[APPLICATIONS]) or any(
                used[name] + self._most_wanted(key, name) > meter.max[name] for name in risen
            ):
                topics[NEAR_LIMIT, key] = None
        while self._unpublished:
            topics[self._unpublished.pop()] = None
        for (key, application), ran in self._ran_before.items():
            if not ran and application in self.ledger.tally(key).applications:
                topics[STARTED, application] = None
        self._used_before.clear()
        self._ran_before.clear()

    def _most_wanted(self, key: MeterKey, resource: str) -> int:
        held = max((each.get(resource, 0) for each in self._held.values()), default=0)
        return held + self._most_asked.get((key, resource), 0)

    def _used(self, meter: Meter) -> Amounts:
        tally = self.ledger.tally(meter.key)
        return tally.used | {APPLICATIONS: len(tally.applications)}

    def _note(self, account: Account, pod: Pod) -> None:
        application = counted_application(pod)
        self.moved[account, application if account.leaf.settings.fair else ""] = None
        for meter in account.meters:
            if meter.max_applications:
                running = application in self.ledger.tally(meter.key).applications
                self._ran_before.setdefault((meter.key, application), running)
            if (meter.max or meter.guaranteed or meter.max_applications) and (
                meter.key not in self._used_before
            ):
                self._used_before[meter.key] = (meter, self._used(meter))
