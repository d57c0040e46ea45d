"""For tests that run the services in a simulated World."""

import functools

from support.objects import node
from wakeline.projections.fold import Fold
from wakeline.services.common.kube.interface import NODES, PODS
from wakeline.services.simulation.loop import run_virtual
from wakeline.services.simulation.world import World


def story(test):
    """Run an async test on virtual time."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        run_virtual(test(*args, **kwargs), limit_s=20_000)

    return run


def world_with(**overrides):
    """Each override of a Kubernetes call of the shim gets the real call as its first argument."""
    world = World(1)
    make_shim = world.roles["shim"]

    def shim(kube):
        for name, override in overrides.items():
            real = getattr(kube, name)
            setattr(kube, name, lambda *a, real=real, use=override, **k: use(real, *a, **k))
        return make_shim(kube)

    world.roles["shim"] = shim
    world.api.add(NODES, node("a"))
    return world


def scheduled(world, name):
    conditions = world.api.find(PODS, "default", name)["status"].get("conditions", [])
    return next((each for each in conditions if each["type"] == "PodScheduled"), None)


def bound(world):
    return {p["metadata"]["name"] for p in world.api.items(PODS) if p["spec"].get("nodeName")}


def logged(world, event_type):
    fold = Fold("any")
    steps = [step for entry in world.log.entries for step in fold.steps(entry)]
    return [step.event for step in steps if isinstance(step.event, event_type) and not step.ignored]
