"""The table of owners: where each kind is served, what it makes, and how its pods are known."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Raw

from wakeline.events.facts.membership import BY_VOLCANO
from wakeline.events.facts.pods import Pod
from wakeline.services.common.kube.interface import JOBS, Resource
from wakeline.services.common.kube.owners import parts
from wakeline.services.common.kube.owners.parts import JOBSET, KUBEFLOW, LWS, Layout
from wakeline.services.common.kube.owners.spark import (
    SPARK_APPLICATION_NAME,
    read_spark_application,
)
from wakeline.services.common.kube.reading.batch import POD_GROUPS
from wakeline.services.common.kube.reading.workloads import (
    CRON_JOBS,
    DAEMON_SETS,
    DEPLOYMENTS,
    REPLICA_SETS,
    STATEFUL_SETS,
)


class Tie(NamedTuple):
    """What a pod says of its owner. `uid` is empty if it gives none.

    Its role is the first of `roles` that the owner has. `copy` tells one owner's gangs apart.
    """

    name: str
    uid: str = ""
    roles: tuple[str, ...] = ("",)
    copy: str = ""


@dataclass(frozen=True, eq=False)
class OwnerKind:
    """One with no `read` defines no gang. `through` is the kind that owns its pods directly.

    If the shim may not read it, its pods wait if it `needs_right`, and otherwise start one by one.
    """

    resource: Resource
    read: Callable[[Raw | bytes], Layout] | None = None
    tie: Callable[[Pod], Tie | None] | None = None
    through: str = ""
    needs_right: bool = True


def _of_job_set(pod: Pod) -> Tie | None:
    label = pod.labels.get
    if not (name := label(f"{JOBSET}jobset-name")):
        return None
    job = label(f"{JOBSET}replicatedjob-name", "")
    leads = label(parts.COMPLETION_INDEX) == "0"
    roles = (job,) if leads else (job + parts.FOLLOWERS, job)
    attempt = label(f"{JOBSET}restart-attempt", "0")
    return Tie(name, label(f"{JOBSET}jobset-uid", ""), roles, "" if attempt == "0" else attempt)


def _of_leader_worker_set(pod: Pod) -> Tie | None:
    label = pod.labels.get
    if not (name := label(f"{LWS}name")) or not (key := label(f"{LWS}group-key")):
        return None
    role = "leader" if label(f"{LWS}worker-index") == "0" else "worker"
    return Tie(name, "", (role,), label(f"{LWS}group-index") or key)


def _of_mpi_job(pod: Pod) -> Tie | None:
    label = pod.labels.get
    role = label(f"{KUBEFLOW}replica-type") or label(f"{KUBEFLOW}job-role", "")
    if label(f"{KUBEFLOW}operator-name") == "mpi-operator" and label(f"{KUBEFLOW}job-name"):
        # The launcher is a Job's pod.
        return _owned(pod, "MPIJob", role) or Tie(label(f"{KUBEFLOW}job-name", ""), "", (role,))
    return _owned(pod, "MPIJob", role)


def _training_job(kind: str, framework: str, *, needs_right: bool = False) -> OwnerKind:
    return OwnerKind(
        Resource("kubeflow.org", "v1", f"{kind.lower()}s", kind),
        functools.partial(parts.read_training_job, framework),
        lambda pod: _owned(pod, kind, pod.labels.get(f"{KUBEFLOW}replica-type", "")),
        needs_right=needs_right,
    )


def _of_ray_cluster(pod: Pod) -> Tie | None:
    is_head = pod.labels.get("ray.io/node-type") == "head"
    role = parts.RAY_HEAD if is_head else pod.labels.get("ray.io/group", "")
    return _owned(pod, "RayCluster", role)


def _of_pod_group(pod: Pod) -> Tie | None:
    return Tie(name) if (name := pod.spec.membership.pod_group) else None


def _of_workload(pod: Pod) -> Tie | None:
    if not (names := pod.spec.membership.workload_ref):
        return None
    name, group, replica = names
    return Tie(name, "", (group,), f"{group}.{replica}" if replica else group)


def _of_job(pod: Pod) -> Tie | None:
    # Volcano's kind is called Job too.
    mark = pod.spec.membership.gang
    if mark and mark.source == BY_VOLCANO and "volcano.sh/job-name" in pod.labels:
        return None
    return _owned(pod, "Job")


def _of_spark_application(pod: Pod) -> Tie | None:
    return Tie(name) if (name := pod.labels.get(SPARK_APPLICATION_NAME)) else None


def _of_named_group(source: str, pod: Pod) -> Tie | None:
    mark = pod.spec.membership.gang
    return Tie(mark.name) if mark and mark.source == source else None


def _owned(pod: Pod, kind: str, role: str = "") -> Tie | None:
    owner = pod.owner
    return Tie(owner.name, owner.uid, (role,)) if owner and owner.kind == kind else None


POD_GROUP = OwnerKind(
    Resource(
        "scheduling.k8s.io",
        "v1beta1",
        "podgroups",
        "PodGroup",
        older_versions=("v1alpha3", "v1alpha2"),
    ),
    parts.read_pod_group,
    _of_pod_group,
)
WORKLOAD = OwnerKind(
    Resource("scheduling.k8s.io", "v1alpha1", "workloads", "Workload"),
    parts.read_workload,
    _of_workload,
)
# These make no pods. A pod names one, and then cannot start without it.
GROUPS = (POD_GROUP, WORKLOAD)
# Few Jobs are gangs, and the others must not wait for a right or a restart.
JOB = OwnerKind(JOBS, parts.read_job, _of_job, needs_right=False)
JOB_SET = OwnerKind(
    Resource("jobset.x-k8s.io", "v1alpha2", "jobsets", "JobSet"),
    parts.read_job_set,
    _of_job_set,
    through="Job",
)
LEADER_WORKER_SET = OwnerKind(
    Resource("leaderworkerset.x-k8s.io", "v1", "leaderworkersets", "LeaderWorkerSet"),
    parts.read_leader_worker_set,
    _of_leader_worker_set,
    through="StatefulSet",
)
RAY_CLUSTER = OwnerKind(
    Resource("ray.io", "v1", "rayclusters", "RayCluster"), parts.read_ray_cluster, _of_ray_cluster
)
VOLCANO_JOB = OwnerKind(
    Resource("batch.volcano.sh", "v1alpha1", "jobs", "Job"), parts.read_volcano_job
)
_SPARK_APPLICATIONS = Resource(
    "sparkoperator.k8s.io", "v1beta2", "sparkapplications", "SparkApplication"
)
# A pod was made by the first of these to which it is tied. One with no `tie` is only simulated.
OWNER_KINDS = (
    JOB_SET,
    LEADER_WORKER_SET,
    _training_job("PyTorchJob", "pytorch", needs_right=True),
    # Their pods must go on starting under a role from before these kinds were read.
    _training_job("TFJob", "tf"),
    _training_job("XGBoostJob", "xgb"),
    _training_job("PaddleJob", "paddle"),
    _training_job("JAXJob", "jax"),
    OwnerKind(
        Resource("kubeflow.org", "v2beta1", "mpijobs", "MPIJob", older_versions=("v1",)),
        parts.read_mpi_job,
        _of_mpi_job,
    ),
    RAY_CLUSTER,
    JOB,
    VOLCANO_JOB,
    OwnerKind(_SPARK_APPLICATIONS, read_spark_application),
)
# The pods of the kinds from here on take only their topology.
# These two own most pods of most clusters.
COMMON_SETS = {
    each.kind: OwnerKind(each, tie=functools.partial(_owned, kind=each.kind))
    for each in (REPLICA_SETS, DAEMON_SETS)
}
_SETS = (
    OwnerKind(STATEFUL_SETS, tie=lambda pod: _owned(pod, "StatefulSet")),
    *COMMON_SETS.values(),
    OwnerKind(_SPARK_APPLICATIONS, tie=_of_spark_application),
)
# A Volcano Job's annotations are copied to its PodGroup.
_NAMED_GROUPS = tuple(
    OwnerKind(resource, tie=functools.partial(_of_named_group, source))
    for source, resource in POD_GROUPS.items()
)
REPLICA_SET = COMMON_SETS[REPLICA_SETS.kind]
# The owners of owners, which do not keep their annotations in step.
ABOVE = {
    REPLICA_SET: OwnerKind(DEPLOYMENTS),
    JOB: OwnerKind(CRON_JOBS),
    JOB_SET: OwnerKind(Resource("trainer.kubeflow.org", "v1alpha1", "trainjobs", "TrainJob")),
}
# What these say of a gang holds for the owners below them.
ABOVE_GANGS = tuple(above for kind, above in ABOVE.items() if kind.read)
# They own nothing, and say which node labels lie within which.
TOPOLOGIES = (
    OwnerKind(
        Resource(
            "kueue.x-k8s.io", "v1beta2", "topologies", "Topology", False, ("v1beta1", "v1alpha1")
        )
    ),
    OwnerKind(Resource("kai.scheduler", "v1alpha1", "topologies", "Topology", namespaced=False)),
)
# It only says which of the pods that name it Kueue has admitted.
KUEUE_WORKLOAD = OwnerKind(
    Resource("kueue.x-k8s.io", "v1beta2", "workloads", "Workload", older_versions=("v1beta1",))
)
_TIES = [
    [(kind, kind.tie) for kind in kinds if kind.tie]
    for kinds in (GROUPS, OWNER_KINDS + _SETS, _NAMED_GROUPS)
]


def owners_of(pod: Pod) -> list[tuple[OwnerKind, Tie]]:
    """Kubernetes' group that it names, what made it, and another project's, if it has them."""
    found = []
    for ties in _TIES:
        for kind, tie_of in ties:
            if tie := tie_of(pod):
                found.append((kind, tie))
                break
    return found
