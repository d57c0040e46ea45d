"""Which records count, and what happens to those that cannot be read."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.transcript import Transcript, names, node_seen, pod_seen
from wakeline.events.base import UnknownEvent
from wakeline.events.log.interface import Entry
from wakeline.events.record import EventTooLarge, encode_event
from wakeline.events.terms import Ignored
from wakeline.events.types.lifecycle import BrakeSet, EraStarted, TermClaimed, TermReleased
from wakeline.events.types.placements import PodPlaced
from wakeline.projections.fold import Fold, UnreadableRecord

CLAIM = TermClaimed("process", "home")


def verdict(steps):
    return steps[0].ignored


def test_the_first_claim_to_name_a_term_wins():
    log = Transcript()
    log.claim("shim", "a")
    assert verdict(log.record("shim", "b", 0, CLAIM, replaces="a")) is None
    assert verdict(log.record("shim", "c", 0, CLAIM, replaces="a")) is Ignored.LOST_CLAIM
    assert verdict(log.record("shim", "b", 0, CLAIM, replaces="a")) is Ignored.REPEAT
    assert log.state.writers.terms.id_of("shim") == "b"


def test_only_the_next_record_of_the_current_term_counts():
    log = Transcript()
    log.claim("shim", "a")
    assert verdict(log.record("shim", "a", 1, node_seen("first"))) is None
    assert verdict(log.record("shim", "a", 1, node_seen("repeat"))) is Ignored.REPEAT
    assert verdict(log.record("shim", "a", 3, node_seen("gap"))) is Ignored.GAP
    assert verdict(log.record("shim", "a", 2, node_seen("second"))) is None
    log.claim("shim", "b")
    assert verdict(log.record("shim", "a", 3, node_seen("late"))) is Ignored.OLD_TERM
    log.say("shim", TermReleased())
    assert verdict(log.record("shim", "b", 2, node_seen("released"))) is Ignored.OLD_TERM
    assert list(log.state.cluster.nodes) == ["first", "second"]


def test_a_writer_cannot_speak_for_another():
    log = Transcript()
    log.say("shim", node_seen("n"), pod_seen("p"))
    assert verdict(log.say("shim", PodPlaced(*names("p"), "n", "9.0"))) is Ignored.NOT_ALLOWED
    assert verdict(log.raw("controller", log.entries[1].data)) is Ignored.WRONG_SUBJECT
    assert verdict(log.claim("stranger")) is Ignored.UNKNOWN_ROLE
    assert verdict(log.say("scheduler", BrakeSet("none"))) is Ignored.NOT_ALLOWED
    assert log.state.cluster.pods["uid-p"].node == ""


def test_an_era_replays_alone_and_shuts_out_what_was_meant_for_the_last():
    log = Transcript()
    log.claim("shim", "a")
    log.say("shim", node_seen("old"))
    log.record("era", "e2", 0, EraStarted("test"))
    assert verdict(log.record("shim", "a", 2, node_seen("late"))) is Ignored.OLD_TERM
    assert verdict(log.record("shim", "x", 0, CLAIM)) is Ignored.LOST_CLAIM
    log.say("shim", node_seen("new"))
    alone = Fold("log")
    for entry in log.entries[2:]:
        alone.apply(entry)
    assert list(alone.state.cluster.nodes) == ["new"]
    assert alone.state.save() == log.state.save()


def test_unknown_fields_and_informational_events_are_passed_over():
    log = Transcript()
    newer = encode_event(node_seen("n")).replace(b'"name"', b'"shiny":[1],"name"')
    steps = log.say("shim", b'{"type":"info.weather","sunny":true}', newer)
    assert steps[0].event == UnknownEvent("info.weather")
    assert log.position == "2.1"
    assert list(log.state.cluster.nodes) == ["n"]


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        (b'{"type":"node.exploded"}', "unknown type 'node.exploded'"),
        (b'{"type":"node.removed","uid":7}', "event 0 is malformed"),
    ],
)
def test_a_record_that_counts_but_cannot_be_read_stops_the_reader(event, cause):
    log = Transcript()
    log.claim("shim", "a")
    assert verdict(log.record("shim", "old", 1, event)) is Ignored.OLD_TERM
    with pytest.raises(UnreadableRecord, match=rf"position 3\.0 .*{cause}.*Upgrade"):
        log.say("shim", event)


def test_a_newer_format_stops_the_reader():
    log = Transcript()
    log.claim("shim", "a")
    record = {"version": 2, "writer": "shim", "term": "a", "count": 1, "time_ms": 1, "events": []}
    with pytest.raises(UnreadableRecord, match="format version 2"):
        log.raw("shim", msgspec.json.encode(record))


def test_an_event_too_large_for_a_record_is_refused_before_it_is_sent():
    with pytest.raises(EventTooLarge, match=r"node\.observed"):
        encode_event(node_seen("n", labels={"long": "x" * 1_000_000}))


@pytest.mark.parametrize("data", [b"", b"\xff\xfe", b"null", b"{}", b"[" * 100_000])
def test_garbage_is_skipped(data):
    assert Fold("log").apply(Entry(1, "shim", data)) is Ignored.NOT_A_RECORD


@given(st.data())
def test_a_damaged_record_is_folded_skipped_or_named_but_never_a_crash(data):
    log = Transcript()
    log.say("shim", node_seen("n"), pod_seen("p"), pod_seen("q", node="n"))
    log.place("p", "n")
    victim = data.draw(st.sampled_from(log.entries))
    start = data.draw(st.integers(0, len(victim.data)))
    end = data.draw(st.integers(start, start + 12))
    patch = data.draw(st.binary(max_size=4) | st.sampled_from([b"null", b"-1", b'""', b"1e99"]))
    damaged = Entry(victim.sequence, victim.writer, victim.data[:start] + patch + victim.data[end:])
    fold = Fold("log")
    try:
        for entry in log.entries:
            fold.apply(damaged if entry is victim else entry)
    except UnreadableRecord as stop:
        assert f"position {victim.sequence}.0" in str(stop)
    else:
        assert fold.sequence == len(log.entries)
        assert len(fold.state.digest()) == 32
