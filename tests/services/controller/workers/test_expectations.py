"""Creates and deletes in flight: none is made needlessly, and none is forgotten."""

import pytest

from support.workers import group, in_simulation
from wakeline.services.common.kube.interface import PODS, Unavailable


@pytest.mark.parametrize("upset", ["nothing", "restart", "lost replies"])
@in_simulation
async def test_with_a_lagging_watch_no_call_is_needless(stage, upset):
    lag = stage.lag_watch("shim", PODS)

    def lose_reply(name, land):
        land()
        raise Unavailable("no answer")

    async def while_lagging(**fields):
        lag.on = True
        stage.edit("gpu", **fields)
        await stage.run_for(5)
        if upset == "restart":
            stage.restart("controller")
        await stage.run_for(100)
        lag.on = False
        await stage.checker.converge()

    await stage.run_set(group("gpu", 0))
    if upset == "lost replies":
        stage.intercept("create", PODS, lose_reply)
        stage.intercept("delete", PODS, lose_reply)
    await while_lagging(replicas=10)
    await while_lagging(replicas=9)
    assert (len(stage.made), len(stage.deleted)) == (10, 1)
    assert len(stage.logged("pod.create_expected")) == 10
    assert len(stage.logged("pod.delete_expected")) == 1
    if upset == "nothing":
        assert (stage.cluster.calls["create", "pods"], stage.cluster.calls["delete", "pods"]) == (
            10,
            1,
        )


@in_simulation
async def test_an_overdue_create_is_settled_by_reading_the_pod(stage):
    lift = stage.intercept("create", PODS, lambda name, land: {})
    await stage.run_set(group("gpu", 1))
    lift()
    await stage.until(stage.pods, 30)
    [dropped] = stage.logged("pod.expectation_dropped")
    assert "overdue" in dropped["detail"]
    assert stage.cluster.calls["get", "pods"] == 1


@in_simulation
async def test_an_overdue_delete_is_made_again_if_the_pod_is_still_there(stage):
    await stage.run_set(group("gpu", 2))
    lift = stage.intercept("delete", PODS, lambda name, land: None)
    stage.edit("gpu", replicas=1)
    await stage.settle()
    lift()
    await stage.until(lambda: stage.deleted, 30)
    assert list(stage.pods()) == ["gpu-0"]


@in_simulation
async def test_a_lost_log_does_not_lose_the_calls_in_flight(stage):
    stage.leave_unanswered("create", PODS)
    await stage.run_set(group("gpu", 1))
    stage.edit(suspend=True)
    await stage.run_for(1)
    stage.wipe_log()
    await stage.run_for(30)
    assert stage.phase() == "Suspending"
    await stage.until(lambda: stage.phase() == "Suspended")
