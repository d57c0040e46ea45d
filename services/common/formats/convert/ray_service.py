"""The Service at which clients reach a converted Ray cluster's head, named as by KubeRay."""

import msgspec
from msgspec import Struct, field

from wakeline.events.errors import InputError
from wakeline.events.facts.workers import GROUP_LABEL, WORKER_SET_LABEL
from wakeline.services.common.formats.convert.ray_flags import METRICS_PORT, StartParams, port_of
from wakeline.services.common.kube.interface import SERVICES, Json

_SUFFIX = "-head-svc"
# By name: the flag of `ray start` that moves it, and its default.
_PORTS = {
    "gcs-server": ("port", 6379),
    "dashboard": ("dashboard-port", 8265),
    "client": ("ray-client-server-port", 10001),
    "metrics": ("metrics-export-port", METRICS_PORT),
    "serve": ("", 8000),
}


class _Metadata(Struct):
    name: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _ServicePort(Struct):
    port: int
    name: str = ""
    protocol: str = ""


class _Spec(Struct):
    ports: list[_ServicePort] = []


class _Service(Struct):
    metadata: _Metadata = field(default_factory=_Metadata)
    spec: _Spec = field(default_factory=_Spec)


def head_service(
    worker_set: Json, own: Json, kind: str, annotations: dict[str, str], params: StartParams
) -> Json:
    """`own` is what the RayCluster says of it. The head is the set's first group."""
    try:
        msgspec.convert(own, _Service)
    except msgspec.ValidationError as fault:
        raise InputError(f"spec.headGroupSpec.headService is invalid: {fault}.") from None
    meta, head = worker_set["metadata"], worker_set["spec"]["groups"][0]
    given, spec = own.get("metadata", {}), own.get("spec", {})
    labels = head["template"]["metadata"]["labels"]
    metadata = {
        "name": given.get("name") or meta["name"][: 63 - len(_SUFFIX)] + _SUFFIX,
        "namespace": meta.get("namespace"),
        "labels": given.get("labels", {})
        | {key: labels[key] for key in ("ray.io/cluster", "ray.io/node-type", "ray.io/identifier")},
        "annotations": given.get("annotations", {}) | annotations,
    }
    declared = head["template"]["spec"]["containers"][0].get("ports", ())
    spec = {
        **({"type": kind} if kind else {}),
        **spec,
        # Not KubeRay's labels, which the head of a RayCluster that is still there has too.
        "selector": {WORKER_SET_LABEL: meta["name"], GROUP_LABEL: head["name"]},
        "ports": _ports(spec.get("ports", []), declared, params),
    }
    return SERVICES.typed({"metadata": {k: v for k, v in metadata.items() if v}, "spec": spec})


def _ports(own: list[Json], declared: list[Json], params: StartParams) -> list[Json]:
    """Of those with one name or number, the Service's own wins, and then the container's."""
    of_container = [
        {"port": each["containerPort"]} | {k: each[k] for k in ("name", "protocol") if k in each}
        for each in declared
    ]
    usual = [{"name": name, "port": port_of(params, *flag)} for name, flag in _PORTS.items()]
    by_name: dict[str, Json] = {}
    taken = set()
    for each in (*own, *of_container, *usual):
        number, protocol = each["port"], each.get("protocol", "TCP")
        name = each.get("name") or f"{protocol}-{number}".lower()
        if number and name not in by_name and f"{protocol}/{number}" not in taken:
            by_name[name] = each | {"name": name}
            taken.add(f"{protocol}/{number}")
    return list(by_name.values())
