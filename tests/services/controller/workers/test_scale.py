"""The scale subresource: which group it counts, and kubectl and an autoscaler on a real server."""

import asyncio
import json

import pytest

from support.control_plane import ApiError
from support.programs import until
from support.real_workers import SETS, install_crds, kubectl, pods_of, running, start_pods
from support.workers import group, in_simulation, worker_set
from wakeline.services.common.kube.interface import WORKER_SETS
from wakeline.services.common.kube.reading.worker_sets import read_worker_set

HEAD = group("head", 1, minReplicas=1, maxReplicas=1)
AUTOSCALED = group("auto", autoscale={"cpuUtilization": 50})
# The groups, `scaledGroup`, and the group that is scaled, or None if that is refused.
CHOICES = [
    ([group("a")], None, "a"),
    ([HEAD, group("a", maxReplicas=9), AUTOSCALED], None, "a"),
    ([group("a"), group("b")], "b", "b"),
    ([HEAD], "head", "head"),
    ([group("a"), group("b")], None, None),
    ([HEAD], None, None),
    ([AUTOSCALED], None, None),
    ([group("a"), AUTOSCALED], "auto", None),
    ([group("a")], "gone", None),
]


def chosen(groups, named, **spec):
    return worker_set(*groups, **({"scaledGroup": named} if named else {}), **spec)


@pytest.mark.parametrize(("groups", "named", "scaled"), CHOICES)
def test_replicas_counts_one_group(groups, named, scaled):
    manifest = chosen(groups, named, replicas=7)
    manifest["metadata"]["uid"] = "u"
    if scaled is None:
        with pytest.raises(ValueError, match=r"Name that group in spec\.scaledGroup"):
            read_worker_set(json.dumps(manifest).encode())
    else:
        found = read_worker_set(json.dumps(manifest).encode()).fact.groups
        assert [each.name for each in found if each.replicas == 7] == [scaled]


@in_simulation
async def test_it_keeps_to_the_bounds_and_gives_the_count_back(stage):
    await stage.run_set(HEAD, group("gpu", 2, minReplicas=1, maxReplicas=4))
    assert "scale" not in stage.found["status"]
    for asked, got in ((9, 4), (0, 1)):
        stage.edit(replicas=asked)
        await stage.settle()
        assert (len(stage.pods()), stage.found["status"]["scale"]["replicas"]) == (1 + got, got)
    stage.api.patch(WORKER_SETS, "default", "train", {"spec": {"replicas": None}})
    await stage.settle()
    assert sorted(stage.pods()) == ["gpu-0", "gpu-1", "head-0"]
    writes = []
    stage.intercept("patch", WORKER_SETS, lambda name, land: writes.append(name) or land())
    stage.restart("controller")
    await asyncio.sleep(60)
    assert "scale" not in stage.found["status"] and writes == []


@pytest.mark.real
def test_the_api_server_refuses_the_same_choices(real_cluster):
    install_crds(real_cluster)

    def scale(name, groups, named):
        real_cluster.create(chosen(groups, named, name=name))
        return real_cluster.patch(f"{SETS}/{name}/scale", {"spec": {"replicas": 7}})

    for index, (groups, named, scaled) in enumerate(CHOICES):
        if scaled:
            assert scale(f"s{index}", groups, named)["spec"]["replicas"] == 7
        else:
            with pytest.raises(ApiError, match="scaledGroup"):
                scale(f"s{index}", groups, named)


def serve_pod_metrics(plane):
    """A custom resource at the metrics API's address stands in for metrics-server."""
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1beta1", "served": True, "storage": True}
    approval = {"api-approved.kubernetes.io": "unapproved, for a test"}
    definition = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "pods.metrics.k8s.io", "annotations": approval},
        "spec": {
            "group": "metrics.k8s.io",
            "scope": "Namespaced",
            "names": {"kind": "PodMetrics", "plural": "pods"},
            "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
        },
    }
    plane.install_crds([definition])


def report_memory(plane, pod, amount):
    body = {
        "apiVersion": "metrics.k8s.io/v1beta1",
        "kind": "PodMetrics",
        "metadata": {key: pod["metadata"][key] for key in ("name", "labels")},
        "containers": [{"name": "main", "usage": {"memory": amount}}],
    }
    plane.request("POST", "/apis/metrics.k8s.io/v1beta1/namespaces/default/pods", body)


@pytest.mark.real
def test_kubectl_and_a_horizontal_pod_autoscaler_scale_whole_replicas(real_cluster, tmp_path):
    plane = real_cluster
    serve_pod_metrics(plane)
    install_crds(plane)
    often = ["--horizontal-pod-autoscaler-sync-period=1s"]
    plane.run_controller_manager("horizontal-pod-autoscaler-controller", flags=often)
    try:
        with running(plane, tmp_path):
            plane.create(worker_set(HEAD, group("gpu", 1, hostsPerReplica=2)))
            first = start_pods(plane, "train", 3)
            groups = plane.get(f"{SETS}/train")["spec"]["groups"]
            scaled = kubectl(plane, "scale", "workerset/train", "--replicas=2")
            assert scaled.returncode == 0, scaled.stderr
            start_pods(plane, "train", 5)
            until("its count", lambda: plane.get(f"{SETS}/train/scale")["status"]["replicas"] == 2)

            for pod in pods_of(plane, "train"):
                report_memory(plane, pod, "150Mi")
            target = {"type": "AverageValue", "averageValue": "100Mi"}
            spec = {
                "scaleTargetRef": WORKER_SETS.typed({"name": "train"}),
                "maxReplicas": 10,
                "metrics": [{"type": "Resource", "resource": {"name": "memory", "target": target}}],
            }
            typed = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler"}
            plane.create(typed | {"metadata": {"name": "train"}, "spec": spec})
            # Two replicas at one and a half times the target. Counting pods would ask for more.
            assert start_pods(plane, "train", 7).items() > first.items()
            spec = plane.get(f"{SETS}/train")["spec"]
            assert (spec["replicas"], spec["groups"]) == (3, groups)
    finally:
        plane.delete("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/pods.metrics.k8s.io")
