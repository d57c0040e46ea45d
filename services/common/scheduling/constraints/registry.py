"""The constraints, in the order in which a node's first refusal is found."""

from wakeline.services.common.scheduling.constraints.admission import Admission
from wakeline.services.common.scheduling.constraints.attach_limits import AttachLimits
from wakeline.services.common.scheduling.constraints.device_claims import DeviceClaims
from wakeline.services.common.scheduling.constraints.host_ports import HostPorts
from wakeline.services.common.scheduling.constraints.interface import Constraint
from wakeline.services.common.scheduling.constraints.node_affinity import NodeAffinity
from wakeline.services.common.scheduling.constraints.node_features import NodeFeatures
from wakeline.services.common.scheduling.constraints.node_pool import NodePool
from wakeline.services.common.scheduling.constraints.pod_affinity import PodAffinity
from wakeline.services.common.scheduling.constraints.resources import Resources
from wakeline.services.common.scheduling.constraints.taints import Taints
from wakeline.services.common.scheduling.constraints.topology import GangTopology
from wakeline.services.common.scheduling.constraints.topology_spread import TopologySpread
from wakeline.services.common.scheduling.constraints.volumes import Volumes

CONSTRAINTS: tuple[type[Constraint], ...] = (
    NodePool,
    Taints,
    NodeAffinity,
    NodeFeatures,
    GangTopology,
    Admission,
    Resources,
    HostPorts,
    Volumes,
    AttachLimits,
    DeviceClaims,
    TopologySpread,
    PodAffinity,
)
