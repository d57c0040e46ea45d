"""A RayCluster becomes a WorkerSet whose commands really start Ray in the right way."""

import copy
import json
import os
import subprocess

import pytest
import yaml

from support import services
from support.objects import container, node
from support.programs import shared_path
from wakeline.events.errors import InputError
from wakeline.services.common.formats.convert.ray import convert_ray_cluster
from wakeline.services.common.formats.convert.writing import to_yaml


def ray_cluster(head=None, name="ray", **workers):
    limits = {"cpu": "1500m", "memory": "1Gi", "nvidia.com/gpu": 2, "google.com/tpu": "4"}
    # One object for both groups, as a YAML anchor gives.
    template = {"spec": {"containers": [container() | {"resources": {"limits": limits}}]}}
    return {
        "apiVersion": "ray.io/v1",
        "kind": "RayCluster",
        "metadata": {"name": name, "labels": {"yunikorn.apache.org/queue": "root.ml"}},
        "spec": {
            "headGroupSpec": {"template": template, **(head or {})},
            "workerGroupSpecs": [{"groupName": "GPU_a", "template": template, **workers}],
        },
    }


def calls_to_ray(group, folder):
    """Runs the container's command, with a `ray` that only prints its arguments."""
    ray = folder / "ray"
    ray.write_text("#!/bin/sh\nprintf '%s|' \"$@\"; echo\n")
    ray.chmod(0o755)
    first = group["template"]["spec"]["containers"][0]
    environment = {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}
    command = first["command"] + first["args"]
    ran = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    return [line.split("|")[:-1] for line in ran.stdout.splitlines()]


def test_the_head_starts_and_workers_wait_for_it_and_join(tmp_path):
    params = {"port": "7000", "num-cpus": "0", "include-dashboard": "false", "no-monitor": "true"}
    given = ray_cluster({"rayStartParams": params}, replicas=3, minReplicas=2, numOfHosts=2)
    untouched = copy.deepcopy(given)
    converted, notes, *_ = convert_ray_cluster(given)
    head, workers = converted["spec"]["groups"]
    assert (given, converted["spec"]["queue"]) == (untouched, "root.ml")
    assert [workers[key] for key in ("name", "replicas", "hostsPerReplica")] == ["gpu-a", 3, 2]
    assert any("gpu-a" in note for note in notes)
    [start] = calls_to_ray(head, tmp_path)
    assert start[:2] == ["start", "--head"]
    assert {"--port=7000", "--num-cpus=0", "--include-dashboard=false", "--no-monitor"} < set(start)
    assert calls_to_ray(workers, tmp_path) == [
        ["health-check", "--address", "head-0.ray:7000"],
        [
            *("start", "--address=head-0.ray:7000", "--block", "--memory=1073741824"),
            *("--metrics-export-port=8080", "--num-cpus=2", "--num-gpus=2"),
            '--resources={"TPU": 4}',
        ],
    ]


def test_a_containers_own_command_runs_first_or_instead(tmp_path):
    def workers_with(*command):
        template = {"spec": {"containers": [container(command=list(command))]}}
        return convert_ray_cluster(ray_cluster(template=template))[0]["spec"]["groups"][1]

    for ending in ("", "\n", ";", " # a comment"):
        calls = calls_to_ray(workers_with("ray", f"prepare{ending}"), tmp_path)
        assert [call[0] for call in calls] == ["prepare", "health-check", "start"]
    kept = workers_with("sh", "-c", "ray start --block")["template"]["spec"]["containers"][0]
    assert (kept["command"], kept.get("args")) == (["sh", "-c", "ray start --block"], None)


def test_what_is_lost_is_listed():
    given = ray_cluster({"serviceType": "NodePort", "enableIngress": True}, novelty=3, off=False)
    given["spec"]["enableInTreeAutoscaling"] = True
    lost = [note.split()[0] for note in convert_ray_cluster(given)[1] if "not carried" in note]
    assert lost == [
        "spec.enableInTreeAutoscaling",
        "spec.headGroupSpec.enableIngress",
        "spec.workerGroupSpecs[0].novelty",
    ]


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (ray_cluster(replicas=-1), "replicas"),
        (ray_cluster(minReplicas=3, maxReplicas=1), "above its maxReplicas"),
        (ray_cluster(groupName="Head"), "taken"),
        (ray_cluster(template={"spec": {"containers": []}}), "containers"),
        (ray_cluster(template={"spec": {"containers": [container("lots")]}}), "not a quantity"),
        (ray_cluster(name="1.ray"), "start it with a letter"),
        ({"metadata": {"name": "ray"}, "spec": {}}, "headGroupSpec"),
    ],
)
def test_bad_input_names_its_cause(manifest, words):
    with pytest.raises(InputError, match=words):
        convert_ray_cluster(manifest)


def test_text_that_looks_like_something_else_is_quoted():
    values = ["y", "N", "1e3", "0o17", "on", "10"]
    assert to_yaml([{"a": values}]).splitlines()[1:] == [f"- '{value}'" for value in values]


def test_the_command_keeps_core_objects_and_names_what_it_skips():
    others = [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "code"}},
        {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue", "metadata": {"name": "q"}},
    ]
    ran = services.run("convert", "-", stdin=to_yaml([ray_cluster(), *others]))
    assert [each["kind"] for each in yaml.safe_load_all(ran.stdout)] == [
        "WorkerSet",
        "Service",
        "ConfigMap",
    ]
    assert "Skipped Queue 'q'" in ran.stderr
    refused = services.run("convert", "-", stdin=to_yaml([others[0], ray_cluster(replicas=-1)]))
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "line 6: RayCluster 'ray'" in refused.stderr


def test_simulate_reads_a_ray_cluster(tmp_path):
    (tmp_path / "node.json").write_text(json.dumps(node("n0")))
    sample = shared_path("data", "manifests", "kuberay", "ray-cluster.complete.yaml")
    placed = services.ask("simulate", "-f", sample, "-f", tmp_path / "node.json")["pods"]
    assert [pod["node"] for pod in placed] == ["n0", "n0"]
