"""Renders the Helm chart, and reads a container as a kubelet would."""

import base64
import re
import subprocess
from pathlib import Path

import yaml

from support.programs import require_program

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/helm/wakeline"
# With these flags, an API server serves the chart's MutatingAdmissionPolicy.
POLICIES = [
    "--feature-gates=MutatingAdmissionPolicy=true",
    "--runtime-config=admissionregistration.k8s.io/v1beta1",
]
EVERYTHING = ("gateway.replicas=1", "ui.replicas=1", "models.replicas=1", "relay.replicas=2")
EVERYTHING += ("publishers={ci}",)


def helm(*arguments, settings=()):
    flags = [f"--set={setting}" for setting in settings]
    return [require_program("helm"), *map(str, arguments), "--namespace=wakeline-system", *flags]


def rendered(*settings):
    """The chart's objects by kind and name."""
    command = helm("template", "wakeline", CHART, settings=settings)
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return {(o["kind"], o["metadata"]["name"]): o for o in yaml.safe_load_all(text) if o}


def refusal(*settings):
    """Why the chart does not render."""
    command = helm("template", "wakeline", CHART, settings=settings)
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1, "it rendered"
    return result.stderr


def containers(workload):
    return workload["spec"]["template"]["spec"]["containers"]


def launch(container, secret, pod_name="pod-0"):
    """Its arguments and environment, with each $(NAME) filled in."""
    env = {}

    def expanded(text):
        return re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], text)

    for entry in container.get("env", ()):
        if key := entry.get("valueFrom", {}).get("secretKeyRef", {}).get("key"):
            env[entry["name"]] = base64.b64decode(secret["data"][key]).decode()
        else:
            env[entry["name"]] = expanded(entry["value"]) if "value" in entry else pod_name
    return [expanded(each) for each in container.get("args", ())], env
