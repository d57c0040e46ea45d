"""A snapshot gives the same state as a replay, or is dropped."""

import asyncio

import pytest

from support.transcript import Transcript, application_declared, names, node_seen, pod_seen
from wakeline.events.facts.waits import Wait
from wakeline.events.types.cluster import PodRemoved
from wakeline.events.types.placements import PlacementRevoked, PodDeferred
from wakeline.projections import snapshots
from wakeline.projections.snapshots import (
    SqliteSnapshots,
    open_snapshot,
    take_snapshot,
    take_snapshot_in_steps,
)


@pytest.fixture
def log():
    log = Transcript()
    log.say("shim", node_seen("n"), pod_seen("p"), pod_seen("q"), pod_seen("huge", 40 * 10**21))
    log.say("shim", pod_seen("held", node="elsewhere", labels={"ü": "\u2603"}))
    log.place("p", "n")
    log.say("shim", PlacementRevoked(*names("p"), "n", log.position, "no", refused=True))
    log.say("scheduler", PodDeferred(*names("huge"), Wait("Big", "too big", {"cpu": 1})))
    log.place("q", "n")
    log.say("controller", application_declared())
    return log


async def test_a_snapshot_at_any_record_and_the_rest_equal_a_replay(log, tmp_path):
    store = SqliteSnapshots(tmp_path / "odd ?#% name.snapshot")
    for cut in range(1, len(log.entries) + 1):
        head = Transcript()
        for entry in log.entries[:cut]:
            head.fold.apply(entry)
        await store.write(take_snapshot(head.fold))
        fold = open_snapshot(await store.read())
        assert fold.cursor.names(log.entries[cut - 1])
        for entry in log.entries[cut:]:
            fold.apply(entry)
        assert fold.state.digest() == log.state.digest()
        assert fold.state.cluster.pods == log.state.cluster.pods
        assert fold.state.gate.held == log.state.gate.held
        assert fold.state.writers.terms == log.state.writers.terms


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: b"not a database" * 500,
        lambda data: data[: len(data) // 2],
        lambda data: data.replace(b"elsewhere", b"elsewhare"),
    ],
)
async def test_a_damaged_snapshot_is_dropped_and_written_anew(log, tmp_path, damage):
    path = tmp_path / "snapshot"
    store = SqliteSnapshots(path)
    await store.write(take_snapshot(log.fold))
    path.write_bytes(damage(path.read_bytes()))
    assert open_snapshot(await store.read()) is None
    await store.write(take_snapshot(log.fold))
    assert open_snapshot(await store.read()).state.digest() == log.state.digest()
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_snapshot_by_other_code_is_dropped(log, monkeypatch):
    sections = take_snapshot(log.fold)
    monkeypatch.setattr(snapshots, "code_id", lambda: "another release")
    assert open_snapshot(sections) is None


async def test_a_snapshot_that_cannot_be_saved_stops_nothing(log, tmp_path, caplog):
    await SqliteSnapshots(tmp_path / "missing" / "snapshot").write(take_snapshot(log.fold))
    assert "No snapshot was saved" in caplog.text


async def test_a_snapshot_in_steps_holds_the_moment_at_which_it_began(log):
    whole = take_snapshot(log.fold)
    taking = asyncio.create_task(take_snapshot_in_steps(log.fold))
    await asyncio.sleep(0)
    log.place("p", "n")
    steps = 0
    while not taking.done():
        log.say("shim", pod_seen(f"later-{steps}", node="n"), PodRemoved(*names("q")))
        steps += 1
        await asyncio.sleep(0)
    assert steps > 20
    assert taking.result() == whole != take_snapshot(log.fold)
