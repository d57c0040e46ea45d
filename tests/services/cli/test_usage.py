"""`wakeline usage` as it prints."""

import csv
import io
import re
import shlex

import pytest

from support.asking import log_file
from support.programs import CHECKOUT
from support.services import ask, run
from support.timed_log import TimedLog, two_teams


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return log_file(tmp_path_factory.mktemp("usage") / "log.db", two_teams().entries)


def test_the_guide_shows_what_its_commands_print(log):
    guide = (CHECKOUT / "docs/usage.md").read_text()
    exchanges = re.search(r"```console\n(.*?)```", guide, re.DOTALL)[1].split("$ wakeline ")[1:]
    assert exchanges
    for command, *shown in map(str.splitlines, exchanges):
        result = run(*shlex.split(command), "--log", log)
        assert (result.stdout + result.stderr).splitlines() == shown


def test_json_has_seconds_in_kubernetes_units_for_the_period_asked(log):
    period = ("--since", "2027-01-15T10:00:00Z", "--until", "2027-01-15T10:30:00Z")
    found = ask("usage", "--by", "user", *period, "--log", log)
    used = {row["name"]: row["resource_seconds"] for row in found["rows"]}
    assert used["ann"] == {"cpu": 3600, "nvidia.com/gpu": 14400, "pods": 1800}
    assert (found["since"], found["unseen"]) == ("2027-01-15T10:00:00.000Z", [])


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--since", "2027-02-01"], "The log ends at 2027-01-15T14:00:00.000Z, before the period"),
        (["--since", "2027-02-01", "--until", "2027-03-01"], "Not seen for 28d"),
        (["--since", "2026-02-01", "--until", "2026-03-01"], "Not seen for 28d"),
        (["--by", "label:taem", "--until", "2027-01-15T09:00Z"], "had the label taem"),
    ],
)
def test_an_empty_answer_gives_its_cause_and_no_other(log, flags, said):
    result = run("usage", *flags, "--log", log, env={"TZ": "UTC"})
    [line] = result.stderr.splitlines()
    assert result.returncode == 0 and said in line


def test_names_in_csv_stay_text_in_a_spreadsheet(tmp_path):
    plain = ["ann", 'a,"b"', "zoë", "marta"]
    quoted = [
        "=1+1",
        "+1",
        "-1",
        "@SUM(A1)",
        " =1",
        "\uff1d1",
        "007",
        "1e5",
        "2026-01",
        "mar-1",
        "True",
    ]
    written = {name: name for name in plain} | {name: f"'{name}" for name in [*quoted, "'x"]}
    written |= {"\t=1": "'\\t=1", "a\n=1": "a\\n=1", "a;=1": "a\\x3b=1"}
    log = TimedLog()
    log.say("shim", *(log.pod(str(n), user=name) for n, name in enumerate(written)))
    log.at(1.5).tick()
    result = run("usage", "--by=user", "-o", "csv", "--log", log_file(tmp_path / "l", log.entries))
    rows = list(csv.DictReader(io.StringIO(result.stdout)))
    assert sorted(row["name"] for row in rows) == sorted(written.values())
    assert {(row["nvidia.com/gpu_hours"], row["cpu_hours"]) for row in rows} == {
        ("1.500000", "3.000000")
    }


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--by", "label:"], "Choose queue, namespace, user, or label:KEY"),
        (["--since", "2027-02-01", "--until", "2027-01-01"], "before it begins"),
    ],
)
def test_a_bad_question_is_refused_with_its_cause(log, flags, words):
    result = run("usage", *flags, "--log", log)
    assert (result.returncode, result.stdout) == (2, "") and words in result.stderr
