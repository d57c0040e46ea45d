"""The scheduler and a model server restart together."""

from wakeline.events.base import SCHEDULER
from wakeline.events.facts.models import agent_of
from wakeline.events.types.models import ModelRemoved, ReplicaObserved, ReplicaRemoved
from wakeline.services.common.kube.serving_kinds import MODELS
from wakeline.services.controller.conditions import condition_in
from wakeline.services.simulation.demo.stage import Stage
from wakeline.services.simulation.serving import add_server, model

_KEPT, _DELETED = "iris", ("old-a", "old-b", "old-c")
_SERVER = "ml-0"


async def play(stage: Stage) -> None:
    world, agent = stage.world, agent_of(_SERVER)
    server = add_server(world, _SERVER)
    stage.act("Serve some models")
    for name in (_KEPT, *_DELETED):
        world.api.add(MODELS, model(name))
    world.start_all()
    await world.until(lambda: len(server.loaded()) == 1 + len(_DELETED))
    await world.settle()
    stage.show(ReplicaObserved, only=lambda step: _is_loaded(step.event))
    stage.prove(_ready(stage)["status"] == "True", f"Kubernetes says of {_KEPT}: {_said(stage)}.")

    stage.act("Kill the scheduler and the model server")
    stage.say("The server forgets what it had loaded. Meanwhile, models are deleted.")
    world.crash(SCHEDULER)
    world.crash(agent)
    server.kill()
    for name in _DELETED:
        world.api.delete(MODELS, "default", name)
    await world.run_for(1)
    pending = len(world.api.items(MODELS)) - 1
    stage.prove(pending == len(_DELETED), f"{pending} deletes are pending, behind finalizers.")
    stage.show()

    stage.act("Start both again")
    server.load_s = 5
    server.start()
    world.start(agent)
    world.start(SCHEDULER)
    await world.run_for(2)
    steps = stage.show(ReplicaObserved, ReplicaRemoved, ModelRemoved)
    stage.prove(
        not server.loaded() and _ready(stage)["status"] == "False",
        f"The server holds {len(server.loaded())} models, and Kubernetes says of {_KEPT}: "
        f"{_said(stage)}.",
    )
    stage.say("The gate holds what is left of the deleted models, until the agent has removed it.")
    await world.until(server.loaded)
    await world.settle()
    steps += stage.show(ReplicaObserved, ReplicaRemoved, ModelRemoved)
    removed = sum(isinstance(step.event, ModelRemoved) for step in steps)
    loaded = [version.model.name for version in server.loaded()]
    stage.prove(
        removed == pending and loaded == [_KEPT] and _ready(stage)["status"] == "True",
        f"{removed} of {pending} deletes are done. The server holds {', '.join(loaded)}, "
        f"and Kubernetes says: {_said(stage)}.",
    )
    stage.suggest(f"history model/{_KEPT}", "loaded, lost and loaded again")
    stage.suggest(f"why model/{_DELETED[-1]}", "how the last pending delete ended")


def _is_loaded(event: object) -> bool:
    return isinstance(event, ReplicaObserved) and event.replica.state == "loaded"


def _ready(stage: Stage) -> dict[str, str]:
    found = stage.world.api.get(MODELS, "default", _KEPT)
    return {"status": "Unknown", "reason": ""} | condition_in(found.get("status", {}), "Ready")


def _said(stage: Stage) -> str:
    return "Ready={status} ({reason})".format_map(_ready(stage))
