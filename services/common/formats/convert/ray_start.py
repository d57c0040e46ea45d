"""Puts into a pod template what KubeRay would add at run time to start Ray in it."""

import re
from dataclasses import dataclass
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from wakeline.services.common.formats.convert.ray_auth import ACCOUNT_TOKEN_FOLDER, Auth
from wakeline.services.common.formats.convert.ray_flags import (
    METRICS_PORT,
    Resources,
    StartParams,
    port_of,
    start_command,
)
from wakeline.services.common.kube.interface import Json

_OWN_COMMAND = "ray.io/overwrite-container-cmd"
_AGENT_PORT = ("dashboard-agent-listen-port", 52365)
_FIRST_WITH_ONE_HEALTH_CHECK = (2, 53)
# KubeRay's timings. A node has ten minutes to start, or to come back, before it is restarted.
_PROBES = {
    "readinessProbe": {"initialDelaySeconds": 10, "failureThreshold": 10},
    "livenessProbe": {"initialDelaySeconds": 30, "failureThreshold": 120},
}


@dataclass(frozen=True)
class RayNode:
    cluster: str
    group: str
    is_head: bool
    head_host: str
    head_port: str
    params: StartParams
    labels: dict[str, str]
    # Whether the RayCluster says to leave the container's command alone.
    own_command: bool
    ray_version: str
    auth: Auth


class _Port(Struct, rename="camel"):
    container_port: int
    name: str = ""
    protocol: str = ""


class _Container(Struct, rename="camel"):
    command: list[str] = []
    args: list[str] = []
    env: list[Json] = []
    env_from: list[Json] = []
    ports: list[_Port] = []
    volume_mounts: list[Json] = []
    resources: Resources = msgspec.field(default_factory=Resources)


class _PodSpec(Struct, rename="camel"):
    containers: Annotated[list[_Container], Meta(min_length=1)]
    init_containers: list[_Container] = []
    volumes: list[Json] = []


class _Metadata(Struct):
    labels: dict[str, str] = {}
    annotations: Json | None = None


class _Template(Struct):
    spec: _PodSpec
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)


def own_env(template: Json) -> list[Json]:
    """The variables that its Ray container has. Raises ValueError."""
    return _shape(template).spec.containers[0].env


def start_ray_in(template: Json, node: RayNode) -> list[str]:
    """Changes the template in place, and returns notes. Ray is its first container.

    Raises ValueError.
    """
    notes: list[str] = []
    shape, pod = _shape(template), template["spec"]
    given, container = shape.spec.containers[0], pod["containers"][0]
    template["metadata"] = template.get("metadata", {}) | {"labels": _labels(shape.metadata, node)}

    join = "" if node.is_head else f"{node.head_host}:{node.head_port}"
    start = start_command(node.params, join, given.resources, notes)
    own = " ".join(given.command + given.args)
    if not (node.own_command or keeps_command(shape.metadata.annotations) or "ray start" in own):
        wait = join and f"until ray health-check --address {join}; do sleep 5; done; "
        steps = f"ulimit -n ${{RAY_START_ULIMIT_OPEN_FILES:-65536}}; {wait}exec {start}"
        container["command"] = ["/bin/bash", "-c", "--"]
        # On lines of its own, since it may end in a newline, a semicolon or a comment.
        container["args"] = [f"{{\n{own}\n}} && {{ {steps}; }}" if own.strip() else steps]

    add_env(container, _variables(node, start) + node.auth.env_for(given.env))
    if given.env_from and node.auth.generate_token:
        notes.append("the new token hides any RAY_AUTH_TOKEN that its envFrom may hold.")
    for each in pod.get("initContainers", ()):
        add_env(each, plain_env(dict.fromkeys(("FQ_RAY_IP", "RAY_IP"), node.head_host)))
    _add_probes(container, node, notes)
    metrics = port_of(node.params, "metrics-export-port", METRICS_PORT)
    if metrics and not any(p.name == "metrics" or p.container_port == metrics for p in given.ports):
        container.setdefault("ports", []).append({"name": "metrics", "containerPort": metrics})

    # Ray's object store needs more than a container's 64 MiB of shared memory.
    if "plasma-directory" not in node.params:
        size = given.resources.limits.get("memory") or given.resources.requests.get("memory")
        memory = {"medium": "Memory", **({"sizeLimit": str(size)} if size else {})}
        _mount(pod, "/dev/shm", {"name": "ray-shm", "emptyDir": memory})
    if node.auth.mounts_account_token:
        token = {"sources": [{"serviceAccountToken": {"path": "token"}}]}
        _mount(pod, ACCOUNT_TOKEN_FOLDER, {"name": "ray-account-token", "projected": token})
    return notes


def keeps_command(annotations: Json | None) -> bool:
    return str((annotations or {}).get(_OWN_COMMAND)).lower() == "true"


def plain_env(values: dict[str, str]) -> list[Json]:
    return [{"name": name, "value": text} for name, text in values.items()]


def add_env(container: Json, ours: list[Json]) -> None:
    """Ours go first, so that the container's own can refer to them."""
    own = container.get("env", [])
    named = [variable.get("name") for variable in own]
    container["env"] = [each for each in ours if each["name"] not in named] + own


def _shape(template: Json) -> _Template:
    try:
        return msgspec.convert(template, _Template)
    except msgspec.ValidationError as fault:
        raise ValueError(str(fault)) from None


def _labels(given: _Metadata, node: RayNode) -> dict[str, str]:
    role = "head" if node.is_head else "worker"
    return {
        "app.kubernetes.io/name": "kuberay",
        **given.labels,
        **node.labels,
        "ray.io/cluster": node.cluster,
        "ray.io/node-type": role,
        "ray.io/group": node.group,
        "ray.io/is-ray-node": "yes",
        "ray.io/identifier": f"{node.cluster}-{role}"[-63:].lstrip("-"),
    }


def _variables(node: RayNode, start: str) -> list[Json]:
    host = "127.0.0.1" if node.is_head else node.head_host
    values = {
        "RAY_ADDRESS": f"{host}:{node.head_port}",
        "RAY_CLUSTER_NAME": node.cluster,
        "FQ_RAY_IP": host,
        "RAY_IP": host,
        "RAY_PORT": node.head_port,
        "RAY_NODE_TYPE_NAME": node.group,
        "RAY_DASHBOARD_ENABLE_K8S_DISK_USAGE": "1",
        "KUBERAY_GEN_RAY_START_CMD": start,
    }
    of_pod = {"RAY_CLUSTER_NAMESPACE": "namespace", "RAY_CLOUD_INSTANCE_ID": "name"}
    return plain_env(values) + [
        {"name": name, "valueFrom": {"fieldRef": {"fieldPath": f"metadata.{key}"}}}
        for name, key in of_pod.items()
    ]


def _add_probes(container: Json, node: RayNode, notes: list[str]) -> None:
    """Ray's agent answers with no token, and only once the head has taken the node in.

    The kubelet asks it directly, so the image needs no wget.
    """
    missing = [kind for kind in _PROBES if not container.get(kind)]
    if not (port := port_of(node.params, *_AGENT_PORT)):
        notes += [f"it gets no {k}, since its {_AGENT_PORT[0]} is not fixed." for k in missing]
        return
    version = tuple(map(int, re.findall("[0-9]{1,9}", node.ray_version)[:2]))
    with_gcs = node.is_head and version >= _FIRST_WITH_ONE_HEALTH_CHECK
    check = {"path": "/api/healthz" if with_gcs else "/api/local_raylet_healthz", "port": port}
    for kind in missing:
        container[kind] = {"httpGet": check, "periodSeconds": 5, "timeoutSeconds": 5}
        container[kind] |= _PROBES[kind]


def _mount(pod: Json, path: str, volume: Json) -> None:
    container = pod["containers"][0]
    if all(mount.get("mountPath") != path for mount in container.get("volumeMounts", ())):
        pod.setdefault("volumes", []).append(volume)
        container.setdefault("volumeMounts", []).append({"name": volume["name"], "mountPath": path})
