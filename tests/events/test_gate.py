"""Causal order: what is held, until when, and that the order of the facts makes no difference."""

from hypothesis import given
from hypothesis import strategies as st

from support.transcript import Transcript, application_declared, names, node_seen, pod_seen
from wakeline.events.stamp import Admitted, Held, Need
from wakeline.events.types.cluster import (
    ApplicationRemoved,
    NodeRemoved,
    PodBound,
    PodRemoved,
    PodStatusChanged,
)
from wakeline.projections.state import State


def missing(log):
    return {hold.thing.name: hold.missing for hold in log.state.holds.listed()}


def test_an_allocation_waits_for_its_own_application_and_takes_room_meanwhile():
    log = Transcript()
    steps = log.say(
        "shim", node_seen("n"), pod_seen("p", node="n"), pod_seen("q", application="b", node="n")
    )
    assert [type(remark) for step in steps for remark in step.remarks] == [Held, Held]
    assert log.state.cluster.used_on("n")["cpu"] == 2000
    [step] = log.say("controller", application_declared())
    assert step.remarks == (Admitted("uid-p", steps[1].event.pod.thing(), "2.1"),)
    assert missing(log) == {"q": (Need("application", "b"),)}


def test_it_is_held_again_when_a_need_goes_away():
    log = Transcript()
    log.say("controller", application_declared())
    log.say("shim", node_seen("n"), pod_seen("p", node="n"), pod_seen("unbound"))
    assert missing(log) == {}
    log.say("shim", NodeRemoved("uid-n", "n"))
    assert missing(log) == {"p": (Need("node", "n"),)}
    log.say("controller", ApplicationRemoved("app", "default", "app"))
    application = Need("application", "app")
    assert missing(log) == {"p": (application, Need("node", "n")), "unbound": (application,)}


def test_it_is_an_orphan_once_the_writer_of_its_need_has_synced_without_it():
    log = Transcript()
    log.say("shim", node_seen("n"), pod_seen("p", node="n"))
    log.sync("shim")
    [hold] = log.state.holds.listed()
    assert not log.state.holds.is_orphan(hold)
    log.sync("controller")
    assert log.state.holds.is_orphan(hold)


@st.composite
def lives(draw):
    """The facts about each object, which keep their order. Nothing orders one life and another."""
    found = []
    for name in "ab":
        life = [application_declared(name), ApplicationRemoved(name, "default", name)] * 2
        found.append([("controller", event) for event in life[: draw(st.integers(0, 4))]])
    for name in "mn":
        life = [node_seen(name), NodeRemoved(f"uid-{name}", name), node_seen(name, uid=name * 2)]
        found.append([("shim", event) for event in life[: draw(st.integers(0, 3))]])
    for name in "pqrs":
        life = [
            pod_seen(name, draw(st.integers(1, 5000)), draw(st.sampled_from("ab"))),
            PodBound(*names(name), draw(st.sampled_from("mn"))),
            PodStatusChanged(*names(name), draw(st.sampled_from(["Running", "Succeeded"]))),
            PodRemoved(*names(name)),
        ]
        found.append([("shim", event) for event in life[: draw(st.integers(1, 4))]])
    return found


def folded(lives, turns):
    log, rest = Transcript(), [iter(life) for life in lives]
    for turn in turns:
        log.say(*next(rest[turn]))
    return log.state


@given(lives(), st.data())
def test_any_interleaving_of_the_facts_gives_one_state(lives, data):
    turns = [number for number, life in enumerate(lives) for _ in life]
    state = folded(lives, data.draw(st.permutations(turns)))
    assert state.digest() == folded(lives, turns).digest()
    assert State.restore(state.save()).digest() == state.digest()
    should_wait = {
        uid
        for uid, pod in state.cluster.pods.items()
        if not pod.fact.finished
        and (
            pod.fact.application not in state.applications.declared
            or (pod.node and pod.node not in state.cluster.nodes)
        )
    }
    assert set(state.gate.held) == should_wait
