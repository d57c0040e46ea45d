"""A backtest's findings in words, the same for the terminal and the report."""

from collections.abc import Iterator, Sequence

from wakeline.events.facts.devices import is_class_resource
from wakeline.events.words import counted, duration, listed, span
from wakeline.services.simulation.backtest.figures import Figures
from wakeline.services.simulation.backtest.outcome import SAME_WITHIN_MS, Summary

ACTUAL, BACKTEST = "actual", "backtest"
_MOST_REASONS = 5


def unit_of(resource: str) -> str:
    name = (
        resource.partition(".")[0] if is_class_resource(resource) else resource.rpartition("/")[2]
    )
    return name.upper() if name in ("cpu", "gpu", "tpu") else name


def title(summary: Summary, changes: Sequence[str]) -> str:
    jobs = counted((summary.actual or summary.backtest).jobs, "job")
    when = f" from {summary.since}" if summary.since else ""
    how = listed(changes) or (
        "Wakeline as the scheduler" if summary.recording else "nothing changed"
    )
    return f"{jobs} in {span(summary.end - summary.start)}{when}, with {how}."


def table(summary: Summary) -> tuple[list[str], list[list[str]]]:
    unit = unit_of(summary.resource)
    headings = ["Queue", *(["Run"] if summary.actual else []), "Jobs", "Waiting", "Mean wait"]
    headings += ["Median", "p95", "Longest", f"{unit} use", "Evictions", f"Lost {unit}-h"]
    groups = [(each.name, each.actual, each.backtest) for each in summary.queues]
    if len(groups) != 1:
        groups.append(("(all)", summary.actual, summary.backtest))
    rows = []
    for name, actual, backtest in groups:
        if actual:
            rows.append([name, ACTUAL, *_cells(actual, summary.resource)])
        rows.append([name, *([BACKTEST] if actual else []), *_cells(backtest, summary.resource)])
    return headings, rows


def remarks(summary: Summary, changes: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Headings, each with its sentences."""
    if (agreement := summary.agreement) and (gaps := agreement.difference_seconds):
        lines = [
            f"{agreement.same:,} of {counted(agreement.jobs, 'job')} waited as long as in the log, "
            f"to within {duration(SAME_WITHIN_MS)}. The median difference is {span(gaps.median)}, "
            f"the 95th percentile {span(gaps.p95)}, and the largest {span(gaps.longest)}."
        ]
        is_control = not changes and not summary.recording
        yield "Error of the replay" if is_control else "Difference from the log", lines
    if reasons := list(summary.still_waiting.items()):
        lines = [f"{counted(count, 'pod')}: {why}" for why, count in reasons[:_MOST_REASONS]]
        if others := sum(count for _, count in reasons[_MOST_REASONS:]):
            lines.append(f"{counted(others, 'pod')} for other reasons")
        yield "Still waiting at the end of the backtest", lines
    yield "Assumed", summary.assumptions


def _cells(figures: Figures, resource: str) -> list[str]:
    waits = figures.wait_seconds
    spans = map(span, (waits.mean, waits.median, waits.p95, waits.longest)) if waits else "----"
    return [
        f"{figures.jobs:,}",
        f"{figures.waiting:,}",
        *spans,
        f"{figures.utilisation[resource]:.1%}",
        f"{figures.evictions:,}",
        f"{figures.lost_resource_seconds[resource] / 3600:,.1f}",
    ]
