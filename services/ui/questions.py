"""What the page can ask. These answers serve the page alone: scripts use the commands' JSON."""

from bisect import bisect
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from wakeline.events.base import Thing
from wakeline.events.errors import InputError
from wakeline.events.position import LAST_INDEX, position_at, sequence_of
from wakeline.projections.history import queue_thing
from wakeline.projections.history_samples import reasons_of
from wakeline.projections.state import State
from wakeline.projections.traces.recoveries import WRITER
from wakeline.services.common.query import finding
from wakeline.services.common.query.history import History, history
from wakeline.services.common.query.indexed import IndexedLog
from wakeline.services.common.query.names import command_line_name
from wakeline.services.common.query.objects import object_in
from wakeline.services.common.query.steps import StepView, view_step
from wakeline.services.common.query.timeline import marks, published_marks, series
from wakeline.services.common.query.traces import TRACED_KINDS, find_traced, trace_of
from wakeline.services.common.query.why.explain import why
from wakeline.services.common.runtime.moments import Moment, moment_from
from wakeline.services.ui.overview import overview_of

Query = dict[str, str]
Answer = dict[str, object]

_MOST_MARKS = 5000
_MOST_PODS = 500
_MOST_EVENTS = 200
_LATER_EVENTS = 50
_RECENT_EVENTS = 8
_SEARCH_RESULTS = 12


async def timeline(indexed: IndexedLog, query: Query) -> Answer:
    """A page that gives the `version` it has is told only that, while it still holds."""
    version = f"{indexed.bounds.log_id}:{indexed.bounds.first}:{indexed.last}:{indexed.damage}"
    if query.get("version") == version:
        return {"version": version}
    since_ms, until_ms = _time_ms(query, "from"), _time_ms(query, "to")
    shown = [each for each in await marks(indexed) if until_ms is None or each.time_ms <= until_ms]
    extent = await indexed.extent()
    span_ms = max(since_ms or 0, extent.first_ms), min(until_ms or extent.last_ms, extent.last_ms)
    return {
        "version": version,
        "extent": extent,
        "published": await published_marks(indexed, *span_ms),
        "marks": shown[-_MOST_MARKS:],
        "points": await series(indexed, since_ms=since_ms or 0, until_ms=until_ms),
    }


async def overview(indexed: IndexedLog, query: Query) -> Answer:
    at = _moment(query)
    recent = await _recent(indexed, await indexed.position_of(at))
    shown = overview_of(await state_for(indexed, at), query.get("resource", ""))
    return {"moment": await _located(indexed, at), "recent": recent, **shown}


async def waiting(indexed: IndexedLog, query: Query) -> Answer:
    at = _moment(query)
    state = await state_for(indexed, at)
    found = []
    for pod, code, message in reasons_of(state):
        if code == query.get("waiting"):
            found.append((pod.fact.created_ms, pod.fact.name, pod.fact.uid, message))
    found.sort()
    pods = [
        {"thing": state.cluster.pods[uid].fact.thing(), "message": message}
        for _, _, uid, message in found[:_MOST_PODS]
    ]
    return {"moment": await _located(indexed, at), "pods": pods, "count": len(found)}


async def search(indexed: IndexedLog, query: Query) -> Answer:
    return {"things": await finding.search(indexed, query.get("q", ""), _SEARCH_RESULTS)}


async def thing(indexed: IndexedLog, query: Query) -> Answer:
    """A part that has no answer at this moment says why, and the others still show."""
    at = _moment(query)
    answer: Answer = {"moment": await _located(indexed, at)}
    named = await _find(indexed, query)
    found = replace(named, uid=query.get("uid") or named.uid)
    answer |= {"thing": found, "command_line_name": command_line_name(found)}
    if found.kind in TRACED_KINDS:
        answer["trace"] = await _or_refusal(trace_of(indexed, found, at))
    if found.kind != WRITER:
        answer["why"] = await _or_refusal(why(indexed, found, at))
        answer["history"] = await _history_around(indexed, replace(found, uid=""), at)
        state = await indexed.state_at(at)
        answer["fields"] = object_in(state, found)
        if found.kind == "node" and (usage := state.cluster.usage.get(found.name)):
            answer["pods"] = [pod.fact.thing() for pod in usage.pods.values()][:_MOST_PODS]
    return answer


QUESTIONS: dict[str, Callable[[IndexedLog, Query], Awaitable[Answer]]] = {
    ask.__name__: ask for ask in (timeline, overview, waiting, search, thing)
}


def _moment(query: Query) -> Moment | None:
    return moment_from(query.get("at") or None)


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


async def _located(indexed: IndexedLog, at: Moment | None) -> Answer:
    position, time_ms = await indexed.locate(await indexed.position_of(at))
    return {"position": position, "time_ms": (at and at.time_ms) or time_ms}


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


async def _find(indexed: IndexedLog, query: Query) -> Thing:
    text = query.get("thing", "")
    kind, _, path = text.partition("/")
    # A queue that no file declares is in use without any event naming it.
    if kind == "queue" and indexed.latest_sample and path in indexed.latest_sample.queues:
        return queue_thing(path)
    return await find_traced(indexed, text, query.get("n") or None)


async def _or_refusal(asking: Awaitable[object]) -> object:
    try:
        return await asking
    except InputError as fault:
        return {"error": str(fault)}
