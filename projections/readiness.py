"""Whether a model, a pipeline or an experiment really serves, and if not, why."""

from collections.abc import Callable

from msgspec import Struct

from wakeline.events.facts.models import Declared, Experiment, Model
from wakeline.projections.models import Models, Slot

_MOST_NAMED = 10


class Readiness(Struct, frozen=True):
    """`ready`: all that is declared serves. `available`: a request would get an answer.

    `servers` are those on which a model's declared version serves.
    """

    ready: bool
    available: bool
    reason: str
    message: str
    servers: tuple[str, ...] = ()


def readiness(
    models: Models, spec: Declared, is_up: Callable[[str], bool] | None = None
) -> Readiness:
    """`is_up` says which servers to believe in. By default they are those that the log does."""
    is_up = is_up or models.is_up
    if isinstance(spec, Model):
        return _of_model(models, spec, is_up)
    if spec.deleting:
        return Readiness(False, False, "Deleting", "It is being deleted")
    if spec.problem:
        return Readiness(False, False, "Invalid", spec.problem)
    if isinstance(spec, Experiment) and spec.default:
        owner = models.experiment_on(spec.namespace, spec.default)
        if owner and owner.uid != spec.uid:
            message = f"The experiment {owner.name} already takes the requests for {spec.default}"
            return Readiness(False, False, "DefaultTaken", message)
    return _of_users(models, spec, is_up)


def _of_users(models: Models, spec: Declared, is_up: Callable[[str], bool]) -> Readiness:
    missing = Readiness(False, False, "NotFound", "")
    found = {name: models.models.named(spec.namespace, name) for name in spec.uses()}
    each = {
        name: _of_model(models, model, is_up) if model else missing for name, model in found.items()
    }
    if isinstance(spec, Experiment):
        available = any(each[one.name].available for one in spec.candidates if one.weight)
    else:
        available = all(one.available for one in each.values())
    late = [f"{name} ({one.reason})" for name, one in each.items() if not one.ready]
    if late:
        message = f"These models are not ready: {', '.join(late)}"
        return Readiness(False, available, "ModelsNotReady", message)
    return Readiness(True, available, "ModelsReady", "All of its models are ready")


def _of_model(models: Models, model: Model, is_up: Callable[[str], bool]) -> Readiness:
    slots = models.slots_of(model.uid)
    if model.deleting:
        holders = _listed([slot.server for slot in slots if slot.state in ("loading", "loaded")])
        message = f"It waits to be unloaded from {holders}" if holders else "It is being deleted"
        return Readiness(False, False, "Deleting", message)
    serving = [slot for slot in slots if slot.routed and is_up(slot.server)]
    id = model.version().id
    servers = tuple(
        slot.server
        for slot in serving
        if slot.version.id == id and models.servers[slot.server].suits(model)
    )
    count = f"{len(servers)} of {model.replicas} replicas are loaded"
    if model.problem:
        reason, message = "Invalid", model.problem
    elif not model.replicas:
        reason, message = "ScaledToZero", "It asks for no replicas"
    elif len(servers) >= model.replicas:
        return Readiness(True, True, "Loaded", count, servers)
    else:
        own = [slot for slot in slots if slot.version.id == id]
        reason, cause = _obstacle(models, model, id, own, is_up)
        message = f"{count}: {cause}"
    if any(slot.version.id != id for slot in serving):
        message += ". An earlier version still serves"
    return Readiness(False, bool(serving), reason, message, servers)


def _obstacle(
    models: Models, model: Model, id: str, slots: list[Slot], is_up: Callable[[str], bool]
) -> tuple[str, str]:
    for slot in slots:
        if slot.state == "failed":
            return "LoadFailed", f"the load failed on {slot.server}: {slot.message}"
    failures = models.failures.get(model.uid, {})
    failed = [(each.position, server) for server, each in failures.items() if each.version == id]
    if failed:
        server = max(failed)[1]
        return "LoadFailed", f"the load failed on {server}: {failures[server].message}"
    kept = [slot for slot in slots if slot.decision != "drained"]
    if down := _listed([slot.server for slot in kept if not is_up(slot.server)]):
        return "ServerDown", f"no answer from {down}"
    deferred = models.waits.get(model.uid)
    if deferred and deferred.generation == model.generation:
        return "Unschedulable", deferred.wait.message
    if loading := _listed([s.server for s in kept if s.decision and s.state != "loaded"]):
        return "Loading", f"it is loading on {loading}"
    return "Pending", "it waits for the scheduler"


def _listed(servers: list[str]) -> str:
    names = list(dict.fromkeys(servers))
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
