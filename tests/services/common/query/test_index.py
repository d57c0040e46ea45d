"""The index is only a cache: whatever happens to it, its answers are those of a plain replay."""

import asyncio
import stat

import pytest

from support.asking import indexed, memory_log, moment
from support.transcript import (
    START_MS,
    Transcript,
    application_declared,
    names,
    node_seen,
    pod_seen,
)
from wakeline.events.base import Thing
from wakeline.events.errors import InputError
from wakeline.events.position import format_position
from wakeline.events.types.cluster import PodBound, PodRemoved
from wakeline.events.types.lifecycle import EraStarted
from wakeline.projections import history_store
from wakeline.projections.fold import Fold
from wakeline.projections.history import Indexer, things_of
from wakeline.services.common.query import indexing
from wakeline.services.common.query.indexed import open_indexed
from wakeline.services.common.query.timeline import marks, series
from wakeline.services.common.runtime.moments import Moment
from wakeline.services.common.runtime.replay import replay

POD = Thing("pod", "default", "p3")


@pytest.fixture(autouse=True)
def frequent_checkpoints(monkeypatch):
    monkeypatch.setattr(indexing, "CHECKPOINT_AFTER_EVENTS", 10)


@pytest.fixture
def folded(monkeypatch):
    """The sequences of the records that get indexed."""
    sequences, add = [], Indexer.add

    def counting(self, entry, time_ms):
        sequences.append(entry.sequence)
        add(self, entry, time_ms)

    monkeypatch.setattr(Indexer, "add", counting)
    return sequences


def churn(log, pods):
    log.say("shim", node_seen("n", cpu=100_000))
    for name in pods:
        log.say("shim", pod_seen(name, application=name), application_declared(name))
        log.place(name, "n")
        log.say("shim", PodBound(*names(name), "n"))
    return log


def eventful():
    log = churn(Transcript(), ["p0", "p1", "p2", "p3"])
    log.record("shim", "an old term", 7, PodRemoved(*names("p3")))
    log.raw("shim", b"no record")
    log.say("scheduler", PodRemoved(*names("p3")))
    log.say("shim")
    log.record("era", "second", 0, EraStarted("a test"))
    return churn(log, ["p3", "p4", "p5"])


async def assert_right(opened, log):
    assert (await opened.state_at()).digest() == log.state.digest()
    wanted = [s for s in log.steps if "p3" in [t.name for t in things_of(s) if t.kind == "pod"]]
    assert await opened.steps_at(await opened.positions_of(POD)) == wanted


async def test_every_position_has_the_state_and_the_step_of_a_plain_replay():
    log, fold = eventful(), Fold("log")
    async with indexed(log.entries) as opened:
        assert len(await opened.store.rows("SELECT 1 FROM checkpoints")) > 2
        for entry in log.entries:
            for step in fold.steps(entry):
                state = await opened.state_at(Moment(position=step.position))
                assert (state.position, state.digest()) == (
                    fold.state.position,
                    fold.state.digest(),
                )
        assert await opened.steps_at(step.position for step in log.steps) == log.steps


async def test_every_time_has_the_state_of_a_plain_replay():
    log = eventful()
    async with indexed(log.entries) as opened:
        for time_ms in range(START_MS, START_MS + 1000 * len(log.entries) + 2000, 500):
            at = Moment(time_ms=time_ms)
            expected = (await replay(opened.log, at)).state
            assert (await opened.state_at(at)).digest() == expected.digest()


async def test_it_is_private_and_only_new_records_are_indexed(tmp_path, folded):
    log = eventful()
    async with indexed(log.entries[:9], tmp_path / "indexes"):
        modes = {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "indexes").iterdir()}
    async with indexed(log.entries, tmp_path / "indexes") as opened:
        await assert_right(opened, log)
    assert modes == {0o600}
    assert folded == [entry.sequence for entry in log.entries]


async def test_a_state_that_was_handed_out_stays_as_it_was():
    log = eventful()
    async with indexed(log.entries[:-3]) as opened:
        state = await opened.state_at()
        digest = state.digest()
        opened.log.entries.extend(log.entries[-3:])
        assert await opened.refresh()
        assert not await opened.refresh()
        assert state.digest() == digest != (await opened.live_state()).digest()
        await assert_right(opened, log)


@pytest.mark.parametrize("how", ["rolled back", "wiped", "trimmed"])
async def test_it_follows_a_log_that_changes_under_it(tmp_path, how):
    log = eventful()
    async with indexed(log.entries, tmp_path) as opened:
        if how == "trimmed":
            era = next(entry.sequence for entry in log.entries if entry.writer == "era")
            await opened.log.trim(era)
            log.steps = [step for step in log.steps if step.position >= era << 20]
        else:
            log = churn(Transcript(), [f"p{n}" for n in range(12, 2, -1)])
            opened.log.wipe("other") if how == "wiped" else opened.log.roll_back(0)
            opened.log.entries.extend(log.entries)
        await opened.refresh()
        await assert_right(opened, log)


@pytest.mark.parametrize("reset", [False, True])
@pytest.mark.parametrize("before", [3, 12])
async def test_a_trim_in_the_middle_of_an_era_gives_the_answers_of_a_new_index(
    tmp_path, monkeypatch, before, reset
):
    monkeypatch.setattr(indexing, "CHECKPOINT_AFTER_EVENTS", 10_000)
    log = churn(Transcript(), [f"p{n}" for n in range(8)])
    async with indexed(log.entries, tmp_path) as opened:
        await opened.state_at()
        await opened.log.trim(before)
        if reset:
            known = len(log.entries)
            log.record("era", "second", 0, EraStarted("a reset"))
            opened.log.entries.extend(churn(log, ["p3"]).entries[known:])
        assert await opened.refresh()
        for at in (None, moment(str(before + 2))):
            expected = (await replay(opened.log, at)).state
            assert (await opened.state_at(at)).digest() == expected.digest()


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"junk" * 100,
        lambda data: data[: len(data) // 2],
        lambda data: data[:8192] + bytes(len(data) - 8192),
        lambda data: data.replace(b'"remark":"held"', b'"remark":"hold"'),
    ],
    ids=["junk", "cut", "zeroed", "one byte"],
)
async def test_a_damaged_index_is_built_again(tmp_path, damage, caplog):
    log = eventful()
    async with indexed(log.entries, tmp_path):
        pass
    [path] = tmp_path.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    async with indexed(log.entries, tmp_path) as opened:
        await assert_right(opened, log)
        assert opened.store.path == path
    assert "built again" in caplog.text


async def test_an_index_from_other_code_is_replaced(tmp_path, monkeypatch, folded):
    log = eventful()
    async with indexed(log.entries, tmp_path):
        monkeypatch.setattr(history_store, "code_id", lambda: "newer")
    async with indexed(log.entries, tmp_path):
        assert len(folded) == 2 * len(log.entries)
    assert [path.name.partition("-")[2] for path in tmp_path.iterdir()] == ["newer.index"]


async def test_a_directory_that_cannot_be_written_only_costs_time(tmp_path, caplog):
    log = eventful()
    (tmp_path / "file").touch()
    async with indexed(log.entries, tmp_path / "file" / "indexes") as opened:
        await assert_right(opened, log)
    assert "Cannot keep an index" in caplog.text


async def test_several_readers_can_build_one_index_at_once(tmp_path, caplog):
    log = eventful()

    async def read():
        async with open_indexed(memory_log(log.entries), tmp_path) as opened:
            await assert_right(opened, log)

    await asyncio.gather(read(), read(), read())
    await read()
    assert not caplog.text


async def test_an_unreadable_record_hides_only_the_rest_of_its_era():
    log = churn(Transcript(), ["p0"])
    good = len(log.entries)
    log.say("shim", node_seen("m"))
    entry = log.entries[-1]
    log.entries[-1] = type(entry)(entry.sequence, "shim", entry.data.replace(b"node.obs", b"x.obs"))
    async with indexed(log.entries) as opened:
        assert f"position {good + 1}.0 cannot be read" in opened.damage
        assert list((await opened.state_at()).cluster.nodes) == ["n"]
    log.record("era", "second", 0, EraStarted("a reset"))
    churn(log, ["p3"])
    async with indexed(log.entries) as opened:
        assert not opened.damage
        await assert_right(opened, log)
        assert list((await opened.state_at(moment(good))).cluster.pods) == ["uid-p0"]
        with pytest.raises(InputError, match="cannot be replayed"):
            await opened.state_at(moment(good + 1))


@pytest.mark.parametrize(
    ("at", "complaint"),
    [
        ("999", r"999 is outside the log, which runs from record 1 \(2027-.*\) to record 6 "),
        ("9" * 19, "is outside the log"),
        ("2001-01-01T00:00:00Z", "2001-01-01T00:00:00.000Z is outside the log"),
        ("3.2", "record 3 ends at 3.1"),
    ],
)
async def test_a_moment_outside_the_log_says_what_there_is(at, complaint):
    async with indexed(churn(Transcript(), ["p"]).entries) as opened:
        with pytest.raises(InputError, match=complaint):
            await opened.state_at(moment(at))


async def test_the_series_and_the_marks_follow_the_log():
    log = churn(Transcript(), ["a", "b"])
    log.claim("shim")
    log.sync("shim")
    async with indexed(log.entries) as opened:
        points = await series(opened)
        assert len(await series(opened, points=2)) <= 3
        kinds = [(mark.writer, mark.kind) for mark in await marks(opened)]
    by_position = {point.position: point for point in points}
    assert by_position["3.1"].waiting == {"Undecided": 1}
    assert by_position["5.0"].queues["root.default"] == {"cpu": 1000, "pods": 1}
    assert (points[-1].position, points[-1].used["cpu"]) == (
        format_position(log.state.position),
        2000,
    )
    assert kinds == [
        *(("shim", "start"), ("scheduler", "start")),
        *(("shim", "restart"), ("shim", "sync_started"), ("shim", "sync_completed")),
    ]
