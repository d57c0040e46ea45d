"""Life beside another scheduler: its nominated pods, our own, and one that shares our name."""

import pytest

from support import storage_objects as storage
from support.asking import explained, played, texts
from support.objects import container, node, pod
from support.stage import Stage, in_gang, of_type
from support.stories import bound, story
from wakeline.services.common.kube.interface import NODES, PODS
from wakeline.services.common.kube.reading.storage import CLAIMS, STORAGE_CLASSES
from wakeline.services.common.query.status import warnings
from wakeline.services.simulation.world import World

WEB = {"app": "web"}
ON_PORT_80 = {"containers": [container(ports=[{"containerPort": 80, "hostPort": 80}])]}


def rule(kind):
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": WEB}}
    return {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def nominate(stage, cpu=2, on="n0", **fields):
    stage.pod("theirs", cpu, scheduler="other", priority=5, fact={"nominated": on}, **fields)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("priority", [0, 5, 6])
def test_a_nominee_keeps_its_room_from_any_priority(priority, restarts):
    stage = Stage(4, restarts=restarts)
    nominate(stage)
    stage.pods("p", 5, priority=priority)
    stage.run()
    assert len(stage.placed()) == 2
    assert "room is kept for pod default/theirs" in stage.wait("p4").message


def test_a_nominee_keeps_no_room_while_it_could_not_run_there():
    stage = Stage(4)
    stage.pod("vast", 5, scheduler="other", fact={"nominated": "n0"})
    nominate(stage, nodeSelector={"pool": "x"})
    stage.pods("p", 2)
    stage.run()
    stage.node("n0", 4, labels={"pool": "x"})
    stage.pod("late")
    stage.run()
    assert stage.placed() == ["p0", "p1"]


@pytest.mark.parametrize("end", ["is withdrawn", "moves", "is deleted", "binds elsewhere"])
def test_the_room_is_used_again_when_the_nomination_ends(end):
    stage = Stage(4)
    nominate(stage)
    stage.pods("p", 4, **in_gang("g", 4))
    stage.run()
    assert stage.placed() == []
    if end == "is deleted":
        stage.status("theirs", "Pending", terminating=True)
    elif end == "binds elsewhere":
        stage.pod("theirs", 2, on="n9", scheduler="other")
    else:
        nominate(stage, on="n9" if end == "moves" else "")
    stage.run()
    assert len(stage.placed("p")) == 4


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (ON_PORT_80, ON_PORT_80),
        (rule("podAntiAffinity"), {"labels": WEB}),
        ({"labels": WEB}, rule("podAntiAffinity")),
        ({"labels": WEB}, rule("podAffinity")),
        ({"labels": WEB, **ON_PORT_80}, rule("podAffinity") | ON_PORT_80),
    ],
)
def test_a_nominee_keeps_its_ports_and_its_distance_and_attracts_nobody(theirs, ours):
    stage = Stage(4)
    nominate(stage, **theirs)
    stage.pod("ours", **ours)
    stage.pod("plain")
    stage.run()
    assert stage.placed() == ["plain"]
    stage.remove("theirs")
    stage.run()
    assert bool(stage.node_of("ours")) == ("podAffinity" not in ours.get("affinity", ()))


def test_a_nominee_evens_out_no_spread():
    stage = Stage(4, 1)
    spread = {"topologyKey": "kubernetes.io/hostname", "maxSkew": 1}
    spread |= {"labelSelector": {"matchLabels": WEB}}
    stage.pod("resident", on="n0", labels=WEB)
    stage.pod("filler", on="n1")
    nominate(stage, 1, on="n1", labels=WEB)
    stage.pod("ours", labels=WEB, topologySpreadConstraints=[spread])
    stage.run()
    assert stage.node_of("ours") == ""


def test_a_round_pays_for_the_nominees_that_it_looks_at():
    stage = Stage(*[64] * 20, reviews=False)
    for number in range(1000):
        marks = {"labels": {"index": str(number)}, "fact": {"nominated": "n0"}}
        stage.pod(f"theirs{number}", "1m", scheduler="other", **marks)
    for number in range(100):
        stage.pod(f"p{number}", f"{number + 1}m", **rule("podAntiAffinity"))
    assert len(of_type(stage.planner.decide(stage.now_ms), "pod.placed")) < 10
    stage.run()
    assert len(stage.placed("p")) == 100


def test_a_preemptor_does_not_count_on_room_that_is_cleared_for_a_nominee():
    stage = Stage(4)
    stage.pods("low", 4, on="n0")
    nominate(stage)
    for name in ("low0", "low1"):
        stage.status(name, terminating=True)
    stage.pod("ours", 1, priority=3)
    stage.run(60)
    assert len(stage.victims()) == 1


def test_why_names_the_nominee():
    async def incident(world):
        world.api.add(NODES, node("a"))
        world.api.add(PODS, pod("theirs", 3, scheduler="other"))
        status = {"status": {"nominatedNodeName": "a"}}
        world.api.patch(PODS, "default", "theirs", status, subresource="status")
        world.api.add(PODS, pod("ours", 3))
        world.start_all()

    answer = explained(played(incident), "pod/default/ours")
    assert any("kept for pod default/theirs" in each for each in texts(answer.findings))


def nominations(world):
    found = {
        p["metadata"]["name"]: p["status"].get("nominatedNodeName") for p in world.api.items(PODS)
    }
    return {name: node for name, node in found.items() if node}


async def full_cluster():
    """It has no kubelet, so evicted pods stay."""
    world = World(1, stand_ins=False)
    for name, cpu in (("a", 4), ("b", 2)):
        world.api.add(NODES, node(name, cpu))
        world.api.add(PODS, pod(f"on-{name}", cpu, nodeName=name))
        world.api.patch(
            PODS, "default", f"on-{name}", {"status": {"phase": "Running"}}, subresource="status"
        )
    world.start_all()
    await world.settle()
    return world


@story
async def test_preemptors_are_nominated_until_their_order_ends():
    world = await full_cluster()
    for name, cpu in (("small", 2), ("large", 4)):
        world.api.add(PODS, pod(name, cpu, priority=9, **in_gang("g", 2)))
    await world.run_for(60)
    assert nominations(world) == {"small": "b", "large": "a"}
    world.restart("shim")
    await world.run_for(5)
    assert nominations(world) == {"small": "b", "large": "a"}
    world.api.delete(PODS, "default", "small", grace_s=0)
    await world.run_for(5)
    assert nominations(world) == {}


@story
async def test_a_gang_that_only_holds_room_is_not_nominated_so_that_nodes_are_added_for_it():
    world = await full_cluster()
    for name in ("m0", "m1"):
        world.api.add(PODS, pod(name, 2, **in_gang("g", 2)))
    await world.run_for(60)
    assert [each.phase for each in world.state.gangs.by_id.values()] == ["holding"]
    assert nominations(world) == {}


@story
async def test_a_pod_that_waits_for_its_volume_is_nominated_and_a_plain_one_is_not():
    world = World(1)
    world.api.add(NODES, node("a"))
    world.api.add(STORAGE_CLASSES, storage.storage_class("slow"))
    world.api.add(CLAIMS, storage.claim("data", "slow"))
    world.api.add(PODS, pod("with-volume", volumes=storage.mounts("data")))
    world.api.add(PODS, pod("plain"))
    world.start_all()
    await world.run_for(5)
    assert (nominations(world), bound(world)) == ({"with-volume": "a"}, {"plain"})


def bind_by_hand(world, name):
    metadata = world.api.find(PODS, "default", name)["metadata"]
    world.api.bind("default", name, metadata["uid"], metadata["resourceVersion"], "a")


@story
async def test_binds_by_another_scheduler_of_our_name_are_told_only_while_it_is_at_work(caplog):
    world = World(1)
    world.api.add(NODES, node("a"))
    for name, scheduler in (("p", "wakeline"), ("q", "wakeline"), ("theirs", "other")):
        world.api.add(PODS, pod(name, 5, scheduler=scheduler))
    world.api.add(PODS, pod("ours"))
    world.start_all()
    await world.settle()
    bind_by_hand(world, "theirs")
    await world.settle()
    world.crash("shim")
    bind_by_hand(world, "q")
    world.start("shim")
    await world.settle()
    assert warnings(world.state) == []
    bind_by_hand(world, "p")
    await world.settle()
    for said in (warnings(world.state)[0], caplog.text):
        assert "Something else bound pod default/p to a" in said
    await world.run_for(600)
    world.api.add(PODS, pod("later"))
    await world.settle()
    assert warnings(world.state) == []


@pytest.mark.parametrize("restarts", [False, True])
def test_a_preemptor_whose_room_another_scheduler_keeps_taking_evicts_ever_more_seldom(restarts):
    stage, evicted_by_minute = Stage(*[4] * 10, restarts=restarts), []
    for number in range(40):
        stage.pod(f"low{number}", on=f"n{number // 4}")
    stage.pod("urgent", 2, priority=9)
    for _ in range(22):
        stage.run(60)
        while victims := stage.victims():
            for name in victims:
                stage.pod(f"theirs-{name}", on=stage.node_of(name), scheduler="other")
                stage.remove(name)
            stage.run()
        evicted_by_minute.append(40 - len(stage.placed("low")))
    assert evicted_by_minute == [4] + [6] * 4 + [8] * 16 + [10]
    assert "preemption is paused: 5 times" in stage.wait("urgent").message
    stage.remove(*stage.placed("theirs"))
    stage.run()
    assert stage.node_of("urgent")
