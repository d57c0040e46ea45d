"""Reads which pods each kind of owner makes, and which of them exist at the same time."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Raw

from wakeline.services.common.kube.interface import Json
from wakeline.services.common.kube.reading.common import ApiObject, Metadata
from wakeline.services.common.kube.reading.topology import EXCLUSIVE

Count = Annotated[int, Meta(ge=0, lt=2**31)]
Path = tuple[str | int, ...]
Shape = TypeVar("Shape")

JOBSET, LWS = "jobset.sigs.k8s.io/", "leaderworkerset.sigs.k8s.io/"
KUBEFLOW = "training.kubeflow.org/"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
FOLLOWERS = ".followers"
RAY_HEAD = "headgroup"
BY_NODE_LABELS = "alpha.jobset.sigs.k8s.io/node-selector"


@dataclass(frozen=True)
class Part:
    """`count` pods of the template at `path`, of which `minimum` must start together.

    Parts of one `stage` are made at the same time, and those of the empty one first. A later part
    `joins` if the first pods still run when it comes. The operator adds `labels` to each pod.
    A JobSet's are spread over its `jobs`, each alone in a domain of the node label `exclusive`.
    One that `follows` has no minimum, and may get pods at any time.
    """

    role: str
    template: Json
    path: Path
    count: int
    minimum: int
    labels: dict[str, str] = field(default_factory=dict)
    stage: str = ""
    joins: bool = False
    jobs: int = 0
    exclusive: str = ""
    follows: bool = False


@dataclass(frozen=True)
class Layout:
    """It makes `copies` of its parts, each a gang. `total` may ask for less than their minimums."""

    parts: list[Part]
    total: int | None = None
    copies: int = 1
    # The node label whose value its pods must share.
    required_topology: str = ""


def decode(raw: Raw | bytes, shape: type[Shape]) -> Shape:
    return msgspec.json.decode(raw, type=shape)


class _JobSpec(ApiObject):
    template: Json = {}
    parallelism: Count = 1
    completions: Count | None = None

    def at_once(self, ended: int = 0) -> int:
        left = self.parallelism if self.completions is None else self.completions - ended
        return max(0, min(self.parallelism, left))


class _JobStatus(ApiObject):
    succeeded: Count = 0
    failed_indexes: str | None = None


class _Job(ApiObject):
    metadata: Metadata | None = None
    spec: _JobSpec = msgspec.field(default_factory=_JobSpec)
    status: _JobStatus = msgspec.field(default_factory=_JobStatus)


def read_job(raw: Raw | bytes) -> Layout:
    job = decode(raw, _Job)
    # An index that has failed for good is not tried again.
    ranges = re.findall(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", job.status.failed_indexes or "")
    failed = sum(int(last or first) - int(first) + 1 for first, last in ranges)
    count = job.spec.at_once(job.status.succeeded + failed)
    return Layout([Part("", job.spec.template, ("spec", "template"), count, count)])


class _Template(ApiObject):
    metadata: Metadata | None = None


class _Templated(ApiObject):
    template: _Template | None = None


class _WithTemplate(ApiObject):
    spec: _Templated | None = None


def template_annotations(raw: Raw | bytes) -> dict[str, str]:
    """Of a Job, without reading the rest of its template."""
    spec = decode(raw, _WithTemplate).spec
    meta = spec.template.metadata if spec and spec.template else None
    return (meta.annotations if meta else None) or {}


class _Dependency(ApiObject):
    name: str
    status: str = ""


class _ReplicatedJob(ApiObject):
    name: str
    template: _Job
    replicas: Count = 1
    depends_on: list[_Dependency] | None = None


class _StartupPolicy(ApiObject):
    startup_policy_order: str = ""


class _JobSetSpec(ApiObject):
    replicated_jobs: list[_ReplicatedJob] = []
    startup_policy: _StartupPolicy | None = None


class _JobSet(ApiObject):
    metadata: Metadata
    spec: _JobSetSpec


def read_job_set(raw: Raw | bytes) -> Layout:
    return Layout(list(_job_set_parts(decode(raw, _JobSet))))


def _job_set_parts(owner: _JobSet) -> Iterator[Part]:
    policy = owner.spec.startup_policy
    in_order = policy is not None and policy.startup_policy_order == "InOrder"
    running: set[str] = set()
    for index, job in enumerate(owner.spec.replicated_jobs):
        needs, spec = job.depends_on or [], job.template.spec
        later = bool(needs or (in_order and index))
        joins = all(each.status == "Ready" and each.name in running for each in needs)
        if joins:
            running.add(job.name)
        path = ("spec", "replicatedJobs", index, "template", "spec", "template")
        labels = {
            f"{JOBSET}jobset-name": owner.metadata.name,
            f"{JOBSET}replicatedjob-name": job.name,
        }
        own = job.template.metadata and job.template.metadata.annotations
        said = (owner.metadata.annotations or {}) | (own or {})
        count, stage = job.replicas * spec.at_once(), job.name if later else ""
        exclusive = "" if BY_NODE_LABELS in said else said.get(EXCLUSIVE, "")
        part = functools.partial(Part, jobs=job.replicas, exclusive=exclusive)
        if count and exclusive:
            # JobSet's webhook refuses a Job's other pods until its first one has a node.
            role, rest = job.name + FOLLOWERS, count - job.replicas
            yield part(
                role, spec.template, path, rest, rest, labels | {COMPLETION_INDEX: "1"}, role
            )
            count, labels = job.replicas, labels | {COMPLETION_INDEX: "0"}
        yield part(job.name, spec.template, path, count, count, labels, stage, joins)


class _Group(ApiObject):
    worker_template: Json
    leader_template: Json | None = None
    size: Annotated[int, Meta(ge=1, lt=2**31)] = 1


class _LeaderWorkerSpec(ApiObject):
    leader_worker_template: _Group
    replicas: Count = 1
    startup_policy: str = ""


class _LeaderWorkerSet(ApiObject):
    metadata: Metadata
    spec: _LeaderWorkerSpec


def read_leader_worker_set(raw: Raw | bytes) -> Layout:
    owner = decode(raw, _LeaderWorkerSet)
    group, at = owner.spec.leader_worker_template, ("spec", "leaderWorkerTemplate")
    exclusive = (owner.metadata.annotations or {}).get(f"{LWS}exclusive-topology", "")[:317]
    stage = "worker" if exclusive or owner.spec.startup_policy == "LeaderReady" else ""
    named, rest = {f"{LWS}name": owner.metadata.name}, group.size - 1
    leading = (*at, "leaderTemplate" if group.leader_template else "workerTemplate")
    template, first = group.leader_template or group.worker_template, {f"{LWS}worker-index": "0"}
    leader = Part("leader", template, leading, 1, 1, named | first, exclusive=exclusive)
    template, path = group.worker_template, (*at, "workerTemplate")
    workers = Part("worker", template, path, rest, rest, named, stage, joins=True)
    return Layout([leader, workers], copies=owner.spec.replicas, required_topology=exclusive)


class _Replicas(ApiObject):
    template: Json = {}
    replicas: Count | None = None


class _SchedulingPolicy(ApiObject):
    min_available: Count | None = None


class _RunPolicy(ApiObject):
    scheduling_policy: _SchedulingPolicy | None = None


class _Elastic(ApiObject):
    min_replicas: Count | None = None


class _KubeflowSpec(ApiObject):
    pytorch_replica_specs: dict[str, _Replicas] = {}
    tf_replica_specs: dict[str, _Replicas] = {}
    xgb_replica_specs: dict[str, _Replicas] = {}
    paddle_replica_specs: dict[str, _Replicas] = {}
    jax_replica_specs: dict[str, _Replicas] = {}
    mpi_replica_specs: dict[str, _Replicas] = {}
    run_policy: _RunPolicy | None = None
    elastic_policy: _Elastic | None = None
    launcher_creation_policy: str = ""

    @property
    def total(self) -> int | None:
        policy = self.run_policy and self.run_policy.scheduling_policy
        return policy.min_available if policy else None


class _KubeflowJob(ApiObject):
    metadata: Metadata
    spec: _KubeflowSpec
    api_version: str = ""


def read_training_job(framework: str, raw: Raw | bytes) -> Layout:
    """The kinds of Kubeflow's training operator differ only in the name of one field."""
    owner, parts = decode(raw, _KubeflowJob), []
    elastic = owner.spec.elastic_policy and owner.spec.elastic_policy.min_replicas
    roles: dict[str, _Replicas] = getattr(owner.spec, f"{framework}_replica_specs")
    for name, given in roles.items():
        role, count = name.lower(), 1 if given.replicas is None else given.replicas
        least = min(count, elastic) if elastic and role == "worker" else count
        labels = {f"{KUBEFLOW}job-name": owner.metadata.name, f"{KUBEFLOW}replica-type": role}
        path = ("spec", f"{framework}ReplicaSpecs", name, "template")
        parts.append(Part(role, given.template, path, count, least, labels))
    return Layout(parts, owner.spec.total)


def read_mpi_job(raw: Raw | bytes) -> Layout:
    owner, parts = decode(raw, _KubeflowJob), []
    # Whether the operators of v1 make the launcher at once depends on their flags.
    waits = owner.spec.launcher_creation_policy == "WaitForWorkersReady"
    waits = waits or owner.api_version.endswith("/v1")
    for name, given in owner.spec.mpi_replica_specs.items():
        role = name.lower()
        count = int(role == "launcher") if given.replicas is None else given.replicas
        labels = {
            f"{KUBEFLOW}operator-name": "mpi-operator",
            f"{KUBEFLOW}job-name": owner.metadata.name,
            f"{KUBEFLOW}job-role": role,
        }
        path = ("spec", "mpiReplicaSpecs", name, "template")
        stage = role if waits and role == "launcher" else ""
        parts.append(Part(role, given.template, path, count, count, labels, stage, joins=True))
    return Layout(parts, owner.spec.total)


class _RayGroup(ApiObject):
    template: Json = {}
    group_name: str = RAY_HEAD
    replicas: Count | None = None
    min_replicas: Count | None = None
    max_replicas: Count | None = None
    num_of_hosts: Count = 1
    suspend: bool | None = None


class _RaySpec(ApiObject):
    head_group_spec: _RayGroup
    worker_group_specs: list[_RayGroup] | None = None


class _RayCluster(ApiObject):
    spec: _RaySpec


def read_ray_cluster(raw: Raw | bytes) -> Layout:
    spec = decode(raw, _RayCluster).spec
    head = spec.head_group_spec.template
    parts = [Part(RAY_HEAD, head, ("spec", "headGroupSpec", "template"), 1, 1)]
    for index, group in enumerate(spec.worker_group_specs or ()):
        hosts = 0 if group.suspend else max(1, group.num_of_hosts)
        most = 2**31 if group.max_replicas is None else group.max_replicas
        least = min(group.min_replicas or 0, most)
        count = min(max(group.replicas or 0, least), most)
        path = ("spec", "workerGroupSpecs", index, "template")
        sizes, follows = (count * hosts, least * hosts), bool(hosts and most and not least)
        parts.append(Part(group.group_name, group.template, path, *sizes, follows=follows))
    return Layout(parts)


class _Task(ApiObject):
    template: Json
    name: str = ""
    replicas: Count = 0
    min_available: Count | None = None


class _VolcanoVolume(ApiObject):
    volume_claim_name: str = ""
    volume_claim: Json | None = None


class _VolcanoSpec(ApiObject):
    tasks: list[_Task]
    priority_class_name: str = ""
    volumes: list[_VolcanoVolume] = []
    min_available: Count | None = None


class _VolcanoJob(ApiObject):
    metadata: Metadata
    spec: _VolcanoSpec


def read_volcano_job(raw: Raw | bytes) -> Layout:
    owner, parts = decode(raw, _VolcanoJob), []
    for index, task in enumerate(owner.spec.tasks):
        role, path = task.name or f"default{index}", ("spec", "tasks", index, "template")
        least = task.replicas if task.min_available is None else task.min_available
        labels = {"volcano.sh/job-name": owner.metadata.name, "volcano.sh/task-spec": role}
        template = _volcano_template(owner.spec, task.template)
        parts.append(Part(role, template, path, task.replicas, least, labels))
    return Layout(parts, owner.spec.min_available or None)


def _volcano_template(job: _VolcanoSpec, template: Json) -> Json:
    """With the Job's priority, and the existing claims that it names."""
    spec = template.get("spec")
    if not isinstance(spec, dict) or not isinstance(own := spec.get("volumes", []), list):
        return template
    claims = dict.fromkeys(each.volume_claim_name for each in job.volumes if not each.volume_claim)
    volumes = [
        {"name": f"job-{index}", "persistentVolumeClaim": {"claimName": name}}
        for index, name in enumerate(filter(None, claims))
    ]
    priority = spec.get("priorityClassName") or job.priority_class_name
    added = {"priorityClassName": priority, "volumes": own + volumes}
    return template | {"spec": spec | {key: value for key, value in added.items() if value}}


class _MinCount(ApiObject):
    min_count: Count


class _Policy(ApiObject):
    gang: _MinCount | None = None


class _Level(ApiObject):
    key: Annotated[str, Meta(min_length=1, max_length=317)]


class _Constraints(ApiObject):
    topology: list[_Level] | None = None


class _PodGroupSpec(ApiObject):
    scheduling_policy: _Policy
    scheduling_constraints: _Constraints | None = None
    parent_composite_pod_group_name: str | None = None


class _PodGroup(ApiObject):
    spec: _PodGroupSpec


def read_pod_group(raw: Raw | bytes) -> Layout:
    """It makes no pods, and only says how many belong together."""
    spec = decode(raw, _PodGroup).spec
    levels = spec.scheduling_constraints and spec.scheduling_constraints.topology
    if levels and (len(levels) > 1 or not spec.scheduling_policy.gang):
        raise ValueError("Wakeline cannot check its topology, unless it is a gang with one key")
    if spec.parent_composite_pod_group_name:
        raise ValueError("Wakeline cannot check its CompositePodGroup")
    gang = spec.scheduling_policy.gang
    parts = [Part("", {}, (), 0, gang.min_count)] if gang else []
    return Layout(parts, required_topology=levels[0].key if levels else "")


class _WorkloadGroup(ApiObject):
    name: str
    policy: _Policy


class _WorkloadSpec(ApiObject):
    pod_groups: list[_WorkloadGroup] = []


class _Workload(ApiObject):
    spec: _WorkloadSpec


def read_workload(raw: Raw | bytes) -> Layout:
    """Each of its pod groups is on its own. One that is no gang has the minimum 0."""
    sizes = {
        each.name: each.policy.gang.min_count if each.policy.gang else 0
        for each in decode(raw, _Workload).spec.pod_groups
    }
    return Layout([Part(name, {}, (), 0, size, stage=name) for name, size in sizes.items()])
