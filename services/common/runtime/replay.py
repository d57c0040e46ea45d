"""Rebuilds the state at a moment from the log, without writing anything."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from wakeline.events.base import ERA
from wakeline.events.cloudevent import published_in
from wakeline.events.errors import InputError, LogReplaced, LogTrimmed
from wakeline.events.log.interface import Bounds, Entry, Log
from wakeline.events.position import LAST_INDEX, format_position, index_of, sequence_of, short_hash
from wakeline.events.published import APP_PREFIX
from wakeline.events.record import read_time_ms
from wakeline.projections.fold import Fold, starts_era
from wakeline.services.common.runtime.moments import Moment, format_time

# Called with the number of records read, and of those to read in all.
Progress = Callable[[int, int], None]


async def stored_entries(
    log: Log, bounds: Bounds, first: int | None = None, progress: Progress | None = None
) -> AsyncGenerator[Entry, None]:
    """From sequence `first` to the end that the log had when `bounds` was taken."""
    first = bounds.first if first is None else first
    if first > bounds.last:
        return
    async with aclosing(log.read(bounds.log_id, first - 1)) as batches:
        async for batch in batches:
            for entry in batch.entries:
                yield entry
                if entry.sequence >= bounds.last:
                    return
            if progress and batch.entries:
                progress(batch.entries[-1].sequence - first + 1, bounds.last - first + 1)


async def replay(log: Log, at: Moment | None = None, progress: Progress | None = None) -> Fold:
    """The fold just after `at`, or at the end. Raises InputError for a moment outside the log."""
    bounds = await log.bounds()
    if at:
        await check_inside(log, bounds, at)
    fold = Fold(bounds.log_id)
    first = await start_for(log, bounds, at)
    after = Moment(time_ms=at.time_ms + 1) if at and at.time_ms is not None else None
    # A publisher's clock may be wrong, so a later record that is in time overrules it.
    doubted: list[Entry] = []
    async with aclosing(stored_entries(log, bounds, first, progress)) as entries:
        async for entry in entries:
            if after and (doubted or published_since(entry, after)):
                if record_time_ms(entry) is None:
                    doubted.append(entry)
                    continue
                if compare_to(entry, after) < 0:
                    for each in doubted:
                        fold.apply(each)
                    doubted.clear()
            if not fold_unless_past(fold, entry, at):
                break
    return fold


def compare_to(entry: Entry, moment: Moment) -> int:
    """Negative if the record is before the moment, and positive if it is after it."""
    if moment.position is not None:
        return entry.sequence - sequence_of(moment.position)
    return (record_time_ms(entry) or 0) - (moment.time_ms or 0)


def record_time_ms(entry: Entry) -> int | None:
    """None for garbage, and for whatever a publisher sent: its clock must not end a replay."""
    return None if entry.writer.startswith(APP_PREFIX) else read_time_ms(entry.data)


def published_since(entry: Entry, moment: Moment) -> bool:
    """Whether it is a published event whose own time is this time or later."""
    event = published_in(entry.writer, entry.data, entry.sequence)
    return event is not None and moment.time_ms is not None and event.time_ms >= moment.time_ms


def fold_unless_past(fold: Fold, entry: Entry, at: Moment | None) -> bool:
    """Fold as much of the entry as lies up to `at`, and say whether to go on."""
    if at and at.position is not None and entry.sequence >= sequence_of(at.position):
        count = 0
        for count, step in enumerate(fold.steps(entry), 1):  # noqa: B007
            if step.position == at.position:
                return False
        if index_of(at.position) not in (0, LAST_INDEX):
            raise InputError(
                f"There is no position {format_position(at.position)}: "
                f"record {entry.sequence} ends at {entry.sequence}.{max(count - 1, 0)}."
            )
        return False
    if at and compare_to(entry, at) > 0:
        return False
    fold.apply(entry)
    return True


async def start_for(log: Log, bounds: Bounds, at: Moment | None) -> int:
    """A sequence from which a fold reaches the right state for `at`."""
    era = await log.last_from(ERA)
    if era is None or not starts_era(era) or era.sequence > bounds.last:
        return bounds.first
    if at and compare_to(era, at) > 0:
        return bounds.first
    return era.sequence


def check_same_log(bounds: Bounds, at: Moment) -> None:
    """Only a moment that was given as a cursor names its log."""
    if at.log and at.log != short_hash(bounds.log_id):
        raise LogReplaced(f"The position {at} is from another log. This one has replaced it.")
    if at.log and sequence_of(at.position or 0) > bounds.last:
        raise LogReplaced(f"The log was rolled back to before {at}.")


async def check_inside(log: Log, bounds: Bounds, at: Moment) -> None:
    """A time after the last record is inside: nothing has happened since."""
    check_same_log(bounds, at)
    error = LogTrimmed if 0 < sequence_of(at.position or 0) < bounds.first else InputError
    if bounds.first > bounds.last:
        raise error("The log is empty, so no moment is inside it.")
    if at.position is not None and bounds.first <= sequence_of(at.position) <= bounds.last:
        return
    first_ms = await _time_of(log, bounds.first)
    if at.time_ms is not None and at.time_ms >= first_ms:
        return
    raise error(
        f"{at} is outside the log, which runs from record {bounds.first} "
        f"({format_time(first_ms)}) to record {bounds.last} "
        f"({format_time(await _time_of(log, bounds.last))})."
    )


async def _time_of(log: Log, sequence: int) -> int:
    entry = await log.get(sequence)
    return (entry and record_time_ms(entry)) or 0
