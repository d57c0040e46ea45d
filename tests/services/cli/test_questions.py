"""The reading commands as users run them, on good logs and bad."""

import json
import shutil
import signal
import subprocess
import sys

import pytest

from support.asking import log_file, played
from support.nats import NatsServer
from support.queues import queue_file
from support.services import WAKELINE, Services, environment
from support.transcript import Transcript, application_declared, names, node_seen, pod_seen
from wakeline.events.facts.pods import Pod, PodSpec
from wakeline.events.types.cluster import PodObserved, PodRemoved, PodStatusChanged
from wakeline.events.types.lifecycle import BrakeSet, EraStarted, SyncCompleted, SyncStarted
from wakeline.events.types.workers import DeleteExpected
from wakeline.services.cli.main import main
from wakeline.services.common.kube.interface import CONFIG_MAPS
from wakeline.services.common.query import liveness
from wakeline.services.common.query.status import blockers
from wakeline.services.controller.queues import queue_config_map

ESCAPES = "\x1b[2J[bold]\u202e"


def story():
    log = Transcript()
    log.say("shim", node_seen("n"), pod_seen("web-0"), pod_seen("stray", application="lost"))
    log.say("controller", application_declared())
    log.place("web-0", "nowhere")
    log.place("web-0", "n")
    log.record("shim", "an old term", 5, PodRemoved(*names("stray")))
    log.say("shim", PodStatusChanged(*names("web-0"), "Failed", reason=ESCAPES))
    log.claim("shim")
    again = Pod("second", "default", "web-0", "app", PodSpec())
    namesake = Pod("third", "shop", "web-0", "app", PodSpec())
    log.say("shim", PodRemoved(*names("web-0")), PodObserved(again), PodObserved(namesake))
    log.say("shim", SyncStarted("pods", "pods is forbidden"))
    return log


@pytest.fixture
def wakeline(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, and returns its status, output and errors."""
    monkeypatch.setattr(liveness, "_LISTEN_S", 0)
    monkeypatch.setattr(liveness, "BEAT_EVERY_S", 0)
    monkeypatch.chdir(tmp_path)
    log_file(tmp_path / "log.db", story().entries)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["wakeline", *arguments, "--log", "log.db"])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, *capsys.readouterr()

    return run


def answer(wakeline, *arguments):
    status, out, err = wakeline(*arguments, "-o", "json")
    assert status == 0, err
    return (
        [json.loads(line) for line in out.splitlines()]
        if arguments[0] == "events"
        else json.loads(out)
    )


def test_status(wakeline):
    status = answer(wakeline, "status")
    assert status["digest"] == story().state.digest()
    assert [held["name"] for held in status["held"]] == ["stray"]
    assert {each["code"]: each["pods"] for each in status["waiting"]} == {
        "OtherScheduler": 2,
        "Held": 1,
    }
    assert [writer["alive"] for writer in status["writers"]] == [False] * 3
    assert "syncing pods (pods is forbidden)" in wakeline("status")[1]


def test_each_reason_why_nothing_is_scheduled_is_given_until_it_ends():
    log = Transcript()
    log.claim("scheduler", "a")
    log.say("shim", SyncStarted("nodes", "nodes is forbidden"))
    assert [each.partition(".")[0] for each in blockers(log.state)] == [
        "The shim is not in sync with Kubernetes: it is still syncing nodes (nodes is forbidden)",
        "No controller has synced in this era, so applications and queues are not known",
    ]
    log.say("shim", SyncCompleted("nodes"))
    log.sync("controller")
    assert blockers(log.state) == []
    [silent] = blockers(log.state, heard_terms={"a"})
    assert silent.startswith("The shim") and "sends no heartbeats" in silent
    log.record("operator", "x", 0, BrakeSet("all", "an incident"))
    assert "pulled the brake (an incident)" in blockers(log.state)[0]


def test_status_begins_by_saying_that_an_older_queue_file_is_in_force(wakeline, tmp_path):
    async def replaced(world):
        world.api.add(CONFIG_MAPS, queue_config_map(queue_file()))
        world.start_all()
        await world.run_for(5)
        names = "wakeline-system", "wakeline-queues"
        world.api.patch(CONFIG_MAPS, *names, {"data": {"queues.yaml": "partitions: 7"}})

    log_file(tmp_path / "log.db", played(replaced))
    top = wakeline("status")[1].partition("No node or workload")[0]
    assert "The newest queue file was refused" in top


def test_status_shows_a_refused_queue_file(wakeline, tmp_path):
    async def refused(world):
        world.api.add(CONFIG_MAPS, queue_config_map("partitions: 7"))
        world.start_all()

    log_file(tmp_path / "log.db", played(refused))
    assert "The queue file was refused at line 1" in wakeline("status")[1]
    assert answer(wakeline, "status")["queues"]["refusal"]["line"] == 1


@pytest.mark.parametrize(
    ("filters", "positions"),
    [
        (["--type", "pod.placed,node"], ["2.0", "6.0", "7.0"]),
        (["--writer", "controller"], ["3.0", "4.0"]),
        (["--since", "6", "--until", "9"], ["6.0", "7.0", "9.0"]),
        (["--since", "2027-01-15T08:00:05Z", "--until", "2027-01-15T08:00:06Z"], ["6.0", "7.0"]),
        (["-n", "shop"], ["11.2"]),
        (["pod/stray"], ["2.2"]),
        (["pod", "stray", "--ignored"], ["2.2", "8.0"]),
        (["--order", "causal", "--until", "4", "--type", "pod,application"], ["4.0", "2.1"]),
    ],
)
def test_events_are_filtered(wakeline, filters, positions):
    assert [event["position"] for event in answer(wakeline, "events", *filters)] == positions


def test_events_show_holds_admissions_void_decisions_and_fencing(wakeline):
    text = wakeline("events", "--ignored")[1]
    assert "the gate holds pod default/web-0 until it knows application app" in text
    assert "the gate admitted pod default/web-0, held since 2.1" in text
    assert "void, so it changed nothing: node nowhere has gone" in text
    assert "IGNORED (its term is over): pod default/stray has gone" in text


def test_history_crosses_a_recreation_and_shows_the_restart(wakeline):
    told = answer(wakeline, "history", "pods/web-0")
    assert [life["uid"] for life in told["lives"]] == ["uid-web-0", "second"]
    assert ("restart", "10.0") in [(mark["kind"], mark["position"]) for mark in told["writers"]]
    assert "made again, with the UID second" in wakeline("history", "web-0")[1]
    short = answer(wakeline, "history", "web-0", "--limit", "2")
    assert (len(short["events"]), short["earlier"]) == (2, len(told["events"]) - 2)
    assert len(answer(wakeline, "history", "web-0", "-n", "shop")["events"]) == 1


def test_history_shows_the_holds_that_a_thing_ended(wakeline):
    notes = [
        n for event in answer(wakeline, "history", "app/app")["events"] for n in event["notes"]
    ]
    assert [" ".join(note.split()[2:5]).rstrip(",") for note in notes] == [
        "holds pod default/web-0",
        "admitted pod default/web-0",
    ]


def test_a_time_well_after_the_end_gives_the_end_and_says_what_range_there_is(wakeline):
    status, out, err = wakeline("replay", "--at", "2099-01-01T00:00:00Z")
    assert (status, out) == wakeline("replay")[:2]
    assert "runs from 2027-01-15T08:00:00.000Z to 2027-01-15T08:00:11.000Z" in err
    assert "nothing later" not in wakeline("replay", "--at", "2027-01-15T08:00:12Z")[2]


def test_a_trace_steps_over_a_damaged_era(wakeline, tmp_path):
    log = Transcript()
    log.say("shim", application_declared(), pod_seen("early"))
    log.say("shim", node_seen("broken", labels={"filler": "x" * 40_000}))
    log.record("era", "second", 0, EraStarted("a reset"))
    log.say("shim", application_declared(), pod_seen("late"))
    path = log_file(tmp_path / "log.db", log.entries)
    path.write_bytes(path.read_bytes().replace(b"x" * 100, b"y" * 100, 1))
    status, out, err = wakeline("trace", "app/app")
    assert (status, "default/early" in out, "default/late" in out) == (0, True, True)
    assert "Records 3 to 3 are left out" in err
    spans = json.loads(wakeline("trace", "--since", "1", "-o", "json")[1])["spans"]
    assert [s["thing"]["name"] for s in spans if s["name"] == "pod observed"] == ["early", "late"]


def test_an_unknown_name_suggests_near_ones_in_causal_order_too(wakeline):
    status, _, err = wakeline("events", "pod/strya", "--order", "causal")
    assert (status, err.endswith("Did you mean pod/stray -n default?\n")) == (2, True)


def test_a_sets_history_shows_which_of_its_deletes_were_done(wakeline, tmp_path):
    log = Transcript()
    log.say("shim", application_declared(), pod_seen("a"), pod_seen("b"))
    named = {"set_uid": "app", "namespace": "default", "set_name": "app", "group": "g"}
    for name in "ab":
        fields = {"pod_name": name, "pod_uid": f"uid-{name}", "reason": "R", "detail": "too many"}
        log.say("controller", DeleteExpected(**named, **fields))
    log.say("shim", PodRemoved(*names("a")), PodStatusChanged(*names("b"), "Running"))
    log_file(tmp_path / "log.db", log.entries)
    told = [event["message"] for event in answer(wakeline, "history", "ws/app")["events"]]
    assert told[2:] == ["pod default/a has gone"]


def test_replay_and_diff(wakeline):
    assert answer(wakeline, "replay", "po/web-0", "--at", "7")["object"]["placed_on"] == "n"
    assert answer(wakeline, "replay", "po/web-0", "--at", "2.0")["object"] is None
    assert answer(wakeline, "replay", "--at", "12") == answer(wakeline, "replay")
    changes = answer(wakeline, "diff", "7", "-n", "default")["changes"]
    pods = [(c["change"], c["thing"]["uid"]) for c in changes if c["thing"]["kind"] == "pod"]
    assert pods == [("removed", "uid-web-0"), ("added", "second")]
    assert "~ pod default/web-0: placed_on none -> n" in wakeline("diff", "6", "7")[1]
    assert "nothing changed" in wakeline("diff", "7", "8")[1]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["why", "pod/wbe-0"], "Did you mean pod/web-0 -n default or pod/web-0 -n shop?"),
        (["history", "node/stray"], "Did you mean pod/stray -n default?"),
        (["events", "pod/stray", "-n", "shop"], "Did you mean pod/stray -n default?"),
        (["why", "pod/'%\udcff"], "The log never mentions"),
        (["why", "pod/"], "names nothing"),
        (["why", "x" * 5000], "at most 1,000 characters"),
        (
            ["why", "stray", "--at", "99"],
            "runs from record 1 (2027-01-15T08:00:00.000Z) to record 12",
        ),
        (["diff", "yesterday-ish"], "is not a moment"),
        (["events", "--since", "99"], "is outside the log"),
        (["events", "--type", "pdo"], "No event type is named 'pdo'"),
        (["events", "--writer", "shin"], "No writer is named 'shin'"),
    ],
)
def test_bad_input_gets_one_clear_message(wakeline, arguments, complaint):
    status, out, err = wakeline(*arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert complaint in err


@pytest.mark.parametrize(
    "arguments",
    [
        ["events"],
        ["history", "web-0"],
        ["why", "uid-web-0"],
        ["diff", "7", "9"],
        ["replay", "web-0", "--at", "9"],
    ],
)
def test_escapes_and_markup_stay_text(wakeline, arguments):
    out = wakeline(*arguments)[1]
    assert "\\x1b[2J[bold]\\u202e" in out
    assert "\x1b" not in out + wakeline(*arguments, "-o", "json")[1]


def test_a_file_that_is_cut_short_gives_what_can_be_read_and_stays_as_it_is(wakeline, tmp_path):
    log = story()
    for number in range(60):
        log.say("shim", node_seen(f"n{number}", labels={"filler": "x" * 40_000}))
    path = log_file(tmp_path / "log.db", log.entries)
    path.write_bytes(data := path.read_bytes()[:1_500_000])
    for arguments in (["status"], ["replay"], ["events"], ["why", "stray"], ["history", "stray"]):
        status, out, err = wakeline(*arguments)
        assert (status, "stray" in out) == (1, True), arguments
        assert "damaged or cut short at record" in err
    assert wakeline("why", "stray", "--at", "7")[0] == 0
    assert path.read_bytes() == data
    assert sorted(each.name for each in tmp_path.iterdir()) == [".wakeline", "log.db"]


def test_a_closed_pipe_ends_events_quietly(tmp_path):
    log = Transcript()
    for _ in range(20):
        log.say("shim", *(node_seen(f"n{number}") for number in range(200)))
    command = [*WAKELINE, "events", "-f", "--log", log_file(tmp_path / "log.db", log.entries)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(), **pipes) as child:
        assert b"term.claimed" in child.stdout.readline()
        child.stdout.close()
        assert child.stderr.read() == b""


@pytest.mark.real
def test_a_live_log_is_followed_through_a_restart_and_a_wipe(tmp_path):
    with NatsServer(tmp_path / "nats") as nats, Services(tmp_path, nats.url) as services:
        scheduler = services.start("scheduler")

        def alive():
            result = services.run("status", "-o", "json")
            return result.returncode == 0 and [
                w["alive"] for w in json.loads(result.stdout)["writers"]
            ]

        assert any(alive() == [True] for _ in range(60))
        command = [
            *WAKELINE,
            "events",
            "-f",
            "-o",
            "json",
            "--type",
            "term.claimed",
            "--log",
            nats.url,
        ]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=environment(), **pipes) as child:
            try:
                assert json.loads(child.stdout.readline())["position"] == "1.0"
                scheduler.kill()
                assert alive() == [False]
                nats.restart()
                scheduler.start()
                assert json.loads(child.stdout.readline())["event"]["reason"] == "a restart"
                assert len(services.ask("diff", "1")["writers"]) == 1
                nats.kill()
                shutil.rmtree(nats.store)
                nats.start()
                assert json.loads(child.stdout.readline())["position"] == "1.0"
                child.send_signal(signal.SIGTERM)
                assert child.wait(60) == 0
                assert "wiped" in child.stderr.read()
            finally:
                child.kill()
