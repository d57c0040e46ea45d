"""The data for a timeline: the writers' starts, takeovers and syncs, and samples of the state."""

from msgspec import Struct

from wakeline.events.base import Thing
from wakeline.events.position import START, Position, format_position
from wakeline.events.record import AnyEvent
from wakeline.events.types.lifecycle import (
    BrakeSet,
    EraStarted,
    SyncCompleted,
    SyncStarted,
    TermClaimed,
    TermReleased,
)
from wakeline.events.words import counted, writer_name
from wakeline.projections.fold import Step
from wakeline.projections.history_samples import Sample
from wakeline.projections.history_store import unpack
from wakeline.services.common.query.indexed import IndexedLog
from wakeline.services.common.query.managed_index import healing
from wakeline.services.common.runtime.moments import format_time


class Mark(Struct, frozen=True):
    """`kind` is era, start, restart, takeover, release, sync_started, sync_completed or brake.

    A writer syncs many kinds of object. It is marked when it falls out of sync and when it is back.
    """

    kind: str
    writer: str
    term: str
    position: str
    time: str
    time_ms: int
    message: str


class PublishedMark(Mark, frozen=True):
    """Of the kind `published`. It also stands for `more` events of about the same time."""

    thing: Thing | None
    more: int


@healing
async def lifecycle_steps(
    indexed: IndexedLog, since: Position = START, until: Position | None = None
) -> list[Step]:
    """Every era, claim, release, brake, and start and end of a sync."""
    rows = await indexed.store.rows(
        "SELECT position, time_ms, writer, term, data FROM marks WHERE position BETWEEN ? AND ? "
        "AND type NOT LIKE 'info.source%'",
        *(since, indexed.last if until is None else min(until, indexed.last)),
    )
    return [Step(*row[:-1], unpack(row[-1], AnyEvent)) for row in rows]  # type: ignore[call-arg]


async def marks(
    indexed: IndexedLog, since: Position = START, until: Position | None = None
) -> list[Mark]:
    """In the log's order. Group them by `writer` for lanes."""
    reader = _MarkReader()
    found = []
    for step in await lifecycle_steps(indexed, START, until):
        kind, message = reader.read(step)
        if kind and step.position >= since:
            when = format_position(step.position), format_time(step.time_ms), step.time_ms
            found.append(Mark(kind, step.writer, step.term, *when, message))
    return found


@healing
async def published_marks(
    indexed: IndexedLog, since_ms: int, until_ms: int, slots: int = 300
) -> list[PublishedMark]:
    """The newest in each slot of that time. One from beyond the log's own times is at its edge."""
    extent = await indexed.extent()
    rows = await indexed.store.rows(
        "SELECT max(position), count(*), min(max(time_ms, ?1), ?2) AS shown_ms, time_ms, writer, "
        "message, kind, namespace, name FROM published "
        "WHERE counts AND shown_ms BETWEEN ?3 AND ?4 GROUP BY (shown_ms - ?3) / ?5 ORDER BY 1",
        *(extent.first_ms, extent.last_ms, since_ms, until_ms),
        max(until_ms - since_ms, 0) // slots + 1,
    )
    return [
        PublishedMark(
            *("published", writer, "", format_position(position), format_time(time_ms), shown_ms),
            message=message,
            thing=Thing(*named) if any(named) else None,
            more=count - 1,
        )
        for position, count, shown_ms, time_ms, writer, message, *named in rows
    ]


@healing
async def series(
    indexed: IndexedLog, points: int = 300, since_ms: int = 0, until_ms: int | None = None
) -> list[Sample]:
    """About so many points, evenly over the time. The first may lie before `since_ms`."""
    extent = await indexed.extent()
    since_ms = min(max(since_ms, extent.first_ms), extent.last_ms)
    until_ms = extent.last_ms if until_ms is None else max(min(until_ms, extent.last_ms), 0)
    rows = await indexed.store.rows(
        "SELECT data FROM samples WHERE position IN (SELECT max(position) FROM samples "
        "WHERE time_ms <= ?1 GROUP BY CASE WHEN time_ms < ?2 THEN -1 ELSE (time_ms - ?2) / ?3 END) "
        "ORDER BY position",
        *(until_ms, since_ms, max(until_ms - since_ms, 0) // max(points, 1) + 1),
    )
    samples = [unpack(data, Sample) for (data,) in rows]
    latest = indexed.latest_sample
    if latest and latest.time_ms <= until_ms and latest not in samples[-1:]:
        samples.append(latest)
    return samples


class _MarkReader:
    def __init__(self) -> None:
        self._claims: dict[str, TermClaimed] = {}
        self._syncing: dict[str, set[str]] = {}
        self._differences: dict[str, int] = {}

    def read(self, step: Step) -> tuple[str, str]:
        writer, event = step.writer, step.event
        syncing, who = self._syncing.setdefault(writer, set()), writer_name(writer)
        match event:
            case EraStarted():
                self._claims.clear()
                return "era", event.describe()
            case BrakeSet():
                return "brake", event.describe()
            case TermClaimed():
                syncing.clear()
                return self._claimed(writer, event)
            case TermReleased():
                return "release", f"the {who} stopped in good order"
            case SyncStarted():
                was_in_sync = not syncing
                syncing.add(event.kind)
                if was_in_sync:
                    self._differences[writer] = 0
                    return "sync_started", f"the {who} began to sync: {event.reason}"
            case SyncCompleted() if event.kind in syncing:
                syncing.remove(event.kind)
                count = self._differences[writer] = self._differences[writer] + event.differences
                if not syncing:
                    found = counted(count, "difference")
                    return "sync_completed", f"the {who} is in sync, after {found}"
        return "", ""

    def _claimed(self, writer: str, claim: TermClaimed) -> tuple[str, str]:
        before, self._claims[writer] = self._claims.get(writer), claim
        named = f" as {claim.instance}" if claim.instance != writer else ""
        if before is None:
            return "start", f"the {writer_name(writer)} started{named}"
        if claim.home and claim.home == before.home:
            return "restart", f"the {writer_name(writer)} restarted{named}"
        return "takeover", f"{claim.instance} took over as {writer_name(writer)}: {claim.reason}"
