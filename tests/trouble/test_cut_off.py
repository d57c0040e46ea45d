"""A leader that loses Kubernetes, and not the log."""

import asyncio

import pytest

from support.objects import node, pod
from support.stories import bound, logged, story
from wakeline.events.types.lifecycle import SourceLost, SourceReached, TermClaimed
from wakeline.services.common.kube.interface import NODES, PODS
from wakeline.services.common.query.status import blockers
from wakeline.services.common.telemetry.health import readiness
from wakeline.services.simulation.kube_port import KubePort
from wakeline.services.simulation.world import World

USING_KUBERNETES = ("shim", "shim@2", "controller", "controller@2")


@pytest.fixture(params=["refused", "swallowed"], autouse=True)
def how_calls_fail(request, monkeypatch):
    ping = KubePort.ping

    async def swallowed(self, *what):
        if "kube" in self._connection.cut:
            await asyncio.sleep(3600)
        await ping(self, *what)

    if request.param == "swallowed":
        monkeypatch.setattr(KubePort, "ping", swallowed)


async def running(standbys=True):
    world = World(1)
    world.api.add(NODES, node("a"))
    world.start_all(standbys=standbys)
    await world.settle()
    return world


@pytest.mark.parametrize("role", ["shim", "controller"])
@story
async def test_a_healthy_standby_takes_over_within_30_s_and_keeps_the_term(role):
    world = await running()
    leader = world.leader(role)
    world.cut(leader, "kube")
    world.api.add(PODS, pod("p"))
    await world.run_for(25)
    successor = world.leader(role)
    assert (successor != leader, bound(world)) == (True, {"p"})
    assert logged(world, TermClaimed)[-1].reason == f"{leader} is cut off from Kubernetes"
    world.heal(leader)
    await world.run_for(100)
    assert world.leader(role) == successor


@pytest.mark.parametrize("outage_s", [3, 12, 14.5, 16, 17, 18, 300])
@story
async def test_an_outage_for_all_moves_no_term(outage_s):
    world = await running()
    for _ in range(3):
        for name in USING_KUBERNETES:
            world.cut(name, "kube")
        await world.run_for(outage_s)
        for name in USING_KUBERNETES:
            world.heal(name)
        await world.run_for(20)
    world.api.add(PODS, pod("p"))
    await world.settle()
    assert (len(logged(world, TermClaimed)), bound(world)) == (3, {"p"})
    assert len(logged(world, SourceLost)) == len(logged(world, SourceReached)) <= 6


@story
async def test_a_leader_with_no_standby_keeps_its_term_and_says_what_is_wrong():
    world = await running(standbys=False)
    world.cut("shim", "kube")
    await world.run_for(15)
    assert "The shim is cut off from Kubernetes" in blockers(world.state)[0]
    assert not (await readiness(world.instances["shim"].host))[1].passed
    world.heal("shim")
    await world.run_for(6)
    assert (blockers(world.state), len(logged(world, TermClaimed))) == ([], 3)
