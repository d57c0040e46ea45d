"""A node is recovered before the application of its pods."""

from wakeline.events.base import CONTROLLER, SCHEDULER, SHIM
from wakeline.events.position import format_position
from wakeline.events.types.cluster import ApplicationDeclared, NodeObserved, PodBound, PodObserved
from wakeline.events.types.placements import PodDeferred
from wakeline.services.common.kube.interface import NODES, PODS, WORKER_SETS
from wakeline.services.simulation.demo.stage import Stage
from wakeline.services.simulation.objects import GPU, group, node, pod, pod_spec, worker_set


async def play(stage: Stage) -> None:
    world = stage.world
    stage.act("Fill a node")
    world.api.add(NODES, node("gpu-1", "16", "64Gi", gpus=4))
    world.api.add(WORKER_SETS, worker_set("train", group("gpu", 2, pod_spec(gpus=2))))
    world.start_all()
    await world.settle()
    workers = len(stage.show(PodBound))

    stage.act("Lose the state, and recover the node first")
    stage.say("The controller, which declares the application, stays down. A notebook arrives.")
    for name in world.roles:
        world.crash(name)
    await world.start_era("the demo empties the state")
    world.api.add(PODS, pod("notebook", gpus=1))
    world.start(SHIM)
    world.start(SCHEDULER)
    await world.settle()
    stage.show(NodeObserved, PodObserved)
    held, used = len(world.state.gate.held), world.state.cluster.used_on("gpu-1").get(GPU, 0)
    offered = world.state.cluster.nodes["gpu-1"].fact.allocatable[GPU]
    stage.prove(
        held == workers > 0 and used == offered,
        f"The gate holds {held} allocations, and they still take {used} of {offered} GPUs.",
    )
    held_at = format_position(world.state.position)

    stage.act("Start the controller")
    world.start(CONTROLLER)
    await world.settle()
    stage.show(ApplicationDeclared, PodDeferred)
    cluster = world.state.cluster
    waiting = [each.fact.name for each in cluster.pending.values()]
    stage.prove(
        not world.state.gate.held and cluster.used_on("gpu-1")[GPU] == used and waiting,
        f"Nothing is held now, and no GPU was given out twice: {', '.join(waiting)} waits.",
    )
    stage.suggest("history app/train", "the application, and the pods that waited for it")
    stage.suggest("why pod/notebook", "which pods hold the GPUs")
    stage.suggest(f"replay --at {held_at}", "the state while the gate held them")
