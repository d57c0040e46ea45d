"""The oracle's objects as Kubernetes would show them, read by the product's own readers."""

import orjson
from msgspec.structs import replace

from support import objects
from support import storage_objects as storage
from support.queues import queue
from support.scene import fact_of
from support.stage import in_gang, in_task_group
from support.teams import GPU
from wakeline.events.facts.pods import Owner
from wakeline.events.facts.workers import WorkerGroup, WorkerSet
from wakeline.services.common.formats.queue_file.reading import read_queue_file
from wakeline.services.common.kube.reading.batch import read_budget
from wakeline.services.common.kube.reading.nodes import read_node
from wakeline.services.common.kube.reading.pods import PodReader
from wakeline.services.common.kube.reading.topology import with_topology

PREEMPTION_DELAY_S = 5
GANG_TIMEOUT_S = 40
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_TOPOLOGY_KEYS = {"node": "kubernetes.io/hostname", "rack": "rack"}
_read_pod = PodReader("wakeline")


def node_fact(node):
    taints = [{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]
    manifest = objects.node(
        node.name,
        node.room["cpu"],
        labels={"rack": node.rack},
        resources={GPU: node.room["gpu"]},
        taints=[] if node.takes_pods else taints,
    )
    manifest["metadata"]["uid"] = node.name
    return read_node(orjson.dumps(manifest))


def pod_fact(pod):
    marks, owner = _membership(pod)
    labels, annotations = marks.get("labels", {}) | {"app": pod.app}, marks.get("annotations", {})
    if pod.queues:
        labels["wakeline.dev/queue"] = f"root.{pod.queues[0].path}"
    if pod.opts_out:
        annotations["yunikorn.apache.org/allow-preemption"] = "false"
    manifest = objects.pod(
        pod.name,
        pod.asks["cpu"],
        labels=labels,
        annotations=annotations,
        resources={GPU: pod.asks["gpu"]} if pod.asks["gpu"] else {},
        priority=pod.priority,
        preemptionPolicy="PreemptLowerPriority" if pod.preempts else "Never",
        nodeSelector={"rack": pod.rack} if pod.rack else {},
        affinity=_affinity(pod),
    )
    if pod.gang and pod.gang.shares_claim:
        manifest["spec"]["volumes"] = storage.mounts(pod.gang.name)
    if pod.port:
        manifest["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    manifest["metadata"]["uid"] = pod.name
    fact = _read_pod(orjson.dumps(manifest))
    if owner:
        fact = replace(fact, owner=owner, application=owner.uid)
    if pod.keeps_rack:
        fact = with_topology(fact, {"wakeline.dev/required-topology": "rack"}, ())
    return replace(fact, created_ms=round(pod.created * 1000))


def _membership(pod):
    gang = pod.gang
    if gang is None:
        kind, name = ("Pod", pod.driver) if pod.driver else ("Job", pod.owner)
        return {}, Owner(kind, name, name) if name else None
    if gang.hosts > 1:
        return {"labels": {"wakeline.dev/group": "w"}}, Owner("WorkerSet", gang.name, gang.name)
    if gang.absent:
        asks = gang.absent[0].asks
        each = {"cpu": asks["cpu"], "memory": "64Mi"} | ({GPU: asks["gpu"]} if asks["gpu"] else {})
        groups = {
            "head": (1, pod.asks["cpu"]),
            "rest": (len(gang.absent), 0, {"minResource": each}),
        }
        return in_task_group(gang.name, "head", groups, "placeholderTimeoutInSeconds=86400"), None
    return in_gang(gang.name, gang.minimum, GANG_TIMEOUT_S), Owner("Job", pod.owner, pod.owner)


def _affinity(pod):
    def rule(app, scope):
        selector = {"matchLabels": {"app": app}}
        return {_REQUIRED: [{"labelSelector": selector, "topologyKey": _TOPOLOGY_KEYS[scope]}]}

    found = {"podAffinity": rule(pod.near, "rack")} if pod.near else {}
    return found | ({"podAntiAffinity": rule(*pod.apart)} if pod.apart else {})


def worker_set_fact(gang):
    least = gang.minimum // gang.hosts
    group = WorkerGroup("w", least + 2, least, hosts=gang.hosts)
    return WorkerSet(gang.name, "default", gang.name, groups=(group,))


def claim_facts(gang):
    claim = storage.claim(gang.name, "shared", accessModes=["ReadWriteMany"])
    return fact_of(storage.storage_class("shared")), fact_of(claim)


def budget_fact(name, budget, healthy):
    selector = {"matchExpressions": [{"key": "app", "operator": "In", "values": budget.apps}]}
    policy = "AlwaysAllow" if budget.always_allows_unready else "IfHealthyBudget"
    manifest = {
        "metadata": {"uid": name, "namespace": "default", "name": name},
        "spec": {"selector": selector, "unhealthyPodEvictionPolicy": policy},
        "status": {
            "currentHealthy": healthy,
            "desiredHealthy": budget.min_available,
            "disruptionsAllowed": max(healthy - budget.min_available, 0),
        },
    }
    return read_budget(orjson.dumps(manifest))


def queue_file_fact(queues):
    def amounts(of):
        return {{"cpu": "vcore", "gpu": GPU}[name]: amount for name, amount in of.items()}

    def under(path):
        return [
            queue(
                each.path.rpartition(".")[2],
                *under(each.path),
                max=amounts(each.max),
                guaranteed=amounts(each.guaranteed),
                **({"maxapplications": each.applications} if each.applications else {}),
                **({"properties": {"preemption.policy": "disabled"}} if each.protected else {}),
            )
            for each in queues
            if each.path.rpartition(".")[0] == path
        ]

    delay = {"preemption.delay": f"{PREEMPTION_DELAY_S}s"}
    root = queue("root", *under(""), submitacl="*", properties=delay)
    file = {"partitions": [{"name": "default", "queues": [root]}]}
    return read_queue_file(orjson.dumps(file, option=orjson.OPT_INDENT_2).decode())
