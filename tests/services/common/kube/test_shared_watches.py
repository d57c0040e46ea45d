"""Several readers of one kind, on one watch."""

import asyncio
import random
from collections import Counter
from contextlib import aclosing

import pytest

from support import owners
from support.objects import node
from support.stories import bound, story
from wakeline.services.common.kube import shared_watches
from wakeline.services.common.kube.interface import JOBS, NODES, Change, Expired, Unavailable
from wakeline.services.common.kube.reading.common import read_identity
from wakeline.services.common.kube.shared_watches import SharedWatches
from wakeline.services.simulation.kube_port import KubePort
from wakeline.services.simulation.world import World


class History:
    """An API server with one change a second, which ends each watch after a few."""

    def __init__(self, chance, oldest=0):
        self.chance, self.oldest = chance, oldest
        self.began_s, self.open = asyncio.get_running_loop().time(), 0

    @property
    def newest(self):
        return int(asyncio.get_running_loop().time() - self.began_s)

    async def watch(self, resource, version):
        if (version := int(version)) < self.oldest:
            raise Expired("too old")
        self.open += 1
        try:
            yield []
            for _ in range(self.chance.randint(1, 9)):
                await asyncio.sleep(self.chance.random() * 3)
                if not self.oldest and self.chance.random() < 0.05:
                    raise Unavailable("cut")
                assert self.open == 1
                some, version = range(version + 1, self.newest + 1), self.newest
                yield [Change("ADDED", b'{"metadata":{"resourceVersion":"%d"}}' % n) for n in some]
        finally:
            self.open -= 1


async def read(kube, after, last, pause_s=0):
    seen = [after]
    while seen[-1] < last:
        try:
            async with aclosing(kube.watch(JOBS, str(seen[-1]))) as watch:
                async for changes in watch:
                    seen += [int(read_identity(each.object).resource_version) for each in changes]
                    if seen[-1] >= last:
                        break
                    await asyncio.sleep(pause_s)
        except Unavailable:
            await asyncio.sleep(pause_s)
    return seen


@pytest.mark.parametrize("seed", range(10))
@story
async def test_each_reader_gets_every_change_after_its_own_version_once(seed, monkeypatch):
    monkeypatch.setattr(shared_watches, "MOST_UNREAD", 5)
    chance = random.Random(seed)
    server = History(chance)
    shared, readers = SharedWatches(server), []
    running = asyncio.create_task(shared.run())
    for pause_s in (0, 20, 0, 1, 9):
        await asyncio.sleep(chance.random() * 30)
        after = chance.randint(0, server.newest)
        readers.append(asyncio.create_task(read(shared.kube, after, 200, pause_s)))
    for seen in await asyncio.gather(*readers):
        assert seen == list(range(seen[0], seen[-1] + 1))
    await asyncio.sleep(1)
    assert server.open == 0 and not running.done()
    running.cancel()
    await asyncio.wait([running])


@story
async def test_a_version_that_is_too_old_fails_only_its_own_reader():
    shared = SharedWatches(History(random.Random(0), oldest=5))
    running = asyncio.create_task(shared.run())
    await asyncio.sleep(10)
    level = asyncio.create_task(read(shared.kube, 10, 40))
    await asyncio.sleep(10)
    with pytest.raises(Expired):
        await read(shared.kube, 1, 40)
    assert (await level)[:31] == list(range(10, 41))
    running.cancel()
    await asyncio.wait([running])


@story
async def test_the_shim_has_one_watch_of_each_kind(monkeypatch):
    async def counted(self, resource, *rest):
        watches[resource] += 1
        try:
            async with aclosing(watch(self, resource, *rest)) as batches:
                async for changes in batches:
                    yield changes
        finally:
            watches[resource] -= 1

    watch, watches = KubePort.watch, Counter()
    monkeypatch.setattr(KubePort, "watch", counted)
    world = World(stand_ins=False)
    world.api.add(NODES, node("n"))
    world.start_all()
    owners.add_pods(world, owners.job(world))
    await world.run_for(10)
    assert len(bound(world)) == 3 and world.state.health.workloads
    assert watches[JOBS] == 1 and max(watches.values()) == 1
