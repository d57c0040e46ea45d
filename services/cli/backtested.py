"""What `backtest` prints and saves."""

import os
from collections.abc import Sequence
from pathlib import Path

from wakeline.events.errors import InputError
from wakeline.services.common.runtime.terminal import notice, print_table, say
from wakeline.services.simulation.backtest import wording
from wakeline.services.simulation.backtest.outcome import Outcome, Summary


def print_summary(summary: Summary, changes: Sequence[str]) -> None:
    say(wording.title(summary, changes))
    say()
    headings, rows = wording.table(summary)
    print_table([each.upper() for each in headings], rows)
    for heading, lines in wording.remarks(summary, changes):
        say()
        say(f"{heading}:")
        for line in lines:
            say(f"  {line}")


def check_report_path(path: Path) -> None:
    """Before the run, which may be long."""
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder. Give --html the name of a file.")
    if os.path.isfile(path) and path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path} is not an HTML file, so the report will not replace it.")
    if not os.path.isdir(path.parent):
        raise InputError(f"Cannot save the report: there is no folder {path.parent}.")


def save_report(path: Path, outcome: Outcome, summary: Summary, changes: Sequence[str]) -> None:
    from wakeline.services.simulation.backtest.report import report

    try:
        path.write_text(report(outcome, summary, changes), "utf-8", "replace")
    except OSError as fault:
        raise InputError(f"Cannot save the report as {path}: {fault.strerror}.") from None
    notice(f"Saved the report as {path}.")
