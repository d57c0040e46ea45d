"""Finds the daily totals in a log. A year of them is large, so one day is read at a time."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Self

from wakeline.events.log.interface import Bounds, Entry, Log, LogDamaged, LogUnavailable
from wakeline.events.record import decode_record, events_of
from wakeline.events.types.usage import UsageKept
from wakeline.projections.usage.periods import DAY_MS, Period, part_key, periods_in, read_period
from wakeline.services.common.runtime.replay import stored_entries

_NAME = UsageKept.wire_name().encode()
_RECORDS_AT_ONCE = 64


class KeptTotals:
    """Those of the time before `until_ms`. Make one with `find`."""

    def __init__(self, log: Log, until_ms: int) -> None:
        self._log, self._until_ms = log, until_ms
        # For each day, the record with the newest copy of each of its events.
        self._newest: dict[int, dict[str, int]] = defaultdict(dict)

    @classmethod
    async def find(cls, log: Log, bounds: Bounds, first: int, since_ms: int, until_ms: int) -> Self:
        found = cls(log, until_ms)
        with suppress(LogDamaged):
            async with aclosing(stored_entries(log, bounds, first)) as entries:
                async for entry in entries:
                    events = _totals_in(entry)
                    for event in events:
                        if since_ms < event.until_ms <= until_ms:
                            found._newest[event.since_ms // DAY_MS][part_key(event)] = (
                                entry.sequence
                            )
                    if events or not entry.sequence % _RECORDS_AT_ONCE:
                        await asyncio.sleep(0)
        return found

    def first_sequence(self) -> int | None:
        return min((at for day in self._newest.values() for at in day.values()), default=None)

    async def periods(self) -> AsyncIterator[Period]:
        """The parts of a day are joined, unless there is a hole between them."""
        for day, sequences in sorted(self._newest.items()):
            events: list[UsageKept] = []
            for sequence in sorted(set(sequences.values())):
                if (entry := await self._log.get(sequence)) is None:
                    raise LogUnavailable(f"Record {sequence} has gone while its totals were read.")
                events += (each for each in _totals_in(entry) if each.since_ms // DAY_MS == day)
            joined: Period | None = None
            for period in map(read_period, periods_in(events, self._until_ms)):
                if joined and joined.until_ms < period.since_ms:
                    yield joined
                    joined = None
                joined = joined.joined_with(period) if joined else period
                await asyncio.sleep(0)
            if joined:
                yield joined


def _totals_in(entry: Entry) -> list[UsageKept]:
    """Other records are not decoded. A deposed leader's totals are as true as any."""
    if entry.writer not in UsageKept.writers or _NAME not in entry.data:
        return []
    return [each for each in events_of(decode_record(entry.data)) or () if type(each) is UsageKept]
