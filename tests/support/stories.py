"""For tests that run the services in a simulated World."""

import functools

from wakeline.projections.fold import Fold
from wakeline.services.common.kube.interface import PODS
from wakeline.services.simulation.loop import run_virtual


def story(test):
    """Run an async test on virtual time."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        run_virtual(test(*args, **kwargs), limit_s=20_000)

    return run


def bound(world):
    return {p["metadata"]["name"] for p in world.api.items(PODS) if p["spec"].get("nodeName")}


def logged(world, event_type):
    fold = Fold("any")
    steps = [step for entry in world.log.entries for step in fold.steps(entry)]
    return [step.event for step in steps if isinstance(step.event, event_type) and not step.ignored]
