"""A placement and a removal each arrive twice."""

from wakeline.events.terms import Ignored
from wakeline.events.types.cluster import PodBound, PodRemoved
from wakeline.events.types.placements import PodDeferred, PodPlaced
from wakeline.services.common.kube.interface import NODES, PODS
from wakeline.services.simulation.demo.stage import Stage
from wakeline.services.simulation.objects import apart_from, node, pod

_WEB = {"app": "web"}


async def play(stage: Stage) -> None:
    world = stage.world
    world.api.add(NODES, node("node-1"))
    world.start_all()
    await world.settle()
    stage.show()

    stage.act("Deliver every record twice")
    stage.say("Two pods that may not share a node arrive together, and there is one node.")
    world.network.log.repeat, world.network.log.longest_delay_s = 1, 0.001
    for name in ("web-0", "web-1"):
        world.api.add(PODS, pod(name, "1", labels=_WEB, affinity=apart_from(_WEB)))
    await world.settle()
    steps = stage.show(PodPlaced, PodBound, PodDeferred)
    placements = [step for step in steps if isinstance(step.event, PodPlaced)]
    counted = sum(not step.ignored for step in placements)
    binds, cluster = world.cluster.calls["bind", "pods"], world.state.cluster
    stage.prove(
        len(placements) > counted == binds == len(cluster.pending) == 1,
        f"The placement arrived {len(placements)} times and counted once, with {binds} bind "
        "call. The other pod's anti-affinity saw it, so that pod waits.",
    )

    stage.act("Remove the pod, twice")
    world.api.delete(PODS, "default", "web-0")
    await world.settle()
    steps = stage.show(PodRemoved, PodPlaced, PodBound)
    removals = [step.ignored for step in steps if isinstance(step.event, PodRemoved)]
    used = world.state.cluster.used_on("node-1")
    stage.prove(
        removals == [None, Ignored.REPEAT] and used["pods"] == 1 and not cluster.pending,
        f"The removal arrived {len(removals)} times and freed the room once: node-1 holds "
        f"{used['pods']} pod, with {used['cpu']}m of CPU.",
    )
    world.network.calm()
    stage.suggest("history pod/web-0 --ignored", "each event, and the repeat that did not count")
    stage.suggest("why pod/web-1", "why it waited, and then ran")
