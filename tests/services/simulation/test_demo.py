"""`wakeline demo` tells what its log holds, and leaves that log to explore."""

import asyncio
import re
import shlex

import pytest

from support.services import ask, run
from wakeline.events.log.interface import Entry
from wakeline.events.log.sqlite import write_log_file
from wakeline.events.record import encode_event, encode_record
from wakeline.events.types.lifecycle import TermClaimed


def demo(folder, *arguments):
    result = run("demo", *arguments, cwd=folder)
    assert result.returncode == 0, result.stderr
    return result


def digest_in(story):
    digests = re.findall(r"\b[0-9a-f]{32}\b", story)
    assert len(digests) == 4
    (digest,) = set(digests)
    return digest


def test_the_story_is_in_the_log_and_its_suggestions_work(tmp_path):
    story = demo(tmp_path, "--log", "demo.db").stdout
    assert "4 bind calls for 4 bound pods" in story
    assert "The gate holds 2 pods, and they still take 4 of its 4 GPUs" in story
    assert story.count("is admitted") == 2
    assert ask("replay", cwd=tmp_path)["digest"] == digest_in(story)
    held_at = re.search(r"replay --at (\S+)", story)[1]
    assert len(ask("replay", "--at", held_at, cwd=tmp_path)["held"]) == 2
    suggestions = re.findall(r"^ +wakeline (.*?) +#", story, re.MULTILINE)
    suggestions.remove("ui")  # It serves until it is stopped.
    results = {words: run(*shlex.split(words), cwd=tmp_path) for words in suggestions}
    assert {words: each.stderr for words, each in results.items() if each.returncode} == {}
    quoted = re.findall(r"^ +(\d+\.\d+)  \w+ +(.*)", story, re.MULTILINE)
    assert len(quoted) > 10
    logged = results["events"].stdout.splitlines()
    for position, text in quoted:
        assert any(position in line.split() and text in line for line in logged), position


@pytest.mark.parametrize("log", [("--log", "demo.db"), pytest.param((), marks=pytest.mark.real)])
def test_a_second_demo_replaces_the_first(tmp_path, log):
    demo(tmp_path, *log)
    second = demo(tmp_path, *log)
    assert log or "The log is" in second.stderr
    state = ask("replay", cwd=tmp_path)
    assert state["digest"] == digest_in(second.stdout)
    assert len(state["pods"]) == 5


def test_a_real_log_is_left_alone(tmp_path):
    claim = encode_record("shim", "t", 0, 0, [encode_event(TermClaimed("host:1", "0a1b"))])
    real = tmp_path / "real.db"
    asyncio.run(write_log_file(real, "id", [Entry(1, "shim", claim)]))
    remembered = tmp_path / ".wakeline/clusters/default/log"
    remembered.parent.mkdir(parents=True)
    remembered.write_text(str(real))
    refused = run("demo", "--log", real, cwd=tmp_path)
    assert refused.returncode == 2 and "leaves it alone" in refused.stderr
    story = demo(tmp_path).stdout
    assert "status --data-dir .wakeline/demo" in story
    assert ask("replay", cwd=tmp_path)["position"] == "1.0"
    assert ask("replay", "--data-dir", ".wakeline/demo", cwd=tmp_path)["digest"] == digest_in(story)


def test_an_unknown_name_lists_the_known_ones(tmp_path):
    result = run("demo", "nonsense", cwd=tmp_path)
    assert result.returncode == 2 and "recovery" in result.stderr
    assert not list(tmp_path.iterdir())
