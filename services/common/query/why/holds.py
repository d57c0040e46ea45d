"""Why the causal gate holds a thing, and what would end the wait."""

from wakeline.events.base import Thing
from wakeline.events.gate import Hold, provider_of
from wakeline.events.position import format_position
from wakeline.events.stamp import Need
from wakeline.events.words import listed, writer_name
from wakeline.projections.state import State
from wakeline.services.common.query.status import hanging_syncs, is_recording
from wakeline.services.common.query.why.case import Case


async def explain_hold(case: Case, state: State, hold: Hold) -> str:
    """Returns what it waits for."""
    await case.cite_at(hold.since)
    names = []
    for need in hold.missing:
        known = await _last_seen_as(case, need)
        name = str(known) if known else _guess_name(state, hold, need)
        names.append(name)
        writer = "recorder" if is_recording(state) else provider_of(need)
        term = state.writers.terms.current.get(writer)
        who = writer_name(writer)
        if state.writers.in_sync(writer):
            case.find(f"the {who} is in sync and has no {name}, so this is an orphan")
            case.advise(
                "keep the scheduler and its server's agent running. They remove such a replica"
                if need.kind == "model"
                else f"delete {hold.thing}, unless {name} is going to come back"
            )
        elif term is None or term.released:
            case.find(f"the {who} would say whether {name} exists, and is not running")
            case.advise(f"start the {who}")
        else:
            case.find(f"the {who} would say whether {name} exists{hanging_syncs(state, writer)}")
            case.advise(f"wait for the {who} to finish its sync")
    if hold.kind == "allocation":
        case.find("a held pod keeps running, and its room and quota still count")
    return f"it has waited for {listed(names)} since {format_position(hold.since)}"


async def _last_seen_as(case: Case, need: Need) -> Thing | None:
    """The thing that once met the need. Its last events say where it went."""
    uids = [need.key]
    if need.kind == "node":
        uids = await case.indexed.uids_of(Thing("node", "", need.key), case.at)
    known = await case.indexed.named_by_uid(uids[-1], need.kind) if uids else None
    positions = await case.indexed.positions_by_uid(known, case.at) if known else []
    await case.cite_at(*positions[-1:])
    return known if positions else None


def _guess_name(state: State, hold: Hold, need: Need) -> str:
    pod = state.cluster.pods.get(hold.id)
    if pod and (owner := pod.fact.owner) and owner.uid == need.key:
        return f"{owner.kind} {pod.fact.namespace}/{owner.name} with the UID {owner.uid}"
    return str(need)
