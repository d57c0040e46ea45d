"""The controller dies halfway through suspending a worker group."""

from wakeline.events.base import CONTROLLER
from wakeline.events.position import format_position
from wakeline.events.types.cluster import PodBound, PodRemoved
from wakeline.events.types.lifecycle import TermClaimed
from wakeline.events.types.workers import DeleteExpected, ExpectationDropped, PhaseChanged
from wakeline.services.common.kube.interface import NODES, PODS, WORKER_SETS
from wakeline.services.simulation.demo.stage import Stage
from wakeline.services.simulation.network import Call
from wakeline.services.simulation.objects import group, node, pod_spec, worker_set

_WORKERS = 4


async def play(stage: Stage) -> None:
    world = stage.world
    stage.act("Run a worker group")
    workers = group("gpu", _WORKERS, pod_spec(gpus=1))
    world.api.add(NODES, node("gpu-1", gpus=_WORKERS))
    world.api.add(WORKER_SETS, worker_set("train", workers))
    world.start_all()
    await world.settle()
    stage.show(PodBound)

    stage.act("Suspend it, and kill the controller between two deletes")
    _crash_before_delete(stage, _WORKERS // 2 + 1)
    world.api.patch(
        WORKER_SETS, "default", "train", {"spec": {"groups": [workers | {"suspend": True}]}}
    )
    await world.settle()
    steps = stage.show(PhaseChanged, DeleteExpected, PodRemoved)
    logged = sum(isinstance(step.event, DeleteExpected) for step in steps)
    left = len(world.api.items(PODS))
    stage.prove(
        0 < left < _WORKERS == logged and _conditions(stage) == ["Suspending"],
        f"{left} of {_WORKERS} pods are left. The log has all {logged} deletes, and the group's "
        f"condition in Kubernetes is {', '.join(_conditions(stage))}.",
    )
    halfway = format_position(world.state.position)

    stage.act("Start the controller")
    world.start(CONTROLLER)
    await world.until(lambda: "Suspended" in _conditions(stage))
    await world.settle()
    stage.show(TermClaimed, ExpectationDropped, DeleteExpected, PodRemoved, PhaseChanged)
    left, deletes = len(world.api.items(PODS)), world.cluster.calls["delete", "pods"]
    stage.prove(
        not left and deletes == _WORKERS and _conditions(stage) == ["Suspended"],
        f"{left} pods are left, after {deletes} delete calls in all. "
        f"The condition is {', '.join(_conditions(stage))}.",
    )
    stage.suggest("history workerset/train", "the suspension, with the restart inside it")
    stage.suggest(f"why group/train/gpu --at {halfway}", "what was known halfway")


def _crash_before_delete(stage: Stage, number: int) -> None:
    controller, deletes = stage.world.instances[CONTROLLER], []

    def count(call: Call) -> None:
        if (call.verb, call.target) == ("delete", "pods"):
            deletes.append(call)
            if len(deletes) == number:
                controller.before_write = None
                stage.world.crash(CONTROLLER)

    controller.before_write = count


def _conditions(stage: Stage) -> list[str]:
    """Those of the group that are true, readiness aside."""
    (status,) = stage.world.api.get(WORKER_SETS, "default", "train")["status"]["groups"]
    true = (each["type"] for each in status["conditions"] if each["status"] == "True")
    return [name for name in true if name != "Ready"]
