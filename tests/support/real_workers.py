"""WorkerSets on a real API server, with the services as separate processes."""

import subprocess
from contextlib import contextmanager

import yaml

from support import services
from support.nats import NatsServer
from support.objects import node
from support.programs import require_program, until
from support.workers import conditions_of
from wakeline.services.common.formats.crds import definitions_text

SETS = "/apis/wakeline.dev/v1alpha1/namespaces/default/workersets"
PODS = "/api/v1/namespaces/default/pods"


def install_crds(plane):
    plane.install_crds(list(yaml.safe_load_all(definitions_text())))


@contextmanager
def running(plane, folder, *controller_flags, roles=("controller", "shim", "scheduler")):
    install_crds(plane)
    plane.create(node("n0", cpu=64, memory="256Gi"))
    with (
        NatsServer(folder / "nats") as nats,
        services.Services(folder, nats.url, plane.kubeconfig) as started,
    ):
        for role in roles:
            started.start(role, *(controller_flags if role == "controller" else ()))
        yield started
        started.check_running()


def kubectl(plane, *arguments, stdin=None):
    command = [require_program("kubectl"), f"--kubeconfig={plane.kubeconfig}", *arguments]
    command.insert(1, f"--cache-dir={plane.directory / 'kubectl'}")
    return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120)


def until_condition(plane, name, kind, reason, group_name=None):
    def look():
        found = plane.get(f"{SETS}/{name}")
        condition = conditions_of(found, group_name).get(kind, {})
        current = condition.get("observedGeneration") == found["metadata"]["generation"]
        return current and condition["reason"] == reason and condition

    return until(f"{kind} of {name} to have the reason {reason}", look)


def pods_of(plane, name):
    return plane.items(f"{PODS}?labelSelector=wakeline.dev/workerset%3D{name}")


def start_pods(plane, name, count):
    """Wait until the set has this many pods, all bound, and run them as a kubelet would."""

    def bound():
        pods = pods_of(plane, name)
        return len(pods) == count and all("nodeName" in pod["spec"] for pod in pods) and pods

    pods = until(f"{count} bound pods of {name}", bound)
    for pod in pods:
        plane.set_phase(pod["metadata"]["name"])
    return {pod["metadata"]["name"]: pod["metadata"]["uid"] for pod in pods}


def warnings_of(plane, name):
    about = f"involvedObject.kind%3DWorkerSet,involvedObject.name%3D{name},type%3DWarning"
    events = plane.items(f"/api/v1/namespaces/default/events?fieldSelector={about}")
    return [(event["reason"], event["message"]) for event in events]
