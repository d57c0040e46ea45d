"""Small storage manifests. Keyword arguments in Kubernetes' own spelling go into the spec."""

DRIVER = "disks.example.com"
NO_PROVISIONER = "kubernetes.io/no-provisioner"
_STORAGE = "storage.k8s.io/v1"


def mounts(*claims):
    """A pod's `volumes`."""
    return [
        {"name": f"v{number}", "persistentVolumeClaim": {"claimName": name}}
        for number, name in enumerate(claims)
    ]


def storage_class(name, provisioner=DRIVER, mode="WaitForFirstConsumer", **fields):
    head = {"apiVersion": _STORAGE, "kind": "StorageClass", "metadata": {"name": name}}
    return {**head, "provisioner": provisioner, "volumeBindingMode": mode, **fields}


def claim(name, class_name="", size="1Gi", *, volume=None, namespace="default", marks=(), **spec):
    """With a `volume` it is bound. `marks` are annotations."""
    annotations = dict(marks)
    if volume:
        annotations["pv.kubernetes.io/bind-completed"] = "yes"
        spec["volumeName"] = volume
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "namespace": namespace, "annotations": annotations},
        "spec": {
            "storageClassName": class_name,
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": size}},
            **spec,
        },
    }


def volume(name, class_name="", size="1Gi", *, on=(), key="kubernetes.io/hostname", **spec):
    """`on` lists the values of the node label `key` that can reach it."""
    if on:
        term = {"matchExpressions": [{"key": key, "operator": "In", "values": list(on)}]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name},
        "spec": {
            "storageClassName": class_name,
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": size},
            "csi": {"driver": DRIVER, "volumeHandle": name},
            **spec,
        },
        "status": {"phase": "Available"},
    }


def csi_node(name, limit, driver=DRIVER):
    drivers = [{"name": driver, "nodeID": name, "allocatable": {"count": limit}}]
    head = {"apiVersion": _STORAGE, "kind": "CSINode", "metadata": {"name": name}}
    return {**head, "spec": {"drivers": drivers}}


def csi_driver(name=DRIVER):
    head = {"apiVersion": _STORAGE, "kind": "CSIDriver", "metadata": {"name": name}}
    return {**head, "spec": {"storageCapacity": True}}


def csi_capacity(name, class_name, labels, **sizes):
    meta = {"name": name, "namespace": "default"}
    head = {"apiVersion": _STORAGE, "kind": "CSIStorageCapacity", "metadata": meta}
    return {
        **head,
        "storageClassName": class_name,
        "nodeTopology": {"matchLabels": labels},
        **sizes,
    }
