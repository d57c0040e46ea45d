"""Replacement, scale-down, names, and what the controller does with bad input."""

import itertools

import pytest

from support.workers import group, in_simulation, worker_set
from wakeline.services.common.kube.interface import PODS, SERVICES, WORKER_SETS, Refused
from wakeline.services.common.query.worker_report import worker_report
from wakeline.services.common.runtime.eras import set_brake
from wakeline.services.controller.workers import plan
from wakeline.services.simulation import objects


@in_simulation
async def test_pods_know_their_place_and_the_template_stays_out_of_the_log(stage):
    gpu = group("gpu", 2, hostsPerReplica=2)
    gpu["template"]["spec"]["containers"][0]["env"] = [{"name": "KEY", "value": "s3cret"}]
    await stage.run_set(gpu, queue="root.default")
    assert list(stage.pods()) == ["gpu-0-h0", "gpu-0-h1", "gpu-1-h0", "gpu-1-h1"]
    pod = stage.pods()["gpu-1-h0"]
    told = {each["name"]: each["value"] for each in pod["spec"]["containers"][0]["env"]}
    assert (told["WAKELINE_GROUP"], told["WAKELINE_REPLICA"], told["KEY"]) == ("gpu", "1", "s3cret")
    assert pod["metadata"]["labels"]["wakeline.dev/queue"] == "root.default"
    service = stage.api.get(SERVICES, "default", pod["spec"]["subdomain"])["spec"]
    assert service["clusterIP"] == "None"
    assert service["selector"].items() <= pod["metadata"]["labels"].items()
    assert not any(b"s3cret" in entry.data for entry in stage.log.entries)
    [shown] = worker_report(stage.state)[0]["groups"]
    assert (shown["desired"], shown["current"], shown["ready"]) == (2, 2, 2)


@in_simulation
async def test_a_pod_stuck_terminating_blocks_nothing(stage):
    await stage.run_set(group("gpu", 3))
    stage.pin(stuck := stage.name_of("gpu-1"))
    stage.api.delete(PODS, "default", stuck)
    await stage.settle()
    assert stage.name_of("gpu-1") != stuck
    for replicas in (5, 2):
        stage.edit("gpu", replicas=replicas)
        await stage.settle()
        assert (len(stage.pods()), stage.condition("Ready")["status"]) == (replicas, "True")


@in_simulation
async def test_failed_pods_are_replaced_with_a_backoff_that_is_capped_and_forgiven(stage):
    await stage.run_set(group("gpu", 1))

    async def fail():
        uid, began_s = stage.uids()["gpu-0"], stage.now_s
        stage.api.set_phase("default", stage.name_of("gpu-0"), "Failed")
        await stage.until(lambda: stage.uids().get("gpu-0") not in (uid, None), 400)
        waited_s = stage.now_s - began_s
        await stage.run_for(1)
        return round(waited_s)

    assert [await fail() for _ in range(10)] == [1, 2, 4, 8, 16, 32, 64, 128, 256, 300]
    await stage.run_for(601)
    assert await fail() == 1


@pytest.mark.parametrize("harm", ["fails", "is deleted", "is named"])
@in_simulation
async def test_a_replica_of_several_hosts_goes_and_comes_whole(stage, harm):
    await stage.run_set(group("gpu", 2, hostsPerReplica=3))
    before, name = stage.uids(), stage.name_of("gpu-0-h1")
    if harm == "fails":
        stage.api.set_phase("default", name, "Failed")
    elif harm == "is deleted":
        stage.api.delete(PODS, "default", name)
    else:
        stage.edit("gpu", workersToDelete=[name])
    await stage.checker.converge()
    replaced = [host for host, uid in stage.uids().items() if before[host] != uid]
    assert sorted(replaced) == ["gpu-0-h0", "gpu-0-h1", "gpu-0-h2"]
    assert (len(stage.made), len(stage.deleted)) == (9, 3)


@in_simulation
async def test_scale_down_takes_named_then_unready_then_the_highest(stage):
    await stage.run_set(group("gpu", 5))
    unready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
    stage.api.patch(PODS, "default", stage.name_of("gpu-1"), unready, subresource="status")
    await stage.settle()
    stage.edit("gpu", replicas=4, workersToDelete=[stage.name_of("gpu-2"), "no-such-pod"])
    for replicas, left in ((4, "0134"), (3, "034"), (2, "03")):
        stage.edit("gpu", replicas=replicas)
        await stage.settle()
        assert list(stage.pods()) == [f"gpu-{index}" for index in left]
    stage.api.delete(PODS, "default", stage.name_of("gpu-3"))
    await stage.settle()
    assert sorted(stage.pods()) == ["gpu-0", "gpu-3"]
    reasons = [event["reason"] for event in stage.logged("pod.delete_expected")]
    assert reasons == ["WorkersToDelete", "ScaleDown", "ScaleDown"]


@in_simulation
async def test_a_changed_template_applies_to_new_pods_and_a_removed_group_loses_its_own(stage):
    await stage.run_set(group("head", 1), group("gpu", 2))
    before = stage.uids()
    stage.edit(groups=[group("gpu", 3, cpu="200m")])
    await stage.checker.converge()
    cpus = [
        p["spec"]["containers"][0]["resources"]["requests"]["cpu"] for p in stage.pods().values()
    ]
    assert cpus == ["100m", "100m", "200m"]
    assert stage.uids()["gpu-0"] == before["gpu-0"]
    assert stage.found["status"]["groups"][0]["outdated"] == 2


@in_simulation
async def test_a_set_made_again_takes_the_service_and_leaves_the_old_pods_alone(stage):
    stage.garbage_collector.delay_s = 60
    await stage.run_set(group("gpu", 2))
    old, service = list(stage.made), stage.api.get(SERVICES, "default", "train")["metadata"]["uid"]
    stage.api.delete(WORKER_SETS, "default", "train")
    await stage.run_set(group("gpu", 1))
    assert (len(stage.made), stage.deleted, stage.found["status"]["current"]) == (3, [], 1)
    stage.edit(suspend=True)
    await stage.settle()
    assert stage.phase() == "Suspended"
    assert [pod["metadata"]["name"] for pod in stage.api.items(PODS)] == old
    await stage.run_for(70)
    await stage.checker.converge()
    assert stage.api.get(SERVICES, "default", "train")["metadata"]["uid"] == service


@in_simulation
async def test_a_service_collected_during_its_takeover_is_made_anew(stage):
    def collect_first(name, land):
        stage.api.delete(SERVICES, "default", name)
        return land()

    stage.garbage_collector.delay_s = 60
    await stage.run_set()
    stage.api.delete(WORKER_SETS, "default", "train")
    stage.intercept("patch", SERVICES, collect_first)
    await stage.run_set()
    [owner] = stage.api.get(SERVICES, "default", "train")["metadata"]["ownerReferences"]
    assert (owner["uid"], stage.warnings()) == (stage.found["metadata"]["uid"], [])


@in_simulation
async def test_a_second_pod_in_one_place_and_a_stray_are_deleted(stage):
    await stage.run_set(group("gpu", 1))
    first = stage.pods()["gpu-0"]
    for name in ("train-gpu-0-fffff", "intruder"):
        stage.api.add(PODS, {"metadata": first["metadata"] | {"name": name}, "spec": first["spec"]})
    await stage.checker.converge()
    assert stage.uids() == {"gpu-0": first["metadata"]["uid"]}
    assert {each["reason"] for each in stage.logged("pod.delete_expected")} == {
        "Duplicate",
        "Stray",
    }


@in_simulation
async def test_a_group_larger_than_one_instalment_is_made_in_full(stage, monkeypatch):
    monkeypatch.setattr(plan, "MOST_CREATES_EXPECTED", 4)
    await stage.run_set(group("gpu", 7, minReplicas=7, hostsPerReplica=3))
    assert (len(stage.made), stage.deleted, stage.found["status"]["ready"]) == (21, [], 7)


@in_simulation
async def test_a_deleted_service_comes_back_and_a_strangers_is_left_alone(stage):
    stranger = stage.api.add(SERVICES, {"metadata": {"name": "train"}, "spec": {}})
    await stage.run_set()
    assert stage.api.get(SERVICES, "default", "train") == stranger
    assert (stage.condition("ServiceReady")["status"], len(stage.pods())) == ("False", 3)
    for _ in range(2):
        stage.api.delete(SERVICES, "default", "train")
        await stage.until(lambda: stage.api.find(SERVICES, "default", "train"), 65)
        await stage.settle()
    assert stage.condition("ServiceReady") == {}


@in_simulation
async def test_an_orphaned_pod_keeps_its_name_and_is_replaced_under_another(stage):
    await stage.run_set(group("gpu", 1))
    stage.api.patch(PODS, "default", stage.made[0], {"metadata": {"ownerReferences": None}})
    await stage.settle()
    assert (len(set(stage.made)), stage.deleted, stage.found["status"]["ready"]) == (2, [], 1)


@in_simulation
async def test_no_pod_is_made_for_a_set_whose_deletion_the_watch_has_not_shown(stage):
    lag = stage.lag_watch("controller", WORKER_SETS)
    await stage.run_set()
    lag.on = True
    stage.api.delete(WORKER_SETS, "default", "train")
    await stage.run_for(20)
    assert (len(stage.made), stage.pods()) == (3, {})


@pytest.mark.parametrize("containers", [[], "text", ["text"]])
@in_simulation
async def test_a_bad_template_shows_and_causes_no_hot_loop(stage, containers):
    bad = group("gpu", 50)
    bad["template"]["spec"]["containers"] = containers
    await stage.run_set(group("head", 1), bad)
    records = len(stage.log.entries)
    await stage.run_for(300)
    assert list(stage.pods()) == ["head-0"]
    assert stage.condition("Ready")["reason"] == "CreateFailed"
    [(_, message)] = stage.warnings()
    assert "container" in message
    assert stage.cluster.calls["create", "pods"] < 20
    assert len(stage.log.entries) == records
    stage.edit("gpu", template=group()["template"])
    await stage.until(lambda: len(stage.pods()) == 51, 2)


@in_simulation
async def test_a_group_whose_creates_are_refused_suspends_at_once(stage):
    made = itertools.count()

    def quota(name, land):
        if next(made) >= 2:
            raise Refused("exceeded quota", 403)
        return land()

    stage.intercept("create", PODS, quota)
    await stage.run_set(group("gpu", 40))
    stage.edit(suspend=True)
    await stage.until(lambda: stage.phase() == "Suspended", 2)


@in_simulation
async def test_an_unreadable_set_disturbs_no_other(stage):
    stage.api.add(WORKER_SETS, worker_set(group("gpu", -1), name="broken"))
    await stage.run_set()
    assert len(stage.pods()) == 3


@in_simulation
async def test_without_the_crd_pods_are_scheduled_and_it_is_picked_up_later(stage):
    stage.cluster.serve(WORKER_SETS, False)
    stage.api.add(PODS, objects.pod("web"))
    stage.start_all()
    await stage.until(lambda: stage.api.get(PODS, "default", "web")["spec"].get("nodeName"))
    stage.cluster.serve(WORKER_SETS)
    stage.api.add(WORKER_SETS, worker_set())
    await stage.until(lambda: stage.condition("Ready").get("status") == "True")


@in_simulation
async def test_nothing_is_written_while_the_shim_is_down(stage):
    await stage.run_set()
    stage.crash("shim")
    await stage.run_for(5)
    writes = {key: count for key, count in stage.cluster.calls.items() if key[0] != "watch"}
    stage.edit("gpu", replicas=1)
    await stage.run_for(30)
    assert {key: count for key, count in stage.cluster.calls.items() if key in writes} == writes
    stage.start("shim")
    await stage.until(lambda: len(stage.pods()) == 1)


@in_simulation
async def test_the_brake_stops_creates_and_deletes(stage):
    async def brake(stops):
        await set_brake(stage.log, stage.clock, stops, "")
        await stage.settle()

    await stage.run_set(group("head", 1), group("gpu", 2))
    await brake("all")
    stage.edit(groups=[group("head", 3), group("gpu", 2, suspend=True)])
    await stage.run_for(30)
    assert (len(stage.made), stage.deleted) == (3, [])
    await brake("none")
    assert list(stage.pods()) == ["head-0", "head-1", "head-2"]


@in_simulation
async def test_what_a_refusal_quotes_stays_out_of_the_log(stage):
    tries = itertools.count()

    def refuse(name, land):
        raise Refused(f'env[0]: Invalid value: "s3cret" (request {next(tries)})', 422, "Invalid")

    stage.intercept("create", PODS, refuse)
    await stage.run_set(group("gpu", 1))
    await stage.run_for(20)
    assert not any(b"s3cret" in entry.data for entry in stage.log.entries)
    [logged] = stage.logged("workerset.trouble_changed")
    assert "status 422" in logged["message"]
    [(_, message)] = stage.warnings()
    assert "s3cret" in message and "s3cret" in stage.condition("Ready")["message"]


@in_simulation
async def test_a_template_cannot_take_its_pods_out_of_the_set(stage):
    gpu = group("gpu", 2)
    gpu["template"]["metadata"] = {"labels": {"wakeline.dev/application": "other"}}
    gpu["template"]["spec"]["schedulerName"] = "another-scheduler"
    await stage.run_set(gpu)
    assert stage.found["status"]["current"] == 2
    stage.edit(suspend=True)
    await stage.settle()
    assert (stage.phase(), stage.pods()) == ("Suspended", {})
