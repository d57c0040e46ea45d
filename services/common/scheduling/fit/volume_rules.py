"""What a pod's claims say about a node: where their volumes are, or can be found or made."""

from collections.abc import Hashable, Mapping

import numpy as np

from wakeline.events.facts.pods import Pod
from wakeline.events.facts.selectors import Requirement
from wakeline.events.facts.storage import Volume, VolumeClaim
from wakeline.projections.storage import Storage
from wakeline.projections.volume_plans import VolumePlan, claims_of, unbound_claims
from wakeline.projections.volume_stock import Affinity, Shelf
from wakeline.services.common.scheduling.fit import reasons
from wakeline.services.common.scheduling.fit.attachments import Attachments
from wakeline.services.common.scheduling.fit.bounded import Bounded
from wakeline.services.common.scheduling.fit.census import Census, Resident
from wakeline.services.common.scheduling.fit.grid import Grid, Mask, Rows, Verdicts

# Volumes from before node affinity say where they are in labels. Each has its modern name.
_ZONE_LABELS = {
    f"{prefix}/{level}": f"topology.kubernetes.io/{level}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for level in ("zone", "region")
}


class VolumeRules:
    def __init__(
        self, storage: Storage, grid: Grid, census: Census, assumed: Mapping[str, Resident]
    ) -> None:
        self._storage = storage
        self._grid = grid
        self._census = census
        self._assumed = assumed
        self._attachments = Attachments(storage, grid, census)
        self._plan: VolumePlan | None = None
        self._reach: Bounded[Affinity, Mask] = Bounded(1024)
        self._shelves: Bounded[tuple[str, int], list[list[Shelf]]] = Bounded(16)
        self._roomy: Bounded[Hashable, Mask] = Bounded(64)

    def forget_plan(self) -> None:
        self._plan = None

    def admit(self, resident: Resident) -> None:
        if self._plan:
            self._plan.admit(resident.pod, resident.node)

    def verdicts(self, pod: Pod, at: Rows) -> Verdicts:
        """For a pod with no `claim_obstacle`."""
        storage, census = self._storage, self._census
        census.complete()
        claims = claims_of(storage, pod)
        for claim in claims:
            if claim.bound and (volume := storage.volumes.named("", claim.volume)):
                yield reasons.VOLUME_AFFINITY, ~self._reaching(volume.node_affinity)[at]
                yield from self._zone_verdicts(volume, at)
        if unbound := unbound_claims(storage, pod):
            yield from self._unbound_verdicts(unbound, at)
        for claim in claims:
            users = census.claim_users.get((claim.namespace, claim.name), ())
            if "ReadWriteOncePod" in claim.access_modes and any(uid != pod.uid for uid in users):
                yield reasons.CLAIM_IN_USE, self._grid.everywhere(True)[at]
        yield from self._attachments.verdicts(claims, at)

    def _unbound_verdicts(self, claims: list[VolumeClaim], at: Rows) -> Verdicts:
        plan = self._current_plan()
        spent: dict[str, list[tuple[str, ...]]] = {}
        for claim in claims:
            found = self._grid.everywhere(False)
            if node := plan.node_for(claim):
                yield reasons.NO_VOLUME, ~self._grid.named((node,))[at]
            elif volume := plan.volume_for(claim):
                # Kubernetes will bind the two wherever the pod goes.
                yield reasons.NO_VOLUME, ~self._reaching(volume.node_affinity)[at]
                continue
            elif self._storage.stock.has_any(claim.storage_class):
                so_far = spent.setdefault(claim.storage_class, [()] * self._grid.size)
                self._find_volumes(claim, at, so_far, found)
            storage_class = self._storage.classes.named("", claim.storage_class)
            if storage_class and storage_class.driver:
                yield reasons.NO_VOLUME, ~(found | self._reaching(storage_class.topologies))[at]
                yield reasons.NO_STORAGE, ~(found | self._has_room(claim, storage_class.driver))[at]
            else:
                yield reasons.NO_VOLUME, ~found[at]

    def _find_volumes(
        self, claim: VolumeClaim, at: Rows, spent: list[tuple[str, ...]], found: Mask
    ) -> None:
        """Mark the rows that have a volume for it, besides those `spent` on the pod's others."""
        plan, stock = self._current_plan(), self._storage.stock
        key = (claim.storage_class, stock.shelves_made)
        if key not in self._shelves:
            alike: dict[tuple[int, ...], list[Shelf]] = {}
            reached = (stock.shelves(claim.storage_class, node) for node in self._grid.nodes)
            self._shelves.keep(key, [alike.setdefault(tuple(map(id, s)), s) for s in reached])
        shelves_of = self._shelves[key]
        picks: dict[Hashable, Volume | None] = {}
        for row in self._grid.listed(at):
            case = (id(shelves_of[row]), spent[row])
            if case not in picks:
                picks[case] = plan.pick(claim, shelves_of[row], spent[row])
            if volume := picks[case]:
                found[row] = True
                spent[row] += (volume.name,)

    def _has_room(self, claim: VolumeClaim, driver_name: str) -> Mask:
        driver, capacities = self._storage.drivers.named("", driver_name), self._storage.capacities
        if driver is None or not driver.reports_capacity:
            return self._grid.everywhere(True)
        key = (claim.storage_class, claim.size_bytes, capacities.revision)
        if key not in self._roomy:
            mask = self._roomy.keep(key, self._grid.everywhere(False))
            for each in capacities.by_uid.values():
                enough = each.largest_bytes >= claim.size_bytes
                if enough and each.storage_class == claim.storage_class and each.nodes is not None:
                    mask |= self._grid.selected(each.nodes)
        return self._roomy[key]

    def _zone_verdicts(self, volume: Volume, at: Rows) -> Verdicts:
        """A node with none of the zone labels is taken to be in every zone."""
        grid = self._grid
        for key, modern_key in _ZONE_LABELS.items():
            zones = tuple(zone.strip() for zone in volume.labels.get(key, "").split("__"))
            if all(zones):
                inside = grid.selected((Requirement(key, "In", zones),))
                modern = grid.selected((Requirement(modern_key, "In", zones),))
                inside |= modern & grid.domains(key).missing
                inside |= np.logical_and.reduce([grid.domains(k).missing for k in _ZONE_LABELS])
                yield reasons.VOLUME_AFFINITY, ~inside[at]

    def _reaching(self, affinity: Affinity) -> Mask:
        if affinity not in self._reach:
            grid = self._grid
            mask = grid.everywhere(True) if affinity is None else grid.matching(affinity)
            self._reach.keep(affinity, mask)
        return self._reach[affinity]

    def _current_plan(self) -> VolumePlan:
        if self._plan is None:
            pretended = self._census.pretended
            # A pod that was hidden and shown again keeps its turn.
            moved = {uid for uid, each in pretended.items() if not each or uid in self._assumed}
            self._plan = VolumePlan(self._storage, left_out=moved)
            for resident in self._assumed.values():
                self._plan.admit(resident.pod, resident.node)
        return self._plan
