"""Which holds give way to a guarantee."""

from collections.abc import Iterable, Iterator, Sequence

from wakeline.events.facts.gangs import Room
from wakeline.events.facts.nodes import Amounts, is_accelerator
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.queues import Queue
from wakeline.projections.queue_tree import Account
from wakeline.projections.state import State
from wakeline.services.common.scheduling.backfill import by_node
from wakeline.services.common.scheduling.blocking import Reservation
from wakeline.services.common.scheduling.gangs.gang import total_charged
from wakeline.services.common.scheduling.quota.quota import Quota
from wakeline.services.common.scheduling.quota.reclaim import covering
from wakeline.services.common.scheduling.work import Work
from wakeline.services.common.scheduling.workload import Workload

_PODS_PER_WORK = 20
# Other queues, each with a resource.
_Outsiders = frozenset[tuple[Account, str]]


class Yielding:
    def __init__(self, state: State, quota: Quota, work: Work) -> None:
        self._state, self._quota, self._work = state, quota, work
        # For each holder: what it asks for in all, and the other queues whose pods alone leave too
        # little of a resource in its room.
        self._asked: dict[str, Amounts] = {}
        self._in_the_way: dict[str, set[tuple[Account, str]]] = {}

    def note(self, id: str, account: Account, pods: Sequence[Pod], rooms: Iterable[Room]) -> None:
        self._asked[id] = total_charged(pods)
        self.look_at_rooms(id, account, rooms)

    def forget(self, id: str) -> None:
        self._asked.pop(id, None)
        self._in_the_way.pop(id, None)

    def look_at_rooms(self, id: str, account: Account, rooms: Iterable[Room]) -> None:
        """Finds those that a holder would wait for even if all pods of its own queue left.

        It waits for no backfilled pod. New ones keep coming, so the hold would yield for ever.
        """
        backfilled = self._state.run_times.backfilled
        names = {name for queue in account.queues for name in queue.settings.guaranteed}
        cluster, found = self._state.cluster, set[tuple[Account, str]]()
        for name, asked in by_node(rooms).items() if names else ():
            node, usage = cluster.nodes.get(name), cluster.usage.get(name)
            if node is None or usage is None:
                continue
            self._work.spent += len(usage.pods) / _PODS_PER_WORK
            facts = (pod.fact for pod in usage.pods.values() if pod.fact.spec.managed)
            pods = [
                (account if p.uid in backfilled else self._quota.account_of(p), p.spec.charged)
                for p in facts
            ]
            for resource in names.intersection(asked):
                own = sum(n.get(resource, 0) for its, n in pods if its.leaf is account.leaf)
                left = node.fact.allocatable.get(resource, 0) - usage.used.get(resource, 0) + own
                if left < asked[resource]:
                    others = (its for its, n in pods if n.get(resource))
                    found.update((its, resource) for its in others if its.leaf is not account.leaf)
        self._in_the_way[id] = found

    def standing(self, id: str, account: Account) -> tuple[frozenset[str], _Outsiders]:
        """The queues whose guarantee covers a holder, and the borrowers in its way."""
        borrowers = frozenset(
            (other, name)
            for other, name in self._in_the_way[id]
            if not (sides := self._quota.sides(account, other)).closed and sides.borrowed(name) > 0
        )
        return frozenset(covering(self._quota.ledger, account.queues, self._asked[id])), borrowers

    def to(self, workload: Workload, holds: list[Reservation]) -> list[Reservation]:
        """The holds that stand between this workload and what a guarantee gives it."""
        if not holds or not workload.pods or not self._quota.file:
            return []
        quota, asked = self._quota, self._quota.claim_of(workload.pods)
        ours, priority = quota.account_of(workload.pods[0]), -workload.rank[1][0]
        if not covering(quota.ledger, ours.queues, asked):
            return []

        passed = quota.earmarks.passed_by(ours, workload.pods)

        found: list[Reservation] = []

        def coming_before(hold: Reservation) -> list[Reservation]:
            """Borrowers that hold its nodes ahead of it would start there, and be evicted."""
            nodes = {room.node for room in hold.rooms}
            return [each for each in found if any(room.node in nodes for room in each.rooms)]

        def borrowers_in(hold: Reservation) -> Iterator[tuple[Account, str]]:
            assert hold.account
            yield from hold.borrowers
            for each in coming_before(hold):
                if each.account and each.account.leaf is not hold.account.leaf:
                    yield from ((each.account, name) for name in self._asked[each.owner.uid])

        def is_covered(hold: Reservation, queue: Queue) -> bool:
            """A borrower that comes before it may be about to use up the same guarantee."""
            return queue.path in hold.covered_by and not any(
                each.account and queue in each.account.queues for each in coming_before(hold)
            )

        def claimed_from(hold: Reservation) -> set[str]:
            """A hold under the same guarantee yields only while it waits for borrowers itself.

            No new ones get past it, so the work behind it cannot starve it. Work that passes an
            earmark need not wait for a borrower to be backfilled there, only to evict it.
            """
            assert hold.account and hold.rank
            queues = quota.sides(ours, hold.account).ours
            takes_turns, key = hold.rank
            if passed and takes_turns and hold.account.leaf is ours.leaf and key[:2] >= passed.rank:
                queues = [passed.queue]
            claimed = {n for named in covering(quota.ledger, queues, asked).values() for n in named}
            for other, name in () if claimed else borrowers_in(hold):
                for named in covering(quota.ledger, quota.sides(ours, other).ours, asked).values():
                    claimed.update(named if name in named else ())
            return claimed

        def yields(hold: Reservation) -> bool:
            assert hold.account and hold.rank
            sides, claimed = quota.sides(ours, hold.account), claimed_from(hold)
            is_open = sides.closed or not sides.ours
            return (
                bool(claimed)
                and claimed.issuperset(n for n, v in asked.items() if v and is_accelerator(n))
                and (is_open or sides.reclaims_from(priority, -hold.rank[1][0]))
                and not any(
                    asked.get(name) and self._asked[hold.owner.uid].get(name)
                    for queue in sides.theirs
                    if is_covered(hold, queue)
                    for name in queue.settings.guaranteed
                )
            )

        for hold in sorted(holds, key=lambda each: each.rank or ()):
            found += [hold] if yields(hold) else []
        return found
