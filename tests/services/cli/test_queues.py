"""`wakeline queues` and `queues check`, on a log that the real services wrote."""

import codecs
import json
import re

import pytest
import yaml

from support import objects, traced
from support.programs import CHECKOUT
from support.queues import queue, queue_file
from support.services import ask, run
from support.teams import GPU, asks, team
from wakeline.services.common.formats.queue_file.reading import read_queue_file
from wakeline.services.common.kube.interface import CONFIG_MAPS, NODES, PODS
from wakeline.services.common.query.queue_check import against_nodes, among_guarantees
from wakeline.services.controller.queues import queue_config_map

NEVER = {"preemption.policy": "disabled"}
QUEUES = queue_file(team("ml", team("a", gpus=4), team("b", gpus=2, properties=NEVER), gpus=6))
NODES_FILE = CHECKOUT / "examples/nodes.yaml"


async def _story(world):
    world.api.add(NODES, objects.node("gpus", "16", resources={GPU: 8}))
    world.api.add(CONFIG_MAPS, queue_config_map(QUEUES))
    world.start_all()
    world.api.add(PODS, objects.pod("borrower", "2", **asks(7, "ml.b")))
    await world.settle()
    await world.run_for(60)
    world.api.add(PODS, objects.pod("owed", "1", **asks(4, "ml.a")))
    await world.run_for(60)
    world.api.add(PODS, objects.pod("lost", "1", **asks(0, "typo")))


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    folder, entries = tmp_path_factory.mktemp("queues"), traced.entries_of(_story)
    before = next(each.sequence for each in entries if b'"owed"' in each.data) - 1
    return ("--log", traced.write_log(folder / "log.db", entries), "--data-dir", folder), before


def test_the_tree_now_and_then(log):
    where, before = log
    answer = ask("queues", *where)
    rows = {row["name"]: row for row in answer["queues"]}
    keys = ("guaranteed", "used", "borrowed", "demand")
    assert {name: [row[key].get(GPU) for key in keys] for name, row in rows.items()} == {
        "root": [None, "7", "1", "4"],
        "root.ml": ["6", "7", "1", "4"],
        "root.ml.a": ["4", None, None, "4"],
        "root.ml.b": ["2", "7", "5", None],
        "root.typo": [None] * 4,
    }
    assert answer["capacity"][GPU] == "8"
    assert 60 <= rows["root.ml.a"]["longest_wait_seconds"] < 70
    assert [row["starved"]["name"] for row in rows.values() if row["starved"]] == ["owed"]
    lines = [" ".join(line.split()) for line in run("queues", *where).stdout.splitlines()]
    assert f"root.ml.b 1 0 - {GPU} 2 - 7 5 - -" in lines
    assert any(line.startswith("root.typo (not in the file) 0 1") for line in lines)
    assert any("`wakeline why pod/owed -n default`" in line for line in lines)
    root = ask("queues", "--at", before, *where)["queues"][0]
    assert (root["used"][GPU], root["demand"], root["longest_wait_seconds"]) == ("7", {}, None)
    late = ask("queues", "--at", "2999-01-01T00:00:00Z", *where)
    assert (late["time"], late["queues"]) == (answer["time"], answer["queues"])


def check(folder, text, *flags, stdin=""):
    (folder / "q.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return run("queues", "check", "q.yaml", *flags, cwd=folder, stdin=stdin)


def codes(result):
    return [(each["code"], each["queue"]) for each in json.loads(result.stdout)["findings"]]


def test_a_file_is_checked_against_the_logs_nodes_and_pods(log, tmp_path):
    text = queue_file(team("ml", team("b", max={GPU: 4})), team("c", gpus=9, max={"gpu": 1}))
    result = check(tmp_path, text, *log[0], "-o", "json")
    assert result.returncode == 0
    assert codes(result) == [
        ("ResourceNotOffered", "root.c"),
        ("GuaranteesExceedCluster", "root"),
        ("PodsRefused", "root.ml.a"),
        ("OverMax", "root.ml.b"),
    ]
    assert f"Did you mean {GPU}?" in result.stdout
    assert codes(check(tmp_path, QUEUES, *log[0], "-o", "json")) == []


def test_a_pipeline_needs_no_cluster(tmp_path):
    greedy = codecs.BOM_UTF8 + queue_file(team("a", gpus=1000)).replace("\n", "\r\n").encode()
    alone = check(tmp_path, greedy, "--strict")
    assert (alone.returncode, alone.stderr) == (0, "")
    assert "compared with no nodes" in alone.stdout
    result = check(tmp_path, greedy, "--strict", "-f", "-", stdin=NODES_FILE.read_text())
    assert result.returncode == 1
    assert f"q.yaml: warning: the guarantees add up to 1000 {GPU}" in result.stdout.replace(",", "")
    mistaken = check(tmp_path, greedy, "-f", CHECKOUT / "examples/job.yaml")
    assert (mistaken.returncode, "There are no nodes in" in mistaken.stderr) == (2, True)
    assert [each.name for each in tmp_path.iterdir()] == ["q.yaml"]


def test_a_file_on_stdin_is_warned_of_bytes_that_lack_their_unit(tmp_path):
    limits = [{"users": ["*"], "maxresources": {"memory": 64}}]
    text = queue_file(team("a", max={"memory": "1Gi", "ephemeral-storage": 0}, limits=limits))
    result = run("queues", "check", "-", "-o", "json", stdin=text, cwd=tmp_path)
    [finding] = json.loads(result.stdout)["findings"]
    assert finding["message"].startswith("memory: '64' is less than 1Mi. Give a unit")


def test_an_error_is_the_controllers_with_its_line_in_the_config_map(tmp_path):
    text = queue_file(queue("a", max={"vcore": 1}, guaranteed={"vcore": 2}))
    fault = read_queue_file(text)
    head = yaml.safe_dump({"apiVersion": "v1", "kind": "ConfigMap"}) + "data:\n  queues.yaml: |\n"
    result = check(tmp_path, head + "".join(f"    {line}\n" for line in text.splitlines()))
    assert result.returncode == 1
    assert result.stdout.startswith(f"q.yaml:{fault.line + 4}: error: {fault.cause}")


@pytest.mark.parametrize(
    ("queues", "found"),
    [
        ([team("p", team("a", gpus=4), team("b", gpus=4), gpus=8)], []),
        ([team("p", team("a", gpus=4), cpu=1), team("b", gpus=5)], ["GuaranteesExceedCluster"]),
        ([team("a", max={"amd.com/gpu": 0, GPU: 100})], []),
        ([team("a", limits=[{"users": ["*"], "maxresources": {"a.io/b": 1}}])], ["a.io/b"]),
        ([team("a", parent=True, childtemplate={"resources": {"max": {"a.io/b": 1}}})], ["a.io/b"]),
    ],
)
def test_what_is_compared_with_the_nodes(queues, found):
    findings = against_nodes(read_queue_file(queue_file(*queues)), {"cpu": 8000, GPU: 8})
    assert [each.code if each.resource == GPU else each.resource for each in findings] == found


def test_guarantees_of_different_resources_fail_a_strict_check_with_no_nodes(tmp_path):
    text = queue_file(team("gpu", gpus=8), team("etl", cpu=32))
    result = check(tmp_path, text, "--strict", "-o", "json")
    assert result.returncode == 1
    assert codes(result) == [("GuaranteesDiffer", "root.gpu"), ("GuaranteesDiffer", "root.etl")]
    assert "cpu is guaranteed to root.etl but not to root.gpu" in result.stdout


BOTH, ONLY_GPUS = team("both", gpus=1, cpu=1), team("a", gpus=1)
TEMPLATED = team("p", parent=True, childtemplate={"resources": {"guaranteed": {GPU: 1}}})
CREATE = {"placementrules": [{"name": "provided", "create": True}]}


@pytest.mark.parametrize(
    ("queues", "partition", "exposed"),
    [
        ([BOTH, ONLY_GPUS], {}, ["root.a"]),
        ([BOTH, team("p", ONLY_GPUS)], {}, ["root.p.a"]),
        ([team("p", BOTH, ONLY_GPUS, gpus=2, cpu=2)], {}, ["root.p.a"]),
        ([BOTH, TEMPLATED], CREATE, ["root.p.*"]),
        ([BOTH, TEMPLATED], {}, []),
        ([BOTH, team("p", ONLY_GPUS, gpus=1, cpu=1)], {}, []),
        ([BOTH, team("guests")], {}, []),
        ([BOTH, team("etl", cpu=1, max={GPU: 0})], {}, []),
        ([BOTH, team("a", gpus=1, properties=NEVER)], {}, []),
        ([team("p", BOTH, properties={"preemption.policy": "fence"}), ONLY_GPUS], {}, []),
        ([BOTH, ONLY_GPUS], {"preemption": {"enabled": False}}, []),
    ],
)
def test_guarantees_may_differ_only_where_nothing_is_evicted_for_it(queues, partition, exposed):
    findings = among_guarantees(read_queue_file(queue_file(*queues, **partition)))
    assert [each.queue for each in findings] == exposed


def test_the_queue_files_that_are_shipped_have_no_warnings():
    texts = [path.read_text() for path in (CHECKOUT / "examples").rglob("*.yaml")]
    for page in (CHECKOUT / "docs").rglob("*.md"):
        texts += re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S)
    documents = [yaml.safe_load(text) for text in texts if "guaranteed:" in text]
    assert len(documents) >= 5
    for each in documents:
        file = read_queue_file(each["data"]["queues.yaml"] if "data" in each else yaml.dump(each))
        assert (file.warnings, list(among_guarantees(file))) == ((), [])
