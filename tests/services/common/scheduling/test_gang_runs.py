"""A gang's run has a memory, and its members come in replicas that are never split."""

import orjson
import pytest
from msgspec.structs import replace

from support.queues import queue
from support.stage import in_gang, in_task_group, of_type
from support.teams import GPU, asks, write
from wakeline.events.facts.pods import Owner
from wakeline.events.facts.workers import WorkerGroup, WorkerSet
from wakeline.events.types.gangs import PodGroupObserved
from wakeline.events.types.workers import WorkerSetObserved
from wakeline.projections.remnant import Remnant
from wakeline.services.common.kube.reading.batch import read_pod_group
from wakeline.services.common.scheduling.handover import Handover


def of_job(name, size=3):
    return {
        "fact": {"owner": Owner("Job", name, name), "application": name},
        **in_gang("g", size, 20),
    }


@pytest.mark.parametrize("seen", ["as they end", "finished, before", "finished, after"])
def test_an_earlier_runs_pods_do_not_count(stage_of, seen):
    stage = stage_of(3)

    def first_run():
        for number in range(3):
            phase = "Running" if seen == "as they end" else "Succeeded"
            stage.pod(f"first{number}", on="n0", phase=phase, **of_job("first"))
        for number in range(3):
            stage.status(f"first{number}", "Succeeded")

    if seen != "finished, after":
        first_run()
    stage.pod("tenant", 2, on="n0", scheduler="other")
    stage.pods("second", 3, **of_job("second"))
    if seen == "finished, after":
        first_run()
    stage.run(5)
    assert (stage.placed("second"), stage.wait("second0").code) == ([], "GangDoesNotFit")


def running_job(stage):
    stage.pods("member", 3, **of_job("job"))
    stage.run()
    return stage


def test_a_member_that_finished_counts_when_its_pod_has_gone(stage_of):
    stage = running_job(stage_of(3))
    stage.status("member0", "Succeeded")
    stage.remove("member0")
    stage.status("member1", "Failed")
    stage.pod("retry", **of_job("job"))
    stage.run(60)
    assert (bool(stage.node_of("retry")), stage.victims()) == (True, [])


def test_the_last_members_retry_continues_the_run_with_no_pod_left(stage_of):
    stage = running_job(stage_of(3))
    for number, phase in enumerate(["Succeeded", "Succeeded", "Failed"]):
        stage.status(f"member{number}", phase)
        stage.remove(f"member{number}")
    stage.run(10)
    stage.pod("retry", **of_job("job"))
    stage.run()
    assert stage.placed() == ["retry"]


def test_a_deleted_member_that_exits_with_zero_has_not_finished(stage_of):
    stage = running_job(stage_of(3))
    for name in ("member0", "member1"):
        stage.status(name, terminating=True)
        stage.status(name, "Succeeded", terminating=True)
    stage.pod("retry", **of_job("job"))
    stage.run()
    assert stage.wait("retry").code == "GangIncomplete"


def test_the_memory_is_carried_into_a_new_era(stage_of):
    old, new = running_job(stage_of(3)), stage_of(3)
    old.status("member0", "Succeeded")
    old.remove("member0")
    new.pod("member2", on="n0", **of_job("job"))
    new.pod("retry", **of_job("job"))
    new.run()
    assert new.wait("retry").code == "GangIncomplete"
    new.fold(*Handover(Remnant.of(old.state)).events(new.state, new.now_ms))
    new.run()
    assert new.node_of("retry")


@pytest.mark.parametrize(("end", "kept_s"), [("fails", 60), ("is deleted", 0)])
def test_a_failed_members_room_is_kept_for_a_minute(stage_of, end, kept_s):
    stage = running_job(stage_of(3))
    stage.pod("other", priority=9, preemptionPolicy="Never")
    stage.run()
    if end == "fails":
        stage.status("member0", "Failed")
        stage.run(kept_s - 1)
        assert "room is kept for gang default/g" in stage.wait("other").message
    else:
        stage.remove("member0")
    stage.run(1)
    assert stage.node_of("other")


def test_the_replacement_takes_that_room(stage_of):
    stage = running_job(stage_of(3))
    stage.pod("other")
    stage.status("member0", "Failed")
    stage.run(10)
    stage.pod("retry", **of_job("job"))
    stage.run()
    assert (stage.node_of("retry"), stage.node_of("other")) == ("n0", "")


def test_that_room_is_not_kept_from_a_pod_that_has_evicted_the_gang(stage_of):
    stage = running_job(stage_of(3))
    stage.status("member0", "Failed")
    stage.pod("retry", **of_job("job"))
    stage.run()
    stage.pod("urgent", 3, priority=5)
    stage.run()
    stage.remove(*stage.victims())
    stage.run()
    assert stage.node_of("urgent")


def test_a_gang_of_two_jobs_is_one_application(stage_of):
    stage = stage_of(4)
    write(stage, queue("serial", maxapplications=1))
    for name in "xy":
        job = of_job(name, 2)
        stage.pod(name, fact=job["fact"], **asks(0, "serial", job))
    stage.pod("later", **asks(0, "serial"))
    stage.run()
    assert (stage.placed(), stage.wait("later").code) == (["x", "y"], "TooManyApplications")


def observe_set(stage, *groups):
    stage.fold(WorkerSetObserved(WorkerSet("set", "default", "ray", groups=groups)))


def add_worker(stage, group, replica, host=None, **fields):
    name = f"ray-{group}-{replica}{'' if host is None else f'-h{host}'}-00000"
    fact = {"owner": Owner("WorkerSet", "ray", "set"), "application": "set"}
    stage.pod(name, labels={"wakeline.dev/group": group}, fact=fact, **fields)


def replicas(names):
    return sorted(int(name.split("-")[2]) for name in names)


@pytest.mark.parametrize("change", ["resumed", "raised"])
def test_growth_that_finds_no_room_evicts_nothing(stage_of, change):
    stage, head = stage_of(2), WorkerGroup("head", 1, 1)
    workers = WorkerGroup("w", 1, 1, suspend=change == "resumed")
    observe_set(stage, head, workers)
    add_worker(stage, "head", 0)
    if change == "raised":
        add_worker(stage, "w", 0)
    stage.run()
    running = stage.placed()
    observe_set(stage, head, replace(workers, replicas=3, min_replicas=3, suspend=False))
    for replica in range(len(running) - 1, 3):
        add_worker(stage, "w", replica)
    stage.run(3600)
    assert (stage.placed(), stage.victims()) == (running, [])


def three_replicas_of_two_hosts(stage):
    observe_set(stage, WorkerGroup("w", 3, 1, hosts=2))
    for host in range(2):
        for replica in range(3):
            add_worker(stage, "w", replica, host)
    stage.run()
    return stage


def test_replicas_start_whole_within_the_minimum_and_beyond(stage_of):
    stage = three_replicas_of_two_hosts(stage_of(5))
    assert replicas(stage.placed()) == [0, 0, 1, 1]
    stage.node("n1", 1)
    stage.run()
    assert len(stage.placed()) == 6


def test_a_replica_is_evicted_whole(stage_of):
    stage = three_replicas_of_two_hosts(stage_of(*[1] * 6))
    stage.pod("urgent", priority=5)
    stage.run()
    first, second = replicas(stage.victims())
    assert first == second


def pod_group(stage, name, **spec):
    manifest = {"metadata": {"uid": name, "namespace": "default", "name": name}, "spec": spec}
    stage.fold(PodGroupObserved(read_pod_group(orjson.dumps(manifest), "volcano")))
    return {"annotations": {"scheduling.k8s.io/group-name": name}}


def test_min_resources_are_reserved_for_the_pods_to_come(stage_of):
    stage = stage_of(6)
    groups = {name: pod_group(stage, name, minMember=1, minResources={"cpu": 5}) for name in "xy"}
    for name, marks in groups.items():
        stage.pod(name, **marks)
    stage.run()
    assert stage.placed() == ["x"]
    stage.pod("stranger", 2)
    stage.pods("x-executor", 2, 2, **groups["x"])
    stage.run()
    assert stage.placed() == ["x", "x-executor0", "x-executor1"]
    assert "volcano:default/x" not in stage.state.gangs.by_id


def test_a_pod_groups_timeout_is_honoured(stage_of):
    stage = stage_of(1)
    marks = pod_group(stage, "g", minMember=2, scheduleTimeoutSeconds=30)
    stage.pod("bound", on="n0", **marks)
    stage.pod("waiting", **marks)
    assert of_type(stage.run(29), "eviction.ordered") == []
    stage.run(1)
    assert stage.victims() == ["bound"]


def test_a_member_may_outgrow_its_place_into_those_of_its_group(stage_of):
    stage = stage_of(5)
    groups = {"driver": (1, 1), "executor": (2, 2), "scaled-from-zero": (0, 9)}
    stage.pod("driver", **in_task_group("spark", "driver", groups))
    stage.run()
    stage.pods("executor", 2, 3, **in_task_group("spark", "executor"))
    stage.run()
    assert stage.placed() == ["driver", "executor0"]


def test_a_pod_group_with_min_resources_never_starts_below_its_minimum(stage_of):
    stage = stage_of(1)
    stage.pods("member", 2, **pod_group(stage, "g", minMember=2, minResources={"cpu": 2}))
    stage.run(3600)
    assert (stage.placed(), stage.victims()) == ([], [])


@pytest.mark.parametrize(("rest", "starts"), [({"cpu": 3}, False), ({"cpu": 3, GPU: 1}, True)])
def test_min_resources_stay_in_the_members_pool_unless_gpus_differ(stage_of, rest, starts):
    stage = stage_of()
    stage.node("own", 1, labels={"pool": "own"})
    stage.node("other", 8, resources={GPU: 8})
    marks = pod_group(stage, "g", minMember=1, minResources=rest)
    stage.pod("driver", nodeSelector={"pool": "own"}, **marks)
    stage.run()
    assert bool(stage.placed()) == starts
