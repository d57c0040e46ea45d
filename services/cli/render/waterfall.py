"""Draws a trace in a terminal: a line for each span, with a bar for its time."""

import sys

from wakeline.events.words import counted
from wakeline.projections.traces.views import SpanView
from wakeline.services.common.query.traces import TraceReport
from wakeline.services.common.runtime.moments import format_time
from wakeline.services.common.runtime.terminal import notice, print_table, say

_BAR_CELLS = 20
_UNICODE, _ASCII = "·█▒◆", ".#=*"


def print_waterfall(report: TraceReport) -> None:
    spans = report.spans
    if not spans:
        say(f"{report.thing} has no spans yet.")
        return
    first_ms = min(span.start_ms for span in spans)
    last_ms = max(_end_ms(span, report) for span in spans)
    say(
        f"{report.thing}: {counted(len(spans), 'span')} over {_length(last_ms - first_ms)}, "
        f"from {format_time(first_ms)}"
    )
    for id, joined in dict.fromkeys((span.trace_id, span.joined) for span in spans[:500]):
        say(f"trace {id} (its submitter's)" if joined else f"trace {id}")
    say()
    glyphs = _UNICODE if "utf" in (sys.stdout.encoding or "").lower() else _ASCII
    rows = (
        (
            "  " * span.depth + span.name,
            span.writer,
            "+" + _length(span.start_ms - first_ms),
            _took(span, report),
            _bar(span, report, first_ms, max(1, last_ms - first_ms), glyphs),
            span.position,
            span.message + (f" [error: {span.error}]" if span.error else ""),
        )
        for span in spans
    )
    print_table(("SPAN", "WRITER", "START", "TOOK", "TIMELINE", "POSITION", "WHAT"), rows)
    if report.more_pods:
        notice("Older pods are left out. Raise --pods to see them.")


def _end_ms(span: SpanView, report: TraceReport) -> int:
    return max(span.start_ms, report.until_ms) if span.end_ms is None else span.end_ms


def _took(span: SpanView, report: TraceReport) -> str:
    length = _length(_end_ms(span, report) - span.start_ms)
    return "-" if span.instant else f"{length}, open" if span.end_ms is None else length


def _bar(span: SpanView, report: TraceReport, first_ms: int, whole_ms: int, glyphs: str) -> str:
    empty, ended, still_open, instant = list(glyphs)
    first, last = (
        min(_BAR_CELLS - 1, (time_ms - first_ms) * _BAR_CELLS // whole_ms)
        for time_ms in (span.start_ms, _end_ms(span, report))
    )
    glyph = instant if span.instant else still_open if span.end_ms is None else ended
    return (empty * first + glyph * (last - first + 1)).ljust(_BAR_CELLS, empty)


def _length(length_ms: int) -> str:
    if length_ms < 1000:
        return f"{length_ms}ms"
    if length_ms < 60_000:
        return f"{length_ms // 10 / 100:g}s"
    minutes, seconds = divmod(length_ms // 1000, 60)
    return f"{minutes}m{seconds:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"
