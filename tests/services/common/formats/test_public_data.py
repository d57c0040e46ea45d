"""Public workloads and dumps: each pod is placed, waits for a true reason, or is refused."""

import json

import pytest

from support.programs import shared_path
from wakeline.events.errors import InputError
from wakeline.services.common.formats.manifests.reading import read_manifests
from wakeline.services.common.formats.manifests.scene import Scene
from wakeline.services.common.kube.interface import PODS
from wakeline.services.simulation.what_if import schedule


def simulate(*paths):
    scene = Scene(lambda _: None)
    scene.apply(read_manifests(paths, lambda _: None))
    return scene, schedule(scene).state.cluster


def fate(path):
    """On three real nodes of 4 cores and 15.5Gi, which have no zone, GPU or storage class."""
    try:
        _, cluster = simulate(shared_path("data", "cluster-dumps", "sbctl", "nodes.json"), path)
    except InputError as refusal:
        return str(refusal)
    for name, node in cluster.nodes.items():
        room = node.fact.allocatable
        assert all(used <= room[resource] for resource, used in cluster.used_on(name).items())
    waits = sorted({pod.wait.message for pod in cluster.pods.values() if not pod.fact.node})
    placed = sum(bool(pod.fact.node) for pod in cluster.pods.values())
    return f"{placed} of {len(cluster.pods)}" + "".join(f"; {wait}" for wait in waits)


NO_ZONE = ["0 of 1", "topology spread"]
NO_SUCH_NODE = ["0 of 1", "node affinity/selector"]
TEMPLATE = ["line 20: Pod", "metadata.name: it is missing"]
# Any other file has one pod, which is placed.
EXPECTED = {
    "cpu-request-limit-2": ["0 of 1", "3 Insufficient cpu"],
    "daemonset": ["0 of 0"],
    "extended-resource-pod": ["0 of 1", "3 Insufficient example.com/dongle"],
    "indexed-job": ["3 of 3"],
    "memory-request-limit-3": ["0 of 1", "3 Insufficient memory"],
    "one-constraint": NO_ZONE,
    "one-constraint-with-nodeaffinity": NO_ZONE,
    "two-constraints": NO_ZONE,
    "pod-nginx": NO_SUCH_NODE,
    "pod-nginx-required-affinity": NO_SUCH_NODE,
    "pod-with-node-affinity": NO_SUCH_NODE,
    "pod-with-pod-affinity": ["0 of 1", "pod affinity"],
    "pod-with-scheduling-gates": ["0 of 1", "example.com/foo"],
    "pv-claim": ["0 of 0"],
    "pv-volume": ["0 of 0"],
    "pv-pod": ["0 of 1", "task-pv-claim does not exist"],
    "zookeeper": ["0 of 3", "datadir-zk-0 is not bound"],
    "predicates_pod-affinity-example": ["2 of 2"],
    "predicates_pod-anti-affinity-example": ["2 of 2"],
    "preemption_high-priority-job": ["10 of 10"],
    "preemption_low-priority-job": ["5 of 5"],
    "preemption_normal-priority-job-with-9999-priority-class": ["10 of 10"],
    # Eight pods of 2000M fit on each node.
    "sleep_batch-sleep-job": ["24 of 50", "3 Insufficient memory"],
    "spark_driver": TEMPLATE,
    "spark_executor": TEMPLATE,
    "volume_local-pv": ["0 of 0"],
    "volume_pod-local": ["0 of 1", "local-claim-1 does not exist"],
    "ray-cluster.complete": ["2 of 2"],
    "ray-cluster.tpu-v4-multihost": ["0 of 3", "gang", "Insufficient"],
    "ray-cluster.volcano-scheduler-queue": ["3 of 3"],
    "ray-cluster.yunikorn-scheduler": ["3 of 3"],
}


@pytest.mark.parametrize("folder", ["kubernetes-website", "yunikorn", "kuberay"])
def test_every_public_workload(folder):
    files = sorted(shared_path("data", "manifests", folder).glob("*.yaml"))
    assert files
    for file in files:
        start, *causes = EXPECTED.get(file.stem, ["1 of 1"])
        outcome = fate(file)
        assert start in outcome and all(cause in outcome for cause in causes), (file.name, outcome)
        assert causes or outcome == start, (file.name, outcome)


@pytest.mark.parametrize("files", ["kubernetes-website/pv-*.yaml", "yunikorn/volume_*.yaml"])
def test_a_pod_is_placed_once_its_volume_and_claim_are_given(files):
    paths = sorted(shared_path("data", "manifests").glob(files))
    _, cluster = simulate(shared_path("data", "cluster-dumps", "sbctl", "nodes.json"), *paths)
    assert [bool(pod.fact.node) for pod in cluster.pods.values()] == [True]


def test_pods_in_dumps_keep_their_nodes():
    folder = shared_path("data", "cluster-dumps")
    expected = {}
    for file in folder.glob("*/po*.json"):
        dump = json.loads(file.read_text())
        for pod in dump.get("items", [dump]):
            expected[pod["metadata"]["uid"]] = pod["spec"]["nodeName"]
    scene, cluster = simulate(folder)
    assert len(scene.objects[PODS]) == len(expected) > 40
    assert {uid: pod.fact.node for uid, pod in cluster.pods.items()} == expected
    assert len(cluster.nodes) == 4
