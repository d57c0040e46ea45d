"""The work that the steps submit. It runs in Wakeline's own image, which the nodes have already."""

import itertools
import threading
from contextlib import contextmanager
from datetime import datetime

from e2e.cluster import Failure, condition, holds, uids, until

JOBS_NAMESPACE = "wakeline-e2e"
_GANGS_AT_ONCE = 4


class Work:
    """Jobs and WorkerSets that name the release's scheduler."""

    def __init__(self, release):
        self.cluster = release.cluster
        self._values = release.values()

    def create(self, api_version, kind, name, spec):
        metadata = {"name": name, "namespace": JOBS_NAMESPACE}
        self.cluster.create(
            {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
        )

    def get(self, name):
        return self.cluster.get(name, JOBS_NAMESPACE)

    def change(self, name, path, value):
        self.cluster.replace_field(name, JOBS_NAMESPACE, path, value)

    def wait_for(self, name, kind):
        def reached():
            thing = self.get(name)
            generation = thing["metadata"]["generation"]
            current = thing.get("status", {}).get("observedGeneration", generation) == generation
            return current and holds(thing, kind)

        until(f"{name} to be {kind}", reached)

    def submit_gang(self, name, size, parallelism=None):
        metadata = {
            "labels": {"wakeline.dev/gang": name},
            "annotations": {"wakeline.dev/gang-size": str(size)},
        }
        pod = self._pod({"command": ["sleep", "1"]}) | {"restartPolicy": "Never"}
        counts = {"completions": size, "parallelism": parallelism or size, "backoffLimit": 0}
        self.create(
            "batch/v1", "Job", name, counts | {"template": {"metadata": metadata, "spec": pod}}
        )

    def submit_unedited_job(self, name):
        pod = self._pod({"command": ["true"]}) | {"restartPolicy": "Never"}
        del pod["schedulerName"]
        self.create("batch/v1", "Job", name, {"template": {"spec": pod}})

    def scheduler_of_new_pod(self):
        """Of one that names none, by a dry run."""
        command = ["run", "probe", "--image=none", "-n", JOBS_NAMESPACE, "--dry-run=server"]
        return self.cluster.kubectl(*command, "--output=jsonpath={.spec.schedulerName}")

    def members(self, gang):
        return self.cluster.items("pods", JOBS_NAMESPACE, f"wakeline.dev/gang={gang}")

    def submit_short_gang(self, name):
        """A gang of three that has only two pods. Returns once both have been told to wait."""
        self.submit_gang(name, size=3, parallelism=2)

        def answers():
            told = [condition(pod, "PodScheduled") for pod in self.members(name)]
            return len(told) == 2 and all(told) and told

        for told in until(f"the scheduler to look at {name}", answers):
            assert told["status"] == "False", f"A member of a short gang was bound: {told}"

    def start_workers(self, name, replicas):
        """A WorkerSet whose pods serve HTTP on port 8000. Returns its pods' UIDs."""
        server = {
            "command": ["python", "-m", "http.server", "8000", "--bind", "::"],
            "readinessProbe": {"tcpSocket": {"port": 8000}, "periodSeconds": 1},
        }
        group = {"name": "g", "replicas": replicas, "minReplicas": replicas}
        group["template"] = {"spec": self._pod(server)}
        self.create("wakeline.dev/v1alpha1", "WorkerSet", name, {"groups": [group]})
        self.wait_for(f"workerset/{name}", "Ready")
        return uids(self.workers(name))

    def workers(self, name):
        return self.cluster.items("pods", JOBS_NAMESPACE, f"wakeline.dev/workerset={name}")

    @contextmanager
    def undisturbed_workers(self, name):
        """A WorkerSet that runs before the block, and must have the same pods after it."""
        before = self.start_workers(name, 2)
        yield
        after = self.workers(name)
        assert uids(after) == before, "Running workers were replaced."
        assert all(
            holds(pod, "Ready") and "deletionTimestamp" not in pod["metadata"] for pod in after
        )

    @contextmanager
    def stream_of_gangs(self, prefix):
        """Keeps submitting gangs during the block, and then waits for them. Yields their names."""
        names, failures, stop = [], [], threading.Event()

        def unfinished():
            jobs = self.cluster.items("jobs", JOBS_NAMESPACE)
            return set(names) - {job["metadata"]["name"] for job in jobs if holds(job, "Complete")}

        def submit():
            numbers = itertools.count()
            try:
                while not stop.wait(2):
                    if len(unfinished()) < _GANGS_AT_ONCE:
                        names.append(f"{prefix}-{next(numbers)}")
                        self.submit_gang(names[-1], size=2)
            except Failure as failure:
                failures.append(failure)

        submitter = threading.Thread(target=submit)
        submitter.start()
        try:
            yield names
        finally:
            stop.set()
            submitter.join()
        assert not failures, failures
        until("every gang to finish", lambda: not unfinished())

    def longest_wait_s(self, gangs):
        """From a pod's creation to its bind."""
        pods = self.cluster.items(
            "pods", JOBS_NAMESPACE, f"wakeline.dev/gang in ({','.join(gangs)})"
        )
        return max(
            _seconds(condition(pod, "PodScheduled")["lastTransitionTime"])
            - _seconds(pod["metadata"]["creationTimestamp"])
            for pod in pods
        )

    def _pod(self, container):
        main = {"name": "main", "image": self._values["image"]}
        main["resources"] = {"requests": {"cpu": "10m", "memory": "16Mi"}}
        return {
            "schedulerName": self._values["schedulerName"],
            "terminationGracePeriodSeconds": 1,
            "containers": [main | container],
        }


def _seconds(timestamp):
    return datetime.strptime(timestamp, "%Y-%m-%dT%H:%M:%S%z").timestamp()
