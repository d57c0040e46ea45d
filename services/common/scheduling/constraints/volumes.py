"""What a pod's claims say about a node: where their volumes are, or can be found or made."""

from collections.abc import Collection, Hashable, Iterable, Iterator

import numpy as np

from wakeline.events.facts.pods import Pod, PodSpec
from wakeline.events.facts.selectors import Requirement
from wakeline.events.facts.storage import Volume, VolumeClaim
from wakeline.events.facts.waits import Wait
from wakeline.events.words import listed
from wakeline.projections.volume_plans import (
    VolumePlan,
    claim_obstacle,
    claims_of,
    is_shared_by_gang,
    unbound_claims,
    volume_kinds,
)
from wakeline.projections.volume_stock import Affinity, Shelf
from wakeline.services.common.scheduling.constraints.interface import Constraint, Pin, Reason
from wakeline.services.common.scheduling.constraints.node_affinity import pins_of
from wakeline.services.common.scheduling.groups import add_to_group, remove_from_group
from wakeline.services.common.scheduling.nodes.grid import (
    Mask,
    Rows,
    Verdicts,
)
from wakeline.services.common.scheduling.nodes.residents import Resident
from wakeline.services.common.scheduling.nodes.snapshot import Snapshot
from wakeline.services.common.scheduling.topics import Topic

VOLUME_AFFINITY = "VolumeNodeAffinity"
NO_VOLUME = "NoVolumeAvailable"
NO_STORAGE = "NoStorageCapacity"
CLAIM_IN_USE = "ClaimInUse"
# Any change to storage; more changes than can be told apart; and a change to the users of claims.
STORAGE, _ALL_CLAIMS, CLAIM_USERS = "storage", "all claims", "claim users"
_CLAIM, _VOLUME = "claim", "volume"
# Volumes from before node affinity say where they are in labels. Each has its modern name.
_ZONE_LABELS = {
    f"{prefix}/{level}": f"topology.kubernetes.io/{level}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for level in ("zone", "region")
}
_ADVICE = {
    NO_VOLUME: "create a PersistentVolume that matches, on a node that it may use",
    NO_STORAGE: "give its storage class more capacity, or ask for less",
    VOLUME_AFFINITY: "bring back or add a node that can reach its volumes",
}
# A bound volume's node affinity, and its zone labels.
_Reach = tuple[Affinity, tuple[tuple[str, str], ...]]


class Volumes(Constraint):
    reasons = {
        VOLUME_AFFINITY: Reason("node(s) didn't match PersistentVolume's node affinity", True),
        NO_VOLUME: Reason("node(s) didn't find available persistent volumes to bind", True),
        NO_STORAGE: Reason("node(s) did not have enough free storage", True),
        CLAIM_IN_USE: Reason(
            "node(s) could not share a ReadWriteOncePod claim with the pod that uses it"
        ),
    }

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self._storage = storage = snapshot.state.storage
        self._seen = (storage.revision, storage.claims.revision, storage.volumes.revision)
        self._users: dict[Topic, dict[str, None]] = {}
        self._plan: VolumePlan | None = None

    def node_key(self, spec: PodSpec, namespace: str) -> Hashable:
        found: list[_Reach] = []
        for name in spec.claims:
            claim = self._storage.claims.named(namespace, name)
            if claim and claim.bound and (volume := self._storage.volumes.named("", claim.volume)):
                zones = tuple(each for each in volume.labels.items() if each[0] in _ZONE_LABELS)
                found.append((volume.node_affinity, zones))
        return tuple(found) or None

    def filter_nodes(self, key: tuple[_Reach, ...]) -> Iterator[tuple[str, Mask]]:
        for affinity, zone_labels in key:
            yield VOLUME_AFFINITY, ~self._reaching(affinity)
            for label, value in zone_labels:
                if all(zones := tuple(zone.strip() for zone in value.split("__"))):
                    yield VOLUME_AFFINITY, ~self._in_zones(label, zones)

    def pins(self, key: tuple[_Reach, ...]) -> Iterator[Pin]:
        for affinity, _ in key:
            yield from pins_of(self.snapshot.grid, affinity)

    def applies(self, pod: Pod) -> bool:
        return bool(pod.spec.claims)

    tracks = applies

    def pre_filter(self, pod: Pod) -> Wait | None:
        return claim_obstacle(self._storage, pod)

    def filter(self, pod: Pod, at: Rows) -> Verdicts:
        self.snapshot.residents.follow(self)
        if unbound := unbound_claims(self._storage, pod):
            yield from self._unbound_verdicts(pod, unbound, at)
        for claim in claims_of(self._storage, pod):
            users = self._users.get((_CLAIM, claim.namespace, claim.name), ())
            if "ReadWriteOncePod" in claim.access_modes and any(uid != pod.uid for uid in users):
                yield CLAIM_IN_USE, self.snapshot.grid.everywhere(True)[at]

    def repellers(self, pod: Pod) -> Iterator[tuple[str, Collection[str]]]:
        residents = self.snapshot.residents.follow(self)
        for claim in claims_of(self._storage, pod):
            if "ReadWriteOncePod" in claim.access_modes:
                users = self._users.get((_CLAIM, claim.namespace, claim.name), ())
                yield "", [residents[uid].node for uid in users]

    def kinds(self, pod: Pod) -> Iterable[str]:
        return volume_kinds(self._storage, pod)

    def reserve(self, resident: Resident) -> None:
        for claim in _claims(resident.pod):
            add_to_group(self._users, claim, resident.pod.uid, None)
        if self._plan and resident.assumed:
            self._plan.admit(resident.pod, resident.node)
        else:
            self._plan = None

    def unreserve(self, resident: Resident) -> None:
        for claim in _claims(resident.pod):
            remove_from_group(self._users, claim, resident.pod.uid)
        self._plan = None

    def changed_by(self, resident: Resident) -> Iterable[Topic]:
        return (CLAIM_USERS, *_claims(resident.pod))

    def refresh(self) -> Iterator[Topic]:
        storage, self._plan = self._storage, None
        if self._seen[0] != storage.revision:
            claims = storage.claims.changed_since(self._seen[1])
            volumes = storage.volumes.changed_since(self._seen[2])
            self._seen = (storage.revision, storage.claims.revision, storage.volumes.revision)
            yield from (STORAGE, _ALL_CLAIMS) if claims is None or volumes is None else (STORAGE,)
            yield from ((_CLAIM, *key) for key in claims or ())
            yield from ((_VOLUME, name) for _, name in volumes or ())

    def retry_on(self, pod: Pod, codes: Collection[str]) -> Iterator[Topic]:
        claims = claims_of(self._storage, pod)
        yield from (_ALL_CLAIMS, *_claims(pod), *((_VOLUME, each.volume) for each in claims))
        unbound = not all(each.bound for each in claims)
        if NO_VOLUME in codes or NO_STORAGE in codes or (unbound and self.pre_filter(pod)):
            yield from (STORAGE, CLAIM_USERS)

    def untried_remedy(self, pod: Pod, code: str) -> str:
        advice = _ADVICE.get(code)
        return f"{advice} (its claims: {listed(pod.spec.claims)})" if advice else ""

    def _unbound_verdicts(self, pod: Pod, claims: list[VolumeClaim], at: Rows) -> Verdicts:
        plan, grid = self._current_plan(), self.snapshot.grid
        spent: dict[str, list[tuple[str, ...]]] = {}
        for claim in claims:
            found = grid.everywhere(False)
            if node := plan.node_for(claim):
                if not is_shared_by_gang(claim, pod):
                    yield NO_VOLUME, ~grid.named((node,))[at]
            elif volume := plan.volume_for(claim):
                # Kubernetes will bind the two wherever the pod goes.
                yield NO_VOLUME, ~self._reaching(volume.node_affinity)[at]
                continue
            elif self._storage.stock.has_any(claim.storage_class):
                so_far = spent.setdefault(claim.storage_class, [()] * grid.size)
                self._find_volumes(claim, at, so_far, found)
            storage_class = self._storage.classes.named("", claim.storage_class)
            if storage_class and storage_class.driver:
                yield NO_VOLUME, ~(found | self._reaching(storage_class.topologies))[at]
                yield NO_STORAGE, ~(found | self._has_room(claim, storage_class.driver))[at]
            else:
                yield NO_VOLUME, ~found[at]

    def _find_volumes(
        self, claim: VolumeClaim, at: Rows, spent: list[tuple[str, ...]], found: Mask
    ) -> None:
        """Mark the rows that have a volume for it, besides those `spent` on the pod's others."""
        plan, stock, grid = self._current_plan(), self._storage.stock, self.snapshot.grid

        def shelves_by_row() -> list[list[Shelf]]:
            alike: dict[tuple[int, ...], list[Shelf]] = {}
            reached = (stock.shelves(claim.storage_class, node) for node in grid.nodes)
            return [alike.setdefault(tuple(map(id, each)), each) for each in reached]

        key = (NO_VOLUME, claim.storage_class)
        shelves_of = grid.cached(key, shelves_by_row, stock.shelves_made)
        picks: dict[Hashable, Volume | None] = {}
        for row in grid.listed(at):
            case = (id(shelves_of[row]), spent[row])
            if case not in picks:
                picks[case] = plan.pick(claim, shelves_of[row], spent[row])
            if volume := picks[case]:
                found[row] = True
                spent[row] += (volume.name,)

    def _has_room(self, claim: VolumeClaim, driver_name: str) -> Mask:
        driver, capacities = self._storage.drivers.named("", driver_name), self._storage.capacities
        grid = self.snapshot.grid
        if driver is None or not driver.reports_capacity:
            return grid.everywhere(True)

        def reported() -> Mask:
            mask = grid.everywhere(False)
            for each in capacities.by_uid.values():
                enough = each.largest_bytes >= claim.size_bytes
                if enough and each.storage_class == claim.storage_class and each.nodes is not None:
                    mask |= grid.selected(each.nodes)
            return mask

        key = (NO_STORAGE, claim.storage_class, claim.size_bytes)
        return grid.cached(key, reported, capacities.revision)

    def _in_zones(self, label: str, zones: tuple[str, ...]) -> Mask:
        """A node with none of the zone labels is taken to be in every zone."""
        grid = self.snapshot.grid
        inside = grid.selected((Requirement(label, "In", zones),))
        modern = grid.selected((Requirement(_ZONE_LABELS[label], "In", zones),))
        inside |= modern & grid.domains(label).missing
        inside |= np.logical_and.reduce([grid.domains(key).missing for key in _ZONE_LABELS])
        return inside

    def _reaching(self, affinity: Affinity) -> Mask:
        grid = self.snapshot.grid
        if affinity is None:
            return grid.everywhere(True)
        return grid.cached(affinity, lambda: grid.matching(affinity))

    def _current_plan(self) -> VolumePlan:
        if self._plan is None:
            overlay = self.snapshot.residents.overlay
            self._plan = VolumePlan(self._storage, left_out=overlay)
            for resident in filter(None, overlay.values()):
                self._plan.admit(resident.pod, resident.node)
        return self._plan


def _claims(pod: Pod) -> list[Topic]:
    return [(_CLAIM, pod.namespace, name) for name in pod.spec.claims]
