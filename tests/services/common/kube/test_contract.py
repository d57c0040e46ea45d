"""What services may assume of Kubernetes. The real API server and the simulated one both pass."""

import asyncio
import json
from contextlib import aclosing

import pytest

from support import kubelet, objects
from support.ports import port_to
from support.programs import until_async
from wakeline.services.common.kube.client import Client
from wakeline.services.common.kube.health.sources import WarningSource
from wakeline.services.common.kube.http.session import Limits
from wakeline.services.common.kube.interface import (
    CONFIG_MAPS,
    EVENTS,
    EVERYTHING,
    NAMESPACES,
    NODES,
    PODS,
    PRIORITY_CLASSES,
    Conflict,
    Expired,
    NotFound,
    Refused,
    Resource,
    Scope,
    Throttled,
)
from wakeline.services.common.kube.kubeconfig import find_access
from wakeline.services.common.kube.reading.batch import DISRUPTION_BUDGETS
from wakeline.services.common.kube.reading.workloads import WORKLOADS, read_workload
from wakeline.services.simulation.cluster.cluster import SimulatedCluster
from wakeline.services.simulation.loop import VirtualClock

NS = "default"
WIDGETS = Resource("contract.test", "v1", "widgets", "Widget")
UNSERVED = Resource("contract.test", "v1", "gadgets", "Gadget")
WIDGET_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "widgets.contract.test"},
    "spec": {
        "group": "contract.test",
        "scope": "Namespaced",
        "names": {"plural": "widgets", "kind": "Widget"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "subresources": {"status": {}},
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": True,
                    }
                },
            }
        ],
    },
}


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.real)])
def plane(request):
    if request.param == "simulated":
        return None
    plane = request.getfixturevalue("real_cluster")
    plane.install_crds([WIDGET_CRD])
    return plane


@pytest.fixture
def simulated():
    cluster = SimulatedCluster(VirtualClock(), page_items=3)
    cluster.serve(UNSERVED, False)
    return cluster


@pytest.fixture
async def kube(plane, simulated):
    if plane:
        kube = Client(find_access(plane.kubeconfig, None), limits=Limits(page_items=3))
    else:
        kube = port_to(simulated)
    yield kube
    await kube.close()


def uid(found):
    return found["metadata"]["uid"]


def version(found):
    return found["metadata"]["resourceVersion"]


def conditions(pod):
    return {c["type"]: c["status"] for c in pod["status"].get("conditions", [])}


def decoded(raw):
    return json.loads(bytes(raw))


async def names(kube, resource, scope=EVERYTHING):
    pages = [page async for page in kube.list_pages(resource, scope)]
    return [decoded(item)["metadata"]["name"] for page in pages for item in page.items]


async def changes(kube, resource, after, count, scope=EVERYTHING):
    seen = []
    async with asyncio.timeout(30), aclosing(kube.watch(resource, after, scope)) as stream:
        assert await anext(stream) == []
        while len(seen) < count:
            seen += [
                (c.type, decoded(c.object)) for c in await anext(stream) if c.type != "BOOKMARK"
            ]
    return seen


async def set_status(kube, name, status, resource=PODS, **options):
    return await kube.patch(resource, NS, name, {"status": status}, subresource="status", **options)


async def running_pod(kube, name, ready="True", **fields):
    await kube.create(PODS, NS, objects.pod(name, nodeName="n", **fields))
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": ready}]}
    return await set_status(kube, name, status)


async def test_create_gives_identity_and_a_name_is_taken_once(kube):
    first = await kube.create(CONFIG_MAPS, NS, {"metadata": {"name": "a"}, "data": {"k": "v"}})
    assert (first["kind"], first["metadata"]["namespace"]) == ("ConfigMap", NS)
    assert first["metadata"]["creationTimestamp"].endswith("Z")
    assert await kube.get(CONFIG_MAPS, NS, "a") == first
    with pytest.raises(Conflict) as refusal:
        await kube.create(CONFIG_MAPS, NS, objects.config_map("a"))
    assert (refusal.value.status, refusal.value.reason) == (409, "AlreadyExists")

    await kube.delete(CONFIG_MAPS, NS, "a", uid(first))
    with pytest.raises(NotFound):
        await kube.delete(CONFIG_MAPS, NS, "a", uid(first))
    second = await kube.create(CONFIG_MAPS, NS, objects.config_map("a"))
    with pytest.raises(Conflict):
        await kube.delete(CONFIG_MAPS, NS, "a", uid(first))
    assert uid(await kube.get(CONFIG_MAPS, NS, "a")) == uid(second) != uid(first)

    generated = await kube.create(CONFIG_MAPS, NS, {"metadata": {"generateName": "a-"}})
    assert len(generated["metadata"]["name"]) == len("a-") + 5


async def test_invalid_objects_are_refused(kube):
    for pod in (
        objects.pod("Capital"),
        objects.pod("a", containers=[]),
        objects.pod("a", labels={"long": "x" * 64}),
        objects.pod("a", namespace="other"),
        objects.pod("a", priority=5),
        objects.pod("a", priorityClassName="unknown"),
    ):
        with pytest.raises(Refused):
            await kube.create(PODS, NS, pod)
    with pytest.raises(NotFound):
        await kube.create(PODS, "nowhere", objects.pod("a", namespace="nowhere"))
    assert await names(kube, PODS) == []


async def test_a_name_cannot_reach_another_path(kube):
    pod = await kube.create(PODS, NS, objects.pod("a"))
    for name in ("", "..", "a/status", "a%2Fstatus"):
        with pytest.raises(Refused):
            await kube.delete(PODS, NS, name, uid(pod))
    for name in ("a?x=1", "a#", "a b", "é"):
        with pytest.raises(NotFound):
            await kube.get(PODS, NS, name)
    assert await names(kube, PODS) == ["a"]


async def test_a_kind_that_is_not_served_is_not_found(kube):
    with pytest.raises(NotFound):
        await names(kube, UNSERVED)
    with pytest.raises(NotFound):
        await anext(kube.watch(UNSERVED, "1"))
    assert (await kube.serves(UNSERVED), await kube.serves(PODS)) == (False, True)


async def test_updates_and_patches_have_preconditions(kube):
    first = await kube.create(CONFIG_MAPS, NS, objects.config_map("a", {"x": "1", "y": "2"}))
    assert version(await kube.update(CONFIG_MAPS, NS, first)) == version(first)
    assert version(await kube.patch(CONFIG_MAPS, NS, "a", {"data": {"x": "1"}})) == version(first)

    second = await kube.patch(CONFIG_MAPS, NS, "a", {"data": {"x": None, "z": "3"}})
    assert second["data"] == {"y": "2", "z": "3"}
    with pytest.raises(Conflict):
        await kube.update(CONFIG_MAPS, NS, first)
    with pytest.raises(Conflict):
        await kube.patch(CONFIG_MAPS, NS, "a", {"metadata": {"resourceVersion": version(first)}})
    with pytest.raises(Conflict):
        await kube.update(CONFIG_MAPS, NS, objects.config_map("a", uid="another"))
    with pytest.raises(Refused):
        await kube.patch(CONFIG_MAPS, NS, "a", {"metadata": {"uid": "another"}})
    with pytest.raises(NotFound):
        await kube.update(CONFIG_MAPS, NS, objects.config_map("b"))

    third = await kube.update(CONFIG_MAPS, NS, objects.config_map("a", {"only": "this"}))
    assert (third["data"], uid(third)) == ({"only": "this"}, uid(first))


async def test_pod_defaults(kube):
    high = {"metadata": {"name": "high"}, "value": 7, "preemptionPolicy": "Never"}
    await kube.create(PRIORITY_CLASSES, "", high)
    main = {
        "name": "main",
        "image": "pause",
        "ports": [{"containerPort": 80}],
        "resources": {"limits": {"cpu": "2", "memory": "1Gi"}, "requests": {"cpu": "1"}},
    }
    spec = {"containers": [main], "priorityClassName": "high", "hostNetwork": True}
    manifest = {"metadata": {"name": "a"}, "spec": spec, "status": {"phase": "Running"}}

    async def admitted():
        try:
            return await kube.create(PODS, NS, manifest)
        except Refused:  # Admission learns of the class through a watch.
            return None

    pod = await until_async("the priority class to be known", admitted)
    spec, main = pod["spec"], pod["spec"]["containers"][0]
    assert main["resources"]["requests"] == {"cpu": "1", "memory": "1Gi"}
    assert main["ports"] == [{"containerPort": 80, "hostPort": 80, "protocol": "TCP"}]
    assert (spec["priority"], spec["preemptionPolicy"]) == (7, "Never")
    assert (spec["schedulerName"], pod["status"]["phase"]) == ("default-scheduler", "Pending")
    assert [t["tolerationSeconds"] for t in spec["tolerations"]] == [300, 300]
    with pytest.raises(Refused):
        await kube.patch(PODS, NS, "a", {"spec": {"nodeName": "n"}})


async def test_a_node_keeps_the_status_that_it_is_made_with(kube):
    await kube.create(NODES, "", objects.node("n", cpu=8))
    change = {"spec": {"unschedulable": True}, "status": {"allocatable": {"cpu": "1"}}}
    node = await kube.patch(NODES, "", "n", change)
    assert node["status"]["allocatable"]["cpu"] == "8"
    assert await names(kube, NODES, Scope(fields="spec.unschedulable=true")) == ["n"]


async def test_a_strategic_patch_merges_conditions_and_a_plain_one_replaces_them(kube):
    await running_pod(kube, "a")
    change = {"conditions": [{"type": "PodScheduled", "status": "False"}]}
    pod = await set_status(kube, "a", change, strategic=True)
    assert conditions(pod) == {"Ready": "True", "PodScheduled": "False"}
    assert version(await set_status(kube, "a", change, strategic=True)) == version(pod)
    assert conditions(await set_status(kube, "a", change)) == {"PodScheduled": "False"}
    with pytest.raises(Refused):
        await kube.patch(PODS, NS, "a", {"metadata": {"uid": "another"}}, subresource="status")


async def test_a_custom_kind_keeps_spec_and_status_apart(kube):
    body = {"metadata": {"name": "w"}, "spec": {"size": 1}, "status": {"seen": 9}}
    made = await kube.create(WIDGETS, NS, body)
    assert (made["metadata"]["generation"], made.get("status")) == (1, None)

    both = {"metadata": {"labels": {"a": "b"}}, "spec": {"size": 2}, "status": {"seen": 1}}
    found = await kube.patch(WIDGETS, NS, "w", both, subresource="status")
    assert (found["spec"], found["status"]) == ({"size": 1}, {"seen": 1})
    assert (found["metadata"]["generation"], found["metadata"].get("labels")) == (1, None)
    found = await kube.patch(WIDGETS, NS, "w", {**both, "status": {"seen": 2}})
    assert (found["metadata"]["generation"], found["status"]) == (2, {"seen": 1})

    stale = {"metadata": {"resourceVersion": version(made)}, "status": {"seen": 3}}
    with pytest.raises(Conflict):
        await kube.patch(WIDGETS, NS, "w", stale, subresource="status")
    with pytest.raises(Refused):
        await kube.patch(WIDGETS, NS, "w", both, strategic=True)
    with pytest.raises(Refused):
        await kube.update(WIDGETS, NS, body)

    # So only the resource version can guard a custom kind's status against a successor.
    foreign = {"metadata": {"uid": "another"}, "status": {"seen": 4}}
    found = await kube.patch(WIDGETS, NS, "w", foreign, subresource="status")
    assert (uid(found), found["status"]) == (uid(made), {"seen": 4})


async def test_a_finalizer_holds_a_deleted_object(kube):
    metadata = {"name": "w", "finalizers": ["contract.test/hold"]}
    made = await kube.create(WIDGETS, NS, {"metadata": metadata})
    await kube.delete(WIDGETS, NS, "w", uid(made))
    held = await kube.get(WIDGETS, NS, "w")
    assert held["metadata"]["deletionTimestamp"] and held["metadata"]["generation"] == 2
    await kube.delete(WIDGETS, NS, "w", uid(made))
    with pytest.raises(Refused):
        await kube.patch(WIDGETS, NS, "w", {"metadata": {"finalizers": ["contract.test/new"]}})
    await kube.patch(WIDGETS, NS, "w", {"metadata": {"finalizers": []}})
    seen = await changes(kube, WIDGETS, version(made), 2)
    assert [kind for kind, _ in seen] == ["MODIFIED", "DELETED"]


async def test_only_a_pod_that_may_be_running_is_deleted_gracefully(kube):
    waiting = await kube.create(PODS, NS, objects.pod("waiting"))
    running, done = await running_pod(kube, "running"), await running_pod(kube, "done")
    await set_status(kube, "done", {"phase": "Succeeded"})
    for pod in (waiting, running, done):
        await kube.delete(PODS, NS, pod["metadata"]["name"], uid(pod))
    assert await names(kube, PODS) == ["running"]
    assert (await kube.get(PODS, NS, "running"))["metadata"]["deletionGracePeriodSeconds"] == 30
    await kube.delete(PODS, NS, "running", uid(running), grace_s=0)
    assert await names(kube, PODS) == []

    seen = await changes(kube, PODS, version(waiting), 2, Scope(fields="metadata.name=waiting"))
    assert [kind for kind, _ in seen] == ["MODIFIED", "DELETED"]


async def test_a_bind_lands_once_and_touching_the_pod_revokes_it(kube):
    stale = await kube.create(PODS, NS, objects.pod("a"))
    waits = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "x"}
    pod = await set_status(kube, "a", {"conditions": [waits]}, strategic=True)
    for identity in ((uid(pod), version(stale)), ("another", version(pod))):
        with pytest.raises(Conflict):
            await kube.bind(NS, "a", *identity, "n")

    await kube.bind(NS, "a", uid(pod), version(pod), "no-such-node")
    pod = await kube.get(PODS, NS, "a")
    assert pod["spec"]["nodeName"] == "no-such-node"
    assert conditions(pod) == {"PodScheduled": "True"}
    assert "reason" not in pod["status"]["conditions"][0]
    with pytest.raises(Conflict):
        await kube.bind(NS, "a", uid(pod), version(pod), "no-such-node")
    with pytest.raises(NotFound):
        await kube.bind(NS, "b", uid(pod), version(pod), "n")


async def test_a_rehearsal_and_a_ping_change_nothing(kube):
    waiting, running = await kube.create(PODS, NS, objects.pod("a")), await running_pod(kube, "b")
    await kube.rehearse_bind(NS, "a", uid(waiting), "n")
    await kube.rehearse_eviction(NS, "b", uid(running))
    await kube.ping(PODS, Scope(NS))
    assert [await kube.get(PODS, NS, name) for name in "ab"] == [waiting, running]


async def test_a_gated_or_deleting_pod_cannot_be_bound(kube):
    pod = await kube.create(PODS, NS, objects.pod("a", schedulingGates=[{"name": "wait"}]))
    assert pod["status"]["conditions"][0]["reason"] == "SchedulingGated"
    with pytest.raises(Conflict):
        await kube.bind(NS, "a", uid(pod), version(pod), "n")
    change = {"metadata": {"finalizers": ["contract.test/hold"]}, "spec": {"schedulingGates": None}}
    await kube.patch(PODS, NS, "a", change)
    await kube.delete(PODS, NS, "a", uid(pod))
    with pytest.raises(Conflict):
        await kube.bind(NS, "a", uid(pod), version(await kube.get(PODS, NS, "a")), "n")


async def test_evictions_spend_the_disruption_budget(kube):
    web = {"app": "web"}
    first, second = [await running_pod(kube, name, labels=web) for name in "ab"]
    unready = await running_pod(kube, "unready", ready="False", labels=web)
    pending = await kube.create(PODS, NS, objects.pod("pending", labels=web))
    budget = {"minAvailable": 1, "selector": {"matchLabels": web}}
    await kube.create(DISRUPTION_BUDGETS, NS, {"metadata": {"name": "web"}, "spec": budget})
    with pytest.raises(Throttled) as uncounted:
        await kube.evict(NS, "a", uid(first))
    assert (uncounted.value.reason, uncounted.value.retry_after_s) == ("DisruptionBudget", 10)

    counts = {"currentHealthy": 2, "desiredHealthy": 1, "disruptionsAllowed": 1, "expectedPods": 4}
    await set_status(kube, "web", {"observedGeneration": 1, **counts}, DISRUPTION_BUDGETS)
    await kube.evict(NS, "a", uid(first))
    evicted = await kube.get(PODS, NS, "a")
    assert evicted["metadata"]["deletionTimestamp"]
    assert conditions(evicted)["DisruptionTarget"] == "True"
    with pytest.raises(Throttled) as blocked:
        await kube.evict(NS, "b", uid(second))
    assert blocked.value.reason == "DisruptionBudget"

    await running_pod(kube, "successor")
    with pytest.raises(Conflict):
        await kube.evict(NS, "successor", "another")
    assert "deletionTimestamp" not in (await kube.get(PODS, NS, "successor"))["metadata"]
    for free in (first, unready, pending):
        await kube.evict(NS, free["metadata"]["name"], uid(free))
    with pytest.raises(NotFound):
        await kube.evict(NS, "pending", uid(pending))


async def test_a_paged_list_is_one_moment_and_a_watch_goes_on_from_it(kube):
    made = [await kube.create(PODS, NS, objects.pod(f"p{number}")) for number in range(7)]
    stream = kube.list_pages(PODS)
    pages = [await anext(stream)]
    await kube.create(PODS, NS, objects.pod("p9"))
    await kube.delete(PODS, NS, "p6", uid(made[6]))
    pages += [page async for page in stream]
    assert [len(page.items) for page in pages] == [3, 3, 1]
    items = [decoded(item) for page in pages for item in page.items]
    assert [uid(item) for item in items] == [uid(pod) for pod in made]
    assert "kind" not in items[0]
    (moment,) = {page.version for page in pages}
    seen = await changes(kube, PODS, moment, 3)
    assert [(kind, pod["metadata"]["name"]) for kind, pod in seen] == [
        ("ADDED", "p9"),
        ("MODIFIED", "p6"),
        ("DELETED", "p6"),
    ]
    resumed = await changes(kube, PODS, version(seen[1][1]), 1)
    assert resumed == seen[2:]
    assert [page.items async for page in kube.list_pages(NODES)] == [[]]


async def test_selectors(kube):
    await kube.create(NAMESPACES, "", objects.namespace("other"))
    await kube.create(PODS, NS, objects.pod("a", labels={"x.io/tier": "web"}, nodeName="n"))
    await kube.create(PODS, NS, objects.pod("b", labels={"x.io/tier": "db", "old": ""}))
    await kube.create(PODS, "other", objects.pod("c", namespace="other"))
    for scope, expected in {
        Scope(namespace="other"): "c",
        Scope(labels="x.io/tier"): "ab",
        Scope(labels="!x.io/tier"): "c",
        Scope(labels="x.io/tier!=web"): "bc",
        Scope(labels="x.io/tier in (web, db),!old"): "a",
        Scope(labels="x.io/tier notin (db)"): "ac",
        Scope(labels="old="): "b",
        Scope(fields="spec.nodeName="): "bc",
        Scope(NS, fields="status.phase!=Failed,spec.nodeName!=n"): "b",
    }.items():
        assert await names(kube, PODS, scope) == list(expected), scope
    for scope in (Scope(labels="a in b"), Scope(fields="spec.priority=1")):
        with pytest.raises(Refused):
            await names(kube, PODS, scope)


async def test_an_object_enters_and_leaves_a_selected_watch(kube):
    made = await kube.create(CONFIG_MAPS, NS, objects.config_map("a"))
    watching = asyncio.create_task(changes(kube, CONFIG_MAPS, version(made), 3, Scope(NS, "on")))
    for value in ("1", "2", None):
        last = await kube.patch(CONFIG_MAPS, NS, "a", {"metadata": {"labels": {"on": value}}})
    seen = await watching
    assert [(kind, found["metadata"]["labels"]["on"]) for kind, found in seen] == [
        ("ADDED", "1"),
        ("MODIFIED", "2"),
        ("DELETED", "2"),
    ]
    assert version(seen[-1][1]) == version(last)


async def test_a_watch_carries_a_very_large_object(kube):
    small = await kube.create(CONFIG_MAPS, NS, objects.config_map("small"))
    data = {"text": "<\n" * 500_000}
    await kube.create(CONFIG_MAPS, NS, objects.config_map("large", data))
    ((_, seen),) = await changes(kube, CONFIG_MAPS, version(small), 1, Scope(NS))
    assert seen["data"] == data


async def test_a_forgotten_version_expires_inside_the_stream(kube, plane, simulated):
    first = await kube.create(PODS, NS, objects.pod("a"))
    await kube.create(PODS, NS, objects.pod("b"))
    if plane:
        plane.restart_api_server()
    else:
        simulated.compact()
    assert await names(kube, PODS) == ["a", "b"]

    async def accepted():
        stream = kube.watch(PODS, version(first))
        try:
            return await anext(stream) == [] and stream
        except Throttled:  # The watch cache is still filling.
            return None

    stream = await until_async("the watch to be accepted", accepted)
    with pytest.raises(Expired):
        await anext(stream)


async def test_a_cached_list_holds_what_a_watch_has_shown(kube):
    first = await running_pod(kube, "bound")
    for number in range(7):
        await kube.create(PODS, NS, objects.pod(f"p{number}"))
    await changes(kube, PODS, version(first), 7)
    found = await names(kube, PODS, Scope(fields="spec.nodeName=", cached=True))
    assert sorted(found) == [f"p{number}" for number in range(7)]


@pytest.mark.parametrize("resource", WORKLOADS, ids=lambda each: each.plural)
async def test_a_workload_is_listed_watched_and_read(kube, resource):
    kind, spec = resource.kind, {"replicas": 3}
    status = {"replicas": 2, "readyReplicas": 1}
    if kind == "DaemonSet":
        spec, status = (
            {},
            {"desiredNumberScheduled": 3, "currentNumberScheduled": 2, "numberReady": 1},
        )
    elif kind == "Job":
        spec, status = (
            {"completions": 3},
            {"active": 2, "ready": 1, "startTime": "2026-01-01T00:00:00Z"},
        )
    elif kind == "CronJob":
        spec, status = {}, {"active": [{"name": "a"}, {"name": "b"}]}
    made = await kube.create(resource, NS, kubelet.workload(kind, "w", **spec))
    await kube.patch(resource, NS, "w", {"status": status}, subresource="status")
    assert await names(kube, resource) == ["w"]
    await kube.delete(resource, NS, "w", uid(made))
    (_, changed), (last, _) = await changes(kube, resource, version(made), 2)
    seen = read_workload(kind, json.dumps(changed).encode())
    assert (last, seen.uid, seen.generation, seen.labels) == ("DELETED", uid(made), 1, {"app": "w"})
    assert (seen.desired, seen.current, seen.ready) == (
        (0, 2, 0) if kind == "CronJob" else (3, 2, 1)
    )


async def test_routine_events_can_be_left_out_of_a_list(kube):
    about = await kube.create(PODS, NS, objects.pod("p"))
    for reason in ("Scheduled", "Started", "BackOff", "Preempted"):
        await kube.create(EVENTS, NS, kubelet.event(reason.lower(), about, reason))
    scope = Scope(NS, fields=f"{WarningSource.listed.fields},involvedObject.kind=Pod")
    assert await names(kube, EVENTS, scope) == ["backoff", "preempted"]
