"""An answer says so when whoever watches Kubernetes for the log was not looking."""

import asyncio

import pytest

from support.asking import explained, indexed, log_file
from support.transcript import START_MS, Transcript, application_declared, node_seen
from wakeline.events.types.health import CoverageChanged
from wakeline.events.types.lifecycle import SourceLost, SyncCompleted, SyncStarted, TermReleased
from wakeline.services.cli.main import main
from wakeline.services.common.query import liveness
from wakeline.services.common.query.blind_spots import blind_spots
from wakeline.services.common.runtime.moments import format_time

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


@pytest.mark.parametrize("command", ["why node/n", "history node/n", "diff 2", "replay node/n"])
def test_each_command_warns_of_a_dead_recorder(command, tmp_path, monkeypatch, capsys):
    path = log_file(tmp_path / "log.db", watched_by("recorder").entries)
    monkeypatch.setattr(liveness, "BEAT_EVERY_S", 0)
    monkeypatch.setattr(liveness, "_LISTEN_S", 0)
    monkeypatch.setattr("sys.argv", ["wakeline", *command.split(), "--log", str(path)])
    with pytest.raises(SystemExit) as ended:
        main()
    assert not ended.value.code
    assert "".join(capsys.readouterr()).count("The recorder seems to be down") == 1
