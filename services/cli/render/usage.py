"""Usage as a table, and as CSV for a spreadsheet. Both give hours, and bytes in GiB."""

import csv
import re
import sys

from wakeline.events.words import counted, span
from wakeline.services.common.query.usage import Column, Row, Usage, columns_of
from wakeline.services.common.runtime.terminal import notice, print_table, printable, say

_MOST_UNSEEN = 10
# A formula, a number or a date starts with no letter, unless with a month. And then it has digits.
_NOT_PLAIN = re.compile(
    r"(?!\(none\)$)[\W\d]|(true|false)$"
    r"|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[\W_]*\d",
    re.IGNORECASE,
)
_WAITS = ("mean", "p50", "p90", "p99", "max")


def print_usage(found: Usage) -> None:
    say(f"From {found.since[:19]}Z to {found.until[:19]}Z, in hours of each resource")
    columns = columns_of(found.rows)
    if found.rows:
        names = [f"{each.resource} {each.unit}".strip() for each in columns]
        headings = [found.by.rpartition(":")[2].upper(), *names, "STARTED", "WAIT P50", "P90"]
        headings += ["MAX", "EVICTED", *(f"LOST {name}" for name in names[:1])]
        print_table(headings, (_cells(row, columns) for row in found.rows))
    else:
        say("No pod ran or waited.")
    _print_caveats(found)


def print_usage_csv(found: Usage) -> None:
    columns, table = columns_of(found.rows), csv.writer(sys.stdout, lineterminator="\n")
    hours = ["_".join(filter(None, (each.resource, each.unit, "hours"))) for each in columns]
    table.writerow(
        [
            *("name", "since", "until", *map(_as_text, hours), "started"),
            *(f"wait_{each}_seconds" for each in _WAITS),
            *("waiting_seconds", "evictions", *(printable(f"lost_{each}") for each in hours)),
            "unseen_seconds",
        ]
    )
    unseen_s = round(sum(each.seconds for each in found.unseen), 3)
    for row in found.rows:
        used, lost = (
            [f"{seconds.get(each.resource, 0) / each.per_hour:.6f}" for each in columns]
            for seconds in (row.resource_seconds, row.lost_resource_seconds)
        )
        waits = [getattr(row.wait_seconds, each, "") for each in _WAITS]
        table.writerow(
            [
                *(_as_text(row.name), found.since, found.until, *used, row.started, *waits),
                *(row.waiting_seconds, row.evictions, *lost, unseen_s),
            ]
        )
    _print_caveats(found)


def _as_text(name: str) -> str:
    """An apostrophe goes before all that a spreadsheet might read as a formula, number or date."""
    # Where a semicolon separates cells, one in a name would start a cell that might be a formula.
    name = printable(name).replace(";", "\\x3b")
    return f"'{name}" if _NOT_PLAIN.match(name) else name


def _cells(row: Row, columns: list[Column]) -> list[object]:
    waits = row.wait_seconds
    times = [span(each) for each in (waits.p50, waits.p90, waits.max)] if waits else ["-"] * 3
    used = [_hours(row.resource_seconds, each) for each in columns]
    lost = [_hours(row.lost_resource_seconds, each) for each in columns[:1]]
    return [row.name, *used, row.started, *times, row.evictions, *lost]


def _hours(seconds: dict[str, float], column: Column) -> str:
    hours = seconds.get(column.resource, 0) / column.per_hour
    return f"{hours:.1f}" if hours >= 1 else f"{hours:.4f}" if hours else "0"


def _print_caveats(found: Usage) -> None:
    for each in found.notices:
        notice(each)
    longest = sorted(found.unseen, key=lambda each: -each.seconds)
    for gap in sorted(longest[:_MOST_UNSEEN], key=lambda each: each.since):
        when = f"{span(gap.seconds)}, from {gap.since[:19]}Z to {gap.until[:19]}Z"
        notice(f"Not seen for {when}: {gap.cause}.")
    if rest := longest[_MOST_UNSEEN:]:
        in_all = span(sum(each.seconds for each in rest))
        notice(f"Nor for {counted(len(rest), 'shorter period')}, {in_all} in all. See -o json.")
