"""Which volume each unbound claim of a placed pod gets.

It follows from the folded state alone: placements take their turns in the order of the log. So the
scheduler and the shim agree on it, before and after a restart, with no event to say it.
"""

from collections.abc import Container, Iterable, Iterator

from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.storage import Volume, VolumeClaim
from wakeline.events.facts.waits import Wait
from wakeline.projections.membership import mark_of
from wakeline.projections.storage import Storage
from wakeline.projections.volume_stock import Shelf

CLAIM_MISSING = "ClaimMissing"
CLAIM_UNUSABLE = "ClaimUnusable"
CLAIM_UNBOUND = "ClaimUnbound"


def claim_obstacle(storage: Storage, pod: Pod) -> Wait | None:
    """What keeps the pod off every node, until one of its claims changes."""
    for name in pod.spec.claims:
        claim = storage.claims.named(pod.namespace, name)
        if claim is None:
            code, trouble = CLAIM_MISSING, "does not exist"
        elif claim.problem:
            code, trouble = CLAIM_UNUSABLE, f"was cut down: {claim.problem}"
        elif (volume := storage.volumes.named("", claim.volume)) and volume.problem:
            code, trouble = CLAIM_UNUSABLE, f"has a volume that was cut down: {volume.problem}"
        elif claim.terminating:
            code, trouble = CLAIM_UNUSABLE, "is being deleted"
        elif claim.lost or (claim.bound and volume is None):
            code, trouble = CLAIM_UNUSABLE, f"is bound to {claim.volume}, which does not exist"
        elif name in pod.spec.ephemeral_claims and claim.owner_uid != pod.uid:
            code, trouble = CLAIM_UNUSABLE, "was not made for this pod"
        elif not claim.bound and (claim.volume or not _waits_for_consumer(storage, claim)):
            code, trouble = CLAIM_UNBOUND, "is not bound yet, and does not wait for a pod"
        else:
            continue
        return Wait(code, f"its PersistentVolumeClaim {name} {trouble}", details={"claim": name})
    return None


def volume_kinds(storage: Storage, pod: Pod) -> Iterator[str]:
    """The kinds that must be in sync before its volumes can be judged."""
    if pod.spec.claims:
        yield from ("persistentvolumeclaims", "persistentvolumes", "csinodes")
    for claim in unbound_claims(storage, pod):
        yield "storageclasses"
        storage_class = storage.classes.named("", claim.storage_class)
        if storage_class and storage_class.driver:
            yield "csidrivers"
            driver = storage.drivers.named("", storage_class.driver)
            if driver and driver.reports_capacity:
                yield "csistoragecapacities"


def claims_of(storage: Storage, pod: Pod) -> list[VolumeClaim]:
    found = (storage.claims.named(pod.namespace, name) for name in pod.spec.claims)
    return [claim for claim in found if claim]


def unbound_claims(storage: Storage, pod: Pod) -> list[VolumeClaim]:
    """The smallest first, which is the order in which they choose."""
    unbound = [claim for claim in claims_of(storage, pod) if not claim.bound]
    return sorted(unbound, key=lambda claim: claim.size_bytes)


def is_shared_by_gang(claim: VolumeClaim, pod: Pod) -> bool:
    """Its members need not wait for the volume on the one node for which it is being made."""
    return bool(mark_of(pod)) and not {"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(
        claim.access_modes
    )


class VolumePlan:
    """By claim UID: the volume that it is to take, or else the node to provision one for."""

    def __init__(self, storage: Storage, left_out: Container[str] = ()) -> None:
        self._storage = storage
        self.volumes: dict[str, Volume] = {}
        self.nodes: dict[str, str] = {}
        self._taken: set[str] = set()
        placed = [
            pod
            for uid, pod in storage.cluster.placed.items()
            if pod.fact.spec.claims and uid not in left_out
        ]
        for pod in sorted(placed, key=lambda pod: (pod.placed_at, pod.fact.name, pod.fact.uid)):
            self.admit(pod.fact, pod.node)

    def admit(self, pod: Pod, node_name: str) -> None:
        node = self._storage.cluster.nodes.get(node_name)
        if node is None:
            return
        for claim in unbound_claims(self._storage, pod):
            if claim.uid in self.volumes or self.node_for(claim):
                continue
            if volume := self._volume_on(claim, node.fact):
                self.volumes[claim.uid] = volume
                self._taken.add(volume.name)
            else:
                self.nodes[claim.uid] = node_name

    def node_for(self, claim: VolumeClaim) -> str:
        return claim.selected_node or self.nodes.get(claim.uid, "")

    def volume_for(self, claim: VolumeClaim) -> Volume | None:
        return self.volumes.get(claim.uid) or self._storage.stock.earmarked_for(claim)

    def pick(
        self, claim: VolumeClaim, shelves: Iterable[Shelf], spent: Container[str] = ()
    ) -> Volume | None:
        """The smallest free volume that suits the claim."""
        best = None
        for shelf in shelves:
            for name, volume in shelf.items():
                if best and (best.size_bytes, best.name) <= (volume.size_bytes, name):
                    continue
                if name not in self._taken and name not in spent and volume.suits(claim):
                    best = volume
        return best

    def _volume_on(self, claim: VolumeClaim, node: Node) -> Volume | None:
        stock = self._storage.stock
        return stock.earmarked_for(claim) or self.pick(
            claim, stock.shelves(claim.storage_class, node)
        )


def _waits_for_consumer(storage: Storage, claim: VolumeClaim) -> bool:
    storage_class = storage.classes.named("", claim.storage_class)
    return storage_class is not None and storage_class.waits_for_consumer
