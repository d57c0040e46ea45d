"""The Kubernetes events on the queue file's ConfigMap."""

from support.queues import queue, queue_file
from support.stories import story
from wakeline.services.common.kube.interface import CONFIG_MAPS, EVENTS
from wakeline.services.controller.queues import queue_config_map
from wakeline.services.simulation.world import World

NAMES = ("wakeline-system", "wakeline-queues")


@story
async def test_each_refusal_and_each_repair_is_told_once():
    world = World(1)

    async def told_after(text=None):
        if text:
            world.api.patch(CONFIG_MAPS, *NAMES, {"data": {"queues.yaml": text}})
        await world.settle()
        return [each["message"] for each in world.api.items(EVENTS)]

    world.api.add(CONFIG_MAPS, queue_config_map("queus: []"))
    world.start_all()
    [first] = await told_after()
    assert all(words in first for words in ("all pods wait", "line 1", "'queus'"))
    world.restart("controller")
    assert await told_after() == [first]
    assert "valid again" in (await told_after(queue_file(queue("a"))))[1]
    assert len(await told_after(queue_file(queue("b")))) == 2
    assert "last good one stays" in (await told_after("queus: []"))[2]
