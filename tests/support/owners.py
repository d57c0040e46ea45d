"""Owners, and their pods with the labels and references that each project's operator gives."""

from support.objects import pod
from wakeline.services.common.kube.interface import JOBS, PODS, Resource

JOB_SETS = Resource("jobset.x-k8s.io", "v1alpha2", "jobsets", "JobSet")
LEADER_WORKER_SETS = Resource(
    "leaderworkerset.x-k8s.io", "v1", "leaderworkersets", "LeaderWorkerSet"
)
MPI_JOBS = Resource("kubeflow.org", "v2beta1", "mpijobs", "MPIJob")
RAY_CLUSTERS = Resource("ray.io", "v1", "rayclusters", "RayCluster")
POD_GROUPS = Resource("scheduling.k8s.io", "v1beta1", "podgroups", "PodGroup")
WORKLOADS = Resource("kueue.x-k8s.io", "v1beta2", "workloads", "Workload")
TRAIN_JOBS = Resource("trainer.kubeflow.org", "v1alpha1", "trainjobs", "TrainJob")
KUBE_WORKLOADS = Resource("scheduling.k8s.io", "v1alpha1", "workloads", "Workload")
SPARK_APPLICATIONS = Resource(
    "sparkoperator.k8s.io", "v1beta2", "sparkapplications", "SparkApplication"
)
TOPOLOGIES = {
    "Kueue": Resource("kueue.x-k8s.io", "v1beta2", "topologies", "Topology", False),
    "KAI": Resource("kai.scheduler", "v1alpha1", "topologies", "Topology", False),
}
TEMPLATE = {"spec": pod("", 1)["spec"]}


def add(world, resource, name, spec, annotations=None, **rest):
    metadata = {"name": name, "annotations": annotations or {}}
    return world.api.add(resource, resource.typed({"metadata": metadata, "spec": spec, **rest}))


def member(name, owner, labels=None, **fields):
    """Of one core."""
    body = pod(name, 1, labels=labels, **fields)
    identity = {key: owner["metadata"][key] for key in ("name", "uid")}
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True}
    body["metadata"]["ownerReferences"] = [reference | identity]
    return body


def child(kind, name):
    api_version = "batch/v1" if kind == "Job" else "apps/v1"
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {"name": name, "uid": f"of-{name}"},
    }


def add_pods(world, pods):
    for each in pods:
        world.api.add(PODS, each)


def job(world, size=3, annotations=None):
    marks = {"wakeline.dev/gang": "true"} if annotations is None else annotations
    spec = {"parallelism": size + 2, "completions": size, "template": TEMPLATE}
    owner = add(world, JOBS, "train", spec, marks)
    labels = {"batch.kubernetes.io/controller-uid": owner["metadata"]["uid"]}
    return [member(f"train-{n}", owner, labels) for n in range(size)]


def replicated(name, replicas, parallelism, **rest):
    spec = {"parallelism": parallelism, "completions": parallelism, "template": TEMPLATE}
    return {"name": name, "replicas": replicas, "template": {"spec": spec}, **rest}


def job_set(world, *jobs, annotations=None, attempt=0, **spec):
    jobs = jobs or (replicated("driver", 1, 1), replicated("node", 2, 1))
    owner = add(world, JOB_SETS, f"set{attempt}", {"replicatedJobs": jobs, **spec}, annotations)
    pods = []
    for each in jobs:
        for index in range(each["replicas"]):
            name = f"{each['name']}-{index}"
            for number in range(each["template"]["spec"]["parallelism"]):
                labels = {
                    "jobset.sigs.k8s.io/jobset-name": owner["metadata"]["name"],
                    "jobset.sigs.k8s.io/jobset-uid": owner["metadata"]["uid"],
                    "jobset.sigs.k8s.io/replicatedjob-name": each["name"],
                    "jobset.sigs.k8s.io/job-index": str(index),
                    "jobset.sigs.k8s.io/job-key": name,
                    "jobset.sigs.k8s.io/restart-attempt": str(attempt),
                    "batch.kubernetes.io/job-completion-index": str(number),
                }
                pods.append(member(f"{name}-{number}", child("Job", name), labels))
    return pods


def leader_worker_set(world, size=3, replicas=1, annotations=None, **spec):
    spec |= {
        "replicas": replicas,
        "leaderWorkerTemplate": {"size": size, "workerTemplate": TEMPLATE},
    }
    add(world, LEADER_WORKER_SETS, "llm", spec, annotations)
    return [
        member(
            f"llm-{group}-{index}" if index else f"llm-{group}",
            child("StatefulSet", f"llm-{group}" if index else "llm"),
            {
                "leaderworkerset.sigs.k8s.io/name": "llm",
                "leaderworkerset.sigs.k8s.io/group-index": str(group),
                "leaderworkerset.sigs.k8s.io/group-key": f"{group:040x}",
                "leaderworkerset.sigs.k8s.io/worker-index": str(index),
            },
            annotations={"leaderworkerset.sigs.k8s.io/size": str(size)},
        )
        for group in range(replicas)
        for index in range(size)
    ]


def pytorch_job(world, **spec):
    return training_job(world, "PyTorchJob", "pytorch", **spec)


def training_job(world, kind, framework, **spec):
    resource = Resource("kubeflow.org", "v1", f"{kind.lower()}s", kind)
    roles = {"Master": {"template": TEMPLATE}, "Worker": {"replicas": 2, "template": TEMPLATE}}
    owner = add(world, resource, "torch", {f"{framework}ReplicaSpecs": roles, **spec})
    return [
        member(
            f"torch-{role}-{index}",
            owner,
            {
                "training.kubeflow.org/operator-name": f"{kind.lower()}-controller",
                "training.kubeflow.org/job-name": "torch",
                "training.kubeflow.org/replica-type": role,
                "training.kubeflow.org/replica-index": str(index),
            },
        )
        for role, index in (("master", 0), ("worker", 0), ("worker", 1))
    ]


def mpi_job(world, **spec):
    roles = {"Launcher": {"template": TEMPLATE}, "Worker": {"replicas": 2, "template": TEMPLATE}}
    owner = add(world, MPI_JOBS, "ring", {"mpiReplicaSpecs": roles, **spec})

    def labels(role):
        given = {"operator-name": "mpi-operator", "job-name": "ring", "job-role": role}
        return {f"training.kubeflow.org/{key}": value for key, value in given.items()}

    workers = [member(f"ring-worker-{n}", owner, labels("worker")) for n in range(2)]
    return [*workers, member("ring-launcher-x", child("Job", "ring-launcher"), labels("launcher"))]


def ray_cluster(world, replicas=1, head=TEMPLATE, annotations=None):
    group = {"groupName": "gpu", "replicas": replicas, "minReplicas": 1, "numOfHosts": 2}
    idle = {"groupName": "idle", "minReplicas": 5, "suspend": True}
    groups = [each | {"template": TEMPLATE} for each in (group, idle)]
    spec = {"headGroupSpec": {"template": head}, "workerGroupSpecs": groups}
    owner = add(world, RAY_CLUSTERS, "lab", spec, annotations)

    def labels(kind, group):
        return {"ray.io/cluster": "lab", "ray.io/node-type": kind, "ray.io/group": group}

    workers = [member(f"lab-gpu-{n}", owner, labels("worker", "gpu")) for n in range(2 * replicas)]
    return [member("lab-head", owner, labels("head", "headgroup")), *workers]


def pod_group(world, resource=POD_GROUPS, **spec):
    add(world, resource, "g", {"schedulingPolicy": {"gang": {"minCount": 3}}, **spec})
    return [pod(f"g-{n}", 1, schedulingGroup={"podGroupName": "g"}) for n in range(3)]


def workload(world):
    groups = [
        {"name": "g", "policy": {"gang": {"minCount": 3}}},
        {"name": "loose", "policy": {"basic": {}}},
    ]
    add(world, KUBE_WORKLOADS, "w", {"podGroups": groups})
    return [pod(f"g-{n}", 1, workloadRef={"name": "w", "podGroup": "g"}) for n in range(3)]


def kueue_workload(world, name, count=1, cores=2, admitted=True, owner=None):
    """Of which `count` pods are admitted, though it asked for more."""
    spec = {"podSets": [{"name": "main", "count": 99, "template": pod("", cores)}]}
    status = {
        "conditions": [{"type": "Admitted", "status": str(admitted)}],
        "admission": {"podSetAssignments": [{"name": "main", "count": count}]},
    }
    metadata = {"name": name, "ownerReferences": [owner] if owner else []}
    world.api.add(WORKLOADS, {"metadata": metadata, "spec": spec, "status": status})


def of_kueue(body, workload):
    metadata = body["metadata"]
    metadata["labels"] = (metadata.get("labels") or {}) | {"kueue.x-k8s.io/podset": "main"}
    metadata["annotations"] = {"kueue.x-k8s.io/workload": workload}
    return body


def topology(world, *labels, of="Kueue"):
    add(world, TOPOLOGIES[of], "default", {"levels": [{"nodeLabel": each} for each in labels]})
