"""A gang that fits starts, however its members must be arranged."""

import pytest

from support import storage_objects as storage
from support.objects import node, pod
from support.stage import in_gang
from support.stories import bound, story
from wakeline.services.common.kube.interface import NODES, PODS
from wakeline.services.common.kube.reading.storage import CLAIMS, STORAGE_CLASSES
from wakeline.services.simulation.cluster.volume_controller import VolumeController
from wakeline.services.simulation.world import World


def member(size, app="g", near=None):
    marks = in_gang("g", size)
    marks["labels"]["app"] = app
    if near:
        term = {"labelSelector": {"matchLabels": {"app": near}}, "topologyKey": "rack"}
        marks["affinity"] = {
            "podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
        }
    return marks


def racks(stage, **sizes):
    for rack, size in sizes.items():
        for number in range(size):
            stage.node(f"{rack}{number}", 4, labels={"rack": rack})
    return stage


def test_a_gang_takes_the_tightest_rack_that_holds_it(stage_of):
    stage = racks(stage_of(), a=2, b=5, c=3)
    stage.pods("m", 3, 4, **member(3, near="g"))
    stage.run()
    assert sorted(map(stage.node_of, stage.placed())) == ["c0", "c1", "c2"]


@pytest.mark.parametrize("preempting", [False, True])
def test_workers_that_follow_their_launcher_find_a_rack_together(stage_of, preempting):
    stage = racks(stage_of(), a=2, b=3)
    for name in list(stage.state.cluster.nodes) if preempting else ():
        stage.pod(f"low-{name}", 4, on=name)
    stage.pods("worker", 2, 4, priority=5, **member(3, "worker", near="launcher"))
    stage.pod("launcher", 1, priority=5, **member(3, "launcher"))
    stage.run()
    stage.remove(*stage.victims())
    stage.run()
    assert sorted(stage.node_of(name) for name in ("launcher", "worker0", "worker1")) == [
        "b0",
        "b1",
        "b2",
    ]


def test_no_member_takes_the_only_node_of_another(stage_of):
    stage = stage_of(4, 4)
    stage.pod("chief", 1, nodeSelector={"kubernetes.io/hostname": "n0"}, **in_gang("g", 2))
    stage.pod("worker", 4, **in_gang("g", 2))
    stage.run()
    assert (stage.node_of("chief"), stage.node_of("worker")) == ("n0", "n1")


def test_members_are_rearranged_when_the_largest_first_leaves_gaps(stage_of):
    stage = stage_of(10, 10)
    for number, cpu in enumerate((5, 4, 3, 3, 3, 2)):
        stage.pod(f"m{number}", cpu, **in_gang("g", 6))
    stage.run()
    assert len(stage.placed()) == 6


def world_with_claim(mode):
    world = World(1)
    for name in "ab":
        world.api.add(NODES, node(name, 4))
    world.api.add(STORAGE_CLASSES, storage.storage_class("slow"))
    claim = storage.claim("data", "slow")
    claim["spec"]["accessModes"] = [mode]
    world.api.add(CLAIMS, claim)
    return world


@story
async def test_no_member_is_bound_until_every_volume_is_ready():
    world = world_with_claim("ReadWriteOnce")
    world.api.add(PODS, pod("x", 3, volumes=storage.mounts("data"), **in_gang("g", 2)))
    world.api.add(PODS, pod("y", 3, **in_gang("g", 2)))
    world.start_all()
    await world.run_for(1300)
    assert bound(world) == set()
    world.api.delete(PODS, "default", "x")
    await world.run_for(5)
    assert (bound(world), world.state.cluster.placed) == (set(), {})


@story
async def test_members_on_two_nodes_share_a_claim_that_is_yet_to_be_provisioned():
    world = world_with_claim("ReadWriteMany")
    for name in "xy":
        world.api.add(PODS, pod(name, 3, volumes=storage.mounts("data"), **in_gang("g", 2)))
    world.start_all()
    await world.run_for(30)
    assert (bound(world), len(world.state.cluster.placed)) == (set(), 2)
    VolumeController(world.cluster)
    await world.run_for(30)
    assert bound(world) == {"x", "y"}
