"""Logs the daily totals of an era before it is trimmed, and carries older totals past the cut.

They live in the log itself, so they need no other store or right, and its backups have them.
"""

import asyncio

from wakeline.events.base import OBSERVERS
from wakeline.events.log.interface import Bounds, LogFull
from wakeline.events.position import sequence_of
from wakeline.events.record import encode_event
from wakeline.projections.fold import Cursor
from wakeline.projections.statements import restated
from wakeline.projections.usage.periods import (
    DAY_MS,
)
from wakeline.services.common.runtime.era_totals import tally_era
from wakeline.services.common.runtime.follower import Follower
from wakeline.services.common.runtime.kept_totals import KeptTotals
from wakeline.services.common.runtime.leadership import Leadership

KEPT_FOR_DAYS = 400
# Kubernetes' times are whole seconds, so what happens just after a cut may be dated before it.
_SETTLED_AFTER_MS = 2000


class UsageKeeper:
    def __init__(self, follower: Follower, leadership: Leadership) -> None:
        self._follower, self._leadership = follower, leadership
        # Totals that a full log has refused. Trimming makes room for them.
        self._owed: list[bytes] = []
        # No totals that are needed lie before this sequence, in the log that has this cursor.
        self._needed_from: tuple[int, Cursor] | None = None

    async def keep(self, first: int, cut: int, next_cut: int) -> bool:
        """Whether the records from `first` until the era at `cut` may go now.

        Totals are carried an era early, so that a full log does not find them in the one to trim.
        """
        full = self._log_is_full()
        if not (full or (self._leadership.writer and self._has_been_listed(cut))):
            return False
        bounds = await self._follower.log.bounds()
        periods, cut_ms = await tally_era(self._follower.log, bounds, first, cut)
        if not full and self._follower.clock.now_ms() < cut_ms + _SETTLED_AFTER_MS:
            return False
        since_ms = periods[0].since_ms if periods else cut_ms
        owed = list(self._owed)
        needed_from, self._needed_from = await self._known_start(), None
        if needed_from < next_cut:
            needed_from = await self._carry(bounds, first, next_cut, since_ms)
        self._owed += (encode_event(event) for period in periods for event in period.events())
        if await self.pay():
            if cursor := self._follower.fold.cursor:
                self._needed_from = needed_from, cursor
            return True
        if not self._log_is_full():
            # The term is over. The records are still there for the next leader to sum.
            self._owed = owed
        return self._log_is_full()

    async def pay(self) -> bool:
        """Log what is owed, and say whether that is done."""
        while self._owed and (writer := self._leadership.writer) and not self._log_is_full():
            appending = asyncio.ensure_future(writer.append_encoded(self._owed[:1]))
            appending.add_done_callback(lambda _: self._follower.wake())
            try:
                while not appending.done():
                    if self._leadership.writer is not writer or self._log_is_full():
                        return False
                    await writer.until(appending.done, timeout_s=1)
                appending.result()
            finally:
                appending.cancel()
            del self._owed[0]
        return not self._owed

    def _log_is_full(self) -> bool:
        return (self._leadership.writer or self._leadership).warning.fault_type is LogFull

    def _has_been_listed(self, cut: int) -> bool:
        """Only the next era's list of pods shows which of them ended with this one."""
        writers = self._follower.state.writers
        listed = any(writers.has_synced(name, "pods") for name in OBSERVERS)
        return listed or sequence_of(writers.era_at) > cut

    async def _known_start(self) -> int:
        if self._needed_from:
            sequence, cursor = self._needed_from
            if cursor.log_id == self._follower.fold.log_id and await cursor.find_in(
                self._follower.log
            ):
                return sequence
        return 0

    async def _carry(self, bounds: Bounds, first: int, before: int, until_ms: int) -> int:
        """Log all kept totals again if any lies `before` that sequence, and say where they start.

        All go together, so that the whole log is searched only once in each `--retain`.
        """
        oldest_ms = self._follower.clock.now_ms() - KEPT_FOR_DAYS * DAY_MS
        kept = await KeptTotals.find(self._follower.log, bounds, first, oldest_ms, until_ms)
        if (needed_from := kept.first_sequence() or bounds.last + 1) >= before:
            return needed_from
        async for period in kept.periods():
            self._owed += (encode_event(restated(event)) for event in period.events())
            await self.pay()
        return bounds.last + 1
