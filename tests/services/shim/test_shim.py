"""Binds with refused and unknown outcomes, and what `kubectl describe` shows."""

import asyncio

import pytest

from support.objects import node, pod
from support.stories import bound, logged, scheduled, story, world_with
from wakeline.events.types.cluster import ApplicationDeclared, PodObserved
from wakeline.events.types.placements import PlacementRevoked, PodPlaced
from wakeline.services.common.kube.credentials import AuthFailed
from wakeline.services.common.kube.interface import (
    EVENTS,
    NODES,
    PODS,
    Conflict,
    Refused,
    Throttled,
    Unavailable,
)


def stop_scheduling(world):
    """A waiting pod gets a condition, and that write would revoke its bind by chance."""
    world.crash("scheduler")
    world.crash("scheduler@2")


def notices(world):
    return [(each["involvedObject"]["name"], each["reason"]) for each in world.api.items(EVENTS)]


@pytest.mark.parametrize("fault", [Unavailable("timeout"), Throttled("slow", 429, "", 3)])
@story
async def test_room_stays_reserved_while_a_bind_is_tried_again_on_the_same_node(fault):
    tried = []

    async def bind(real, namespace, name, uid, version, node):
        tried.append((name, node))
        if len(tried) < 6:
            raise fault
        await real(namespace, name, uid, version, node)

    world = world_with(bind=bind)
    world.api.add(PODS, pod("first", 3))
    world.start_all()
    await world.until(lambda: tried)
    world.api.add(PODS, pod("second", 3, priority=10, preemptionPolicy="Never"))
    await world.run_for(60)
    assert tried == [("first", "a")] * 6
    assert bound(world) == {"first"}
    assert len(logged(world, PodPlaced)) == 1


@story
async def test_a_bind_whose_reply_is_lost_is_read_back_and_not_revoked():
    async def bind(real, *args):
        await real(*args)
        raise Unavailable("timeout")

    world = world_with(bind=bind)
    world.api.add(PODS, pod("p"))
    world.start_all()
    await world.settle()
    assert world.state.cluster.used_on("a")["pods"] == 1
    assert (world.cluster.calls["bind", "pods"], logged(world, PlacementRevoked)) == (1, [])


@story
async def test_a_refused_bind_frees_the_room_shows_its_cause_and_backs_off():
    async def bind(real, namespace, name, *rest):
        if name == "denied":
            raise Refused("a policy forbids it", 403)
        await real(namespace, name, *rest)

    world = world_with(bind=bind)
    world.api.add(PODS, pod("denied", 3))
    world.start_all()
    await world.run_for(120)
    assert "a policy forbids it" in scheduled(world, "denied")["message"]
    assert 1 < len(logged(world, PlacementRevoked)) < 20
    world.api.add(PODS, pod("fine", 3))
    await world.run_for(1)
    assert bound(world) == {"fine"}


@pytest.mark.parametrize("loss", ["the node fills", "the log is wiped", "an era starts"])
@story
async def test_a_bind_that_a_paused_shim_had_prepared_cannot_land_once_its_room_is_gone(loss):
    prepared = []

    async def bind(real, *args):
        if not prepared:
            prepared.append(args)
            await asyncio.sleep(3600)
        await real(*args)

    world = world_with(bind=bind)
    world.api.add(PODS, pod("ours", 3))
    world.start_all(standbys=True)
    await world.until(lambda: prepared)
    await world.run_for(1)
    stop_scheduling(world)
    leader = world.leader("shim")
    world.pause(leader)
    world.api.add(PODS, pod("theirs", 3, scheduler="other", nodeName="a"))
    if loss == "the log is wiped":
        world.wipe_log()
    elif loss == "an era starts":
        await world.start_era()
    await world.run_for(10)
    assert world.state.cluster.used_on("a")["cpu"] == 3000
    with pytest.raises(Conflict):
        world.api.bind(*prepared[0])
    world.resume(leader)
    await world.settle()
    assert bound(world) == {"theirs"}


@story
async def test_a_reason_is_announced_once_also_across_restarts_and_a_lost_log():
    world = world_with()
    world.api.add(PODS, pod("big", 5))
    world.api.add(PODS, pod("gated", schedulingGates=[{"name": "a.b/c"}]))
    world.start_all()
    await world.settle()
    condition = scheduled(world, "big")
    assert (condition["status"], condition["reason"]) == ("False", "Unschedulable")
    world.restart("shim")
    await world.settle()
    world.wipe_log()
    await world.settle()
    assert notices(world) == [("big", "FailedScheduling")]
    world.api.add(NODES, node("b", 8))
    await world.settle()
    assert scheduled(world, "big")["status"] == "True"
    assert sorted(notices(world)) == [("big", "FailedScheduling"), ("big", "Scheduled")]


@story
async def test_conditions_and_events_that_hang_delay_no_bind():
    async def hang(*_, **__):
        await asyncio.sleep(3600)

    world = world_with(patch=hang, create=hang)
    for number in range(50):
        world.api.add(PODS, pod(f"big{number}", 5))
    world.start_all()
    await world.run_for(1)
    for number in range(20):
        world.api.add(PODS, pod(f"small{number}"))
    await world.run_for(0.5)
    assert len(bound(world)) == 20


@story
async def test_a_list_that_fails_halfway_removes_nothing_and_nothing_is_decided():
    failing = []

    async def list_pages(real, resource, *scope):
        async for page in real(resource, *scope):
            if failing and resource is PODS:
                yield type(page)([], page.version)
                raise Unavailable("the link broke")
            yield page

    world = world_with(list_pages=list_pages)
    world.api.add(PODS, pod("resident", 3))
    world.start_all()
    await world.settle()
    failing.append(True)
    world.cluster.break_watches()
    await world.run_for(20)
    assert world.state.cluster.used_on("a")["cpu"] == 3000
    assert not world.state.writers.in_sync("shim")
    failing.clear()
    await world.run_for(5)
    assert world.state.writers.in_sync("shim")


@story
async def test_applications_are_derived_logged_ahead_of_their_pods_and_removed_after_them():
    world = world_with()
    job = world.api.add(PODS, pod("owner"))["metadata"]["uid"]
    owned = pod("owned")
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "owner", "uid": job, "controller": True}
    owned["metadata"]["ownerReferences"] = [owner]
    for each in (owned, *(pod(f"l{n}", labels={"wakeline.dev/application": "x"}) for n in "12")):
        world.api.add(PODS, each)
    world.start_all()
    await world.settle()
    known = set()
    for event in logged(world, ApplicationDeclared | PodObserved):
        if isinstance(event, ApplicationDeclared):
            known.add(event.application.id)
        else:
            assert event.pod.application in known
    assert known == {job, "default/x"}
    for each in world.api.items(PODS):
        world.api.delete(PODS, "default", each["metadata"]["name"], each["metadata"]["uid"], 0)
    await world.settle()
    assert (world.state.applications.declared, world.state.cluster.usage) == ({}, {})


@story
async def test_a_pod_too_large_for_a_record_still_takes_its_room():
    world = world_with()
    labels = {f"label-{number:055}": "v" * 60 for number in range(9000)}
    world.api.add(PODS, pod("large", 3, labels=labels, nodeName="a"))
    world.api.add(PODS, pod("big", 2))
    world.api.add(PODS, pod("small", 1))
    world.start_all()
    await world.settle()
    assert bound(world) == {"large", "small"}


@pytest.mark.parametrize("loss", ["the log is wiped", "an era starts"])
@story
async def test_an_inherited_bind_is_revoked_when_the_state_is_lost_during_the_first_sync(loss):
    prepared = []

    async def bind(_, *args):
        prepared.append(args)
        await asyncio.sleep(3600)

    world = world_with(bind=bind)
    world.api.add(PODS, pod("ours", 3))
    world.start_all(standbys=True)
    await world.until(lambda: prepared)
    await world.run_for(1)
    leader = world.leader("shim")
    [standby] = {"shim", "shim@2"} - {leader}
    stop_scheduling(world)
    world.cut(standby, "kube")
    world.pause(leader)
    await world.until(lambda: world.leader("shim") == standby)
    world.api.add(PODS, pod("theirs", 3, scheduler="other", nodeName="a"))
    world.wipe_log() if loss == "the log is wiped" else await world.start_era()
    await world.run_for(5)
    world.heal(standby)
    await world.run_for(10)
    assert world.state.writers.in_sync("shim")
    with pytest.raises(Conflict):
        world.api.bind(*prepared[0])


def failing_for(prefix, fault, tried):
    async def patch(real, resource, namespace, name, *rest, **options):
        if not name.startswith(prefix) or not fault:
            return await real(resource, namespace, name, *rest, **options)
        tried.append(name)
        assert len(tried) < 2000, "a hot loop"
        raise fault[0]

    return patch


@pytest.mark.parametrize(
    ("fault", "count"),
    [(Refused("a policy forbids it", 403), 40), (Unavailable("a webhook is down", 500), 1)],
)
@story
async def test_pods_whose_condition_cannot_be_written_starve_no_other(fault, count):
    faults = [fault]
    world = world_with(patch=failing_for("bad", faults, []))
    for number in range(count):
        world.api.add(PODS, pod(f"bad{number}", 5))
    world.start_all()
    await world.run_for(100)
    world.api.add(PODS, pod("big", 5))
    world.api.add(PODS, pod("small"))
    await world.run_for(2)
    assert sorted(notices(world)) == [("big", "FailedScheduling"), ("small", "Scheduled")]
    faults.clear()
    await world.run_for(70)
    assert scheduled(world, "bad0")["reason"] == "Unschedulable"


@pytest.mark.parametrize("fault", [Unavailable("a webhook is down", 500), Conflict("busy", 409)])
@story
async def test_the_shim_lists_when_it_cannot_write_to_the_pod_that_would_end_its_resume(fault):
    faults = []
    world = world_with(patch=failing_for("bad", faults, []))
    world.api.add(PODS, pod("bad", 5))
    world.start_all()
    await world.settle()
    faults.append(fault)
    world.restart("shim")
    await world.run_for(5)
    assert world.state.writers.in_sync("shim")


@story
async def test_what_an_exec_plugin_printed_reaches_neither_the_log_nor_a_pod(caplog):
    fault, lists = AuthFailed("the plugin said 'token=hunter2'", 401), []

    async def bind(*_):
        raise fault

    def list_pages(real, *args):
        lists.append(args[0])
        if args[0] == NODES and lists.count(NODES) == 1:
            raise fault
        return real(*args)

    world = world_with(bind=bind, list_pages=list_pages)
    world.api.add(PODS, pod("p"))
    world.start_all()
    await world.run_for(5)
    stored = b"".join(entry.data for entry in world.log.entries).decode()
    assert '"reason":"Cannot sign in' in stored
    assert "refused the bind: Cannot sign in" in stored
    assert "hunter2" not in stored + str(world.api.items(PODS))
    assert "hunter2" in caplog.text
