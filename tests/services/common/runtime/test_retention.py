"""Eras by size and age, trimming and archiving, and flat memory under churn."""

import gc

import pytest

import wakeline
from support.objects import node, pod
from support.stories import bound, logged, story
from support.transcript import START_MS, Transcript, node_seen
from wakeline.events.errors import WakelineError
from wakeline.events.log.memory import MemoryLog
from wakeline.events.types.lifecycle import EraStarted
from wakeline.services.common.kube.interface import EVENTS, NODES, PODS
from wakeline.services.common.runtime.retention import Retention
from wakeline.services.simulation.world import World


async def world_with(retention):
    world = World(1)
    world.api.add(NODES, node("n"))
    world.start_all()
    scheduler = world.instances["scheduler"]
    scheduler.process.spawn(retention(scheduler.host))
    await world.run_for(1)
    return world


async def churn(world, names):
    for name in map(str, names):
        uid = world.api.add(PODS, pod(f"p{name}", labels={"run": name}))["metadata"]["uid"]
        await world.until(lambda: bound(world))
        world.api.delete(PODS, "default", f"p{name}", uid, 0)
        await world.run_for(0.2)


@story
async def test_under_churn_the_log_stays_bounded_and_starts_with_a_whole_era():
    world = await world_with(Retention(era_bytes=20_000, era_age_s=8, retain_s=10))
    await churn(world, range(200))
    assert world.log.entries[0].writer == "era"
    assert len(world.log.entries) < world.log.entries[-1].sequence / 3
    assert all("grew to" in era.reason for era in logged(world, EraStarted))


@story
async def test_an_era_starts_by_age_but_only_while_all_are_in_sync():
    world = await world_with(Retention(era_bytes=10**9, era_age_s=60, retain_s=None))
    world.crash("controller")
    await world.run_for(200)
    assert logged(world, EraStarted) == []
    world.start("controller")
    await world.run_for(30)
    assert [era.reason for era in logged(world, EraStarted)] == ["the last one reached its age"]
    assert world.log.entries[0].sequence == 1


@story
async def test_services_keep_nothing_of_pods_that_have_gone(monkeypatch):
    # These two fill up to a bound, which a short run would take for a leak.
    monkeypatch.setattr("wakeline.projections.sharing._MOST_REMEMBERED", 10)
    monkeypatch.setattr("wakeline.services.common.scheduling.nodes.capacity._LONGEST_JOURNAL", 10)

    async def held_by_services():
        for notice in world.api.items(EVENTS):
            names = notice["metadata"]
            world.api.delete(EVENTS, "default", names["name"], names["uid"])
            await world.run_for(0.001)
        await world.settle()
        world.cluster.compact()
        gc.collect()
        containers = (each for each in gc.get_objects() if type(each) in (dict, list, set))
        return sum(map(len, containers)) - len(world.log.entries)

    world = await world_with(Retention(era_bytes=10**9, era_age_s=10**6, retain_s=None))
    await churn(world, range(100))
    before = await held_by_services()
    await churn(world, range(100, 700))
    assert await held_by_services() - before < 300


async def three_eras():
    transcript, log, previous = Transcript(), MemoryLog("0123456789"), 0
    for name in "abc":
        transcript.say("shim", node_seen(name))
        transcript.record("era", name, 0, EraStarted("test", previous))
        previous = len(transcript.entries)
    for entry in transcript.entries:
        await log.append(entry.writer, entry.data)
    return log


async def test_only_eras_that_ended_long_enough_ago_are_archived_and_trimmed(tmp_path):
    log = await three_eras()
    await Retention(0, 1, retain_s=60, archive=tmp_path / "old").trim(log, START_MS + 67_000)
    assert (await log.bounds()).first == 6
    nodes = []
    for path in sorted((tmp_path / "old").iterdir()):
        async with wakeline.connect(path) as archived:
            nodes.append([each.name for each in (await archived.state()).nodes])
    assert nodes == [["a"], ["b"]]


async def test_nothing_is_trimmed_that_could_not_be_archived(tmp_path):
    log = await three_eras()
    (tmp_path / "file").touch()
    with pytest.raises(WakelineError, match="Cannot make the archive"):
        await Retention(0, 1, 0, tmp_path / "file" / "old").trim(log, START_MS + 67_000)
    assert (await log.bounds()).first == 1
