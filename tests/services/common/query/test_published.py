"""Published events in answers, exports and subscriptions, and beside the real services."""

import asyncio
import io
import logging
from datetime import datetime

import msgspec
import pytest

import wakeline
from support.asking import explained, indexed, memory_log, played, texts
from support.objects import node, pod
from support.publishing import cloud_event
from support.transcript import START_MS, Transcript, application_declared, node_seen, pod_seen
from wakeline.events.base import Thing
from wakeline.events.facts.watched import WatchedObject
from wakeline.events.log.interface import Entry, LogUnavailable
from wakeline.events.position import sequence_of, short_hash
from wakeline.events.published import MOST_BYTES_PER_ERA
from wakeline.events.terms import Ignored
from wakeline.events.types.cluster import PodRemoved
from wakeline.events.types.lifecycle import EraStarted
from wakeline.events.types.placements import PodDeferred, PodPlaced
from wakeline.events.types.watched import WatchedObjectObserved
from wakeline.projections.fold import Fold, published_step
from wakeline.projections.traces.tracer import Tracer
from wakeline.services.common.kube.interface import NODES, PODS
from wakeline.services.common.query.export.copying import Export
from wakeline.services.common.query.export.redaction import Redactor
from wakeline.services.common.query.finding import resolve
from wakeline.services.common.query.history import history
from wakeline.services.common.query.publishing import Publisher
from wakeline.services.common.query.status import warnings
from wakeline.services.common.query.timeline import published_marks
from wakeline.services.common.query.traces import trace_of
from wakeline.services.common.query.verification import verify
from wakeline.services.common.runtime.moments import Moment, format_time
from wakeline.services.common.runtime.replay import replay
from wakeline.services.relay.cloud_events import CloudEvents
from wakeline.services.simulation.fuzz.seeds import run_seed

TRACEPARENT = f"00-{'a' * 32}-{'b' * 16}-01"


class Deployed(msgspec.Struct, tag="deploy.finished"):
    version: str
    at: datetime | None = None


def scene():
    log = Transcript()
    log.say("controller", application_declared())
    log.say("shim", node_seen("n"), pod_seen("p"))
    log.place("p", "n")
    return log


def steps_of(entries):
    fold = Fold("log")
    return [step for entry in entries for step in fold.steps(entry)]


def test_why_cites_the_newest_with_their_causes_and_a_flood_changes_no_verdict():
    log = scene()
    before = explained(log.entries, "pod/p")
    for number in range(200):
        log.raw("app-ci", cloud_event(str(number), subject="pod/p"))
    log.raw("app-gpu", cloud_event(type="gpu.failed", subject="node/n"))
    log.raw("app-ci", cloud_event("x", subject="pod/p", causes=log.position, data={"v": 2}))
    after = explained(log.entries, "pod/p")
    assert (after.verdict, after.summary) == (before.verdict, before.summary)
    assert after.chain[: len(before.chain)] == before.chain
    assert texts(after.chain[-2:]) == [
        "app-gpu published gpu.failed about node n.",
        'app-ci published deploy.finished about pod default/p, caused by 207.0: {"v":2}.',
    ]


def test_a_thing_that_only_publishers_name_is_explained_and_hides_no_other():
    log = scene()
    log.raw("app-ci", cloud_event(subject="rack/p"))
    assert explained(log.entries, "rack/p").verdict == "published"
    assert explained(log.entries, "p").thing.kind == "pod"


async def test_history_and_the_timeline_go_by_its_own_time_but_a_replay_does_not():
    log, later_ms = scene(), START_MS + 3_600_000
    log.raw("app-ci", cloud_event(subject="pod/p", time="2100-01-01T00:00:00Z"))
    log.say("shim", node_seen("m"))
    log.raw("app-ci", cloud_event("2", subject="pod/p", time=format_time(later_ms)))
    log.raw("app-ci", cloud_event("2", subject="pod/p", time=format_time(later_ms)))
    async with indexed(log.entries) as index:
        thing = await resolve(index, "pod/p")
        recent = await history(index, thing, since=Moment(time_ms=later_ms - 1000))
        assert [each.position for each in recent.events] == ["9.0"]
        (mark,) = await published_marks(index, START_MS, log.state.time_ms)
        assert (mark.position, mark.more, mark.thing) == ("9.0", 1, Thing("pod", "default", "p"))
    fold = await replay(memory_log(log.entries), Moment(time_ms=later_ms))
    assert list(fold.state.cluster.nodes) == ["n", "m"]


async def test_it_is_an_instant_in_the_trace_of_the_pod_that_has_the_name():
    log = scene()
    log.raw("app-ci", cloud_event(subject="pod/p", causes="6.0", traceparent=TRACEPARENT))
    log.say("shim", PodRemoved("uid-p", "default", "p"))
    log.raw("app-ci", cloud_event("2", subject="pod/p", traceparent=TRACEPARENT))
    async with indexed(log.entries) as index:
        spans = {s.name: s for s in (await trace_of(index, await resolve(index, "pod/p"))).spans}
    span = spans["deploy.finished"]
    assert (span.position, span.parent_id) == ("7.0", spans["pod observed"].span_id)
    assert [link.span_id for link in span.links] == [spans["pod placed"].span_id, "b" * 16]
    told = wakeline.Reader(memory_log(log.entries)).events("published", follow=False)
    assert [each.traceparent async for each in told] == [
        f"00-{span.trace_id}-{span.span_id}-01",
        TRACEPARENT,
    ]


@pytest.mark.parametrize(
    ("workload", "kinds"),
    [("WorkerSets", {"pod", "application", "workerset"}), ("Models", {"model", "pipeline"})],
)
def test_every_traced_kind_is_found_by_name_from_its_first_event(workload, kinds):
    fold, tracer, found = Fold("log"), Tracer(), set()
    for entry in run_seed(5, workloads=[workload], faults=[]).entries:
        for step in fold.steps(entry):
            context = tracer.take(step)
            appears = not step.ignored and step.event.wire_name().endswith(("declared", "observed"))
            for thing in step.event.about()[:1] if appears and context else ():
                message = cloud_event(subject=str(thing).replace(" ", "/"))
                said = tracer.take(published_step(Entry(10**6, "app-ci", message), 0))
                assert said.trace.id == context.trace.id
                found.add(thing.kind)
    assert found >= kinds


async def test_redaction_keeps_subjects_causes_and_repeats_and_no_text():
    secret, log = "acmesecret", Transcript()
    log.say("shim", pod_seen(secret))
    message = cloud_event(
        secret,
        **dict.fromkeys(("source", "datacontenttype", "traceparent", "extension"), secret),
        type=f"{secret}{'.a' * 90}",
        subject=f"pod/{secret}",
        data={secret: 4111_1111},
        causes="2.0",
    )
    log.raw(f"app-{secret}", message)
    log.raw(f"app-{secret}", cloud_event(secret, subject=secret))
    log.record("era", "e", 0, EraStarted("reset"), *log.state.publishers.restated())
    log.raw(f"app-{secret}", message)
    redactor = Redactor()
    for entry in log.entries:
        redactor.survey(entry)
    copies = list(map(redactor.entry, log.entries))
    assert secret not in repr(copies).lower()
    steps = steps_of(copies)
    assert [step.ignored for step in steps] == [step.ignored for step in log.steps]
    seen, event = steps[1].event.pod, steps[2].event
    assert (event.subject, event.data) == (Thing("pod", seen.namespace, seen.name), None)
    assert (event.causes, steps[-1].ignored) == (("2.0",), Ignored.REPEAT)


async def test_a_subscriber_gets_its_struct_back_and_passes_over_what_does_not_fit(caplog):
    log = memory_log(scene().entries)
    ci, sent = Publisher("ci", log, log), Deployed("v2", datetime(2030, 1, 1))
    await ci.publish("deploy.finished", {"version": 2})
    await ci.publish("checked")
    position = await ci.publish(sent, about="pod/p", causes=["6"])

    async def told(*types):
        return [each async for each in wakeline.Reader(log).events(*types, follow=False)]

    (typed,) = await told(Deployed)
    assert (typed.position, typed.event.data, typed.event.causes) == (position, sent, ("6.0",))
    assert "whose data is no Deployed" in caplog.text
    assert [each.event.data["version"] for each in await told("deploy.finished")] == [2, "v2"]
    assert [each.event.type for each in await told("published:checked")] == ["checked"]
    assert len(await told(wakeline.Published, "pod.placed")) == 4
    with pytest.raises(wakeline.InputError, match="No event type is named"):
        await told("pod.bond")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"event": "pod.bound"}, "poses as Wakeline's own"),
        ({"event": "a.b", "data": "x" * 70_000}, "too large"),
        ({"event": "a.b", "data": object()}, "cannot be written as JSON"),
        ({"event": "a.b", "id": "\ud800"}, "cannot be written as JSON"),
        ({"event": {"a": 1}}, "give a msgspec struct"),
        ({"event": "a.b", "data": {"loss": [float("nan")]}}, "cannot be written as JSON"),
        ({"event": Deployed(float("inf"))}, "cannot be written as JSON"),
        ({"event": "a.b", "causes": ["soon"]}, "not a position"),
    ],
)
async def test_a_refused_event_is_never_sent(arguments, cause):
    log = memory_log([])
    with pytest.raises(wakeline.InputError, match=cause):
        await Publisher("ci", log, log).publish(**arguments)
    assert log.entries == []


async def test_a_stale_cause_loses_nothing(caplog):
    log, ours, theirs = memory_log(scene().entries), short_hash("log"), short_hash("wiped")
    await Publisher("ci", log, log).publish("a.b", causes=["900.1", f"3.0@{ours}", f"2.0@{theirs}"])
    log.store("app-ci", cloud_event(causes="900.1,2.0"))
    told = [each.event async for each in wakeline.Reader(log).events("published", follow=False)]
    assert [(each.causes, each.unknown_causes) for each in told] == [
        (("3.0",), ("900.1", f"2.0@{theirs}")),
        (("2.0",), ("900.1",)),
    ]
    assert "This log has no 900.1" in caplog.text


async def test_an_id_that_is_used_again_for_other_data_gets_a_warning(caplog):
    log = memory_log([])
    ci = Publisher("ci", log, log)
    assert await ci.publish("a.b", {"x": 1, "y": 2}, id="1") == "1.0"
    assert (await ci.publish("a.b", {"y": 2, "x": 1}, id="1"), caplog.text) == ("1.0", "")
    assert await ci.publish("a.b", {"x": True, "y": 2}, id="1") == "1.0"
    assert "'1' was used at 1.0 for another type, subject or data" in caplog.text


def test_relayed_events_of_two_publishers_never_share_a_source_and_id():
    def relayed(writer, source):
        step = published_step(Entry(9, writer, cloud_event(source=source)), 0)
        event = msgspec.json.decode(CloudEvents("default", "log").of_step(step, None)[1])
        return event["source"], event["id"]

    said = [("app-ci", "ci"), ("app-cd", "ci"), ("app-ci", "app-cd/ci")]
    sources = ["ci", "app-cd/ci", "app-ci/app-cd/ci"]
    assert [relayed(*each) for each in said] == [(source, "1") for source in sources]


async def test_a_range_ends_before_what_was_published_after_its_time():
    log, until = scene(), Moment(time_ms=START_MS + 3_600_000)
    log.raw("app-ci", cloud_event("wrong clock", time="2100-01-01T00:00:00Z"))
    log.say("shim", node_seen("m"))
    log.raw("app-ci", cloud_event("in time", time=format_time(until.time_ms)))
    last = len(log.entries)
    log.raw("app-ci", cloud_event("later", time=format_time(until.time_ms + 1)))
    log.raw("app-ci", b"garbage")
    log.raw("app-ci", cloud_event("later still, with no time"))
    stored = memory_log(log.entries)
    export = Export(stored, await stored.bounds(), redact=False, progress=lambda *_: None)
    await export.choose(None, until)
    await export.write_lines(io.BytesIO())
    assert export.summary.last == last
    async with indexed(log.entries) as index:
        assert sequence_of(await index.position_of(until)) == last


async def test_a_redacted_log_keeps_the_names_of_a_watched_kind_together():
    log, group = Transcript(), "acmesecret.io"
    names = {"known_as": f"fleet.{group}", "short_names": ("acmefl",)}
    seen = WatchedObject("u", "ml", "x", "Fleet", f"fleets.v1.{group}", **names)
    log.say("shim", WatchedObjectObserved(seen))
    for subject in ("acmefl/x", "fleets/ml/x", f"fleet.{group}/x"):
        log.raw("app-ci", cloud_event(subject, subject=subject))
    redactor = Redactor()
    copies = list(map(redactor.entry, log.entries))
    assert "acme" not in repr(copies)
    async with indexed(copies) as index:
        thing = steps_of(copies)[1].event.object.thing()
        assert len((await history(index, thing)).events) == 4


async def test_an_event_whose_ack_is_lost_is_stored_once():
    log = memory_log([])

    class Unanswered:
        async def append(self, writer, data):
            log.store(writer, data)
            raise LogUnavailable("No answer.")

    assert await Publisher("ci", log, Unanswered()).publish("a.b") == "1.0"
    assert len(log.entries) == 1


def test_status_names_the_publisher_that_fills_the_log():
    log = scene()
    log.raw("app-ci", cloud_event())
    oversized = b"x" * (MOST_BYTES_PER_ERA // 128)
    for _ in range(127):
        log.raw("app-loud", oversized)
    assert warnings(log.state) == []
    log.raw("app-loud", oversized)
    assert "128 MiB" in (warning := warnings(log.state)[0])
    assert "app-loud" in warning


def story(publishes):
    async def play(world):
        world.api.add(NODES, node("n", 4))
        world.start("all", ["controller", "shim", "scheduler"])
        for number in range(6):
            world.api.add(PODS, pod(f"p{number}", cpu=1))
            for each in range(300 * publishes):
                world.log.store("app-ci", cloud_event(f"{number}-{each}", subject="node/n"))
                world.log.store("app-ci", cloud_event(type="node.removed", subject="node/n"))
            await world.settle()

    return played(play)


async def test_a_flood_changes_no_decision_and_is_reported_once(caplog):
    def decisions(entries):
        events = [step.event for step in steps_of(entries)]
        return [each.describe() for each in events if isinstance(each, PodPlaced | PodDeferred)]

    with caplog.at_level(logging.WARNING):
        quiet, flooded = [await asyncio.to_thread(story, publishes) for publishes in (0, 1)]
    assert decisions(flooded) == decisions(quiet)
    assert len(decisions(quiet)) == 6
    assert caplog.text.count("Most come from 'app-ci'") == 1
    assert caplog.text.count("the type 'node.removed' starts as Wakeline's types do") == 1
    checked = await verify(memory_log(flooded), {}, decisions=True)
    assert (checked.findings, checked.ignored[Ignored.POSING]) == ([], 1800)


@pytest.mark.parametrize(("loss", "verdict"), [("era", Ignored.REPEAT), ("wipe", None)])
def test_the_scheduler_restates_what_an_era_missed_but_not_what_a_wipe_lost(loss, verdict):
    async def play(world):
        world.start("all", ["controller", "shim", "scheduler"])
        await world.settle()
        world.log.store("app-ci", cloud_event())
        await world.settle()
        await world.start_era() if loss == "era" else world.wipe_log()
        await world.settle()
        world.log.store("app-ci", cloud_event())

    published = [step for step in steps_of(played(play)) if step.writer == "app-ci"]
    assert published[-1].ignored is verdict
