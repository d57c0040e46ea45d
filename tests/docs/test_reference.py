"""The tables in docs/reference name what the code has, and nothing that it lacks."""

import ast
import inspect
import json
import re
from functools import cache

import pytest

import wakeline
from support.programs import CHECKOUT
from support.services import run
from wakeline.projections.troubles.trouble import Kind
from wakeline.services.common.scheduling import reasons
from wakeline.services.common.scheduling.constraints.registry import CONSTRAINTS

SOURCE = ("events", "projections", "services")


def page(name):
    return (CHECKOUT / f"docs/reference/{name}.md").read_text()


def quoted(text):
    return set(re.findall(r"`([^`]+)`", text))


def rows(text):
    """The cells of each row of each table, without the headers."""
    bodies = re.findall(r"^\|---.*\n((?:\|.*\n)+)", text, re.M)
    return [line[1:-1].split("|") for body in bodies for line in body.splitlines()]


def column(name, index=0):
    return {each for row in rows(page(name)) for each in quoted(row[index])}


@cache
def source(*folders):
    paths = (path for folder in folders or SOURCE for path in (CHECKOUT / folder).rglob("*.py"))
    return "\n".join(path.read_text() for path in paths)


@cache
def words(*folders):
    return set(re.findall(r"\w+", source(*folders)))


def test_reason_codes():
    listed = {each.partition(":")[0] for each in column("reasons")}
    codes = {code.rstrip(":") for each in CONSTRAINTS for code in each.reasons}
    codes |= set(re.findall(r'^[A-Z_]+ = "([A-Z]\w+)"', inspect.getsource(reasons), re.M))
    codes |= set(re.findall(r'\bWait\(\s*"(\w+)"', source()))
    # A model's waits show as its conditions, and no wait counts a node that is not known.
    assert codes - listed == {"NoServers", "NoServerFits", reasons.UNKNOWN_NODE}
    assert listed - words() == set()


def test_labels_and_annotations():
    listed = {each for each in column("annotations") if each.startswith("wakeline.dev/")}
    used = set(re.findall(r'"(wakeline\.dev/[a-z-]+)"', source()))
    chart = "".join(path.read_text() for path in CHECKOUT.glob("deploy/manifests/*.yaml"))
    # These two are never on an object in a cluster.
    assert used - listed == {"wakeline.dev/as-dumped", "wakeline.dev/none"}
    assert [each for each in listed - used if each not in chart] == []
    others = {each.rpartition("/")[2] for each in column("annotations") - listed}
    assert [each for each in others if each not in source()] == []


def test_queue_file_keys():
    reader = source("services/common/formats/queue_file")
    groups = re.findall(r"(?:\.only\(|_KEYS = )(\([^)]*\))", reader)
    keys = {key for group in groups for key in re.findall(r'"(\w+)"', group)}
    listed = {word for each in quoted(page("queue-file")) for word in re.findall(r"\w+", each)}
    assert len(keys) > 25
    assert keys - listed == set()
    properties = [row[1] for row in rows(page("queue-file")) if row[0].strip() == "property"]
    assert [each for each in quoted("".join(properties)) if f'"{each}"' not in reader] == []


def test_incidents_and_findings():
    incidents, findings = page("findings").split("## Findings", 1)
    assert {row[0].strip(" `") for row in rows(incidents)} == set(Kind)
    checks = {row[0].strip(" `") for row in rows(findings)}
    assert checks - words("services/common/query") == set()


@pytest.mark.parametrize(
    ("name", "folders"),
    [
        ("conditions", ("projections", "services/controller")),
        ("cloudevents", ("events", "services/relay")),
        ("json", ("projections", "services/cli", "services/common", "services/simulation")),
    ],
)
def test_no_table_names_what_the_code_lacks(name, folders):
    named = {each for each in quoted(page(name)) if each.isidentifier()}
    # These two are put together from the name of the call.
    named -= {"CreateFailed", "DeleteFailed"}
    assert named - words(*folders) == set()


def test_span_attributes():
    made = source("projections/traces", "services/gateway", "services/common/telemetry")
    used = set(re.findall(r'"(wakeline\.[a-z_.]+)"', made))
    general = {re.sub(r"\.\w+\.(name|uid)$", r".KIND.\1", each): each for each in used}
    listed = quoted(page("spans"))
    assert [each for form, each in general.items() if not {form, each} & listed] == []
    assert {word for each in listed for word in re.findall("[a-z]+", each)} - set(
        re.findall("[a-z]+", source())
    ) == set()


def test_the_python_api():
    listed = column("python")
    assert {re.match(r"\w+", each)[0] for each in listed} == set(wakeline.__all__)
    for call in (each for each in listed if "(" in each):
        name, _, rest = call.partition("(")
        function = wakeline
        for part in name.split("."):
            function = getattr(function, part)
        shown = ast.parse(f"def f({rest}: ...").body[0].args
        names = {each.arg for each in ast.walk(shown) if isinstance(each, ast.arg)}
        assert names == set(inspect.signature(function).parameters) - {"self"}, name


def test_json_keys(tmp_path):
    assert run("demo", "--log", "demo.db", cwd=tmp_path).returncode == 0
    examples = {"THING": "pod/web-0", "MOMENT": "20", "FILE": "saved.db"}
    examples["QUEUES"] = CHECKOUT / "examples/tutorial/queues.yaml"
    commands = {row[0].strip(" `"): quoted(row[1]) for row in rows(page("json").split("\n## ")[0])}
    # The first needs a cluster, and the second has its keys in words.
    del commands["audit"], commands["simulate"]
    for command, keys in commands.items():
        result = run(*(examples.get(w, w) for w in command.split()), "-o", "json", cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        printed, _ = json.JSONDecoder().raw_decode(result.stdout)
        assert set(printed) == keys, command
