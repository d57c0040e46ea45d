"""Why a model, a pipeline or an experiment serves or does not, and how a server stands."""

from wakeline.events.base import Thing
from wakeline.events.facts.models import Model, agent_of, server_thing
from wakeline.events.types.models import ModelDeferred, Removal, ServerForgotten
from wakeline.events.words import amount, counted, listed
from wakeline.projections.models import Models
from wakeline.projections.readiness import readiness
from wakeline.projections.state import State
from wakeline.services.common.query.timeline import lifecycle_steps
from wakeline.services.common.query.why.case import Case
from wakeline.services.common.query.why.endings import explain_absence
from wakeline.services.common.query.why.holds import explain_hold

_CITED = 10
_SERVERS_TOLD = 6


async def explain_declared(case: Case) -> None:
    state = await case.state()
    table = state.models.tables[case.thing.kind]
    spec = table.by_uid.get(case.thing.uid)
    case.cite(*case.steps[-_CITED:])
    await case.trace(case.steps[-1])
    holds = [hold for hold in state.holds.listed() if hold.thing.uid == case.thing.uid]
    lacks = [await explain_hold(case, state, hold) for hold in holds[:2]]
    if spec is None:
        if case.last(Removal):
            case.conclude("gone", f"{case.thing} has gone: it was deleted from Kubernetes")
        elif lacks:
            case.conclude("held", f"a replica of {case.thing} is held by the gate: {lacks[0]}")
        else:
            await explain_absence(case, state)
        return
    await case.cite_at(table.observed_at[spec.uid])
    found = readiness(state.models, spec)
    if found.ready:
        verdict, how = "ready", "is ready"
    else:
        verdict, how = "not_ready", "serves, but not fully" if found.available else "is not ready"
    message = found.message[:1].lower() + found.message[1:]
    case.conclude(verdict, f"{case.thing} {how} ({found.reason}): {message}", derived=True)
    if isinstance(spec, Model):
        await _explain_model(case, state, spec)
    for name in spec.uses():
        model = state.models.models.named(spec.namespace, name)
        if model is None:
            case.advise(f"create the model {name}, which it uses")
        elif not (its := readiness(state.models, model)).ready:
            case.find(f"{model.thing()} is not ready ({its.reason}): {its.message}", model.thing())
            await _explain_model(case, state, model)


async def explain_server(case: Case) -> None:
    state, name = await case.state(), case.thing.name
    models = state.models
    case.cite(*case.steps[-_CITED:])
    server = models.servers.get(name)
    if server is None:
        if case.last(ServerForgotten):
            case.conclude("gone", f"{case.thing} stayed lost for so long that it was forgotten")
        else:
            await explain_absence(case, state)
        return
    await _cite_server(case, models, name)
    if name in models.lost_at:
        case.conclude("lost", f"{case.thing} is lost: its agent fell silent")
    elif server.fault:
        case.conclude("down", f"{case.thing} does not answer its agent: {server.fault}")
    else:
        case.conclude("up", f"{case.thing} is up")
    slots = [slot for slot in models.on_server.get(name, {}).values() if slot.state == "loaded"]
    if loaded := [slot.version.model for slot in slots]:
        names = listed([f"{each.namespace}/{each.name}" for each in loaded])
        case.find(f"it was last seen with {counted(len(loaded), 'model')} loaded: {names}", *loaded)


async def _explain_model(case: Case, state: State, model: Model) -> None:
    models = state.models
    slots = models.slots_of(model.uid)
    for slot in slots[:_SERVERS_TOLD]:
        await case.trace(*await case.cite_at(slot.decided_at, slot.reported_at))
        if not models.is_up(slot.server):
            await _cite_server(case, models, slot.server)
    for failure in list(models.failures.get(model.uid, {}).values())[:_SERVERS_TOLD]:
        await case.cite_at(failure.position)
    await _cite_restarts(case, {agent_of(slot.server) for slot in slots})
    if model.uid not in models.waits:
        return
    case.cite(case.last(ModelDeferred))
    taken = {slot.server for slot in slots if slot.decision == "placed"}
    others = [name for name in sorted(models.servers) if name not in taken]
    for name in others[:_SERVERS_TOLD]:
        text, things = _objection(models, model, name)
        case.find(f"server {name} {text}", server_thing(name), *things)
    if models.failures.get(model.uid):
        case.advise(f"mend what makes the load of {model.storage_uri} fail. It is tried again")
        return
    needs = [f"the capability {each}" for each in model.requirements]
    if model.memory_bytes:
        needs.append(f"{amount('memory', model.memory_bytes)} free")
    named = f" named {model.server}" if model.server else ""
    having = f", with {listed(needs)}" if needs else ""
    case.advise(f"run another server{named} and its agent{having}")


def _objection(models: Models, model: Model, name: str) -> tuple[str, list[Thing]]:
    server = models.servers[name]
    if not models.is_up(name):
        return "is down", []
    if not server.is_named_by(model):
        return f"is not {model.server}, which the model asks for", []
    if lacking := server.lacks(model):
        return f"lacks {listed(lacking)}", []
    if failure := models.failures.get(model.uid, {}).get(name):
        return f"has failed {counted(failure.count, 'load')} of it: {failure.message}", []
    slots = models.on_server.get(name, {}).values()
    held = [s.version for s in slots if s.decision == "placed" or s.state in ("loading", "loaded")]
    held.sort(key=lambda version: -version.memory_bytes)
    free = max(server.memory_bytes - sum(version.memory_bytes for version in held), 0)
    who = listed([f"{v.model.name} ({amount('memory', v.memory_bytes)})" for v in held])
    text = f"has {amount('memory', free)} free"
    if held:
        text += f". The rest is held by {who}"
    return text, [version.model for version in held]


async def _cite_server(case: Case, models: Models, name: str) -> None:
    await case.cite_at(models.server_at.get(name, 0), models.lost_at.get(name, 0))


async def _cite_restarts(case: Case, agents: set[str]) -> None:
    """A model that had to be loaded again is explained by who restarted."""
    recent = case.steps[-_CITED:]
    steps = await lifecycle_steps(case.indexed, recent[0].position, recent[-1].position)
    claims = [step for step in steps if step.event and step.event.wire_name() == "term.claimed"]
    case.cite(*[step for step in claims if step.writer in (*agents, "scheduler")][-4:])
