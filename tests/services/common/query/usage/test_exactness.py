"""Usage against a count that is made from the API server's writes."""

import asyncio
from functools import partial

import pytest

from support.accounts import GROUPINGS, HOUR_MS, Teams, Witness, ask, counted, ms
from support.asking import indexed, memory_log
from support.logs import opened
from wakeline.projections.usage.periods import DAY_MS
from wakeline.services.common.kube.interface import CONFIG_MAPS, PODS
from wakeline.services.common.query.incidents.listing import incidents
from wakeline.services.common.query.indexed import open_indexed
from wakeline.services.common.query.usage import lives_of
from wakeline.services.common.runtime.retention import Retention
from wakeline.services.recorder.service import Recorder
from wakeline.services.simulation.fuzz import seeds
from wakeline.services.simulation.loop import EPOCH_MS, run_virtual
from wakeline.services.simulation.world import World

LAG_MS = 300


class Story(Teams):
    """Pods are deleted only while the log follows, since Kubernetes keeps no time of that."""

    def __init__(self, seed, retention=None):
        super().__init__(seed)
        self.retention, self.retaining = retention, set()

    def start(self):
        self.world.start_all(standbys=True)
        for name, instance in self.world.instances.items():
            if self.retention and "scheduler" in name and instance.host not in self.retaining:
                self.retaining.add(instance.host)
                instance.process.spawn(self.retention(instance.host))

    async def play(self, steps):
        self.start()
        await self.world.run_for(1)
        faults = [self.outage, self.rollback, self.takeover, self.dying_trimmer, self.era]
        for _ in range(steps):
            self.submit(**self.chance.choice([{}, {}, {"priorityClassName": "urgent"}]))
            self.chance.choice([self.finish, self.finish, self.delete, self.submit])()
            await self.world.settle(quiet_s=1.3)
            await self.chance.choice(faults)()
            self.start()
            await self.world.settle(quiet_s=1.3)
            self.pass_time(self.chance.choice([0, 1, 7]) * HOUR_MS)
        self.submit()
        await self.world.run_for(0.01)
        return list(self.world.log.entries)

    async def outage(self):
        for name in ("shim", "shim@2", *self.chance.choice([(), ("controller", "controller@2")])):
            self.world.crash(name)
        self.finish()
        self.submit()
        self.pass_time(HOUR_MS)
        if self.chance.random() < 0.5:
            await self.world.start_era()
        await self.world.run_for(3)

    async def rollback(self):
        log = self.world.log
        first, last = log.entries[0], log.entries[-1]
        self.finish()
        await self.world.run_for(0.05)
        if log.entries[0] is first:
            log.roll_back(last.sequence)

    async def takeover(self):
        self.world.crash(self.world.leader(self.chance.choice(["shim", "scheduler"])))
        await self.world.run_for(3)

    async def dying_trimmer(self):
        """The scheduler dies as its next totals land, before it has trimmed what they sum."""

        def die(entry):
            if b"usage_kept" in entry.data and die in self.world.log.on_entry:
                self.world.log.on_entry.remove(die)
                self.world.crash(self.world.leader("scheduler"))

        self.world.log.on_entry.append(die)

    async def era(self):
        await self.world.start_era()


def played(seed, steps, retention=None):
    async def play():
        story = Story(seed, retention)
        return story, await story.play(steps)

    return run_virtual(play())


@pytest.mark.parametrize("seed", range(2))
async def test_any_period_is_exact_across_outages_rollbacks_and_eras(seed):
    story, entries = await asyncio.to_thread(played, seed, 16)
    async with indexed(entries) as log:
        whole = await ask(log)
        first, last = ms(whole.since), ms(whole.until)
        assert counted(whole) == story.witness.count("queue", first, last)
        assert sum(row.started for row in whole.rows) > 8
        for by in GROUPINGS * 3:
            period = sorted(story.chance.randrange(first, last) for _ in "ab")
            assert counted(await ask(log, by, *period)) == story.witness.count(by, *period)


@pytest.mark.parametrize("seed", range(2))
async def test_each_day_counts_once_after_its_records_are_trimmed(seed):
    retention = Retention(era_bytes=10**9, era_age_s=6, retain_s=8 * 3600)
    story, entries = await asyncio.to_thread(played, seed, 24, retention)
    async with indexed(entries) as log:
        last = ms((await ask(log)).until)
        assert (await lives_of(log)).eras_ms[0] > EPOCH_MS + DAY_MS, "a day has been trimmed"
        days = [(day, min(day + DAY_MS, last)) for day in range(EPOCH_MS, last, DAY_MS)]
        for by in GROUPINGS:
            for period in (*days, (EPOCH_MS, last)):
                found = await ask(log, by, *period)
                assert counted(found) == story.witness.count(by, *period)
                assert not found.notices
                assert not any("has nothing" in each.cause for each in found.unseen)


async def test_archived_eras_add_up_whatever_period_is_asked(tmp_path):
    retention = Retention(era_bytes=10**9, era_age_s=6, retain_s=3600)
    every = []

    async def play():
        story = Story(0, retention)
        story.rollback = story.era
        story.world.log.on_entry.append(every.append)
        await story.play(8)
        return story

    story = await asyncio.to_thread(run_virtual, play())
    await Retention(0, 1, 0, tmp_path).trim(memory_log(every), EPOCH_MS + 400 * DAY_MS)
    assert any(b"usage_kept" in each.data for each in every)
    reached = None
    for path in sorted(tmp_path.iterdir()):
        async with opened(path, writable=False) as log, open_indexed(log) as index:
            found, wide = await ask(index), await ask(index, "queue", 0, EPOCH_MS + 400 * DAY_MS)
        assert wide == found and reached in (None, found.since)
        assert counted(found) == story.witness.count("queue", ms(found.since), ms(found.until))
        reached = found.until
    assert ms(reached) > EPOCH_MS + 12 * HOUR_MS


@pytest.mark.parametrize("seed", range(1, 5))
async def test_in_a_simulation_each_life_is_true_or_its_error_is_named(seed, monkeypatch):
    witnesses = []

    def watched(*args):
        world = World(*args)
        witnesses.append(Witness(world))
        return world

    monkeypatch.setattr(seeds, "World", watched)
    faults = ["crash", "stop", "wiped_log", "rolled_back_log", "new_era", "expired_watches"]
    run = await asyncio.to_thread(seeds.run_seed, seed, faults=faults)
    assert run.failure is None
    async with indexed(run.entries) as log:
        lives = await lives_of(log)
        named = (await ask(log, since=0)).unseen
    gaps = [(ms(each.since), ms(each.until)) for each in named]
    gaps += [(each.since_ms, each.until_ms) for each in lives.unseen]

    def hidden(*times):
        # A watch takes a moment, so a gap also hides what happened just before it.
        return any(all(a - LAG_MS <= each <= b + LAG_MS for each in times) for a, b in gaps)

    assert lives.by_uid.keys() <= witnesses[0].pods.keys()
    for uid, truth in witnesses[0].pods.items():
        life = lives.by_uid.get(uid)
        if life is None or (life.bound_ms is None and truth.bound is not None):
            assert hidden(truth.ended)
            continue
        assert (life.arrived_ms, life.bound_ms) == (truth.created, truth.bound)
        assert (life.ended_ms is None) == (truth.ended is None)
        if truth.ended and not hidden(life.ended_ms, truth.ended):
            assert 0 <= life.ended_ms - truth.ended <= LAG_MS
            assert bool(life.eviction) >= truth.evicted


@pytest.mark.parametrize("standby", [True, False])
async def test_an_outage_after_quiet_minutes_begins_at_the_last_sign_of_life(standby):
    """A standby heard the shim's heartbeats, and a process's other roles show that it ran."""

    async def play():
        teams = Teams(1)
        world = teams.world
        world.start("up", ["controller", "shim", "scheduler"])
        await world.run_for(1)
        if standby:
            world.start("shim@2")
        teams.pass_time(120_000)
        await world.run_for(1)
        if not standby:
            file = {"data": {"queues.yaml": "partitions: []"}}
            world.api.patch(CONFIG_MAPS, "wakeline-system", "wakeline-queues", file)
            await world.run_for(0.2)
        world.crash("up")
        await world.run_for(5)
        if not standby:
            world.start("up")
        await world.run_for(1)
        return list(world.log.entries)

    async with indexed(await asyncio.to_thread(run_virtual, play())) as log:
        [gap], [outage] = (await ask(log)).unseen, (await incidents(log)).incidents
    assert 2 < gap.seconds < 6 and 2000 < outage.until_ms - outage.since_ms < 6000


async def test_a_recording_counts_another_schedulers_pods():
    async def record():
        teams = Teams(1)
        teams.world.roles = {"recorder": Recorder}
        teams.world.start_all()
        for _ in range(12):
            await teams.world.run_for(3)
            teams.submit(schedulerName="default-scheduler")
            await teams.world.run_for(2)
            meta = max(teams.api.items(PODS), key=lambda p: not p["spec"].get("nodeName"))[
                "metadata"
            ]
            teams.api.bind(meta["namespace"], meta["name"], meta["uid"], "", "n1")
            await teams.world.run_for(4)
            names = (meta["namespace"], meta["name"], meta["uid"])
            teams.chance.choice([teams.finish, teams.delete, partial(teams.api.evict, *names)])()
        await teams.world.settle()
        return teams.witness, list(teams.world.log.entries)

    witness, entries = await asyncio.to_thread(run_virtual, record())
    for by in GROUPINGS:
        found = await ask(entries, by)
        assert counted(found) == witness.count(by, ms(found.since), ms(found.until))
    assert sum(row.evictions for row in found.rows) and not found.unseen
