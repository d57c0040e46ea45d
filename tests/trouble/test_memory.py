"""What stays alive over eras, terms and reconnects, and what each service keeps of pods."""

import gc
import weakref
from collections import Counter

import orjson
import pytest

from support.objects import node, pod, stateful_pod
from support.scene import Scene
from support.stories import bound, story
from support.workers import worker_set
from wakeline.projections.scopes import Scope
from wakeline.projections.snapshots import open_snapshot
from wakeline.projections.state import State
from wakeline.services.common.kube.interface import NODES, PODS, WORKER_SETS
from wakeline.services.common.runtime.garbage import collect_garbage
from wakeline.services.simulation.serving import add_server
from wakeline.services.simulation.world import World


@pytest.fixture
def no_automatic_collection(caplog):
    """As in a service, where a full pass may not come for days."""
    # Captured messages would keep their faults alive, and all that those had seen.
    caplog.set_level("ERROR")
    gc.collect()
    gc.freeze()
    gc.disable()
    yield
    gc.enable()
    gc.unfreeze()


async def busy_world():
    world = World(1)
    add_server(world, "s")
    world.api.add(NODES, node("a", 64))
    world.api.add(WORKER_SETS, worker_set())
    for number in range(20):
        world.api.add(PODS, pod(f"p{number}", 1 if number % 2 else 100))
    world.start_all(standbys=True)
    await world.settle()
    return world


def alive():
    """Wakeline's own objects by class, but for the simulation's."""
    kinds = (type(each) for each in gc.get_objects())
    return Counter(
        kind.__name__
        for kind in kinds
        if str(kind.__module__).startswith("wakeline.") and "simulation" not in kind.__module__
    )


async def end_terms(world):
    for role in ("shim", "scheduler", "controller"):
        leader = world.leader(role)
        world.pause(leader)
        await world.run_for(4)
        world.resume(leader)


async def reconnect(world):
    for server in ("log", "kube"):
        for name in world.instances:
            world.cut(name, server)
        world.cluster.break_watches()
        await world.run_for(3)
        for name in world.instances:
            world.heal(name)


async def wipe(world):
    world.wipe_log()


@pytest.mark.parametrize("upheaval", [World.start_era, wipe, end_terms, reconnect])
@story
async def test_nothing_piles_up(upheaval, no_automatic_collection, monkeypatch):
    monkeypatch.setattr("wakeline.services.common.runtime.garbage._AT_LEAST_EVERY_S", 20)
    world = await busy_world()
    for instance in world.instances.values():
        instance.process.spawn(collect_garbage(instance.host))
    counts = []
    for _ in range(6):
        await upheaval(world)
        await world.run_for(40)
        # The world's own reader, which makes a fold only when asked.
        assert len(world.state.cluster.pods) == 23
        counts.append(alive())
    assert counts[-1]["State"] == counts[-1]["Cluster"] == len(world.instances) + 1
    assert {name: more for name, more in (counts[-1] - counts[1]).items() if more > 1} == {}


@pytest.mark.parametrize("scope", Scope)
def test_a_state_is_freed_at_once_in_a_program_that_never_collects(scope, no_automatic_collection):
    state = State(scope)
    parts = [weakref.ref(each) for each in (state, *state.projections.values())]
    del state
    assert [each() for each in parts if each()] == []


@story
async def test_the_controller_keeps_only_its_workers_and_an_agent_no_pod():
    world = await busy_world()
    assert len(bound(world)) == 13

    def kept(name):
        state = world.instances[name].host.follower.state
        return len(state.cluster.pods), len(state.applications.declared)

    for _ in range(2):
        assert [kept(name) for name in ("shim", "controller", "agent-s")] == [
            (23, 21),
            (3, 1),
            (0, 0),
        ]
        world.restart("controller")
        await world.start_era()
        await world.settle()
    # A reader that took it for the whole state would report a cluster without pods.
    saved = world.instances["controller"].snapshots.sections
    assert open_snapshot(saved) is None
    assert open_snapshot(saved, Scope.WORKERS).state.workers.sets


@pytest.mark.parametrize("restored", [False, True])
def test_pods_with_their_own_labels_and_claims_share_all_else(restored):
    manifests = [orjson.loads(orjson.dumps(stateful_pod(number, 2))) for number in range(3)]
    state = Scene(*manifests, pod("bare")).state
    if restored:
        before, state = state, State.restore(state.save())
        assert state.digest() == before.digest()
    one, _, other, _ = (each.fact for each in state.cluster.pods.values())
    assert (one.spec != other.spec, one.labels != other.labels) == (True, True)
    for part in ("requests", "tolerations", "node_selector", "membership"):
        assert getattr(one.spec, part) is getattr(other.spec, part)
    for part in ("namespace", "node", "owner", "application"):
        assert getattr(one, part) is getattr(other, part)
    assert one.labels["controller-revision-hash"] is other.labels["controller-revision-hash"]
