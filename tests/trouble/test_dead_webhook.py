"""A webhook that is down in one namespace, and binds that cannot be revoked because of it."""

import pytest

from support.asking import explained, played, texts
from support.objects import container, namespace, node, pod
from support.serving import Site
from support.stage import in_gang
from support.stories import bound, logged, story
from wakeline.events.types.evictions import EvictionOrdered
from wakeline.events.types.placements import BindInDoubt, BindSettled, PlacementRevoked
from wakeline.services.common.kube.interface import EVENTS, NAMESPACES, NODES, PODS, Conflict
from wakeline.services.common.kube.serving_kinds import MODELS
from wakeline.services.common.query.status import warnings
from wakeline.services.common.runtime import leadership
from wakeline.services.simulation.fuzz.checker import Checker
from wakeline.services.simulation.serving import model
from wakeline.services.simulation.world import World

LOSSES = {
    "an era starts": World.start_era,
    "the log is wiped": lambda world: world.run_for(world.wipe_log() or 0),
}


async def with_dead_webhook(world, *namespaces, hang_s=10, cpu=4):
    world.api.add(NODES, node("a", cpu, "1Ti", pods=5000))
    world.start_all(standbys=True)
    await world.settle()
    for name in namespaces:
        world.api.add(NAMESPACES, namespace(name))
        world.network.dead_webhooks[name] = hang_s


async def with_stuck_bind(world, **fields):
    """Returns the bind of pod `stuck` to node `a`, as the API server may yet carry it out."""
    await with_dead_webhook(world, "tenant")
    metadata = world.api.add(PODS, pod("stuck", 3, namespace="tenant", **fields))["metadata"]
    await world.run_for(1)
    return "tenant", "stuck", metadata["uid"], metadata["resourceVersion"], "a"


def uid_of(world, name):
    return next(uid for uid, pod in world.state.cluster.pods.items() if pod.fact.name == name)


def wait_of(world, name):
    return world.state.cluster.pods[uid_of(world, name)].wait


@pytest.mark.parametrize("tenants", [1, 10])
@story
async def test_hanging_namespaces_delay_no_bind_condition_or_event_of_another(tenants):
    world, names = World(1), [f"tenant{number}" for number in range(tenants)]
    await with_dead_webhook(world, *names, cpu=400)
    for number in range(400):
        cpu = 500 if number < 20 and tenants == 1 else "100m"
        world.api.add(PODS, pod(f"t{number}", cpu, namespace=names[number % tenants]))
    await world.run_for(2)
    world.api.add(PODS, pod("big", 500))
    for number in range(200):
        world.api.add(PODS, pod(f"p{number}"))
    await world.run_for(1)
    assert len(bound(world)) == 200
    assert len(world.api.items(EVENTS)) == 201
    world.network.dead_webhooks.clear()
    await world.run_for(70)
    assert len(bound(world)) == (580 if tenants == 1 else 600)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("lands", [True, False])
@story
async def test_a_bind_that_cannot_be_revoked_holds_its_room_and_nothing_else(loss, lands):
    world = World(1)
    checker = Checker(world)
    bind = await with_stuck_bind(world)
    await LOSSES[loss](world)
    world.api.add(PODS, pod("rival", 3, priority=10))
    world.api.add(PODS, pod("small", 1))
    await world.run_for(5)
    assert bound(world) == {"small"}
    assert "room is kept for pod tenant/stuck" in wait_of(world, "rival").message
    assert wait_of(world, "stuck").code == "BindInDoubt"
    assert "Room is held for pod tenant/stuck" in warnings(world.state)[0]
    world.api.delete(PODS, "default", "rival", grace_s=0)
    world.api.add(PODS, pod("rival", 3, priority=10, preemptionPolicy="Never"))
    await world.run_for(1)
    if lands:
        world.api.bind(*bind)
    world.network.dead_webhooks.clear()
    await world.run_for(20)
    assert bound(world) == {"small", "stuck" if lands else "rival"}
    assert (len(logged(world, BindSettled)), warnings(world.state)) == (1, [])
    with pytest.raises(Conflict):
        world.api.bind(*bind)
    await checker.converge()


@story
async def test_a_bind_in_doubt_outlasts_more_eras_and_the_shim_that_sent_it():
    world = World(1)
    await with_stuck_bind(world)
    for _ in range(3):
        await world.start_era()
        await world.run_for(40)
        world.restart(world.leader("shim"))
        await world.run_for(5)
    world.api.add(PODS, pod("rival", 3))
    await world.run_for(5)
    assert (len(logged(world, BindInDoubt)), bound(world)) == (3, set())
    world.api.delete(PODS, "tenant", "stuck", grace_s=0)
    await world.run_for(1)
    assert bound(world) == {"rival"}


@story
async def test_a_bind_in_doubt_keeps_its_host_port():
    world, ports = World(1), [{"containerPort": 80, "hostPort": 80}]
    await with_stuck_bind(world, containers=[container(ports=ports)])
    await world.start_era()
    world.api.add(PODS, pod("rival", containers=[container(ports=ports)]))
    await world.run_for(5)
    assert wait_of(world, "rival").nodes == {"Reserved": 1}


@story
async def test_the_shim_keeps_the_room_from_a_scheduler_that_does_not_know_of_doubts(monkeypatch):
    world = World(1)
    await with_stuck_bind(world)
    await world.start_era()
    await world.run_for(5)
    world.crash("scheduler")
    world.crash("scheduler@2")
    monkeypatch.setattr(leadership, "FEATURES", ())
    monkeypatch.setattr(
        "wakeline.services.common.scheduling.reservations.Reservations._of_pod", lambda *_: None
    )
    world.start("scheduler")
    world.api.add(PODS, pod("rival", 3))
    await world.run_for(60)
    assert bound(world) == set()
    assert 1 < len(logged(world, PlacementRevoked)) < 10


@story
async def test_a_hanging_write_to_the_pod_that_ends_a_resume_delays_a_restart_little():
    world = World(1)
    await with_dead_webhook(world, "tenant", hang_s=30)
    world.api.add(PODS, pod("big", 5, namespace="tenant"))
    await world.run_for(1)
    world.restart(world.leader("shim"))
    world.api.add(PODS, pod("small"))
    await world.run_for(3)
    assert bound(world) == {"small"}


def test_why_names_a_bind_in_doubt():
    async def incident(world):
        await with_stuck_bind(world)
        await world.start_era()

    answer = explained(played(incident), "pod/tenant/stuck")
    assert "an earlier bind to a could still land" in answer.summary
    assert "webhook" in texts(answer.remedies)[0]


@story
async def test_a_hanging_namespace_delays_no_status_of_a_model_in_another():
    site = Site()
    await site.serve(model("first"))
    site.api.add(NAMESPACES, namespace("tenant"))
    site.network.dead_webhooks["tenant"] = 30
    for number in range(100):
        metadata = {"name": f"m{number}", "namespace": "tenant"}
        site.api.add(MODELS, model("any") | {"metadata": metadata})
    await site.run_for(45)
    site.apply(model("second"))
    await site.run_for(3)
    assert site.is_ready("second")


@pytest.mark.parametrize("hang_s", [0.01, 10])
@story
async def test_pods_that_cannot_be_bound_leave_the_room_to_others_and_say_why(hang_s):
    world = World(1)
    await with_dead_webhook(world, "tenant", hang_s=hang_s, cpu=40)
    for number in range(100):
        world.api.add(PODS, pod(f"t{number}", 1, namespace="tenant"))
    await world.run_for(1)
    for number in range(60):
        world.api.add(PODS, pod(f"p{number}", 1))
    await world.run_for(60)
    assert len(bound(world)) >= 32
    assert "a webhook is down" in world.state.cluster.pods[uid_of(world, "t0")].refusal.message


@story
async def test_a_webhook_that_restarts_costs_no_pod_its_place():
    world = World(1)
    await with_dead_webhook(world, "tenant", hang_s=0.01)
    for number in range(20):
        world.api.add(PODS, pod(f"t{number}", namespace="tenant"))
    await world.run_for(1)
    world.network.dead_webhooks.clear()
    await world.run_for(3)
    assert (len(bound(world)), logged(world, PlacementRevoked)) == (20, [])


@story
async def test_pods_that_hang_do_not_delay_a_later_one_of_their_namespace():
    world = World(1)
    await with_dead_webhook(world, cpu=400)
    for number in range(150):
        world.network.dead_webhooks[f"default/bad{number}"] = 10
        world.api.add(PODS, pod(f"bad{number}"))
    await world.run_for(15)
    world.api.add(PODS, pod("good"))
    await world.run_for(1)
    assert bound(world) == {"good"}


@story
async def test_a_gang_with_a_member_that_cannot_be_bound_is_released():
    world = World(1)
    await with_dead_webhook(world)
    world.network.dead_webhooks["default/m3"] = 0.01
    for number in range(4):
        world.api.add(PODS, pod(f"m{number}", 1, **in_gang("g", 4, timeout_s=15)))
    await world.run_for(2)
    assert len(bound(world)) == 3
    await world.run_for(90)
    assert bound(world) == set()


@pytest.mark.parametrize("broken", ["urgent", "low0", "low3"])
@story
async def test_nobody_is_evicted_for_an_order_that_admission_would_stop(broken):
    world = World(1)
    await with_dead_webhook(world)
    for number in range(4):
        world.api.add(PODS, pod(f"low{number}", 1, nodeName="a"))
    world.network.dead_webhooks[f"default/{broken}"] = 0.01
    world.api.add(PODS, pod("urgent", 4, priority=9))
    await world.run_for(300)
    assert (len(bound(world)), world.cluster.calls["evict", "pods"]) == (4, 0)
    assert len(logged(world, EvictionOrdered)) < 15
    message = wait_of(world, "urgent").message
    assert ("its bind to a would be refused" in message) == (broken == "urgent")
    world.network.dead_webhooks.clear()
    await world.run_for(120)
    assert bound(world) == {"urgent"}


@story
async def test_a_preemptor_turns_from_a_victim_that_cannot_be_evicted_to_another():
    world = World(1)
    await with_dead_webhook(world, "tenant")
    world.api.add(PODS, pod("healthy", 2, nodeName="a", priority=1))
    world.api.add(PODS, pod("shielded", 2, nodeName="a", namespace="tenant"))
    world.api.add(PODS, pod("urgent", 2, priority=9))
    await world.run_for(60)
    assert bound(world) == {"urgent", "shielded"}
