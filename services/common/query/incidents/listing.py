"""The incidents of a period, from the index, and those that a bare state shows."""

from collections.abc import Container

import msgspec
from msgspec.structs import replace

from wakeline.events.base import Thing
from wakeline.events.errors import InputError
from wakeline.events.position import Position, format_position, parse_position, sequence_of
from wakeline.projections.history_store import unpack
from wakeline.projections.state import State
from wakeline.projections.troubles.detector import Detector
from wakeline.projections.troubles.memory import Memory
from wakeline.projections.troubles.objects import outage
from wakeline.projections.troubles.trouble import Kind, Trouble
from wakeline.services.common.query.incidents.grouping import Span, grouped
from wakeline.services.common.query.incidents.telling import Beside, Incident, Incidents, tell
from wakeline.services.common.query.indexed import IndexedLog
from wakeline.services.common.query.liveness import Listener
from wakeline.services.common.query.managed_index import healing
from wakeline.services.common.query.status import unread_notice
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.common.runtime.moments import Moment, format_time

DEFAULT_LIMIT = 100
# A deploy or a change of settings this long before an incident may be its cause.
_PUBLISHED_BEFORE_MS = 1_800_000
_PUBLISHED_AFTER_MS = 300_000
_MOST_PUBLISHED = 5
_RECENT_MS = 3_600_000
# A vast incident is told from its first and its last troubles.
_MOST_READ, _FEWEST_READ = 5_000, 200
_SPANS = (
    "SELECT rowid, key, kind, namespace, pod_uid, since_ms, until_ms, patience_ms FROM troubles "
    "WHERE known <= ?1 AND coalesce(outdated > ?1, TRUE) AND since_ms <= ?2 ORDER BY since_ms, id"
)
# An observer takes a moment to list what explains failures.
_LISTING_MS = 60_000
UNCOVERED = (
    "This log holds no failure events{}, so crashes, failed pulls, failed Jobs and stuck "
    "rollouts go unseen{}. The first release of Wakeline logs none."
)


@healing
async def incidents(
    indexed: IndexedLog,
    since: Moment | None = None,
    until: Moment | None = None,
    namespace: str | None = None,
    limit: int = DEFAULT_LIMIT,
    heard_terms: Container[str] | None = None,
) -> Incidents:
    """Those that went on at some time in the period, as the log knew them at its end.

    A quiet cluster logs nothing. So if any writer is heard, the log is taken to hold up to now.
    """
    extent, speakers = await indexed.extent(), indexed.speakers
    now_ms, silent = extent.last_ms, []
    if heard_terms and any(each.term in heard_terms for each in speakers.values()):
        now_ms = max(now_ms, Clock().now_ms())
        for name, each in speakers.items():
            if each.term not in heard_terms and until is None:
                lost = outage(name, "sends no heartbeats")
                lost.since_ms, lost.position = each.spoke_ms, parse_position(extent.last)
                silent.append(lost)
    if since and until and await indexed.time_of(since) > await indexed.time_of(until):
        raise InputError(f"The period ends at {until}, before it begins at {since}.")
    at = await indexed.position_of(until)
    if until and until.time_ms is not None:
        now_ms = min(now_ms, until.time_ms)
    elif until and (record := await indexed.record(sequence_of(at))):
        now_ms = record.reached_ms
    spans: list[Span] = await indexed.store.rows(_SPANS, at, now_ms)
    if silent:
        spans += [(-1 - number, *each.span()) for number, each in enumerate(silent)]
        spans.sort(key=lambda span: span[5])
    since_ms = await indexed.time_of(since) if since else 0
    groups = [
        group
        for group in grouped(spans, now_ms)
        if (group.ongoing or group.until_ms >= since_ms)
        and (namespace is None or group.narrow(namespace))
    ]
    told, unread = [], _MOST_READ
    for group in groups[: limit or None]:
        numbers, half = [span[0] for span in group.members], max(unread, _FEWEST_READ) // 2
        del numbers[half:-half]
        unread -= len(numbers)
        troubles = await _troubles_at(indexed, numbers, silent)
        incident = tell(group, troubles, now_ms, parse_position(extent.first))
        if incident.ask and not await indexed.uids_of(incident.ask, at):
            incident = _ask_its_pod(incident, troubles)
        if until and incident.ask and not incident.ask_at:
            moment = (
                format_time(now_ms) if until.position is None else (await indexed.locate(at))[0]
            )
            incident = replace(incident, ask_at=moment)
        told.append(replace(incident, published=await _beside(indexed, incident, at)))
    notices = _gaps_in(indexed, max(since_ms, extent.first_ms)) if indexed.last else []
    return Incidents(told, len(groups) - len(told), notices)


def _ask_its_pod(incident: Incident, troubles: list[Trouble]) -> Incident:
    """`why` knows nothing of a workload whose kind the observer may not read."""
    pods = [each for each in troubles if each.workload == incident.ask and each.thing.kind == "pod"]
    if not pods:
        return incident
    last = max(pods, key=lambda each: (each.until_ms is None, each.shown))
    return replace(incident, ask=last.thing, ask_at=incident.ask_at and format_position(last.shown))


def _gaps_in(indexed: IndexedLog, since_ms: int) -> list[str]:
    speakers, covered_ms = indexed.speakers.items(), indexed.covered_ms
    found = [unread_notice(name, list(each.unread)) for name, each in speakers if each.unread]
    if not covered_ms:
        found.append(UNCOVERED.format("", ""))
    elif covered_ms - since_ms > _LISTING_MS:
        found.append(UNCOVERED.format(f" before {format_time(covered_ms)}", " until then"))
    return found


async def listen(indexed: IndexedLog, listener: Listener) -> set[str]:
    """The terms of the log's writers that are heard."""
    return await listener.heard_of({each.term for each in indexed.speakers.values()})


def wrong_now(state: State, now_ms: int = 0) -> list[Incident]:
    """With no history it knows no evictions or outages, and often not since when."""
    now_ms = max(now_ms, state.time_ms)
    troubles = Detector(state, Memory()).survey(now_ms)
    for each in troubles:
        if not each.since_ms and each.kind in (Kind.QUOTA, Kind.ROLLOUT_STUCK, Kind.CANNOT_START):
            each.patience_ms = 0
        each.since_ms = min(each.since_ms or state.time_ms, now_ms)
        each.until_ms = None if each.until_ms is None else each.since_ms
        each.position = each.shown = state.position
    troubles.sort(key=lambda each: (each.since_ms, each.id))
    groups = grouped(((number, *each.span()) for number, each in enumerate(troubles)), now_ms)
    return [
        tell(group, [troubles[span[0]] for span in group.members], now_ms)
        for group in groups
        if group.until_ms >= now_ms - _RECENT_MS
    ]


async def _troubles_at(
    indexed: IndexedLog, numbers: list[int], silent: list[Trouble]
) -> list[Trouble]:
    sql = "SELECT data FROM json_each(?) JOIN troubles ON troubles.rowid = value"
    rows = await indexed.store.rows(sql, msgspec.json.encode(numbers).decode())
    troubles = [unpack(data, Trouble) for (data,) in rows]
    troubles += [silent[-1 - number] for number in numbers if number < 0]
    return sorted(troubles, key=lambda each: each.since_ms)


async def _beside(indexed: IndexedLog, incident: Incident, at: Position) -> list[Beside]:
    """The few that are nearest to its start."""
    things = {
        (each.name, each.kind, each.namespace) for each in (incident.cause, *incident.affected)
    }
    end_ms = 1 << 62 if incident.until_ms is None else incident.until_ms + _PUBLISHED_AFTER_MS
    rows = await indexed.store.rows(
        "SELECT position, time_ms, writer, message, kind, namespace, name "
        "FROM json_each(?) CROSS JOIN published ON name = json_extract(value, '$[0]') "
        "AND kind = json_extract(value, '$[1]') AND namespace = json_extract(value, '$[2]') "
        "WHERE counts AND time_ms BETWEEN ? AND ? AND +position <= ? "
        "ORDER BY abs(time_ms - ?), position LIMIT ?",
        *(msgspec.json.encode(things).decode(), incident.since_ms - _PUBLISHED_BEFORE_MS),
        *(end_ms, at, incident.since_ms, _MOST_PUBLISHED),
    )
    return [
        Beside(format_position(position), format_time(time_ms), writer, message, Thing(*named))
        for position, time_ms, writer, message, *named in sorted(rows)
    ]
