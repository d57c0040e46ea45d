"""Follows a log's pods, and joins each that was evicted to the pod that took its place.

Times are the log's, since the scheduler acted on those. Usage bills by Kubernetes' own.
"""

from collections import defaultdict, deque
from collections.abc import Hashable
from dataclasses import dataclass

from msgspec.structs import replace

from wakeline.events.facts.pods import Pod, PodTimes
from wakeline.events.types.evictions import EvictionOrdered
from wakeline.projections.membership import gang_id_of, group_of
from wakeline.projections.state import State
from wakeline.services.common.kube.disruptions import disruption_of
from wakeline.services.common.scheduling.forward.run import NODE_LOST
from wakeline.services.common.scheduling.forward.tasks import Disruption, Run, Task
from wakeline.services.common.scheduling.preemption.victim_index import will_end

_PREEMPTED, _EVICTED = "PreemptionByScheduler", "EvictionByEvictionAPI"
# How soon an owner's new pod must come, to count as caused by the end of another. A Job waits up
# to six minutes after a failure.
_NEXT_WITHIN_MS = 10_000
_RETRY_WITHIN_MS = 420_000
# What the log says later than this happened while nobody was looking.
_LATE_MS = 30_000


@dataclass(slots=True, eq=False)
class Lineage:
    """What became of a pod and its replacements. It is `decided` if a scheduler here places it."""

    actual: Task
    decided: bool
    # The job that it is part of: a pod's UID, or a gang's id and the number of its run.
    job: Hashable
    returns_after_ms: int | None = None
    # Whether its latest pod was cut short, and has no replacement yet.
    awaits_return: bool = False
    leader: "Lineage | None" = None
    # For how long its latest pod had room before it was bound, as while a volume was made.
    binding_ms: int = 0


@dataclass(slots=True)
class _Stay:
    """One pod of a lineage."""

    lineage: Lineage
    pod: Pod
    run: Run | None = None
    placed_ms: int | None = None
    leaving_ms: int | None = None
    # Why and when its eviction was last ordered. An order can end while its call is on the way.
    ordered_for: str = ""
    ordered_ms: int = 0
    # Something other than a scheduler evicted it.
    is_drained: bool = False


# Lineages that a new pod could continue or follow, each with the last time for that.
_Lines = defaultdict[Hashable, deque[tuple[int, Lineage]]]


class Lineages:
    """With `adopts`, it takes every pod that a scheduler places for Wakeline's."""

    def __init__(self, since_ms: int, *, adopts: bool) -> None:
        self.all: list[Lineage] = []
        # How long each pod that was made to go took to begin leaving, and then to leave.
        self.delays_ms: list[int] = []
        self.graces_ms: list[int] = []
        self.takes_new = True
        self._since_ms, self._adopts = since_ms, adopts
        self._stays: dict[str, _Stay] = {}
        # A new era lists these again.
        self._finished: set[str] = set()
        self._cut_short: _Lines = defaultdict(deque)
        self._ended: _Lines = defaultdict(deque)
        # By a gang's id: the number of its run, and how many of its pods are there.
        self._gangs: defaultdict[str, list[int]] = defaultdict(lambda: [0, 0])

    def present(self) -> dict[str, Lineage]:
        """By the UID of each pod that is still there."""
        return {uid: stay.lineage for uid, stay in self._stays.items()}

    def see(self, pod: Pod, now_ms: int, state: State, times: PodTimes) -> None:
        stay = self._stays.get(pod.uid) or self._arrive(pod, now_ms, state, times)
        if stay is None:
            return
        actual, stay.pod = stay.lineage.actual, replace(pod, times=times) if pod.leaving else pod
        if not (pod.node or pod.leaving) and pod.uid == actual.pod.uid:
            actual.pod = pod
        if pod.node and stay.run is None:
            start_ms = _when(times.bound_ms, actual.arrives_ms or 0, now_ms)
            actual.runs.append(run := Run(pod.node, start_ms))
            stay.run = run
            stay.lineage.binding_ms = max(0, start_ms - (stay.placed_ms or start_ms))
        if stay.run:
            stay.run.note_devices(pod)
        if pod.uid == actual.pod.uid and not all(use.name for use in actual.pod.device_claims):
            # The log may first show the names of its claims when it is bound.
            actual.pod = replace(actual.pod, device_claims=pod.device_claims)
        if pod.finished:
            self._finished.add(pod.uid)
            self.gone(
                pod.uid,
                _when(times.finished_ms, stay.run.start_ms if stay.run else now_ms, now_ms),
                state,
            )
        elif pod.terminating:
            self._note_leaving(stay, now_ms, state)

    def note_placed(self, uid: str, now_ms: int) -> None:
        if stay := self._stays.get(uid):
            stay.placed_ms = now_ms

    def note_order(self, order: EvictionOrdered, now_ms: int) -> None:
        for victim in order.victims:
            if stay := self._stays.get(victim.uid):
                stay.ordered_for, stay.ordered_ms = order.reason, now_ms

    def node_lost(self, uid: str, now_ms: int) -> None:
        if (stay := self._stays.get(uid)) and stay.leaving_ms is None:
            stay.leaving_ms = now_ms
            self._cut(stay, now_ms, NODE_LOST)

    def gone(self, uid: str, now_ms: int, state: State) -> None:
        if (stay := self._stays.pop(uid, None)) is None:
            return
        lineage, pod, run = stay.lineage, stay.pod, stay.run
        self._note_leaving(stay, now_ms, state)
        if gang := gang_id_of(lineage.actual.pod):
            self._gangs[gang][1] -= 1
        if run:
            run.end_ms = now_ms
            if run.stopped_ms is not None and run.cause != NODE_LOST and not stay.is_drained:
                self.graces_ms.append(now_ms - run.stopped_ms)
        was_cut = run is not None and run.stopped_ms is not None
        if was_cut and not (lineage.awaits_return and run is lineage.actual.runs[-1]):
            return
        lineage.actual.over_ms = now_ms
        lineage.actual.phase = pod.phase if pod.finished and not pod.terminating else ""
        if run and not was_cut and pod.owner and lineage.decided and will_end(lineage.actual.pod):
            within_ms = _RETRY_WITHIN_MS if pod.phase == "Failed" else _NEXT_WITHIN_MS
            self._ended[pod.owner.uid].append((now_ms + within_ms, lineage))

    def _note_leaving(self, stay: _Stay, now_ms: int, state: State) -> None:
        """The backtest decides a scheduler's evictions anew. Any other happens again."""
        if stay.leaving_ms is not None:
            return
        stay.leaving_ms = now_ms
        if (found := disruption_of(stay.pod, state.evictions)) is None:
            return
        if found.on_behalf_of or (found.reason == _EVICTED and stay.ordered_for):
            self._cut(stay, now_ms, stay.ordered_for or found.reason)
            if stay.ordered_ms:
                self.delays_ms.append(max(0, now_ms - stay.ordered_ms))
        elif found.reason == _PREEMPTED:
            self._cut(stay, now_ms, _PREEMPTED)
        elif stay.run:
            stay.is_drained = True
            self._cut(stay, now_ms, found.reason)
            stay.lineage.actual.disruptions += (Disruption(now_ms, stay.run.node, found.reason),)

    def _cut(self, stay: _Stay, now_ms: int, cause: str) -> None:
        if stay.run and stay.lineage.decided:
            stay.run.stopped_ms, stay.run.cause = now_ms, cause
            stay.lineage.awaits_return = True
            self._cut_short[_place_of(stay.pod)].append((now_ms + _RETRY_WITHIN_MS, stay.lineage))

    def _arrive(self, pod: Pod, now_ms: int, state: State, times: PodTimes) -> _Stay | None:
        decided = (pod.spec.managed or self._adopts) and not pod.tied_to_node
        decided = decided and not (pod.terminating and now_ms == self._since_ms)
        withheld = pod.spec.gates or pod.spec.membership.awaited or pod.terminating
        if not pod.node and (withheld or not decided):
            return None
        ran_unseen = decided and self._since_ms < times.bound_ms <= times.finished_ms
        if pod.finished and (pod.uid in self._finished or not ran_unseen):
            return None
        lineage = _take(self._cut_short, _place_of(pod), now_ms) if decided else None
        if lineage:
            lineage.returns_after_ms = now_ms - (lineage.actual.runs[-1].stopped_ms or now_ms)
            lineage.awaits_return, lineage.actual.over_ms = False, None
        elif self.takes_new:
            lineage = self._begin(pod, now_ms, decided=decided)
            application = state.applications.declared.get(pod.application)
            if application and application.created_ms < pod.created_ms:
                lineage.actual.application = application
        else:
            return None
        if gang := gang_id_of(lineage.actual.pod):
            self._gangs[gang][1] += 1
        stay = self._stays[pod.uid] = _Stay(lineage, pod)
        if pod.node and times.bound_ms and lineage.actual.pod is pod:
            # The log did not see it wait, so Kubernetes' own times must do.
            stay.run = Run(pod.node, min(times.bound_ms, now_ms))
            lineage.actual.runs.append(stay.run)
        if pod.node and lineage.actual.pod is pod:
            start_ms = stay.run.start_ms if stay.run else now_ms
            lineage.actual.arrives_ms = max(self._since_ms, min(pod.created_ms or now_ms, start_ms))
        return stay

    def _begin(self, pod: Pod, now_ms: int, *, decided: bool) -> Lineage:
        leader = _take(self._ended, pod.owner.uid, now_ms) if pod.owner and decided else None
        job: Hashable = pod.uid
        if gang := gang_id_of(pod):
            counts = self._gangs[gang]
            counts[0] += not counts[1] and not leader
            job = (gang, counts[0])
        self.all.append(lineage := Lineage(Task(pod, now_ms), decided, job, leader=leader))
        return lineage


def _when(by_kubernetes_ms: int, earliest_ms: int, now_ms: int) -> int:
    is_late = 0 < by_kubernetes_ms < now_ms - _LATE_MS
    return max(by_kubernetes_ms, earliest_ms) if is_late else now_ms


def _place_of(pod: Pod) -> Hashable:
    """What a pod and its replacement have in common."""
    maker = pod.owner.uid if pod.owner else gang_id_of(pod) or pod.name
    return pod.namespace, maker, group_of(pod), *pod.spec.requests.items()


def _take(lines: _Lines, key: Hashable, now_ms: int) -> Lineage | None:
    """The first lineage in that line whose time is not up."""
    line = lines.get(key)
    while line:
        until_ms, lineage = line.popleft()
        if now_ms <= until_ms:
            return lineage
    return None
