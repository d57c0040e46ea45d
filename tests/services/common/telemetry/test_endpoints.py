"""Health, readiness and metrics."""

import asyncio
import json
import re
import socket
import subprocess

import psutil
import pytest
from prometheus_client import CollectorRegistry

from support import traced
from support.nats import NatsServer
from support.programs import CHECKOUT, free_port, require_program, until, until_async
from support.scraping import fetch, samples, scrape
from support.services import Services, run
from support.stories import story
from wakeline.events.errors import InputError
from wakeline.events.log.interface import LogFull
from wakeline.events.log.memory import MemoryLog
from wakeline.services.common.kube.interface import CONFIG_MAPS, NODES, PODS
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.common.runtime.host import Host
from wakeline.services.common.telemetry import queue_metrics
from wakeline.services.common.telemetry.endpoints import Endpoints
from wakeline.services.common.telemetry.health import readiness
from wakeline.services.common.telemetry.listening import Address, parse_address
from wakeline.services.common.telemetry.metered_log import MeteredLog
from wakeline.services.controller.queues import queue_config_map
from wakeline.services.simulation import objects
from wakeline.services.simulation.world import World

QUEUES = """
partitions:
- name: default
  queues:
  - name: root
    submitacl: "*"
    queues:
    - {name: small, resources: {max: {vcore: 2}, guaranteed: {memory: 1Gi}}}
"""


async def _busy(world):
    world.api.add(CONFIG_MAPS, queue_config_map(QUEUES))
    world.start_all()
    await world.settle()
    for name in ("a", "b"):
        world.api.add(PODS, objects.pod(name, "1500m", labels={"wakeline.dev/queue": "root.small"}))
    world.api.add(PODS, objects.pod("stray", nodeName="gone", schedulerName="other"))


async def exposition_after(entries, *, as_history=False):
    log = MemoryLog("log")

    async def append_all():
        for entry in entries:
            await log.append(entry.writer, entry.data)
        await log.append("shim", b"garbage")

    endpoints = Endpoints(log)
    runnables = [endpoints.run]
    host = Host(endpoints.log, [], clock=Clock(), instance="t", homes={}, runnables=runnables)
    endpoints.application(host)
    if as_history:
        await append_all()
    running = asyncio.create_task(host.run())
    await until_async("the head", lambda: host.follower.observers)
    await endpoints.exposition()
    if not as_history:
        await append_all()
    await until_async("the fold", lambda: host.follower.fold.sequence > len(entries))
    text = (await endpoints.exposition()).decode()
    host.stop()
    await running
    return text


async def test_the_metrics_tell_what_the_log_holds():
    entries = traced.entries_of(_busy)
    seen = samples(await exposition_after(entries))
    [bind] = [span for span in traced.spans_of(entries) if span.name == "pod placed"]
    [wait] = [span for span in traced.spans_of(entries) if span.name.startswith("pod waiting")]
    wanted = {
        "wakeline_ready": 1,
        "wakeline_log_lag_records": 0,
        "wakeline_log_records": len(entries) + 1,
        "wakeline_ignored_records_total": 1,
        "wakeline_in_sync shim": 1,
        "wakeline_held_things allocation": 1,
        "wakeline_orphans allocation": 1,
        f"wakeline_waiting_pods {wait.attributes['wakeline.wait.reason']}": 1,
        "wakeline_waiting_pods Undecided": 0,
        "wakeline_queue_usage root.small cpu": 1.5,
        "wakeline_queue_max root.small cpu": 2,
        "wakeline_queue_guaranteed root.small memory": 2**30,
        "wakeline_brake all": 0,
        # The stray pod was made on its node, and counts too.
        "wakeline_events_total pod.bound": 2,
        "wakeline_bind_duration_seconds_count": 1,
        "wakeline_bind_duration_seconds_sum": (bind.end_ms - bind.start_ms) / 1000,
        "wakeline_scheduling_duration_seconds_count": 1,
    }
    assert {name: seen.get(name) for name in wanted} == wanted
    claims = [entry.sequence for entry in entries if b"term.claimed" in entry.data]
    assert sorted(v for name, v in seen.items() if name.startswith("wakeline_term ")) == claims


async def test_history_is_not_counted_and_labels_are_bounded(monkeypatch):
    monkeypatch.setattr(queue_metrics, "MOST_QUEUES", 1)
    seen = samples(await exposition_after(traced.entries_of(_busy), as_history=True))
    assert seen["wakeline_bind_duration_seconds_count"] == 0
    assert seen["wakeline_queue_usage root cpu"] == 1.5
    assert not [name for name in seen if "root.small" in name]


async def test_promtool_accepts_the_metrics_and_the_manual_names_each():
    text = await exposition_after(traced.incident())
    manual = (CHECKOUT / "docs/reference/metrics.md").read_text()
    names = re.findall(r"^# TYPE (wakeline_\w+)", text, re.MULTILINE)
    assert len(names) > 20
    assert not [name for name in names if f"`{name}`" not in manual]
    command = [require_program("promtool"), "check", "metrics"]
    result = subprocess.run(command, input=text, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


async def complaints(world, name):
    checks = await readiness(world.instances[name].host)
    return [str(check) for check in checks if not check.passed]


@story
async def test_readiness_follows_the_facts():
    world = World(1)
    world.api.add(NODES, objects.node("other"))
    world.cut("shim", "kube")
    world.start("shim")
    await world.run_for(30)
    [why] = await complaints(world, "shim")
    assert "shim: leads, but has yet to sync nodes" in why

    world.heal("shim")
    world.start("shim@2")
    await world.run_for(30)
    assert await complaints(world, "shim") == await complaints(world, "shim@2") == []

    world.cut("shim@2", "log")
    world.api.add(PODS, objects.pod("news"))
    await world.run_for(30)
    [why] = await complaints(world, "shim@2")
    assert "log: cannot be read" in why


@pytest.mark.parametrize(("role", "plural"), [("shim", "nodes"), ("controller", "configmaps")])
@story
async def test_a_standby_is_ready_once_it_has_listed_kubernetes_and_stays_so(role, plural):
    world, standby = World(1), f"{role}@2"
    world.start(role)
    await world.run_for(10)
    world.network.forbidden.add(plural)
    world.start(standby)
    await world.run_for(30)
    [why] = await complaints(world, standby)
    assert f"has yet to list Kubernetes: Permission refused: cannot list {plural}" in why

    world.network.forbidden.clear()
    await world.run_for(10)
    assert await complaints(world, standby) == []

    world.cut(role, "kube")
    world.cut(standby, "kube")
    for _ in range(12):
        await world.run_for(5)
        assert await complaints(world, standby) == []


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("9090", Address("127.0.0.1", 9090)),
        (":9090", Address("", 9090)),
        ("[::1]:0", Address("::1", 0)),
        (" localhost:80 ", Address("localhost", 80)),
    ],
)
def test_addresses(text, address):
    assert parse_address(text) == address


@pytest.mark.parametrize("text", ["localhost", ":65536", ":-1", "::1", "http://a:1", ":²", "a:"])
def test_bad_addresses(text):
    with pytest.raises(InputError, match="HOST:PORT"):
        parse_address(text)


def test_a_port_in_use_is_refused_before_any_term_is_claimed(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        where = ("--log", tmp_path / "log.db", "--data-dir", tmp_path)
        result = run("scheduler", *where, "--listen", taken.getsockname()[1])
    assert result.returncode == 2
    assert "address already in use" in result.stderr
    assert "leads" not in result.stderr


def test_a_standby_is_ready_and_a_service_opens_no_port_unless_asked(tmp_path):
    port = free_port()
    with Services(tmp_path, tmp_path / "log.db") as running:
        leader = running.start("scheduler", env={"PYTHONPROFILEIMPORTTIME": "1"})
        until("a leader", lambda: "leads" in leader.output())
        assert psutil.Process(leader.pid).net_connections() == []
        assert not re.search("aiohttp|prometheus|opentelemetry", leader.output())

        flags = ("--listen", port, "--message-format", "json")
        standby = running.start("scheduler", *flags, name="standby")
        until("readiness", lambda: fetch(port, "/readyz")[0] == 200)
        assert "scheduler: stands by" in fetch(port, "/readyz")[1]
        assert fetch(port, "/healthz") == (200, "ok\n")
        assert scrape(port)["wakeline_leading scheduler"] == 0

        assert leader.terminate() == 0
        until("the takeover", lambda: scrape(port)["wakeline_leading scheduler"])
        assert standby.terminate() == 0
        messages = [json.loads(line) for line in standby.output().splitlines()]
        [leads] = [each for each in messages if "leads" in each["message"]]
        assert (leads["position"], leads["level"]) == ("3.0", "info")


def test_a_full_log_shows_in_readiness_and_metrics(tmp_path):
    port = free_port()
    with Services(tmp_path, tmp_path / "log.db") as running:
        running.start("scheduler", "--listen", port, "--max-log-size", "10")
        until("the refusal", lambda: "cannot claim the term" in fetch(port, "/readyz")[1])
        seen = scrape(port)
        assert (fetch(port, "/readyz")[0], fetch(port, "/healthz")[0]) == (503, 200)
        assert (seen["wakeline_log_full"], seen["wakeline_ready"]) == (1, 0)
        assert seen["wakeline_append_failures_total full"] >= 1
        [blocker] = running.ask("status")["blockers"]
        assert blocker.startswith("The log is full")


@story
async def test_the_log_counts_as_full_only_while_appends_are_refused():
    class FullLog:
        async def append(self, writer, data):
            raise LogFull("no room")

    registry = CollectorRegistry()
    log = MeteredLog(FullLog(), registry)
    for _ in range(5):
        with pytest.raises(LogFull):
            await log.append("shim", b"a claim")
        await asyncio.sleep(10)
        assert registry.get_sample_value("wakeline_log_full") == 1
    # Another process's claim has landed, so this one stands by and appends nothing more.
    await asyncio.sleep(10)
    assert registry.get_sample_value("wakeline_log_full") == 0


@pytest.mark.real
def test_status_says_that_the_log_is_full_until_it_has_room(tmp_path):
    def blockers():
        return " ".join(running.ask("status")["blockers"])

    with NatsServer(tmp_path) as server, Services(tmp_path, server.url) as running:
        scheduler = running.start("scheduler", "--max-log-size", "400")
        until("a leader", lambda: "leads" in scheduler.output())
        scheduler.restart()
        until("the refusal", lambda: "no room" in scheduler.output())
        assert blockers().startswith("The log is full")
        running.start("scheduler", "--max-log-size", "1Mi", name="roomy")
        until("room", lambda: "The log is full" not in blockers())
