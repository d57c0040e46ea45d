"""A cluster in which each kind has an object that is too large for a record, or unreadable."""

from support import storage_objects as storage
from support.objects import container, namespace, node, pod
from wakeline.services.common.kube.interface import NAMESPACES, NODES, PODS, WORKER_SETS
from wakeline.services.common.kube.reading import storage as kinds
from wakeline.services.common.kube.reading.batch import DISRUPTION_BUDGETS, POD_GROUPS
from wakeline.services.simulation.objects import apart_from, group, pod_spec, worker_set

MANY_NAMES = [f"{number:063}" for number in range(16_000)]
MANY_LABELS = dict.fromkeys(MANY_NAMES[:8000], "v" * 60)
LONG_TEST = {"key": "k", "operator": "NotIn", "values": MANY_NAMES}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
HOSTNAME = "kubernetes.io/hostname"

# The pods that `populate` makes without a node, and whether each may be placed.
PLACEABLE = {
    "beside-large": True,
    "unrelated-to-wide": True,
    "in-large-namespace": True,
    "plain": True,
    **dict.fromkeys(
        (
            *(
                "on-large-node",
                "on-odd-node",
                "overbooks",
                "avoids-kept-label",
                "avoids-lost-label",
            ),
            *("takes-kept-port", "takes-lost-port", "repelled", "beside-unreadable", "large"),
            *("odd", "long-claim", "large-claim", "large-volume", "large-class", "preemptor"),
            *("in-large-group", "in-odd-group", "in-odd-set"),
        ),
        False,
    ),
}


def on(name):
    return {"nodeSelector": {HOSTNAME: name}, "tolerations": [{"operator": "Exists"}]}


def ports(*numbers):
    return [container(ports=[{"containerPort": each, "hostPort": each} for each in numbers])]


def named(name, **fields):
    return {"metadata": {"name": name, "namespace": "default"}, **fields}


def populate(world):
    add = world.api.add
    add(NODES, node("large", labels=MANY_LABELS, unschedulable=True))
    odd = node("odd")
    odd["status"]["allocatable"]["cpu"] = "-1"
    add(NODES, odd)
    for name in ("labels", "ports", "many-ports", "wide", "unreadable", "budget", "free"):
        add(NODES, node(name))
    _add_pods(add)
    _add_storage(add)
    _add_batch(add)


def _add_pods(add):
    add(PODS, pod("on-large-node", **on("large")))
    add(PODS, pod("on-odd-node", 0, 0, **on("odd")))
    add(PODS, pod("plain", **on("free")))

    labels = MANY_LABELS | {"app": "db"}
    add(PODS, pod("resident", 3, labels=labels, nodeName="labels"))
    add(PODS, pod("overbooks", 2, **on("labels")))
    add(PODS, pod("beside-large", 1, **on("labels")))
    add(PODS, pod("avoids-kept-label", 0, affinity=apart_from({"app": "db"}), **on("labels")))
    last = dict([max(MANY_LABELS.items())])
    add(PODS, pod("avoids-lost-label", 0, affinity=apart_from(last), **on("labels")))

    add(PODS, pod("server", containers=ports(80), labels=MANY_LABELS, nodeName="ports"))
    add(PODS, pod("takes-kept-port", containers=ports(80), **on("ports")))
    add(PODS, pod("relay", containers=ports(*range(10_000, 31_000)), nodeName="many-ports"))
    add(PODS, pod("takes-lost-port", containers=ports(30_999), **on("many-ports")))

    wide = apart_from({"app": "web"})
    wide["podAntiAffinity"][REQUIRED][0]["labelSelector"]["matchExpressions"] = [LONG_TEST]
    add(PODS, pod("loner", affinity=wide, nodeName="wide"))
    add(PODS, pod("repelled", labels={"app": "web"}, **on("wide")))
    add(PODS, pod("unrelated-to-wide", **on("wide")))

    add(PODS, pod("unreadable", "-1", nodeName="unreadable"))
    add(PODS, pod("beside-unreadable", **on("unreadable")))
    add(PODS, pod("large", labels=MANY_LABELS))
    add(PODS, pod("odd", hostNetwork="yes"))
    add(NAMESPACES, namespace("large", MANY_LABELS))
    add(PODS, pod("in-large-namespace", namespace="large", **on("free")))


def _add_storage(add):
    add(PODS, pod("long-claim", volumes=storage.mounts("c" * 600_000)))
    add(kinds.STORAGE_CLASSES, storage.storage_class("fast"))
    add(kinds.CLAIMS, storage.claim("large", "fast", selector={"matchExpressions": [LONG_TEST]}))
    add(PODS, pod("large-claim", volumes=storage.mounts("large")))
    add(kinds.VOLUMES, storage.volume("large", on=MANY_NAMES))
    add(kinds.CLAIMS, storage.claim("bound", volume="large"))
    add(PODS, pod("large-volume", volumes=storage.mounts("bound")))
    zones = [{"matchLabelExpressions": [{"key": HOSTNAME, "values": MANY_NAMES}]}]
    add(kinds.STORAGE_CLASSES, storage.storage_class("large", allowedTopologies=zones))
    add(kinds.CLAIMS, storage.claim("unbound", "large"))
    add(PODS, pod("large-class", volumes=storage.mounts("unbound")))


def _add_batch(add):
    guarded = pod("guarded", 4, labels={"app": "guarded"}, nodeName="budget")
    add(PODS, guarded | {"status": {"phase": "Running"}})
    selector = {"matchLabels": {"app": "guarded"}, "matchExpressions": [LONG_TEST]}
    add(DISRUPTION_BUDGETS, named("large", spec={"selector": selector, "minAvailable": 1}))
    add(PODS, pod("preemptor", 4, priorityClassName="system-cluster-critical", **on("budget")))

    tasks = {"minMember": 16_000, "minTaskMember": dict.fromkeys(MANY_NAMES, 1)}
    for name, spec in (("large", tasks), ("odd", {"minMember": "two"})):
        add(POD_GROUPS["volcano"], named(name, spec=spec))
        add(PODS, pod(f"in-{name}-group", annotations={"scheduling.k8s.io/group-name": name}))

    large = group("g", 1, pod_spec(), workersToDelete=MANY_NAMES)
    add(WORKER_SETS, worker_set("large", large))
    owner = add(WORKER_SETS, worker_set("odd", group("g", -1, pod_spec())))["metadata"]
    member = pod("in-odd-set")
    reference = {"apiVersion": WORKER_SETS.api_version, "kind": "WorkerSet", "controller": True}
    member["metadata"]["ownerReferences"] = [reference | {"name": "odd", "uid": owner["uid"]}]
    add(PODS, member)
