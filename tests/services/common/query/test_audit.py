"""`audit` and `--watch` on what ordinary clusters hold, where a false finding pages someone."""

import asyncio

import orjson
import pytest
from msgspec.structs import replace

from support.objects import node, pod
from support.transcript import START_MS, Transcript
from wakeline.events.errors import InputError
from wakeline.events.types.cluster import NodeObserved
from wakeline.events.types.watched import ObjectObserved
from wakeline.services.common.kube.discovery import find_resource, full_name
from wakeline.services.common.kube.interface import NotFound, Page, Unavailable
from wakeline.services.common.kube.mirrors import PodMirror
from wakeline.services.common.query.audit import Audit
from wakeline.services.common.query.survey import survey

SERVED = {
    "v1": ["Pod", "Node"],
    "metrics.k8s.io/v1": None,
    "apps/v1": ["Deployment", "ReplicaSet", "StatefulSet"],
    "batch/v1": ["Job", "CronJob"],
    "volcano.sh/v1": ["Job"],
    "ray.io/v1": ["RayCluster"],
    "ray.io/v1alpha1": ["RayCluster", "RayJob"],
}
LONG_AGO = "2020-01-01T00:00:00Z"
READY = {"conditions": [{"type": "Ready", "status": "True"}]}


class Cluster:
    """Serves each object in every version of its group."""

    def __init__(self):
        self.objects = []
        self.node = self.add(node("n"))

    def add(self, manifest, owner=None, **metadata):
        manifest["metadata"] |= {"uid": f"uid-{len(self.objects)}", **metadata}
        if owner:
            reference = {key: owner["metadata"][key] for key in ("name", "uid")}
            reference |= {key: owner[key] for key in ("apiVersion", "kind")}
            manifest["metadata"]["ownerReferences"] = [reference]
        self.objects.append(manifest)
        return manifest

    def make(self, api_version, kind, name="x", owner=None, **parts):
        metadata = {"name": name, "namespace": "default"}
        return self.add(
            {"apiVersion": api_version, "kind": kind, "metadata": metadata} | parts, owner
        )

    def run(self, name, owner, on="n", phase="Running", resources=None, **metadata):
        status = {"phase": phase} | (READY if phase == "Running" else {})
        manifest = pod(name, nodeName=on, resources=resources) | {"status": status}
        return self.add(manifest, owner, **metadata)

    async def discover(self, root, *path):
        groups = {}
        for group, _, version in (each.partition("/") for each in SERVED if "/" in each):
            first = {"name": group, "preferredVersion": {"version": version}, "versions": []}
            groups.setdefault(group, first)["versions"].append({"version": version})
        name = "/".join(path)
        if not path:
            return {"groups": list(groups.values())}
        if name in groups:
            return groups[name]
        if name not in SERVED:
            raise NotFound(name)
        if SERVED[name] is None:
            raise Unavailable(name)
        listable = {"namespaced": True, "verbs": ["list"]}
        kinds = [{"name": f"{kind.lower()}s", "kind": kind} | listable for kind in SERVED[name]]
        return {"resources": kinds}

    async def list_pages(self, resource):
        items = [
            orjson.dumps(each)
            for each in self.objects
            if (each["apiVersion"].rpartition("/")[0], each["kind"])
            == (resource.group, resource.kind)
        ]
        yield Page(items=items, version="1")

    def audit(self, *watched, later_ms=0):
        """The findings of an audit against a recording that is up to date."""
        live = asyncio.run(survey(self, self.discover, watched))
        log = Transcript()
        log.say("recorder", *map(NodeObserved, live.nodes.values()))
        for fact in live.pods.values():
            log.say("recorder", *PodMirror(log.state).events(None, fact))
        for name in watched:
            for found in asyncio.run(survey(self, self.discover, [name])).objects.values():
                if name.startswith(f"{found.fact.kind.lower()}s."):
                    log.say("recorder", ObjectObserved(replace(found.fact, resource=name)))
        log.sync("recorder")
        self.unchecked = live.unchecked
        findings = Audit(log.state, live, (), START_MS + later_ms, 300_000).findings()
        return [(each.check, each.thing.name) for each in findings]


@pytest.fixture
def cluster():
    return Cluster()


def test_a_suspended_cron_job_may_finish_its_run_but_a_suspended_job_may_not(cluster):
    cron = cluster.make("batch/v1", "CronJob", spec={"suspend": True})
    job = cluster.make("batch/v1", "Job", "run", cron, spec={})
    cluster.run("p", job)
    assert cluster.audit("cronjobs.v1.batch") == []
    job["spec"]["suspend"] = True
    assert cluster.audit() == [("half_suspended", "run")]


def test_namesakes_in_two_groups_have_not_replaced_each_other(cluster):
    cluster.run("a", cluster.make("batch/v1", "Job"))
    cluster.run("b", cluster.make("volcano.sh/v1", "Job"))
    assert cluster.audit() == []


def test_the_pods_of_an_earlier_owner_count_until_they_are_being_deleted(cluster):
    owner = cluster.make("apps/v1", "StatefulSet")
    old = cluster.run("x-0", owner)
    cluster.run("static", cluster.node)
    assert cluster.audit() == []
    owner["metadata"]["uid"], cluster.node["metadata"]["uid"] = "again", "node again"
    assert cluster.audit() == [("replaced_owner", "static"), ("replaced_owner", "x-0")]
    old["metadata"]["deletionTimestamp"] = LONG_AGO
    assert cluster.audit() == [("replaced_owner", "static")]


def test_a_kind_that_pods_name_in_another_version_has_not_drifted(cluster):
    cluster.run("head", cluster.make("ray.io/v1alpha1", "RayCluster"))
    assert cluster.audit("rayclusters.v1.ray.io") == []


def test_ready_pods_count_however_many_owners_lie_between(cluster):
    top = cluster.make("ray.io/v1", "RayCluster", spec={"replicas": 1}, status=READY)
    cluster.run("set-up", top, phase="Succeeded")
    deployment = cluster.make("apps/v1", "Deployment", owner=top)
    serving = cluster.run("web", cluster.make("apps/v1", "ReplicaSet", owner=deployment))
    assert cluster.audit() == []
    serving["status"] = {"phase": "Pending"}
    assert cluster.audit() == [("false_ready", "x")]


def test_a_resource_that_no_node_offers_overbooks_none(cluster):
    cluster.run("p", None, resources={"example.test/gpu-memory": 8})
    assert cluster.audit() == []
    cluster.add(node("gpu", resources={"example.test/gpu-memory": 8}))
    assert cluster.audit() == [("overbooked", "n")]


def test_a_node_can_be_stuck_on_a_finalizer(cluster):
    cluster.node["metadata"] |= {"deletionTimestamp": LONG_AGO, "finalizers": ["karpenter.sh/x"]}
    assert cluster.audit() == [("stuck_finalizer", "n")]


def test_what_a_drain_leaves_on_a_removed_node_gets_time_to_be_collected(cluster):
    cluster.run("daemon", cluster.make("apps/v1", "DaemonSet"), on="removed")
    cluster.run("work", None, on="removed")
    assert cluster.audit() == [("orphan", "work")]
    assert cluster.audit(later_ms=600_000) == [("orphan", "daemon"), ("orphan", "work")]


def test_an_unreadable_pod_is_named_and_the_rest_is_audited(cluster):
    cluster.run("odd", None)["spec"]["priority"] = "high"
    cluster.run("work", None, on="removed")
    assert cluster.audit() == [("orphan", "work")]
    assert [each.partition(":")[0] for each in cluster.unchecked] == ["Pod odd"]
    assert cluster.unchecked[0].endswith("audited cut down")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("deployments", "deployments.v1.apps"),
        ("Node", "nodes.v1"),
        ("rayclusters.ray.io", "rayclusters.v1.ray.io"),
        ("rayjobs.ray.io", "rayjobs.v1alpha1.ray.io"),
    ],
)
def test_a_kind_is_found_as_kubectl_finds_it(cluster, typed, meant):
    assert full_name(asyncio.run(find_resource(cluster.discover, typed))) == meant


def test_an_unknown_kind_suggests_near_ones(cluster):
    with pytest.raises(InputError, match=r"Did you mean rayclusters\.ray\.io"):
        asyncio.run(find_resource(cluster.discover, "rayclsters"))
