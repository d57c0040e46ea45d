"""Holds outlast restarts and eras, and no order undoes another operator's brake."""

import pytest

from support.ordering import events_for
from support.stories import story
from wakeline.events.base import OPERATOR
from wakeline.events.errors import WakelineError
from wakeline.events.types.jobs import JobHeld
from wakeline.events.types.lifecycle import BrakeSet
from wakeline.services.common.kube.interface import NODES, PODS
from wakeline.services.common.runtime import leadership
from wakeline.services.common.runtime.eras import event_in, give_orders, set_brake, start_era
from wakeline.services.common.runtime.replay import replay
from wakeline.services.simulation.fuzz.seeds import run_seed
from wakeline.services.simulation.objects import node, pod
from wakeline.services.simulation.world import World


async def waiting(*names):
    world = World()
    for name in names:
        world.api.add(PODS, pod(name, "100m"))
    world.start_all()
    await world.settle()
    return world


async def order(world, name, kind=JobHeld, fold=None):
    fold = fold or await replay(world.log)
    events = events_for(fold.state, name, kind, world.clock.now_ms())
    await give_orders(world.log, world.clock, fold, events)


async def started(world):
    await world.settle()
    return {each.fact.name for each in world.state.cluster.pods.values() if each.fact.node}


@story
async def test_a_hold_outlasts_restarts_and_eras_and_a_release_does_too():
    world = await waiting("a", "b", "c")
    stale = await replay(world.log)
    await order(world, "a")
    await order(world, "b", fold=stale)
    await world.start_era()
    await world.settle()
    await order(world, "b", None)
    await start_era(world.log, world.clock, "by the scheduler", fold=await replay(world.log))
    await world.start_era()
    for role in world.roles:
        world.restart(role)
    world.api.add(NODES, node("n", "4", "8Gi"))
    assert await started(world) == {"b", "c"}
    await order(world, "a", None)
    assert await started(world) == {"a", "b", "c"}


@story
async def test_a_hold_that_lands_just_ahead_of_an_era_is_carried(monkeypatch):
    world = await waiting("a")
    append = world.log.append

    async def overtaken(writer, data):
        monkeypatch.undo()
        await order(world, "a")
        await append(writer, data)

    monkeypatch.setattr(world.log, "append", overtaken)
    await world.start_era()
    world.api.add(NODES, node("n", "4", "8Gi"))
    assert await started(world) == set()


@pytest.mark.parametrize(("before", "after"), [("all", "all"), ("none", "all"), ("all", "none")])
@story
async def test_the_last_operators_record_has_the_brake_for_the_first_release(before, after):
    world = await waiting("a")
    await set_brake(world.log, world.clock, before, "")
    stale = await replay(world.log)
    await set_brake(world.log, world.clock, after, "")
    await order(world, "a", fold=stale)
    stated = event_in(await world.log.last_from(OPERATOR), BrakeSet)
    assert (stated.stops if stated else "none", world.state.writers.brake.stops) == (after, after)


@story
async def test_no_hold_is_given_to_a_scheduler_that_would_pass_over_it(monkeypatch):
    monkeypatch.setattr(leadership, "FEATURES", ())
    with pytest.raises(WakelineError, match="Upgrade it first"):
        await order(await waiting("a"), "a")


def test_the_fault_simulation_notices_a_scheduler_that_ignores_holds(monkeypatch):
    monkeypatch.setattr("wakeline.projections.job_orders.JobOrders._mark", lambda *_: None)
    failures = (run_seed(seed, workloads=["Orders"], faults=[]).failure for seed in range(1, 9))
    assert any("placed while on hold" in str(each) for each in failures)
