"""The entry to `why`: it finds which object had the name then, and asks its kind's explainer."""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from wakeline.events.base import Thing
from wakeline.events.errors import InputError
from wakeline.events.types.health import WarningObserved
from wakeline.events.types.watched import NoticeObserved
from wakeline.events.words import counted
from wakeline.projections.traces.workloads import WORKLOAD_KINDS
from wakeline.services.common.query.blind_spots import blind_spots
from wakeline.services.common.query.cut_down import cut_down
from wakeline.services.common.query.indexed import IndexedLog
from wakeline.services.common.query.liveness import Listener
from wakeline.services.common.query.names import command_line_name
from wakeline.services.common.query.why import (
    budgets,
    groups,
    nodes,
    refusals,
    serving,
    things,
    workloads,
)
from wakeline.services.common.query.why.case import FIRST_STEPS, LAST_STEPS, Case, Why
from wakeline.services.common.query.why.pods import explain_pod
from wakeline.services.common.runtime.moments import Moment, format_time

_MOST_PUBLISHED = 5
_HEARSAY = (NoticeObserved, WarningObserved)
_EXPLAINERS: dict[str, Callable[[Case], Awaitable[None]]] = {
    "pod": explain_pod,
    "node": nodes.explain_node,
    **dict.fromkeys(WORKLOAD_KINDS, workloads.explain_workload),
    "resourcequota": refusals.explain_resource_quota,
    "poddisruptionbudget": budgets.explain_budget,
    "application": groups.explain_application,
    "gang": groups.explain_gang,
    "workerset": groups.explain_worker_set,
    "group": groups.explain_worker_set,
    "queue": things.explain_queue,
    "model": serving.explain_declared,
    "pipeline": serving.explain_declared,
    "experiment": serving.explain_declared,
    "server": serving.explain_server,
}


async def why(
    indexed: IndexedLog, thing: Thing, at: Moment | None = None, listener: Listener | None = None
) -> Why:
    """A thing without a UID means the last object that had its name by then.

    Only with a `listener` can it warn that the log's observer has died.
    """
    until = await indexed.position_of(at)
    uids = await indexed.uids_of(thing, until)
    asked = thing
    if uids and not thing.uid:
        thing = replace(thing, uid=await _last_to_exist(indexed, thing, uids, until))
    positions = await indexed.life_of(thing, until)
    said = sorted(set(await indexed.life_of(thing, until, published=True)).difference(positions))
    published = [step for step in await indexed.steps_at(said[-LAST_STEPS:]) if not step.ignored]
    case = await Case.open(indexed, thing, until)
    if case.steps or thing.kind == "queue":
        await _EXPLAINERS.get(thing.kind, things.explain_other)(case)
    elif published:
        case.conclude("published", f"the log knows {thing} only from what other services published")
    else:
        raise await _not_yet(indexed, asked, until)
    await case.trace(*published[-_MOST_PUBLISHED:])
    if len(published) > _MOST_PUBLISHED:
        case.find(f"more was published about it. See `wakeline history {command_line_name(thing)}`")
    for each in cut_down(await case.state()):
        if each.uid == thing.uid:
            case.find(f"the log holds only part of it, because {each.problem}. So {each.effect}")
    if earlier := uids[: uids.index(thing.uid)] if thing.uid in uids else []:
        case.find(
            f"{counted(len(earlier), 'earlier ' + thing.kind)} had this name. "
            f"`wakeline why {thing.kind}/{earlier[-1]}` explains the one before this",
            replace(thing, uid=earlier[-1]),
        )
    return await case.finish(await blind_spots(indexed, at, listener))


async def _last_to_exist(indexed: IndexedLog, thing: Thing, uids: list[str], until: int) -> str:
    """A late notice, or an event that fencing ignored, may name a UID that is long gone."""
    for uid in reversed(uids[-LAST_STEPS:]) if len(uids) > 1 else ():
        positions = await indexed.positions_by_uid(replace(thing, uid=uid), until)
        steps = await indexed.steps_at(positions[:FIRST_STEPS] + positions[-1:])
        if any(not step.ignored and not isinstance(step.event, _HEARSAY) for step in steps):
            return uid
    return uids[-1]


async def _not_yet(indexed: IndexedLog, thing: Thing, until: int) -> InputError:
    life = await indexed.life_of(thing, indexed.last, published=True)
    later = [each for each in life if each > until]
    if not later:
        return InputError(f"No event that counts mentions {thing}.")
    position, time_ms = await indexed.locate(later[0])
    return InputError(
        f"The log does not know {thing} yet at that moment. "
        f"It first appears at {position} ({format_time(time_ms)})."
    )
