"""A table of jobs, as spreadsheets save one: with any separator, a title, and local numbers."""

import csv
import difflib
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

from wakeline.events.errors import InputError
from wakeline.events.facts.quantities import parse_amounts, parse_duration_ms
from wakeline.events.words import listed
from wakeline.services.common.formats.text import Malformed

REQUIRED = ("name", "queue", "submitted", "duration", "pods", "gpus")
OPTIONAL = ("cpu", "memory", "priority", "run_time")
MOST_PODS = 2_000_000
_SEPARATORS = ",;\t|"
_MOST_TITLE_ROWS = 50
_MOST_COLUMNS_NAMED = 20
# About 300 years, which leaves room for Unix times.
_LATEST_S = 10**10
_LARGEST_COUNT = 2**31 - 1
_LEAST_BYTES = 1 << 20
_NO_VALUE = ("", "-", "n/a", "na", "#n/a", "null", "none", "nan")
_SECONDS_IN_HEADING = re.compile(r"[ _]*(\((s|secs?|seconds)\)|[ _](s|secs?|seconds))$")
_TOTAL = re.compile(r"((grand |sub)?totals?|sum)?:?")
_GROUPING = re.compile(r"(?<=[0-9])[\s'\u2019](?=[0-9]{3}(?![0-9]))")
_ON_A_CLOCK = re.compile(r"(?:([0-9]{1,4})-)?([0-9]{1,7}):([0-5][0-9]):([0-5][0-9])")
_A_DATE = "2026-03-01 14:05"
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_BYTES = re.compile(r"(.*?) ?([kKMGT]i?)B?")
# By the decimal mark.
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(([0-9]{{1,30}}|[1-9][0-9]{{0,2}}([{other}][0-9]{{3}}){{1,9}})([{mark}][0-9]*)?"
        rf"|[{mark}][0-9]+)([eE][+-]?[0-9]{{1,2}})?"
    )
    for mark, other in (".,", ",.")
}


@dataclass(frozen=True, slots=True)
class JobRow:
    """`gpus`, `cpu` in thousandths and `memory` in bytes are for each pod."""

    name: str
    queue: str
    submitted_ms: int
    duration_ms: int
    pods: int = 1
    gpus: int = 0
    cpu: int = 0
    memory: int = 0
    priority: int = 0
    run_time_s: int = 0


def read_jobs(
    name: str, text: str, remark: Callable[[str], None] = lambda sentence: None
) -> list[JobRow]:
    """`remark` is told of ignored columns. Raises InputError, which names the file and the line."""
    try:
        separator, titles, records = _find_table(text)
        _drop_total(records)
        marks = _decimal_marks(separator, (cells for _, cells in records))
        jobs, pods = [], 0
        dated = any(_DATE.match(cells["submitted"]) for _, cells in records)
        for line, cells in records:
            jobs.append(_Record(line, cells, marks, dated).job())
            if (pods := pods + jobs[-1].pods) > MOST_PODS:
                raise Malformed(line, f"the jobs up to here have more than {MOST_PODS:,} pods")
    except Malformed as fault:
        raise InputError(f"{name}, line {fault.line}: {fault.sentence}") from None
    if not jobs:
        raise InputError(f"{name} has no jobs under its headings.")
    for sentence in _ignored_columns(titles):
        remark(sentence)
    return jobs


def _ignored_columns(titles: list[str]) -> Iterator[str]:
    """Each near miss has a sentence of its own, so that a long list cannot hide it."""
    headings = {title: _heading(title) for title in titles if title}
    absent = [each for each in OPTIONAL if each not in headings.values()]
    others = []
    for title, heading in headings.items():
        if heading in REQUIRED + OPTIONAL:
            continue
        # As in mem, or cpu_cores. A looser match would take end_time for run_time.
        near = [each for each in absent if len(heading) > 2 and each.startswith(heading)]
        near += filter(heading.startswith, absent)
        near += difflib.get_close_matches(heading, absent, 1, 0.8)
        if near:
            yield f"The table's column {title[:60]!r} is ignored. Did you mean {near[0]}?"
        else:
            others.append(repr(title[:60]))
    if len(others) == 1:
        yield f"The table's column {others[0]} is ignored."
    elif others:
        yield f"The table's columns {listed(others, _MOST_COLUMNS_NAMED)} are ignored."


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, None), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as fault:
        raise Malformed(reader.line_num, f"it is not CSV: {fault}") from None


def _heading(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", _SECONDS_IN_HEADING.sub("", cell.lower()))


def _find_table(text: str) -> tuple[str, list[str], list[tuple[int, dict[str, str]]]]:
    """The headings are the first row that has them all, by any of the separators."""
    nearest = (1, list(REQUIRED))
    for separator in _SEPARATORS:
        rows = _rows(text, separator)
        for _, (line, cells) in zip(range(_MOST_TITLE_ROWS), rows, strict=False):
            headings = list(map(_heading, cells))
            missing = [each for each in REQUIRED if each not in headings]
            if not missing:
                return separator, cells, list(_records(line, headings, rows))
            nearest = min(nearest, (line, missing), key=lambda each: len(each[1]))
    raise Malformed(
        nearest[0],
        f"no column is headed {listed(nearest[1])}. A jobs file is CSV with the columns "
        f"{listed(REQUIRED)}, and may have {listed(OPTIONAL)}",
    )


def _records(
    first: int, headings: list[str], rows: Iterable[tuple[int, list[str]]]
) -> Iterator[tuple[int, dict[str, str]]]:
    known = {each: headings.index(each) for each in REQUIRED + OPTIONAL if each in headings}
    for each in known:
        if headings.count(each) > 1:
            raise Malformed(first, f"two columns are headed {each}")
    for line, cells in rows:
        if any(cells[len(headings) :]):
            raise Malformed(
                line, "it has more cells than there are headings. Quote any that has the separator"
            )
        found = {each: cells[at] if at < len(cells) else "" for each, at in known.items()}
        # Files that were joined repeat their headings.
        if any(found.values()) and _heading(found["submitted"]) != "submitted":
            yield line, found


def _drop_total(records: list[tuple[int, dict[str, str]]]) -> None:
    """A row of sums reads like a job, but comes last and alone has no queue."""
    if len(records) > 1 and [i for i, r in enumerate(records) if not r[1]["queue"]] == [
        len(records) - 1
    ]:
        line, cells = records.pop()
        if not _TOTAL.fullmatch(cells["name"].lower()):
            raise Malformed(
                line, "only this last row has no queue. Give it one, or delete it if it is a total"
            )


def _decimal_marks(separator: str, records: Iterable[dict[str, str]]) -> str:
    """Those that the file may use. Only a number such as 1,500 is in doubt if both remain."""
    cells = (
        _GROUPING.sub("", cell)
        for record in records
        for column, cell in record.items()
        if column not in ("name", "queue") and not cell.isdecimal()
    )
    readings = {"".join(m for m in _NUMBERS if _NUMBERS[m].fullmatch(cell)) for cell in cells}
    proven = "".join(mark for mark in _NUMBERS if mark in readings)
    return proven or ("." if separator == "," else ".,")


@dataclass
class _Record:
    line: int
    cells: dict[str, str]
    marks: str
    # Whether the file has dates in `submitted`. Its clock is then Unix time.
    dated: bool

    def job(self) -> JobRow:
        if not self.cells["name"]:
            raise Malformed(self.line, "the job has no name")
        return JobRow(
            self.cells["name"],
            unicodedata.normalize("NFC", self.cells["queue"]),
            self._date_ms("submitted") if self.dated else self._milliseconds("submitted"),
            self._milliseconds("duration"),
            self._count("pods", least=1),
            self._count("gpus") if self._has("gpus") else 0,
            self._amount("cpu") if self._has("cpu") else 0,
            self._amount("memory") if self._has("memory") else 0,
            self._count("priority", least=-_LARGEST_COUNT) if self._has("priority") else 0,
            -(-self._milliseconds("run_time") // 1000) if self._has("run_time") else 0,
        )

    def _has(self, column: str) -> bool:
        return self.cells.get(column, "").lower() not in _NO_VALUE

    def _fault(self, column: str, wanted: str) -> Malformed:
        found = repr(self.cells[column][:60]) if self.cells[column] else "empty"
        return Malformed(self.line, f"{column} is {found}, and must be {wanted}")

    def _number(self, column: str, text: str) -> Decimal | None:
        text = _GROUPING.sub("", text).replace("\u2212", "-")
        readings = {
            Decimal(text.replace("," if mark == "." else ".", "").replace(",", "."))
            for mark in self.marks
            if _NUMBERS[mark].fullmatch(text)
        }
        if len(readings) > 1:
            either = " or ".join(f"{each.normalize():f}" for each in sorted(readings))
            raise self._fault(column, f"written with no thousands separator: it could be {either}")
        return next(iter(readings), None)

    def _count(self, column: str, least: int = 0) -> int:
        number = self._number(column, self.cells[column])
        if number is None or not least <= number <= _LARGEST_COUNT or number % 1:
            raise self._fault(column, f"a whole number from {least:,} to {_LARGEST_COUNT:,}")
        return int(number)

    def _milliseconds(self, column: str) -> int:
        text = self.cells[column]
        if (seconds := self._number(column, text)) is not None:
            found: int | None = round(1000 * seconds)
        elif clock := _ON_A_CLOCK.fullmatch(text):
            parts = zip(clock.groups("0"), (86400, 3600, 60, 1), strict=True)
            found = 1000 * sum(int(count) * unit_s for count, unit_s in parts)
        else:
            found = parse_duration_ms(text.replace(" ", ""))
        if found is None or not 0 <= found <= 1000 * _LATEST_S:
            forms = (
                f"1:30:00, 90m, 2d or {_A_DATE}" if column == "submitted" else "1:30:00, 90m or 2d"
            )
            raise self._fault(column, f"seconds from 0 to {_LATEST_S:,}, or like {forms}")
        return found

    def _date_ms(self, column: str) -> int:
        text = self.cells[column]
        with suppress(ValueError):
            time = datetime.fromisoformat(text)
            seconds = time.replace(tzinfo=time.tzinfo or UTC).timestamp()
            if _DATE.match(text) and 0 <= seconds <= _LATEST_S:
                return round(1000 * seconds)
        raise self._fault(column, f"like {_A_DATE}, since the column has dates")

    def _amount(self, column: str) -> int:
        text, unit = self.cells[column], ""
        if with_unit := _BYTES.fullmatch(text):
            text, unit = with_unit[1], "k" if with_unit[2] == "K" else with_unit[2]
        number = self._number(column, text)
        try:
            found = parse_amounts({column: text if number is None else f"{number:f}{unit}"})[column]
        except ValueError:
            raise self._fault(column, "a quantity, such as 2, 500m or 16Gi") from None
        if column == "memory" and 0 < found < _LEAST_BYTES:
            raise self._fault(column, "given with its unit, such as 16Gi")
        return found
