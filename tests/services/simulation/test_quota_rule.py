"""The simulation's rule for quotas catches a scheduler that breaks them."""

import pytest

from support.queues import queue, queue_file
from wakeline.services.common.kube.interface import CONFIG_MAPS, NODES, PODS
from wakeline.services.common.scheduling.transaction import Transaction
from wakeline.services.controller.queues import queue_config_map
from wakeline.services.simulation import objects
from wakeline.services.simulation.fuzz.checker import Checker, Violation
from wakeline.services.simulation.loop import run_virtual
from wakeline.services.simulation.world import World


async def three_pods_in(limited):
    world = World()
    checker = Checker(world)
    world.api.add(NODES, objects.node("n1"))
    world.api.add(CONFIG_MAPS, queue_config_map(queue_file(limited)))
    for name in "abc":
        world.api.add(PODS, objects.pod(name, "1"))
    world.start_all()
    await checker.converge()


@pytest.mark.parametrize("keys", [{"max": {"vcore": 2}}, {"maxapplications": 2}])
def test_a_placement_past_a_limit_is_a_violation(monkeypatch, keys):
    run_virtual(three_pods_in(queue("default", **keys)))
    monkeypatch.setattr(Transaction, "charge", lambda self, pod: None)
    with pytest.raises(Violation, match=r"Quotas.*was made although root\.default"):
        run_virtual(three_pods_in(queue("default", **keys)))
