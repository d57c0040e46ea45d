"""Attach limits: how many volumes of each CSI driver a node can have at once."""

from collections.abc import Iterable

import numpy as np

from wakeline.events.facts.storage import VolumeClaim
from wakeline.projections.storage import Storage
from wakeline.projections.volume_plans import claims_of
from wakeline.services.common.scheduling.fit import reasons
from wakeline.services.common.scheduling.fit.bounded import Bounded
from wakeline.services.common.scheduling.fit.census import Census
from wakeline.services.common.scheduling.fit.grid import NAME, Floats, Grid, Rows, Verdicts

# The disks of each driver.
Disks = dict[str, set[str]]


class Attachments:
    def __init__(self, storage: Storage, grid: Grid, census: Census) -> None:
        self._storage = storage
        self._grid = grid
        self._census = census
        self._limits: Bounded[tuple[str, int], Floats] = Bounded(16)
        self._attached: dict[str, Disks] = {}
        self._revision = -1

    def verdicts(self, claims: list[VolumeClaim], at: Rows) -> Verdicts:
        if not self._storage.attach_limits:
            return
        self._forget_what_changed()
        grid, census = self._grid, self._census
        # A node has no more disks than its pods have claims, so few need a closer look.
        most_attached = census.summed(census.claim_count, NAME).counts[: grid.size]
        for driver, disks in self._disks(claims).items():
            limits = self._limits_of(driver)
            over = grid.everywhere(False)
            over[at] = most_attached[at] + len(disks) > limits[at]
            for row in np.flatnonzero(over).tolist():
                attached = self._attached_to(grid.names[row]).get(driver, set())
                new = len(disks - attached)
                over[row] = new > 0 and len(attached) + new > limits.item(row)
            yield reasons.ATTACH_LIMIT, over[at]

    def _forget_what_changed(self) -> None:
        if self._revision != self._storage.revision:
            self._revision = self._storage.revision
            self._attached.clear()
        for node in self._census.claims_changed:
            self._attached.pop(node, None)
        self._census.claims_changed.clear()

    def _limits_of(self, driver: str) -> Floats:
        table = self._storage.attach_limits
        key = (driver, table.revision)
        if key not in self._limits:
            facts = (table.named("", name) for name in self._grid.names)
            limits = [
                each.limits.get(driver, 0 if each.problem else np.inf) if each else np.inf
                for each in facts
            ]
            self._limits.keep(key, np.array(limits, dtype=np.float64))
        return self._limits[key]

    def _attached_to(self, node: str) -> Disks:
        if node not in self._attached:
            pods = self._census.claims_on.get(node, {}).values()
            claims = (claim for pod in pods for claim in claims_of(self._storage, pod))
            self._attached[node] = self._disks(claims)
        return self._attached[node]

    def _disks(self, claims: Iterable[VolumeClaim]) -> Disks:
        """A claim with no volume yet stands for one disk of its class's driver."""
        disks: Disks = {}
        for claim in claims:
            if volume := self._storage.volumes.named("", claim.volume):
                driver, disk = volume.driver, volume.disk
            else:
                storage_class = self._storage.classes.named("", claim.storage_class)
                driver, disk = storage_class.driver if storage_class else "", claim.uid
            if driver:
                disks.setdefault(driver, set()).add(disk)
        return disks
