"""Incidents staged with the real API server and controller manager, under either scheduler.

The test plays the kubelets. One `why`, of what the incident says to ask, must give its cause.
"""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from support.control_plane import ApiError
from support.objects import container, node
from support.programs import until
from support.services import Services
from wakeline import WakelineError, connect
from wakeline.events.base import Thing
from wakeline.projections.troubles.pods import LONG_WAIT_MS
from wakeline.services.common.query.names import command_line_name
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.simulation.demo.kubernetes import condition, exited, pod_status, waiting

pytestmark = pytest.mark.real
CONTROLLERS = (
    *("deployment", "replicaset", "statefulset", "job", "disruption", "resourcequota"),
    # It finds a node's pods by an index that another controller must add.
    *("taint-eviction-controller", "daemonset"),
)
UNREACHABLE = "node.kubernetes.io/unreachable"
EVICTED = "2 pods of deployment default/ledger were evicted, and ran again on spare"
# Each kind, with its cause's name and what both its summary and `why` must say.
EXPECTED = [
    ("node_failure", "doomed", ["doomed", "NotReady"]),
    ("crash_loop", "crasher", ["CrashLoopBackOff", "exit code 3"]),
    ("out_of_memory", "hog", ["OOMKilled"]),
    ("image_pull", "typo", ["shop/typo:1"]),
    ("job_failed", "report", ["BackoffLimitExceeded", "exit code 2"]),
    ("preemption", "urgent", ["filler"]),
    ("quota", "compute", ["find/compute", "requests.cpu"]),
    ("drain_blocked", "db", ["poddisruptionbudget default/db"]),
]


class Cluster:
    def __init__(self, plane, scheduler):
        self.plane, self.scheduler = plane, scheduler

    def add(self, kind, name, pool, replicas=1, namespace="default", cpu="100m", **pod):
        main = container(cpu) | {"image": f"shop/{name}:1"}
        pod |= {"schedulerName": self.scheduler, "nodeSelector": {"pool": pool}}
        pod["tolerations"] = [{"key": UNREACHABLE, "effect": "NoExecute", "tolerationSeconds": 1}]
        template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [main], **pod}}
        spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}}
        if kind == "Job":
            spec, template["spec"]["restartPolicy"] = {"backoffLimit": 0}, "Never"
        version = "batch/v1" if kind == "Job" else "apps/v1"
        self.create(version, kind, name, namespace, spec=spec | {"template": template})

    def create(self, version, kind, name, namespace=None, **body):
        metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
        self.plane.create({"apiVersion": version, "kind": kind, "metadata": metadata, **body})

    def play_kubelets(self):
        for pod in self.plane.items("/api/v1/pods"):
            meta, now = pod["metadata"], timestamp()
            path = f"/api/v1/namespaces/{meta['namespace']}/pods/{meta['name']}"
            on = pod["spec"].get("nodeName")
            # It may have been deleted meanwhile.
            with suppress(ApiError):
                if "deletionTimestamp" in meta:
                    if on != "doomed":
                        self.write(path, pod_status(pod, "Failed", exited("Error", 143, now), now))
                        self.plane.delete(path)
                elif on and "containerStatuses" not in pod["status"]:
                    self.write(path, status_of(pod, now))

    def write(self, path, body):
        self.plane.request(
            "PATCH", f"{path}/status", body, "application/strategic-merge-patch+json"
        )

    def wait(self, what, holds):
        until(what, lambda: self.play_kubelets() or holds())

    def ready(self, name, count, updated=None):
        def is_ready():
            status = self.plane.get(f"/apis/apps/v1/namespaces/default/deployments/{name}")[
                "status"
            ]
            done = status.get("observedGeneration") == updated or not updated
            keys = ("replicas", "readyReplicas", "updatedReplicas")
            return done and all(status.get(key) == count for key in keys)

        self.wait(f"{count} ready pods of {name}", is_ready)


def timestamp():
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


def status_of(pod, now):
    app = pod["metadata"]["labels"]["app"]
    if app in ("crasher", "hog"):
        last = exited("Error", 3, now) if app == "crasher" else exited("OOMKilled", 137, now)
        looping = waiting("CrashLoopBackOff")
        return pod_status(pod, "Running", looping, now, lastState=last, restartCount=4)
    if app == "typo":
        return pod_status(pod, "Pending", waiting("ErrImagePull", "shop/typo:1: not found"), now)
    if app == "report":
        return pod_status(pod, "Failed", exited("Error", 2, now), now)
    return pod_status(pod, "Running", {"running": {"startedAt": now}}, now)


def incidents_in(services):
    async def ask():
        async with connect(services.log) as reader:
            return await reader.incidents()

    with suppress(WakelineError):
        return asyncio.run(ask())
    return []


@pytest.mark.parametrize("scheduler", ["default-scheduler", "wakeline"])
def test_incidents_and_one_why_give_the_true_cause(tmp_path, real_cluster, scheduler, monkeypatch):
    plane, cluster = real_cluster, Cluster(real_cluster, scheduler)
    with Services(tmp_path, tmp_path / "log.db", plane.kubeconfig) as services:
        plane.run_controller_manager(*CONTROLLERS)
        if scheduler == "wakeline":
            services.start_all()
        else:
            services.start("record")
            plane.run_scheduler()
        stage_a_quiet_evening(cluster)
        until("the workloads to be logged", lambda: "info.coverage" in logged(services))
        do_everyday_work(cluster)
        stage_the_incidents(cluster)

        def all_are_known():
            services.check_running()
            told = " ".join(f"{each.kind} {each.summary}" for each in incidents_in(services))
            wanted = [word for kind, _, words in EXPECTED for word in (kind, *words)]
            return all(word in told for word in [*wanted, EVICTED, "find/queue", "find/search"])

        # If it times out, the assertions below say what is missing.
        with suppress(AssertionError):
            cluster.wait("every incident", all_are_known)
        found = services.ask("incidents")["incidents"]
        assert sorted(each["kind"] for each in found) == sorted(kind for kind, *_ in EXPECTED)
        by_kind = {each["kind"]: each for each in found}
        assert EVICTED in by_kind["node_failure"]["summary"]
        assert {"search", "queue"} <= {each["name"] for each in by_kind["quota"]["affected"]}
        for kind, cause, words in EXPECTED:
            incident = by_kind[kind]
            assert incident["cause"]["name"].startswith(cause), incident
            assert all(word in incident["summary"] for word in words), incident
            answer = why(services, Thing(**incident["ask"]))
            assert all(word in answer for word in words), answer

        # The observer dies and comes back, which adds an outage and repeats nothing.
        services["shim" if scheduler == "wakeline" else "record"].restart()
        until("the workloads to be listed again", lambda: logged(services).count("\n") > 1)
        again = [(each.kind, each.since) for each in incidents_in(services)]
        assert [kind for kind, _ in again].count("outage") == 1
        assert sorted(each for each in again if each[0] != "outage") == sorted(
            (each["kind"], each["since"]) for each in found
        )

        # Only the reader's clock is put forward, in place of waiting.
        monkeypatch.setattr(Clock, "now_ms", lambda _: time.time_ns() // 10**6 + LONG_WAIT_MS)
        [wait] = until(
            "the long wait", lambda: [e for e in incidents_in(services) if e.kind == "long_wait"]
        )
        assert wait.cause.name == "whale" and "Insufficient cpu" in wait.summary
        assert "Insufficient cpu" in why(services, wait.ask)


def why(services, thing):
    answer = services.run("why", *command_line_name(thing).split())
    assert answer.returncode == 0, answer.stderr
    return answer.stdout


def logged(services):
    return services.run("events", "--type", "info.coverage_changed").stdout


def stage_a_quiet_evening(cluster):
    plane = cluster.plane
    for name, pool in (
        ("doomed", "a"),
        ("web", "web"),
        ("db", "db"),
        ("full", "full"),
        ("old", "b"),
    ):
        plane.create(node(name, labels={"pool": pool}))
    cluster.create("v1", "Namespace", "find")
    cluster.create("v1", "ResourceQuota", "compute", "find", spec={"hard": {"requests.cpu": "50m"}})
    cluster.create("scheduling.k8s.io/v1", "PriorityClass", "high", value=1000)
    for name, pool in (("ledger", "a"), ("db", "db"), ("fine", "b")):
        cluster.add("Deployment", name, pool, 2)
    cluster.add("Deployment", "filler", "full", cpu="3")
    for name, least in (("db", 2), ("fine", 1)):
        spec = {"minAvailable": least, "selector": {"matchLabels": {"app": name}}}
        cluster.create("policy/v1", "PodDisruptionBudget", name, "default", spec=spec)
    for name, count in (("ledger", 2), ("db", 2), ("fine", 2), ("filler", 1)):
        cluster.ready(name, count)
    plane.create(node("spare", labels={"pool": "a"}))
    plane.create(node("new", labels={"pool": "b"}))


def do_everyday_work(cluster):
    """A drain that a budget slows down, a rollout and a scale-down."""
    plane, path = cluster.plane, "/apis/apps/v1/namespaces/default/deployments/fine"
    plane.patch("/api/v1/nodes/old", {"spec": {"unschedulable": True}})

    def drained():
        left = [name for name, on in plane.placements().items() if on == "old"]
        for name in left:
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
            with suppress(ApiError):
                plane.request("POST", f"/api/v1/namespaces/default/pods/{name}/eviction", eviction)
        return not left

    cluster.wait("the drain", drained)
    plane.delete("/api/v1/nodes/old")
    for change, count in (
        ({"template": {"metadata": {"labels": {"v": "2"}}}}, 2),
        ({"replicas": 1}, 1),
    ):
        cluster.ready("fine", count, plane.patch(path, {"spec": change})["metadata"]["generation"])


def stage_the_incidents(cluster):
    plane = cluster.plane
    for name in ("crasher", "hog", "typo"):
        cluster.add("Deployment", name, "web", 2)
    cluster.add("Job", "whale", "web", cpu="64")
    cluster.add("Job", "report", "web")
    cluster.add("Job", "urgent", "full", cpu="3", priorityClassName="high")
    cluster.add("Deployment", "search", "web", namespace="find")
    cluster.add("StatefulSet", "queue", "web", namespace="find")
    plane.patch("/api/v1/nodes/db", {"spec": {"unschedulable": True}})
    # As the node lifecycle controller would, which would also find every other node dead.
    lost = condition("Ready", "Unknown", "NodeStatusUnknown", timestamp())
    cluster.write("/api/v1/nodes/doomed", {"status": {"conditions": [lost]}})
    taints = [{"key": UNREACHABLE, "effect": effect} for effect in ("NoSchedule", "NoExecute")]
    plane.patch("/api/v1/nodes/doomed", {"spec": {"taints": taints}})
