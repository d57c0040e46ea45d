"""The world's controls and faulty ports do what they say."""

import pytest

from wakeline.services.common.kube.interface import EVENTS, NODES, PODS
from wakeline.services.simulation.fuzz.checker import Checker
from wakeline.services.simulation.loop import run_virtual
from wakeline.services.simulation.network import FaultRates
from wakeline.services.simulation.objects import node, pod
from wakeline.services.simulation.world import World


def story(test):
    def run():
        async def main():
            world = World(1)
            checker = Checker(world)
            world.api.add(NODES, node("n1", "2"))
            await test(world, checker)

        run_virtual(main(), limit_s=3600)

    return run


def node_of(world, name):
    return world.api.get(PODS, "default", name)["spec"].get("nodeName")


@story
async def test_a_standby_takes_over_from_a_paused_leader(world, checker):
    world.start_all(standbys=True)
    await world.settle()
    assert world.leader("scheduler") == "scheduler"
    world.pause("scheduler")
    world.api.add(PODS, pod("web"))
    await world.until(lambda: node_of(world, "web"))
    world.resume("scheduler")
    await checker.converge()
    assert world.leader("scheduler") == "scheduler@2"


@story
async def test_a_stopped_service_gives_up_its_term(world, checker):
    world.start_all()
    await world.settle()
    world.stop("shim")
    await world.settle()
    assert not world.instances["shim"].running
    assert world.leader("shim") is None


@pytest.mark.parametrize("after", [False, True])
def test_a_crash_falls_just_before_or_after_a_write(after):
    @story
    async def play(world, checker):
        world.start_all()
        await world.settle()
        world.crash_at_write("scheduler", 1, after=after, restart_after_s=None)
        world.api.add(PODS, pod("web"))
        await world.settle()
        assert not world.instances["scheduler"].running
        assert node_of(world, "web") == ("n1" if after else None)

    play()


@story
async def test_a_call_lands_after_its_sender_has_died(world, checker):
    world.start_all()
    await world.settle()
    world.network.hold_s = lambda call: 5 * (call.verb == "bind")
    world.api.add(PODS, pod("web"))
    await world.until(lambda: any(call.verb == "bind" for call in world.network.writes))
    world.crash("shim")
    assert node_of(world, "web") is None
    await world.settle()
    assert node_of(world, "web") == "n1"


@story
async def test_a_lost_reply_hides_a_write_that_happened(world, checker):
    world.start_all()
    await world.settle()
    world.network.kube = FaultRates(lost_reply=1)
    world.api.add(PODS, pod("web"))
    await world.until(lambda: node_of(world, "web"))
    await world.run_for(3)
    assert "Scheduled" not in str(world.api.items(EVENTS))
    world.network.calm()
    await checker.converge()


@story
async def test_a_cut_off_shim_sees_nothing_until_it_is_healed(world, checker):
    world.start_all()
    await world.settle()
    world.cut("shim", "kube")
    world.api.add(PODS, pod("web"))
    await world.run_for(10)
    assert not world.state.cluster.pods
    world.heal("shim")
    await checker.converge()
    assert node_of(world, "web") == "n1"


@story
async def test_the_known_limit_a_dead_shims_bind_outlives_a_wiped_log(world, checker):
    """The node ends up overbooked, the checker allows exactly that, and the usage shows it."""
    world.start_all()
    await world.settle()
    world.network.hold_s = lambda call: 5 * (call.verb == "bind" and call.name == "early")
    world.api.add(PODS, pod("early", "2"))
    await world.until(lambda: any(call.verb == "bind" for call in world.network.writes))
    for name in world.roles:
        world.crash(name)
    world.wipe_log()
    # Nothing may write to the first pod meanwhile, since that would revoke its bind.
    world.network.hold_s = lambda call: 10 * (call.name == "early")
    world.api.add(PODS, pod("urgent", "2", priorityClassName="system-node-critical"))
    world.start_all()
    await world.run_for(4)
    assert (node_of(world, "early"), node_of(world, "urgent")) == (None, "n1")
    await world.until(lambda: node_of(world, "early"))
    world.network.calm()
    await checker.converge()
    assert world.state.cluster.used_on("n1")["cpu"] == 4000


@story
async def test_a_service_that_raises_fails_the_story(world, checker):
    class Broken:
        name = "shim"

        async def lead(self, writer):
            raise ZeroDivisionError

    world.roles["shim"] = lambda kube: Broken()
    world.start("shim")
    with pytest.raises(ExceptionGroup) as raised:
        await world.settle()
    assert raised.group_contains(ZeroDivisionError)
