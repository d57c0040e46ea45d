"""Each mistake gets one plain message, the right exit status, and no traceback."""

import pytest
import typer

from support.nats import NatsServer
from support.programs import free_port, until
from support.services import Services, run
from wakeline.services.cli.main import build_app
from wakeline.services.common.runtime.terminal import print_json, print_table


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("replay", 2, "No log is known in .wakeline"),
        ("replay --log missing.db", 2, "missing.db"),
        ("replay --log notes.txt", 2, "notes.txt is not a Wakeline log"),
        ("replay --log nats://me:secret@127.0.0.1:{port}", 1, "127.0.0.1"),
        ("replay --log notes.txt --cluster ../up", 2, "cannot name a cluster"),
        ("brake all --log missing.db", 2, "missing.db"),
        ("scheduler", 2, "--log"),
        ("scheduler --log notes.txt", 2, "notes.txt is not a Wakeline log"),
        ("scheduler --log new.db --retain soon", 2, "--retain: 'soon' is not a duration"),
        ("scheduler --log new.db --data-dir notes.txt/d", 2, "Cannot write in the data directory"),
        ("shim --log new.db --kubeconfig notes.txt", 2, "notes.txt"),
    ],
)
def test_one_message(tmp_path, arguments, status, message):
    (tmp_path / "notes.txt").write_text("not: [a log\n" * 100)
    result = run(*arguments.format(port=free_port()).split(), cwd=tmp_path)
    assert (result.returncode, result.stdout) == (status, "")
    [line] = result.stderr.splitlines()
    assert message in line
    assert "secret" not in line
    assert (tmp_path / "notes.txt").read_text() == "not: [a log\n" * 100


@pytest.mark.real
def test_a_reading_service_waits_for_nats_and_then_for_a_log(tmp_path):
    nats = NatsServer(tmp_path / "nats")
    with nats, Services(tmp_path, nats.url) as services:
        nats.stop()
        gateway = services.start("gateway", "--listen", "127.0.0.1:0")
        until("a complaint", lambda: "Cannot connect" in gateway.output())
        nats.start()
        until("another", lambda: "stream not found" in gateway.output())
        services.start("scheduler")
        until("the log", lambda: "works again" in gateway.output())
        assert gateway.terminate() == 0


def test_a_service_waits_for_nats_and_still_stops_cleanly(tmp_path):
    with Services(tmp_path, f"nats://127.0.0.1:{free_port()}") as services:
        scheduler = services.start("scheduler")
        until("a complaint", lambda: "is tried again" in scheduler.output())
        assert scheduler.terminate() == 0
        assert len(scheduler.output().splitlines()) == 1


def test_every_command_and_option_has_help():
    for name, command in typer.main.get_command(build_app()).commands.items():
        assert command.help, name
        assert [each.name for each in command.params if not (each.help or each.hidden)] == [], name


def test_terminal_escapes_stay_text(capsys):
    print_table(["NAME"], [["\x1b[2Ja\nb\u202e"]])
    print_json({"name": "\x9b2J\u202e"}, one_line=True)
    assert capsys.readouterr().out == 'NAME\n\\x1b[2Ja\\nb\\u202e\n{"name":"\\u009b2J\\u202e"}\n'
