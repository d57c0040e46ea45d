"""The kinds that bear on scheduling, and that `simulate` therefore takes as they are."""

from wakeline.services.kube.interface import NAMESPACES, NODES, PODS, WORKER_SETS, Resource

_STORAGE = "storage.k8s.io"

PRIORITY_CLASSES = Resource("scheduling.k8s.io", "v1", "priorityclasses", "PriorityClass", False)
RUNTIME_CLASSES = Resource("node.k8s.io", "v1", "runtimeclasses", "RuntimeClass", False)
STORAGE_CLASSES = Resource(_STORAGE, "v1", "storageclasses", "StorageClass", False)
VOLUMES = Resource("", "v1", "persistentvolumes", "PersistentVolume", False)
CLAIMS = Resource("", "v1", "persistentvolumeclaims", "PersistentVolumeClaim")
BUDGETS = Resource("policy", "v1", "poddisruptionbudgets", "PodDisruptionBudget")

# In the order in which they must be made.
TAKEN = (
    NAMESPACES,
    PRIORITY_CLASSES,
    RUNTIME_CLASSES,
    NODES,
    STORAGE_CLASSES,
    Resource(_STORAGE, "v1", "csinodes", "CSINode", False),
    Resource(_STORAGE, "v1", "csidrivers", "CSIDriver", False),
    Resource(_STORAGE, "v1", "csistoragecapacities", "CSIStorageCapacity"),
    Resource(_STORAGE, "v1", "volumeattachments", "VolumeAttachment", False),
    VOLUMES,
    CLAIMS,
    Resource("scheduling.x-k8s.io", "v1alpha1", "podgroups", "PodGroup"),
    Resource("scheduling.volcano.sh", "v1beta1", "podgroups", "PodGroup"),
    WORKER_SETS,
    PODS,
    BUDGETS,
)
