"""The production services on the simulated cluster, under the checker's rules."""

import functools

import pytest

from support.stage import in_gang, in_task_group
from support.stories import story
from wakeline.services.common.kube.interface import (
    EVENTS,
    NODES,
    PODS,
    PRIORITY_CLASSES,
    WORKER_SETS,
)
from wakeline.services.common.kube.reading.batch import DISRUPTION_BUDGETS
from wakeline.services.simulation import objects
from wakeline.services.simulation.fuzz.checker import Checker, Violation
from wakeline.services.simulation.fuzz.rules.batch import Evictions, GangsStartWhole
from wakeline.services.simulation.loop import run_virtual
from wakeline.services.simulation.world import World

SPARK = {"driver": (1, "1"), "executor": (2, "1")}


def world_of(*cpus, **options):
    world = World(**options)
    world.api.add(PRIORITY_CLASSES, {"metadata": {"name": "high"}, "value": 10})
    for number, cpu in enumerate(cpus):
        world.api.add(NODES, objects.node(f"n{number}", str(cpu)))
    return world


def add(world, *names, cpu="1", **fields):
    for name in names:
        world.api.add(PODS, objects.pod(name, cpu, **fields))


def bound(world):
    return [pod["metadata"]["name"] for pod in world.api.items(PODS) if "nodeName" in pod["spec"]]


async def gang_preempts_gang(disturb):
    world = world_of(1, 1, 1)
    add(world, "low0", "low1", "low2", **in_gang("low", 3))
    checker = Checker(world)
    world.start_all()
    await world.settle()
    before = {name: each.writes for name, each in world.instances.items()}
    disturb(world)
    add(world, "high0", "high1", priorityClassName="high", **in_gang("high", 2))
    await checker.converge()
    assert bound(world) == ["high0", "high1"]
    return {name: each.writes - before[name] for name, each in world.instances.items()}


@pytest.mark.parametrize("role", ["scheduler", "shim"])
def test_a_gang_preempts_a_gang_through_a_crash_at_any_write(role):
    writes = run_virtual(gang_preempts_gang(lambda world: None))[role]
    assert writes > 2
    for number in range(1, writes + 1):
        for after in (False, True):
            crash = functools.partial(World.crash_at_write, name=role, number=number, after=after)
            run_virtual(gang_preempts_gang(crash))


@pytest.mark.parametrize("loss", ["era", "wipe"])
@story
async def test_reserved_room_outlives_the_log(loss):
    world = world_of(3)
    add(world, "driver", **in_task_group("spark", "driver", SPARK))
    world.start_all()
    await world.settle()
    add(world, "stranger")
    await world.start_era() if loss == "era" else world.wipe_log()
    await world.run_for(30)
    add(world, "executor0", "executor1", **in_task_group("spark", "executor"))
    await world.settle()
    assert bound(world) == ["driver", "executor0", "executor1"]


@story
async def test_a_worker_set_starts_its_minimums_together():
    world = world_of(2)
    groups = [
        objects.group("head", 1, objects.pod_spec("1"), minReplicas=1),
        objects.group("work", 3, objects.pod_spec("1"), minReplicas=2),
    ]
    world.api.add(WORKER_SETS, objects.worker_set("train", *groups))
    world.start_all()
    await world.settle()
    assert bound(world) == []
    world.api.add(NODES, objects.node("more", "1"))
    await world.settle()
    assert sorted(name.split("-")[1] for name in bound(world)) == ["head", "work", "work"]


@story
async def test_a_hard_gang_that_times_out_fails():
    world = world_of(1)
    parameters = "placeholderTimeoutInSeconds=30 gangSchedulingStyle=Hard"
    add(world, "driver", **in_task_group("spark", "driver", SPARK, parameters))
    world.start_all()
    await world.run_for(20)
    world.restart("scheduler")
    await world.run_for(12)
    status = world.api.find(PODS, "default", "driver")["status"]
    assert (status["phase"], status["reason"]) == ("Failed", "GangTimedOut")
    assert not world.state.gangs.by_id and not world.state.evictions.orders


@story
async def test_a_gang_that_is_half_evicted_is_finished_off_once_its_budget_allows():
    world = world_of(1, 1)
    add(world, "low0", "low1", **in_gang("low", 2))
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"wakeline.dev/gang": "low"}}}
    budget = {"metadata": {"name": "late", "namespace": "default"}, "spec": spec}
    world.start_all()
    await world.settle()

    def guard_the_rest(call):
        if call.verb == "evict" and not world.api.items(DISRUPTION_BUDGETS):
            world.api.add(DISRUPTION_BUDGETS, budget)

    world.instances["shim"].after_write = guard_the_rest
    add(world, "high", priorityClassName="high")
    await world.run_for(60)
    assert len(bound(world)) == 2
    world.instances["shim"].after_write = None
    world.api.delete(DISRUPTION_BUDGETS, "default", "late")
    await world.run_for(30)
    assert bound(world) == ["high"]
    assert [event["reason"] for event in world.api.items(EVENTS)].count("Preempted") == 2


@story
async def test_a_gang_that_is_assembling_raises_no_warning():
    world = world_of(2)
    add(world, "first", **in_gang("g", 2))
    world.start_all()
    await world.run_for(5)
    assert [(e["type"], e["reason"]) for e in world.api.items(EVENTS)] == [
        ("Normal", "GangIncomplete")
    ]


@story
async def test_a_gang_of_4096_starts_in_one_event():
    world = world_of(*[64] * 64, stand_ins=False)
    world.snapshot_every_s = 0
    names = (f"{'a-long-name-' * 4}{number}" for number in range(4096))
    add(world, *names, **in_gang("large", 4096))
    world.start("all", ["controller", "shim", "scheduler"])
    await world.settle()
    assert len(bound(world)) == 4096
    assert sum(entry.data.count(b'"gang.placed"') for entry in world.log.entries) == 1


@pytest.mark.parametrize(
    ("rule", "target", "fault"),
    [
        (GangsStartWhole, "gangs.index.GangIndex.deciding", lambda self, pod: None),
        (Evictions, "preemption.victims.Victims._broken_by", lambda self, pod: None),
    ],
)
@story
async def test_the_checker_catches_a_planner_that_ignores_gangs(monkeypatch, rule, target, fault):
    monkeypatch.setattr(f"wakeline.services.common.scheduling.{target}", fault)
    world = world_of(1, 1)
    add(world, "low0", "low1", **in_gang("low", 2))
    Checker(world, [rule])
    world.start_all()
    with pytest.raises(Violation, match="gang low"):
        await world.settle()
        add(world, "high", priorityClassName="high")
        await world.settle()
