"""An answer says so when whoever watches Kubernetes for the log was not looking."""

import asyncio
import os

import pytest

from support.asking import explained, indexed, log_file, memory_log
from support.publishing import cloud_event
from support.transcript import START_MS, Transcript, application_declared, node_seen
from wakeline.events.log.sqlite import SqliteLog
from wakeline.events.types.health import CoverageChanged
from wakeline.events.types.lifecycle import SourceLost, SyncCompleted, SyncStarted, TermReleased
from wakeline.services.cli.main import main
from wakeline.services.common.query import liveness
from wakeline.services.common.query.blind_spots import blind_spots
from wakeline.services.common.runtime.location import cluster_dir, demo_options
from wakeline.services.common.runtime.moments import format_time, parse_moment
from wakeline.services.common.runtime.replay import replay

SYNC = (SyncStarted("pods"), SyncCompleted("pods"))


def watched_by(observer):
    log = Transcript()
    log.say(observer, node_seen("n"), *SYNC)
    return log


def warnings(log, after_s=None):
    at = after_s and format_time(START_MS + int(after_s * 1000))
    return explained(log.entries, "node/n", at).warnings


@pytest.mark.parametrize("observer", ["recorder", "shim"])
@pytest.mark.parametrize(
    ("last_words", "told"),
    [
        ([], "logged nothing after 2027-01-15T08:00:02.000Z, until it started again at"),
        ([TermReleased()], "had stopped at 2027-01-15T08:00:02.000Z"),
        ([SourceLost("no route")], "was cut off from Kubernetes (no route)"),
        ([SyncStarted("pods", "forbidden")], "still syncing pods (forbidden)"),
    ],
)
def test_only_a_moment_inside_an_outage_has_a_warning(observer, last_words, told):
    log = watched_by(observer)
    log.say(observer, application_declared(), *last_words)
    log.say("controller", application_declared())
    log.claim(observer)
    log.say(observer, *SYNC)
    for inside_s in (2.5, 4):
        (warning,) = warnings(log, inside_s)
        assert told in warning
    assert warnings(log, 1.5) == warnings(log) == []


def test_a_kind_that_cannot_be_read_is_named():
    log = watched_by("recorder")
    log.say("recorder", CoverageChanged({"jobs": "forbidden"}))
    assert warnings(log) == ["The recorder cannot read jobs, so a cause may be missing."]


@pytest.mark.parametrize("fold", [True, False])
def test_a_recorder_that_is_heard_is_not_called_dead(fold):
    log = watched_by("recorder")

    async def ask():
        async with indexed(log.entries) as opened:
            listener = liveness.Listener(opened.log)
            listener.terms.add(log.state.writers.terms.id_of("recorder"))
            return await blind_spots(opened, None, listener, fold=fold)

    assert asyncio.run(ask()) == []


COMMANDS = ["why node/n", "history node/n", "diff 2", "replay node/n", "replay"]


@pytest.fixture
def printed(monkeypatch, capsys):
    def run(command, path):
        monkeypatch.setattr("sys.argv", ["wakeline", *command.split(), "--log", str(path)])
        with pytest.raises(SystemExit) as ended:
            main()
        assert not ended.value.code
        return "".join(capsys.readouterr())

    return run


@pytest.fixture
def endless_listening(monkeypatch):
    """A command that listens at all runs into the test's time limit."""
    monkeypatch.setattr(liveness, "BEAT_EVERY_S", 3600)
    monkeypatch.setattr(liveness, "_LISTEN_S", 5 * 3600)


def left_by_a_dead_recorder(path):
    """It had been started on a copy, which thereby ceased to be one."""
    *copied, last = watched_by("recorder").entries
    log_file(path, copied)

    async def append():
        log = await SqliteLog.open(path, writable=True)
        await log.append(last.writer, last.data)
        await log.close()

    asyncio.run(append())
    return path


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_warns_of_a_dead_recorder(command, tmp_path, monkeypatch, printed):
    monkeypatch.setattr(liveness, "BEAT_EVERY_S", 0)
    monkeypatch.setattr(liveness, "_LISTEN_S", 0)
    text = printed(command, left_by_a_dead_recorder(tmp_path / "log.db"))
    assert text.count("The recorder seems to be down") == 1


def test_a_recorder_that_died_long_ago_is_not_waited_for(tmp_path, endless_listening, printed):
    path, beats = left_by_a_dead_recorder(tmp_path / "log.db"), tmp_path / "log.db-beats"
    beats.touch()
    os.utime(beats, (0, 0))
    assert "The recorder seems to be down" in printed("why node/n", path)


@pytest.mark.parametrize("command", COMMANDS)
def test_an_export_says_at_once_when_it_ends(command, tmp_path, endless_listening, printed):
    printed(f"export {tmp_path}/copy.db", left_by_a_dead_recorder(tmp_path / "log.db"))
    text = printed(command, tmp_path / "copy.db")
    assert text.count("saved copy of the log, which ends at 2027-01-15T08:00:0") == 1
    assert "seems to be down" not in text


def test_the_whole_state_has_a_warning_only_inside_an_outage(tmp_path, printed):
    log = watched_by("shim")
    log.say("shim", SourceLost("no route"))
    path = log_file(tmp_path / "log.db", log.entries)
    assert "cut off" in printed("replay", path)
    assert "cut off" in printed(f"replay --at {len(log.entries)}", path)
    assert "cut off" not in printed(f"replay --at {len(log.entries) - 1}", path)


def test_a_time_leaves_out_what_was_published_later(tmp_path, printed):
    log = watched_by("shim")
    before = len(log.entries)
    for second in (10, 20):
        time = format_time(START_MS + second * 1000)
        log.raw("app-ci", cloud_event(str(second), time=time))
    path = log_file(tmp_path / "log.db", log.entries)
    for second, published in ((9, 0), (10, 1), (19, 1), (20, 2)):
        at = format_time(START_MS + second * 1000)
        assert f"Position {before + published}." in printed(f"replay --at {at}", path)
        fold = asyncio.run(replay(memory_log(log.entries), parse_moment(at, 0)))
        assert fold.sequence == before + published


def test_the_demos_log_only_says_when_it_ends(tmp_path, monkeypatch, endless_listening, capsys):
    home = cluster_dir(demo_options(tmp_path))
    home.mkdir(parents=True)
    (home / "log").write_text(str(left_by_a_dead_recorder(tmp_path / "log.db")))
    monkeypatch.setattr("sys.argv", ["wakeline", "why", "node/n", "--data-dir", str(tmp_path)])
    with pytest.raises(SystemExit):
        main()
    assert "saved copy of the log" in capsys.readouterr().out


async def test_a_log_that_is_no_file_is_listened_to_before_its_shim_is_called_dead(monkeypatch):
    monkeypatch.setattr(liveness, "BEAT_EVERY_S", 0)
    monkeypatch.setattr(liveness, "_LISTEN_S", 0)
    async with indexed(watched_by("shim").entries) as opened:
        [warning] = await blind_spots(opened, None, liveness.Listener(opened.log))
    assert warning.startswith("The shim seems to be down")
