"""What a pod takes from its Job and from its PriorityClass."""

import pytest

from support.objects import node, pod
from support.stories import bound, story
from wakeline.services.common.kube.interface import EVENTS, JOBS, NODES, PODS, PRIORITY_CLASSES
from wakeline.services.common.kube.reading.defaults import ALLOW_PREEMPTION, RUN_TIME
from wakeline.services.shim.service import Shim
from wakeline.services.simulation.world import World


def add_job_and_pod(world, name, run_time=None, deadline_s=None, **fields):
    metadata = {"name": name, "annotations": {RUN_TIME: run_time} if run_time else {}}
    job = world.api.add(JOBS, {"metadata": metadata, "spec": {"activeDeadlineSeconds": deadline_s}})
    member = pod(name, **fields)
    reference = {"name": name, "uid": job["metadata"]["uid"], "controller": True}
    member["metadata"]["ownerReferences"] = [JOBS.typed(reference)]
    world.api.add(PODS, member)


def add_class(world, name, value, allows=None):
    metadata = {"name": name, "annotations": {ALLOW_PREEMPTION: allows} if allows else {}}
    world.api.add(PRIORITY_CLASSES, {"metadata": metadata, "value": value})


def specs(world):
    return {each.fact.name: each.fact.spec for each in world.state.cluster.pods.values()}


@pytest.mark.parametrize("running", [False, True])
@story
async def test_annotations_come_before_deadlines_and_the_pod_before_its_job(running):
    world = World()
    if running:
        world.start_all()
        await world.settle()
    add_job_and_pod(world, "own", "2h", 50, annotations={RUN_TIME: "1h"})
    add_job_and_pod(world, "jobs", "2h", 50, activeDeadlineSeconds=40)
    add_job_and_pod(world, "jobs-deadline", None, 50, activeDeadlineSeconds=60)
    add_job_and_pod(world, "own-deadline", None, 50, activeDeadlineSeconds=40)
    add_job_and_pod(world, "none")
    world.start_all()
    await world.settle()
    found = {name: spec.run_time_s for name, spec in specs(world).items()}
    assert found == {"own": 3600, "jobs": 7200, "jobs-deadline": 50, "own-deadline": 40, "none": 0}


@pytest.mark.parametrize("watched", [True, False])
@pytest.mark.parametrize(("mended", "run_time_s"), [("1m", 60), (None, 0)])
@story
async def test_a_jobs_malformed_run_time_holds_its_pods_until_mended(mended, run_time_s, watched):
    world = World()
    world.api.add(NODES, node("n"))
    add_job_and_pod(world, "bad", "soon")
    add_job_and_pod(world, "good", "1h")
    world.start_all()
    await world.settle()
    assert bound(world) == {"good"}
    [condition] = world.api.get(PODS, "default", "bad")["status"]["conditions"]
    assert f"{RUN_TIME} of its Job is malformed: it is 'soon'" in condition["message"]
    assert condition["message"] in [each["message"] for each in world.api.items(EVENTS)]
    if not watched:
        world.crash("shim")
    world.api.patch(JOBS, "default", "bad", {"metadata": {"annotations": {RUN_TIME: mended}}})
    world.start("shim")
    await world.settle()
    assert (bound(world), specs(world)["bad"].run_time_s) == ({"good", "bad"}, run_time_s)


@story
async def test_without_the_rights_work_goes_on_and_pods_keep_what_was_logged(caplog):
    world = World()
    world.roles["shim"] = lambda kube: Shim(kube, resume_scope="")
    world.api.add(NODES, node("n"))
    add_class(world, "kept", 1, "false")
    add_job_and_pod(world, "early", "1h", priorityClassName="kept")
    world.start_all()
    await world.settle()
    world.network.forbidden = {"jobs", "priorityclasses"}
    world.restart("shim")
    add_job_and_pod(world, "late", "1h", priorityClassName="kept")
    await world.run_for(10)
    assert bound(world) == {"early", "late"}
    found = {name: (spec.run_time_s, spec.evicted_last) for name, spec in specs(world).items()}
    assert found == {"early": (3600, True), "late": (0, False)}
    assert world.state.writers.in_sync("shim")
    assert "cannot list jobs" in caplog.text


@pytest.mark.parametrize(("own", "evicted"), [(None, "plain"), ("true", "precious")])
@story
async def test_a_class_that_opts_out_goes_last_unless_the_pod_says_otherwise(own, evicted):
    world = World()
    world.api.add(NODES, node("n"))
    add_class(world, "plain", 1)
    add_class(world, "precious", 1, "false")
    add_class(world, "high", 10)
    world.start_all()
    # The younger would go first.
    for name in ("plain", "precious"):
        annotations = {ALLOW_PREEMPTION: own} if own else {}
        world.api.add(PODS, pod(name, 2, priorityClassName=name, annotations=annotations))
        await world.settle()
    world.api.add(PODS, pod("urgent", 2, priorityClassName="high"))
    await world.run_for(60)
    assert bound(world) == {"plain", "precious", "urgent"} - {evicted}


@story
async def test_a_jobs_topology_reaches_its_pods_and_so_does_an_edit():
    world, name = World(), "kai.scheduler/topology-required-placement"
    world.api.add(NODES, node("n", labels={"rack": "a"}))
    add_job_and_pod(world, "j", "1h")
    world.api.patch(JOBS, "default", "j", {"metadata": {"annotations": {name: "rock"}}})
    world.start_all()
    await world.settle()
    assert not bound(world)
    world.api.patch(JOBS, "default", "j", {"metadata": {"annotations": {name: "rack"}}})
    await world.settle()
    assert (bound(world), specs(world)["j"].topology.required) == ({"j"}, "rack")
