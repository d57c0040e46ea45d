"""The controller and its commands on a real API server, with the services as processes."""

import pytest
import yaml

from support import services
from support.control_plane import ApiError
from support.objects import pod
from support.programs import shared_path, until
from support.real_workers import (
    PODS,
    SETS,
    install_crds,
    kubectl,
    pods_of,
    running,
    start_pods,
    until_condition,
    warnings_of,
)
from support.workers import group, phase_of, worker_set

pytestmark = pytest.mark.real
ADMISSION = "admissionregistration.k8s.io/v1"
REFUSED = {
    "greater than or equal to 0": worker_set(group(replicas=-1)),
    "minReplicas in body": worker_set(group(minReplicas=-1)),
    "hostsPerReplica in body": worker_set(group(hostsPerReplica=0)),
    "must not be above maxReplicas": worker_set(group(minReplicas=3, maxReplicas=2)),
    "Duplicate value": worker_set(group("a"), group("a")),
    "at most 20000 pods": worker_set(group(replicas=10_001, hostsPerReplica=2)),
    "either query or cpuUtilization": worker_set(group(autoscale={})),
    "go together": worker_set(group(autoscale={"query": "up"})),
    "greater than 0": worker_set(group(autoscale={"query": "up", "targetPerReplica": 0})),
    "name in body should match": worker_set(group("GPU")),
    "also a Service's": worker_set(name="9.lives"),
}


def wakeline(plane, *arguments):
    return services.run(*arguments, "--kubeconfig", plane.kubeconfig)


def finish_terminating(plane, name, count):
    def terminating():
        found = [each["metadata"] for each in pods_of(plane, name)]
        names = [each["name"] for each in found if "deletionTimestamp" in each]
        return len(names) == count and names

    for each in until(f"{count} terminating pods", terminating):
        plane.delete(f"{PODS}/{each}")


def forbid_deletes_of_guarded_pods(plane):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"resources": ["pods"]}]},
        "validations": [
            {"expression": "!('guarded' in oldObject.metadata.labels)", "message": "it is guarded"}
        ],
    }
    binding = {"policyName": "guard", "validationActions": ["Deny"]}
    for kind, spec in (("Policy", policy), ("PolicyBinding", binding)):
        typed = {"apiVersion": ADMISSION, "kind": f"ValidatingAdmission{kind}"}
        plane.create(typed | {"metadata": {"name": "guard"}, "spec": spec})


def guard(plane, name):
    plane.patch(f"{PODS}/{name}", {"metadata": {"labels": {"guarded": "yes"}}})

    def in_force():
        try:
            plane.request("DELETE", f"{PODS}/{name}", {"dryRun": ["All"]})
        except ApiError as error:
            return "it is guarded" in str(error)

    until("the policy to be in force", in_force)


def test_the_api_server_refuses_bad_specs(real_cluster):
    printed = services.run("crds").stdout
    assert kubectl(real_cluster, "apply", "-f", "-", stdin=printed).returncode == 0
    install_crds(real_cluster)
    for words, manifest in REFUSED.items():
        with pytest.raises(ApiError, match=words):
            real_cluster.create(manifest)


def test_scale_suspend_and_resume(real_cluster, tmp_path):
    plane = real_cluster
    forbid_deletes_of_guarded_pods(plane)
    with running(plane, tmp_path) as started:
        plane.create(worker_set(group("head", 1), group("gpu", 10, minReplicas=2)))
        first = start_pods(plane, "train", 11)
        waited = kubectl(plane, "wait", "--for=condition=Ready", "workerset/train")
        assert waited.returncode == 0, waited.stderr
        headings, row = map(str.split, kubectl(plane, "get", "workersets").stdout.splitlines())
        assert headings == ["NAME", "QUEUE", "DESIRED", "CURRENT", "READY", "STATUS", "AGE"]
        assert row[:5] == ["train", "11", "11", "11", "Ready"]
        assert plane.get("/api/v1/namespaces/default/services/train")["spec"]["clusterIP"] == "None"

        nine = [group("head", 1), group("gpu", 9, minReplicas=2)]
        plane.patch(f"{SETS}/train", {"spec": {"groups": nine}})
        finish_terminating(plane, "train", 1)
        until_condition(plane, "train", "Ready", "Ready")

        guard(plane, guarded := min(first))
        asked = wakeline(plane, "suspend", "workerset/train", "--group", "gpu")
        assert asked.stdout == "group gpu of workerset/train asked to suspend\n"
        finish_terminating(plane, "train", 8)
        until_condition(plane, "train", "Suspending", "DeleteFailed", "gpu")
        [(_, message)] = warnings_of(plane, "train")
        assert guarded in message and "it is guarded" in message
        late = wakeline(plane, "suspend", "workerset/train", "--group=gpu", "--wait", "--timeout=0")
        assert (late.returncode, guarded in late.stderr) == (1, True)

        started["controller"].kill()
        assert wakeline(plane, "resume", "workerset/train", "--group", "gpu").returncode == 0
        started["controller"].start()
        until_condition(plane, "train", "Suspending", "DeleteFailed", "gpu")
        assert len(pods_of(plane, "train")) == 2
        plane.patch(f"{PODS}/{guarded}", {"metadata": {"labels": {"guarded": None}}})
        finish_terminating(plane, "train", 1)
        second = start_pods(plane, "train", 10)
        assert [name for name, _ in first.items() & second.items()] == [max(first)]
        ready = wakeline(plane, "resume", "workerset/train", "--wait")
        assert ready.stdout == "workerset/train resumed and ready\n"

        for arguments, status, words in (
            (["workerset/nope"], 1, "no WorkerSet 'nope'"),
            (["pod/train"], 2, "workerset/NAME"),
            (["workerset/train", "--group", "x"], 2, "Its groups: head, gpu"),
        ):
            refused = wakeline(plane, "suspend", *arguments)
            assert (refused.returncode, words in refused.stderr) == (status, True), refused.stderr


def test_refused_pods_show_and_suspension_can_be_awaited(real_cluster, tmp_path):
    plane = real_cluster
    quotas = "/api/v1/namespaces/default/resourcequotas"
    with running(plane, tmp_path, roles=("controller", "shim")):
        invalid = group()
        invalid["template"]["spec"]["containers"][0]["name"] = "Not A Name"
        plane.create(worker_set(invalid, name="invalid"))
        assert "Not A Name" in until_condition(plane, "invalid", "Ready", "CreateFailed")["message"]

        # The API server stores this number, and the client cannot encode it.
        huge = group()
        huge["template"]["spec"]["terminationGracePeriodSeconds"] = 1e20
        plane.create(worker_set(huge, name="huge"))
        assert "64-bit" in until_condition(plane, "huge", "Ready", "CreateFailed")["message"]

        hard = {"hard": {"pods": "2"}}
        plane.request("POST", quotas, {"metadata": {"name": "small"}, "spec": hard})
        plane.patch(f"{quotas}/small/status", {"status": hard | {"used": {"pods": "0"}}})
        plane.create(worker_set(group("gpu", 20)))
        until("the quota to fill", lambda: len(pods_of(plane, "train")) >= 2)
        until("a warning", lambda: "exceeded quota" in str(warnings_of(plane, "train")))
        until_condition(plane, "train", "Ready", "CreateFailed")

        done = wakeline(plane, "suspend", "workerset/train", "--wait")
        assert done.stdout == "workerset/train suspended\n", done.stderr
        assert (phase_of(plane.get(f"{SETS}/train")), pods_of(plane, "train")) == ("Suspended", [])


def test_the_kuberay_samples_convert_apply_and_get_their_pods(real_cluster, tmp_path):
    converted = services.run("convert", shared_path("data", "manifests", "kuberay"))
    assert converted.returncode == 0, converted.stderr
    with running(real_cluster, tmp_path, roles=("controller", "shim")):
        applied = kubectl(real_cluster, "apply", "-f", "-", stdin=converted.stdout)
        assert (applied.returncode, applied.stderr) == (0, "")
        kinds = [each["kind"] for each in yaml.safe_load_all(converted.stdout)]
        assert kinds.count("WorkerSet") == kinds.count("Service") == 5
        tokens = "/api/v1/namespaces/default/secrets?labelSelector=wakeline.dev/workerset"
        until("a token for each set", lambda: len(real_cluster.items(tokens)) == 5)
        until("a pod for each head and host", lambda: len(real_cluster.pods()) == 12)


def test_pods_that_kuberay_makes_start_as_a_gang(real_cluster, tmp_path):
    """The labels and annotations are those of docs/migrating.md, on pods that a RayCluster owns."""
    owner = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "name": "ray", "controller": True}

    def ray_pod(name):
        marks = {"wakeline.dev/gang": "ray", "ray.io/cluster": "ray"}
        made = pod(name, labels=marks, annotations={"wakeline.dev/gang-size": "3"})
        made["metadata"]["ownerReferences"] = [owner | {"uid": "the-ray-cluster"}]
        return made

    def waiting():
        return sum("conditions" in each["status"] for each in real_cluster.pods().values())

    with running(real_cluster, tmp_path) as started:
        real_cluster.create_all([ray_pod("ray-head"), ray_pod("ray-worker-a")])
        until("both to wait", lambda: waiting() == 2)
        assert real_cluster.placements() == {}
        real_cluster.create(ray_pod("ray-worker-b"))
        until("the gang to start", lambda: len(real_cluster.placements()) == 3)
        real_cluster.create(ray_pod("ray-worker-c"))
        until("a later worker to start alone", lambda: len(real_cluster.placements()) == 4)
        assert started.run("events").stdout.count("was declared, from its RayCluster") == 1
