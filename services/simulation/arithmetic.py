"""The checker's own reading of pods and nodes. It shares no code with the scheduler's."""

import functools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from fractions import Fraction

from wakeline.services.common.kube.interface import Json
from wakeline.services.simulation.cluster.selectors import selects

Amounts = Mapping[str, int]

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_UNITS: dict[str, Fraction | int] = {
    **{f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)},
    **{letter: 1000**power for power, letter in enumerate("kMGTPE", 1)},
    "m": Fraction(1, 1000),
}
_CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}


@functools.lru_cache(maxsize=1024)
def amount(resource: str, quantity: str) -> int:
    """Thousandths of a core for `cpu`, and whole units for all else."""
    unit = next((unit for unit in _UNITS if quantity.endswith(unit)), "")
    value = Fraction(quantity.removesuffix(unit)) * _UNITS.get(unit, 1)
    return math.ceil(value * (1000 if resource == "cpu" else 1))


def amounts(quantities: Mapping[str, object]) -> Counter[str]:
    return +Counter({name: amount(name, str(value)) for name, value in quantities.items()})


def requests(pod: Json) -> Counter[str]:
    def asked(holder: Json) -> Counter[str]:
        return amounts(holder.get("resources", {}).get("requests", {}))

    spec = pod["spec"]
    sidecars: Counter[str] = Counter()
    while_starting: Counter[str] = Counter()
    for container in spec.get("initContainers", ()):
        while_starting |= sidecars + asked(container)
        if container.get("restartPolicy") == "Always":
            sidecars += asked(container)
    needed = sum(map(asked, spec["containers"]), sidecars) | while_starting
    needed = Counter({**needed, **asked(spec), "pods": 1})
    return needed + amounts(spec.get("overhead", {}))


def allocatable(node: Json) -> Counter[str]:
    return amounts(node["status"].get("allocatable", {}))


def total(parts: Iterable[Amounts]) -> dict[str, int]:
    added: dict[str, int] = {}
    for part in parts:
        for resource, value in part.items():
            added[resource] = added.get(resource, 0) + value
    return added


def exceeded(room: Amounts, used: Amounts, asked: Amounts) -> list[str]:
    """The resources of `asked` that do not fit on top of `used`."""
    return [name for name in asked if used.get(name, 0) + asked[name] > room.get(name, 0)]


def uid_of(found: Json) -> str:
    return str(found["metadata"]["uid"])


def name_of(found: Json) -> str:
    return str(found["metadata"]["name"])


def labels_of(found: Json) -> dict[str, str]:
    labels: dict[str, str] = found["metadata"].get("labels", {})
    return labels


def node_of(pod: Json) -> str:
    return str(pod["spec"].get("nodeName", ""))


def is_finished(pod: Json) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def takes_room(pod: Json) -> bool:
    return bool(node_of(pod)) and not is_finished(pod)


def is_terminating(found: Json) -> bool:
    return "deletionTimestamp" in found["metadata"]


def welcomes(node: Json, pod: Json) -> bool:
    """Whether the node's labels, taints and cordon let the pod in."""
    spec, tolerations = node.get("spec", {}), pod["spec"].get("tolerations", ())
    taints = [*spec.get("taints", ()), *([_CORDON] if spec.get("unschedulable") else [])]
    return pod["spec"].get("nodeSelector", {}).items() <= labels_of(node).items() and all(
        any(_tolerates(toleration, taint) for toleration in tolerations)
        for taint in taints
        if taint["effect"] != "PreferNoSchedule"
    )


def anti_affinity_terms(pod: Json) -> list[Json]:
    return list(pod["spec"].get("affinity", {}).get("podAntiAffinity", {}).get(_REQUIRED, ()))


def must_be_apart(one: Json, one_node: Json, other: Json, other_node: Json) -> bool:
    """Whether either pod's anti-affinity forbids this. Namespace selectors are not followed."""
    here, there = labels_of(one_node), labels_of(other_node)
    return any(
        term["topologyKey"] in here
        and here[term["topologyKey"]] == there.get(term["topologyKey"])
        and "namespaceSelector" not in term
        and target["metadata"]["namespace"]
        in term.get("namespaces", [holder["metadata"]["namespace"]])
        and selects(term.get("labelSelector"), target)
        for holder, target in ((one, other), (other, one))
        for term in anti_affinity_terms(holder)
    )


def _tolerates(toleration: Json, taint: Json) -> bool:
    same_value = toleration.get("value", "") == taint.get("value", "")
    return (
        toleration.get("key", "") in ("", taint["key"])
        and toleration.get("effect", "") in ("", taint["effect"])
        and (toleration.get("operator") == "Exists" or same_value)
    )
