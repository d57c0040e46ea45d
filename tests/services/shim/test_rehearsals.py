"""Dry runs tell a policy against one node from a policy against the pod."""

import pytest

from support.objects import node, pod
from support.stage import in_gang
from support.stories import bound, logged, scheduled, story, world_with
from wakeline.events.types.evictions import EvictionRefused
from wakeline.events.types.placements import PlacementRevoked
from wakeline.services.common.kube.interface import NODES, PODS, Refused


def world_refusing(refused, others, *, in_dry_runs=True):
    """Returns the world, and the node of every bind and dry run."""
    asked = []

    async def admit(real, *args):
        asked.append(args[-1])
        if refused(args[-1]):
            raise Refused("a policy forbids it", 403)
        await real(*args)

    world = world_with(bind=admit, **({"rehearse_bind": admit} if in_dry_runs else {}))
    for name in others:
        world.api.add(NODES, node(name))
    return world, asked


def node_of(world, name):
    return world.api.find(PODS, "default", name)["spec"].get("nodeName")


@story
async def test_a_pod_finds_the_few_nodes_that_a_policy_leaves_it():
    world, _ = world_refusing(lambda name: name < "n80", [f"n{n:02}" for n in range(100)])
    world.api.add(PODS, pod("ours"))
    world.start_all()
    await world.run_for(300)
    assert node_of(world, "ours") >= "n80"
    assert len(logged(world, PlacementRevoked)) < 10


@story
async def test_a_refusal_on_every_node_backs_off_and_rules_out_none():
    world, asked = world_refusing(bool, [f"n{n}" for n in range(100)])
    world.api.add(PODS, pod("ours"))
    world.start_all()
    await world.run_for(120)
    assert (len(logged(world, PlacementRevoked)), len(asked)) == (7, 28)
    assert "on node a, Kubernetes refused the bind: a policy" in scheduled(world, "ours")["message"]
    assert not world.state.refused_nodes.by_key


@story
async def test_a_webhook_that_passes_every_dry_run_rules_out_no_node():
    world, _ = world_refusing(bool, "b", in_dry_runs=False)
    world.api.add(PODS, pod("ours"))
    world.start_all()
    await world.run_for(10)
    assert {each.accepted_on for each in logged(world, PlacementRevoked)} == {""}


@pytest.mark.parametrize("refused", "abc")
@story
async def test_nobody_is_evicted_from_a_node_that_a_gang_could_not_use(refused):
    world, _ = world_refusing(refused.__eq__, "bcd")
    for priority, name in enumerate("abcd"):
        world.api.add(PODS, pod(f"on-{name}", 3, nodeName=name, priority=priority))
    for number in range(3):
        world.api.add(PODS, pod(f"member{number}", 3, priority=9, **in_gang("g", 3)))
    world.start_all()
    await world.run_for(60)
    assert bound(world) == {f"on-{refused}", "member0", "member1", "member2"}
    assert [each.node for each in logged(world, EvictionRefused)] == [refused]
    assert logged(world, PlacementRevoked) == []


@pytest.mark.parametrize(("is_lifted", "started"), [(False, set()), (True, {"member0", "member1"})])
@story
async def test_a_gang_does_not_start_in_part_on_a_node_that_was_just_refused(is_lifted, started):
    refused = {"a"}
    world, _ = world_refusing(refused.__contains__, "b")
    world.api.add(PODS, pod("resident", "500m", nodeName="b"))
    world.api.add(PODS, pod("lone", "100m"))
    world.start_all()
    await world.run_for(20)
    assert [each.node for each in logged(world, PlacementRevoked)] == ["a"]
    if is_lifted:
        refused.clear()
    for number in range(2):
        world.api.add(PODS, pod(f"member{number}", 3, **in_gang("g", 2)))
    await world.run_for(400)
    assert bound(world) == {"resident", "lone", *started}
