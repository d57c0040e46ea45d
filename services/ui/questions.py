"""What the page can ask. These answers serve the page alone: scripts use the commands' JSON."""

from bisect import bisect
from collections.abc import Awaitable, Callable
from typing import cast

from msgspec.structs import replace

from wakeline.events.base import AGENT, RECORDER, Thing, role_of
from wakeline.events.errors import InputError
from wakeline.events.position import LAST_INDEX, parse_position, position_at, sequence_of
from wakeline.events.types.cluster import PodRemoved
from wakeline.projections.history import queue_thing
from wakeline.projections.state import State
from wakeline.projections.traces.recoveries import WRITER
from wakeline.services.common.query import finding
from wakeline.services.common.query.history import History, history
from wakeline.services.common.query.indexed import IndexedLog
from wakeline.services.common.query.names import command_line_name
from wakeline.services.common.query.queue_report import queue_rows
from wakeline.services.common.query.status import is_recording, view_writers
from wakeline.services.common.query.steps import StepView, view_step
from wakeline.services.common.query.timeline import marks, published_marks, series
from wakeline.services.common.query.traces import TRACED_KINDS, find_traced, trace_of
from wakeline.services.common.query.why.explain import why
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.common.runtime.moments import Moment, moment_from
from wakeline.services.ui.incidents import incident_lane, incidents_of, worst_incidents
from wakeline.services.ui.line import line_card, line_view
from wakeline.services.ui.overview import overview_of, waiting_pods
from wakeline.services.ui.relations import relations_of
from wakeline.services.ui.usage import usage_view

Query = dict[str, str]
Answer = dict[str, object]
# The terms whose holders are alive now.
Heard = list[str]

_MOST_MARKS = 5000
# A wait becomes an incident by time alone, so a live log's answers also go stale by it.
_FRESH_MS = 10_000
_MOST_PODS = 500
_MOST_EVENTS = 200
_LATER_EVENTS = 50
_RECENT_EVENTS = 8
_SEARCH_RESULTS = 30


async def timeline(indexed: IndexedLog, query: Query, heard: Heard) -> Answer:
    """A page that gives the `version` it has is told only that, while it still holds."""
    version = f"{indexed.bounds.log_id}:{indexed.bounds.first}:{indexed.last}:{indexed.damage}"
    if heard:
        version += f":{len(heard)}:{Clock().now_ms() // _FRESH_MS}"
    if query.get("version") == version:
        return {"version": version}
    since_ms, until_ms = _time_ms(query, "from"), _time_ms(query, "to")
    every = await marks(indexed)
    # Some lie beyond the zoom, so that the key for the next mark can leave it.
    end = sum(until_ms is None or each.time_ms <= until_ms for each in every) + _LATER_EVENTS
    extent = await indexed.extent()
    span_ms = max(since_ms or 0, extent.first_ms), min(until_ms or extent.last_ms, extent.last_ms)
    return {
        "version": version,
        "extent": extent,
        "published": await published_marks(indexed, *span_ms),
        "marks": every[:end][-_MOST_MARKS:],
        "points": await series(indexed, since_ms=since_ms or 0, until_ms=until_ms),
        **await incident_lane(indexed, since_ms, until_ms, heard),
    }


async def overview(indexed: IndexedLog, query: Query, heard: Heard) -> Answer:
    at = await _moment(indexed, query)
    recent = await _recent(indexed, await indexed.position_of(at))
    state = await state_for(indexed, at)
    shown = overview_of(state, query.get("resource", ""))
    shown |= await worst_incidents(indexed, at, heard, many=bool(query.get("incidents")))
    shown["line"] = line_card(state, _now_ms(state, at, heard))
    return {"moment": await _located(indexed, at, state), "recent": recent, **shown}


async def line(indexed: IndexedLog, query: Query, heard: Heard) -> Answer:
    at = await _moment(indexed, query)
    state = await state_for(indexed, at)
    shown = line_view(state, _now_ms(state, at, heard))
    return {"moment": await _located(indexed, at, state), "line": shown}


async def waiting(indexed: IndexedLog, query: Query, heard: Heard) -> Answer:
    at = await _moment(indexed, query)
    state = await state_for(indexed, at)
    shown = waiting_pods(state, query.get("waiting", ""), query.get("message", ""), _MOST_PODS)
    return {"moment": await _located(indexed, at, state), **shown}


async def usage(indexed: IndexedLog, query: Query, heard: Heard) -> Answer:
    at = await _moment(indexed, query)
    moment = await _located(indexed, at, await state_for(indexed, at))
    now_ms = Clock().now_ms() if heard and not at else cast(int, moment["time_ms"])
    by, period = query.get("usage", ""), query.get("period", "all")
    return {"moment": moment, **await usage_view(indexed, by, period, at, now_ms, heard)}


async def search(indexed: IndexedLog, query: Query, heard: Heard) -> Answer:
    things = await finding.search(indexed, query.get("q", ""), _SEARCH_RESULTS + 1)
    return {"things": things[:_SEARCH_RESULTS], "more": len(things) > _SEARCH_RESULTS}


async def thing(indexed: IndexedLog, query: Query, heard: Heard) -> Answer:
    """A part that has no answer at this moment says why, and the others still show."""
    at = await _moment(indexed, query)
    state = await indexed.state_at(at)
    answer: Answer = {"moment": await _located(indexed, at, state)}
    named = await _find(indexed, query, state)
    found = replace(named, uid=query.get("uid") or named.uid)
    answer |= {"thing": found, "command_line_name": command_line_name(found)}
    answer |= await incidents_of(indexed, found, at, heard)
    if found.kind in TRACED_KINDS:
        answer["trace"] = await _or_refusal(trace_of(indexed, found, at))
    if found.kind == WRITER:
        return answer | await _marks_around(indexed, found.name, at)
    answer["why"] = await _or_refusal(why(indexed, found, at))
    answer["history"] = await _history_around(indexed, replace(found, uid=""), at)
    answer |= relations_of(state, found)
    if found.kind == "pod" and not answer["fields"]:
        answer["related"] = await _last_related(indexed, found, at)
    return answer


QUESTIONS: dict[str, Callable[[IndexedLog, Query, Heard], Awaitable[Answer]]] = {
    ask.__name__: ask for ask in (timeline, overview, line, waiting, search, thing, usage)
}


async def _moment(indexed: IndexedLog, query: Query) -> Moment | None:
    """A writer's clock can be ahead of this one, so a time inside the log is never the future."""
    at = moment_from(query.get("at") or None)
    if at and (at.time_ms or 0) > max(Clock().now_ms(), (extent := await indexed.extent()).last_ms):
        raise InputError(f"{at} is in the future. The log's last record is of {extent.last_time}.")
    return at


def _now_ms(state: State, at: Moment | None, heard: Heard) -> int:
    if at:
        return at.time_ms or state.time_ms
    return max(state.time_ms, Clock().now_ms() if heard else 0)


def _time_ms(query: Query, key: str) -> int | None:
    moment = moment_from(query.get(key) or None)
    if moment and moment.time_ms is None:
        raise InputError(f"The timeline's `{key}` must be a time, such as 2026-03-01T14:05:00Z.")
    return moment.time_ms if moment else None


async def state_for(indexed: IndexedLog, at: Moment | None) -> State:
    """Read it before the next refresh, which changes the newest one."""
    if indexed.last and await indexed.position_of(at) == indexed.last:
        return await indexed.live_state()
    return await indexed.state_at(at)


async def _located(indexed: IndexedLog, at: Moment | None, state: State) -> Answer:
    position, time_ms = await indexed.locate(await indexed.position_of(at))
    # Agents come and go with their pods, and one that has left never takes its term again.
    stopped = [w.name for w in view_writers(state) if w.released and role_of(w.name) != AGENT]
    if not is_recording(state):
        stopped = [name for name in stopped if name != RECORDER]
    return {"position": position, "time_ms": (at and at.time_ms) or time_ms, "stopped": stopped}


async def _last_related(indexed: IndexedLog, pod: Thing, at: Moment | None) -> object:
    """What a pod that has gone belonged to at its end."""
    life = await indexed.life_of(pod, await indexed.position_of(at))
    for step in reversed(await indexed.steps_at(life[-_LATER_EVENTS:])):
        if isinstance(step.event, PodRemoved) and not step.ignored:
            return relations_of(await indexed.state_before(step.position), pod)["related"]
    return []


async def _marks_around(indexed: IndexedLog, writer: str, at: Moment | None) -> Answer:
    own = [each for each in await marks(indexed) if each.writer == writer]
    until = bisect(own, await indexed.position_of(at), key=lambda m: parse_position(m.position))
    shown = own[: max(until + _LATER_EVENTS, _MOST_EVENTS)]
    return {"marks": shown[-_MOST_EVENTS:], "earlier": max(len(shown) - _MOST_EVENTS, 0)}


async def _recent(indexed: IndexedLog, until: int) -> list[StepView]:
    positions: list[int] = []
    for sequence in range(sequence_of(until), sequence_of(until) - _RECENT_EVENTS, -1):
        if record := await indexed.record(sequence):
            last = min(until, position_at(sequence, min(max(record.events - 1, 0), LAST_INDEX)))
            positions += range(last, position_at(sequence) - 1, -1)[:_RECENT_EVENTS]
    return [view_step(step) for step in await indexed.steps_at(positions[:_RECENT_EVENTS])]


async def _history_around(indexed: IndexedLog, named: Thing, at: Moment | None) -> History:
    """It runs on past the moment, so that what came next can be reached from here."""
    end = await indexed.position_of(at)
    positions = await indexed.life_of(named, indexed.last, published=True)
    shown = max(bisect(positions, end) + _LATER_EVENTS, _MOST_EVENTS)
    until = Moment(position=positions[shown - 1]) if shown < len(positions) else None
    return await history(indexed, named, until=until, limit=_MOST_EVENTS)


async def _find(indexed: IndexedLog, query: Query, state: State) -> Thing:
    text = query.get("thing", "")
    kind, _, path = text.partition("/")
    # A queue that no file declares is in use without any event naming it.
    if kind == "queue" and path in queue_rows(state):
        return queue_thing(path)
    return await find_traced(indexed, text, query.get("n") or None)


async def _or_refusal(asking: Awaitable[object]) -> object:
    try:
        return await asking
    except InputError as fault:
        return {"error": str(fault)}
