"""The events about one name, across re-creations, with the writers' restarts meanwhile."""

from msgspec import Struct

from wakeline.events.base import Thing
from wakeline.events.position import START, parse_position, position_at
from wakeline.events.stamp import Admitted
from wakeline.events.types.cluster import PodRemoved
from wakeline.events.types.workers import DeleteExpected
from wakeline.projections.fold import Step
from wakeline.projections.history import things_of
from wakeline.projections.traces.workloads import WORKLOAD_KINDS
from wakeline.projections.writers import NEW_TERM
from wakeline.services.common.query.indexed import IndexedLog
from wakeline.services.common.query.names import same_name
from wakeline.services.common.query.owned_pods import pod_failures
from wakeline.services.common.query.steps import StepView, remarks_on, view_step
from wakeline.services.common.query.timeline import Mark, marks
from wakeline.services.common.query.watched_changes import with_changes
from wakeline.services.common.runtime.moments import Moment

DEFAULT_LIMIT = 100
# A restart this close to a thing's first or last event may well be its cause or its effect.
_AROUND_MS = 60_000
_MOST_BEFORE = 6
_MOST_OF_PODS = 20


class Life(Struct, frozen=True):
    """One object that had the name, with the first and the last of its events that are listed."""

    uid: str
    first: str
    last: str


class History(Struct, frozen=True):
    """`earlier` counts the events that the limit left out. `writers` has what went on around."""

    thing: Thing
    lives: list[Life]
    events: list[StepView]
    writers: list[Mark]
    earlier: int


def uid_in(step: Step, thing: Thing) -> str:
    """The UID that an event gives to the thing of this name, if it gives one."""
    for each in things_of(step):
        if each.uid and same_name(each, thing):
            return each.uid
    return ""


async def history(
    indexed: IndexedLog,
    thing: Thing,
    *,
    since: Moment | None = None,
    until: Moment | None = None,
    limit: int | None = DEFAULT_LIMIT,
    ignored: bool = False,
) -> History:
    """The newest `limit` events. A thing with a UID is told apart from its namesakes."""
    end = await indexed.position_of(until)
    start = await first_position(indexed, since)
    life = await indexed.life_of(thing, end, published=True)
    positions = [each for each in life if each >= start]
    shown = positions[-limit:] if limit else positions
    steps = [step for step in await indexed.steps_at(shown) if ignored or not step.ignored]
    views = await with_changes(indexed, steps, [view_step(step, thing) for step in steps])
    spans: dict[str, list[str]] = {}
    for step, view in zip(steps, views, strict=True):
        if not step.ignored and (uid := uid_in(step, thing)):
            spans.setdefault(uid, []).append(view.position)
    views += await _of_its_pods(indexed, thing, steps, start, end)
    if thing.kind in WORKLOAD_KINDS:
        first = start if len(shown) == len(positions) else shown[0]
        failures = {step.position: step for step in await pod_failures(indexed, thing, life, end)}
        views += [view_step(step, thing) for at, step in failures.items() if at >= first]
    views.sort(key=lambda view: parse_position(view.position))
    return History(
        thing=thing,
        lives=[Life(uid, span[0], span[-1]) for uid, span in spans.items()],
        events=views,
        writers=_around(await marks(indexed, START, end), steps) if steps else [],
        earlier=len(positions) - len(shown),
    )


async def _of_its_pods(
    indexed: IndexedLog, thing: Thing, steps: list[Step], start: int, end: int
) -> list[StepView]:
    """Related pod events: the holds that these events ended, and the deletions they ordered."""
    wanted: dict[int, Thing] = {}
    for step in reversed(steps) if thing.kind != "pod" else ():
        if len(wanted) >= _MOST_OF_PODS:
            break
        for remark in remarks_on(step, thing)[:_MOST_OF_PODS]:
            if isinstance(remark, Admitted):
                wanted[parse_position(remark.held_since)] = remark.thing
        if isinstance(step.event, DeleteExpected) and not step.ignored:
            pod = step.event.pod()
            wanted |= dict.fromkeys((await indexed.positions_by_uid(pod, end))[-1:], pod)
    new = wanted.keys() - {step.position for step in steps}
    return [
        view_step(step, wanted[step.position])
        for step in await indexed.steps_at(each for each in new if each >= start)
        if not step.ignored and (step.remarks or isinstance(step.event, PodRemoved))
    ]


async def first_position(indexed: IndexedLog, since: Moment | None) -> int:
    """Where a range begins. A time before the log's start means all of it."""
    if since is None:
        return START
    if since.position is not None:
        await indexed.position_of(since)
        return since.position
    if (since.time_ms or 0) <= (await indexed.extent()).first_ms:
        return position_at(indexed.bounds.first)
    return await indexed.position_of(Moment(time_ms=(since.time_ms or 0) - 1)) + 1


def _around(all_marks: list[Mark], steps: list[Step]) -> list[Mark]:
    """A writer's first start and first sync are routine, unless they fall among the events."""
    first, last = steps[0], steps[-1]
    ended = last.event is not None and last.event.wire_name().endswith("removed")
    troubled: set[str] = set()
    found = []
    for mark in all_marks:
        position = parse_position(mark.position)
        if mark.kind == "start":
            troubled.discard(mark.writer)
        elif mark.kind != "sync_completed" and not mark.message.endswith(NEW_TERM):
            troubled.add(mark.writer)
        elif mark.kind == "sync_started":
            continue
        near = mark.time_ms >= first.time_ms - _AROUND_MS
        near &= not ended or mark.time_ms <= last.time_ms + _AROUND_MS
        if first.position <= position <= last.position or (near and mark.writer in troubled):
            found.append(mark)
    before = sum(parse_position(mark.position) < first.position for mark in found)
    return found[max(before - _MOST_BEFORE, 0) :]
