"""Spans on their way to a collector: live from a host, and afterwards from `wakeline trace`."""

import asyncio
import json
import os
import re
from contextlib import asynccontextmanager

import pytest
from msgspec.structs import replace
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from support import services, traced
from support.programs import free_port, until_async
from support.traced import SUBMITTER_SPAN, SUBMITTER_TRACE, Collector, attributes_of, spans_of
from support.troubled import troubled_night
from wakeline.events.errors import InputError
from wakeline.events.log.memory import MemoryLog
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.common.runtime.host import Host
from wakeline.services.common.runtime.moments import format_time
from wakeline.services.common.telemetry.live import LiveTraces
from wakeline.services.common.telemetry.otlp import Sender
from wakeline.services.common.telemetry.settings import ExportSettings, Origin, export_settings
from wakeline.services.simulation.loop import run_virtual

ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"


@pytest.fixture
def collector(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    with Collector() as running:
        monkeypatch.setenv(ENDPOINT, running.url)
        yield running


@pytest.fixture(scope="module")
def incident_log(tmp_path_factory):
    return traced.write_log(tmp_path_factory.mktemp("trace") / "log.db", traced.incident())


def trace(log, *arguments, **env):
    return services.run("trace", *arguments, "--log", log, "--data-dir", log.parent, env=env)


async def append(log, entries):
    for entry in entries:
        await log.append(entry.writer, entry.data)


@asynccontextmanager
async def exporting(log, **settings):
    settings = ExportSettings(**{"delay_ms": 1, **settings})
    live = LiveTraces(lambda _: Sender(settings, Origin("prod")), settings)
    host = Host(log, [], clock=Clock(), instance="test", homes={}, runnables=[live])
    running = asyncio.create_task(host.run())
    try:
        await until_async("the export to begin", lambda: host.follower.observers)
        yield host, live
    finally:
        host.stop()
        await running


def sequence(position):
    return int(position.partition(".")[0])


async def test_a_live_export_leaves_history_out_and_finishes_what_was_under_way(collector):
    entries, log = traced.incident(), MemoryLog("log")
    ended = [span for span in spans_of(entries) if span.end_position]
    [waiting] = [span for span in ended if span.name == "pod waiting: NoNodeFits"]
    cut = sequence(waiting.position)
    await append(log, entries[:cut])
    async with exporting(log):
        await append(log, entries[cut:])
        wanted = {span.span_id for span in ended if sequence(span.position) > cut}
        await until_async("the spans", lambda: wanted | {waiting.span_id} <= collector.ids())
    old = {span.span_id for span in ended if sequence(span.end_position) <= cut}
    assert old
    assert not old & collector.ids()
    [(resource, sent)] = [each for each in collector.spans if each[1].name == waiting.name]
    assert sent.start_time_unix_nano == waiting.start_ms * 10**6
    assert sent.end_time_unix_nano == waiting.end_ms * 10**6
    assert (sent.trace_id.hex(), sent.parent_span_id.hex()) == (waiting.trace_id, waiting.parent_id)
    assert (resource["service.name"], resource["k8s.cluster.name"]) == (
        "wakeline-scheduler",
        "prod",
    )
    wanted_attributes = {
        "k8s.pod.name": "web",
        "k8s.namespace.name": "default",
        "messaging.system": "nats",
        "messaging.destination.name": "wakeline.prod.log.scheduler",
        "wakeline.position": waiting.position,
    }
    assert wanted_attributes.items() <= attributes_of(sent).items()


async def test_a_collector_that_hangs_holds_up_neither_the_fold_nor_the_stop(collector):
    entries, log = traced.incident(), MemoryLog("log")
    collector.answering.clear()
    async with exporting(log, queue_spans=5, batch_spans=2) as (host, live):
        await append(log, entries[:15])
        await until_async("a call that hangs", lambda: collector.headers)
        await append(log, entries[15:])
        await until_async("the fold", lambda: host.follower.fold.sequence == len(entries))
    ended = [span for span in spans_of(entries) if span.end_position]
    assert (live.exported, live.dropped) == (0, len(ended) - 5 - 2)


async def test_the_export_goes_on_when_the_collector_is_back(collector, caplog):
    entries, log = traced.incident(), MemoryLog("log")
    collector.status = 400
    async with exporting(log) as (_, live):
        await append(log, entries[:15])
        await until_async("a refusal", lambda: live.dropped)
        collector.status = 200
        await append(log, entries[15:])
        await until_async("spans", lambda: any(s.name == "pod running" for _, s in collector.spans))
    assert "Exporting traces failed" in caplog.text
    assert "400" in caplog.text


@pytest.mark.parametrize(
    ("spans_a_second", "seconds", "waited_s"),
    [(5, 99, 1), (600, 3, 4), (600, 99, 15), (9000, 99, 4)],
)
def test_the_export_waits_out_a_burst_unless_it_is_long_or_fills_the_queue(
    spans_a_second, seconds, waited_s
):
    async def waited():
        live, loop = LiveTraces(None, ExportSettings()), asyncio.get_running_loop()
        began = loop.time()
        for second in range(seconds):
            loop.call_later(second + 0.5, live._queue.extend, [None] * spans_a_second)
        await live._wait_for_a_lull()
        return loop.time() - began

    assert run_virtual(waited()) == pytest.approx(waited_s, abs=0.1)


def test_sampling_keeps_or_drops_whole_traces_and_obeys_a_submitter(collector, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.5")
    spans, sender = spans_of(traced.incident()), Sender(ExportSettings(), Origin())
    sender.close()
    kept = {span.trace_id for span in spans if sender.samples(span)}
    dropped = {span.trace_id for span in spans if not sender.samples(span)}
    assert SUBMITTER_TRACE in kept
    assert dropped
    assert not kept & dropped
    assert not any(sender.samples(replace(s, sampled=False)) for s in spans if s.joined)


@pytest.mark.parametrize(
    ("variables", "is_on"),
    [
        ({}, False),
        ({"OTEL_SERVICE_NAME": "x", ENDPOINT: " "}, False),
        ({ENDPOINT: "http://c:4318"}, True),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "https://c/v1/traces"}, True),
        ({"OTEL_TRACES_EXPORTER": "otlp"}, True),
        ({ENDPOINT: "http://c:4318", "OTEL_SDK_DISABLED": "TRUE"}, False),
        ({ENDPOINT: "http://c:4318", "OTEL_TRACES_EXPORTER": "none"}, False),
    ],
)
def test_the_variables_switch_the_export(variables, is_on):
    assert (export_settings(variables) is not None) == is_on


@pytest.mark.parametrize(
    ("name", "value"),
    [
        (ENDPOINT, "collector:4318"),
        (ENDPOINT, "http://collector:port"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_TRACES_EXPORTER", "zipkin"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "0"),
        ("OTEL_BSP_SCHEDULE_DELAY", "5s"),
    ],
)
def test_a_bad_variable_is_named(name, value):
    with pytest.raises(InputError, match=name):
        export_settings({ENDPOINT: "http://c:4318", name: value})


def test_trace_draws_a_waterfall_with_what_is_still_open(incident_log):
    result = trace(incident_log, "pod/huge")
    assert result.returncode == 0, result.stderr
    last = result.stdout.splitlines()[-1]
    assert last.startswith("    pod waiting: NoNodeFits")
    assert all(part in last for part in ("scheduler", ", open", "Insufficient cpu"))


def test_trace_exports_what_it_prints(incident_log, collector):
    variables = {ENDPOINT: collector.url, "OTEL_EXPORTER_OTLP_HEADERS": "x-tenant=blue"}
    result = trace(incident_log, "workerset/train", "--export", "-o", "json", **variables)
    assert result.returncode == 0, result.stderr
    printed = json.loads(result.stdout)["spans"]
    assert (printed[0]["trace_id"], printed[0]["parent_id"]) == (SUBMITTER_TRACE, SUBMITTER_SPAN)
    assert {
        (span["span_id"], span["name"], tuple(link["span_id"] for link in span["links"]))
        for span in printed
    } == {
        (span.span_id.hex(), span.name, tuple(link.span_id.hex() for link in span.links))
        for _, span in collector.spans
    }
    assert collector.headers[0]["x-tenant"] == "blue"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["queue/root"], "wakeline history queue/root"),
        ([], "--since"),
        (["--since", "9", "--until", "4"], "after its end"),
        (["--since", "1m ago", "--until", "2m ago"], "after its end"),
        (["pod/web", "--at", "9", "--until", "9"], "Give one"),
        (["writer/shin"], "shim"),
        (["pod/web", "--at", "2"], "has not seen pod default/web"),
        (["pod/web", "--export"], ENDPOINT),
    ],
)
def test_trace_says_what_is_wrong(incident_log, arguments, words):
    result = trace(incident_log, *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr


def test_a_period_is_exported_with_the_roots_and_causes_that_came_before_it(collector, tmp_path):
    entries = troubled_night()
    whole, log = spans_of(entries), traced.write_log(tmp_path / "log.db", entries)
    evicted = next(span for span in whole if span.name == "pod evicted: node failure")
    [ready] = [span for span in whole if span.name == "node ready"]
    period = (
        "--since",
        format_time(evicted.start_ms),
        "--until",
        str(sequence(ready.position) - 1),
    )
    variables = {ENDPOINT: collector.url, "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "4"}
    result = trace(log, *period, "--export", **variables)
    assert result.returncode == 0, result.stderr
    sent = {span.span_id.hex(): span for _, span in collector.spans}
    assert f"Exported {len(collector.spans)} spans" in result.stderr
    assert len(sent) == len(collector.spans)
    assert all(span.parent_span_id.hex() in {"", *sent} for span in sent.values())
    inside = range(sequence(evicted.position), sequence(ready.position))
    assert {span.span_id for span in whole if sequence(span.position) in inside} <= sent.keys()
    [cause] = [sent[link.span_id.hex()] for link in sent[evicted.span_id].links]
    assert (cause.name, cause.status.code) == ("node not ready", Status.STATUS_CODE_ERROR)
    by_name = {span.name: span for span in sent.values()}
    assert attributes_of(by_name["node outage"])["wakeline.open"]
    assert not by_name.keys() & {"node ready", "rollout", "job observed", "pod running"}
    assert re.search(
        f"pod evicted: node failure +pod default/web-1 +{evicted.trace_id}", result.stdout
    )

    elsewhere = trace(log, *period, "-n", "other", "-o", "json")
    assert json.loads(elsewhere.stdout)["spans"] == []
    own = json.loads(trace(log, "node/n1", "--since", ready.position, "-o", "json").stdout)["spans"]
    assert [span["name"] for span in own[:3]] == ["node observed", "node outage", "node ready"]


async def test_a_live_export_and_a_past_one_send_the_same(collector, tmp_path):
    entries, log = troubled_night(), MemoryLog("log")
    ended = {span.span_id for span in spans_of(entries) if span.end_position}
    async with exporting(log):
        await append(log, entries)
        await until_async("the spans", lambda: ended <= collector.ids())
    live, collector.spans = collector.spans, []
    path = await asyncio.to_thread(traced.write_log, tmp_path / "log.db", entries)
    asked = ("--since", "1", "--export", "--cluster", "prod")
    await asyncio.to_thread(trace, path, *asked, **{ENDPOINT: collector.url})

    def said(spans):
        found = {}
        for resource, span in spans:
            # One log is in a file, and the other stands for NATS.
            attributes = {k: v for k, v in attributes_of(span).items() if "messaging" not in k}
            span.ClearField("attributes")
            if "wakeline.open" not in attributes:
                found[span.span_id] = (resource["service.name"], span, attributes)
        return found

    assert said(collector.spans) == said(live)


def test_trace_fails_plainly_if_the_collector_is_down(incident_log):
    variables = {ENDPOINT: f"http://127.0.0.1:{free_port()}", "OTEL_EXPORTER_OTLP_TIMEOUT": "0.2"}
    result = trace(incident_log, "recovery", "--export", **variables)
    assert result.returncode == 1
    assert result.stderr.startswith("wakeline: The collector did not take the trace")
    assert "sync pods" in result.stdout
