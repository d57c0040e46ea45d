"""The kinds that bear on scheduling, and that `simulate` therefore takes as they are."""

from wakeline.services.common.kube.interface import (
    NAMESPACES,
    NODES,
    PODS,
    PRIORITY_CLASSES,
    WORKER_SETS,
    Resource,
)
from wakeline.services.common.kube.owners.kinds import GROUPS, KUEUE_WORKLOAD, TOPOLOGIES
from wakeline.services.common.kube.reading.batch import DISRUPTION_BUDGETS, POD_GROUPS
from wakeline.services.common.kube.reading.devices import (
    CLAIM_TEMPLATES,
    DEVICE_CLAIMS,
    DEVICE_CLASSES,
    DEVICE_SLICES,
    TAINT_RULES,
)
from wakeline.services.common.kube.reading.storage import (
    CLAIMS,
    CSI_CAPACITIES,
    CSI_DRIVERS,
    CSI_NODES,
    STORAGE_CLASSES,
    VOLUMES,
)
from wakeline.services.common.kube.reading.workloads import CRON_JOBS

RUNTIME_CLASSES = Resource("node.k8s.io", "v1", "runtimeclasses", "RuntimeClass", False)

# In the order in which they must be made.
TAKEN = (
    NAMESPACES,
    PRIORITY_CLASSES,
    RUNTIME_CLASSES,
    NODES,
    STORAGE_CLASSES,
    CSI_NODES,
    CSI_DRIVERS,
    CSI_CAPACITIES,
    Resource("storage.k8s.io", "v1", "volumeattachments", "VolumeAttachment", False),
    VOLUMES,
    CLAIMS,
    DEVICE_CLASSES,
    DEVICE_SLICES,
    TAINT_RULES,
    CLAIM_TEMPLATES,
    DEVICE_CLAIMS,
    *POD_GROUPS.values(),
    *(kind.resource for kind in GROUPS),
    KUEUE_WORKLOAD.resource,
    *(kind.resource for kind in TOPOLOGIES),
    CRON_JOBS,
    WORKER_SETS,
    PODS,
    DISRUPTION_BUDGETS,
)
