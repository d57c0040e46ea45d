"""Tells work that could not start even if every other pod left. It compares sizes alone."""

from typing import NamedTuple

import numpy as np

from wakeline.services.common.scheduling.fitting import Fitting, demands_of
from wakeline.services.common.scheduling.gangs.gang import total_requests
from wakeline.services.common.scheduling.node_sets import parts_of
from wakeline.services.common.scheduling.nodes.grid import WITHIN


class TooLarge(NamedTuple):
    """`than` is "node", "cluster", or the label of the domains that must hold all of it."""

    than: str
    words: str


def never_fits(fitting: Fitting) -> TooLarge | None:
    """None also if no node suits it at all, which its reason says already."""
    placer, workload = fitting.placer, fitting.workload
    capacity, pods = placer.snapshot.capacity, workload.pods
    if len(pods) == 1 and not workload.spares:
        allowed = placer.rules_for(pods[0]).allowed
        if (allowed & capacity.large_enough(placer.info_of(pods[0]).requests)).any():
            return None
        return _too_large("node", "it is larger than any node") if allowed.any() else None
    # Each bound is what every node offers of something, and how much of that is needed.
    bounds, usable = [], placer.snapshot.grid.everywhere(False)
    demands = demands_of(placer, workload)
    for demand in demands:
        allowed = placer.rules(demand.key).allowed
        if not demand.requests or not allowed.any():
            return None
        places = fitting.places_when_empty(demand)
        if not places.any():
            return _too_large("node", "a member is larger than any node")
        bounds.append((places, demand.pods))
        usable |= allowed
    if len(demands) > 1 and sum(each.pods for each in demands) == len(pods):
        totals = total_requests(pods).items()
        bounds += [(capacity.column(name).allocatable * usable, n) for name, n in totals]
    if any(offered.sum() < needed for offered, needed in bounds):
        return _too_large("cluster", "it is larger than all the nodes")
    for key in (each.topology_key for each in placer.node_sets(pods)[-1:]):
        sums = placer.snapshot.grid.domains(key).sums if key else None
        if sums and not np.all([sums(offered) >= n for offered, n in bounds], axis=0).any():
            label = key.rpartition(WITHIN)[2]
            return _too_large(label, f"it is larger than any one {label} of the nodes")
    # Like parts get like answers, so a few stand for all.
    parts = {tuple(demands_of(placer, each.workload)): each for each in parts_of(fitting)}
    return next(filter(None, map(never_fits, parts.values())), None)


def _too_large(than: str, words: str) -> TooLarge:
    return TooLarge(than, f"It can never fit as the nodes are now: {words} that it may use")
