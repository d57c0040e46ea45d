import pytest

from support.stage import Stage
from support.teams import asks, gpu_nodes
from wakeline.events.types.cluster import PodObserved
from wakeline.projections.remnant import Remnant
from wakeline.projections.statements import restated
from wakeline.services.common.scheduling.handover import Handover

JOB = {"fact": {"application": "job"}, **asks(8)}


def evict(stage, name, waited_s):
    """It waits so long, runs for an hour, and is ordered to go."""
    stage.now_ms += 1000 * waited_s
    stage.run(3600)
    stage.pod("urgent", priority=10, **asks(8))
    stage.run()
    assert stage.victims() == [name]


def kept_s(stage, name):
    return stage.state.cluster.pods[name].waited_before_ms / 1000


@pytest.fixture
def stage():
    stage = gpu_nodes(Stage(restarts=True), 1)
    stage.pod("first", **JOB)
    evict(stage, "first", 100)
    return stage


def test_waits_add_up_over_evictions(stage):
    stage.remove("first")
    stage.run()
    stage.remove("urgent")
    stage.pod("second", **JOB)
    evict(stage, "second", 50)
    stage.remove("second")
    stage.pod("third", **JOB)
    assert kept_s(stage, "third") == 150


def test_only_one_pod_of_the_application_follows_a_victim_that_is_leaving(stage):
    stage.pod("early", **JOB)
    stage.status("first", terminating=True)
    stage.pod("stranger", **asks(8))
    stage.pods("next", 2, **JOB)
    assert [kept_s(stage, name) for name in ("early", "stranger", "next0", "next1")] == [
        0,
        0,
        100,
        0,
    ]


def test_a_pod_that_comes_much_later_is_no_replacement(stage):
    stage.remove("first")
    stage.run(3600)
    stage.pod("late", **JOB)
    assert kept_s(stage, "late") == 0


def next_era(old, meanwhile=lambda new: None):
    new = Stage(restarts=True)
    new.now_ms = old.now_ms
    gpu_nodes(new, 1)
    for pod in old.state.cluster.pods.values():
        new.declare(pod.fact.application)
        new.fold(PodObserved(pod.fact))
    meanwhile(new)
    handover = Handover(Remnant.of(old.state))
    # A second term in the era says nothing twice.
    for _ in range(2):
        new.fold(*map(restated, handover.events(new.state, new.now_ms)))
    return new


def test_a_replacement_keeps_its_place_in_a_new_era(stage):
    stage.now_ms += 5000
    stage.pod("rival", **asks(8))
    stage.now_ms += 5000
    stage.remove("first", "urgent")
    stage.pod("second", **JOB)
    new = next_era(next_era(stage))
    new.run()
    assert (kept_s(new, "second"), new.placed()) == (100, ["second"])


@pytest.mark.parametrize("made", ["before", "between", "after"])
def test_a_victims_wait_goes_to_one_pod_across_eras(stage, made):
    def replace(stage):
        stage.pod("second", **JOB)

    stage.status("first", terminating=True)
    if made == "before":
        replace(stage)
    new = next_era(stage, replace) if made == "between" else next_era(stage)
    if made == "after":
        replace(new)
    new.pod("third", **JOB)
    assert new.state.evictions.orders
    assert (kept_s(new, "second"), kept_s(new, "third")) == (100, 0)
