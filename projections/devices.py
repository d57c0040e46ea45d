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
    class_resource,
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
from wakeline.events.types.queues import QueueFileAccepted, QueueFileRemoved
from wakeline.projections.base import Projection, folds
from wakeline.projections.cluster import Cluster
from wakeline.projections.device_overlaps import Members, Overlaps, classes_under_quota, matches
from wakeline.projections.device_pools import PoolKey, Pools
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
    implied: Amounts


class Devices(Projection):
    """It follows pods only from the first claim on, so other clusters pay nothing for it."""

    classes: Table[DeviceClass]
    slices: Table[DeviceSlice]
    claims: Table[DeviceClaim]
    taint_rules: Table[DeviceTaintRule]
    granted: dict[str, Granted]
    _under_quota: dict[str, bool]
    _members: Members

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.classes = Table(DeviceClass)
        self.slices = Table(DeviceSlice)
        self.claims = Table(DeviceClaim)
        self.taint_rules = Table(DeviceTaintRule)
        self.pools = Pools()
        self._under_quota, self._members = {}, {}
        self._overlaps = Overlaps(self._members, self._under_quota)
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

    def free_on(self, nodes: set[str]) -> dict[str, Amounts]:
        """How many of each one's own devices are free, by class. It is for a few nodes."""
        found: dict[str, Amounts] = {}
        pools = self.pools.newest.values() if nodes else ()
        for offer in (each for slices in pools for each in slices if each.node in nodes):
            for device in offer.devices:
                id = (offer.driver, offer.pool, device.name)
                if id not in self.holders and self.is_offered(id):
                    own = (c for c in self.classes if matches(c.selectors, offer.driver, device))
                    counts = {class_resource(each.name): 1 for each in own}
                    add_amounts(found.setdefault(offer.node, {}), counts)
        return found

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

    def capped(self, spec: ClaimSpec, caps: Amounts) -> ClaimSpec:
        return self._overlaps.capped(spec, caps, self._most_devices) if caps else spec

    def most_to_spare(self, pod: Pod, resource: str) -> int:
        """The most that any request takes of a class, among those that could do with less."""
        overlaps, most = self._overlaps, self._most_devices
        caps, largest = pod.spec.devices.caps if pod.spec.devices else {}, 0
        for claim in (each for each in self.claims_of(pod) if not self.allocation_of(each)):
            forms = (self.capped(claim.spec, each).wanted for each in (caps, caps | {resource: 0}))
            for both in zip(*forms, strict=True):
                now, least = (
                    max((overlaps.taken_by(way, resource, most) for way in ways), default=0)
                    for ways in both
                )
                largest = max(largest, now) if least < now else largest
        return largest

    @folds(QueueFileAccepted, QueueFileRemoved)
    def _queue_file(self, event: QueueFileAccepted | QueueFileRemoved, at: Stamp) -> None:
        named = classes_under_quota(event.file if isinstance(event, QueueFileAccepted) else None)
        if named != self._under_quota:
            self._under_quota.clear()
            self._under_quota.update(named)
            self._classes_changed()
            self._resolve_all()

    @folds(DeviceClassObserved)
    def _class_observed(self, event: DeviceClassObserved, at: Stamp) -> None:
        self.classes.put(event.device_class, at.position)
        self._classes_changed()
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
        self._read_pools((each.driver, each.pool) for each in (*replaced, offer) if each)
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
            self._read_pools([(fact.driver, fact.pool)])
        elif isinstance(fact, DeviceClass):
            self._classes_changed()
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

    def _classes_changed(self) -> None:
        if self._overlaps.follow_classes(self.classes):
            self._read_pools(list(self.pools.newest))

    def _read_pools(self, keys: Iterable[PoolKey]) -> None:
        overlaps = self._overlaps
        if not (self._under_quota or self._members):
            return
        kinds, changed = overlaps.kinds(), list[DeviceId]()
        for key in dict.fromkeys(keys):
            changed += ((*key, n) for n in overlaps.read_pool(key, self.pools.newest.get(key, [])))
        if kinds != overlaps.kinds():
            self._resolve_all()
            return
        for uid in (uid for id in changed for uid in self.holders.get(id, ())):
            claim = self.claims.by_uid[uid]
            self._resolve_users((claim.namespace, claim.name))

    def _resolve_all(self) -> None:
        for key in list(self._standings):
            self._resolve_users(key)

    def _offers_changed(self) -> None:
        before, self._most_of_class = self._most_of_class, {}
        if any(self._most_devices(name) != most for name, most in before.items()):
            self._most_of_class = {}
            for key, standing in list(self._standings.items()):
                if any(way.count == ALL_DEVICES for each in standing.spec.wanted for way in each):
                    self._resolve_users(key)

    def _most_devices(self, device_class: str) -> int:
        """To evaluate no selector, it goes by the class's driver."""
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

    def _standing_of(self, key: ClaimKey, caps: Amounts | None = None) -> _Standing | None:
        claim, users = self.claims.by_name.get(key), self._users.get(key)
        if not (claim and users):
            return None
        ages = [(pod.fact.created_ms, uid) for uid, pod in users.items() if pod.node]
        payer = min(ages)[1] if ages and len(users) > 1 else ""
        allocation, most = self.allocation_of(claim), self._most_devices
        if caps and not allocation:
            claim = replace(claim, spec=self.capped(claim.spec, caps))
        charges = named = claim.charges(allocation, most)
        if self._members:
            charges = claim.charges(allocation, most, self._overlaps.also_counted)
        implied = {n: more for n, count in charges.items() if (more := count - named.get(n, 0))}
        return _Standing(claim.spec, charges, len(users) > 1, payer, implied)

    def _resolve(self, pod: PodState) -> None:
        fact = pod.fact
        if (needs := self.needs_of(fact)) != fact.spec.devices:
            pod.fact = replace(fact, spec=self._specs.share(replace(fact.spec, devices=needs)))
            self._cluster.mark_changed(pod)

    def needs_of(self, pod: Pod, caps: Amounts | None = None) -> DeviceNeeds | None:
        """None until all its claims exist."""
        own, shared, charges, joint, implied = [], [], Amounts(), {}, Amounts()
        if not all(use.name for use in pod.device_claims):
            return None
        for key in _keys(pod):
            standing = self._standing_of(key, caps) if caps else self._standings.get(key)
            if standing is None:
                return None
            if standing.is_shared:
                shared.append(key[1])
            else:
                own.append(standing.spec)
            if standing.payer in ("", pod.uid):
                add_amounts(charges, standing.charges)
                add_amounts(implied, standing.implied)
            if standing.is_shared and not standing.payer:
                joint[key[1]] = standing.charges
        return DeviceNeeds(tuple(own), tuple(shared), charges, joint, implied, caps or {})

    def restore(self, saved: bytes) -> None:
        super().restore(saved)
        for offer in self.slices:
            self.pools.add(offer)
        self._overlaps.follow_classes(self.classes)
        self._overlaps.restore()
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
