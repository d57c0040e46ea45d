"""Volumes: what placements promise each other, and how the shim gets claims bound."""

import pytest

from support import storage_objects as storage
from support.nats import NatsServer
from support.objects import node, pod
from support.placing import Placing
from support.programs import until
from support.scene import Scene, fact_of
from support.services import Services
from support.storage_objects import NO_PROVISIONER, claim, mounts, storage_class, volume
from wakeline.projections.state import State
from wakeline.projections.volume_plans import VolumePlan
from wakeline.services.common.kube.interface import NODES, PODS
from wakeline.services.common.kube.reading.storage import (
    CLAIMS,
    SELECTED_NODE,
    STORAGE_CLASSES,
    VOLUMES,
)
from wakeline.services.shim.volumes import BIND_TIMEOUT_S
from wakeline.services.simulation.cluster.volume_controller import VolumeController
from wakeline.services.simulation.loop import run_virtual
from wakeline.services.simulation.world import World

LOCAL = storage_class("local", NO_PROVISIONER)
RESOURCES = {each.kind: each for each in (NODES, PODS, CLAIMS, VOLUMES, STORAGE_CLASSES)}


def user_of(*claims, name=None):
    return pod(name or claims[0], volumes=mounts(*claims))


def three_pods_for_two_disks():
    disks = [volume("disk-a", "local", on=["a"]), volume("disk-b", "local", on=["b"])]
    claims = [claim(name, "local") for name in "xyz"]
    return [node("a"), node("b"), LOCAL, *disks, *claims, *map(user_of, "xyz")]


def world_of(*manifests):
    world = World()
    for manifest in manifests:
        world.api.add(RESOURCES[manifest["kind"]], manifest)
    return world


def nodes_of(world):
    return {p["metadata"]["name"]: p["spec"].get("nodeName") for p in world.api.items(PODS)}


def revocations(world):
    return sum(entry.data.count(b'"placement.revoked"') for entry in world.log.entries)


def test_a_static_volume_is_promised_once_and_the_promise_survives_a_restart():
    disks = volume("big", "local", "9Gi", on=["a"]), volume("small", "local", "2Gi", on=["a"])
    scene = Scene(node("a"), node("b"), LOCAL, *disks, *(claim(name, "local") for name in "xyz"))
    for name in "yx":
        scene.place(scene.add(user_of(name)), "a")
    for state in (scene.state, State.restore(scene.state.save())):
        plan = VolumePlan(state.storage)
        assert {uid[-1]: each.name for uid, each in plan.volumes.items()} == {
            "y": "small",
            "x": "big",
        }
        placer = Placing(state)
        assert placer.select_node(fact_of(user_of("z"))).nodes == {"NoVolumeAvailable": 2}
        assert placer.select_node(fact_of(user_of("x", name="sharer"))).node == "a"


def test_pods_that_share_an_unprovisioned_claim_follow_the_first():
    placer = Placing(Scene(node("a"), node("b"), storage_class("csi"), claim("x", "csi")).state)
    placer.assume(fact_of(user_of("x")), "b")
    assert placer.select_node(fact_of(user_of("x", name="sharer"))).node == "b"


def test_assumed_pods_count_toward_attach_limits_and_a_shared_disk_counts_once():
    claims = [claim(name, volume=name) for name in "xy"]
    placer = Placing(Scene(node("a"), storage.csi_node("a", 1), *map(volume, "xy"), *claims).state)
    placer.assume(fact_of(user_of("x")), "a")
    assert placer.filter_node(fact_of(user_of("y")), "a") == "AttachLimit"
    assert placer.filter_node(fact_of(user_of("x", name="sharer")), "a") == ""


def test_an_ephemeral_claim_must_belong_to_its_pod():
    scene = Scene(node("a"), storage_class("csi"))
    fact = fact_of(pod("p", volumes=[{"name": "scratch", "ephemeral": {}}]))
    scene.add(claim("p-scratch", "csi"), owner_uid="an earlier pod")
    assert Placing(scene.state).select_node(fact).code == "ClaimUnusable"
    scene.add(claim("p-scratch", "csi"), owner_uid=fact.uid)
    assert Placing(scene.state).select_node(fact).node == "a"


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("write", range(1, 6))
def test_claims_are_bound_rightly_wherever_the_shim_crashes(write, after):
    async def story():
        *cluster, x, y, z = three_pods_for_two_disks()
        world = world_of(*cluster)
        VolumeController(world.cluster)
        world.start_all()
        await world.settle()
        world.crash_at_write("shim", write, after=after)
        for manifest in (x, y, z):
            world.api.add(PODS, manifest)
        await world.settle()
        bound = {name: at for name, at in nodes_of(world).items() if at}
        assert sorted(bound.values()) == ["a", "b"]
        for name, at in bound.items():
            assert world.api.get(CLAIMS, "default", name)["spec"]["volumeName"] == f"disk-{at}"

    run_virtual(story())


def test_a_pod_is_placed_again_when_its_provisioner_gives_up_or_never_answers():
    async def story():
        world = world_of(node("a"), storage_class("csi"), claim("x", "csi"), user_of("x"))
        world.start_all()
        await world.settle()

        def selected():
            marks = world.api.get(CLAIMS, "default", "x")["metadata"].get("annotations", {})
            return marks.get(SELECTED_NODE)

        assert (selected(), nodes_of(world), revocations(world)) == ("a", {"x": None}, 0)
        given_up = {"metadata": {"annotations": {SELECTED_NODE: None}}}
        world.api.patch(CLAIMS, "default", "x", given_up)
        await world.settle()
        assert (selected(), revocations(world)) == ("a", 1)
        await world.run_for(BIND_TIMEOUT_S + 30)
        assert (nodes_of(world), revocations(world)) == ({"x": None}, 2)
        VolumeController(world.cluster)
        await world.settle()
        assert nodes_of(world) == {"x": "a"}

    run_virtual(story())


def test_a_volume_that_someone_else_takes_first_is_left_to_them():
    async def story():
        disks = volume("disk-a", "local", on=["a"]), volume("disk-b", "local", on=["b"])
        world = world_of(node("a"), node("b"), LOCAL, *disks, claim("x", "local"), user_of("x"))
        VolumeController(world.cluster)
        theirs = {"namespace": "default", "name": "theirs"}

        def take_it(call):
            if call.verb == "patch" and world.state.cluster.placed:
                world.instances["shim"].before_write = None
                world.api.patch(VOLUMES, "", "disk-a", {"spec": {"claimRef": theirs}})

        world.instance("shim").before_write = take_it
        world.start_all()
        await world.settle()
        assert world.api.get(VOLUMES, "", "disk-a")["spec"]["claimRef"] == theirs
        assert (nodes_of(world), revocations(world)) == ({"x": "b"}, 1)

    run_virtual(story())


@pytest.mark.real
def test_claims_are_bound_by_the_real_volume_controller(real_cluster, tmp_path):
    claims = "/api/v1/namespaces/default/persistentvolumeclaims"
    real_cluster.run_controller_manager("persistentvolume-binder-controller")
    for manifest in (*three_pods_for_two_disks(), storage_class("csi"), claim("new", "csi")):
        real_cluster.create(manifest)
    real_cluster.create(user_of("new"))
    with (
        NatsServer(tmp_path / "nats") as nats,
        Services(tmp_path, nats.url, real_cluster.kubeconfig) as services,
    ):
        services.start_all()

        def asked_for():
            made = real_cluster.get(f"{claims}/new")["metadata"]
            return made.get("annotations", {}).get(SELECTED_NODE) and made

        meta = until("a node to be selected for the claim", asked_for)
        assert "new" not in real_cluster.placements()
        selected = meta["annotations"][SELECTED_NODE]
        holder = {key: meta[key] for key in ("namespace", "name", "uid")}
        real_cluster.create(volume("made", "csi", on=[selected], claimRef=holder))
        until("three pods to be bound", lambda: len(real_cluster.placements()) == 3)
        services.check_running()
    bound = real_cluster.placements()
    assert bound.pop("new") == selected
    assert sorted(bound.values()) == ["a", "b"]
    for name, at in bound.items():
        assert real_cluster.get(f"{claims}/{name}")["spec"]["volumeName"] == f"disk-{at}"
