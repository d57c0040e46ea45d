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


def stateful_pod(number, node_count):
    """A running member of a StatefulSet of ten, of about 6 KB once the API server has it."""
    owner, ordinal = f"store-{number // 10}", number % 10
    name, uid = f"{owner}-{ordinal}", f"00000000-0000-4000-8000-{number // 10:012}"
    labels = {
        "app.kubernetes.io/component": "database",
        "app.kubernetes.io/instance": owner,
        "app.kubernetes.io/managed-by": "Helm",
        "app.kubernetes.io/name": "store",
        "app.kubernetes.io/version": "16.4.0",
        "apps.kubernetes.io/pod-index": str(ordinal),
        "controller-revision-hash": f"{owner}-5f6d7c8b9",
        "helm.sh/chart": "store-2.7.1",
        "statefulset.kubernetes.io/pod-name": name,
    }
    probe = {"httpGet": {"path": "/healthz", "port": 8080}, "periodSeconds": 10}
    main = container(
        "100m",
        "256Mi",
        env=[{"name": f"STORE_SETTING_{n}", "value": f"value of setting {n}"} for n in range(12)],
        ports=[{"name": "http", "containerPort": 8080}],
        livenessProbe=probe,
        readinessProbe=probe,
        volumeMounts=[{"name": each, "mountPath": f"/var/lib/{each}"} for each in ("data", "conf")],
    )
    manifest = pod(
        name,
        labels=labels,
        annotations={"checksum/config": "9f" * 32, "prometheus.io/scrape": "true"},
        nodeName=f"n{number % node_count}",
        hostname=name,
        subdomain=owner,
        nodeSelector={"kubernetes.io/os": "linux"},
        tolerations=[{"key": "dedicated", "value": "storage", "effect": "NoSchedule"}],
        containers=[main, container("10m", "32Mi", name="exporter", args=["--port=9100"])],
        volumes=[
            {"name": "data", "persistentVolumeClaim": {"claimName": f"data-{name}"}},
            {"name": "conf", "configMap": {"name": owner}},
        ],
    )
    reference = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": owner, "uid": uid}
    manifest["metadata"]["ownerReferences"] = [reference | {"controller": True}]
    return manifest
