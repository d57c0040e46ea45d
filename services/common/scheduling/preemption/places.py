"""Room that a running gang keeps for members to come is borrowed like any other, and reclaimed."""

from collections.abc import Iterator
from contextlib import contextmanager

from wakeline.projections.gangs import STARTED
from wakeline.services.common.scheduling.blocking import Blocking, Reservation
from wakeline.services.common.scheduling.fitting import Fitting
from wakeline.services.common.scheduling.gangs.gang import with_requests
from wakeline.services.common.scheduling.nodes.grid import Floats, Grid
from wakeline.services.common.scheduling.preemption.victim_index import Reach
from wakeline.services.common.scheduling.quota.reclaim import Sides


class ReachWithPlaces(Reach):
    def __init__(self, reach: Reach, places: list[Reservation], grid: Grid) -> None:
        vars(self).update(vars(reach))
        self._places, self._grid = Blocking(places), grid

    def by_node(self, resource: str) -> Floats:
        return super().by_node(resource) + self._places.kept(self._grid, resource)

    def total(self, resource: str) -> float:
        kept = sum(each.get(resource, 0) for each in self._places.on_node.values())
        return super().total(resource) + kept


def borrowed_places(fitting: Fitting) -> list[Reservation]:
    """Those that some work of this queue and priority might reclaim."""
    records, found = fitting.cycle.state.gangs.by_id, []
    priority = min(pod.spec.priority for pod in fitting.workload.pods)
    for each in fitting.blocking.reservations:
        record = records.get(each.owner.uid)
        if each.payer and not each.preempting and record and record.phase == STARTED:
            sides = _sides(fitting, each)
            names = (name for queue in sides.ours for name in queue.settings.guaranteed)
            if sides.reclaims_from(priority, each.payer.spec.priority) and any(
                sides.borrowed(name) > 0 for name in names
            ):
                found.append(each)
    return found


@contextmanager
def places_reclaimed(
    fitting: Fitting, places: list[Reservation]
) -> Iterator[tuple[Fitting, list[Reservation]]]:
    """Supposes that those which this workload may reclaim are given up, the newest first."""
    asked = fitting.core.quota.claim_of(fitting.workload.pods)
    transaction, taken = fitting.core.transaction, []
    with transaction.trial():
        for each in reversed(places):
            assert each.payer
            if _sides(fitting, each).share_borrowed(asked, kept := each.total(), asked) > 0:
                transaction.charge(with_requests(each.payer, {r: -n for r, n in kept.items()}))
                taken.append(each)
        others = [each for each in fitting.blocking.reservations if each not in taken]
        yield Fitting(fitting.cycle, fitting.workload, Blocking(others)), taken


def _sides(fitting: Fitting, places: Reservation) -> Sides:
    assert places.payer
    quota = fitting.core.quota
    return quota.sides(quota.account_of(fitting.workload.pods[0]), quota.account_of(places.payer))
