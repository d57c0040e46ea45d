"""Sums an old era's usage by day, in short steps, since the process that does it also leads."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import aclosing, suppress
from itertools import islice
from typing import TypeVar

from wakeline.events.log.interface import Bounds, Entry, Log, LogDamaged
from wakeline.events.position import Position
from wakeline.projections.usage.lives import Lives, read_page
from wakeline.projections.usage.notes import NoteReader
from wakeline.projections.usage.periods import (
    MOST_LABEL_VALUES,
    Period,
    days_of,
    labels_to_keep,
    within,
)
from wakeline.projections.usage.totals import (
    LABEL,
    NAME_OF,
    Grouping,
    Share,
    Shares,
    Total,
    count_lives,
    group_shares,
)
from wakeline.services.common.runtime.replay import stored_entries

logger = logging.getLogger(__name__)
T = TypeVar("T")

_AT_ONCE = 2000
_BYTES_IN_PAGE = 1 << 19


async def tally_era(log: Log, bounds: Bounds, first: int, cut: int) -> tuple[list[Period], int]:
    """The totals of each day in the era, and the time from which the next era's records count."""
    lives, cut_ms = await _read_lives(log, bounds, first, cut)
    periods = []
    for since_ms, until_ms in days_of(lives.eras_ms[0] if lives.eras_ms else cut_ms, cut_ms):
        shares: Shares = defaultdict(Share)
        async for some in _in_turns(lives.by_uid.values()):
            count_lives(shares, some, since_ms, until_ms)
        period = Period(
            since_ms, until_ms, {}, within(lives.unseen_until(cut_ms), since_ms, until_ms)
        )
        await _group(period, shares)
        periods.append(period)
    return periods, cut_ms


async def sequel_of(log: Log, bounds: Bounds, cut: int) -> AsyncGenerator[Entry, None]:
    """The records from `cut` on that `tally_era` reads for the era before them."""
    reader = NoteReader()
    reader.end_era()
    with suppress(LogDamaged):
        async with aclosing(stored_entries(log, bounds, cut)) as entries:
            async for entry in entries:
                yield entry
                reader.read(entry)
                reader.drain()
                if reader.has_read_enough:
                    return
                await asyncio.sleep(0)


async def _read_lives(log: Log, bounds: Bounds, first: int, cut: int) -> tuple[Lives, int]:
    reader = NoteReader()
    pages: list[tuple[Position, bytes]] = []
    unpaged_bytes = 0
    try:
        async with aclosing(stored_entries(log, bounds, first)) as entries:
            async for entry in entries:
                if entry.sequence == cut:
                    reader.end_era()
                reader.read(entry)
                if reader.has_read_enough:
                    break
                unpaged_bytes += len(entry.data)
                if unpaged_bytes >= _BYTES_IN_PAGE:
                    pages, unpaged_bytes = [*pages, *reader.drain()], 0
                await asyncio.sleep(0)
    except LogDamaged as fault:
        logger.warning("Usage is kept only up to the damage in the era to be trimmed: %s", fault)
    pages += reader.drain()
    lives = Lives()
    for take in (lives.preview, lives.add):
        for _, page in pages:
            take(read_page(page))
            await asyncio.sleep(0)
    for _ in lives.charge_devices():
        await asyncio.sleep(0)
    return lives, reader.cut_ms


async def _group(period: Period, shares: Shares) -> None:
    values: dict[str, set[str]] = defaultdict(lambda: {""})
    async for charges in _in_turns(shares):
        for label, value in (pair for charge in charges for pair in charge.profile.labels.items()):
            if len(values[label]) <= MOST_LABEL_VALUES + 1:
                values[label].add(value)
    labels = labels_to_keep({label: len(each) for label, each in values.items()})
    period.dropped_labels = values.keys() - set(labels)
    for how in (*map(Grouping, NAME_OF), *(Grouping(LABEL, label) for label in labels)):
        totals = period.totals[how] = defaultdict(Total)
        async for some in _in_turns(shares.items()):
            group_shares(totals, some, how)


async def _in_turns(items: Iterable[T]) -> AsyncIterator[list[T]]:
    left = iter(items)
    while some := list(islice(left, _AT_ONCE)):
        yield some
        await asyncio.sleep(0)
