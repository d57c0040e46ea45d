"""The fields of a Kubernetes pod that are decoded. No other can reach the log.

A test holds them against a table of every field, and that against the API server.
"""

from msgspec import Raw, field

from wakeline.events.facts.pods import Toleration
from wakeline.events.facts.quantities import Quantity
from wakeline.services.common.kube.reading.common import (
    ApiObject,
    Condition,
    LabelSelector,
    Metadata,
    NodeSelector,
    NodeSelectorTerm,
)

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
Quantities = dict[str, Quantity] | None


class Resources(ApiObject):
    requests: Quantities = None
    limits: Quantities = None


class Port(ApiObject):
    container_port: int = 0
    host_port: int = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = ""


class RestartRule(ApiObject):
    action: str = ""


class VolumeMount(ApiObject):
    bind_mount_options: list[str] | None = None


class Container(ApiObject):
    name: str = ""
    resources: Resources | None = None
    restart_policy: str | None = None
    restart_policy_rules: list[RestartRule] | None = None
    ports: list[Port] | None = None
    volume_mounts: list[VolumeMount] | None = None


class PreferredNodeTerm(ApiObject):
    weight: int
    preference: NodeSelectorTerm


class NodeAffinity(ApiObject):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)
    preferred: list[PreferredNodeTerm] | None = field(default=None, name=_PREFERRED)


class AffinityTerm(ApiObject):
    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: list[str] | None = None
    namespace_selector: LabelSelector | None = None
    match_label_keys: list[str] | None = None
    mismatch_label_keys: list[str] | None = None


class PreferredAffinityTerm(ApiObject):
    weight: int
    pod_affinity_term: AffinityTerm


class PodAffinity(ApiObject):
    required: list[AffinityTerm] | None = field(default=None, name=_REQUIRED)
    preferred: list[PreferredAffinityTerm] | None = field(default=None, name=_PREFERRED)


class Affinity(ApiObject):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(ApiObject):
    topology_key: str
    max_skew: int
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    match_label_keys: list[str] | None = None
    min_domains: int | None = None
    node_affinity_policy: str | None = None
    node_taints_policy: str | None = None


class Named(ApiObject):
    name: str = ""


class ClaimSource(ApiObject):
    claim_name: str


class PodCertificate(ApiObject):
    key_type: str = ""


class Projection(ApiObject):
    pod_certificate: PodCertificate | None = None


class ProjectedSource(ApiObject):
    sources: list[Projection] | None = None


class SchedulingGroup(ApiObject):
    pod_group_name: str | None = None


class WorkloadRef(ApiObject):
    name: str = ""
    pod_group: str = ""
    pod_group_replica_key: str = ""


class PodClaim(ApiObject):
    name: str = ""
    resource_claim_name: str | None = None


class Spec(ApiObject):
    containers: list[Container] | None = None
    init_containers: list[Container] | None = None
    ephemeral_containers: list[Container] | None = None
    resources: Resources | None = None
    overhead: Quantities = None
    node_name: str = ""
    scheduler_name: str = ""
    priority: int | None = None
    priority_class_name: str = ""
    active_deadline_seconds: int | None = None
    preemption_policy: str | None = None
    scheduling_gates: list[Named] | None = None
    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    tolerations: list[Toleration] | None = None
    topology_spread_constraints: list[SpreadConstraint] | None = None
    host_network: bool = False
    host_users: bool | None = None
    volumes: list[dict[str, Raw]] | None = None
    resource_claims: list[PodClaim] | None = None
    workload_ref: WorkloadRef | None = None
    scheduling_group: SchedulingGroup | None = None


class Termination(ApiObject):
    exit_code: int = 0
    reason: str = ""
    finished_at: str | None = None


class ContainerState(ApiObject):
    terminated: Termination | None = None


class ContainerStatus(ApiObject):
    name: str = ""
    state: ContainerState | None = None
    allocated_resources: Quantities = None
    resources: Resources | None = None


class Status(ApiObject):
    phase: str = ""
    reason: str = ""
    nominated_node_name: str = ""
    resource_claim_statuses: list[PodClaim] | None = None
    start_time: str | None = None
    conditions: list[Condition] | None = None
    container_statuses: list[ContainerStatus] | None = None
    init_container_statuses: list[ContainerStatus] | None = None
    allocated_resources: Quantities = None
    resources: Resources | None = None

    def condition(self, type: str) -> Condition | None:
        for condition in self.conditions or ():
            if condition.type == type:
                return condition
        return None


class ApiPod(ApiObject):
    metadata: Metadata
    spec: Spec
    status: Status = field(default_factory=Status)
