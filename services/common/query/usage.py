"""Who used what in a period: from the lives of pods, and from daily totals before those."""

from collections import defaultdict
from collections.abc import Container
from itertools import pairwise
from typing import Protocol, runtime_checkable

from msgspec import Struct

from wakeline.events.base import OBSERVERS
from wakeline.events.errors import InputError
from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.quantities import counts_bytes
from wakeline.events.facts.usage import Unseen
from wakeline.events.log.interface import Entry
from wakeline.events.types.usage import UsageKept
from wakeline.projections.history_store import unpack
from wakeline.projections.usage.lives import Lives, lives_in
from wakeline.projections.usage.notes import NoteReader
from wakeline.projections.usage.periods import (
    DAY_MS,
    Period,
    merged,
    periods_in,
    read_period,
    within,
)
from wakeline.projections.usage.totals import (
    Grouping,
    Share,
    Shares,
    Total,
    Totals,
    count_lives,
    group_shares,
    percentile,
)
from wakeline.services.common.query.indexed import IndexedLog
from wakeline.services.common.query.liveness import Listener, present_of
from wakeline.services.common.query.managed_index import healing
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.common.runtime.moments import Moment, format_time

NO_NAME = "(none)"
_BYTES_IN_GIB = 1 << 30
# Kubernetes' times are whole seconds, so a shorter gap hides nothing that they could show.
_SHORTEST_UNSEEN_MS = 1000


class Waits(Struct, frozen=True):
    """Seconds from creation to bind, of the pods that started."""

    mean: float
    p50: float
    p90: float
    p99: float
    max: float


class Row(Struct, frozen=True):
    """Resources are in Kubernetes' own units: cores, bytes, or a count."""

    name: str
    resource_seconds: dict[str, float]
    started: int
    wait_seconds: Waits | None
    waiting_seconds: float
    evictions: int
    lost_resource_seconds: dict[str, float]


class UnseenPeriod(Struct, frozen=True):
    since: str
    until: str
    seconds: float
    cause: str


class Usage(Struct, frozen=True):
    """`since` and `until` are the period that was counted. `notices` are caveats."""

    by: str
    since: str
    until: str
    rows: list[Row]
    unseen: list[UnseenPeriod]
    notices: list[str]


@runtime_checkable
class _MayBeArchive(Protocol):
    async def sequel(self) -> list[Entry] | None: ...


@healing
async def lives_of(indexed: IndexedLog) -> Lives:
    """Of every pod that the log has seen."""
    pages, log = await indexed.store.usage_notes(), indexed.log
    sequel = await log.sequel() if isinstance(log, _MayBeArchive) and not indexed.damage else None
    if sequel is None:
        return lives_in(pages)
    reader = NoteReader(indexed.observer)
    reader.end_era()
    for entry in sequel:
        reader.read(entry)
    lives = lives_in([*pages, *(page for _, page in reader.drain())])
    lives.cut_ms = reader.cut_ms or (await indexed.extent()).last_ms
    return lives


async def heard_observers(indexed: IndexedLog, listener: Listener) -> set[str] | None:
    return await listener.heard_observers(_terms(indexed))


async def usage(
    indexed: IndexedLog,
    how: Grouping,
    since: Moment | None = None,
    until: Moment | None = None,
    heard_terms: Container[str] | None = None,
    lives: Lives | None = None,
) -> Usage:
    """`heard_terms` are those of the writers that are alive, or None for a saved copy of a log."""
    lives = lives or await lives_of(indexed)
    last_ms, seen_ms, beyond = await _end_of_sight(indexed, lives, heard_terms)
    begins_ms = lives.eras_ms[0] if lives.eras_ms else last_ms
    asked = [await indexed.time_of(each) if each else None for each in (since, until)]
    if asked[0] is not None and asked[1] is not None and asked[0] > asked[1]:
        raise InputError(f"The period would end at {until}, before it begins at {since}.")
    kept = await _kept_around(indexed, how, begins_ms, *asked) if lives.cut_ms is None else []
    spans = [(period.since_ms, period.until_ms) for period in kept]
    since_ms = min([begins_ms, *(first for first, _ in spans)]) if asked[0] is None else asked[0]
    until_ms = last_ms if asked[1] is None else asked[1]
    starts_too_late = until is None and since_ms > last_ms
    since_ms, until_ms, notices = _fitted(min(since_ms, until_ms), until_ms, spans)
    if lives.cut_ms is not None:
        since_ms, until_ms = (min(max(ms, begins_ms), last_ms) for ms in (since_ms, until_ms))
        notices.append("This is an archived era. Only its own time counts, so archives add up.")
    elif starts_too_late:
        notices.append(f"The log ends at {format_time(last_ms)}, before the period begins.")

    totals: Totals = defaultdict(Total)
    unseen = [*lives.unseen_until(until_ms), Unseen(seen_ms, until_ms, beyond)]
    edges = [since_ms]
    for period in kept:
        if since_ms <= period.since_ms and period.until_ms <= until_ms:
            edges += period.since_ms, period.until_ms
            unseen += period.unseen
            for name, total in period.totals[how].items():
                totals[name].add(total)
    shares: Shares = defaultdict(Share)
    for first_ms, end_ms in list(pairwise([*edges, until_ms]))[::2]:
        if first_ms < min(end_ms, seen_ms):
            count_lives(shares, lives.by_uid.values(), first_ms, min(end_ms, seen_ms))
        cause = "the log has nothing from then, so only pods that outlasted it are counted"
        unseen.append(Unseen(first_ms, min(end_ms, begins_ms), cause))
    group_shares(totals, shares.items(), how)
    if how.label and totals.keys() == {""}:
        notices.append(f"No pod in this period had the label {how.label}.")
    return Usage(
        by=str(how),
        since=format_time(since_ms),
        until=format_time(until_ms),
        rows=[view_row(name, total) for name, total in sorted(totals.items(), key=_row_order)],
        unseen=_view_unseen(within(unseen, since_ms, until_ms)),
        notices=notices,
    )


def view_row(name: str, total: Total) -> Row:
    started, waits = sum(total.waits.values()), None
    if started:
        # Kept waits are rounded, and the longest is not.
        longest_ms = total.longest_wait_ms
        ranks_ms = (min(percentile(total.waits, p) or 0, longest_ms) for p in (50, 90, 99))
        waits_ms = (round(total.waited_ms / started), *ranks_ms, longest_ms)
        waits = Waits(*(each / 1000 for each in waits_ms))
    return Row(
        name=name or NO_NAME,
        resource_seconds=_in_seconds(total.resource_ms),
        started=started,
        wait_seconds=waits,
        waiting_seconds=total.waiting_ms / 1000,
        evictions=total.evictions,
        lost_resource_seconds=_in_seconds(total.lost_ms),
    )


class Column(Struct, frozen=True):
    """A resource as people read it: its seconds, divided by `per_hour`, are hours of its `unit`."""

    resource: str
    unit: str
    per_hour: int


def columns_of(rows: list[Row]) -> list[Column]:
    """Accelerators come first."""
    used = {name for row in rows for name in (*row.resource_seconds, *row.lost_resource_seconds)}
    return [
        Column(name, "GiB", 3600 * _BYTES_IN_GIB) if counts_bytes(name) else Column(name, "", 3600)
        for name in sorted(used - {"pods"}, key=lambda name: ("/" not in name, name))
    ]


def _terms(indexed: IndexedLog) -> dict[str, str]:
    return {name: each.term for name, each in indexed.speakers.items()}


async def _end_of_sight(
    indexed: IndexedLog, lives: Lives, heard_terms: Container[str] | None
) -> tuple[int, int, str]:
    """The log's present, until when pods are known to have run, and why nothing later is."""
    last_ms = lives.cut_ms or (await indexed.extent()).last_ms
    speakers = [each for name, each in indexed.speakers.items() if name in OBSERVERS]
    last_ms, alive = present_of(last_ms, Clock().now_ms(), _terms(indexed), heard_terms)
    if lives.blind and lives.cut_ms is None:
        return last_ms, lives.blind.time_ms, lives.blind.cause
    if alive:
        return last_ms, last_ms, "it is in the future"
    if heard_terms is None or not speakers:
        return last_ms, last_ms, "the log ends before then"
    return last_ms, max(each.spoke_ms for each in speakers), "nothing logs pods any more"


@healing
async def _kept_around(
    indexed: IndexedLog, how: Grouping, begins_ms: int, since_ms: int | None, until_ms: int | None
) -> list[Period]:
    """Whole days are read, so that the same periods are chosen whatever is asked."""
    days = await indexed.store.rows(
        "SELECT DISTINCT day FROM kept_usage WHERE day BETWEEN ? AND ? ORDER BY day",
        *((since_ms or 0) // DAY_MS, (begins_ms if until_ms is None else until_ms) // DAY_MS),
    )
    found = []
    for (day,) in days:
        sql = "SELECT data FROM kept_usage WHERE day = ? ORDER BY position"
        events = [unpack(data, UsageKept) for (data,) in await indexed.store.rows(sql, day)]
        for own in periods_in(events, begins_ms):
            period = read_period(own, only=how)
            if (totals := period.totals_by(how)) is None:
                cause = f"the label {how.label} had too many values for its totals to be kept"
                period.unseen = [Unseen(period.since_ms, period.until_ms, cause)]
            period.totals = {how: totals or defaultdict(Total)}
            found.append(period)
    return found


def _fitted(
    since_ms: int, until_ms: int, spans: list[tuple[int, int]]
) -> tuple[int, int, list[str]]:
    """Totals cannot be split. Both ends move by one rule, so periods that adjoin still add up."""
    ends, notices = [], []
    for which, time_ms in (("start", since_ms), ("end", until_ms)):
        around = next((span for span in spans if span[0] < time_ms < span[1]), (time_ms,))
        ends.append(min(around, key=lambda edge_ms: abs(edge_ms - time_ms)))
        if ends[-1] != time_ms:
            notices.append(
                f"Only daily totals are left for {format_time(time_ms)}, "
                f"so the period's {which} was moved to {format_time(ends[-1])}."
            )
    return ends[0], ends[1], notices


def _view_unseen(unseen: list[Unseen]) -> list[UnseenPeriod]:
    return [
        UnseenPeriod(format_time(each.since_ms), format_time(each.until_ms), ms / 1000, each.cause)
        for each in merged(unseen)
        if (ms := each.until_ms - each.since_ms) >= _SHORTEST_UNSEEN_MS
    ]


def _row_order(row: tuple[str, Total]) -> tuple[bool, str]:
    return not row[0], row[0]


def _in_seconds(amounts_ms: Amounts) -> dict[str, float]:
    return {
        name: amount / (1_000_000 if name == "cpu" else 1000)
        for name, amount in sorted(amounts_ms.items())
        if amount
    }
