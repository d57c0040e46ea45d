"""Failures in traces: their names, their status and their links, live and afterwards."""

import gc
import itertools
import tracemalloc

import pytest
from msgspec.structs import replace

from support import traced
from support.asking import indexed, moment
from support.failures import budget_status, over_quota, workload_seen
from support.traced import spans_of
from support.transcript import (
    START_MS,
    Transcript,
    application_declared,
    names,
    node_seen,
    pod_seen,
)
from support.troubled import healthy_rollout, replica_set, running, troubled_night
from wakeline.events.position import parse_position, sequence_of
from wakeline.events.types.cluster import ApplicationRemoved, PodRemoved
from wakeline.events.types.lifecycle import SourceLost, SourceReached
from wakeline.projections.fold import Fold
from wakeline.projections.traces import span_store
from wakeline.projections.traces.tracer import Tracer
from wakeline.projections.traces.views import view_span
from wakeline.services.common.query.traces import find_traced, trace_of
from wakeline.services.common.runtime.clock import Clock


def told(spans, among=None):
    """Each span's thing and name, with those of the spans that it links to."""
    known = {(s.trace_id, s.span_id): f"{s.thing.name} {s.name}" for s in among or spans}
    return [
        (f"{span.thing.name} {span.name}", [known[x.trace_id, x.span_id] for x in span.links])
        for span in spans
    ]


def test_each_failure_is_an_error_that_says_what_happened_and_links_to_its_cause():
    spans = spans_of(troubled_night())
    errors = [span for span in spans if span.error and span.thing.kind != "writer"]
    etl = ["etl-0 pod failed: OOMKilled", "etl-1 pod failed: Error"]
    shop = [
        "shop-0 container crash loop",
        "shop-1 image pull failed",
        "shop-2 container out of memory",
    ]
    assert told(errors, spans) == [
        ("n1 node not ready", []),
        ("web-1 pod evicted: node failure", ["n1 node not ready"]),
        ("n1 node outage", []),
        ("n3 node unhealthy: MemoryPressure", []),
        ("db-1 pod evicted: node pressure", ["n3 node unhealthy: MemoryPressure"]),
        ("db-0 pod evicted: node failure", ["n2 node removed"]),
        ("low-0 pod preempted", ["high eviction ordered", "high pod observed"]),
        ("low-1 pod evicted: preemption", []),
        ("low-1 pod preempted", ["high pod observed"]),
        ("low-2 pod preempted", ["urgent pod observed"]),
        ("low-3 pod preempted", ["urgent pod observed"]),
        *((each, []) for each in etl),
        ("etl job failed: BackoffLimitExceeded", etl),
        ("etl job active", []),
        ("slow job failed: DeadlineExceeded", ["slow-0 pod observed"]),
        ("slow job active", []),
        ("api-a replicaset lacks pods: QuotaExceeded", []),
        (
            "api deployment lacks pods: QuotaExceeded",
            ["api-a replicaset lacks pods: QuotaExceeded"],
        ),
        ("api rollout", []),
        *((each, []) for each in shop),
        ("shop deployment stuck: ProgressDeadlineExceeded", shop),
        ("shop rollout", []),
    ]
    types = {f"{span.thing.name} {span.name}": span.attributes["error.type"] for span in errors}
    assert types["etl job active"] == "BackoffLimitExceeded"
    assert types["shop rollout"] == "ProgressDeadlineExceeded"
    assert ("db-2 pod evicted: drain", ["n3 node cordoned"]) in told(spans)
    assert ("n1 pod evicted", ["web-1 pod evicted: node failure"]) in told(spans)
    assert ("high victim preempted", ["low-1 pod preempted"]) in told(spans)
    assert len({span.span_id for span in spans}) == len(spans)


async def test_a_healthy_rollout_has_no_error_though_a_pod_exits_with_143():
    log = Transcript()
    log.say("shim", node_seen("n1"))
    healthy_rollout(log)
    async with indexed(log.entries) as index:
        spans = (await trace_of(index, await find_traced(index, "deploy/web"))).spans
    by_name = {span.name: span for span in spans}
    assert not [span for span in spans if span.error]
    assert "exit code 143" in by_name["pod stopped"].message
    assert by_name["rollout"].end_ms > by_name["pod stopped"].start_ms
    assert by_name["deploy.finished"].attributes["k8s.deployment.name"] == "web"
    assert {span.thing.name for span in spans} == {"web", "web-a", "web-b", "web-0", "web-1"}


@pytest.mark.parametrize("alive", [True, False])
async def test_open_spans_last_until_now_while_a_writer_is_heard(alive, monkeypatch):
    log = Transcript()
    log.say("shim", workload_seen("Job", "etl"))
    now_ms = START_MS + 180_000
    monkeypatch.setattr(Clock, "now_ms", lambda self: now_ms)

    class Listener:
        async def heard_of(self, terms):
            return terms if alive else set()

    async with indexed(log.entries) as index:
        job = await find_traced(index, "job/etl")
        report = await trace_of(index, job, listener=Listener())
        assert report.until_ms == (now_ms if alive else (await index.extent()).last_ms)
        assert (await trace_of(index, job, moment(2), listener=Listener())).until_ms < now_ms


async def test_a_job_and_its_pods_are_one_tree():
    async with indexed(troubled_night()) as index:
        spans = (await trace_of(index, await find_traced(index, "job/etl"))).spans
    assert len({span.trace_id for span in spans}) == 1
    assert [span.name for span in spans if not span.depth] == ["job observed"]
    assert [span.thing.name for span in spans if span.name == "pod observed"] == ["etl-0", "etl-1"]


@pytest.mark.parametrize("traceparent", ["", traced.TRACEPARENT])
def test_a_job_that_is_logged_after_its_pod_joins_it_and_makes_no_ring(traceparent):
    declared, pod = running("etl-0", "Job", "etl")
    declared = replace(declared, application=replace(declared.application, traceparent=traceparent))
    log = Transcript()
    log.say("shim", declared, pod, workload_seen("Job", "etl"), PodRemoved(*names("etl-0")))
    log.say("shim", ApplicationRemoved("uid-etl", "default", "etl"), declared)
    spans = spans_of(log.entries)
    first, again = (span for span in spans if span.name.startswith("application declared"))
    [job] = (span for span in spans if span.name == "job observed")
    assert again.parent_id == first.span_id and first.parent_id != job.span_id
    assert len({span.span_id for span in spans}) == len(spans)
    if traceparent:
        assert told([job], spans) == [("etl job observed", ["etl application declared"])]
    else:
        assert (job.trace_id, job.parent_id) == (first.trace_id, first.span_id)


def test_a_deployment_that_is_seen_to_fail_before_its_replica_set_still_leads_to_it():
    log = Transcript()
    failed = workload_seen("Deployment", "api", over_quota(), desired=1)
    log.say("shim", failed, replica_set("api-a", "api", over_quota()))
    spans = spans_of(log.entries)
    name = "replicaset lacks pods: QuotaExceeded"
    assert (f"api {name}", [f"api-a {name}"]) in told([s for s in spans if s.error], spans)


async def test_the_past_trace_of_every_thing_is_the_live_one():
    live = spans_of(troubled_night())
    things = {span.thing for span in live if span.thing.kind != "writer"}
    assert {"raycluster", "cronjob", "node", "application"} <= {thing.kind for thing in things}
    async with indexed(troubled_night()) as index:
        for thing in things:
            past = [replace(span, depth=0) for span in (await trace_of(index, thing)).spans]
            assert [span for span in past if span not in live] == [], thing
            own = [span for span in live if span.thing.uid == thing.uid]
            assert [span for span in own if span not in past] == [], thing


def test_a_tracer_that_starts_late_tells_of_no_failure_twice_and_finds_a_dead_node():
    entries = troubled_night()
    steps = {step.position: step for step in traced.steps_of(entries)}
    whole = {span.span_id: span for span in spans_of(entries)}
    # In an era that is being restated, it cannot tell what is new.
    for cut in range(len(entries) - 2):
        fold, tracer = Fold(""), Tracer()
        for entry in entries[:cut]:
            fold.apply(entry)
        tracer.resume(fold.state)
        for entry in entries[cut:]:
            for step in fold.steps(entry):
                tracer.take(step)
        failures = {}
        for span in (span for span in tracer.drain() if span.error):
            span.start = steps[span.start.position]
            failures[span.scope.context.span_id] = view = view_span(span)
            assert view.name == whole[view.span_id].name
            if (view.thing.name, view.instant) == ("web-1", True):
                assert view.links == whole[view.span_id].links
        later = [s for s in whole.values() if sequence_of(parse_position(s.position)) > cut]
        missed = [s.thing.name for s in later if s.error and s.span_id not in failures]
        # That victim had gone before its preemptor was named.
        assert missed in ([], ["low-1"])


@pytest.mark.parametrize("with_workloads", [True, False])
def test_memory_stays_level_while_things_fail_and_go(with_workloads, monkeypatch):
    monkeypatch.setattr(span_store, "LINKABLE_EVENTS", 50)
    monkeypatch.setattr(span_store, "REMEMBERED", 20)
    entries, tracer = troubled_night(), Tracer()

    def nights(numbers):
        for number in numbers:
            fold = Fold("")
            for entry in entries:
                data = entry.data.replace(b"uid-", b"%04d-" % number)
                data = data.replace(b'"n2"', b'"n%04d"' % number)
                moved = replace(entry, sequence=entry.sequence + number * len(entries), data=data)
                for step in fold.steps(moved):
                    if step.event and (with_workloads or "workload" not in step.event.wire_name()):
                        tracer.take(step)
            assert any(span.error for span in tracer.drain())
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before, after = nights(range(25)), nights(range(25, 50))
    finally:
        tracemalloc.stop()
    assert after - before < 10_000


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
async def test_a_budget_that_blocks_a_drain_is_an_error_in_the_nodes_trace(order):
    log, labels = Transcript(), {"app": "db"}
    log.say("shim", node_seen("n1"), node_seen("n2", unschedulable=True), application_declared())
    log.say("shim", budget_status("other", {"app": "other"}))
    pod = pod_seen("db-0", node="n1", phase="Running", ready=True, labels=labels)
    parts = (pod, budget_status("db", labels), node_seen("n1", unschedulable=True))
    log.say("shim", *(parts[each] for each in order), budget_status("db", labels))
    log.say("shim", budget_status("db", labels, healthy=3))
    closed = budget_status("db", labels)
    log.say("shim", replace(closed, budget=replace(closed.budget, expected=3)))
    live = spans_of(log.entries)
    drains = [span for span in live if span.name.startswith("drain")]
    assert told(drains, live) == [
        ("n1 drain blocked: db", ["n1 node cordoned"]),
        ("n1 drain waits: db", ["n1 node cordoned"]),
    ]
    assert [bool(span.error) for span in drains] == [True, False]
    async with indexed(log.entries) as index:
        past = (await trace_of(index, await find_traced(index, "node/n1"))).spans
    assert [replace(s, depth=0) for s in past if s.name.startswith("drain")] == drains


async def test_a_writer_that_is_cut_off_has_an_error_in_its_trace():
    log = Transcript()
    log.say("shim", SourceLost("no route"), SourceReached())
    async with indexed(log.entries) as index:
        past = (await trace_of(index, await find_traced(index, "writer/shim"))).spans
    for spans in (past, spans_of(log.entries)):
        assert [(span.name, span.error or "") for span in spans if "Kubernetes" in span.name] == [
            ("cut off from Kubernetes", "no route"),
            ("reached Kubernetes again", ""),
        ]
