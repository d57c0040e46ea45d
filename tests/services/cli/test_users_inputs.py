"""`simulate` and `convert` on what users have: other projects' kinds and files."""

import json
import re
import shlex
import subprocess
from collections import Counter

import pytest
import yaml

from support.objects import node
from support.programs import CHECKOUT, shared_path
from support.queues import queue, queue_file
from wakeline.events.errors import InputError
from wakeline.services.cli.commands import convert as converting
from wakeline.services.cli.commands import simulate as simulating
from wakeline.services.cli.options import Format
from wakeline.services.common.formats.manifests import budget
from wakeline.services.common.runtime.location import LogOptions
from wakeline.services.simulation import what_if

TEMPLATE = {
    "spec": {"containers": [{"name": "a", "image": "b", "resources": {"limits": {"cpu": 1}}}]}
}
NODE = {"apiVersion": "v1", "kind": "Node", **node("n", 2)}


def given(name):
    return shared_path("data", "inputs", f"{name}.yaml")


def thing(api_version, kind, spec, **rest):
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {"name": "x"},
        "spec": spec,
        **rest,
    }


@pytest.fixture
def written(tmp_path):
    def written(*objects):
        (tmp_path / "in.yaml").write_text(yaml.safe_dump_all(objects))
        return tmp_path / "in.yaml"

    return written


@pytest.fixture
def simulate(capsys):
    def simulate(*paths, queues=None):
        files = list(map(str, paths))
        simulating.command(LogOptions(), files=files, queues=queues, output=Format.JSON)
        out, simulate.notices = capsys.readouterr()
        return {each["name"]: each for each in json.loads(out)["pods"]}

    return simulate


@pytest.fixture
def convert(capsys):
    def convert(path):
        converting.command([str(path)])
        out, convert.notices = capsys.readouterr()
        return list(yaml.safe_load_all(out))

    return convert


def placed(pods):
    return sum(bool(each["node"]) for each in pods.values())


@pytest.mark.parametrize(
    ("names", "bound", "waiting", "why"),
    [
        ("nodes declared-feature", 0, 1, "required features"),
        ("numeric-toleration", 1, 0, ""),
        ("pod-level-resize", 1, 1, "Insufficient cpu"),
        ("nodes queue-configmap-among-manifests", 2, 3, "limited to 2 cpu"),
        ("nodes ray-labels", 2, 0, ""),
        ("nodes scheduling-group", 0, 1, "its PodGroup train does not exist"),
    ],
)
def test_who_is_placed(simulate, names, bound, waiting, why):
    pods = simulate(*map(given, names.split()))
    waits = [each["wait"]["message"] for each in pods.values() if not each["node"]]
    assert (placed(pods), len(waits)) == (bound, waiting)
    assert all(why in each for each in waits)


def test_every_batch_kind_makes_its_pods(simulate):
    pods = simulate(given("nodes"), given("batch-kinds"))
    assert Counter(name.partition("-")[0] for name in pods) == {
        "nightly": 2,
        "tune": 2,
        "serve": 1,
        "torch": 3,
        "ring": 3,
        "slices": 4,
        "llm": 3,
        "solver": 2,
        "etl": 4,
    }
    assert placed(pods) == 24 and "Skipped" not in simulate.notices


def test_a_resource_with_no_domain_is_refused(simulate):
    with pytest.raises(InputError, match=r"line 8: .*resources\.limits\.gpu: .* no domain"):
        simulate(given("nodes"), given("bare-resource-name"))


def test_the_queue_file_in_helm_values(simulate, written):
    job = thing("batch/v1", "Job", {"parallelism": 14, "template": TEMPLATE})
    assert (
        placed(simulate(given("nodes"), written(job), queues=given("yunikorn-helm-values"))) == 12
    )


def pod_specs(worker_set):
    return {each["name"]: each["template"]["spec"] for each in worker_set["spec"]["groups"]}


def test_ray_is_told_of_its_accelerators(convert):
    specs = pod_specs(convert(given("ray-accelerators"))[0])
    words = {name: shlex.split(spec["containers"][0]["args"][0]) for name, spec in specs.items()}
    assert "--num-gpus=2" in words["slices"]
    [resources] = [each for each in words["tpus"] if each.startswith("--resources=")]
    assert json.loads(resources.partition("=")[2]) == {"fast": 1, "TPU": 4}


def test_init_containers_find_the_head(convert):
    spec = pod_specs(convert(given("ray-init-container"))[0])["small"]
    first = {each["name"]: each["value"] for each in spec["initContainers"][0]["env"]}
    assert first == {"RAY_IP": "head-0.lab", "FQ_RAY_IP": "head-0.lab"}
    names = [each["name"] for each in spec["containers"][0]["env"]]
    assert "RAY_IP" in names and names.index("RAY_CLUSTER_NAMESPACE") < names.index("LOG_PREFIX")


def test_a_ray_job_and_a_ray_service_convert(convert):
    kinds = [(each["kind"], each["metadata"]["name"]) for each in convert(given("batch-kinds"))]
    assert kinds == [
        *(("WorkerSet", "tune"), ("Service", "tune-head-svc"), ("Job", "tune")),
        *(("WorkerSet", "serve"), ("Service", "serve-head-svc")),
    ]


def test_the_submitter_passes_the_entrypoint_on_and_what_is_lost_is_named(convert, written):
    spec = {
        "entrypoint": "python run.py --name 'a b'",
        "runtimeEnvYAML": 'env_vars: {WHO: "it\'s"}',
        "shutdownAfterJobFinishes": True,
        "rayClusterSpec": {"headGroupSpec": {"template": TEMPLATE}},
    }
    *_, job = convert(written(thing("ray.io/v1", "RayJob", spec)))
    assert "spec.shutdownAfterJobFinishes is not carried over" in convert.notices
    ray = 'ray() { [ "$2" != status ] && printf "%s\\n" "$@"; }\n'
    script = ray + job["spec"]["template"]["spec"]["containers"][0]["args"][0]
    said = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True)
    assert said.stdout.splitlines() == [
        *("job", "submit", "--address", "http://head-0.x:8265", "--submission-id", "x"),
        *("--runtime-env-json", '{"env_vars": {"WHO": "it\'s"}}'),
        *("--", "python", "run.py", "--name", "a b"),
    ]


def test_seldons_newer_fields_are_kept_and_named(convert, written):
    newer = {"dataflow": {"cleanTopicsOnDelete": True}, "allowCycles": True, "maxStepRevisits": 3}
    spec = {"steps": [{"name": "a"}], **newer}
    [pipeline] = convert(written(thing("mlops.seldon.io/v1alpha1", "Pipeline", spec)))
    assert pipeline["spec"] == spec
    assert all(f"spec.{key} is kept, but Wakeline does not act" in convert.notices for key in newer)


SPARK = ("sparkoperator.k8s.io/v1beta2", "SparkApplication")
TRAINER = "trainer.kubeflow.org/v1alpha1"
THREE = {"replicas": 3, "template": TEMPLATE}
JOB = {"spec": {"parallelism": 3, "template": TEMPLATE}}
AS_GANG = {"metadata": {"annotations": {"wakeline.dev/gang": "true"}}}
OF_THREE = [
    thing("batch/v1", "CronJob", {"jobTemplate": JOB | AS_GANG}),
    thing("kubeflow.org/v1", "PyTorchJob", {"pytorchReplicaSpecs": {"Worker": THREE}}),
    thing("kubeflow.org/v2beta1", "MPIJob", {"mpiReplicaSpecs": {"Worker": THREE}}),
    thing(
        "jobset.x-k8s.io/v1alpha2", "JobSet", {"replicatedJobs": [{"name": "a", "template": JOB}]}
    ),
    thing(
        "leaderworkerset.x-k8s.io/v1",
        "LeaderWorkerSet",
        {"leaderWorkerTemplate": {"size": 3, "workerTemplate": TEMPLATE}},
    ),
    thing("batch.volcano.sh/v1alpha1", "Job", {"tasks": [THREE]}),
    thing("kubeflow.org/v1", "TFJob", {"tfReplicaSpecs": {"Worker": THREE}}),
]


@pytest.mark.parametrize("owner", OF_THREE, ids=lambda each: each["kind"])
def test_a_gang_of_three_gets_nothing_of_two_cores(simulate, written, owner):
    pods = simulate(written(NODE, owner))
    assert len(pods) == 3
    assert all("needs 3 pods placed together" in each["wait"]["message"] for each in pods.values())


@pytest.mark.parametrize("owner", OF_THREE, ids=lambda each: each["kind"])
def test_a_fault_in_a_template_is_named_by_its_own_path(simulate, written, owner):
    broken = yaml.safe_load(json.dumps(owner).replace('"cpu": 1', '"cpu": "lots"'))
    with pytest.raises(InputError, match=rf"{owner['kind']} 'x': spec\.\w+\S*emplate\.spec\.cont"):
        simulate(written(NODE, broken))


def test_an_owner_that_is_suspended_or_has_its_pods_in_the_dump_makes_none(simulate, written):
    owner = OF_THREE[1]
    suspended = owner | {"spec": owner["spec"] | {"runPolicy": {"suspend": True}}}
    assert not simulate(written(NODE, suspended))
    assert "No pods are made for PyTorchJob 'x'" in simulate.notices
    reference = {"kind": "PyTorchJob", "name": "x", "uid": "u"}
    labels = {"training.kubeflow.org/replica-type": "worker"}
    metadata = {"name": "x-worker-0", "labels": labels, "ownerReferences": [reference]}
    dumped = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, **TEMPLATE}
    [pod] = simulate(
        written(NODE, owner | {"metadata": {"name": "x", "uid": "u"}}, dumped)
    ).values()
    assert "needs 3 pods" in pod["wait"]["message"]


@pytest.mark.parametrize(("kind", "mebibytes"), [("Scala", 4096 + 409), ("Python", 4096 + 1638)])
def test_spark_asks_for_its_overhead_too(simulate, written, kind, mebibytes):
    spec = {"type": kind, "executor": {"instances": 1, "memory": "4g", "coreRequest": "500m"}}
    pods = simulate(written(NODE, thing("sparkoperator.k8s.io/v1beta2", "SparkApplication", spec)))
    assert pods["x-executor-0"]["requests"] == {"cpu": 500, "memory": mebibytes << 20, "pods": 1}


def test_spark_asks_for_what_spark_4_3_did_with_the_same_settings(simulate, written):
    conf = {
        "driver.memory": "2g",
        "driver.minMemoryOverhead": "1g",
        "kubernetes.driver.request.cores": "500m",
        "executor.memory": "4g",
        "executor.cores": "3",
        "executor.pyspark.memory": "1g",
        "executor.memoryOverheadFactor": "0.25",
        "executor.resource.gpu.amount": "2",
        "executor.resource.gpu.vendor": "nvidia.com",
        "memory.offHeap.enabled": "true",
        "memory.offHeap.size": "512m",
    }
    spec = {"type": "Python", "sparkConf": {f"spark.{key}": text for key, text in conf.items()}}
    pods = simulate(written(NODE, thing(*SPARK, spec)))
    driver, executor = (pods[f"x-{role}-0"]["requests"] for role in ("driver", "executor"))
    assert driver == {"cpu": 500, "memory": 3 << 30, "pods": 1}
    assert executor == {"cpu": 3000, "memory": 6656 << 20, "nvidia.com/gpu": 2, "pods": 1}
    with pytest.raises(InputError, match=r"spec.sparkConf: spark.driver.memory cannot be '2Gi'"):
        simulate(written(thing(*SPARK, {"sparkConf": {"spark.driver.memory": "2Gi"}})))


def test_sparks_pod_template_and_selectors_count(simulate, written):
    sidecar = TEMPLATE["spec"]["containers"][0]
    spec = {
        "driver": {"template": {"spec": {"containers": [{"name": "main"}, sidecar]}}},
        "sparkConf": {"spark.kubernetes.executor.node.selector.disk": "ssd"},
    }
    pods = simulate(written(NODE, thing(*SPARK, spec)))
    assert pods["x-driver-0"]["requests"] == {"cpu": 2000, "memory": 1408 << 20, "pods": 1}
    assert "selector" in pods["x-executor-0"]["wait"]["message"]


HARD = {"networkTopology": {"mode": "hard", "highestTierAllowed": 1}}


@pytest.mark.parametrize(
    ("job", "task", "why"),
    [
        (HARD, {}, "hard networkTopology"),
        ({}, {"partitionPolicy": HARD}, "hard networkTopology"),
        ({"volumes": [{"mountPath": "/d", "volumeClaimName": "data"}]}, {}, "data"),
    ],
)
def test_what_a_volcano_job_requires_holds_for_its_pods(simulate, written, job, task, why):
    spec = {"tasks": [{"replicas": 1, "template": TEMPLATE} | task]} | job
    [pod] = simulate(written(NODE, thing("batch.volcano.sh/v1alpha1", "Job", spec))).values()
    assert why in pod["wait"]["message"]


def test_a_volcano_jobs_pods_take_its_priority(simulate, written):
    spec = {"tasks": [THREE], "priorityClassName": "high"}
    with pytest.raises(InputError, match="no PriorityClass 'high'"):
        simulate(written(NODE, thing("batch.volcano.sh/v1alpha1", "Job", spec)))


def runtime(policy, *jobs):
    def replicated(name, step):
        pod = {"spec": {"containers": [TEMPLATE["spec"]["containers"][0] | {"name": "node"}]}}
        labels = {"trainer.kubeflow.org/trainjob-ancestor-step": step}
        return {
            "name": name,
            "template": {"metadata": {"labels": labels}, "spec": {"template": pod}},
        }

    template = {"spec": {"replicatedJobs": [replicated(*each) for each in jobs]}}
    return thing(TRAINER, "ClusterTrainingRuntime", {"mlPolicy": policy, "template": template})


TRAIN_JOB = {"runtimeRef": {"name": "x"}}
TRAIN_JOB["trainer"] = {"numNodes": 3, "resourcesPerNode": {"limits": {"cpu": 2}}}
MPI = (("launcher", "trainer"), ("node", ""))


@pytest.mark.parametrize(
    ("runtimes", "cores"),
    [
        ([], {"node": 6}),
        ([runtime({"numNodes": 1}, ("data", ""), ("node", "trainer"))], {"data": 1, "node": 6}),
        ([runtime({"mpi": {}}, *MPI)], {"launcher": 1, "node": 6}),
        ([runtime({"mpi": {"runLauncherAsNode": True}}, *MPI)], {"launcher": 2, "node": 4}),
    ],
)
def test_a_train_job_is_a_gang_of_its_runtimes_pods(simulate, written, runtimes, cores):
    pods, found = (
        simulate(written(NODE, thing(TRAINER, "TrainJob", TRAIN_JOB), *runtimes)),
        Counter(),
    )
    for name, pod in pods.items():
        found[name.split("-")[1]] += pod["requests"]["cpu"] // 1000
        assert f"needs {len(pods)} pods placed together" in pod["wait"]["message"]
    assert found == cores and "Skipped" not in simulate.notices
    assert ("no ClusterTrainingRuntime 'x'" in simulate.notices) == (not runtimes)


ON_SSD, TARGET = {"nodeSelector": {"disk": "ssd"}}, {"targetJobs": [{"name": "node"}]}
PATCHED = {
    "replicatedJobs": [{"name": "node", "template": {"spec": {"template": {"spec": ON_SSD}}}}]
}


@pytest.mark.parametrize(
    "change",
    [
        {"podSpecOverrides": [TARGET | ON_SSD]},
        {"podTemplateOverrides": [TARGET | {"spec": ON_SSD}]},
        {"runtimePatches": [{"trainingRuntimeSpec": {"template": {"spec": PATCHED}}}]},
    ],
)
def test_a_train_job_may_change_its_runtimes_pods(simulate, written, change):
    job = thing(TRAINER, "TrainJob", {"runtimeRef": {"name": "x"}} | change)
    pods = simulate(written(NODE, runtime({"numNodes": 2}, ("node", "trainer")), job))
    assert len(pods) == 2 and all("selector" in each["wait"]["message"] for each in pods.values())


def test_a_fault_in_a_train_job_is_named(simulate, written):
    with pytest.raises(InputError, match=r"TrainJob 'x': spec.trainer.numNodes: expected"):
        simulate(written(thing(TRAINER, "TrainJob", TRAIN_JOB | {"trainer": {"numNodes": "x"}})))


@pytest.mark.parametrize(
    "owner",
    [
        *OF_THREE,
        *(thing("apps/v1", k, THREE) for k in ("Deployment", "ReplicaSet", "StatefulSet")),
        thing("sparkoperator.k8s.io/v1beta2", "SparkApplication", {}),
    ],
    ids=lambda each: each["kind"],
)
def test_an_owners_topology_holds_for_its_pods(simulate, written, owner):
    metadata = {"name": "x", "annotations": {"wakeline.dev/required-topology": "rack"}}
    pods = simulate(written(NODE, owner | {"metadata": metadata}))
    assert pods and all("lacked the label" in each["wait"]["message"] for each in pods.values())


def test_a_backlog_gets_no_places_in_line_to_wait_for(simulate, written, monkeypatch):
    monkeypatch.setattr(what_if, "_LIMIT_S", 5)
    pods = simulate(written(NODE, thing("apps/v1", "Deployment", THREE | {"replicas": 200})))
    assert (placed(pods), simulate.notices) == (2, "")


def test_a_cron_jobs_own_annotation_makes_a_gang(simulate, written):
    metadata = {"name": "x", **AS_GANG["metadata"]}
    owner = thing("batch/v1", "CronJob", {"jobTemplate": JOB}, metadata=metadata)
    pods = simulate(written(NODE, owner))
    assert (len(pods), placed(pods)) == (3, 0)


@pytest.mark.parametrize("owner", OF_THREE[:4], ids=lambda each: each["kind"])
def test_the_manuals_line_maps_kais_queue_label(simulate, written, tmp_path, owner):
    [line] = re.findall(
        r"`(foreignqueuelabels: \w+)`", (CHECKOUT / "docs/migrating.md").read_text()
    )
    path = tmp_path / "queues.yaml"
    path.write_text(queue_file(queue("default"), **yaml.safe_load(line)))
    metadata = {"name": "x", "labels": {"kai.scheduler/queue": "vision"}}
    pods = simulate(written(NODE, owner | {"metadata": metadata}), queues=path)
    assert {each["wait"]["message"] for each in pods.values()} == {
        "queue root.vision does not exist"
    }


def exclusive(kind):
    """Two groups of three pods."""
    if kind == "JobSet":
        owner, name = OF_THREE[3], "alpha.jobset.sigs.k8s.io/exclusive-topology"
        spec = {"replicatedJobs": [{"name": "a", "replicas": 2, "template": JOB}]}
    else:
        owner, name = OF_THREE[4], "leaderworkerset.sigs.k8s.io/exclusive-topology"
        spec = owner["spec"] | {"replicas": 2}
    return owner | {"metadata": {"name": "x", "annotations": {name: "rack"}}, "spec": spec}


@pytest.mark.parametrize("kind", ["JobSet", "LeaderWorkerSet"])
@pytest.mark.parametrize("cores", [(8, 3, 1), (8,), (2, 2, 2)])
def test_an_exclusive_group_has_one_rack_to_itself(simulate, written, kind, cores):
    nodes = [NODE | node(f"n{n}", each, labels={"rack": f"r{n}"}) for n, each in enumerate(cores)]
    pods = simulate(written(*nodes, exclusive(kind)))
    taken = Counter(each["node"] for each in pods.values() if each["node"])
    if cores == (8, 3, 1):
        assert taken == {"n0": 3, "n1": 3}
    elif cores == (8,):
        # A JobSet's two Jobs start together or not at all.
        assert taken == ({} if kind == "JobSet" else {"n0": 3})
    else:
        assert not taken
    assert not simulate.notices


def test_an_exclusive_subgroup_is_named_as_not_simulated(simulate, written):
    annotations = {"leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology": "rack"}
    simulate(written(NODE, OF_THREE[4] | {"metadata": {"name": "x", "annotations": annotations}}))
    assert "subgroup-exclusive-topology is not simulated" in simulate.notices


def test_a_topology_object_tells_racks_of_one_name_apart(simulate, written):
    nodes = [NODE | node(block, 2, labels={"block": block, "rack": "1"}) for block in "ab"]
    metadata = {"name": "x", "annotations": {"wakeline.dev/required-topology": "rack"}}
    job = OF_THREE[1] | {"metadata": metadata}
    levels = {"levels": [{"nodeLabel": "block"}, {"nodeLabel": "rack"}]}
    assert placed(simulate(written(*nodes, job))) == 3
    topology = thing("kueue.x-k8s.io/v1beta1", "Topology", levels)
    assert placed(simulate(written(*nodes, job, topology))) == 0


def test_convert_names_what_kueue_no_longer_does(convert, written):
    template = TEMPLATE | {
        "metadata": {"annotations": {"kueue.x-k8s.io/podset-required-topology": "rack"}}
    }
    workers = [{"groupName": "g", "numOfHosts": 2, "template": template}]
    spec = {"suspend": True, "headGroupSpec": {"template": TEMPLATE}, "workerGroupSpecs": workers}
    metadata = {"name": "x", "labels": {"kueue.x-k8s.io/queue-name": "q"}}
    convert(written(thing("ray.io/v1", "RayCluster", spec, metadata=metadata)))
    assert "Nothing resumes it" in convert.notices
    assert "workerGroupSpecs[0]: each replica now chooses" in convert.notices


def test_a_worker_sets_topology_holds_for_its_pods(simulate, written):
    metadata = {"name": "x", "annotations": {"wakeline.dev/required-topology": "rack"}}
    spec = {"groups": [{"name": "g", "replicas": 1, "template": TEMPLATE}]}
    pods = simulate(
        written(NODE, thing("wakeline.dev/v1alpha1", "WorkerSet", spec, metadata=metadata))
    )
    assert (len(pods), placed(pods)) == (1, 0)


def test_the_limit_follows_memory_and_large_templates_count_for_more(
    simulate, written, monkeypatch, tmp_path
):
    monkeypatch.setattr(budget, "_CONTAINER_LIMIT", tmp_path / "memory.max")
    (tmp_path / "memory.max").write_text(f"{2 << 30}\n")
    template = TEMPLATE | {"metadata": {"annotations": {"note": "x" * 5000}}}
    large = thing("apps/v1", "Deployment", {"replicas": 10_000, "template": template})
    with pytest.raises(InputError, match="a large template counts for several"):
        simulate(written(large))
    many = {"pytorchReplicaSpecs": {"Worker": THREE | {"replicas": 50_001}}}
    with pytest.raises(InputError, match=r"more than 50,000 pods .* for each GiB"):
        simulate(written(thing("kubeflow.org/v1", "PyTorchJob", many)))


def test_a_train_jobs_own_annotation_unmakes_its_gang(simulate, written):
    metadata = {"name": "x", "annotations": {"wakeline.dev/gang": "false"}}
    job = thing(TRAINER, "TrainJob", {"runtimeRef": {"name": "x"}}, metadata=metadata)
    pods = simulate(written(NODE, runtime({"numNodes": 3}, ("node", "trainer")), job))
    assert (len(pods), placed(pods)) == (3, 2)
