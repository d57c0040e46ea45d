"""Puts into a pod template what KubeRay would add at run time to start Ray in it."""

import json
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from wakeline.events.facts.quantities import Quantity, parse_thousandths
from wakeline.services.common.kube.interface import Json

StartParams = dict[str, str | bool | int | float]

_ACCELERATORS = {"google.com/tpu": "TPU", "aws.amazon.com/neuroncore": "neuron_cores"}
# Every other true or false is a bare flag, or none.
_TAKE_TRUE_OR_FALSE = ("include-dashboard", "log-color")
_GPU = re.compile(r".*gpu|nvidia\.com/mig-[0-9]+g\.[0-9]+gb")
_SHARED_MEMORY = "/dev/shm"


@dataclass(frozen=True)
class RayNode:
    cluster: str
    group: str
    is_head: bool
    head_host: str
    head_port: str
    params: StartParams
    # Whether the RayCluster says to leave the container's command alone.
    own_command: bool


class _Resources(Struct):
    limits: dict[str, Quantity] = {}
    requests: dict[str, Quantity] = {}


class _Container(Struct, rename="camel"):
    command: list[str] = []
    args: list[str] = []
    env: list[Json] = []
    volume_mounts: list[Json] = []
    resources: _Resources = msgspec.field(default_factory=_Resources)


class _PodSpec(Struct, rename="camel"):
    containers: Annotated[list[_Container], Meta(min_length=1)]
    init_containers: list[_Container] = []
    volumes: list[Json] = []


class _Metadata(Struct):
    labels: dict[str, str] = {}


class _Template(Struct):
    spec: _PodSpec
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)


def start_ray_in(template: Json, node: RayNode) -> list[str]:
    """Changes the template in place, and returns notes. Ray is its first container.

    Raises ValueError.
    """
    notes: list[str] = []
    try:
        shape = msgspec.convert(template, _Template)
    except msgspec.ValidationError as fault:
        raise ValueError(str(fault)) from None
    given, container = shape.spec.containers[0], template["spec"]["containers"][0]
    labels = {
        "ray.io/cluster": node.cluster,
        "ray.io/node-type": "head" if node.is_head else "worker",
        "ray.io/group": node.group,
        "ray.io/is-ray-node": "yes",
        "ray.io/identifier": f"{node.cluster}-{'head' if node.is_head else 'worker'}"[-63:].lstrip(
            "-"
        ),
    }
    template["metadata"] = template.get("metadata", {}) | {"labels": shape.metadata.labels | labels}

    start, own = _start_command(node, given.resources, notes), " ".join(given.command + given.args)
    host = "127.0.0.1" if node.is_head else node.head_host
    variables = {"RAY_ADDRESS": f"{host}:{node.head_port}", "RAY_CLUSTER_NAME": node.cluster}
    variables |= {"FQ_RAY_IP": host, "RAY_IP": host, "RAY_PORT": node.head_port}
    if node.own_command or "ray start" in own:
        variables["KUBERAY_GEN_RAY_START_CMD"] = start
    else:
        wait = f"until ray health-check --address {host}:{node.head_port}; do sleep 5; done; "
        steps = f"ulimit -n 65536; {'' if node.is_head else wait}exec {start}"
        container["command"] = ["/bin/bash", "-c", "--"]
        # On lines of its own, since it may end in a newline, a semicolon or a comment.
        container["args"] = [f"{{\n{own}\n}} && {{ {steps}; }}" if own.strip() else steps]
    namespace = {"fieldRef": {"fieldPath": "metadata.namespace"}}
    _add_env(container, variables, {"name": "RAY_CLUSTER_NAMESPACE", "valueFrom": namespace})
    for each in template["spec"].get("initContainers", ()):
        _add_env(each, dict.fromkeys(("FQ_RAY_IP", "RAY_IP"), node.head_host))

    # Ray's object store needs more than a container's 64 MiB of shared memory.
    if all(mount.get("mountPath") != _SHARED_MEMORY for mount in given.volume_mounts):
        size = given.resources.limits.get("memory") or given.resources.requests.get("memory")
        memory = {"medium": "Memory", **({"sizeLimit": str(size)} if size else {})}
        template["spec"].setdefault("volumes", []).append({"name": "ray-shm", "emptyDir": memory})
        mount = {"name": "ray-shm", "mountPath": _SHARED_MEMORY}
        container.setdefault("volumeMounts", []).append(mount)
    return notes


def _add_env(container: Json, values: dict[str, str], *others: Json) -> None:
    """Ours go first, so that the container's own can refer to them."""
    own = container.get("env", [])
    named = [variable.get("name") for variable in own]
    ours = [*({"name": name, "value": text} for name, text in values.items()), *others]
    container["env"] = [each for each in ours if each["name"] not in named] + own


def _start_command(node: RayNode, resources: _Resources, notes: list[str]) -> str:
    limits = {name: _whole(amount) for name, amount in sorted(resources.limits.items())}
    found = {
        "num-cpus": limits.get("cpu") or _whole(resources.requests.get("cpu", 0)),
        "memory": limits.get("memory"),
        "num-gpus": next(
            (count for name, count in limits.items() if _GPU.fullmatch(name) and count), 0
        ),
    }
    params: StartParams = {name: amount for name, amount in found.items() if amount}
    if node.is_head:
        params["dashboard-host"] = "0.0.0.0"
    else:
        params["address"] = f"{node.head_host}:{node.head_port}"
    params |= {"metrics-export-port": 8080, **node.params, "block": True}
    if custom := {ray: limits[name] for name, ray in _ACCELERATORS.items() if limits.get(name)}:
        stated = _stated_resources(str(params.get("resources", "{}")))
        if stated is None:
            notes.append(f"{' and '.join(custom)} is not added, since its `resources` is not JSON.")
        elif not stated.keys() & set(_ACCELERATORS.values()):
            params["resources"] = shlex.quote(json.dumps(stated | custom))
    words = ["ray start --head" if node.is_head else "ray start"]
    # As in KubeRay, a value is shell text: it brings its own quotes and variables.
    for name, value in sorted(params.items()):
        truth = str(value).lower()
        if truth not in ("true", "false"):
            words.append(f"--{name}={value}")
        elif name in _TAKE_TRUE_OR_FALSE:
            words.append(f"--{name}={truth}")
        elif truth == "true":
            words.append(f"--{name}")
    return " ".join(words)


def _stated_resources(text: str) -> Json | None:
    """It is JSON, and usually in the shell's quotes."""
    with suppress(ValueError, msgspec.DecodeError, RecursionError):
        [word] = [text] if text.startswith("{") else shlex.split(text)
        return msgspec.json.decode(word, type=dict[str, Any])
    return None


def _whole(quantity: Quantity) -> int:
    return -(-parse_thousandths(quantity) // 1000)
