"""Events one by one, as fencing judges them, in the log's order or in causal order."""

import logging
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing

from wakeline.events.backoff import Backoff
from wakeline.events.errors import WakelineError
from wakeline.events.log.interface import Entry, Log, LogUnavailable
from wakeline.events.stamp import Admitted
from wakeline.events.types.lifecycle import EraStarted
from wakeline.projections.fold import Fold, Step
from wakeline.services.common.runtime.replay import stored_entries
from wakeline.services.common.runtime.throttled_warning import ThrottledWarning

logger = logging.getLogger(__name__)


class LogReplaced(WakelineError):
    """The log was wiped, rolled back or trimmed past the reader. Positions from it are void."""


async def entries_from(
    log: Log, fold: Fold, first: int, *, follow: bool
) -> AsyncGenerator[Entry, None]:
    """The entries for a fold that starts at `first`, and takes in each as it comes.

    Following outlasts any lost connection.
    """
    if not follow:
        async with aclosing(stored_entries(log, await log.bounds(), first)) as entries:
            async for entry in entries:
                yield entry
        return
    backoff, warning = Backoff(), ThrottledWarning(logger, "Reading the log")
    last: Entry | None = None
    while True:
        try:
            bounds = await log.bounds()
            cursor = fold.cursor
            intact = await cursor.find_in(log) if cursor else bounds.first <= first
            if bounds.log_id != fold.log_id or not intact:
                raise LogReplaced("The log was wiped, rolled back or trimmed past this reader.")
            async with aclosing(log.read(fold.log_id, last or first - 1)) as batches:
                async for batch in batches:
                    backoff.reset()
                    warning.clear()
                    for last in batch.entries:
                        yield last
        except LogUnavailable as fault:
            warning.report(fault)
            await backoff.wait()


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
