"""Events one by one, as fencing judges them, in the log's order or in causal order."""

import logging
import math
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing

from wakeline.events.backoff import Backoff
from wakeline.events.errors import LogReplaced as LogReplaced
from wakeline.events.errors import LogTrimmed
from wakeline.events.log.interface import Bounds, Entry, Log, LogUnavailable
from wakeline.events.position import (
    START,
    format_position,
    parse_position,
    sequence_of,
    short_hash,
    split_cursor,
)
from wakeline.events.stamp import Admitted
from wakeline.events.types.lifecycle import EraStarted
from wakeline.projections.fold import Fold, Step
from wakeline.services.common.runtime.moments import Moment
from wakeline.services.common.runtime.replay import check_inside, start_for
from wakeline.services.common.runtime.throttled_warning import ThrottledWarning

logger = logging.getLogger(__name__)


class Start:
    """Where a subscriber goes on from: a cursor, a bare position, or with None the beginning."""

    def __init__(self, after: str | None) -> None:
        self.position = START if after is None else parse_position(after)
        _, self._log, self._check = split_cursor(after or "")

    def is_from(self, bounds: Bounds) -> bool:
        """A bare position is taken to be."""
        return self._log in ("", short_hash(bounds.log_id))

    async def first_to_fold(self, log: Log, bounds: Bounds) -> int:
        if self.position == START and self.is_from(bounds):
            return bounds.first
        moment = Moment(position=self.position, log=self._log)
        await check_inside(log, bounds, moment)
        return await start_for(log, bounds, moment)

    def check(self, fold: Fold) -> None:
        """Call it for each record. A log that was rolled back may have grown as long again."""
        is_due = self._check and fold.sequence == sequence_of(self.position)
        if is_due and self._check != _check_of(fold):
            where = Moment(position=self.position)
            raise LogReplaced(f"The log was rolled back to before {where}.")


def cursor_suffix(fold: Fold) -> str:
    """What makes a cursor of a position in the fold's last record."""
    return f"@{short_hash(fold.log_id)}-{_check_of(fold)}"


def cursor_after(fold: Fold) -> str:
    """The cursor of a fold that may have stopped inside its last record."""
    position = fold.state.position
    inside = sequence_of(position) == fold.sequence
    return f"{format_position(position) if inside else fold.sequence}{cursor_suffix(fold)}"


def _check_of(fold: Fold) -> str:
    cursor = fold.cursor
    return short_hash("".join(cursor.hashes) if cursor else "")


async def entries_from(
    log: Log, fold: Fold, first: int, *, follow: bool
) -> AsyncGenerator[Entry, None]:
    """The entries for a fold that starts at `first`, and takes in each as it comes.

    Following outlasts any lost connection.
    """
    async with aclosing(batches_from(log, fold, first, follow=follow)) as batches:
        async for entries in batches:
            for entry in entries:
                yield entry


async def batches_from(
    log: Log, fold: Fold, first: int, *, follow: bool
) -> AsyncGenerator[list[Entry], None]:
    """Those entries, in the batches in which they arrive. None is empty."""
    backoff, warning = Backoff(), ThrottledWarning(logger, "Reading the log")
    last: Entry | None = None
    while True:
        try:
            bounds = await log.bounds()
            await _check_intact(log, bounds, fold, first)
            end = math.inf if follow else bounds.last
            if first > end:
                return
            async with aclosing(log.read(fold.log_id, last or first - 1)) as batches:
                async for batch in batches:
                    backoff.reset()
                    warning.clear()
                    if entries := [each for each in batch.entries if each.sequence <= end]:
                        last = entries[-1]
                        yield entries
                        if last.sequence == end:
                            return
        except LogUnavailable as fault:
            if not follow:
                raise
            warning.report(fault)
            await backoff.wait()


async def _check_intact(log: Log, bounds: Bounds, fold: Fold, first: int) -> None:
    cursor = fold.cursor
    if bounds.log_id != fold.log_id:
        raise LogReplaced("The log was wiped, or replaced by another.")
    if bounds.first > (cursor.sequence + 1 - len(cursor.hashes) if cursor else first):
        raise LogTrimmed("The log was trimmed past this reader.")
    if cursor and not await cursor.find_in(log):
        raise LogReplaced("The log was rolled back past this reader.")


class CausalOrder:
    """Keeps the events about a held thing back until the event that meets its last need."""

    def __init__(self, fold: Fold) -> None:
        self._fold = fold
        self._kept: dict[str, list[Step]] = {}

    def release(self, step: Step) -> Iterator[Step]:
        """What may be delivered now that `step` is folded.

        Nothing is lost: if a held thing goes, or its era ends, its events come just before that.
        """
        if step.event is None or step.ignored:
            return
        if isinstance(step.event, EraStarted):
            kept = [each for steps in self._kept.values() for each in steps]
            self._kept = {}
            yield from sorted(kept, key=lambda each: each.position)
        id = step.event.gate_id()
        if id in self._fold.state.gate.held:
            self._kept.setdefault(id, []).append(step)
        else:
            yield from self._kept.pop(id, ())
            yield step
        for remark in step.remarks:
            if isinstance(remark, Admitted):
                yield from self._kept.pop(remark.id, ())
