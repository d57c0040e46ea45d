"""A durable projection ends as a fresh replay does, whatever happens to it or to its log."""

import asyncio
import contextlib
import functools
import runpy
import shutil
import sqlite3
import subprocess
import sys

import pytest

import wakeline
from support.asking import memory_log
from support.nats import NatsServer
from support.objects import node, pod
from support.programs import CHECKOUT
from support.transcript import Transcript, node_seen, pod_seen
from wakeline.events.log.opening import LogSettings, open_log
from wakeline.events.log.sqlite import write_log_file
from wakeline.events.types.lifecycle import EraStarted, SyncCompleted, SyncStarted
from wakeline.projections.fold import Fold
from wakeline.services.common.kube.interface import NODES, PODS
from wakeline.services.simulation.fuzz.seeds import run_seed
from wakeline.services.simulation.loop import run_virtual
from wakeline.services.simulation.world import World

EXAMPLE = CHECKOUT / "examples/chargeback.py"
CHARGEBACK = runpy.run_path(str(EXAMPLE))
GPU = "nvidia.com/gpu"


def database(path=":memory:"):
    db = sqlite3.connect(path)
    db.executescript(f"PRAGMA synchronous = OFF; {CHARGEBACK['SCHEMA']}")
    db.execute("CREATE TABLE IF NOT EXISTS heard (kind, name, uid, verb)")
    return db


def handle(db, change):
    """Its rows are only ever added, so a change that came twice would show."""
    verb = "added" if change.before is None else "removed" if change.after is None else "changed"
    thing = change.thing
    db.execute("INSERT INTO heard VALUES (?, ?, ?, ?)", (thing.kind, thing.name, thing.uid, verb))
    if thing.kind == "pod":
        CHARGEBACK["charge"](db, change)


async def project(log, db, *kinds, handler=handle, follow=False):
    await wakeline.Reader(log).project(db, handler, *kinds, follow=follow)
    return db


def rows(db, table="heard"):
    return db.execute(f"SELECT * FROM {table}").fetchall()


def alive(db):
    """It also checks that each thing was added before it changed, and added or removed once."""
    things = set()
    for kind, _, uid, verb in rows(db):
        assert ((kind, uid) in things) == (verb != "added")
        (things.discard if verb == "removed" else things.add)((kind, uid))
    return things


def job(name, team, gpus):
    return pod(name, labels={"team": team}, resources={GPU: gpus})


@functools.cache
def story():
    """The log's id and entries at each stage. Pods come and go unseen around the era and wipe."""

    async def play():
        world, stages = World(1), {}

        async def stage(name):
            await world.settle()
            stages[name] = (world.log.log_id, list(world.log.entries))

        async def unseen(gone, new):
            world.crash("shim")
            world.api.delete(PODS, "default", gone, grace_s=0)
            world.api.add(PODS, new)
            await world.run_for(60)

        world.api.add(NODES, node("n", resources={GPU: 16}))
        world.start_all()
        for each in (job("a", "red", 1), job("b", "red", 2), job("c", "blue", 4), pod("idle")):
            world.api.add(PODS, each)
        await stage("start")
        world.api.set_phase("default", "a", "Succeeded")
        await stage("finish")
        await unseen("b", job("b", "green", 1))
        await world.start_era()
        world.start("shim")
        await stage("era")
        await unseen("c", job("d", "blue", 8))
        world.wipe_log()
        world.start("shim")
        await stage("wipe")
        return stages

    return run_virtual(play())


@pytest.fixture(scope="module")
def stages():
    return story()


def log_at(stages, stage, count=None):
    log_id, entries = stages[stage]
    return memory_log(entries[:count], log_id)


async def trimmed(stages):
    log = log_at(stages, "era")
    await log.trim((await log.last_from("era")).sequence)
    return log


async def test_an_era_says_only_what_changed_and_frees_a_name_first(stages):
    db = await project(log_at(stages, "finish"), database(), "pod", "node")
    before = len(rows(db))
    await project(log_at(stages, "era"), db, "pod", "node")
    heard = [(name, verb) for _, name, _, verb in rows(db)[before:]]
    assert heard[:2] == [("b", "removed"), ("b", "added")]
    assert set(heard[2:]) == {("b", "changed")}
    runs = sorted((team, gpus, end is None) for _, team, gpus, _, end in rows(db, "runs"))
    assert runs == [("blue", 4, True), ("green", 1, True), ("red", 1, False), ("red", 2, False)]


async def test_a_stop_after_any_record_ends_as_a_fresh_replay_does(stages):
    fresh, db = await project(log_at(stages, "era"), database()), database()
    for count in range(len(stages["era"][1]) + 1):
        await project(log_at(stages, "era", count), db)
    assert (rows(db), rows(db, "runs")) == (rows(fresh), rows(fresh, "runs"))


async def test_a_kill_at_any_statement_changes_nothing_through_an_era_a_trim_and_a_wipe(
    stages, tmp_path
):
    logs = [log_at(stages, "start"), log_at(stages, "era"), await trimmed(stages)]
    logs.append(log_at(stages, "wipe"))
    path, images = tmp_path / "live.db", {}

    def keep_files(number, _):
        # What a kill now would leave on the disk, with the journal of an open transaction.
        files = [each for each in (path, tmp_path / "live.db-journal") if each.exists()]
        images[number, tuple(each.read_bytes() for each in files)] = None

    db = database(path)
    # So that pages of an open transaction reach the file.
    db.execute("PRAGMA cache_size = 1")
    for number, log in enumerate(logs):
        db.set_trace_callback(functools.partial(keep_files, number))
        await project(log, db, "pod")
    db.set_trace_callback(None)
    assert sum(len(files) == 2 for _, files in images) > len(logs)
    for count, (number, files) in enumerate(images):
        for suffix, data in zip(("", "-journal"), files, strict=False):
            (tmp_path / f"{count}.db{suffix}").write_bytes(data)
        with contextlib.closing(database(tmp_path / f"{count}.db")) as revived:
            for log in logs[number:]:
                await project(log, revived, "pod")
            assert (rows(revived), rows(revived, "runs")) == (rows(db), rows(db, "runs"))
    db.close()


@pytest.mark.parametrize("loss", ["trim", "wipe"])
async def test_after_a_loss_what_runs_is_what_a_fresh_replay_has(stages, loss):
    log = await trimmed(stages) if loss == "trim" else log_at(stages, "wipe")
    db = await project(log, await project(log_at(stages, "start"), database()))
    fresh = await project(log, database())
    assert alive(db) == alive(fresh)
    running = "runs WHERE end_ms IS NULL ORDER BY uid"
    assert rows(db, running) == rows(fresh, running) != []
    added = [(kind, uid) for kind, _, uid, verb in rows(db) if verb == "added"]
    assert len(added) == len(set(added))


def test_it_follows_live_through_an_outage_a_rollback_and_a_wipe():
    async def play():
        world, db = World(1), database()
        world.api.add(NODES, node("n"))
        world.start_all()
        following = asyncio.create_task(project(world.log, db, "pod", follow=True))
        world.api.add(PODS, pod("old"))
        await world.settle()
        backup = world.log.entries[-1].sequence
        world.api.delete(PODS, "default", "old", grace_s=0)
        world.api.add(PODS, pod("new"))
        for loss in (lambda: world.log.roll_back(backup), world.wipe_log):
            await world.settle()
            before = rows(db)
            loss()
            await world.settle()
            assert rows(db) == before
        world.crash("shim")
        world.api.delete(PODS, "default", "new", grace_s=0)
        world.wipe_log()
        await world.settle()
        assert len(alive(db)) == 1
        world.start("shim")
        await world.settle()
        assert (alive(db), following.done()) == (set(), False)
        following.cancel()

    run_virtual(play())


@pytest.mark.parametrize("workload", ["WorkerSets", "Models", "Quotas"])
def test_it_holds_what_the_state_holds_after_seeded_faults(workload):
    entries, fold = list(run_seed(3, workloads=[workload]).entries), Fold("log")
    for entry in entries:
        fold.apply(entry)
    state, things = fold.state, alive(asyncio.run(project(memory_log(entries), database())))
    for kind, uids in {
        "pod": state.cluster.pods,
        "node": state.cluster.nodes_by_uid,
        "application": state.applications.declared,
        "workerset": state.workers.sets.by_uid,
        "model": state.models.models.by_uid,
    }.items():
        assert {uid for its_kind, uid in things if its_kind == kind} == set(uids)


async def test_a_kind_that_cannot_be_listed_is_kept_and_holds_up_no_other():
    log = Transcript()
    log.say("shim", node_seen("n"), pod_seen("p"))
    log.record("era", "next", 0, EraStarted("a test"))
    log.say("shim", SyncStarted("nodes"), SyncStarted("pods"), SyncCompleted("pods"))
    assert alive(await project(memory_log(log.entries), database())) == {("node", "uid-n")}


async def test_a_handler_that_fails_or_commits_leaves_nothing_behind(stages):
    async def waits(db, change):
        pass

    def then(act):
        return lambda db, change: (handle(db, change), act(db))

    log, db = log_at(stages, "start"), database()
    for handler, error, message in (
        (then(lambda _: 1 / 0), ZeroDivisionError, "zero"),
        (then(lambda db: db.commit()), wakeline.InputError, "must not commit"),
        (then(lambda db: db.execute("COMMIT")), wakeline.InputError, "must not commit"),
        (then(lambda db: db.executescript("SELECT 1")), wakeline.InputError, "must not commit"),
        (waits, wakeline.InputError, "cannot be `async`"),
    ):
        with pytest.raises(error, match=message):
            await project(log, db, handler=handler)
        assert rows(db) == rows(db, "wakeline_cursors") == []
    assert rows(await project(log, db)) == rows(await project(log, database()))


async def test_wrong_kinds_and_a_second_process_are_refused(stages):
    log, db = log_at(stages, "start"), database()
    with pytest.raises(wakeline.InputError, match=r"'pods'\. They are: pod, node"):
        await project(log, db, "pods")
    first = asyncio.create_task(project(log, db, "pod", follow=True))
    while not rows(db):
        await asyncio.sleep(0)
    with pytest.raises(wakeline.InputError, match=r"other kinds \(pod\)"):
        await project(log, db, "node")
    await project(log_at(stages, "era"), db, "pod")
    entry = stages["era"][1][len(log.entries)]
    log.store(entry.writer, entry.data)
    with pytest.raises(wakeline.WakelineError, match="Another process"):
        await first


async def test_the_example_is_short_and_charges_each_team(stages, tmp_path):
    await write_log_file(tmp_path / "log.db", *stages["era"])
    command = [sys.executable, EXAMPLE, tmp_path / "log.db", tmp_path / "usage.db", "--no-follow"]
    subprocess.run(command, check=True)
    with contextlib.closing(sqlite3.connect(tmp_path / "usage.db")) as db:
        hours, runs = dict(rows(db, "gpu_hours")), rows(db, "runs WHERE team = 'red'")
    assert hours.keys() == {"red", "green", "blue"}
    assert hours["red"] == sum(gpus * (end - start) for *_, gpus, start, end in runs) / 3.6e6 > 0
    assert len(EXAMPLE.read_text().splitlines()) < 40


@pytest.mark.real
async def test_it_outlasts_the_loss_of_a_real_nats_server(stages, tmp_path):
    async def fill(server, stage):
        log = await open_log(LogSettings(server.url), writable=True)
        await log.bounds()
        for entry in stages[stage][1]:
            await log.append(entry.writer, entry.data)
        await log.close()
        return alive(await project(log_at(stages, stage), database(), "pod"))

    async def reaches(things):
        while alive(db) != things:
            assert not following.done(), following.exception()
            await asyncio.sleep(0.02)

    db = database()
    with NatsServer(tmp_path) as server:
        expected = await fill(server, "era")
        async with wakeline.connect(server.url) as log:
            following = asyncio.create_task(log.project(db, handle, "pod"))
            await reaches(expected)
            server.kill()
            shutil.rmtree(server.store)
            server.start()
            await reaches(await fill(server, "wipe"))
            following.cancel()
            await asyncio.wait([following])
