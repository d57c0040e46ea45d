"""kubectl and helm, held to the one cluster that the caller named."""

import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager

PATIENCE_S = 300


class Failure(Exception):
    pass


def until(what, look, seconds=PATIENCE_S):
    """Call `look` until it returns something true. A command that fails counts as not yet."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if seen := look():
                return seen
        except Failure as failure:
            seen = failure
        if time.monotonic() > deadline:
            raise Failure(f"Waited {seconds} s for {what}; last saw {seen!r}")
        time.sleep(1)


def condition(thing, kind):
    conditions = thing.get("status", {}).get("conditions", ())
    return next((each for each in conditions if each["type"] == kind), {})


def holds(thing, kind):
    return condition(thing, kind).get("status") == "True"


def uids(things):
    return {each["metadata"]["uid"] for each in things}


class Cluster:
    def __init__(self, context, kubeconfig=None):
        for program in ("kubectl", "helm"):
            if not shutil.which(program):
                raise Failure(f"{program} is not on PATH.")
        file = [f"--kubeconfig={kubeconfig}"] if kubeconfig else []
        self._kubectl = ["kubectl", *file, f"--context={context}"]
        self._helm = ["helm", *file, f"--kube-context={context}"]
        # HELM_KUBEAPISERVER and its like would win over the context.
        self._env = {k: v for k, v in os.environ.items() if not k.startswith("HELM_KUBE")}
        known = self.kubectl("config", "get-contexts", "--output=name").split()
        if context not in known:
            raise Failure(
                f"The kubeconfig has no context {context!r}. It has: {', '.join(known) or 'none'}."
            )

    def kubectl(self, *arguments, stdin=""):
        return self._run([*self._kubectl, *arguments], stdin)

    def helm(self, *arguments):
        return self._run([*self._helm, *arguments], "")

    def create(self, manifest):
        self.kubectl("create", "--filename=-", stdin=json.dumps(manifest))

    def get(self, name, namespace):
        return json.loads(self.kubectl("get", name, "-n", namespace, "--output=json"))

    def items(self, kinds, namespace, selector=""):
        found = self.kubectl("get", kinds, "-n", namespace, f"--selector={selector}", "-o", "json")
        return json.loads(found)["items"]

    def replace_field(self, name, namespace, path, value):
        patch = json.dumps([{"op": "add", "path": path, "value": value}])
        self.kubectl("patch", name, "-n", namespace, "--type=json", f"--patch={patch}")

    @contextmanager
    def following(self, pod, namespace, file):
        """Copies a pod's output to a file, which keeps its last words after it has gone."""
        command = [*self._kubectl, "logs", "--follow", "-n", namespace, pod]
        with subprocess.Popen(command, stdout=file, stderr=file, env=self._env) as process:
            try:
                yield
            finally:
                process.kill()

    def report(self, namespace):
        """What someone who looks into a failure would ask first."""
        questions = [
            ["get", "pods,pvc,jobs", "--output=wide"],
            ["get", "events", "--field-selector=type=Warning", "--sort-by=.lastTimestamp"],
            ["logs", "--selector=app.kubernetes.io/name", "--prefix", "--tail=25"],
        ]
        answers = []
        for question in questions:
            try:
                answers.append(self.kubectl(*question, "-n", namespace))
            except Failure as failure:
                answers.append(str(failure))
        return "\n".join([f"== The namespace {namespace}", *answers])

    def _run(self, command, stdin):
        try:
            result = subprocess.run(
                command,
                input=stdin,
                capture_output=True,
                text=True,
                env=self._env,
                timeout=2 * PATIENCE_S,
            )
        except subprocess.TimeoutExpired as fault:
            raise Failure(str(fault)) from None
        if result.returncode:
            raise Failure(f"`{' '.join(command)}` failed:\n{result.stdout}{result.stderr}")
        return result.stdout
