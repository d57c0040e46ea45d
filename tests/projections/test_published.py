"""What the fold makes of publishers' messages."""

import pytest

from support.publishing import cloud_event
from support.transcript import Transcript, application_declared, node_seen, pod_seen
from wakeline.events.base import Thing
from wakeline.events.published import MAX_PUBLISHED_BYTES, MOST_PUBLISHERS
from wakeline.events.record import encode_event, encode_record
from wakeline.events.terms import Ignored
from wakeline.events.types.lifecycle import BrakeSet, EraStarted
from wakeline.projections.fold import Fold
from wakeline.projections.publishers import WINDOW_EVENTS
from wakeline.projections.snapshots import open_snapshot, take_snapshot

INVALID, POSING = Ignored.INVALID_EVENT, Ignored.POSING
BRAKE = encode_record("operator", "t", 0, 5, [encode_event(BrakeSet("all"))])


def nested(levels):
    return cloud_event()[:-1] + b', "data": %b%b}' % (b"[" * levels, b"]" * levels)


def scene():
    log = Transcript()
    log.say("controller", application_declared())
    log.say("shim", node_seen("n"), pod_seen("p"))
    return log


@pytest.mark.parametrize(
    ("message", "reason", "cause"),
    [
        (b"", INVALID, "truncated"),
        (cloud_event().replace(b"ci", b"\xff"), INVALID, "UTF-8"),
        (b"[%b]" % cloud_event(), INVALID, "Expected `object`"),
        (BRAKE, INVALID, "specversion"),
        (cloud_event(specversion="0.3"), INVALID, "specversion"),
        (cloud_event(id=""), INVALID, "$.id"),
        (cloud_event(id="\x1b[2J"), INVALID, "control character"),
        (cloud_event(type="a.>"), INVALID, "cannot name a type"),
        (cloud_event(type="a b"), INVALID, "cannot name a type"),
        (cloud_event(subject="web-0"), INVALID, "KIND/[NAMESPACE/]NAME"),
        (cloud_event(subject="pod/a.*/web-0"), INVALID, "KIND/[NAMESPACE/]NAME"),
        (cloud_event(time="yesterday"), INVALID, "$.time"),
        (cloud_event(time="9999-12-31T23:59:59-23:00"), INVALID, "between 1970 and 2200"),
        (cloud_event(causes="soon"), INVALID, "no position"),
        (cloud_event(causes="1.0 " * 33), INVALID, "33 causes"),
        (cloud_event(data=1, data_base64="AA=="), INVALID, "both"),
        (nested(33), INVALID, "32 levels"),
        (nested(500).replace(b"data", b"other"), INVALID, "32 levels"),
        (nested(30_000), INVALID, "32 levels"),
        (cloud_event(data="x" * MAX_PUBLISHED_BYTES), Ignored.TOO_LARGE, "limit is 65,536"),
        (cloud_event(type="pod.bound"), POSING, "'pod.bound'"),
        (cloud_event(type="Node.lost"), POSING, "'Node.lost'"),
        (cloud_event(type="log.replaced"), POSING, "'log.replaced'"),
        (cloud_event(source="/wakeline/default"), POSING, "source"),
        (cloud_event(source="scheduler"), POSING, "source"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_bad_message_is_ignored_with_its_cause_and_keeps_no_id(message, reason, cause):
    log = scene()
    before = log.state.digest(), log.position
    (step,) = log.raw("app-ci", message)
    assert (step.event, step.ignored) == (None, reason)
    assert cause in step.detail
    assert (log.state.digest(), log.position) == before
    assert log.raw("app-ci", nested(32))[0].ignored is None


@pytest.mark.parametrize(
    ("subject", "thing"),
    [
        ("pod/shop/web-0", Thing("pod", "shop", "web-0")),
        ("Pods/web-0", Thing("pod", "default", "web-0")),
        ("deployments.apps/shop/web", Thing("deployment", "shop", "web")),
        ("jobs.v1.batch/train", Thing("job", "default", "train")),
        ("job.batch.volcano.sh/ml/train", Thing("job.batch.volcano.sh", "ml", "train")),
        ("no/gpu-7", Thing("node", "", "gpu-7")),
        ("group/ml/ray/gpu", Thing("group", "ml", "ray/gpu")),
        ("rack/r1", Thing("rack", "", "r1")),
        (None, None),
    ],
)
def test_a_subject_is_read_as_kubectl_would(subject, thing):
    assert scene().raw("app-ci", cloud_event(subject=subject))[0].event.subject == thing


def test_an_event_moves_neither_the_digest_nor_the_clock():
    log = scene()
    before = log.state.digest(), log.state.time_ms
    message = cloud_event(time="2100-01-01T01:00:00+01:00", causes="4.1, 2", subject="node/n")
    (step,) = log.raw("app-ci", message)
    assert (step.time_ms, step.event.causes) == (4_102_444_800_000, ("2.0", "4.1"))
    assert (log.state.digest(), log.state.time_ms) == before
    assert log.raw("app-ci", cloud_event("no time"))[0].time_ms == before[1]


def test_a_repeat_counts_once_across_a_snapshot_and_an_era():
    log = scene()
    assert log.raw("app-ci", cloud_event())[0].ignored is None
    assert log.raw("app-other", cloud_event())[0].ignored is None
    assert log.raw("app-ci", cloud_event(source="cd"))[0].ignored is None
    log.fold = open_snapshot(take_snapshot(log.fold))
    assert log.raw("app-ci", cloud_event(data="changed"))[0].ignored is Ignored.REPEAT
    log.record("era", "e", 0, EraStarted("a test"), *log.state.publishers.restated())
    log.raw("app-ci", cloud_event())
    late = Fold("log")
    assert [late.apply(entry) for entry in log.entries[-2:]] == [None, Ignored.REPEAT]
    assert log.steps[-1].ignored is Ignored.REPEAT


def test_a_flood_shortens_only_its_own_window():
    log = Transcript()
    log.raw("app-quiet", cloud_event())
    for number in range(WINDOW_EVENTS):
        log.raw("app-loud", cloud_event(str(number)))
    assert log.raw("app-quiet", cloud_event())[0].ignored is Ignored.REPEAT
    assert log.raw("app-loud", cloud_event("1"))[0].ignored is Ignored.REPEAT
    assert log.raw("app-loud", cloud_event("0"))[0].ignored is None


def test_many_publishers_take_bounded_memory():
    log = Transcript()
    for number in range(2 * MOST_PUBLISHERS):
        log.raw(f"app-{number}", cloud_event())
    publishers = log.state.publishers
    assert (len(publishers.seen), len(publishers.era_bytes)) == (100, 101)
    assert sum(publishers.era_bytes.values()) == log.state.writers.era_bytes
