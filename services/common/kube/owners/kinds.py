"""The table of owners: where each kind is served, what it makes, and how its pods are known."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Raw

from wakeline.events.facts.pods import Pod
from wakeline.services.common.kube.interface import JOBS, Resource
from wakeline.services.common.kube.owners import parts
from wakeline.services.common.kube.owners.parts import JOBSET, KUBEFLOW, LWS, Layout
from wakeline.services.common.kube.owners.spark import read_spark_application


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
    """Only a kind with a `tie` is watched. `through` is the kind that owns its pods directly."""

    resource: Resource
    read: Callable[[Raw | bytes], Layout]
    tie: Callable[[Pod], Tie | None] | None = None
    older_versions: tuple[str, ...] = ()
    through: str = ""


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


def _of_pytorch_job(pod: Pod) -> Tie | None:
    return _owned(pod, "PyTorchJob", pod.labels.get(f"{KUBEFLOW}replica-type", ""))


def _of_ray_cluster(pod: Pod) -> Tie | None:
    is_head = pod.labels.get("ray.io/node-type") == "head"
    role = parts.RAY_HEAD if is_head else pod.labels.get("ray.io/group", "")
    return _owned(pod, "RayCluster", role)


def _of_pod_group(pod: Pod) -> Tie | None:
    return Tie(name) if (name := pod.spec.membership.pod_group) else None


def _of_workload(pod: Pod) -> Tie | None:
    return Tie(name) if (name := pod.spec.membership.kueue_workload) else None


def _owned(pod: Pod, kind: str, role: str = "") -> Tie | None:
    owner = pod.owner
    return Tie(owner.name, owner.uid, (role,)) if owner and owner.kind == kind else None


POD_GROUP = OwnerKind(
    Resource("scheduling.k8s.io", "v1beta1", "podgroups", "PodGroup"),
    parts.read_pod_group,
    _of_pod_group,
    older_versions=("v1alpha3", "v1alpha2"),
)
JOB = OwnerKind(JOBS, parts.read_job, lambda pod: _owned(pod, "Job"))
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
# A pod's gang comes from the first of these to which it is tied.
OWNER_KINDS = (
    POD_GROUP,
    JOB_SET,
    LEADER_WORKER_SET,
    OwnerKind(
        Resource("kubeflow.org", "v1", "pytorchjobs", "PyTorchJob"),
        parts.read_pytorch_job,
        _of_pytorch_job,
    ),
    OwnerKind(
        Resource("kubeflow.org", "v2beta1", "mpijobs", "MPIJob"),
        parts.read_mpi_job,
        _of_mpi_job,
        older_versions=("v1",),
    ),
    RAY_CLUSTER,
    JOB,
    VOLCANO_JOB,
    OwnerKind(
        Resource("sparkoperator.k8s.io", "v1beta2", "sparkapplications", "SparkApplication"),
        read_spark_application,
    ),
)
# It defines no gang. It only says whether Kueue has admitted the pods that name it.
KUEUE_WORKLOAD = OwnerKind(
    Resource("kueue.x-k8s.io", "v1beta2", "workloads", "Workload"),
    lambda _: Layout([]),
    _of_workload,
    older_versions=("v1beta1",),
)
_TIES = [(kind, kind.tie) for kind in OWNER_KINDS if kind.tie]


def owner_of(pod: Pod) -> tuple[OwnerKind, Tie] | None:
    for kind, tie_of in _TIES:
        if tie := tie_of(pod):
            return kind, tie
    return None
