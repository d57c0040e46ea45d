"""`wakeline export` makes a file that stands alone, and harms no other."""

import asyncio
import json
import shutil

import pytest

from support.services import ask, run
from wakeline.events.log.interface import Entry
from wakeline.events.log.sqlite import write_log_file
from wakeline.events.record import encode_event, encode_record
from wakeline.events.types.lifecycle import BrakeSet


@pytest.fixture(scope="module")
def staged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("staged")
    assert run("demo", "early-node", "--log", "log.db", cwd=folder).returncode == 0
    return folder / "log.db"


@pytest.fixture
def log(staged, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for part in staged.parent.glob("log.db*"):
        shutil.copy(part, tmp_path)
    return tmp_path / "log.db"


def test_a_part_reaches_back_to_its_era_and_replays_alike(log):
    lines = run("export", "-", "--log", log).stdout.splitlines()
    events = [json.loads(line) for line in lines]
    (era,) = (int(float(each["position"])) for each in events if each["type"] == "era.started")
    bounds = ("--since", era + 2, "--until", era + 5)
    result = run("export", "part.db", "--log", log, *bounds, "-o", "json")
    summary = json.loads(result.stdout)
    assert f"reaches back before --since, to record {era}" in result.stderr
    assert (summary["first"], summary["last"]) == (era, era + 5)
    copy, original = ask("replay", "--log", "part.db"), ask("replay", "--log", log, "--at", era + 5)
    assert copy == original and copy["pods"]
    assert (summary["position"], summary["digest"]) == (copy["position"], copy["digest"])
    assert ask("export", "part.jsonl", "--log", log, *bounds)["format"] == "jsonl"
    written = [json.loads(line) for line in (log.parent / "part.jsonl").read_text().splitlines()]
    assert written == [each for each in events if era + 2 <= float(each["position"]) < era + 6]


def test_why_works_on_a_redacted_file(log):
    summary = ask("export", "safe.db", "--log", log, "--redact")
    data = (log.parent / "safe.db").read_bytes()
    assert not [name for name in (b"notebook", b"train", b"gpu-1") if name in data]
    state = ask("replay", "--log", "safe.db")
    assert state["digest"] == summary["digest"]
    (waiting,) = (pod["name"] for pod in state["pods"] if not pod["node"])
    answer = run("why", f"pod/{waiting}", "--log", "safe.db").stdout
    assert "1 Insufficient nvidia.com/gpu" in answer
    assert f"It then fits on {state['nodes'][0]['name']}" in answer


def test_it_overwrites_nothing_unasked_and_never_its_source(log):
    before, other = log.read_bytes(), log.with_name("notes.jsonl")
    other.write_text("mine")
    log.with_name("alias.db").symlink_to(log)
    for target in ("alias.db", "log.db-wal"):
        refused = run("export", target, "--log", log, "--force")
        assert refused.returncode == 2 and "is the log that is being read" in refused.stderr
    refused = run("export", other, "--log", log)
    assert refused.returncode == 2 and "--force" in refused.stderr
    assert (log.read_bytes(), other.read_text()) == (before, "mine")
    assert ask("export", other, "--log", log, "--force")["events"] == other.read_text().count("\n")


def test_what_can_be_read_of_a_damaged_file_is_saved(tmp_path):
    record = encode_record("operator", "t", 0, 5, [encode_event(BrakeSet("all", "x" * 2000))])
    cut, saved = tmp_path / "cut.db", tmp_path / "saved.db"
    asyncio.run(write_log_file(cut, "id", [Entry(n, "operator", record) for n in range(1, 201)]))
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    result = run("export", saved, "--log", cut, "-o", "json", cwd=tmp_path)
    last = json.loads(result.stdout)["last"]
    assert result.returncode == 1 and 0 < last < 200
    assert f"at record {last + 1}" in result.stderr
    assert ask("replay", "--log", saved, cwd=tmp_path)["position"] == f"{last}.0"


@pytest.mark.real
def test_a_log_on_nats_exports_to_the_same_state(tmp_path):
    demo = run("demo", "lost-models", cwd=tmp_path)
    assert demo.returncode == 0 and "private nats-server" in demo.stderr
    digest = ask("export", "copy.db", cwd=tmp_path)["digest"]
    assert digest in demo.stdout
    assert ask("replay", "--log", "copy.db", cwd=tmp_path) == ask("replay", cwd=tmp_path)
