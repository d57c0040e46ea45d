"""What the log knows of storage. Addresses, parameters and secret references are left out."""

from wakeline.events.base import ClusterObject, Fact, NamespacedObject
from wakeline.events.facts.selectors import NodeTerm, Selector, selects


class VolumeClaim(NamespacedObject, frozen=True):
    """A PersistentVolumeClaim. It may name its `volume` before it is `bound`."""

    kind = "persistentvolumeclaim"

    storage_class: str = ""
    size_bytes: int = 0
    access_modes: tuple[str, ...] = ()
    block: bool = False
    attributes_class: str = ""
    selector: Selector = ()
    volume: str = ""
    bound: bool = False
    selected_node: str = ""
    owner_uid: str = ""
    lost: bool = False
    terminating: bool = False
    problem: str = ""


class ClaimReference(Fact, frozen=True):
    """With no `uid`, it means whichever claim has that name."""

    namespace: str = ""
    name: str = ""
    uid: str = ""

    def names(self, claim: VolumeClaim) -> bool:
        same_name = (self.namespace, self.name) == (claim.namespace, claim.name)
        return same_name and self.uid in ("", claim.uid)


class Volume(ClusterObject, frozen=True):
    """A PersistentVolume. `disk` is a hash of its CSI handle, equal for volumes of one disk."""

    kind = "persistentvolume"

    storage_class: str = ""
    size_bytes: int = 0
    access_modes: tuple[str, ...] = ()
    block: bool = False
    attributes_class: str = ""
    labels: dict[str, str] = {}
    node_affinity: tuple[NodeTerm, ...] | None = None
    driver: str = ""
    disk: str = ""
    claim: ClaimReference | None = None
    available: bool = False
    terminating: bool = False
    problem: str = ""

    def can_hold(self, claim: VolumeClaim) -> bool:
        return (
            self.size_bytes >= claim.size_bytes
            and self.block == claim.block
            and self.storage_class == claim.storage_class
            and self.attributes_class == claim.attributes_class
            and not self.terminating
        )

    def suits(self, claim: VolumeClaim) -> bool:
        """Whether the claim may take it without having been named by it."""
        return (
            self.can_hold(claim)
            and all(mode in self.access_modes for mode in claim.access_modes)
            and selects(claim.selector, self.labels)
        )


class StorageClass(ClusterObject, frozen=True):
    """`driver` is empty if it provisions nothing. `topologies` are where it can, if limited."""

    kind = "storageclass"

    driver: str = ""
    waits_for_consumer: bool = False
    topologies: tuple[NodeTerm, ...] | None = None
    problem: str = ""


class AttachLimits(ClusterObject, frozen=True):
    """A CSINode: the most volumes that each driver can attach to the node of this name."""

    kind = "csinode"

    limits: dict[str, int] = {}
    problem: str = ""


class StorageDriver(ClusterObject, frozen=True):
    """A CSIDriver. One that `reports_capacity` provisions only where it has reported enough."""

    kind = "csidriver"

    reports_capacity: bool = False
    problem: str = ""


class StorageCapacity(NamespacedObject, frozen=True):
    """A CSIStorageCapacity: the largest volume of a class that can be made for some nodes."""

    kind = "csistoragecapacity"

    storage_class: str = ""
    nodes: Selector | None = None
    largest_bytes: int = 0
    problem: str = ""
