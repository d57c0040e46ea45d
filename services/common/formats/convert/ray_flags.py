"""The `ray start` command, from a group's parameters and its container's resources."""

import json
import re
import shlex
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from wakeline.events.facts.quantities import Quantity, parse_thousandths
from wakeline.services.common.kube.interface import Json

StartParams = dict[str, str | bool | int | float]

METRICS_PORT = 8080
_ACCELERATORS = {"google.com/tpu": "TPU", "aws.amazon.com/neuroncore": "neuron_cores"}
# Every other true or false is a bare flag, or none.
_TAKE_TRUE_OR_FALSE = ("include-dashboard", "include-log-monitor", "log-color")
_GPU = re.compile(r".*gpu|nvidia\.com/mig-[0-9]+g\.[0-9]+gb")


class Resources(Struct):
    limits: dict[str, Quantity] = {}
    requests: dict[str, Quantity] = {}


def port_of(params: StartParams, flag: str, default: int) -> int:
    """0 if only the running pod can know, as when the value is a shell variable."""
    text = str(params.get(flag, default)).strip("'\"")
    return int(text) if re.fullmatch("[0-9]{1,5}", text) and int(text) < 2**16 else 0


def group_params(resources: dict[str, Quantity], labels: dict[str, str]) -> StartParams:
    """The flags for a group's own `resources` and `labels`. Raises ValueError."""
    params: StartParams = {}
    custom = {}
    for name, amount in sorted(resources.items()):
        flag = "num-gpus" if _GPU.fullmatch(name.lower()) else ""
        if flag := {"cpu": "num-cpus", "memory": "memory"}.get(name.lower(), flag):
            params[flag] = _whole(amount)
        else:
            custom[name] = parse_thousandths(amount) / 1000
    if custom:
        params["resources"] = shlex.quote(json.dumps(custom))
    if labels:
        params["labels"] = shlex.quote(",".join(map("=".join, sorted(labels.items()))))
    return params


def start_command(given: StartParams, join: str, resources: Resources, notes: list[str]) -> str:
    """`join` is the address of the head, or empty for the head itself."""
    limits = {name: _whole(amount) for name, amount in sorted(resources.limits.items())}
    found = {
        "num-cpus": limits.get("cpu") or _whole(resources.requests.get("cpu", 0)),
        "memory": limits.get("memory"),
        "num-gpus": next(
            (count for name, count in limits.items() if _GPU.fullmatch(name) and count), 0
        ),
    }
    params: StartParams = {name: amount for name, amount in found.items() if amount}
    params |= {"address": join} if join else {"dashboard-host": "0.0.0.0"}
    params |= {"metrics-export-port": METRICS_PORT, **given, "block": True}
    if custom := {ray: limits[name] for name, ray in _ACCELERATORS.items() if limits.get(name)}:
        stated = _stated_resources(str(params.get("resources", "{}")))
        if stated is None:
            notes.append(f"{' and '.join(custom)} is not added, since its `resources` is not JSON.")
        elif not stated.keys() & set(_ACCELERATORS.values()):
            params["resources"] = shlex.quote(json.dumps(stated | custom))
    words = ["ray start" if join else "ray start --head"]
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
