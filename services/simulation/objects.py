"""Small manifests for scenarios. Keyword arguments in Kubernetes' own spelling go in the spec."""

from collections.abc import Mapping
from typing import Any

from wakeline.services.common.kube.interface import Json

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
GPU = "nvidia.com/gpu"


def node(
    name: str,
    cpu: str = "4",
    memory: str = "16Gi",
    *,
    gpus: int = 0,
    labels: Mapping[str, str] | None = None,
    **spec: Any,
) -> Json:
    room = {"cpu": cpu, "memory": memory, "pods": "110"} | ({GPU: str(gpus)} if gpus else {})
    return {
        "metadata": {"name": name, "labels": {HOSTNAME: name, **(labels or {})}},
        "spec": spec,
        "status": {"capacity": room, "conditions": [{"type": "Ready", "status": "True"}]},
    }


def pod_spec(cpu: str = "100m", memory: str = "64Mi", *, gpus: int = 0, **spec: Any) -> Json:
    resources = {"requests": {"cpu": cpu, "memory": memory}}
    if gpus:
        resources["limits"] = {GPU: str(gpus)}
    container = {"name": "main", "image": "pause", "resources": resources}
    return {"schedulerName": "wakeline", "containers": [container], **spec}


def pod(
    name: str,
    cpu: str = "100m",
    memory: str = "64Mi",
    *,
    gpus: int = 0,
    namespace: str = "default",
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    **spec: Any,
) -> Json:
    marks = {"labels": dict(labels or {}), "annotations": dict(annotations or {})}
    return {
        "metadata": {"name": name, "namespace": namespace, **marks},
        "spec": pod_spec(cpu, memory, gpus=gpus, **spec),
    }


def group(name: str, replicas: int, template_spec: Json, **fields: Any) -> Json:
    return {"name": name, "replicas": replicas, "template": {"spec": template_spec}, **fields}


def worker_set(name: str, *groups: Json, namespace: str = "default", **spec: Any) -> Json:
    return {
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"groups": list(groups), **spec},
    }


def apart_from(labels: Mapping[str, str], topology_key: str = HOSTNAME) -> Json:
    """An `affinity` that keeps a pod away from the pods with these labels."""
    term = {"labelSelector": {"matchLabels": dict(labels)}, "topologyKey": topology_key}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
