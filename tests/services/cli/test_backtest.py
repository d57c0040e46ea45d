"""`wakeline backtest` as people run it."""

import asyncio
import html
import json
import re
import shlex
import time
from datetime import datetime

import pytest

from support.browser import chromium
from support.nats import NatsServer
from support.programs import CHECKOUT
from support.services import Services, ask, run
from support.tenants import draw_jobs, gpu_node, real_history, simulated_history
from wakeline.events.log.sqlite import write_log_file
from wakeline.services.common.formats.jobs_file import JobRow
from wakeline.services.common.kube.interface import NODES
from wakeline.services.simulation.loop import run_virtual

GPU = "nvidia.com/gpu"
HEADINGS = "name,queue,submitted,duration,pods,gpus"
NODES_FILE = CHECKOUT / "examples/nodes.yaml"


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Six hours of the production services on a full cluster, which gains a node."""

    async def meanwhile(world):
        await world.run_for(7000)
        world.api.add(NODES, gpu_node(4))

    folder = tmp_path_factory.mktemp("history")
    entries = run_virtual(simulated_history(draw_jobs(70, 21_600, 4, load=1.1), 4, meanwhile))
    asyncio.run(write_log_file(folder / "log.db", "log", entries))
    return "backtest", "--from", folder / "log.db", "--data-dir", folder / "data"


def test_with_nothing_changed_it_reproduces_wakelines_own_history(history):
    summary = ask(*history)["summary"]
    actual, replayed = summary["actual"], summary["backtest"]
    assert actual["evictions"] > 0
    assert actual["wait_seconds"]["mean"] > 60
    assert summary["agreement"]["same"] == summary["agreement"]["jobs"] == 70
    assert replayed["evictions"] == actual["evictions"]
    assert replayed["utilisation"][GPU] == pytest.approx(actual["utilisation"][GPU], abs=0.001)


def test_what_happened_is_what_usage_bills(history):
    summary = ask(*history)["summary"]
    rows = ask("usage", "--by", "queue", "--log", *history[2:])["rows"]
    billed = {
        row["name"]: (row["evictions"], row["lost_resource_seconds"].get(GPU, 0)) for row in rows
    }
    for queue in summary["queues"]:
        actual, (evictions, lost) = queue["actual"], billed[queue["name"]]
        assert actual["evictions"] == evictions
        # Usage counts whole seconds, and a pod has up to 8 GPUs.
        assert actual["lost_resource_seconds"][GPU] == pytest.approx(lost, abs=8 * evictions)


def test_other_queues_other_nodes_and_added_work_at_once(history, tmp_path):
    (tmp_path / "queues.yaml").write_text(
        "partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: "
        "[{name: vision}, {name: speech}, {name: new}]}]}]"
    )
    (tmp_path / "nodes.json").write_text(json.dumps([gpu_node(n) for n in range(10, 30)]))
    (tmp_path / "jobs.csv").write_text(f"{HEADINGS}\nadded,new,100,50,3,8\n")
    changes = "--queues queues.yaml -f nodes.json --without-node n0 --jobs jobs.csv"
    found = ask(*history, *changes.split(), cwd=tmp_path)
    queues = {each["name"]: each for each in found["summary"]["queues"]}
    assert queues["root.speech"]["backtest"]["wait_seconds"]["longest"] == 0
    guests = queues["root.guests"]
    assert guests["backtest"]["waiting"] == guests["actual"]["jobs"] > 0
    assert "root.guests" in next(iter(found["summary"]["still_waiting"]))
    added = found["jobs"][-1]
    assert [(r["start"], r["end"], len(r["nodes"])) for r in added["runs"]] == [(100, 150, 3)]
    assert added["actual"] is None
    assert "n0" not in {n for job in found["jobs"] for each in job["runs"] for n in each["nodes"]}


def test_the_example_in_the_docs_prints_what_it_shows():
    [session] = re.findall(
        r"```console\n(.*?)```", (CHECKOUT / "docs/backtest.md").read_text(), re.S
    )
    command, _, shown = session.replace("\\\n", "").partition("\n")
    assert shown in run(*shlex.split(command)[2:], cwd=CHECKOUT).stdout


@pytest.mark.parametrize(
    ("flags", "ends_s"), [((), 1_700_021_660), (("--restart-evicted",), 1_700_022_230)]
)
def test_runs_are_on_the_files_own_clock(flags, ends_s):
    rows = ["a,speech,1700000000,14400,1,2", "b,speech,1700000060,14400,1,2"]
    rows += ["owner,vision,1700000600,7200,2,1", "huge,vision,1700000700,1,1,64"]
    files = ("-f", NODES_FILE, "--queues", CHECKOUT / "examples/backtest/queues.yaml")
    found = ask("backtest", "--jobs", "-", *files, *flags, stdin="\n".join([HEADINGS, *rows]))
    runs = {job["name"]: [tuple(r.values()) for r in job["runs"]] for job in found["jobs"]}
    assert runs["owner"] == [(1_700_000_630, 1_700_007_830, ["gpu-1", "gpu-1"])]
    assert runs["b"] == [
        (1_700_000_060, 1_700_000_630, ["gpu-1"]),
        (1_700_007_830, ends_s, ["gpu-1"]),
    ]
    assert (runs["huge"], found["summary"]["backtest"]["waiting"]) == ([], 1)


def test_a_table_names_a_nested_queue_with_or_without_its_root(tmp_path):
    (tmp_path / "queues.yaml").write_text(
        "partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: "
        "[{name: vision, queues: [{name: dev}]}]}]}]"
    )
    table = f"{HEADINGS}\na,vision.dev,0,1,1,1\nb,Root.vision.dev,0,1,1,1"
    files = ("-f", NODES_FILE, "--queues", tmp_path / "queues.yaml")
    jobs = ask("backtest", "--jobs", "-", *files, stdin=table)["jobs"]
    assert [(job["queue"], len(job["runs"])) for job in jobs] == [("root.vision.dev", 1)] * 2


def test_each_form_of_output_names_an_ignored_column(tmp_path):
    table = f"{HEADINGS},runtime\na,q,0,1,1,1,1h"
    arguments = ("backtest", "--jobs", "-", "-f", NODES_FILE)
    said = "The table's column 'runtime' is ignored. Did you mean run_time?"
    assert said in run(*arguments, "--html", tmp_path / "r.html", stdin=table).stdout
    assert said in html.unescape((tmp_path / "r.html").read_text())
    assert said in ask(*arguments, stdin=table)["summary"]["assumptions"]


def test_a_name_that_the_terminal_cannot_show_is_spelled_out(tmp_path):
    (tmp_path / "jobs.csv").write_text(f"{HEADINGS}\na,zo\u00eb,0,1,1,1\n", "utf-16")
    arguments = ("backtest", "--jobs", "jobs.csv", "-f", NODES_FILE)
    assert "root.zo\\xeb" in run(*arguments, cwd=tmp_path, env={"PYTHONIOENCODING": "ascii"}).stdout


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--jobs jobs.csv", "There are no nodes"),
        ("--jobs missing.csv", "Cannot read missing.csv"),
        (f"--jobs jobs.csv -f {NODES_FILE} --without-node gpu1", "Did you mean gpu-1"),
        ("--jobs jobs.csv --html nowhere/report.html", "there is no folder nowhere"),
        ("--jobs jobs.csv --html jobs.csv", "jobs.csv is not an HTML file"),
    ],
)
def test_a_mistake_gets_one_message(tmp_path, arguments, said):
    (tmp_path / "jobs.csv").write_text(f"{HEADINGS}\na,q,0,1,1,1\n")
    result = run("backtest", *arguments.split(), cwd=tmp_path)
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    assert said in result.stderr


@pytest.mark.real
def test_the_report_stands_alone_and_keeps_names_as_text(history, tmp_path):
    (tmp_path / "jobs.csv").write_text(f"{HEADINGS}\na,<img src=x>,0,1,1,1\n")
    result = run(*history, "--jobs", "jobs.csv", "--html", "report.html", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    with chromium() as browser:
        page, fetched = browser.new_page(viewport={"width": 400, "height": 800}), []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert fetched == [page.url]
        assert page.get_by_role("heading", name="root.<img src=x>").count() == 1
        shown = [row.split("\t") for row in page.locator("tr:has(td)").all_inner_texts()]
        assert all(re.search(" +".join(map(re.escape, row)), result.stdout) for row in shown)
        assert len(shown) == 10
        for line in (
            page.locator("section").first.locator("polyline.actual, polyline.backtest").all()
        ):
            assert min(line.bounding_box()[side] for side in ("width", "height")) > 30
        assert page.locator("section").first.locator("polyline").count() == 7
        assert page.evaluate("document.documentElement.scrollWidth") == 400


@pytest.mark.real
def test_it_reproduces_a_real_run(real_cluster, tmp_path):
    jobs = [JobRow("guest", "guests", 0, 5000, 1, 8), JobRow("owner", "vision", 500, 1500, 1, 4)]
    with (
        NatsServer(tmp_path / "nats") as nats,
        Services(tmp_path, nats.url, real_cluster.kubeconfig) as services,
    ):
        real_history(real_cluster, services, jobs, 1, delay="1s", grace_s=0.5)
        asked_s = time.time()
        found = services.ask("backtest")
    assert datetime.fromisoformat(found["summary"]["until"]).timestamp() > asked_s
    _, guest, owner = found["jobs"]
    for job, count in ((guest, 2), (owner, 1)):
        assert len(job["runs"]) == len(job["actual"]["runs"]) == count
    assert guest["runs"][0]["end"] < owner["runs"][0]["start"] < guest["runs"][1]["start"]
    assert found["summary"]["agreement"]["same"] == 3
