"""Chooses the sets of nodes on which a gang, or each part of it, is tried."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

import numpy as np

from wakeline.events.facts.pods import Pod
from wakeline.services.common.scheduling.constraints.interface import NodeSets
from wakeline.services.common.scheduling.fitting import Demand, Fitting, demand_of, demands_of
from wakeline.services.common.scheduling.gangs.gang import followers_of
from wakeline.services.common.scheduling.nodes.grid import Domains, Floats, Mask
from wakeline.services.common.scheduling.nodes.placer import Confinement, Placer
from wakeline.services.common.scheduling.nodes.pod_info import counted_by_spec, one_of_each_spec
from wakeline.services.common.scheduling.preemption.victim_index import Reach

_MOST_SETS_TRIED = 32
_MOST_PREFERRED_SETS_TRIED = 4


@contextmanager
def confined(placer: Placer, code: str, nodes: Mask) -> Iterator[None]:
    outer = placer.within
    placer.within = Confinement(code, nodes & outer.nodes if outer else nodes)
    try:
        yield
    finally:
        placer.within = outer


def parts_of(fitting: Fitting) -> list[Fitting]:
    """Its parts that each choose a set, the largest first, and then the rest. Most have none."""
    workload, part_of = fitting.workload, fitting.placer.part_of
    keys = {key: part_of(pod) for key, pod in one_of_each_spec(workload.pods).items()}
    if len(set(keys.values())) < 2:
        return []
    parts: dict[Hashable, tuple[list[Pod], list[Pod]]] = {}
    for pod in workload.pods:
        parts.setdefault(keys[id(pod.spec)], ([], []))[0].append(pod)
    for pod in workload.spares:
        if (key := part_of(pod)) in parts:
            parts[key][1].append(pod)
    order = sorted(parts, key=lambda key: (key is None, -len(parts[key][0])))
    return [Fitting(fitting.cycle, workload.part(*parts[key]), fitting.blocking) for key in order]


def node_sets_within(
    fitting: Fitting,
    reach: Reach | None,
    costs: Callable[[Pod], Floats] | None = None,
    failed: set[Hashable] | None = None,
) -> Iterator[None]:
    """Confines the placer, in turn, to each set of nodes that has room enough, or could have.

    With no `reach` the tightest set comes first, among those with room for the most spares.
    Otherwise it is the one with the cheapest nodes, if their `costs` for a pod are known, and then
    the one that has the most free. Nothing is evicted or held for a mere preference.

    Parts share `failed`, so that none tries a set which a part like it has tried in vain.
    """
    placer, workload, pods = fitting.placer, fitting.workload, fitting.workload.pods
    demands, grid = demands_of(placer, workload), placer.snapshot.grid
    places = [(fitting.places(each, reach), each.pods) for each in demands]
    failed, kind = set() if failed is None else failed, tuple(demands)
    for sets in (len(pods) > 1 and placer.node_sets(pods)) or [NodeSets()]:
        if reach and sets.preferred:
            continue
        narrower = [] if reach else [grid.domains(key) for key in sets.fewest]
        if not (key := sets.topology_key):
            if all(each.sum() >= count for each, count in places):
                if narrower:
                    bulk = _bulk(fitting, demands[0])
                    free_now = fitting.places(bulk, None)
                    yield from _few_domains(placer, sets.code, narrower, free_now, bulk.pods)
                yield
            continue
        bulk = demands[0] if reach else _bulk(fitting, demands[0])
        domains, free_now, wanted = grid.domains(key), fitting.places(bulk, None), bulk.pods
        roomy = np.flatnonzero(np.all([domains.sums(each) >= n for each, n in places], axis=0))
        free = domains.sums(free_now)
        if reach is None:
            spans = [_spans(domains, each, free_now, wanted)[roomy] for each in narrower[::-1]]
            order = np.lexsort((free[roomy], *spans, -np.minimum(free[roomy], wanted)))
        else:
            by_node = costs(pods[0]) if costs and len(roomy) > 1 else np.zeros(grid.size)
            by_node = np.where(free_now >= places[0][0], -np.inf, by_node)
            order = np.lexsort((-free[roomy], domains.dearest_needed(by_node, *places[0])[roomy]))
        untried = (each for each in roomy[order].tolist() if (kind, key, each) not in failed)
        most = _MOST_PREFERRED_SETS_TRIED if sets.preferred else _MOST_SETS_TRIED
        for domain in islice(untried, most):
            with confined(placer, sets.code, nodes := domains.of_row == domain):
                if narrower:
                    yield from _few_domains(placer, sets.code, narrower, free_now * nodes, wanted)
                yield
            failed.add((kind, key, domain))


def sets_for_followers(fitting: Fitting, leader: Pod) -> Iterator[None]:
    """Confines the placer, in turn, to the domains that suit the groups which will follow a pod.

    First come those that could take the most groups at all, then those with room for the most of
    their pods now, and then the tightest. A group that has no pods yet wants all the room there is.
    """
    placer = fitting.placer
    # A pod alone is offered no sets, and none are once its unit has a domain.
    offered = [each for each in placer.node_sets([leader, leader]) if each.topology_key]
    if not offered:
        return
    domains = placer.snapshot.grid.domains(offered[-1].topology_key)
    groups, served, could_serve, spare = np.zeros((4, domains.slots - 1))
    for pod, count in followers_of(leader):
        demand = demand_of(placer, pod)
        free = domains.sums(fitting.places(demand, None))
        most = domains.sums(fitting.places_when_empty(demand))
        wanted = max(1, min(count, most.max(initial=0)))
        groups += most > 0
        served += np.minimum(free / wanted, 1)
        could_serve += np.minimum(most / wanted, 1)
        spare += free
    order = np.lexsort((spare, -could_serve, -served, -groups))
    for domain in order[groups[order] > 0][:_MOST_SETS_TRIED].tolist():
        with confined(placer, offered[-1].code, domains.of_row == domain):
            yield


def _bulk(fitting: Fitting, first: Demand) -> Demand:
    """The kind of pod that it will have the most of, with its spares and those yet to be made."""
    workload = fitting.workload
    counted = counted_by_spec((*workload.pods, *workload.spares))
    marks = [pod.spec.membership.gang for pod, _ in counted]
    if not workload.spares and not any(mark and mark.wanted for mark in marks):
        return first
    existing: Counter[Demand] = Counter()
    coming: Counter[Demand] = Counter()
    for (pod, count), mark in zip(counted, marks, strict=True):
        demand = demand_of(fitting.placer, pod)
        existing[demand] += count
        coming[demand] = max(coming[demand], mark.wanted if mark else 0)
    [(demand, count)] = (existing | coming).most_common(1)
    return demand._replace(pods=count)


def _few_domains(
    placer: Placer, code: str, levels: Sequence[Domains], places: Floats, count: int
) -> Iterator[None]:
    """Confines the placer to the fewest domains with that many places, from the widest level."""
    nodes = None
    for domains in reversed(levels):
        sizes = domains.sums(places)
        largest = np.argsort(-sizes, kind="stable")
        sums = np.cumsum(sizes[largest])
        if (whole := int(np.searchsorted(sums, count))) < len(sums):
            # What is left over takes the tightest domain, so that a larger one stays free.
            others, left = largest[whole:], count - (sums[whole - 1] if whole else 0)
            last = others[np.where(sizes[others] >= left, sizes[others], np.inf).argmin()]
            chosen = np.isin(domains.of_row, [*largest[:whole], last])
            nodes, places = chosen if nodes is None else nodes & chosen, places * chosen
    if nodes is not None:
        with confined(placer, code, nodes):
            yield


def _spans(wide: Domains, narrow: Domains, places: Floats, count: int) -> Floats:
    """By wide domain, how many narrow ones it takes to find that many places in it."""
    rows = ~(wide.missing | narrow.missing)
    pairs, of_row = np.unique(
        wide.of_row[rows] * narrow.slots + narrow.of_row[rows], return_inverse=True
    )
    sizes, owners = np.minimum(np.bincount(of_row, places[rows]), count), pairs // narrow.slots
    sizes = sizes[np.lexsort((-sizes, owners))]
    before = np.cumsum(sizes) - sizes
    needed = before - before[np.searchsorted(owners, owners)] < count
    enough = np.bincount(owners, sizes, wide.slots - 1) >= count
    return np.where(enough, np.bincount(owners, needed, wide.slots - 1), np.inf)
