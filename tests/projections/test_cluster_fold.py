"""Room, and the checks on a placement where it lands."""

import pytest

from support.transcript import Transcript, application_declared, names, node_seen, pod_seen
from wakeline.events.facts.nodes import Taint
from wakeline.events.stamp import Voided
from wakeline.events.types.cluster import NodeRemoved, PodBound, PodRemoved, PodStatusChanged
from wakeline.events.types.placements import PlacementRevoked


@pytest.fixture
def log():
    log = Transcript()
    log.say("controller", application_declared())
    log.say("shim", node_seen("n"), node_seen("m"), pod_seen("p", 3000))
    return log


def cpu(log, node):
    return log.state.cluster.used_on(node).get("cpu", 0)


def test_one_event_takes_the_room_and_the_bind_takes_no_more(log):
    log.place("p", "n")
    assert cpu(log, "n") == 3000
    log.say("shim", PodBound(*names("p"), "n"))
    assert cpu(log, "n") == 3000
    assert not log.state.cluster.placed


def test_removing_twice_is_harmless(log):
    log.say("shim", pod_seen("q", node="n"))
    log.place("p", "n")
    log.say("shim", PodRemoved(*names("p")), PodRemoved(*names("p")))
    assert cpu(log, "n") == 1000


@pytest.mark.parametrize(
    ("news", "reason"),
    [
        (PodRemoved(*names("p")), "the pod has gone"),
        (PodBound(*names("p"), "m"), "the pod is no longer waiting"),
        (PodStatusChanged(*names("p"), "Pending", terminating=True), "no longer waiting"),
        (NodeRemoved("uid-n", "n"), "node n has gone"),
        (node_seen("n", uid="another"), "changed its labels or taints"),
        (node_seen("n", labels={"a": "b"}), "changed its labels or taints"),
        (node_seen("n", taints=(Taint("k", "NoSchedule"),)), "changed its labels or taints"),
        (node_seen("n", unschedulable=True), "changed its labels or taints"),
        (node_seen("n", cpu=2999), "no longer has enough cpu"),
        (pod_seen("foreign", 1001, node="n"), "no longer has enough cpu"),
    ],
)
def test_a_placement_that_news_has_overtaken_is_void(log, news, reason):
    seen = log.position
    log.say("shim", news)
    digest = log.state.digest()
    [step] = log.place("p", "n", seen)
    [remark] = step.remarks
    assert isinstance(remark, Voided)
    assert reason in remark.reason
    assert log.state.digest() == digest


def test_news_that_leaves_room_does_not_void_a_placement(log):
    seen = log.position
    log.say("shim", node_seen("n", ready=False), pod_seen("foreign", 1000, node="n"))
    log.place("p", "n", seen)
    assert cpu(log, "n") == 4000


def test_a_pod_bound_elsewhere_takes_its_usage_along(log):
    log.place("p", "n")
    log.say("shim", PodBound(*names("p"), "m"))
    assert (cpu(log, "n"), cpu(log, "m")) == (0, 3000)


def test_a_revocation_frees_only_the_placement_that_it_names(log):
    log.place("p", "n")
    first = log.position
    revoked = PlacementRevoked(*names("p"), "n", first, "test")
    log.say("shim", revoked)
    assert cpu(log, "n") == 0
    log.place("p", "n")
    log.say("shim", revoked)
    assert cpu(log, "n") == 3000


def test_facts_are_never_rejected_and_usage_outlives_its_node(log):
    log.say("shim", pod_seen("big", 9000, node="n"), NodeRemoved("uid-n", "n"))
    log.say("shim", node_seen("n", uid="again"), NodeRemoved("uid-n", "n"))
    assert log.state.cluster.nodes["n"].fact.uid == "again"
    assert cpu(log, "n") == 9000
    log.say("shim", PodStatusChanged(*names("big"), "Running", terminating=True))
    assert cpu(log, "n") == 9000
    log.say("shim", PodStatusChanged(*names("big"), "Failed"))
    assert cpu(log, "n") == 0
