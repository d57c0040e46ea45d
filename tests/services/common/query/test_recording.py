"""`why` and `status` on a recorder's log, where another scheduler decides."""

import pytest
from msgspec.structs import replace

from support.asking import explained, texts
from support.transcript import Transcript, application_declared, names, node_seen, pod_seen
from wakeline.events.base import Thing
from wakeline.events.facts.nodes import Taint
from wakeline.events.facts.pods import Owner
from wakeline.events.facts.selectors import NodeTerm, Requirement
from wakeline.events.facts.storage import StorageClass, VolumeClaim
from wakeline.events.facts.watched import Notice, WatchedObject
from wakeline.events.types.cluster import PodBound, PodObserved, PodRemoved, PodStatusChanged
from wakeline.events.types.storage import StorageClassObserved, VolumeClaimObserved
from wakeline.events.types.watched import NoticeObserved, ObjectObserved
from wakeline.services.common.kube.reading.watched import is_about_placement
from wakeline.services.common.query.status import status_of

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


def said(reason, message, source, uid="uid-low", first_ms=0):
    subject, id = Thing("pod", "default", "low", uid), f"{reason} {message}"
    return NoticeObserved(Notice(id, "default", id, subject, reason, message, source, first_ms))


SCALE_DOWN = said("ScaleDown", "deleting pod for node scale down", "cluster-autoscaler")
DESCHEDULED = said("LowNodeUtilization", "pod evicted from n", "sigs.k8s.io.descheduler")
NOBODY = "the log does not say who"


@pytest.mark.parametrize(
    ("events", "blamed"),
    [
        ([SCALE_DOWN], "cluster-autoscaler said"),
        ([SCALE_DOWN, said("ScaleDownFailed", "failed", "cluster-autoscaler")], NOBODY),
        ([DESCHEDULED], "descheduler said"),
        ([said("EvictedByVPA", "to apply a recommendation", "vpa-updater")], "vpa-updater said"),
        (
            [
                said("Preempted", "by a pod", "default-scheduler"),
                said("TaintManagerEviction", "Cancelling deletion", "taints", uid=""),
            ],
            "default-scheduler said",
        ),
        (
            [
                PodStatusChanged(*names("low"), "Running", reason="PreemptionByScheduler"),
                PodStatusChanged(*names("low"), "Running"),
            ],
            NOBODY,
        ),
    ],
)
def test_an_ending_is_blamed_on_whoever_ordered_it_and_did_not_take_it_back(events, blamed):
    log = recording()
    log.say("recorder", *events, PodRemoved(*names("low")))
    assert all(is_about_placement(e.notice) for e in events if isinstance(e, NoticeObserved))
    assert blamed in explained(log.entries, "pod/low").summary


@pytest.mark.parametrize(("first_ms", "blamed"), [(1000, NOBODY), (9000, "taints said")])
def test_a_notice_without_a_uid_is_not_held_against_a_younger_namesake(first_ms, blamed):
    log = Transcript()
    log.say("recorder", foreign("low", 1, created_ms=5000))
    log.say(
        "recorder", said("TaintManagerEviction", "Marking for deletion", "taints", "", first_ms)
    )
    log.say("recorder", PodRemoved(*names("low")))
    assert blamed in explained(log.entries, "pod/low").summary


def advice(*events):
    log = Transcript()
    log.say("recorder", application_declared(), *events)
    return [each.partition(". ")[0] for each in texts(explained(log.entries, "pod/web").remedies)]


def tainted(name, *keys):
    return node_seen(name, taints=tuple(Taint(key, "NoSchedule") for key in keys))


@pytest.mark.parametrize(
    ("keys", "first"),
    [
        (["node.kubernetes.io/disk-pressure"], "Relieve the disk pressure on node n"),
        (
            ["node.kubernetes.io/not-ready", "gpu"],
            "Make node n ready again, and tolerate the taint gpu:NoSchedule",
        ),
        (["ToBeDeletedByClusterAutoscaler"], "Add a node with room for 1 cpu."),
    ],
)
def test_nobody_is_told_to_tolerate_a_sick_or_leaving_node(keys, first):
    assert advice(tainted("n", *keys), foreign("web", 1000))[0] == first


def test_the_control_plane_is_not_the_first_resort():
    nodes = tainted("cp", "node-role.kubernetes.io/control-plane"), node_seen("n")
    told = advice(*nodes, foreign("low", 4000, node="n"), foreign("web", 1000))
    assert told[0] == "Remove the pod default/low"


def test_a_daemon_sets_pod_is_neither_removed_nor_sent_to_another_node():
    owner = Owner("DaemonSet", "agent", "uid-agent")
    resident = foreign("agent", 3000, node="n", owner=owner)
    told = advice(node_seen("n"), resident, foreign("web", 2000))
    assert told == ["Lower its request to 1 cpu", "Add a node like n."]
    own_node = (NodeTerm(fields=(Requirement("metadata.name", "In", ("n",)),)),)
    web = foreign("web", 2000, owner=owner).pod
    pinned = PodObserved(replace(web, spec=replace(web.spec, node_affinity=own_node)))
    told = advice(node_seen("n"), node_seen("empty"), foreign("low", 4000, node="n"), pinned)
    assert told == ["Remove the pod default/low"]


def test_a_pod_that_lacks_a_volume_gets_advice():
    log = Transcript()
    local = StorageClassObserved(StorageClass("u1", "local", waits_for_consumer=True))
    claim = VolumeClaimObserved(VolumeClaim("u2", "default", "data", "local", 1))
    web = foreign("web", 1).pod
    claiming = PodObserved(replace(web, spec=replace(web.spec, claims=("data",))))
    log.say("shim", application_declared(), node_seen("n"), local, claim, claiming)
    [remedy] = texts(explained(log.entries, "pod/web").remedies)
    assert remedy.startswith("Create a PersistentVolume") and "(its claims: data)" in remedy
