"""Real Ray, in a WorkerSet that the release's own `wakeline convert` makes from a RayCluster."""

import base64
import json
import time
from pathlib import Path

from e2e.cluster import Failure, holds, until
from e2e.release import NAME, NAMESPACE
from e2e.workloads import JOBS_NAMESPACE, Work

_TO_JSON = "import json, sys, yaml; print(json.dumps(yaml.safe_load(sys.stdin)))"
# Longer than a probe's first delay, and two of its periods.
_WATCH_S = 25
_TASK = """
import os, ray, sys
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On
ray.init(sys.argv[1])
where = ray.remote(lambda: os.environ["RAY_CLOUD_INSTANCE_ID"])
for node in ray.nodes():
    if node["Alive"] and "node:__internal_head__" not in node["Resources"]:
        call = where.options(scheduling_strategy=On(node["NodeID"], soft=False)).remote()
        print("ran in", ray.get(call, timeout=120))
"""
_ASK = """
import os, requests, sys
for headers in ({}, {"Authorization": "Bearer " + os.environ["RAY_AUTH_TOKEN"]}):
    print(requests.get(sys.argv[1], headers=headers, timeout=30).status_code)
"""


class RayCluster(Work):
    def __init__(self, release, file, image):
        super().__init__(release)
        self.manifest = json.loads(self._in_shim(Path(file).read_text(), "python", "-c", _TO_JSON))
        self.name, spec = self.manifest["metadata"]["name"], self.manifest["spec"]
        self.set = f"workerset/{self.name}"
        spec["rayVersion"] = "2.61.0"
        for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
            ray = group["template"]["spec"]["containers"][0]
            ray["image"] = image
            # A small node has room for few of a sample's pods.
            ray["resources"]["requests"]["cpu"] = "100m"
            # Ray would otherwise look up its route to a public address, to learn its own.
            group["rayStartParams"]["node-ip-address"] = "$(hostname -i)"

    def apply(self, manifest):
        converted = self._in_shim(json.dumps(manifest), "wakeline", "convert", "-")
        return self.cluster.kubectl("apply", "-n", JOBS_NAMESPACE, "-f", "-", stdin=converted)

    def as_ray_job(self, entrypoint):
        spec = {"rayClusterSpec": self.manifest["spec"], "entrypoint": entrypoint}
        return self.manifest | {"kind": "RayJob", "spec": spec}

    def pods(self, role):
        selector = f"ray.io/cluster={self.name},ray.io/node-type={role}"
        return self.cluster.items("pods", JOBS_NAMESPACE, selector)

    def token(self):
        return base64.b64decode(
            self.get(f"secret/{self.name}-token")["data"]["auth_token"]
        ).decode()

    def assert_tasks_run_on(self, count):
        """One on each worker, as soon as the set is ready."""
        self.wait_for(self.set, "Ready")
        workers = sorted(pod["metadata"]["name"] for pod in self.pods("worker"))
        lines = self._python("head", _TASK, f"head-0.{self.name}:6379").splitlines()
        ran = sorted(line.split()[-1] for line in lines if line.startswith("ran in "))
        assert ran == workers and len(ran) == count, (lines, workers)

    def assert_no_restart(self):
        for pod in self.workers(self.name):
            assert pod["status"]["containerStatuses"][0]["restartCount"] == 0, pod["status"]

    def assert_worker_stays_unready(self):
        def running():
            return [pod for pod in self.pods("worker") if pod["status"]["phase"] == "Running"]

        until("a worker to run", running)
        deadline = time.monotonic() + _WATCH_S
        while time.monotonic() < deadline:
            [worker] = running()
            assert not holds(worker, "Ready"), "A worker with no head is ready."
            time.sleep(1)

    def replace_head(self):
        """Returns once the worker has given the old head up, and is ready again."""
        head = self.pods("head")[0]["metadata"]["name"]
        self.cluster.kubectl("delete", "pod", head, "-n", JOBS_NAMESPACE)

        def rejoined():
            [ray] = self.pods("worker")[0]["status"]["containerStatuses"]
            return ray["restartCount"] and ray["ready"]

        until("the worker to join the new head", rejoined)

    def dashboard_answers(self):
        """The HTTP status at the head's Service, without the token and with it."""
        return self._python("worker", _ASK, f"http://{self.name}-head-svc:8265/api/jobs/").split()

    def output(self):
        selector = f"--selector=ray.io/cluster={self.name}"
        try:
            return self.cluster.kubectl(
                "logs", "-n", JOBS_NAMESPACE, selector, "--prefix", "--tail=40"
            )
        except Failure as failure:
            return str(failure)

    def _python(self, role, *arguments):
        pod = self.pods(role)[0]["metadata"]["name"]
        return self.cluster.kubectl(
            "exec", "-n", JOBS_NAMESPACE, pod, "--", "python", "-c", *arguments
        )

    def _in_shim(self, text, *command):
        target = ("-n", NAMESPACE, f"deployment/{NAME}-shim")
        return self.cluster.kubectl("exec", "-i", *target, "--", *command, stdin=text)
