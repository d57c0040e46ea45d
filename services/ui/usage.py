"""Who used what, up to the moment shown, over one of a few periods."""

from collections import Counter
from datetime import UTC, datetime, timedelta

from wakeline.events.errors import InputError
from wakeline.projections.usage.lives import Lives
from wakeline.projections.usage.totals import LABEL, NAME_OF, Grouping
from wakeline.services.common.query.indexed import IndexedLog
from wakeline.services.common.query.usage import columns_of, lives_of, usage
from wakeline.services.common.runtime.moments import Moment

_LABELS_OFFERED = 6
_MOST_ROWS = 500


async def usage_view(
    indexed: IndexedLog, by: str, period: str, at: Moment | None, now_ms: int, heard: list[str]
) -> dict[str, object]:
    how, periods = Grouping.parse(by), _periods(datetime.fromtimestamp(now_ms / 1000, UTC))
    if period not in periods:
        raise InputError(f"{period[:80]!r} is no period. Choose from: {', '.join(periods)}.")
    since, until = (
        Moment(time_ms=round(each.timestamp() * 1000)) if each else None for each in periods[period]
    )
    lives = await lives_of(indexed)
    found = await usage(indexed, how, since, until or at, heard or None, lives)
    columns = columns_of(found.rows)
    main = columns[0].resource if columns else ""
    rows = sorted(found.rows, key=lambda row: -row.resource_seconds.get(main, 0))
    return {
        "by": found.by,
        "period": period,
        "groupings": list(dict.fromkeys([*NAME_OF, *_telling_labels(lives), found.by])),
        "periods": list(periods),
        "since": found.since,
        "until": found.until,
        "columns": columns,
        "rows": rows[:_MOST_ROWS],
        "more": max(len(rows) - _MOST_ROWS, 0),
        "unseen": found.unseen,
        "notices": found.notices,
    }


def _periods(now: datetime) -> dict[str, tuple[datetime | None, datetime | None]]:
    def month(back: int) -> datetime:
        year, index = divmod(now.year * 12 + now.month - 1 - back, 12)
        return datetime(year, index + 1, 1, tzinfo=UTC)

    into_quarter = (now.month - 1) % 3
    return {
        "all": (None, None),
        "24 hours": (now - timedelta(days=1), None),
        "7 days": (now - timedelta(days=7), None),
        "this month": (month(0), None),
        "last month": (month(1), month(0)),
        "last quarter": (month(into_quarter + 3), month(into_quarter)),
    }


def _telling_labels(lives: Lives) -> list[str]:
    """Those that put the most pods under each of several values, as a team's name does."""
    charges = Counter(life.charge for life in lives.by_uid.values())
    pods: Counter[str] = Counter()
    values: dict[str, set[str]] = {}
    for charge, count in charges.items():
        for label, value in charge.profile.labels.items():
            pods[label] += count
            values.setdefault(label, set()).add(value)
    telling = (label for label in sorted(values) if len(values[label]) > 1)
    best = sorted(telling, key=lambda label: -pods[label] / len(values[label]))
    return [str(Grouping(LABEL, label)) for label in sorted(best[:_LABELS_OFFERED])]
