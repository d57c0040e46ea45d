"""A kind that cannot be read delays only the work that depends on it."""

import pytest

from support import storage_objects as storage
from support.asking import explained, played, texts
from support.objects import node, pod
from support.serving import Site
from support.stage import in_gang
from support.stories import bound, logged, story
from support.workers import group, worker_set
from wakeline.events.types.evictions import EvictionOrdered
from wakeline.events.types.lifecycle import EraStarted
from wakeline.events.types.placements import PodDeferred
from wakeline.services.common.kube.interface import NODES, PODS, WORKER_SETS
from wakeline.services.common.kube.reading import storage as kinds
from wakeline.services.common.kube.reading.batch import POD_GROUPS
from wakeline.services.common.query.status import blockers, warnings
from wakeline.services.common.runtime.retention import Retention
from wakeline.services.common.telemetry.health import readiness
from wakeline.services.simulation.kube_port import KubePort
from wakeline.services.simulation.serving import model
from wakeline.services.simulation.world import World

IN_GROUP = {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}
WITH_VOLUMES = {"with-bound", "with-new", "with-sized"}


def apart_from(app, **namespaces):
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": app}}}
    rule = {"requiredDuringSchedulingIgnoredDuringExecution": [term | namespaces]}
    return {"affinity": {"podAntiAffinity": rule}}


def add_pod_group(world, size):
    body = {"metadata": {"name": "g", "namespace": "default"}, "spec": {"minMember": size}}
    world.api.add(POD_GROUPS["coscheduling"], body)


def add_one_of_each(world):
    api, of_team = world.api, {"namespaceSelector": {"matchLabels": {"team": "x"}}}
    api.add(NODES, node("a"))
    api.add(kinds.STORAGE_CLASSES, storage.storage_class("any", "other.example.com"))
    api.add(kinds.STORAGE_CLASSES, storage.storage_class("sized"))
    api.add(kinds.CSI_DRIVERS, storage.csi_driver())
    api.add(kinds.CSI_CAPACITIES, storage.csi_capacity("c", "sized", {}, capacity="9Gi"))
    api.add(kinds.VOLUMES, storage.volume("v"))
    api.add(kinds.CLAIMS, storage.claim("bound", volume="v"))
    api.add(kinds.CLAIMS, storage.claim("new", "any"))
    api.add(kinds.CLAIMS, storage.claim("sized", "sized"))
    for name in ("bound", "new", "sized"):
        api.add(PODS, pod(f"with-{name}", volumes=storage.mounts(name)))
    add_pod_group(world, 1)
    api.add(PODS, pod("member", **IN_GROUP))
    api.add(PODS, pod("plain"))
    api.add(PODS, pod("apart", **apart_from("none")))
    api.add(PODS, pod("apart-from-team", **apart_from("none", **of_team)))
    api.add(PODS, pod("resident", nodeName="a", **apart_from("shunned", **of_team)))
    api.add(PODS, pod("shunned", labels={"app": "shunned"}))


def waits(world):
    return {pod.fact.name: pod.wait for pod in world.state.cluster.pending.values()}


@pytest.mark.parametrize(
    ("plural", "waiting"),
    [
        ("persistentvolumeclaims", WITH_VOLUMES),
        ("persistentvolumes", WITH_VOLUMES),
        ("csinodes", WITH_VOLUMES),
        ("storageclasses", {"with-new", "with-sized"}),
        ("csidrivers", {"with-new", "with-sized"}),
        ("csistoragecapacities", {"with-sized"}),
        ("namespaces", {"apart-from-team", "shunned"}),
        ("podgroups", {"member"}),
        *((plural, set()) for plural in ("poddisruptionbudgets", "workersets", "models")),
    ],
)
@story
async def test_only_pods_that_need_the_kind_wait_also_in_a_new_era(plural, waiting):
    world = World(1)
    world.network.forbidden.add(plural)
    add_one_of_each(world)
    world.start_all()
    for _ in range(2):
        await world.run_for(5)
        assert set(waits(world)) == waiting
        assert "plain" in bound(world)
        for wait in waits(world).values():
            assert (wait.code, wait.unschedulable) == ("NotInSync", False)
            assert f"cannot list {plural}" in wait.message
        assert blockers(world.state) == []
        assert f"cannot list {plural}" in warnings(world.state)[0]
        await world.start_era()
    await world.run_for(5)
    for name in ("shim", "controller"):
        assert all(check.passed for check in await readiness(world.instances[name].host))
    world.network.forbidden.clear()
    await world.run_for(5)
    assert (waits(world), warnings(world.state)) == ({}, [])


@pytest.mark.parametrize("plural", ["nodes", "pods", "configmaps"])
@story
async def test_nothing_is_placed_without_nodes_pods_or_the_queue_file(plural):
    world = World(1)
    world.network.forbidden.add(plural)
    add_one_of_each(world)
    world.start_all()
    await world.run_for(20)
    assert bound(world) == {"resident"}
    assert f"cannot list {plural}" in blockers(world.state)[0]


@pytest.mark.parametrize(("takes_s", "first"), [(1, "with-bound"), (3600, "plain")])
@story
async def test_a_first_list_is_awaited_briefly(takes_s, first, monkeypatch):
    world, reach = World(1), KubePort._reach_kind

    async def slowly(self, resource):
        await world.run_for(takes_s if resource == kinds.CLAIMS else 0)
        await reach(self, resource)

    monkeypatch.setattr(KubePort, "_reach_kind", slowly)
    world.api.add(NODES, node("a"))
    world.api.add(kinds.VOLUMES, storage.volume("v"))
    world.api.add(kinds.CLAIMS, storage.claim("bound", volume="v"))
    world.api.add(PODS, pod("with-bound", 3, priority=9, volumes=storage.mounts("bound")))
    world.api.add(PODS, pod("plain", 3))
    world.start_all()
    await world.run_for(4)
    assert bound(world) == {first}
    assert len(logged(world, PodDeferred)) == 1


@pytest.mark.parametrize("plural", ["poddisruptionbudgets", "podgroups"])
@story
async def test_nobody_is_evicted_while_what_may_protect_it_is_unknown(plural):
    world = World(1)
    world.network.forbidden.add(plural)
    world.api.add(NODES, node("a"))
    add_pod_group(world, 2)
    for name in ("m0", "m1"):
        world.api.add(PODS, pod(name, 2, nodeName="a", **IN_GROUP))
    world.api.add(PODS, pod("urgent", 2, priority=9))
    world.start_all()
    await world.run_for(120)
    assert logged(world, EvictionOrdered) == []
    world.network.forbidden.clear()
    await world.run_for(60)
    assert bound(world) == {"urgent"}


@story
async def test_worker_sets_run_and_suspend_while_other_kinds_are_unreadable():
    world = World(1)
    world.network.forbidden |= {"pipelines", "csistoragecapacities", "podgroups"}
    world.api.add(NODES, node("a"))
    world.api.add(WORKER_SETS, worker_set())
    world.start_all()
    await world.run_for(5)
    assert len(bound(world)) == 3
    world.api.patch(WORKER_SETS, "default", "train", {"spec": {"suspend": True}})
    await world.run_for(60)
    assert bound(world) == set()


def forbid(world, plural):
    world.network.forbidden.add(plural)
    world.cluster.break_watches()


@story
async def test_workers_are_no_victims_while_unknown_also_once_the_controller_has_stopped():
    world = World(1)
    world.api.add(NODES, node("a"))
    world.api.add(WORKER_SETS, worker_set(group(replicas=4, cpu="1", minReplicas=4)))
    world.start_all()
    await world.settle()
    forbid(world, "workersets")
    await world.start_era()
    await world.run_for(5)
    world.stop("controller")
    world.api.add(PODS, pod("urgent", 1, priority=9))
    await world.run_for(120)
    assert (len(bound(world)), logged(world, EvictionOrdered)) == (4, [])


@story
async def test_a_gang_that_cannot_be_judged_holds_no_room_back():
    world = World(1)
    world.api.add(NODES, node("a"))
    world.api.add(PODS, pod("running", 4, nodeName="a"))
    add_pod_group(world, 2)
    for name in ("m0", "m1"):
        world.api.add(PODS, pod(name, 2, **IN_GROUP))
    world.start_all()
    await world.run_for(30)
    assert [each.phase for each in world.state.gangs.by_id.values()] == ["holding"]
    forbid(world, "podgroups")
    await world.run_for(5)
    world.api.delete(PODS, "default", "running", grace_s=0)
    world.api.add(PODS, pod("plain", 1))
    await world.run_for(5)
    assert bound(world) == {"plain"}


@story
async def test_a_partly_placed_gang_still_times_out():
    world, member = World(1), in_gang("g", 2, timeout_s=60)
    world.network.forbidden.add("csinodes")
    world.api.add(NODES, node("a"))
    world.api.add(PODS, pod("m0", nodeName="a", **member))
    world.api.add(PODS, pod("m1", volumes=storage.mounts("data"), **member))
    world.start_all()
    await world.run_for(120)
    assert [each.reason for each in logged(world, EvictionOrdered)] == ["GangIncomplete"]


@pytest.mark.parametrize(("was_readable", "eras"), [(True, 0), (False, 1)])
@story
async def test_no_era_starts_by_age_if_it_would_forget_a_kind(was_readable, eras):
    world = World(1)
    if not was_readable:
        forbid(world, "models")
    world.start_all()
    await world.run_for(5)
    forbid(world, "models")
    scheduler = world.instances["scheduler"]
    scheduler.process.spawn(Retention(2**30, 100, None)(scheduler.host))
    await world.run_for(150)
    assert len(logged(world, EraStarted)) == eras
    world.network.forbidden.clear()
    await world.run_for(20)
    assert len(logged(world, EraStarted)) == 1


@story
async def test_the_gateway_drops_a_deleted_model_while_another_kind_is_unreadable():
    site = Site()
    await site.serve(model("m"))
    forbid(site, "workersets")
    await site.start_era()
    await site.run_for(20)
    site.delete("m")
    await site.run_for(30)
    assert (await site.infer("m"))[0] == 404


@story
async def test_a_kind_that_is_not_served_needs_no_right():
    world = World(1)
    world.network.forbidden.add("podgroups")
    for resource in POD_GROUPS.values():
        world.cluster.serve(resource, False)
    world.start_all()
    await world.run_for(12)
    assert warnings(world.state) == []
    world.cluster.serve(POD_GROUPS["volcano"])
    await world.run_for(12)
    assert "cannot list podgroups" in warnings(world.state)[0]


def test_why_names_the_kind():
    async def incident(world):
        world.network.forbidden.add("podgroups")
        add_one_of_each(world)
        world.start_all()

    answer = explained(played(incident), "pod/default/member")
    assert "depends on podgroups.scheduling.x-k8s.io" in answer.summary
    assert "list and watch podgroups.scheduling.x-k8s.io" in texts(answer.remedies)[0]
