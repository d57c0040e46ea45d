"""Why the log may not show how things really stood at a moment: its observer was not looking."""

from wakeline.events.base import ERA, OBSERVERS
from wakeline.events.position import Position, position_at, sequence_of
from wakeline.events.terms import Term
from wakeline.events.types.lifecycle import SourceLost, SyncCompleted, TermClaimed, TermReleased
from wakeline.events.words import listed, sentence
from wakeline.projections.fold import Step
from wakeline.projections.state import State
from wakeline.services.common.query.indexed import IndexedLog
from wakeline.services.common.query.liveness import Listener
from wakeline.services.common.query.status import hanging_syncs
from wakeline.services.common.query.timeline import lifecycle_steps
from wakeline.services.common.runtime.moments import Moment, format_time

_RECORDS_AT_ONCE = 16
_MOST_RECORDS = 512
_NOTABLE_SILENCE_MS = 60_000
_STALE = "so this may be out of date"
_COPY = "this is a saved copy of the log, which ends at {}"


async def blind_spots(
    indexed: IndexedLog, at: Moment | None, listener: Listener | None = None, *, fold: bool = True
) -> list[str]:
    """In sentences. A death that nobody has followed up shows only to a `listener`.

    Without the cost of a `fold`, it knows only of observers that stopped or died.
    """
    position = await indexed.position_of(at)
    if fold and position:
        state = await indexed.state_at(Moment(position=position))
    else:
        state = await _terms_alone(indexed, position)
    found = []
    for name, term in _observers(state).items():
        if blind := await _blindness(indexed, state, name, term, at, listener):
            found.append(blind)
        if unread := state.writers.unread.get(name):
            found.append(
                f"the {name} cannot read {listed(list(unread), 8)}, so a cause may be missing"
            )
    return list(map(sentence, found))


async def blind_at_end(state: State, listener: Listener) -> list[str]:
    """The same for the newest state, as far as it can be told with no index."""
    found = []
    for name, term in _observers(state).items():
        if trouble := _out_of_touch(state, name, term):
            found.append(trouble)
        elif term.released:
            found.append(f"the {name} had stopped, {_STALE}")
        elif await listener.is_copy():
            found.append(_COPY.format(format_time(state.time_ms)))
        elif not await listener.heard_of({term.id}):
            found.append(f"the {name} seems to be down: it sends no heartbeats, {_STALE}")
    return list(map(sentence, found))


def _observers(state: State) -> dict[str, Term]:
    """One that has stopped matters only if no other runs."""
    terms = {n: t for n, t in sorted(state.writers.terms.current.items()) if n in OBSERVERS}
    return {name: term for name, term in terms.items() if not term.released} or terms


def _out_of_touch(state: State, name: str, term: Term) -> str:
    if term.cut_off:
        return f"the {name} was cut off from Kubernetes ({term.cut_off.rstrip('.')}), {_STALE}"
    if not term.released and state.writers.open_syncs(name) and not state.writers.sees(name):
        return f"the {name} was not in sync{hanging_syncs(state, name)}, {_STALE}"
    return ""


async def _terms_alone(indexed: IndexedLog, position: Position) -> State:
    state = State()
    state.position, (_, state.time_ms) = position, await indexed.locate(position)
    terms = state.writers.terms.current
    for step in await lifecycle_steps(indexed, until=position):
        if step.writer == ERA:
            terms.clear()
        elif isinstance(step.event, TermClaimed | TermReleased):
            released = isinstance(step.event, TermReleased)
            terms[step.writer] = Term(step.term, step.position, step.time_ms, released=released)
    return state


async def _blindness(
    indexed: IndexedLog,
    state: State,
    name: str,
    term: Term,
    at: Moment | None,
    listener: Listener | None,
) -> str:
    later = [s for s in await lifecycle_steps(indexed, state.position + 1) if s.writer == name]
    synced = (s for s in later if isinstance(s.event, SyncCompleted) and s.event.kind == "pods")
    back = next((f". It had caught up by {format_time(s.time_ms)}" for s in synced), "")
    if trouble := _out_of_touch(state, name, term):
        return trouble + back
    last = await _nearest(indexed, name, state.position, -1)
    if term.released:
        since = f" at {format_time(last.time_ms)}" if last else ""
        return f"the {name} had stopped{since}, {_STALE}{back}"
    by_position = at is not None and at.position is not None
    if by_position and last and sequence_of(last.position) == sequence_of(state.position):
        # It was alive as it wrote this very record.
        return ""
    silence = (
        f"logged nothing after {format_time(last.time_ms)}" if last else "had long been silent"
    )
    following = await _nearest(indexed, name, state.position, 1)
    if following and isinstance(following.event, TermClaimed | SourceLost):
        lost = isinstance(following.event, SourceLost)
        end = f"until it {'found itself cut off' if lost else 'started again'}"
        end += f" at {format_time(following.time_ms)}"
        return f"this moment may lie in an outage: the {name} {silence}, {end}"
    if following or later or listener is None:
        return ""
    if await listener.is_copy():
        extent = await indexed.extent()
        lags = last is None or extent.last_ms - last.time_ms > _NOTABLE_SILENCE_MS
        if lags:
            return f"{_COPY.format(extent.last_time)}. The {name} {silence}"
        at_end = await indexed.position_of(at) == indexed.last
        return _COPY.format(extent.last_time) if at_end else ""
    if await listener.heard_of({term.id}):
        return ""
    return f"the {name} seems to be down: it sends no heartbeats, and {silence}, {_STALE}"


async def _nearest(indexed: IndexedLog, writer: str, start: Position, way: int) -> Step | None:
    """The first event of the writer's next record in that era, or of its last up to `start`."""
    first = sequence_of(start) + (way > 0)
    for offset in range(0, _MOST_RECORDS, _RECORDS_AT_ONCE):
        sequences = (first + way * (offset + n) for n in range(_RECORDS_AT_ONCE))
        steps = await indexed.steps_at(position_at(each) for each in sequences if each > 0)
        for step in steps[::way]:
            if step.writer in (writer, ERA) and not step.ignored:
                return step if step.writer == writer else None
    return None
