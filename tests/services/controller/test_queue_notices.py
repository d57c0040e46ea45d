"""The Kubernetes events on the queue file's ConfigMap."""

from support.queues import queue, queue_file
from support.stories import story
from wakeline.services.common.kube.interface import CONFIG_MAPS, EVENTS
from wakeline.services.controller.queues import queue_config_map
from wakeline.services.simulation.world import World

NAMES = ("wakeline-system", "wakeline-queues")


@story
async def test_each_version_is_told_of_once():
    world = World(1)

    async def told_after(text=None):
        if text:
            world.api.patch(CONFIG_MAPS, *NAMES, {"data": {"queues.yaml": text}})
        await world.settle()
        told = sorted(world.api.items(EVENTS), key=lambda each: each["firstTimestamp"])
        return [each["message"] for each in told]

    world.api.add(CONFIG_MAPS, queue_config_map("queus: []"))
    world.start_all()
    [first] = await told_after()
    assert all(words in first for words in ("all pods wait", "line 1", "'queus'"))
    world.restart("controller")
    assert await told_after() == [first]
    assert "in force" in (await told_after(queue_file(queue("a"))))[1]
    assert "last good one stays" in (await told_after("queus: []"))[2]
    world.crash("controller")
    await world.start_era()
    world.api.patch(CONFIG_MAPS, *NAMES, {"data": {"queues.yaml": queue_file(queue("b"))}})
    world.start("controller")
    assert (await told_after())[3:] == ["The queue file is valid, and in force."]
    await world.start_era()
    assert len(await told_after()) == 4
