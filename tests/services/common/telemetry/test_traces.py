"""Spans from the logs that the real services write."""

import asyncio
import functools
import gc
import tracemalloc

import pytest
from msgspec.structs import replace

import wakeline
from support import traced
from support.asking import indexed as indexed_entries
from support.logs import opened
from support.traced import SUBMITTER_SPAN, SUBMITTER_TRACE, TRACEPARENT, entries_of, spans_of
from wakeline.events.base import Thing
from wakeline.events.log.sqlite import write_log_file
from wakeline.events.position import parse_position, sequence_of
from wakeline.events.types.cluster import PodObserved
from wakeline.projections.fold import Fold
from wakeline.projections.state import State
from wakeline.projections.traces import span_store
from wakeline.projections.traces.spans import trace_for
from wakeline.projections.traces.tracer import Tracer
from wakeline.projections.traces.views import Link, view_span
from wakeline.services.common.kube.interface import PODS, WORKER_SETS
from wakeline.services.common.kube.serving_kinds import MODELS
from wakeline.services.common.query.indexed import open_indexed
from wakeline.services.common.query.traces import trace_of
from wakeline.services.common.runtime.moments import Moment
from wakeline.services.simulation import objects, serving
from wakeline.services.simulation.fuzz.seeds import run_seed

SHOP = {"wakeline.dev/application": "shop"}


def named(spans, name, thing=""):
    return [span for span in spans if span.name == name and span.thing.name.startswith(thing)]


def link_to(span):
    return Link(span.trace_id, span.span_id)


def test_a_pod_goes_from_declared_to_running_in_one_trace():
    spans = spans_of(traced.incident())
    [root] = named(spans, "application declared", "shop")
    own = sorted((s for s in spans if s.trace_id == root.trace_id), key=lambda s: s.start_ms)
    assert [(span.name, span.service) for span in own] == [
        ("application declared", "shim"),
        ("pod observed", "shim"),
        ("pod pending", "shim"),
        ("pod waiting: NoNodeFits", "scheduler"),
        ("pod placed", "scheduler"),
        ("pod bound", "shim"),
        ("pod running", "shim"),
    ]
    _, observed, pending, waiting, placed, bound, running = own
    assert (root.parent_id, observed.parent_id) == (None, root.span_id)
    assert {span.parent_id for span in own[2:]} == {observed.span_id}
    assert [s.end_ms for s in (pending, waiting, placed, bound)] == [s.start_ms for s in own[3:]]
    assert "Insufficient cpu" in waiting.message
    assert link_to(waiting) in placed.links
    assert bound.links == (link_to(placed),)
    assert running.attributes["k8s.node.name"] == "n1"
    assert running.attributes["k8s.pod.name"] == "web"


def test_a_suspension_holds_its_deletions_in_the_submitters_trace():
    spans = spans_of(traced.incident())
    [root] = named(spans, "application declared", "train")
    [suspension] = named(spans, "group suspension")
    assert (root.trace_id, root.parent_id) == (SUBMITTER_TRACE, SUBMITTER_SPAN)
    joined = [span for span in spans if span.thing.name.startswith("train")]
    assert {span.trace_id for span in joined} == {SUBMITTER_TRACE}
    assert {span.service for span in joined} == {"controller", "shim", "scheduler"}
    assert [span.parent_id for span in named(spans, "pod deletion")] == [suspension.span_id] * 2
    assert suspension.end_ms >= max(span.start_ms for span in named(spans, "pod removed"))


def test_a_model_load_runs_across_three_services_and_a_failed_one_is_an_error():
    async def story(world):
        serving.add_server(world, "s0")
        world.start_all()
        world.api.add(MODELS, serving.model("iris"))
        world.api.add(MODELS, serving.model("bad", "/models/bad/broken"))
        await world.run_for(8)
        world.api.delete(MODELS, "default", "bad")

    spans = spans_of(entries_of(story))
    iris = [span for span in spans if span.thing.name == "iris"]
    assert [(span.name, span.service) for span in iris] == [
        ("model declared", "controller"),
        ("replica placed", "scheduler"),
        ("replica loading", "agent"),
        ("replica loaded", "agent"),
    ]
    assert len({span.trace_id for span in iris}) == 1
    assert named(spans, "replica loading", "bad")[0].error
    assert not any(span.error for span in iris)
    assert not [span for span in spans if span.end_ms is None]


def test_a_recovery_lasts_from_the_claim_until_the_last_sync():
    spans = spans_of(traced.incident())
    first, second = named(spans, "recovery", "shim")
    syncs = [span for span in spans if span.parent_id == second.span_id]
    assert first.trace_id != second.trace_id
    assert "a restart" in second.message
    assert {"sync nodes", "sync pods"} <= {span.name for span in syncs}
    assert second.end_ms == max(span.end_ms for span in syncs) > second.start_ms


async def _pods_before_their_application(world):
    world.start_all()
    train = objects.worker_set("train", objects.group("gpu", 1, objects.pod_spec()))
    train["metadata"]["annotations"] = {"traceparent": TRACEPARENT}
    world.api.add(WORKER_SETS, train)
    await world.settle()
    world.crash("controller")
    world.wipe_log()
    await world.settle()
    world.start("controller")


def test_a_held_pod_joins_the_trace_of_the_application_that_it_waited_for():
    spans = spans_of(entries_of(_pods_before_their_application))
    [root], [held] = named(spans, "application declared"), named(spans, "pod held")
    assert {span.trace_id for span in spans if span.thing.kind == "pod"} == {SUBMITTER_TRACE}
    assert named(spans, "pod observed")[0].parent_id == root.span_id
    assert (held.end_position, held.links) == (root.position, (link_to(root),))
    assert f"application {root.thing.uid}" in held.attributes["wakeline.held.needs"]


def test_a_pod_with_a_submitter_of_its_own_links_to_its_application():
    async def story(world):
        world.start_all()
        world.api.add(PODS, objects.pod("first", labels=SHOP))
        await world.settle()
        marked = objects.pod("second", labels=SHOP, annotations={"traceparent": TRACEPARENT})
        world.api.add(PODS, marked)

    spans = spans_of(entries_of(story))
    [root], [second] = named(spans, "application declared"), named(spans, "pod observed", "second")
    assert (second.trace_id, second.parent_id) == (SUBMITTER_TRACE, SUBMITTER_SPAN)
    assert root.trace_id != SUBMITTER_TRACE
    assert second.links == (link_to(root),)


@pytest.mark.parametrize(
    "text",
    [
        TRACEPARENT.replace(SUBMITTER_TRACE, "0" * 32),
        TRACEPARENT.replace(SUBMITTER_SPAN, "0" * 16),
        "ff" + TRACEPARENT[2:],
        TRACEPARENT.upper(),
        "nonsense",
    ],
)
def test_an_invalid_traceparent_is_passed_over(text):
    assert trace_for(text, "thing") == trace_for("", "thing")


def test_a_new_era_starts_no_second_trace():
    async def story(world):
        world.start_all()
        world.api.add(PODS, objects.pod("web", labels=SHOP))
        await world.settle()
        await world.start_era()
        await world.settle()
        world.api.delete(PODS, "default", "web")

    entries = entries_of(story)
    assert sum(isinstance(step.event, PodObserved) for step in traced.steps_of(entries)) == 2
    spans = [span for span in spans_of(entries) if span.thing.kind != "writer"]
    assert len({span.name for span in spans}) == len(spans)
    assert len({span.trace_id for span in spans if span.thing.kind != "node"}) == 1
    assert named(spans, "pod removed")


@functools.cache
def faulty_log(seed):
    workload = ["Pods", "WorkerSets", "Models", "Quotas"][seed % 4]
    return list(run_seed(seed, workloads=[workload]).entries)


@pytest.mark.parametrize("seed", range(4))
def test_a_restart_from_a_snapshot_gives_the_spans_of_a_replay(seed):
    entries = faulty_log(seed)
    steps = {step.position: step for step in traced.steps_of(entries)}
    whole = spans_of(entries)
    by_id = {(span.trace_id, span.span_id): span for span in whole}
    inner = [span for span in whole if not _is_root(span)]
    assert len({span.span_id for span in inner}) == len(inner) > 20
    for cut in range(0, len(entries), max(1, len(entries) // 12)):
        fold, tracer = Fold(""), Tracer()
        for entry in entries[:cut]:
            fold.apply(entry)
        writers = fold.state.writers
        if writers.era_at and not (writers.has_synced("shim") and writers.has_synced("controller")):
            # It cannot tell what is new from what an era says again.
            continue
        tracer.resume(State.restore(fold.state.save()))
        for entry in entries[cut:]:
            for step in fold.steps(entry):
                tracer.take(step)
        resumed = {}
        for span in (*tracer.drain(), *tracer.unfinished()):
            span.start = steps[span.start.position]
            view = view_span(span)
            resumed[view.trace_id, view.span_id] = view
        for id, view in resumed.items():
            assert id in by_id, view
            assert _essence(view) == _essence(by_id[id])
        later = entries[cut].sequence
        assert not [
            span
            for id, span in by_id.items()
            if int(span.position.partition(".")[0]) >= later and id not in resumed
        ]


def _is_root(span):
    """A thing that the log forgets and learns again has this span twice, under one id."""
    return span.name.endswith(" declared") or span.name in ("pod observed", "node observed")


def _essence(span):
    end_ms = None if _is_root(span) else span.end_ms
    return span.name, span.parent_id, span.service, span.thing, end_ms, span.error


def test_a_wait_that_began_before_a_restart_ends_after_it():
    entries = traced.incident()
    [waiting] = named(spans_of(entries), "pod waiting: NoNodeFits", "web")
    cut, fold, tracer = int(waiting.position.partition(".")[0]), Fold(""), Tracer()
    for entry in entries[:cut]:
        fold.apply(entry)
    tracer.resume(fold.state)
    for entry in entries[cut:]:
        for step in fold.steps(entry):
            tracer.take(step)
    [span] = [span for span in tracer.drain() if span.scope.context.span_id == waiting.span_id]
    assert (sequence_of(span.start.position), span.end.time_ms) == (cut, waiting.end_ms)


@pytest.mark.parametrize("seed", range(4))
async def test_a_trace_read_through_the_index_has_the_spans_of_a_replay(seed, tmp_path):
    entries = await asyncio.to_thread(faulty_log, seed)
    whole = spans_of(entries)
    await write_log_file(tmp_path / "log.db", "0123456789abcdef", entries)
    firsts = ("pod observed", "model declared", "workerset observed", "node observed")
    roots = [span for span in whole if span.name in firsts]
    assert roots
    async with opened(tmp_path / "log.db", writable=False) as log, open_indexed(log) as indexed:
        for thing in list(dict.fromkeys(span.thing for span in roots))[:12]:
            spans = (await trace_of(indexed, thing)).spans
            found = [replace(span, depth=0) for span in spans]
            assert not [span for span in found if span not in whole]
            own = {span.span_id for span in whole if span.thing == thing}
            assert own <= {span.span_id for span in found}


@pytest.mark.parametrize(("workload", "seed"), [("Gangs", 1), ("Priorities", 35)])
async def test_a_victim_links_to_its_preemptor_live_and_afterwards(workload, seed):
    entries = (await asyncio.to_thread(run_seed, seed, workloads=[workload])).entries
    whole = spans_of(entries)
    traces = {span.trace_id for span in whole}
    victims = named(whole, "pod preempted")
    assert len(victims) == len({span.thing for span in victims}) > 0
    async with indexed_entries(list(entries)) as indexed:
        for span in victims:
            assert {link.trace_id for link in span.links} & (traces - {span.trace_id})
            past = (await trace_of(indexed, span.thing)).spans
            assert span in [replace(each, depth=0) for each in past]


async def test_an_application_shows_its_newest_pods_as_they_were_at_a_moment(tmp_path):
    async def story(world):
        world.start_all()
        for number in range(4):
            world.api.add(PODS, objects.pod(f"web-{number}", labels=SHOP))
            await world.settle()

    await write_log_file(tmp_path / "log.db", "0123456789abcdef", entries_of(story))
    async with opened(tmp_path / "log.db", writable=False) as log, open_indexed(log) as indexed:
        shop = Thing("application", "default", "shop")
        report = await trace_of(indexed, shop, pod_limit=2)
        seen = named(report.spans, "pod observed")
        assert ([span.thing.name for span in seen], report.more_pods) == (["web-2", "web-3"], True)
        placed = named(report.spans, "pod placed")[0]
        then = await trace_of(indexed, shop, Moment(position=parse_position(placed.position)))
        assert len(named(then.spans, "pod observed")) == 3
        last = then.spans[-1]
        assert (last.span_id, last.end_ms, last.depth) == (placed.span_id, None, 2)


@pytest.mark.parametrize("order", ["log", "causal"])
async def test_a_subscriber_can_continue_the_span_of_each_event(order, tmp_path):
    entries = traced.incident() if order == "log" else entries_of(_pods_before_their_application)
    spans = spans_of(entries)
    await write_log_file(tmp_path / "log.db", "0123456789abcdef", entries)
    async with wakeline.connect(tmp_path / "log.db") as reader:
        got = [each async for each in reader.events("pod", "node", order=order, follow=False)]
        middle = got[len(got) // 2].resume_after
        again = reader.events("pod", "node", order=order, after=middle, follow=False)
        rest = [each async for each in again]
    assert len(got) > 1
    assert rest == got[len(got) - len(rest) :]
    for each in got:
        begun = {f"00-{s.trace_id}-{s.span_id}-01" for s in spans if s.position == each.position}
        assert each.traceparent in (begun or {None}), each


def test_memory_stays_level_under_churn(monkeypatch):
    async def story(world):
        world.start_all()
        world.api.add(
            WORKER_SETS, objects.worker_set("w", objects.group("g", 1, objects.pod_spec()))
        )
        world.api.add(PODS, objects.pod("web"))
        world.api.add(PODS, objects.pod("huge", "64"))
        await world.settle()
        world.api.delete(WORKER_SETS, "default", "w")
        for name in ("web", "huge"):
            world.api.delete(PODS, "default", name)

    monkeypatch.setattr(span_store, "LINKABLE_EVENTS", 50)
    monkeypatch.setattr(span_store, "REMEMBERED", 20)
    entries, tracer = entries_of(story), Tracer()
    uids = {thing.uid for s in traced.steps_of(entries) for thing in s.event.about() if thing.uid}

    def churn(rounds):
        for number in rounds:
            fold = Fold("")
            for entry in entries:
                data = entry.data
                for uid in uids:
                    data = data.replace(uid.encode(), f"{uid}-{number:04}".encode())
                moved = replace(entry, sequence=entry.sequence + number * len(entries), data=data)
                for step in fold.steps(moved):
                    tracer.take(step)
            assert tracer.drain()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before, after = churn(range(10)), churn(range(10, 40))
    finally:
        tracemalloc.stop()
    assert not list(tracer.unfinished())
    assert after - before < 10_000
