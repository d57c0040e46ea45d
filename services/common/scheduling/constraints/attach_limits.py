"""Attach limits: how many volumes of each CSI driver a node can have at once."""

from collections.abc import Collection, Iterable

import numpy as np

from wakeline.events.facts.pods import Pod
from wakeline.events.facts.storage import VolumeClaim
from wakeline.projections.volume_plans import (
    claims_of,
)
from wakeline.services.common.scheduling.constraints.interface import (
    Constraint,
    Reason,
)
from wakeline.services.common.scheduling.constraints.volumes import CLAIM_USERS, STORAGE
from wakeline.services.common.scheduling.groups import add_to_group, remove_from_group
from wakeline.services.common.scheduling.nodes.grid import (
    NAME,
    Floats,
    Rows,
    Verdicts,
)
from wakeline.services.common.scheduling.nodes.residents import Resident
from wakeline.services.common.scheduling.nodes.snapshot import Snapshot
from wakeline.services.common.scheduling.nodes.tally import Tally
from wakeline.services.common.scheduling.topics import Topic

ATTACH_LIMIT = "AttachLimit"
# The disks of each driver.
Disks = dict[str, set[str]]


class AttachLimits(Constraint):
    reasons = {ATTACH_LIMIT: Reason("node(s) exceed max volume count")}

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self._storage = snapshot.state.storage
        self._users_on: dict[str, dict[str, Pod]] = {}
        self._claim_count = Tally()
        self._attached: dict[str, Disks] = {}
        self._revision = self._storage.revision

    def applies(self, pod: Pod) -> bool:
        return bool(pod.spec.claims and self._storage.attach_limits)

    def tracks(self, pod: Pod) -> bool:
        return bool(pod.spec.claims)

    def filter(self, pod: Pod, at: Rows) -> Verdicts:
        self.snapshot.residents.follow(self)
        grid = self.snapshot.grid
        # A node has no more disks than its pods have claims, so few need a closer look.
        most_attached = self.snapshot.sums.of(self._claim_count, NAME).counts[: grid.size]
        for driver, disks in self._disks(claims_of(self._storage, pod)).items():
            limits = self._limits_of(driver)
            over = grid.everywhere(False)
            over[at] = most_attached[at] + len(disks) > limits[at]
            for row in np.flatnonzero(over).tolist():
                attached = self._attached_to(grid.names[row]).get(driver, set())
                new = len(disks - attached)
                over[row] = new > 0 and len(attached) + new > limits.item(row)
            yield ATTACH_LIMIT, over[at]

    def reserve(self, resident: Resident) -> None:
        add_to_group(self._users_on, resident.node, resident.pod.uid, resident.pod)
        self._claim_count.add(resident.node, len(resident.pod.spec.claims))
        self._attached.pop(resident.node, None)

    def unreserve(self, resident: Resident) -> None:
        remove_from_group(self._users_on, resident.node, resident.pod.uid)
        self._claim_count.add(resident.node, -len(resident.pod.spec.claims))
        self._attached.pop(resident.node, None)

    def refresh(self) -> Iterable[Topic]:
        if self._attached and self._revision != self._storage.revision:
            self._attached.clear()
        self._revision = self._storage.revision
        return ()

    def retry_on(self, pod: Pod, codes: Collection[str]) -> Iterable[Topic]:
        return (STORAGE, CLAIM_USERS) if codes else ()

    def _limits_of(self, driver: str) -> Floats:
        table, grid = self._storage.attach_limits, self.snapshot.grid

        def read() -> Floats:
            facts = (table.named("", name) for name in grid.names)
            limits = [
                each.limits.get(driver, 0 if each.problem else np.inf) if each else np.inf
                for each in facts
            ]
            return np.array(limits, dtype=np.float64)

        return grid.cached((ATTACH_LIMIT, driver), read, table.revision)

    def _attached_to(self, node: str) -> Disks:
        if node not in self._attached:
            pods = self._users_on.get(node, {}).values()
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
