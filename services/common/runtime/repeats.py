"""The window in which a published event counts once, as read straight from the log."""

from contextlib import aclosing

from wakeline.events.cloudevent import published_in
from wakeline.events.log.interface import Bounds, Entry, Log
from wakeline.events.published import Published
from wakeline.events.types.repeats import PublishedRestated
from wakeline.projections.fold import starts_era
from wakeline.projections.publishers import Publishers
from wakeline.services.common.runtime.eras import event_in
from wakeline.services.common.runtime.replay import start_for, stored_entries

_RESTATED = PublishedRestated.wire_name().encode()


class WindowReader:
    """For those who fold no state: a publisher, and `reset`.

    It decodes only what bears on the window, so a record that it cannot read never stops it.
    """

    def __init__(self, log: Log) -> None:
        self.window = Publishers()
        self._log = log
        self._log_id = ""
        self._last: Entry | None = None

    async def catch_up(self) -> Bounds:
        """Read the last era, or what has come since the last call."""
        log, last = self._log, self._last
        bounds = await log.bounds()
        first = await start_for(log, bounds, None)
        same_era = last is not None and last.sequence >= first and bounds.log_id == self._log_id
        if last and same_era and await log.get(last.sequence) == last:
            first = last.sequence + 1
        else:
            self.window, self._log_id, self._last = Publishers(), bounds.log_id, None
        await self.read(bounds, first)
        return bounds

    async def read(self, bounds: Bounds, first: int, until: Published | None = None) -> None:
        """With `until`, stop as soon as that event is in the window."""
        async with aclosing(stored_entries(self._log, bounds, first)) as entries:
            async for entry in entries:
                self._take(entry)
                if until and self.window.sequence_of(until):
                    return

    def _take(self, entry: Entry) -> None:
        self._last = entry
        if event := published_in(entry.writer, entry.data, entry.sequence):
            self.window.admit(event, entry.sequence)
            return
        if starts_era(entry):
            self.window = Publishers()
        may_restate = entry.writer in PublishedRestated.writers and _RESTATED in entry.data
        if may_restate and (restated := event_in(entry, PublishedRestated)):
            self.window.take_over(restated)
