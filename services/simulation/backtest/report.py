"""A backtest as one HTML file that can be mailed: it has no script, and loads nothing."""

from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files

import numpy as np

from wakeline.events.words import counted, span
from wakeline.services.common.runtime.terminal import printable
from wakeline.services.simulation.backtest import wording
from wakeline.services.simulation.backtest.charts import (
    Axis,
    averages,
    chart,
    round_step,
    value_axis,
)
from wakeline.services.simulation.backtest.figures import capacity
from wakeline.services.simulation.backtest.outcome import Outcome, Summary, courses_of
from wakeline.services.simulation.backtest.period import Job
from wakeline.services.simulation.backtest.wording import ACTUAL, BACKTEST

_MOST_QUEUES_CHARTED = 24
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_PERCENTILES = Axis(100, 25, lambda share: f"{share:.0f}%")


def report(outcome: Outcome, summary: Summary, changes: Sequence[str]) -> str:
    style = (files(__package__) / "static" / "report.css").read_text("utf-8")
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        f"<title>Wakeline backtest</title><style>{style}</style><h1>Wakeline backtest</h1>",
        _tag("p", wording.title(summary, changes)),
        *_table(summary),
    ]
    for heading, lines in wording.remarks(summary, changes):
        parts += [_tag("h2", heading), "<ul>", *(_tag("li", line) for line in lines), "</ul>"]
    parts += _section(outcome, summary, None, outcome.period.jobs)
    busiest = sorted(summary.queues, key=lambda each: -each.backtest.utilisation[summary.resource])
    for each in busiest[:_MOST_QUEUES_CHARTED] if len(busiest) > 1 else ():
        parts += _section(outcome, summary, each.name, outcome.queues[each.name])
    if left_out := busiest[_MOST_QUEUES_CHARTED:]:
        parts.append(_tag("p", f"No charts for the {counted(len(left_out), 'least busy queue')}."))
    return "\n".join(parts) + "\n</html>\n"


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(printable(text))}</{name}>"


def _table(summary: Summary) -> Iterator[str]:
    headings, rows = wording.table(summary)
    yield f'<div class="table"><table><tr>{"".join(_tag("th", each) for each in headings)}</tr>'
    for row in rows:
        cells = "".join(_tag("td", cell) for cell in row)
        yield f'<tr class="{row[1]}">{cells}</tr>' if summary.actual else f"<tr>{cells}</tr>"
    yield "</table></div>"
    yield (
        '<p class="note">A wait is all the time for which a job did not run. Use is a share of '
        "the whole cluster.</p>"
    )


def _section(
    outcome: Outcome, summary: Summary, queue: str | None, jobs: list[Job]
) -> Iterator[str]:
    resource, extent = summary.resource, (outcome.start_ms, outcome.end_ms)
    used: dict[str, Sequence[float]] = {}
    waiting: dict[str, Sequence[float]] = {}
    waits: dict[str, Sequence[float]] = {}
    if queue is None:
        used["room"] = averages(capacity(outcome.backtest.nodes, resource, extent[1]), *extent)
    for name, side in ((ACTUAL, outcome.actual), (BACKTEST, outcome.backtest)):
        if side:
            courses = courses_of(side, jobs)
            used[name] = averages((load for c in courses for load in c.loads(resource)), *extent)
            waiting[name] = averages(((*wait, 1) for c in courses for wait in c.waits), *extent)
            if waited_s := [each.waited_ms / 1000 for each in courses if each.has_wait]:
                waits[name] = np.percentile(waited_s, range(101), method="inverted_cdf").tolist()
    length_s = max(summary.end - summary.start, 1)
    time = Axis(length_s, round_step(length_s, of_time=True), span)
    keys = {"room": "what the backtest's nodes offer", ACTUAL: ACTUAL, BACKTEST: BACKTEST}
    yield f"<section>{_tag('h2', queue or 'All queues')}<p>"
    yield from (f'<span class="key {name}">{keys[name]}</span>' for name in used)
    yield '</p><div class="charts">'
    for title, lines in ((f"{wording.unit_of(resource)} in use", used), ("Jobs waiting", waiting)):
        yield chart(f"{title}, over time", lines, time, value_axis(_most(lines), "{:,.0f}".format))
    wait_axis = value_axis(_most(waits), span, of_time=True)
    yield chart("Wait, by percentile of jobs", waits, _PERCENTILES, wait_axis)
    yield "</div></section>"


def _most(lines: dict[str, Sequence[float]]) -> float:
    return max(map(max, lines.values()), default=0)
