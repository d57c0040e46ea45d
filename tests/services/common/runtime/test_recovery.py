"""Takeovers, lost logs, eras and the brake, with the production services on virtual time."""

import asyncio

import pytest

from support.objects import node, pod
from support.stories import bound, logged, story
from support.transcript import Transcript, node_seen
from wakeline.events.log.memory import MemoryLog
from wakeline.events.record import encode_event, encode_record
from wakeline.events.types.lifecycle import SyncCompleted, TermClaimed
from wakeline.services.common.kube.interface import NODES, PODS, Unavailable
from wakeline.services.common.kube.mirrors import NodeMirror
from wakeline.services.common.runtime.eras import set_brake
from wakeline.services.common.runtime.heartbeats import BEAT_EVERY_S, Heartbeats
from wakeline.services.common.runtime.host import Host
from wakeline.services.common.runtime.sync import Feed, Kind, synchronize
from wakeline.services.simulation.world import World

ROLES = ("controller", "shim", "scheduler")


async def running_world(*, standbys=False):
    world = World(1)
    world.api.add(NODES, node("n"))
    world.api.add(PODS, pod("first", 3))
    world.start_all(standbys=standbys)
    await world.settle()
    return world


async def still_schedules_and_remembers(world):
    world.api.add(PODS, pod("big", 2))
    world.api.add(PODS, pod("small", 1))
    await world.settle()
    assert bound(world) == {"first", "small"}
    for instance in world.instances.values():
        if instance.running:
            state = instance.host.follower.state
            assert state.digest() == world.replay(state.scope).digest()


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize(("fault", "within_s"), [("crash", 3), ("pause", 3), ("stop", 0.2)])
@story
async def test_a_standby_takes_over(role, fault, within_s):
    world = await running_world(standbys=True)
    leader = world.leader(role)
    getattr(world, fault)(leader)
    await world.run_for(within_s)
    successor = world.leader(role)
    assert successor not in (leader, None)
    world.resume(leader)
    await still_schedules_and_remembers(world)
    assert world.leader(role) == successor


@story
async def test_a_restart_claims_at_once_only_from_the_leaders_data_directory():
    world = await running_world(standbys=True)
    leader = world.leader("shim")
    [standby] = {"shim", "shim@2"} - {leader}
    term = world.state.writers.terms.id_of("shim")
    for _ in range(20):
        world.restart(standby)
        await world.run_for(1.1)
    assert world.state.writers.terms.id_of("shim") == term
    world.restart(leader)
    await world.run_for(0.1)
    assert world.leader("shim") == leader
    assert world.state.writers.terms.id_of("shim") != term


@pytest.mark.parametrize("fault", ["pause", "cut"])
@story
async def test_a_standby_that_was_deaf_deposes_nobody(fault):
    world = await running_world(standbys=True)
    leader = world.leader("shim")
    [standby] = {"shim", "shim@2"} - {leader}
    world.pause(standby) if fault == "pause" else world.cut(standby, "log")
    await world.run_for(30)
    world.resume(standby)
    world.heal(standby)
    await world.run_for(10)
    assert world.leader("shim") == leader


@pytest.mark.parametrize("loss", ["wipe", "roll back", "roll back and grow", "lose the start"])
@pytest.mark.parametrize("running", [True, False])
@story
async def test_a_lost_log_is_noticed_and_refilled(loss, running):
    world = await running_world()
    digest, length = world.state.digest(), len(world.log.entries)
    for role in () if running else ROLES:
        world.stop(role)
    await world.run_for(1)
    if loss == "wipe":
        world.wipe_log()
    elif loss == "lose the start":
        await world.log.trim(length - 2)
    else:
        world.log.roll_back(4)
        for _ in range(2 * length if loss == "roll back and grow" else 0):
            await world.log.append("shim", b"someone else's")
    world.restart("shim")
    world.start_all()
    await world.settle()
    assert world.instances["shim"].host.follower.state.digest() == digest
    await still_schedules_and_remembers(world)


@story
async def test_an_era_keeps_the_leaders_the_state_and_the_brake():
    world = await running_world(standbys=True)
    await set_brake(world.log, world.clock, "all", "test")
    world.api.add(PODS, pod("braked", "10m"))
    await world.settle()
    before = world.state.digest(), [world.leader(role) for role in ROLES]
    for _ in range(2):
        await world.start_era()
        await world.settle()
    assert (world.state.digest(), [world.leader(role) for role in ROLES]) == before
    assert bound(world) == {"first"}
    await set_brake(world.log, world.clock, "none", "")
    await world.settle()
    assert bound(world) == {"first", "braked"}


@pytest.mark.parametrize("history_kept", [True, False])
@story
async def test_the_shim_resumes_its_watch_or_else_lists(history_kept):
    world = await running_world()
    world.crash("shim")
    world.api.delete(PODS, "default", "first", world.api.items(PODS)[0]["metadata"]["uid"], 0)
    world.api.add(PODS, pod("theirs", 3, scheduler="other", nodeName="n"))
    world.api.add(PODS, pod("big", 2))
    world.api.add(PODS, pod("small", 1))
    if not history_kept:
        world.cluster.compact()
    world.start("shim")
    await world.settle()
    last = [event for event in logged(world, SyncCompleted) if event.kind == "pods"][-1]
    assert (last.resumed, last.differences) == (history_kept, 4)
    assert bound(world) == {"theirs", "small"}


@story
async def test_at_rest_the_log_does_not_grow_and_nothing_is_written():
    world = await running_world(standbys=True)
    world.api.add(PODS, pod("waiting", 2))
    await world.run_for(60)
    writes = [instance.writes for instance in world.instances.values()]
    await world.run_for(300)
    assert [instance.writes for instance in world.instances.values()] == writes


@pytest.mark.parametrize("list_fails", [True, False])
@story
async def test_a_leader_that_is_deposed_just_as_its_list_ends_stands_by(list_fails):
    class Lister(Feed):
        name = "shim"

        async def lead(self, writer):
            self.writer = writer
            await synchronize(writer, [Kind("nodes", self, NodeMirror(writer.state))])

        async def list(self):
            await self.writer.until(lambda: not self.writer.current)
            if list_fails:
                raise Unavailable("the link broke")
            return {}

    world = World(1)
    world.roles["shim"] = lambda _: Lister()
    world.start("shim")
    await world.run_for(1)
    claim, term = (
        encode_event(TermClaimed("rival", "", "")),
        world.state.writers.terms.id_of("shim"),
    )
    await world.log.append("shim", encode_record("shim", "new", 0, 0, [claim], replaces=term))
    await world.run_for(1)
    assert (world.leader("shim"), world.instances["shim"].running) == ("rival", True)


@story
async def test_a_service_with_no_role_waits_for_a_writer_to_start_the_missing_era():
    world = await running_world()
    for role in ROLES:
        world.crash(role)
    digest, length = world.state.digest(), len(world.log.entries)
    await world.log.trim(length - 2)
    reader = Host(world.log, [], clock=world.clock, instance="reader", homes={})
    reading = asyncio.create_task(reader.run())
    await world.run_for(10)
    assert (world.log.entries[-1].sequence, reader.follower.at_head) == (length, False)
    world.start_all()
    await world.settle()
    assert reader.follower.state.digest() == digest
    reader.stop()
    await reading


@story
async def test_silence_is_heard_over_a_link_slower_than_a_beat():
    class SlowLink:
        def on_beat(self, listener):
            self.listener = listener

        async def beat(self, writer, token):
            asyncio.get_running_loop().call_later(0.7, self.listener, writer, token)

    heartbeats = Heartbeats(SlowLink(), "shim", "standby", wake=lambda: None)
    verdicts = []
    for _ in range(12):
        verdicts.append(heartbeats.silent("shim", "leader"))
        await heartbeats.beat("-")
        await asyncio.sleep(BEAT_EVERY_S)
    assert verdicts == [False] * 10 + [True] * 2


async def test_a_rollback_is_noticed_though_the_last_record_comes_back_to_its_place():
    transcript, log = Transcript(), MemoryLog("log")
    transcript.say("shim", node_seen("lost"))
    transcript.claim("scheduler")
    for entry in transcript.entries:
        await log.append(entry.writer, entry.data)
    cursor = transcript.fold.cursor
    assert await cursor.find_in(log) == transcript.entries[-1]
    log.roll_back(1)
    await log.append("controller", b"another record")
    await log.append("scheduler", transcript.entries[-1].data)
    assert await cursor.find_in(log) is None


@story
async def test_an_era_that_is_rolled_back_just_as_a_reader_starts_at_it_is_not_followed():
    world = await running_world()
    length = len(world.log.entries)
    await world.start_era()
    last_from = world.log.last_from

    async def then_roll_back(writer):
        world.log.last_from, found = last_from, await last_from(writer)
        world.log.roll_back(length)
        await world.log.append("shim", b"another record")
        return found

    world.log.last_from = then_roll_back
    world.start("shim@2")
    await world.settle()
    await still_schedules_and_remembers(world)
