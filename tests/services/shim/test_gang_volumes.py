"""No member of a gang is bound until the volumes of all are ready."""

import pytest

from support.objects import node, pod
from support.storage_objects import claim, mounts, storage_class, volume
from support.stories import bound, logged, story
from wakeline.events.types.placements import PlacementRevoked
from wakeline.services.common.kube.interface import NODES, PODS
from wakeline.services.common.kube.reading.storage import CLAIMS, STORAGE_CLASSES, VOLUMES
from wakeline.services.shim.volumes import BIND_TIMEOUT_S
from wakeline.services.simulation.cluster.volume_controller import VolumeController
from wakeline.services.simulation.world import World


def gang_on_a_node_each(**claims_by_member):
    world, size = World(), str(len(claims_by_member))
    marks = {"labels": {"wakeline.dev/gang": "g"}, "annotations": {"wakeline.dev/gang-size": size}}
    world.api.add(STORAGE_CLASSES, storage_class("csi"))
    for name, claims in claims_by_member.items():
        world.api.add(NODES, node(f"node-{name}"))
        world.api.add(PODS, pod(name, 3, volumes=mounts(*claims), **marks))
    world.start_all()
    return world


@pytest.mark.parametrize("trouble", ["none", "restart", "timeout"])
@story
async def test_members_wait_for_the_volume_of_another(trouble):
    world = gang_on_a_node_each(bare=[], ready=["old"], slow=["new"])
    world.api.add(VOLUMES, volume("disk"))
    world.api.add(CLAIMS, claim("old", volume="disk"))
    world.api.add(CLAIMS, claim("new", "csi"))
    await world.run_for(30)
    assert len(world.state.cluster.placed) == 3
    if trouble == "restart":
        world.restart("shim")
    await world.run_for(BIND_TIMEOUT_S if trouble == "timeout" else 30)
    assert bound(world) == set()
    if trouble == "timeout":
        reasons = {each.name: each.reason for each in logged(world, PlacementRevoked)}
        assert reasons.keys() == {"bare", "ready", "slow"}
        assert reasons["bare"].startswith("its gang's member slow cannot start: claim new was not")
    VolumeController(world.cluster)
    await world.settle()
    assert bound(world) == {"bare", "ready", "slow"}


@story
async def test_members_that_share_a_new_claim_go_to_different_nodes():
    world = gang_on_a_node_each(a=["data"], b=["data"], c=["data"])
    world.api.add(CLAIMS, claim("data", "csi", accessModes=["ReadWriteMany"]))
    await world.run_for(30)
    assert (len(world.state.cluster.placed), bound(world)) == (3, set())
    VolumeController(world.cluster)
    await world.settle()
    assert len({each["spec"]["nodeName"] for each in world.api.items(PODS)}) == 3
    assert not logged(world, PlacementRevoked)
