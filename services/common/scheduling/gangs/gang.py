"""A gang, whichever of the known marks defines it, and the arithmetic of its minimums."""

import functools
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from wakeline.events.base import Thing
from wakeline.events.facts.membership import (
    BY_TASK_GROUPS,
    GANG_TIMEOUT_S,
    GangMark,
    TaskGroup,
)
from wakeline.events.facts.nodes import Amounts, is_accelerator
from wakeline.events.facts.pods import Pod, PodSpec, Toleration
from wakeline.events.position import START, Position
from wakeline.projections.membership import group_of
from wakeline.projections.nodes import add_amounts, subtract_amounts
from wakeline.projections.pods import PodState

_MOST_STAND_INS = 1000


def with_requests(pod: Pod, requests: Amounts) -> Pod:
    return replace(
        pod, uid=f"{pod.uid} (room)", spec=replace(pod.spec, requests=requests, devices=None)
    )


def total_requests(pods: Sequence[Pod]) -> Amounts:
    total: Amounts = {}
    for pod in pods:
        add_amounts(total, pod.spec.requests)
    return total


def total_charged(pods: Iterable[Pod]) -> Amounts:
    """What they count for together, toward a queue. A claim that they share counts once."""
    total: Amounts = {}
    paid: set[tuple[str, str]] = set()
    for pod in pods:
        add_amounts(total, pod.spec.charged)
        for name, charges in pod.spec.devices.joint.items() if pod.spec.devices else ():
            if (pod.namespace, name) in paid:
                subtract_amounts(total, charges)
            paid.add((pod.namespace, name))
    return total


def as_one(pods: Sequence[Pod]) -> Pod:
    """A made-up pod like the first, which asks for as much as all of them."""
    return with_requests(pods[0], total_charged(pods))


@dataclass
class Gang:
    """A gang as the fold has it now. It needs `minimums` of each group, and `total` in all."""

    thing: Thing
    source: str
    minimums: dict[str, int] = field(default_factory=dict)
    total: int = 0
    defined_at: Position = START
    lacks_pod_group: bool = False
    # Why its PodGroup was cut down, if that is why it lacks one.
    problem: str = ""
    task_groups: tuple[TaskGroup, ...] = ()
    timeout_ms: int = GANG_TIMEOUT_S * 1000
    hard: bool = False
    # What its PodGroup requires and Wakeline cannot check, if that is why.
    unsupported: str = ""
    # What all of its pods will ask for, if its PodGroup says so.
    min_resources: Amounts = field(default_factory=dict)
    # It is short only because its minimum has risen.
    growing: bool = False
    # Members that take room and are not leaving. With those that finished, they are `counted`.
    running: list[PodState] = field(default_factory=list)
    counted: Counter[str] = field(default_factory=Counter)
    waiting: list[PodState] = field(default_factory=list)
    # The groups whose waiting members are decided by the gang, and not one by one.
    together: frozenset[str] = frozenset()
    urgent: bool = False
    has_record: bool = False
    # A replica of several hosts is a gang within the gang. These are by a host's UID, and by id.
    replica_of: dict[str, "Gang"] = field(default_factory=dict)
    replicas: dict[str, "Gang"] = field(default_factory=dict)

    @functools.cached_property
    def running_uids(self) -> set[str]:
        return {pod.fact.uid for pod in self.running}

    @property
    def waited_before_ms(self) -> int:
        """How long it had waited before it was evicted."""
        return self.waiting[0].waited_before_ms if self.waiting else 0

    @property
    def id(self) -> str:
        return self.thing.uid

    @property
    def partial(self) -> bool:
        return bool(self.running) and not self.growing and self.is_short(self.counted)

    @property
    def may_reserve(self) -> bool:
        """Whether made-up members stand in for those that do not exist yet."""
        return bool(self.task_groups) and not self.counted

    @property
    def reserves(self) -> bool:
        """Whether its start may reserve room for pods that are yet to come."""
        return bool(self.task_groups or self.min_resources) and not self.counted

    @property
    def payer(self) -> Pod:
        """The member toward whose limits its reserved room counts."""
        return (self.running or self.waiting)[0].fact

    def is_short(self, counted: Counter[str]) -> bool:
        return counted.total() < self.total or any(
            counted[group] < minimum for group, minimum in self.minimums.items()
        )

    def needs(self, group: str, counted: Counter[str]) -> bool:
        return counted[group] < self.minimums.get(group, 0) or counted.total() < self.total

    def pick(self, ready: list[PodState]) -> tuple[list[PodState], Counter[str]]:
        """The first of these that bring it to its minimum, and what would be counted then."""
        counted, picked = self.counted.copy(), {}
        for pods in self._in_whole_replicas(ready):
            group = group_of(pods[0].fact)
            if counted[group] < self.minimums.get(group, 0):
                counted[group] += len(pods)
                for pod in pods:
                    picked[pod.fact.uid] = pod
        lacking = self.total - counted.total()
        for pod in [pod for pod in ready if pod.fact.uid not in picked][: max(0, lacking)]:
            counted[group_of(pod.fact)] += 1
            picked[pod.fact.uid] = pod
        return list(picked.values()), counted

    def _in_whole_replicas(self, ready: list[PodState]) -> Iterable[Sequence[PodState]]:
        """Those that complete a replica, first the replicas that partly run already."""
        if not self.replicas:
            return zip(ready)
        singles: list[Sequence[PodState]] = []
        hosts: dict[str, list[PodState]] = {}
        for pod in ready:
            if replica := self.replica_of.get(pod.fact.uid):
                hosts.setdefault(replica.id, []).append(pod)
            else:
                singles.append((pod,))
        whole = [id for id, pods in hosts.items() if self.replicas[id].minimum_of(pods)]
        whole.sort(key=lambda id: not self.replicas[id].running)
        return [*singles, *map(hosts.__getitem__, whole)]

    def minimum_of(self, ready: list[PodState]) -> list[Pod]:
        """What must be placed for it to start, stand-ins included. Nothing, if too few exist."""
        members, counted = self.pick(ready)
        # Stand-ins make up for the members of task groups alone.
        short = counted[""] < self.minimums[""] if self.may_reserve else self.is_short(counted)
        if short or not members:
            return []
        pods = [pod.fact for pod in members]
        if self.may_reserve:
            return pods + self.stand_ins(counted, pods[0])
        return pods + self._rest_of_resources(pods) if self.reserves else pods

    def _rest_of_resources(self, pods: list[Pod]) -> list[Pod]:
        """Stand-ins for what `min_resources` has beyond these pods, each about like the last.

        The pods to come are taken to use its nodes, unless they need an accelerator and it none.
        """
        like, asked = pods[-1], total_requests(pods)
        rest = {
            n: left for n, all in self.min_resources.items() if (left := all - asked.get(n, 0)) > 0
        }
        rest.pop("pods", None)
        sizes = {n: like.spec.requests.get(n) or (1 if is_accelerator(n) else 0) for n in rest}
        counts = [math.ceil(rest[name] / size) for name, size in sizes.items() if size]
        count = min(max(counts, default=1 if rest else 0), _MOST_STAND_INS)
        tolerations = (*like.spec.tolerations, *(Toleration(name, "Exists") for name in rest))
        elsewhere = any(is_accelerator(name) and name not in like.spec.requests for name in rest)
        specs: dict[Hashable, PodSpec] = {}
        stand_ins, mark = [], like.spec.membership.gang
        stem = "later pod" if mark and mark.inferred else "minResources"
        for number in range(count):
            shares = {
                n: share
                for n, all in rest.items()
                if (share := (all + count - 1 - number) // count)
            }
            spec = PodSpec(
                managed=True,
                requests=shares | {"pods": 1},
                priority=like.spec.priority,
                preempts=like.spec.preempts,
                node_selector={} if elsewhere else like.spec.node_selector,
                node_affinity=None if elsewhere else like.spec.node_affinity,
                tolerations=tolerations,
                topology=like.spec.topology,
                membership=replace(
                    like.spec.membership, gang=GangMark(self.source, self.thing.name)
                ),
            )
            name, spec = (
                f"{stem} #{number + 1}",
                specs.setdefault(tuple(shares.items()), spec),
            )
            stand_ins.append(
                replace(like, uid=f"{self.id} {name}", name=name, spec=spec, labels={})
            )
        return stand_ins

    def stand_ins(self, counted: Counter[str], like: Pod) -> list[Pod]:
        pods = []
        for group in self.task_groups:
            mark = GangMark(BY_TASK_GROUPS, group=group.name)
            spec = replace(
                _placement(group.placement),
                managed=True,
                requests=group.requests,
                topology=like.spec.topology,
                priority=like.spec.priority,
                preempts=like.spec.preempts,
                membership=replace(like.spec.membership, gang=mark),
            )
            model = replace(like, spec=spec, labels=group.labels)
            for number in range(counted[group.name], group.size):
                name = f"{group.name} #{number + 1}"
                pods.append(replace(model, uid=f"{self.id} {name}", name=name))
        return pods


def followers_of(pod: Pod) -> list[tuple[Pod, float]]:
    """A made-up pod of each group that will come to its domain, and how many are to come."""
    mark, found = pod.spec.membership.gang, []
    for group in mark.followers if mark else ():
        spec = _placement(group.placement)
        # Admission adds these to the pods, so their template need not have them.
        added = (Toleration(name, "Exists") for name in group.requests if is_accelerator(name))
        spec = replace(spec, requests=group.requests, tolerations=(*spec.tolerations, *added))
        found.append((replace(pod, spec=spec), group.size or math.inf))
    return found


@functools.lru_cache(maxsize=256)
def _placement(text: str) -> PodSpec:
    try:
        return msgspec.json.decode(text or "{}", type=PodSpec)
    except msgspec.DecodeError:
        return PodSpec(unsupported=("a task group that this release cannot read",))
