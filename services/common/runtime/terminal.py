"""Printing. Results go to standard output, notices to standard error, and text stays text."""

import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import msgspec

# Control characters, and those that reorder or break a line.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_LEFT_BY_JSON = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str, *, keep_lines: bool = False) -> str:
    """Spell out whatever a terminal would act on."""
    if keep_lines:
        return "\n".join(map(printable, text.split("\n")))
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def say(text: str = "") -> None:
    print(printable(text))


def notice(text: str) -> None:
    print(printable(text), file=sys.stderr)


def print_json(value: object, *, one_line: bool = False) -> None:
    # msgspec, since amounts can pass 64 bits.
    data = msgspec.json.encode(value)
    text = (data if one_line else msgspec.json.format(data)).decode()
    print(_LEFT_BY_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain columns, as kubectl prints them, so that grep and awk work. Nothing is cut."""
    cells = [list(headings), *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("   ".join(map(str.ljust, row, widths)).rstrip())


def print_section(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A table after an empty line, or nothing if it has no rows."""
    if listed := list(rows):
        say()
        print_table(headings, listed)


@contextmanager
def progress(activity: str) -> Iterator[Callable[[int, int], None]]:
    """Tell how far long work has come: on one line in a terminal, and seldom elsewhere."""
    in_terminal = sys.stderr.isatty()
    every_s = 0.5 if in_terminal else 5
    due_s, shown = time.monotonic() + every_s, False

    def update(done: int, total: int) -> None:
        nonlocal due_s, shown
        if time.monotonic() >= due_s:
            due_s, shown = time.monotonic() + every_s, True
            line = f"{activity}: {done * 100 // max(total, 1)}% ({done:,} of {total:,})"
            print(line, end="\r" if in_terminal else "\n", file=sys.stderr, flush=True)

    try:
        yield update
    finally:
        if shown and in_terminal:
            print("\x1b[2K", end="", file=sys.stderr, flush=True)
