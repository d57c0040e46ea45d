"""Device classes, slices and claims; which claim holds each device; and what pods' claims come to.

A claim holds the devices of its allocation, of a write that is announced on it, and of the grants
of its placed pods. Each of these begins before the one ahead of it ends, so there is no gap.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from wakeline.events.facts.devices import (
    ALL_DEVICES,
    MOST_DEVICES,
    Allocation,
    ClaimSpec,
    DeviceClaim,
    DeviceClass,
    DeviceId,
    DeviceNeeds,
    DeviceSlice,
    DeviceTaintRule,
    Grant,
)
from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import Pod, PodSpec
from wakeline.events.position import Position
from wakeline.events.stamp import Stamp
from wakeline.events.types.devices import (
    DeviceClaimObserved,
    DeviceClassObserved,
    DeviceObjectRemoved,
    DevicesGranted,
    DeviceSliceObserved,
    DeviceTaintRuleObserved,
)
from wakeline.projections.base import Projection, folds
from wakeline.projections.cluster import Cluster
from wakeline.projections.device_pools import Pools
from wakeline.projections.journal import Journal
from wakeline.projections.nodes import add_amounts
from wakeline.projections.pods import PodState
from wakeline.projections.sharing import Shared
from wakeline.projections.table import Table

CLAIM_KINDS = ("deviceclasses", "resourceslices", "resourceclaims")
# Fewer clusters serve the last.
DEVICE_KINDS = (*CLAIM_KINDS, "devicetaintrules")
# A namespace and a name.
ClaimKey = tuple[str, str]


class Granted(Struct, frozen=True, gc=False):
    placed_at: Position
    grants: tuple[Grant, ...]


class _Standing(NamedTuple):
    """All that a claim's users depend on. While it stays the same, only a new one is looked at."""

    spec: ClaimSpec
    charges: Amounts
    is_shared: bool
    # A shared claim counts once, for the oldest pod that has a node. Until then, for each.
    payer: str


class Devices(Projection):
    """It follows pods only from the first claim on, so other clusters pay nothing for it."""

    classes: Table[DeviceClass]
    slices: Table[DeviceSlice]
    claims: Table[DeviceClaim]
    taint_rules: Table[DeviceTaintRule]
    granted: dict[str, Granted]

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.classes = Table(DeviceClass)
        self.slices = Table(DeviceSlice)
        self.claims = Table(DeviceClaim)
        self.taint_rules = Table(DeviceTaintRule)
        self.pools = Pools()
        self.tables: dict[str, Table[Any]] = {
            DeviceClass.kind: self.classes,
            DeviceSlice.kind: self.slices,
            DeviceClaim.kind: self.claims,
            DeviceTaintRule.kind: self.taint_rules,
        }
        # By pod UID.
        self.granted = {}
        # By claim UID: its grant for each placed pod, and all the devices that it holds.
        self.grants: dict[str, dict[str, Allocation]] = {}
        self.held: dict[str, tuple[DeviceId, ...]] = {}
        self.holders: dict[DeviceId, tuple[str, ...]] = {}
        # The claims whose fact, grants or users have changed, with their UIDs.
        self.changes: Journal[tuple[ClaimKey, str]] = Journal()
        # The pods that name each claim and have not finished.
        self._users: dict[ClaimKey, dict[str, PodState]] = {}
        self._uses: dict[str, tuple[ClaimKey, ...]] = {}
        # By pod UID, the UIDs of the claims that are reserved for it.
        self._reservations: dict[str, set[str]] = {}
        self._standings: dict[ClaimKey, _Standing] = {}
        self._specs: Shared[PodSpec] = Shared()
        self._following = False
        # By class, as many devices as `All` could get. Claims that have asked depend on it.
        self._most_of_class: dict[str, int] = {}

    def claims_of(self, pod: Pod) -> list[DeviceClaim]:
        """Those that exist."""
        return [claim for key in _keys(pod) if (claim := self.claims.by_name.get(key))]

    def is_known(self, pod: Pod) -> bool:
        """Whether it is a real pod with claims, and not one made up for a trial."""
        return pod.uid in self._uses

    @property
    def offers_revision(self) -> tuple[int, int, int]:
        return self.pools.revision, self.classes.revision, self.taint_rules.revision

    def is_offered(self, id: DeviceId) -> bool:
        """Whether its pool lists it, untainted. Only the scheduler evaluates a rule's selectors."""
        return self.pools.has_usable(id) and not any(
            all(
                a in ("", b) for a, b in zip((rule.driver, rule.pool, rule.device), id, strict=True)
            )
            for rule in self.taint_rules.by_uid.values()
            if rule.blocks and not (rule.device_class or rule.selectors)
        )

    def users_of(self, claim: DeviceClaim) -> Iterable[PodState]:
        return self._users.get((claim.namespace, claim.name), {}).values()

    def draining_claims(self) -> list[DeviceClaim]:
        """Those that are still reserved, though no unfinished pod names them. In no fixed order."""
        ended = self._reservations.keys() - self._uses.keys()
        uids = {uid for pod in ended for uid in self._reservations[pod]}
        return [c for c in map(self.claims.by_uid.get, uids) if c and not self.users_of(c)]

    def allocation_of(self, claim: DeviceClaim) -> Allocation | None:
        """The one that it has, or has been granted."""
        grants = self.grants.get(claim.uid)
        return claim.allocation or (grants[min(grants)] if grants else None)

    def consumers_of(self, claim: DeviceClaim) -> list[str]:
        """The UIDs that it is reserved for, or will be."""
        placed = (pod.fact.uid for pod in self.users_of(claim) if pod.node and not pod.fact.node)
        return list(dict.fromkeys((*claim.reserved_for, *placed)))

    def is_still_reserved_for(self, uids: Iterable[str]) -> bool:
        """Kubernetes frees a claim a moment after its last pod has gone."""
        return any(uid in self._reservations for uid in uids)

    def rivals_of(self, claim: DeviceClaim, allocation: Allocation) -> list[DeviceClaim]:
        """The other claims that hold any of these devices."""
        uids = (uid for id in allocation.taken() for uid in self.holders.get(id, ()))
        return [self.claims.by_uid[uid] for uid in sorted(set(uids)) if uid != claim.uid]

    def is_contested(self, claim: DeviceClaim) -> bool:
        """Whether two schedulers have raced for a device, and no pod runs with this claim yet."""
        rivals = self.rivals_of(claim, claim.allocation) if claim.allocation else ()
        is_allocated = any(each.allocation for each in rivals)
        return is_allocated and not any(pod.fact.node for pod in self.users_of(claim))

    @folds(DeviceClassObserved)
    def _class_observed(self, event: DeviceClassObserved, at: Stamp) -> None:
        self.classes.put(event.device_class, at.position)
        self._offers_changed()

    @folds(DeviceTaintRuleObserved)
    def _rule_observed(self, event: DeviceTaintRuleObserved, at: Stamp) -> None:
        self.taint_rules.put(event.rule, at.position)

    @folds(DeviceSliceObserved)
    def _slice_observed(self, event: DeviceSliceObserved, at: Stamp) -> None:
        offer, slices = event.slice, self.slices
        replaced = (slices.by_uid.get(offer.uid), slices.named("", offer.name))
        for each in {each.uid: each for each in replaced if each}.values():
            self.pools.remove(each)
        slices.put(offer, at.position)
        self.pools.add(offer)
        self._offers_changed()

    @folds(DeviceClaimObserved)
    def _claim_observed(self, event: DeviceClaimObserved, at: Stamp) -> None:
        claim = event.claim
        self._follow_pods()
        namesake = self.claims.named(claim.namespace, claim.name)
        self._note_leavers(namesake, claim)
        self.claims.put(claim, at.position)
        if namesake and namesake.uid != claim.uid:
            self._count(namesake)
        self._claim_changed(claim)

    @folds(DeviceObjectRemoved)
    def _removed(self, event: DeviceObjectRemoved, at: Stamp) -> None:
        table = self.tables.get(event.thing.kind)
        fact = None if table is None else table.drop(event.thing.uid)
        if isinstance(fact, DeviceClaim):
            self._note_leavers(fact, None)
            self._claim_changed(fact)
            return
        if isinstance(fact, DeviceSlice):
            self.pools.remove(fact)
        self._offers_changed()

    @folds(DevicesGranted)
    def _granted(self, event: DevicesGranted, at: Stamp) -> None:
        pod = self._cluster.placed.get(event.uid)
        if pod and pod.node == event.node and event.uid not in self.granted:
            self._follow_pods()
            self.granted[event.uid] = Granted(pod.placed_at, event.grants)
            self._index_grants(event.uid)
            for key in self._uses.get(event.uid, ()):
                self._resolve_users(key)

    def _offers_changed(self) -> None:
        before, self._most_of_class = self._most_of_class, {}
        if any(self._most_devices(name) != most for name, most in before.items()):
            self._most_of_class = {}
            for key, standing in list(self._standings.items()):
                if any(way.count == ALL_DEVICES for each in standing.spec.wanted for way in each):
                    self._resolve_users(key)

    def _most_devices(self, device_class: str) -> int:
        """The fold evaluates no selector, so it goes by the class's driver."""
        if device_class not in self._most_of_class:
            found, most = self.classes.named("", device_class), self.pools.most_on_a_node()
            driver = found.driver() if found else ""
            count = most.get(driver, 0) if driver else sum(most.values())
            self._most_of_class[device_class] = min(max(count, 1), MOST_DEVICES)
        return self._most_of_class[device_class]

    def _follow_pods(self) -> None:
        if not self._following:
            self._following = True
            self._cluster.on_change.append(self._pod_changed)
            pods = self._cluster.pods.values()
            for pod in (
                each for each in pods if each.fact.device_claims and not each.fact.finished
            ):
                self._uses[pod.fact.uid] = _keys(pod.fact)
                for key in self._uses[pod.fact.uid]:
                    self._users.setdefault(key, {})[pod.fact.uid] = pod
            # Either there is no claim yet, or the pods were saved with what theirs come to.
            self._standings = {
                key: found for key in self._users if (found := self._standing_of(key))
            }

    def _pod_changed(self, pod: PodState) -> None:
        fact, uid = pod.fact, pod.fact.uid
        if not (fact.device_claims or uid in self._uses):
            return
        is_live = self._cluster.pods.get(uid) is pod and not fact.finished
        granted = self.granted.get(uid)
        if granted and not (is_live and pod.placed_at == granted.placed_at and not fact.node):
            self._drop_grants(uid)
        before, after = self._uses.pop(uid, ()), _keys(fact) if is_live else ()
        for key in before:
            del self._users[key][uid]
            if not self._users[key]:
                del self._users[key]
        if is_live and fact.device_claims:
            self._uses[uid] = after
        for key in after:
            self._users.setdefault(key, {})[uid] = pod
        for key in dict.fromkeys((*before, *after)):
            if claim := self.claims.by_name.get(key):
                self.changes.note((key, claim.uid))
                self._resolve_users(key)
        if uid in self._uses:
            self._resolve(pod)

    def _note_leavers(self, before: DeviceClaim | None, after: DeviceClaim | None) -> None:
        """Whoever waits for one of these pods to leave has also waited for this."""
        staying = after.reserved_for if after else ()
        uids = before.reserved_for if before else ()
        for uid in set(uids):
            self._reservations[uid].discard(before.uid if before else "")
            if not self._reservations[uid]:
                del self._reservations[uid]
        for uid in staying:
            self._reservations.setdefault(uid, set()).add(after.uid if after else "")
        self._cluster.mark_pods([uid for uid in uids if uid not in staying])

    def _claim_changed(self, claim: DeviceClaim) -> None:
        key = (claim.namespace, claim.name)
        self._count(claim)
        self._resolve_users(key)
        waiting = (uid for uid, pod in self._users.get(key, {}).items() if not pod.node)
        self._cluster.mark_pods(list(waiting))

    def _index_grants(self, uid: str) -> None:
        for grant in self.granted[uid].grants:
            self.grants.setdefault(grant.claim_uid, {})[uid] = grant.allocation
            if claim := self.claims.by_uid.get(grant.claim_uid):
                self._count(claim)

    def _drop_grants(self, uid: str) -> None:
        for claim_uid in dict.fromkeys(each.claim_uid for each in self.granted.pop(uid).grants):
            del self.grants[claim_uid][uid]
            if not self.grants[claim_uid]:
                del self.grants[claim_uid]
            if claim := self.claims.by_uid.get(claim_uid):
                self._count(claim)

    def _count(self, claim: DeviceClaim) -> None:
        """Bring `held` and `holders` up to date for a claim, which may have gone."""
        uid, holders = claim.uid, self.holders
        for id in self.held.pop(uid, ()):
            if others := tuple(each for each in holders.pop(id) if each != uid):
                holders[id] = others
        if uid in self.claims.by_uid:
            sources = (claim.allocation, claim.announced, *self.grants.get(uid, {}).values())
            if ids := tuple(sorted({id for each in sources if each for id in each.taken()})):
                self.held[uid] = ids
                holders.update({id: (*holders.get(id, ()), uid) for id in ids})
        self.changes.note(((claim.namespace, claim.name), uid))

    def _resolve_users(self, key: ClaimKey) -> None:
        before, after = self._standings.pop(key, None), self._standing_of(key)
        if after:
            self._standings[key] = after
        for pod in self._users.get(key, {}).values() if after != before else ():
            self._resolve(pod)

    def _standing_of(self, key: ClaimKey) -> _Standing | None:
        claim, users = self.claims.by_name.get(key), self._users.get(key)
        if not (claim and users):
            return None
        ages = [(pod.fact.created_ms, uid) for uid, pod in users.items() if pod.node]
        payer = min(ages)[1] if ages and len(users) > 1 else ""
        charges = claim.charges(self.allocation_of(claim), self._most_devices)
        return _Standing(claim.spec, charges, len(users) > 1, payer)

    def _resolve(self, pod: PodState) -> None:
        fact = pod.fact
        if (needs := self._needs_of(fact)) != fact.spec.devices:
            pod.fact = replace(fact, spec=self._specs.share(replace(fact.spec, devices=needs)))
            self._cluster.mark_changed(pod)

    def _needs_of(self, pod: Pod) -> DeviceNeeds | None:
        """None until all its claims exist."""
        own, shared, charges, joint = [], [], Amounts(), {}
        if not all(use.name for use in pod.device_claims):
            return None
        for key in _keys(pod):
            standing = self._standings.get(key)
            if standing is None:
                return None
            if standing.is_shared:
                shared.append(key[1])
            else:
                own.append(standing.spec)
            if standing.payer in ("", pod.uid):
                add_amounts(charges, standing.charges)
            if standing.is_shared and not standing.payer:
                joint[key[1]] = standing.charges
        return DeviceNeeds(tuple(own), tuple(shared), charges, joint)

    def restore(self, saved: bytes) -> None:
        super().restore(saved)
        for offer in self.slices:
            self.pools.add(offer)
        for uid in self.granted:
            self._index_grants(uid)
        for claim in self.claims:
            for uid in claim.reserved_for:
                self._reservations.setdefault(uid, set()).add(claim.uid)
            self._count(claim)
        if self.claims or self.granted:
            self._follow_pods()

    def content(self) -> object:
        facts = {kind: list(table) for kind, table in self.tables.items() if table}
        return facts | {uid: list(each.grants) for uid, each in self.granted.items()}


def _keys(pod: Pod) -> tuple[ClaimKey, ...]:
    return tuple(dict.fromkeys((pod.namespace, use.name) for use in pod.device_claims if use.name))
