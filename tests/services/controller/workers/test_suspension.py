"""Suspension is a latch that always finishes, and costs nothing at rest."""

import itertools

import pytest

from support.workers import group, in_simulation
from wakeline.services.common.kube.interface import CONFIG_MAPS, NODES, PODS, Refused
from wakeline.services.controller.workers.lifecycle import LIFECYCLE
from wakeline.services.simulation import objects
from wakeline.services.simulation.fuzz.checker import Violation


def test_the_lifecycle_is_total_and_suspending_leads_only_to_suspended():
    phases = ("Active", "Suspending", "Suspended")
    assert set(LIFECYCLE) == set(itertools.product(phases, (False, True), (False, True)))
    for (phase, _, empty), following in LIFECYCLE.items():
        assert (phase, following) != ("Suspending", "Active")
        assert empty or following != "Suspended"


@pytest.mark.parametrize(
    ("wrong", "words"), [("Active", "resumed before"), ("Suspended", "is Suspended with")]
)
@in_simulation
async def test_the_checker_catches_a_broken_latch(stage, monkeypatch, wrong, words):
    monkeypatch.setitem(LIFECYCLE, ("Suspending", False, False), wrong)
    await stage.run_set()
    stage.pin(stage.name_of("gpu-0"))
    stage.edit("gpu", suspend=True)
    await stage.settle()
    stage.edit("gpu", suspend=False)
    with pytest.raises(Violation, match=words):
        await stage.settle()


@in_simulation
async def test_one_group_suspends_and_the_other_is_untouched(stage):
    await stage.run_set(group("head", 1), group("gpu", 3))
    head = stage.uids()["head-0"]
    stage.edit("gpu", suspend=True)
    await stage.checker.converge()
    assert stage.uids() == {"head-0": head}
    assert [stage.phase(name) for name in (None, "head", "gpu")] == [
        "Active",
        "Active",
        "Suspended",
    ]
    assert stage.condition("Ready")["status"] == "True"
    assert {event["reason"] for event in stage.logged("pod.delete_expected")} == {"Suspension"}


@pytest.mark.parametrize("target", ["gpu", None])
@pytest.mark.parametrize("upset", ["nothing", "restart", "wipe", "restart and wipe"])
@in_simulation
async def test_a_spec_that_flips_back_waits_for_the_suspension(stage, target, upset):
    await stage.run_set(group("gpu", 3))
    before, stuck = stage.uids(), stage.name_of("gpu-1")
    stage.pin(stuck)
    stage.edit(target, suspend=True)
    await stage.settle()
    if "restart" in upset:
        stage.crash("controller")
    stage.edit(target, suspend=False)
    if "wipe" in upset:
        stage.wipe_log()
    stage.start("controller")
    await stage.run_for(100)
    assert (stage.phase(target), stage.pods(), len(stage.made)) == ("Suspending", {}, 3)
    stage.pin(stuck, False)
    await stage.checker.converge()
    assert stage.uids().keys() == before.keys()
    assert not set(stage.uids().values()) & set(before.values())


@in_simulation
async def test_no_group_resumes_before_its_set_has_finished_suspending(stage):
    await stage.run_set(group("head", 1), group("gpu", 1))
    stage.pin(stage.name_of("gpu-0"))
    stage.edit(suspend=True)
    await stage.settle()
    stage.edit(suspend=False)
    await stage.settle()
    assert (stage.phase("head"), stage.phase("gpu"), stage.pods()) == (
        "Suspended",
        "Suspending",
        {},
    )


@in_simulation
async def test_deletes_that_half_fail_are_named_and_retried_at_most_30_s_apart(stage):
    await stage.run_set(group("gpu", 4))
    guarded, tries_s = {stage.name_of("gpu-1"), stage.name_of("gpu-2")}, []

    def guard(name, land):
        if name not in guarded:
            return land()
        tries_s.extend([stage.now_s] if name == min(guarded) else [])
        raise Refused("a webhook denied the request", 403)

    lift = stage.intercept("delete", PODS, guard)
    stage.edit("gpu", suspend=True)
    await stage.run_for(200)
    assert set(stage.pods()) == {"gpu-1", "gpu-2"}
    assert (stage.phase("gpu"), stage.condition("Suspending", "gpu")["reason"]) == (
        "Suspending",
        "DeleteFailed",
    )
    [(_, message)] = stage.warnings()
    assert all(words in message for words in [*guarded, "a webhook denied"])
    gaps_s = [round(later - earlier, 1) for earlier, later in itertools.pairwise(tries_s)]
    assert gaps_s[:8] == [0.5, 1, 2, 4, 8, 16, 30, 30]
    assert len(stage.logged("pod.delete_expected")) == 4
    lift()
    await stage.until(lambda: stage.phase("gpu") == "Suspended", 35)


@pytest.mark.parametrize("lands", [True, False])
@in_simulation
async def test_it_is_not_suspended_while_a_create_may_still_land(stage, lands):
    unanswered = stage.leave_unanswered("create", PODS)
    await stage.run_set(group("gpu", 1))
    stage.edit("gpu", suspend=True)
    await stage.run_for(40)
    assert (stage.phase("gpu"), stage.made) == ("Suspending", [])
    if lands:
        unanswered[0]()
    await stage.until(lambda: stage.phase("gpu") == "Suspended")
    assert stage.deleted == stage.made
    assert len(stage.made) == lands


@in_simulation
async def test_a_suspended_group_at_rest_makes_no_call_and_logs_nothing(stage):
    await stage.run_set(group("gpu", 2, autoscale={"cpuUtilization": 50, "intervalSeconds": 1}))
    stage.edit("gpu", suspend=True)
    await stage.settle()
    calls, records = stage.cluster.calls.copy(), len(stage.log.entries)
    await stage.run_for(120)
    assert (stage.cluster.calls, len(stage.log.entries)) == (calls, records)
    assert stage.condition("Autoscaling", "gpu")["reason"] == "Suspended"


@in_simulation
async def test_a_set_made_suspended_makes_no_pod(stage):
    await stage.run_set(suspend=True)
    assert (stage.phase(), stage.phase("gpu"), stage.made) == ("Suspended", "Suspended", [])
    assert stage.condition("Ready")["status"] == "False"


@in_simulation
async def test_room_is_freed_and_the_group_resumes_as_a_gang(stage):
    await stage.run_set(group("gpu", 4, cpu="2", minReplicas=4))
    uid = stage.found["metadata"]["uid"]
    assert stage.state.workers.gang_minimums(uid) == {"gpu": 4}
    stage.api.add(PODS, objects.pod("other", "2"))
    stage.edit("gpu", suspend=True)
    await stage.settle()
    assert stage.state.workers.gang_minimums(uid) == {}
    assert stage.api.get(PODS, "default", "other")["spec"]["nodeName"] == "n0"
    stage.edit("gpu", suspend=False)
    await stage.settle()
    assert [stage.pods()[f"gpu-{index}"]["spec"].get("nodeName") for index in range(4)] == [
        None
    ] * 4
    stage.api.add(NODES, objects.node("n1", cpu="2"))
    await stage.settle()
    assert stage.condition("Ready")["status"] == "True"


@in_simulation
async def test_quota_is_freed_as_each_pod_goes(stage):
    text = "partitions:\n- name: default\n  queues:\n  - name: root\n    submitacl: '*'\n"
    text += "    queues:\n    - {name: team, resources: {max: {vcore: 2}}}\n"
    queues = {"name": "wakeline-queues", "namespace": "wakeline-system"}
    stage.api.add(CONFIG_MAPS, {"metadata": queues, "data": {"queues.yaml": text}})
    await stage.run_set(group("gpu", 2, cpu="1"), queue="root.team")
    for name in ("first", "second"):
        stage.api.add(PODS, objects.pod(name, "1", labels={"wakeline.dev/queue": "root.team"}))

    def bound():
        found = (stage.api.get(PODS, "default", name) for name in ("first", "second"))
        return sum("nodeName" in pod["spec"] for pod in found)

    await stage.settle()
    assert bound() == 0
    stage.pin(stuck := stage.name_of("gpu-0"))
    stage.edit(suspend=True)
    await stage.settle()
    assert bound() == 1
    stage.pin(stuck, False)
    await stage.settle()
    assert bound() == 2


@in_simulation
async def test_a_set_is_not_ready_while_a_resumed_group_is_still_suspending(stage):
    await stage.run_set(group("head", 1), group("gpu", 1))
    stage.pin(stuck := stage.name_of("gpu-0"))
    stage.edit("gpu", suspend=True)
    await stage.settle()
    stage.edit("gpu", suspend=False)
    await stage.settle()
    ready = stage.condition("Ready")
    assert (ready["status"], ready["reason"]) == ("False", "Suspending")
    stage.pin(stuck, False)
    await stage.until(lambda: stage.condition("Ready")["status"] == "True")
    assert sorted(stage.pods()) == ["gpu-0", "head-0"]


@in_simulation
async def test_a_log_that_was_rolled_back_to_before_the_pods_does_not_finish_a_suspension(stage):
    await stage.run_set(group("gpu", 0))
    before_pods = stage.log.entries[-1].sequence
    stage.edit("gpu", replicas=1)
    await stage.settle()
    name = stage.name_of("gpu-0")
    stage.pin(name)
    stage.edit("gpu", suspend=True)
    await stage.settle()
    stage.crash("shim")
    stage.log.roll_back(before_pods)
    stage.restart("controller")
    await stage.run_for(10)
    assert stage.phase("gpu") == "Suspending"
    stage.start("shim")
    stage.pin(name, False)
    await stage.checker.converge()
    assert (stage.phase("gpu"), stage.uids()) == ("Suspended", {})
