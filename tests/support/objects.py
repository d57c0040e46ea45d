"""Small manifests. Keyword arguments in Kubernetes' own spelling go into the spec."""


def node(name, cpu="4", memory="16Gi", *, pods=110, labels=None, resources=None, **spec):
    room = {"cpu": str(cpu), "memory": str(memory), "pods": str(pods)}
    room |= {key: str(amount) for key, amount in (resources or {}).items()}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}},
        "spec": spec,
        "status": {
            "capacity": dict(room),
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def container(cpu="100m", memory="64Mi", *, name="main", resources=None, **fields):
    # The API server wants an extended resource's limit to equal its request.
    limits = {key: str(amount) for key, amount in (resources or {}).items()}
    requests = {key: str(amount) for key, amount in (("cpu", cpu), ("memory", memory)) if amount}
    amounts = {"requests": requests | limits, **({"limits": limits} if limits else {})}
    return {"name": name, "image": "pause", "resources": amounts, **fields}


def pod(
    name,
    cpu="100m",
    memory="64Mi",
    *,
    namespace="default",
    scheduler="wakeline",
    labels=None,
    annotations=None,
    resources=None,
    **spec,
):
    metadata = {"name": name, "namespace": namespace}
    if labels:
        metadata["labels"] = dict(labels)
    if annotations:
        metadata["annotations"] = dict(annotations)
    containers = [container(cpu, memory, resources=resources)]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {"schedulerName": scheduler, "containers": containers, **spec},
    }


def namespace(name, labels=None):
    metadata = {"name": name, "labels": dict(labels or {})}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}


def config_map(name, data=None, *, namespace="default", **metadata):
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "namespace": namespace, **metadata},
        "data": dict(data or {}),
    }
