"""Which devices are taken: those that the fold says, with what a transaction supposes on top."""

from collections import Counter
from collections.abc import Collection, Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np

from wakeline.events.facts.devices import (
    Allocation,
    ClaimSpec,
    DeviceClaim,
    DeviceId,
    class_resource,
)
from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import Pod
from wakeline.projections.devices import ClaimKey
from wakeline.services.common.scheduling.devices.inventory import Inventory
from wakeline.services.common.scheduling.devices.stock import FITS, Claims, Stock
from wakeline.services.common.scheduling.groups import add_to_group, remove_from_group
from wakeline.services.common.scheduling.nodes.grid import ALL, Mask
from wakeline.services.common.scheduling.nodes.residents import Resident
from wakeline.services.common.scheduling.nodes.snapshot import Snapshot
from wakeline.services.common.scheduling.work import Search, finish


class Need(NamedTuple):
    """One claim of a pod. A made-up pod, which stands for one to come, has no real `claim`."""

    key: str
    spec: ClaimSpec
    claim: DeviceClaim | None


class Holdings:
    """`held` counts each device's holders, since a supposition may add one to a taken device."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._devices = snapshot, snapshot.state.devices
        self._folded = dict(self._devices.held)
        self.held = Counter(chain.from_iterable(self._folded.values()))
        snapshot.work.spent += len(self.held) / 100
        self._seen = (self._devices.offers_revision, self._devices.changes.revision)
        self._inventory = Inventory(self._devices, snapshot.work)
        self._stock: Stock | None = None
        self._by_class: tuple[object, Amounts] = (None, {})
        # By a need's key: its supposed allocation, and the assumed pods that use it.
        self._supposed: dict[str, Allocation] = {}
        self._users: dict[str, dict[str, None]] = {}
        self._assumed: dict[str, list[str]] = {}
        # The folded pods that are supposed gone, and the claims that this frees.
        self._removed: set[str] = set()
        self._freed: set[str] = set()
        # What each assumed resident was given, so that a rollback gives it the same again.
        self._given: dict[int, tuple[Resident, dict[str, Allocation]]] = {}

    @property
    def stock(self) -> Stock:
        snapshot = self._snapshot
        if not self._inventory.is_current:
            finish(self._catch_up())
        if self._stock is None:
            self._stock = Stock(
                self._devices, self._inventory, snapshot.grid, self.held, snapshot.work
            )
        self._stock.follow(snapshot.grid)
        return self._stock

    def count_offers(self) -> Search[Amounts]:
        """How many devices of each class can be given out."""
        if self._by_class[0] != self._devices.offers_revision:
            yield from self._catch_up()
            inventory, counts = self._inventory, {}
            for each in self._devices.classes:
                passing, _ = yield from inventory.selecting(each.selectors)
                if count := int(np.count_nonzero(passing & inventory.usable)):
                    counts[class_resource(each.name)] = count
            self._by_class = (inventory.seen, counts)
        return self._by_class[1]

    def _catch_up(self) -> Search[None]:
        if self._inventory.is_mostly_struck_out and not self._inventory.is_current:
            self._inventory, self._stock = Inventory(self._devices, self._snapshot.work), None
        yield from self._inventory.catch_up()

    def needs_of(self, pod: Pod) -> list[Need]:
        devices, needs = self._devices, pod.spec.devices
        if needs is None:
            return []
        if devices.is_known(pod):
            claims = devices.claims_of(pod)
            return [Need(each.uid, devices.capped(each.spec, needs.caps), each) for each in claims]
        found = [Need(f"{pod.uid} {n}", spec, None) for n, spec in enumerate(needs.own)]
        shared = (devices.claims.named(pod.namespace, name) for name in needs.shared)
        return found + [Need(each.uid, each.spec, each) for each in shared if each]

    def allocation_of(self, need: Need) -> Allocation | None:
        if need.key in self._supposed or need.claim is None or need.key in self._freed:
            return self._supposed.get(need.key)
        return self._devices.allocation_of(need.claim)

    def consumers_of(self, claim: DeviceClaim) -> set[str]:
        folded = set(self._devices.consumers_of(claim)) - self._removed
        return folded.union(self._users.get(claim.uid, ()))

    def fitting_once_drained(self, claims: Claims) -> Mask | None:
        """Where they fit once Kubernetes has freed the claims whose pods have all ended."""
        pods, unused = self._snapshot.state.cluster.pods, self._devices.draining_claims()
        self._snapshot.work.spent += len(self._folded) / 200 + len(unused) / 20
        draining = [
            id
            for claim in unused
            if not any(each in pods and pods[each].takes_room for each in claim.reserved_for)
            for id in self._folded.get(claim.uid, ())
        ]
        if not draining:
            return None
        self._hold(draining, -1)
        fitting: Mask = self.stock.answers(claims, ALL).verdicts == FITS
        self._hold(draining, 1)
        return fitting

    def assume(self, resident: Resident) -> None:
        """A pod for which room is kept takes what it will get, even if that is not yet free."""
        needs = self.needs_of(resident.pod)
        wanting = [each for each in needs if self.allocation_of(each) is None]
        given = self._given.get(id(resident), (None, {}))[1]
        row = self._snapshot.grid.rows.get(resident.node)
        if row is not None and any(each.key not in given for each in wanting):
            claims = tuple(each.spec for each in wanting)
            found = self.stock.allocate(claims, row)
            if found is None:
                spared = {id for each in self._supposed.values() for id in each.taken()}
                found = self.stock.earmark(claims, row, spared)
            given = {need.key: each for need, each in zip(wanting, found or (), strict=False)}
            self._given[id(resident)] = (resident, given)
        for need in wanting:
            if allocation := given.get(need.key):
                self._supposed[need.key] = allocation
                self._hold(allocation.taken(), 1)
        self._assumed[resident.pod.uid] = [each.key for each in needs]
        for need in needs:
            add_to_group(self._users, need.key, resident.pod.uid, None)
        self._settle(resident.pod)

    def withdraw(self, pod: Pod) -> bool:
        """Returns whether it was assumed."""
        keys = self._assumed.pop(pod.uid, None)
        for key in keys or ():
            remove_from_group(self._users, key, pod.uid)
            if key not in self._users and (allocation := self._supposed.pop(key, None)):
                self._hold(allocation.taken(), -1)
        self._settle(pod)
        return keys is not None

    def suppose_gone(self, pod: Pod, *, gone: bool) -> None:
        self._snapshot.work.spent += 0.5
        (self._removed.add if gone else self._removed.discard)(pod.uid)
        self._settle(pod)

    def refresh(self) -> tuple[bool, bool, list[ClaimKey] | None]:
        """Drop all suppositions, and take in the fold.

        Returns whether the offers have changed, whether a device came free, and the claims that
        changed, or None if they are too many to tell.
        """
        devices = self._devices
        released = [id for each in self._supposed.values() for id in each.taken()]
        changes = devices.changes.changed_since(self._seen[1])
        uids = {*devices.held, *self._folded} if changes is None else {uid for _, uid in changes}
        for uid in self._freed:
            self._hold(self._folded.get(uid, ()), 1)
        freed = self._recount(uids)
        self._hold(released, -1)
        for each in (self._supposed, self._users, self._assumed, self._given):
            each.clear()
        self._removed.clear()
        self._freed.clear()
        any_free = any(id not in self.held for id in (*freed, *released))
        keys = None if changes is None else [key for key, _ in changes]
        before, self._seen = self._seen, (devices.offers_revision, devices.changes.revision)
        return before[0] != self._seen[0], any_free, keys

    def _recount(self, uids: Iterable[str]) -> list[DeviceId]:
        """Returns the devices that these claims held before."""
        released: list[DeviceId] = []
        for uid in uids:
            before, after = self._folded.pop(uid, ()), self._devices.held.get(uid, ())
            if after:
                self._folded[uid] = after
            if before != after:
                self._hold(after, 1)
                released += before
        self._hold(released, -1)
        return released

    def _settle(self, pod: Pod) -> None:
        """A claim is free while all its consumers are supposed gone."""
        for claim in self._devices.claims_of(pod) if self._removed or self._freed else ():
            uid, consumers = claim.uid, self._devices.consumers_of(claim)
            is_kept = uid in self._users and uid not in self._supposed
            is_free = bool(consumers) and self._removed.issuperset(consumers) and not is_kept
            if is_free != (uid in self._freed):
                (self._freed.add if is_free else self._freed.discard)(uid)
                self._hold(self._folded.get(uid, ()), -1 if is_free else 1)

    def _hold(self, ids: Collection[DeviceId], count: int) -> None:
        held, stock = self.held, self._stock
        for id in ids:
            before = held[id]
            held[id] = after = before + count
            if not after:
                del held[id]
            if stock and not (before and after):
                stock.set_free(id, free=not after)
