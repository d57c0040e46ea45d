"""The unit of work: pods that start together or not at all. A lone pod is a gang of one."""

import copy
import math
from collections import Counter
from collections.abc import Sequence

from wakeline.events.base import Thing
from wakeline.events.facts.nodes import is_accelerator
from wakeline.events.facts.pods import Pod, PodSpec
from wakeline.events.position import Position
from wakeline.projections.pods import PodState
from wakeline.services.common.scheduling.gangs.gang import Gang
from wakeline.services.common.scheduling.nodes.pod_info import counted_by_spec, one_of_each_spec

# Lower goes first: the negated priority, the time it was queued, the position seen at, the UID.
SortKey = tuple[int, int, Position, str]
# Urgent work comes before all other.
Rank = tuple[bool, SortKey]


def sort_key(pod: PodState) -> SortKey:
    """A bumped pod counts as older than any other, and the last to be bumped as the oldest."""
    fact = pod.fact
    queued_ms = fact.created_ms - pod.waited_before_ms
    return (-fact.spec.priority, -pod.bumped_ms or queued_ms, pod.observed_at, fact.uid)


def run_time_ms(pods: Sequence[Pod]) -> float:
    """Infinite unless every pod has declared one."""
    return 1000 * max((pod.spec.run_time_s or math.inf for pod in pods), default=math.inf)


class Workload:
    """`members` are its waiting pods, in order. `pods` are the least that must be placed.

    They include stand-ins for members that do not exist yet, and are none if too few do exist.
    One of the `spares` may take the place of one of them. Work that is `urgent` goes ahead of all
    queues' order: a preemptor, or a gang that is partly placed.
    """

    __slots__ = ("gang", "id", "members", "pods", "spares", "urgent")

    def __init__(
        self, members: list[PodState], gang: Gang | None = None, urgent: bool = False
    ) -> None:
        self.members, self.gang, self.urgent = members, gang, urgent
        self.spares: Sequence[Pod] = ()
        if gang is None:
            self.id = members[0].fact.uid
            self.pods = [members[0].fact]
            return
        self.id = gang.id
        self.pods = _largest_first(gang.minimum_of(members))
        if not gang.reserves and not gang.replicas:
            picked = {pod.uid for pod in self.pods}
            self.spares = [pod.fact for pod in members if pod.fact.uid not in picked]

    def lighter(self) -> "Workload | None":
        """The same gang with the minimum that is easiest to start, if that is another one."""
        if not (self.gang and self.pods and self.spares):
            return None
        models = one_of_each_spec(pod.fact for pod in self.members)
        burdens = {key: _burden(pod.spec) for key, pod in models.items()}
        if len(set(burdens.values())) == 1:
            return None
        members = sorted(self.members, key=lambda pod: burdens[id(pod.fact.spec)])
        other = Workload(members, self.gang, self.urgent)
        other.members = self.members
        ours, theirs = (Counter(burdens[id(p.spec)] for p in each.pods) for each in (self, other))
        return None if ours == theirs else other

    def part(self, pods: list[Pod], spares: Sequence[Pod]) -> "Workload":
        """Some of its pods, which must all be placed. The spares only say how much room is good."""
        part = copy.copy(self)
        part.gang, part.pods, part.spares = None, pods, spares
        return part

    @property
    def thing(self) -> Thing:
        return self.gang.thing if self.gang else self.members[0].fact.thing()

    @property
    def rank(self) -> Rank:
        return (not self.urgent, sort_key(self.members[0]))


def _burden(spec: PodSpec) -> tuple[int, ...]:
    """One member that never preempts keeps all from preempting, so such members come last."""
    asked = spec.requests
    accelerators = sum(n for name, n in asked.items() if is_accelerator(name))
    return (not spec.preempts, accelerators, asked.get("cpu", 0), asked.get("memory", 0))


def _largest_first(pods: Sequence[Pod]) -> list[Pod]:
    """Large members have the fewest nodes to go to, so small ones must not take those."""
    models = one_of_each_spec(pods)
    if len(models) < 2:
        return list(pods)
    totals: Counter[str] = Counter()
    for pod, count in counted_by_spec(pods):
        totals.update({name: n * count for name, n in pod.spec.requests.items()})
    sizes = {
        key: sum(n / totals[name] for name, n in pod.spec.requests.items() if n)
        for key, pod in models.items()
    }
    return sorted(pods, key=lambda pod: -sizes[id(pod.spec)])
