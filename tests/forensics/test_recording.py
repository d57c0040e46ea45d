"""`why` and `status` on a recorder's log, where another scheduler decides."""

from msgspec.structs import replace

from support.asking import explained, texts
from support.transcript import Transcript, application_declared, names, node_seen, pod_seen
from wakeline.events.base import Thing
from wakeline.events.facts.watched import Notice, WatchedObject
from wakeline.events.types.cluster import PodBound, PodObserved, PodRemoved
from wakeline.events.types.watched import NoticeObserved, ObjectObserved
from wakeline.services.forensics.status import status_of

URGENT = "0b9f6d1c-7a0e-4c55-9d3b-2f1e8c4a6b70"
NO_ROOM = "0/1 nodes are available: 1 Insufficient cpu."


def foreign(name, cpu, uid=None, **fields):
    fact = pod_seen(name, cpu, **fields).pod
    spec = replace(fact.spec, scheduler="default-scheduler", managed=False)
    return PodObserved(replace(fact, spec=spec, uid=uid or fact.uid))


def notice(name, reason, message, uid=None):
    subject = Thing("pod", "default", name, uid or f"uid-{name}")
    id = f"{subject.uid}.{reason}"
    return NoticeObserved(Notice(id, "default", id, subject, reason, message, "default-scheduler"))


def recording():
    log = Transcript()
    log.say("recorder", application_declared(), node_seen("n"), foreign("low", 3000))
    log.say("recorder", PodBound(*names("low"), "n"), notice("low", "Scheduled", "Assigned to n"))
    log.say("recorder", foreign("web", 3000, URGENT))
    return log


def test_the_schedulers_own_word_is_told_apart_from_what_was_worked_out():
    log = recording()
    before = explained(log.entries, "pod/web")
    assert (before.summary_source, "1 Insufficient cpu" in before.summary) == ("derived", True)
    log.say("recorder", notice("web", "FailedScheduling", NO_ROOM, URGENT))
    answer = explained(log.entries, "pod/web")
    assert answer.summary.endswith(f'default-scheduler said "{NO_ROOM}"')
    assert answer.summary_source == "logged"
    assert answer.remedies[0].text == "Remove the pod default/low. It then fits on n."
    status = status_of(log.state)
    assert ([each.message for each in status.waiting], status.blockers) == ([NO_ROOM], [])


def test_a_bind_is_set_against_the_room_that_there_was():
    answer = explained(recording().entries, "pod/low")
    assert 'default-scheduler said "Assigned to n"' in answer.summary
    assert texts(answer.findings) == [
        "Just before the bind it fitted 1 of 1 node, and n had 4 cpu free."
    ]


def test_a_preemptor_is_named_though_kubernetes_gives_only_its_uid():
    log = recording()
    log.say("recorder", PodRemoved(*names("low")))
    assert "the log does not say who deleted it" in explained(log.entries, "pod/low").summary
    log.say("recorder", notice("low", "Preempted", f"Preempted by pod {URGENT} on node n"))
    answer = explained(log.entries, "pod/low")
    assert (answer.verdict, answer.summary_source) == ("gone", "logged")
    assert [thing.name for thing in answer.findings[0].things] == ["web"]


def test_a_late_notice_about_a_former_pod_does_not_hide_the_present_one():
    log = recording()
    log.say("recorder", notice("web", "Preempted", "long ago", "a former uid"))
    assert explained(log.entries, "pod/web").thing.uid == URGENT


def test_a_watched_object_says_which_finalizer_holds_it():
    log = recording()
    stuck = WatchedObject("u", "default", "ray", "RayCluster", "rayclusters.v1.ray.io")
    log.say("recorder", ObjectObserved(replace(stuck, deleting=True, finalizers=("ray.io/gcs",))))
    answer = explained(log.entries, "rayclusters.ray.io/ray")
    assert answer.summary.endswith("is being deleted, and waits for its finalizer ray.io/gcs.")
