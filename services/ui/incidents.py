"""Incidents as the page shows them, each with the moment at which its links are worth opening."""

from collections.abc import Container

from msgspec.structs import asdict

from wakeline.events.base import Thing
from wakeline.services.common.query.incidents.listing import incidents
from wakeline.services.common.query.incidents.telling import Incident
from wakeline.services.common.query.indexed import IndexedLog
from wakeline.services.common.query.names import same_name
from wakeline.services.common.runtime.moments import Moment, format_time

_WORST = 5
_MOST = 200
_AFFECTED = 4
_LOGGED_WITHIN_MS = 5000


async def worst_incidents(
    indexed: IndexedLog, at: Moment | None, heard: Container[str], *, many: bool
) -> dict[str, object]:
    found = await incidents(indexed, until=at, limit=_MOST if many else _WORST, heard_terms=heard)
    shown = [await _shown(indexed, each, _AFFECTED) for each in found.incidents]
    return {"incidents": shown, "more_incidents": found.more, "unseen": found.notices}


async def incident_lane(
    indexed: IndexedLog, since_ms: int | None, until_ms: int | None, heard: Container[str]
) -> dict[str, object]:
    """Each is told to its end, even if that lies beyond the zoom."""
    since = Moment(time_ms=since_ms) if since_ms else None
    found = await incidents(indexed, since, limit=0 if until_ms else _MOST, heard_terms=heard)
    inside = [each for each in found.incidents if not until_ms or each.since_ms <= until_ms]
    return {
        "incidents": [await _shown(indexed, each, 0) for each in inside[:_MOST]],
        "more_incidents": found.more + len(inside[_MOST:]),
    }


async def incidents_of(
    indexed: IndexedLog, thing: Thing, at: Moment | None, heard: Container[str]
) -> dict[str, object]:
    """The page to which an incident leads lists all that it affected."""
    found = await incidents(indexed, until=at, limit=0, heard_terms=heard)
    own = [e for e in found.incidents if any(same_name(thing, t) for t in (e.cause, *e.affected))]
    shown = [
        await _shown(indexed, each, None if same_name(thing, each.cause) else _AFFECTED)
        for each in own[:_WORST]
    ]
    return {"incidents": shown, "more_incidents": len(own[_WORST:])}


async def _shown(indexed: IndexedLog, incident: Incident, most: int | None) -> dict[str, object]:
    """An outage that is over is best seen just after its end, with the recovery."""
    at = incident.ask_at
    if incident.ask is None and incident.until_ms is not None:
        last_ms = (await indexed.extent()).last_ms
        at = format_time(min(incident.until_ms + _LOGGED_WITHIN_MS, last_ms))
    others = [each for each in incident.affected if not same_name(each, incident.cause)]
    shown = others[:most]
    return asdict(incident) | {"affected": shown, "more": len(others) - len(shown), "at": at}
