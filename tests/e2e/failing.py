"""Work that fails on a real kubelet, and what Wakeline must say of each."""

import itertools
import json
from typing import NamedTuple

from e2e.cluster import PATIENCE_S, Failure, holds, until
from e2e.workloads import JOBS_NAMESPACE, Work

# No container's arguments have it whole, so it can reach the log only through their output.
SECRET = "hunter2"
_TELL = "echo hunter$((1+1)) | tee /dev/termination-log"
_LABEL = "wakeline-e2e/failing"
_PORT = 15000
# The shim's settings for NATS give way to a log in a file.
_RECORDER = (
    *("env", "-uWAKELINE_REPLICAS", "-uWAKELINE_NATS_USER", "-uWAKELINE_NATS_PASSWORD"),
    *("WAKELINE_LOG=/data/recorded.db", "WAKELINE_DATA_DIR=/data/recorded"),
)


class Expected(NamedTuple):
    """The kind of its incident, and words that the incident and `why` must both have."""

    name: str
    kind: str
    words: str


class FailingWork(Work):
    def start_registry(self):
        """On each node's loopback, a server that answers 404 for any image."""
        server = {
            "command": [
                "python",
                "-m",
                "http.server",
                str(_PORT),
                "-b",
                "127.0.0.1",
                "-d",
                "/none",
            ],
            "readinessProbe": {
                "tcpSocket": {"host": "127.0.0.1", "port": _PORT},
                "periodSeconds": 1,
            },
        }
        template = self._template("registry", "default-scheduler", server)
        template["spec"]["hostNetwork"] = True
        self._create("apps/v1", "DaemonSet", _selecting(template), template)
        self.cluster.kubectl(
            "rollout",
            "status",
            "daemonset/registry",
            "-n",
            JOBS_NAMESPACE,
            f"--timeout={PATIENCE_S}s",
        )

    def submit(self, scheduler):
        """One of each failure, named after its scheduler."""
        crashes = {"command": ["sh", "-c", f"{_TELL}; exit 3"]}
        # Workloads that lack the same image would be one incident.
        unpullable = {"image": f"127.0.0.1:{_PORT}/{scheduler}:1"}
        hog = {"command": ["python", "-c", "b'x' * (256 << 20)"]}
        hog["resources"] = {"limits": {"memory": "32Mi"}, "requests": {"cpu": "10m"}}
        for name, container in (("crash", crashes), ("pull", unpullable)):
            template = self._template(f"{name}-{scheduler}", scheduler, container)
            self._create("apps/v1", "Deployment", _selecting(template), template)
        for name, container in (("job", crashes), ("hog", hog)):
            template = self._template(f"{name}-{scheduler}", scheduler, container)
            template["spec"]["restartPolicy"] = "Never"
            self._create("batch/v1", "Job", {"backoffLimit": 0}, template)

    def expected(self, scheduler):
        found = [
            Expected(f"deployment/crash-{scheduler}", "crash_loop", "exit code 3"),
            Expected(f"deployment/pull-{scheduler}", "image_pull", "has no such image"),
            Expected(f"job/job-{scheduler}", "job_failed", "BackoffLimitExceeded"),
        ]
        hog = f"job/hog-{scheduler}"
        until(f"{hog} to end", lambda: any(holds(self.get(hog), c) for c in ("Failed", "Complete")))
        if holds(self.get(hog), "Failed"):
            return [*found, Expected(hog, "job_failed", "OOMKilled")]
        print(f"   {hog} outgrew its memory limit and was not killed, so no memory kill is shown")
        return found

    def remove(self):
        self.cluster.kubectl(
            "delete", "daemonsets,deployments,jobs", "-n", JOBS_NAMESPACE, "-l", _LABEL
        )

    def _template(self, name, scheduler, container):
        spec = self._pod(container) | {"schedulerName": scheduler}
        return {"metadata": {"labels": {_LABEL: name}}, "spec": spec}

    def _create(self, api_version, kind, spec, template):
        labels = template["metadata"]["labels"]
        metadata = {"name": labels[_LABEL], "namespace": JOBS_NAMESPACE, "labels": labels}
        spec |= {"template": template}
        self.cluster.create(
            {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
        )


def _selecting(template):
    return {"selector": {"matchLabels": template["metadata"]["labels"]}}


class Observer:
    """The shim's log, or that of a recorder which runs in the shim's pod before each look."""

    def __init__(self, release, *, recorder=False):
        pod = release.pods("shim")[0]["metadata"]
        self._exec = ("exec", "-n", pod["namespace"], pod["name"], "--", *_RECORDER * recorder)
        self._cluster, self._recorder = release.cluster, recorder

    def check(self, expected):
        # Longer each time, for a machine on which it is slow to start.
        seconds = itertools.count(4, 4)

        def incidents():
            if self._recorder:
                self._run("timeout", "--preserve-status", str(next(seconds)), "wakeline", "record")
            listed = self._ask("incidents")["incidents"]
            found = {(f"{i['cause']['kind']}/{i['cause']['name']}", i["kind"]): i for i in listed}
            wanted = [found.get((each.name, each.kind)) for each in expected]
            if not all(wanted):
                raise Failure(f"The incidents are only {[i['summary'] for i in listed]}")
            return wanted

        for each, incident in zip(expected, until("the incidents", incidents), strict=True):
            answer = self._ask("why", each.name)["summary"]
            print(f"   {incident['summary']}\n     why: {answer}")
            assert each.words in incident["summary"] and each.words in answer, each
        events = self._run("wakeline", "events", "-n", JOBS_NAMESPACE, "--output=json")
        assert "info.warning_observed" in events and SECRET not in events

    def _ask(self, *arguments):
        return json.loads(self._run("wakeline", *arguments, "-n", JOBS_NAMESPACE, "--output=json"))

    def _run(self, *command):
        return self._cluster.kubectl(*self._exec, *command)
