"""An autoscaled set is made again under its old name."""

from wakeline.events.types.workers import GroupAutoscaled, WorkerSetObserved, WorkerSetRemoved
from wakeline.services.common.kube.interface import CONFIG_MAPS, NODES, PODS, WORKER_SETS
from wakeline.services.controller.workers.autoscaling.metrics import POD_METRICS
from wakeline.services.controller.workers.pods import owning_set
from wakeline.services.simulation.demo.stage import Stage
from wakeline.services.simulation.objects import group, node, pod_spec, worker_set

_STORE = "autoscaler-stream"
_INTERVAL_S = 15


async def play(stage: Stage) -> None:
    world = stage.world
    world.api.add(NODES, node("node-1", "16"))
    world.start_all()

    stage.act("Autoscale a WorkerSet")
    old_uid = await _make_set(stage)
    await _load_pods(stage, "2")
    stage.show(WorkerSetObserved, GroupAutoscaled)
    old_count = len(world.api.items(PODS))
    stage.prove(
        old_count > 1 and _store_owner(stage) == old_uid,
        f"It runs {old_count} pods. The ConfigMap {_STORE} keeps that count for the UID {old_uid}.",
    )

    stage.act("Delete it, and make it again")
    world.api.delete(WORKER_SETS, "default", "stream")
    await world.settle()
    stage.prove(
        not _store_owner(stage),
        "Kubernetes has collected the ConfigMap. The controller still has it cached, by name.",
    )
    began_s = world.now_s
    new_uid = await _make_set(stage)
    stage.show(WorkerSetRemoved, WorkerSetObserved, GroupAutoscaled)
    count = len(world.api.items(PODS))
    stage.prove(
        count == 1 and _store_owner(stage) == new_uid and world.now_s - began_s < _INTERVAL_S,
        f"The new set starts with {count} pod, not {old_count}. Its first cycle is saved, "
        f"for the UID {new_uid}.",
    )

    stage.act("Autoscale the new one")
    await _load_pods(stage, "1")
    steps = stage.show(GroupAutoscaled)
    counts = [
        step.event.scaling.before for step in steps if isinstance(step.event, GroupAutoscaled)
    ]
    stage.prove(counts == [count], f"It scales from its own count of {count}.")
    stage.suggest("history workerset/stream", "two objects under one name")
    stage.suggest("why group/stream/tasks", "why it has this many pods")


async def _make_set(stage: Stage) -> str:
    autoscale = {"cpuUtilization": 50, "intervalSeconds": _INTERVAL_S}
    tasks = group("tasks", 1, pod_spec("1"), minReplicas=1, maxReplicas=8, autoscale=autoscale)
    made = stage.world.api.add(WORKER_SETS, worker_set("stream", tasks))
    await stage.world.until(lambda: stage.world.api.items(PODS))
    await stage.world.settle()
    return str(made["metadata"]["uid"])


async def _load_pods(stage: Stage, cpu: str) -> None:
    """Have the metrics API report this use for each pod that runs now, for one cycle."""
    api = stage.world.api
    for each in api.items(PODS):
        metadata = {key: each["metadata"][key] for key in ("namespace", "name", "labels")}
        usage = {"timestamp": api.timestamp(), "containers": [{"usage": {"cpu": cpu}}]}
        api.add(POD_METRICS, {"metadata": metadata, **usage})
    await stage.world.run_for(_INTERVAL_S)
    await stage.world.settle()


def _store_owner(stage: Stage) -> str:
    found = stage.world.api.find(CONFIG_MAPS, "default", _STORE)
    return owning_set(found) if found else ""
