"""Finds work that its queue's guarantee covers, and that waits through no doing of that queue."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import cached_property

from wakeline.events.facts.devices import is_class_resource
from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.queues import ROOT
from wakeline.events.facts.waits import Wait
from wakeline.projections.nodes import add_amounts
from wakeline.projections.pods import PodState
from wakeline.projections.queue_placement import lineage
from wakeline.projections.queue_tree import Account
from wakeline.services.common.scheduling.gangs.gang import total_charged
from wakeline.services.common.scheduling.gangs.index import GangIndex
from wakeline.services.common.scheduling.nodes.capacity import slots
from wakeline.services.common.scheduling.nodes.grid import Floats
from wakeline.services.common.scheduling.nodes.placer import Placer
from wakeline.services.common.scheduling.nodes.pod_info import counted_by_spec
from wakeline.services.common.scheduling.quota.limits import limits_too_low
from wakeline.services.common.scheduling.quota.reclaim import covering, has_slack
from wakeline.services.common.scheduling.quota.standing import Standings
from wakeline.services.common.scheduling.reasons import (
    HOLDER,
    INSUFFICIENT,
    NO_NODE_FITS,
    PREEMPTING,
    QUEUE_HELD,
    QUOTA_FULL,
    RESERVED,
)
from wakeline.services.common.scheduling.work import Search
from wakeline.services.common.scheduling.workload import Workload, sort_key

_FOR_QUOTA = (QUOTA_FULL, QUEUE_HELD)
_FOR_ROOM = (NO_NODE_FITS, "GangDoesNotFit")
# Of each queue's covered workloads, only so many are compared with the nodes.
_MOST_COMPARED = 8


def starved_guarantees(standings: Standings, now_ms: int) -> Search[dict[str, Workload]]:
    """The first such workload, by the path of the nearest queue whose guarantee covers it.

    Events may be folded between its steps.
    """
    found: dict[str, Workload] = {}
    waiting = [
        (sort_key(pod), account, pods, pod.wait)
        for account, pods in standings.waiting
        if (pod := pods[0]).wait and pod.wait.code in (*_FOR_QUOTA, *_FOR_ROOM, PREEMPTING)
        if pod.fact.created_ms + account.leaf.settings.preemption_delay_ms <= now_ms
        if has_slack(standings.ledger, account.queues)
    ]
    with _Judge(standings) as judge:
        for _, account, pods, wait in sorted(waiting, key=lambda each: each[0]):
            yield
            if (workload := judge.workload_of(pods)) is None:
                continue
            asked = total_charged(workload.pods)
            for path, named in list(covering(standings.ledger, account.queues, asked).items())[:1]:
                if path not in found and (
                    yield from judge.is_wronged(account, path, named, workload, wait)
                ):
                    found[path] = workload
    return found


class _Judge(ExitStack):
    """It reads the nodes and the running pods only if a verdict needs them."""

    def __init__(self, standings: Standings) -> None:
        super().__init__()
        self._standings, self._state = standings, standings.state
        self._gangs = GangIndex(self._state)
        self._changes = self._state.cluster.track()
        self.callback(self._state.cluster.untrack, self._changes)
        self._of_gangs: dict[str, Workload] = {}
        self._compared: Counter[str] = Counter()
        self._room: dict[tuple[str, str], Floats] = {}

    def workload_of(self, alike: list[PodState]) -> Workload | None:
        """That of the first of these pods which still waits."""
        if self._changes.pods:
            self._gangs.catch_up(self._changes.pods, ())
            self._changes.clear()
        pending = self._state.cluster.pending
        pod = next(filter(None, (pending.get(each.fact.uid) for each in alike)), None)
        if pod is None:
            return None
        gang = self._gangs.deciding(pod.fact)
        if gang and gang.id not in self._of_gangs:
            self._of_gangs[gang.id] = Workload(gang.waiting, gang)
        return self._of_gangs[gang.id] if gang else Workload([pod])

    def is_wronged(
        self, account: Account, path: str, named: list[str], workload: Workload, wait: Wait
    ) -> Search[bool]:
        ledger, pods = self._standings.ledger, workload.pods
        used, asked = ledger.tally((path, "", "")).used, total_charged(pods)
        above = set(lineage(path)) - {path}
        for meter, name, _, _ in limits_too_low(ledger, [(account, pod) for pod in pods]):
            # Only a maximum that other queues share, and have used up, is not its own doing.
            is_shared = meter.key[0] in above and not meter.key[1]
            if not is_shared or used.get(name, 0) + asked.get(name, 0) > meter.max.get(name, -1):
                return False
        if not all(pod.spec.preempts for pod in pods):
            return False
        if path in self._holders.get(wait.details.get(HOLDER, ""), ()):
            return False
        if wait.code in _FOR_QUOTA:
            return wait.details.get("queue") in above
        if wait.code == PREEMPTING or any(
            self._is_withheld(name, used.get(name, 0), asked[name], wait) for name in named
        ):
            return True
        lacking_room = sum(
            count
            for code, count in wait.nodes.items()
            if code == RESERVED or code.startswith(INSUFFICIENT)
        )
        if not lacking_room or "larger_than" in wait.details:
            return False
        self._compared[path] += 1
        if self._compared[path] > _MOST_COMPARED:
            return False
        return (yield from self._would_fit(path, pods, lacking_room))

    def _is_withheld(self, resource: str, used: int, asked: int, wait: Wait) -> bool:
        """Whether the nodes have too little of it, or other queues hold devices that would do."""
        if is_class_resource(resource):
            by_all = self._standings.by_path[ROOT].used.get(resource, 0)
            return by_all > used and any(self._placer.reason(c).all_in_use for c in wait.nodes)
        return used + asked > self._available.get(resource, 0)

    def _would_fit(self, path: str, pods: Sequence[Pod], lacking_room: int) -> Search[bool]:
        """Whether by their sizes they would fit, if all pods of other queues left."""
        yield
        placer, too_small = self._placer, []
        for pod, count in counted_by_spec(pods):
            yield
            allowed, asked = placer.rules_for(pod).allowed, placer.info_of(pod).requests
            room = {name: self._room_for(path, name) for name, _ in asked}
            if asked and (slots(room, dict(asked)) * allowed).sum() < count:
                return False
            too_small.append((allowed & ~placer.snapshot.capacity.large_enough(asked)).sum())
        # If only nodes that are too small lacked room, the others refused it by its own rules.
        return bool(lacking_room > min(too_small))

    def _room_for(self, path: str, resource: str) -> Floats:
        """What each node has, less what the queue and DaemonSets use there."""
        if (path, resource) not in self._room:
            if path:
                room, pods = self._room_for("", resource).copy(), self._state.cluster.pods
                own = self._standings.ledger.holders((path, "", ""), resource)
                self._take(room, resource, filter(None, map(pods.get, own)))
            else:
                room = self._placer.snapshot.capacity.column(resource).allocatable.copy()
                self._take(room, resource, self._daemons)
            self._room[path, resource] = room
        return self._room[path, resource]

    def _take(self, room: Floats, resource: str, pods: Iterable[PodState]) -> None:
        rows = self._placer.snapshot.grid.rows
        for pod in pods:
            if pod.node in rows:
                room[rows[pod.node]] -= pod.fact.spec.requests.get(resource, 0)

    @cached_property
    def _placer(self) -> Placer:
        placer = Placer(self._state)
        self.callback(placer.snapshot.close)
        return placer

    @cached_property
    def _holders(self) -> dict[str, list[str]]:
        """The queues of all that keeps room, by the name that a wait has for it."""
        kept = self._standings.kept
        return {str(each.owner): list(lineage(each.account.leaf.path)) for each in kept}

    @cached_property
    def _daemons(self) -> list[PodState]:
        pods = self._state.cluster.pods.values()
        return [p for p in pods if (o := p.fact.owner) and o.kind == "DaemonSet" and p.takes_room]

    @cached_property
    def _available(self) -> Amounts:
        total: Amounts = {}
        for node in self._state.cluster.nodes_by_uid.values():
            if node.ready and not node.unschedulable and not node.excluded:
                add_amounts(total, node.allocatable)
        return total
