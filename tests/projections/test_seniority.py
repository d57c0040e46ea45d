import pytest

from support.stage import Stage
from support.teams import asks, gpu_nodes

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
