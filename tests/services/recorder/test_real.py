"""`record`, `why`, `audit` and `verify` on a cluster that the real kube-scheduler runs."""

import json

import pytest
import yaml

from support.chart import ROOT
from support.objects import container, node, pod
from support.programs import free_port, until
from support.real_workers import install_crds
from support.services import Services, run

pytestmark = pytest.mark.real
SECRET = "hunter2"
FLEETS = "/apis/example.test/v1/namespaces/default/fleets"
OURS = "/apis/wakeline.dev/v1alpha1/namespaces/default"
READY = {"type": "Ready", "status": "True", "reason": "Ready", "message": ""}
READY["lastTransitionTime"] = "2026-01-01T00:00:00Z"
ANYTHING = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
FLEET_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "fleets.example.test"},
    "spec": {
        "group": "example.test",
        "scope": "Namespaced",
        "names": {"plural": "fleets", "kind": "Fleet"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": ANYTHING}],
    },
}


def fleet(name, *, suspend=False, status=None, **metadata):
    template = {"spec": {"containers": [container(env=[{"name": "A", "value": SECRET}])]}}
    group = {"groupName": "gpu", "replicas": 2, "suspend": suspend, "template": template}
    return {
        "apiVersion": "example.test/v1",
        "kind": "Fleet",
        "metadata": {"name": name, "namespace": "default", **metadata},
        "spec": {"workerGroupSpecs": [group], "password": SECRET},
        "status": status or {},
    }


def owned(name, owner, uid=None):
    manifest = pod(name, "1m", labels={"example.test/group": "gpu"}, nodeName="n")
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    reference |= {"name": owner["metadata"]["name"], "uid": uid or owner["metadata"]["uid"]}
    manifest["metadata"]["ownerReferences"] = [reference]
    return manifest


def account(plane, rules):
    kind = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "recorder"}}
    plane.create(kind | {"kind": "ClusterRole", "rules": rules})
    binding = {"roleRef": {"kind": "ClusterRole", "name": "recorder"}}
    binding["subjects"] = [{"kind": "ServiceAccount", "name": "recorder", "namespace": "default"}]
    plane.create(kind | {"kind": "ClusterRoleBinding", **binding})
    return plane.write_kubeconfig("recorder", {"token": plane.service_account_token("recorder")})


@pytest.fixture
def services(tmp_path, real_cluster):
    real_cluster.install_crds([FLEET_CRD])
    real_cluster.create(node("n"))
    with Services(tmp_path, tmp_path / "log.db", real_cluster.kubeconfig) as services:
        yield services


def test_it_explains_a_pod_that_kube_scheduler_left_waiting(services, real_cluster, tmp_path):
    manifests = yaml.safe_load_all((ROOT / "deploy/manifests/recorder.yaml").read_text())
    [rules] = [each["rules"] for each in manifests if each["kind"] == "ClusterRole"]
    rules.append(
        {"apiGroups": ["example.test"], "resources": ["fleets"], "verbs": ["list", "watch"]}
    )
    kubeconfig = account(real_cluster, rules)
    recorder = services.start("record", "--watch", "fleets.example.test", kubeconfig=kubeconfig)
    real_cluster.run_scheduler()
    until("a sync", lambda: "in sync" in services.run("status").stdout)
    real_cluster.create(fleet("f", finalizers=["example.test/keep"]))
    containers = [container(3, command=[SECRET], env=[{"name": "A", "value": SECRET}])]
    real_cluster.create(pod("hog", scheduler="default-scheduler", containers=containers))
    until("the first pod to be bound", real_cluster.placements)
    real_cluster.create(pod("late", 2, scheduler="default-scheduler"))
    until("its event", lambda: "FailedScheduling" in services.run("history", "pod/late").stdout)

    answer = services.ask("why", "pod/late")
    sentences = [each for part in ("chain", "findings", "remedies") for each in answer[part]]
    assert any("Insufficient cpu" in s["text"] and s["source"] == "logged" for s in sentences)
    assert any("hog" in s["text"] and s["source"] == "derived" for s in sentences)
    told = services.run("history", "fleet/f").stdout
    assert "spec.workerGroupSpecs[gpu].replicas=2" in told
    assert "finalizer example.test/keep" in told
    assert recorder.terminate() == 0
    assert "warning" not in recorder.output()
    assert SECRET.encode() not in (tmp_path / "log.db").read_bytes()
    verified = run("verify", "--data-dir", services.data_dir("record"), "-o", "json")
    assert (verified.returncode, json.loads(verified.stdout)["snapshots"]) == (0, 1)
    for command in ("shim", "up"):
        refused = services.start(command, "--listen", f"127.0.0.1:{free_port()}")
        assert refused.process.wait(120) == 2
        assert "This log belongs to a recorder" in refused.output()
    assert "scheduler " not in services.run("events", "--type", "term.claimed").stdout


def test_rights_to_nodes_and_pods_are_enough_and_an_unknown_kind_is_refused(services, real_cluster):
    rules = [{"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["list", "watch"]}]
    kubeconfig = account(real_cluster, rules)
    recorder = services.start("record", kubeconfig=kubeconfig)
    until("a sync", lambda: "in sync" in services.run("status").stdout)
    assert "No events are recorded" in recorder.output()
    [notice] = until(
        "a notice",
        lambda: services.run("events", "--type", "info.coverage_changed").stdout.splitlines(),
    )
    assert "without cronjobs, daemonsets, deployments, events, jobs" in notice
    refused = services.run("record", "--kubeconfig", kubeconfig, "--watch", "flets.example.test")
    assert refused.returncode == 2
    assert "serves no flets.example.test" in refused.stderr


def audit(services, *flags):
    flags = ("--stuck-after=0s", "--recheck-after=0s", "-o", "json", *flags)
    result = services.run("audit", "--kubeconfig", services.kubeconfig, *flags)
    findings = json.loads(result.stdout or "{}").get("findings")
    assert result.returncode == bool(findings), result.stderr
    return {(each["check"], each["thing"]["name"]) for each in findings}


def no_drift(findings):
    return all(check != "drift" for check, _ in findings) and findings


def test_audit_finds_each_kind_of_trouble_and_nothing_else(services, real_cluster):
    plane = real_cluster
    plane.create(owned("fine", plane.create(fleet("good", status={"conditions": [READY]}))))
    plane.set_phase("fine")
    recorder = services.start("record", "--watch", "fleet.example.test")
    until("a sync", lambda: "in sync" in services.run("status").stdout)
    assert audit(services) == set()

    plane.create(pod("too-big", 5, nodeName="n"))
    plane.create(pod("stray", nodeName="gone"))
    plane.create(fleet("stuck", finalizers=["example.test/keep"]))
    plane.delete(f"{FLEETS}/stuck")
    plane.create(owned("left-over", plane.create(fleet("paused", suspend=True))))
    plane.create(owned("stale", plane.create(fleet("again")), uid="an-earlier-uid"))
    plane.create(fleet("hollow", status={"conditions": [READY]}))
    expected = {
        ("overbooked", "n"),
        ("orphan", "stray"),
        ("stuck_finalizer", "stuck"),
        ("half_suspended", "paused"),
        ("replaced_owner", "stale"),
        ("false_ready", "hollow"),
    }
    assert until("the log", lambda: no_drift(audit(services))) == expected
    recorder.terminate()
    plane.create(pod("unseen"))
    plane.patch("/api/v1/nodes/n", {"spec": {"unschedulable": True}})
    assert audit(services, "--recheck-after=0.1s") - expected == {
        ("drift", "unseen"),
        ("drift", "n"),
    }


def test_audit_sees_through_the_status_that_a_dead_controller_left(services, real_cluster):
    plane = real_cluster
    install_crds(plane)
    ours = {
        "apiVersion": "wakeline.dev/v1alpha1",
        "metadata": {"name": "x", "namespace": "default"},
    }
    group = {"name": "g", "replicas": 1, "template": {"spec": {"containers": [container()]}}}
    plane.create(ours | {"kind": "WorkerSet", "spec": {"groups": [group]}})
    plane.create(ours | {"kind": "Model", "spec": {"storageUri": "/models/x"}})
    services.start_all()
    until("the worker", plane.placements)
    until("a clean audit", lambda: audit(services) == set())
    services["controller"].terminate()
    plane.patch(f"{OURS}/models/x/status", {"status": {"conditions": [READY]}})
    suspending = READY | {"type": "Suspending"}
    plane.patch(f"{OURS}/workersets/x/status", {"status": {"conditions": [READY, suspending]}})
    result = services.run("audit", "--kubeconfig", plane.kubeconfig, "--recheck-after=0s")
    assert [" ".join(line.split()[:3]) for line in result.stdout.splitlines()[1:]] == [
        "false_ready model default/x",
        "false_ready workerset default/x",
        "half_suspended workerset default/x",
    ]


def test_it_names_whom_kube_scheduler_preempted_a_pod_for(services, real_cluster):
    plane = real_cluster
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 10}
    plane.create(urgent | {"metadata": {"name": "urgent"}})
    services.start("record", "--watch", "deployments")
    plane.run_scheduler()
    until("a sync", lambda: "in sync" in services.run("status").stdout)
    plane.create(pod("low", 3, scheduler="default-scheduler", nodeName="n"))
    # kube-scheduler takes in bound and waiting pods apart, so it could see the node as empty.
    until("the first pod", lambda: "default/low" in services.run("events").stdout)
    plane.create(pod("high", 3, scheduler="default-scheduler", priorityClassName="urgent"))
    until("its event", lambda: "Preempted:" in services.run("history", "pod/low").stdout)
    until("its end", lambda: services.ask("why", "pod/low")["verdict"] in ("terminating", "gone"))
    answer = services.ask("why", "pod/low")
    assert 'default-scheduler said "Preempted by' in answer["summary"]
    assert "pod default/high" in answer["findings"][0]["text"]
