"""A gang, whichever of the known marks defines it, and the arithmetic of its minimums."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from wakeline.events.base import Thing
from wakeline.events.facts.membership import (
    BY_TASK_GROUPS,
    BY_WORKER_SET,
    GANG_TIMEOUT_S,
    GangMark,
    TaskGroup,
)
from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import Pod, PodSpec
from wakeline.events.facts.workers import GROUP_LABEL
from wakeline.events.position import START, Position
from wakeline.projections.nodes import add_amounts
from wakeline.projections.pods import PodState

_OF_WORKER_SET = GangMark(BY_WORKER_SET)


def mark_of(pod: Pod) -> GangMark | None:
    if pod.owner and pod.owner.kind == BY_WORKER_SET:
        return _OF_WORKER_SET
    return pod.spec.membership.gang


def gang_id_of(pod: Pod) -> str:
    mark = mark_of(pod)
    if mark is None:
        return ""
    if mark.name:
        return f"{mark.source}:{pod.namespace}/{mark.name}"
    return f"{mark.source}:{pod.application}"


def group_of(pod: Pod) -> str:
    mark = mark_of(pod)
    if mark is _OF_WORKER_SET:
        return pod.labels.get(GROUP_LABEL, "")
    return mark.group if mark else ""


def with_requests(pod: Pod, requests: Amounts) -> Pod:
    return replace(pod, uid=f"{pod.uid} (room)", spec=replace(pod.spec, requests=requests))


def total_requests(pods: Sequence[Pod]) -> Amounts:
    total: Amounts = {}
    for pod in pods:
        add_amounts(total, pod.spec.requests)
    return total


def as_one(pods: Sequence[Pod]) -> Pod:
    """A made-up pod like the first, which asks for as much as all of them."""
    return with_requests(pods[0], total_requests(pods))


@dataclass(slots=True)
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
    # Members that take room and are not leaving. With those that succeeded, they are `counted`.
    running: list[PodState] = field(default_factory=list)
    counted: Counter[str] = field(default_factory=Counter)
    waiting: list[PodState] = field(default_factory=list)
    # The groups whose waiting members are decided by the gang, and not one by one.
    together: frozenset[str] = frozenset()
    urgent: bool = False

    @property
    def id(self) -> str:
        return self.thing.uid

    @property
    def partial(self) -> bool:
        return bool(self.running) and self.is_short(self.counted)

    @property
    def may_reserve(self) -> bool:
        """Whether made-up members stand in for those that do not exist yet."""
        return bool(self.task_groups) and not self.counted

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
        for pod in ready:
            group = group_of(pod.fact)
            if counted[group] < self.minimums.get(group, 0):
                counted[group] += 1
                picked[pod.fact.uid] = pod
        lacking = self.total - counted.total()
        for pod in [pod for pod in ready if pod.fact.uid not in picked][: max(0, lacking)]:
            counted[group_of(pod.fact)] += 1
            picked[pod.fact.uid] = pod
        return list(picked.values()), counted

    def minimum_of(self, ready: list[PodState]) -> list[Pod]:
        """What must be placed for it to start, stand-ins included. Nothing, if too few exist."""
        members, counted = self.pick(ready)
        # Stand-ins make up for the members of task groups alone.
        short = counted[""] < self.minimums[""] if self.may_reserve else self.is_short(counted)
        if short or not members:
            return []
        pods = [pod.fact for pod in members]
        return pods + self.stand_ins(counted, pods[0]) if self.may_reserve else pods

    def stand_ins(self, counted: Counter[str], like: Pod) -> list[Pod]:
        pods = []
        for group in self.task_groups:
            mark = GangMark(BY_TASK_GROUPS, group=group.name)
            spec = replace(
                _placement(group.placement),
                managed=True,
                requests=group.requests,
                priority=like.spec.priority,
                preempts=like.spec.preempts,
                membership=replace(like.spec.membership, gang=mark),
            )
            model = replace(like, spec=spec, labels=group.labels)
            for number in range(counted[group.name], group.size):
                name = f"{group.name} #{number + 1}"
                pods.append(replace(model, uid=f"{self.id} {name}", name=name))
        return pods


@functools.lru_cache(maxsize=256)
def _placement(text: str) -> PodSpec:
    try:
        return msgspec.json.decode(text or "{}", type=PodSpec)
    except msgspec.DecodeError:
        return PodSpec(unsupported=("a task group that this release cannot read",))
