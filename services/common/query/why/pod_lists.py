"""What is said of several pods at once, and what the log last held of one."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from wakeline.events.base import Thing
from wakeline.events.facts.pods import Pod
from wakeline.events.types.cluster import PodBound, PodObserved
from wakeline.events.types.evictions import PodDisrupted
from wakeline.events.words import amount, listed, with_aside
from wakeline.projections.membership import gang_id_of, group_of
from wakeline.projections.pods import PodState
from wakeline.services.common.query.why.case import Case
from wakeline.services.common.scheduling.fitting import Fitting
from wakeline.services.common.scheduling.gangs.gang import Gang


def last_seen(case: Case) -> Pod | None:
    """The pod of this case, even if it has gone, with the node that it was bound to."""
    seen = case.events(PodObserved)
    if not seen:
        return None
    pod = seen[-1][1].pod
    nodes = [event.node for _, event in (*case.events(PodBound), *case.events(PodDisrupted))]
    return replace(pod, node=pod.node or next(filter(None, nodes), ""))


def pod_names(pods: Sequence[PodState], resource: str = "", most: int = 5) -> str:
    """With a `resource`, each is followed by how much of that it holds."""
    names = []
    for pod in pods[: most + 1]:
        fact = pod.fact
        marks = [amount(resource, fact.spec.charged.get(resource, 0))] if resource else []
        if fact.spec.priority:
            marks.append(f"priority {fact.spec.priority}")
        if fact.terminating:
            marks.append("terminating")
        names.append(with_aside(f"{fact.namespace}/{fact.name}", ", ".join(marks)))
    return listed(names + [""] * (len(pods) - len(names)), most)


def with_whole_gangs(fitting: Fitting, pods: Sequence[PodState]) -> list[PodState]:
    """All that must go with these, since a gang that is left short takes its room back."""
    going = {pod.fact.uid: pod for pod in pods}
    for gang in _gangs_of(fitting, pods):
        lost = Counter(group_of(pod.fact) for pod in gang.running if pod.fact.uid in going)
        if lost and gang.is_short(gang.counted - lost):
            going |= {pod.fact.uid: pod for pod in gang.running}
    return list(going.values())


def removal_words(fitting: Fitting, pods: Sequence[PodState]) -> str:
    uids = {pod.fact.uid for pod in pods}
    gangs = [g for g in _gangs_of(fitting, pods) if g.running[1:] and g.running_uids <= uids]
    text = f"remove the {'pods' if pods[1:] else 'pod'} {pod_names(pods, most=8)}"
    return f"{text}, which ends {listed([str(g.thing) for g in gangs])}" if gangs else text


def _gangs_of(fitting: Fitting, pods: Sequence[PodState]) -> Iterator[Gang]:
    ids = dict.fromkeys(filter(None, (gang_id_of(pod.fact) for pod in pods)))
    return filter(None, map(fitting.core.gangs.get, ids))


def pod_things(pods: Sequence[PodState]) -> list[Thing]:
    return [pod.fact.thing() for pod in pods[:100]]


def largest_holders(pods: Sequence[PodState], resource: str) -> list[PodState]:
    holders = [pod for pod in pods if pod.fact.spec.charged.get(resource)]
    return sorted(holders, key=lambda pod: (-pod.fact.spec.charged[resource], pod.fact.name))
