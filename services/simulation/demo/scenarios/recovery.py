"""Services die, come back in the wrong order, and end up agreeing."""

from wakeline.events.base import CONTROLLER, SCHEDULER, SHIM
from wakeline.events.facts.quantities import format_amount
from wakeline.events.position import format_position
from wakeline.events.types.cluster import ApplicationDeclared, NodeObserved, PodBound, PodObserved
from wakeline.events.types.gangs import GangPlaced
from wakeline.events.types.lifecycle import EraStarted, TermClaimed
from wakeline.events.types.placements import PodDeferred, PodPlaced
from wakeline.projections.fold import Step
from wakeline.services.common.kube.interface import NODES, PODS, WORKER_SETS
from wakeline.services.simulation.demo.stage import Stage
from wakeline.services.simulation.objects import GPU, group, node, pod, pod_spec, worker_set


async def play(stage: Stage) -> None:
    await _schedule_work(stage)
    await _kill_the_scheduler(stage)
    await _come_back_out_of_order(stage)


async def _schedule_work(stage: Stage) -> None:
    world = stage.world
    stage.act("Schedule some work")
    stage.say(
        "A WorkerSet asks for two GPU workers that start together. A notebook comes too late."
    )
    world.api.add(NODES, node("cpu-1", "8", "32Gi"))
    world.api.add(NODES, node("gpu-1", "16", "64Gi", gpus=4))
    workers = group("gpu", 2, pod_spec("4", "16Gi", gpus=2), minReplicas=2)
    world.api.add(WORKER_SETS, worker_set("train", workers))
    world.start_all()
    await world.settle()
    world.api.add(PODS, pod("notebook", "2", "8Gi", gpus=1))
    await world.settle()
    stage.show(GangPlaced, PodPlaced, PodBound, PodDeferred, only=_is_no_passing_wait)
    stage.suggest("why pod/notebook", "why the notebook waits")


async def _kill_the_scheduler(stage: Stage) -> None:
    world = stage.world
    stage.act("Kill the scheduler")
    stage.say("It dies the moment a decision is in the log. The shim carries that one out.")
    world.crash_at_write(SCHEDULER, 1, after=True, restart_after_s=None)
    world.api.add(PODS, pod("web-0", "2", "1Gi"))
    await world.settle()
    world.api.add(PODS, pod("web-1", "2", "1Gi"))
    await world.settle()
    stage.show(PodPlaced, PodBound)
    waiting = [each.fact.name for each in world.state.cluster.pending.values() if not each.wait]
    stage.say(f"{', '.join(waiting)} arrives meanwhile. A new scheduler folds the log and goes on.")
    world.start(SCHEDULER)
    await world.settle()
    stage.show(TermClaimed, PodPlaced, PodBound)
    binds, bound = world.cluster.calls["bind", "pods"], _bound_pods(stage)
    stage.say(f"Kubernetes has had {binds} bind calls for {bound} bound pods.")


async def _come_back_out_of_order(stage: Stage) -> None:
    world = stage.world
    stage.act("Forget everything, and come back in the wrong order")
    stage.say("All three services are killed and the state is emptied. The shim is back first.")
    for name in world.roles:
        world.crash(name)
    await world.start_era("the demo empties the state")
    world.start(SHIM)
    world.start(SCHEDULER)
    await world.settle()
    stage.show(EraStarted, NodeObserved, PodObserved, only=_is_about_the_gpu_node)
    cluster = world.state.cluster
    used = format_amount(GPU, cluster.used_on("gpu-1").get(GPU, 0))
    stage.say(
        f"The node is back before its application. The gate holds {len(world.state.gate.held)} "
        f"pods, and they still take {used} of its {cluster.nodes['gpu-1'].fact.allocatable[GPU]} "
        "GPUs. Now the controller returns."
    )
    held_at = format_position(world.state.position)
    world.start(CONTROLLER)
    await world.settle()
    stage.show(ApplicationDeclared, PodDeferred)
    stage.suggest(f"replay --at {held_at}", "the state while the gate held the workers")


def _bound_pods(stage: Stage) -> int:
    return sum("nodeName" in each["spec"] for each in stage.world.api.items(PODS))


def _is_no_passing_wait(step: Step) -> bool:
    return not isinstance(step.event, PodDeferred) or step.event.wait.unschedulable


def _is_about_the_gpu_node(step: Step) -> bool:
    things = step.event.about() if step.event else ()
    return not things or any(thing.name == "gpu-1" for thing in things)
