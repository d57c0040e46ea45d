"""`wakeline trace`."""

import os
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager
from typing import Annotated

import typer
from msgspec import Struct

from wakeline.events.errors import InputError, WakelineError
from wakeline.events.words import counted
from wakeline.projections.traces.views import SpanView
from wakeline.services.cli.options import Format, Namespace, Output
from wakeline.services.cli.querying import At, SecondWord, Since, Until, ask, joined
from wakeline.services.cli.render.waterfall import print_waterfall
from wakeline.services.common.query.indexed import IndexedLog
from wakeline.services.common.query.liveness import Listener
from wakeline.services.common.query.trace_period import period_of, spans_between
from wakeline.services.common.query.traces import (
    DEFAULT_POD_LIMIT,
    TraceReport,
    find_traced,
    time_reached,
    trace_of,
)
from wakeline.services.common.runtime.location import LogOptions
from wakeline.services.common.runtime.moments import format_time, moment_from
from wakeline.services.common.runtime.terminal import (
    notice,
    print_json,
    print_section,
    progress,
    say,
)
from wakeline.services.common.telemetry.settings import (
    ExportSettings,
    Origin,
    export_settings,
    origin_of,
)

_THING_HELP = "Such as pod/web-0, job/train, node/gpu-7, model/iris, writer/shim, or recovery."
_FAILURES_SHOWN = 50


def command(
    where: LogOptions,
    thing: Annotated[str | None, typer.Argument(metavar="THING", help=_THING_HELP)] = None,
    second_word: SecondWord = None,
    namespace: Namespace = None,
    at: At = None,
    since: Since = None,
    until: Until = None,
    pods: Annotated[
        int, typer.Option(help="The most pods to show, the newest.", min=1)
    ] = DEFAULT_POD_LIMIT,
    export: Annotated[
        bool, typer.Option("--export", help="Also send it to OTEL_EXPORTER_OTLP_ENDPOINT.")
    ] = False,
    output: Output = Format.TEXT,
) -> None:
    """Show where the time went for a pod, job or node, as a trace. It can go to OTLP too.

    With --since or --until and no THING, it takes every trace of that period.
    """
    if at is not None and until is not None:
        raise InputError("--at and --until both say where the trace ends. Give one.")
    if thing is None and since is None and until is None:
        raise InputError("Name a thing, such as pod/web-0, or a period, such as --since '1h ago'.")
    start, end = moment_from(since, bare_index=0), moment_from(until if at is None else at)
    settings = export_settings(os.environ) if export else None
    if export and settings is None:
        raise InputError(
            "--export needs a collector. Set OTEL_EXPORTER_OTLP_ENDPOINT, such as "
            "http://localhost:4318, and leave OTEL_SDK_DISABLED and OTEL_TRACES_EXPORTER unset."
        )

    async def of_thing(indexed: IndexedLog, listener: Listener) -> tuple[TraceReport, Origin]:
        found = await find_traced(indexed, joined(thing or "", second_word), namespace)
        first, _ = await period_of(indexed, start, end)
        report = await trace_of(indexed, found, end, pods, first, listener)
        return report, origin_of(indexed.log, where.cluster)

    def show_thing(answer: tuple[TraceReport, Origin]) -> None:
        report, origin = answer
        (print_json if output is Format.JSON else print_waterfall)(report)
        with _exporting(settings, origin, report.until_ms) as send:
            for span in report.spans:
                send(span)

    async def of_period(indexed: IndexedLog, listener: Listener) -> _Period:
        first, last = await period_of(indexed, start, end)
        period = _Period(until_ms=await time_reached(indexed, end, listener))
        with (
            _exporting(settings, origin_of(indexed.log, where.cluster), period.until_ms) as send,
            progress("Tracing records") as update,
        ):
            async with aclosing(spans_between(indexed, first, last, namespace, update)) as spans:
                async for span in spans:
                    period.add(span, keep=output is Format.JSON)
                    send(span)
        return period

    if thing is None:
        ask(where, of_period, print_json if output is Format.JSON else _print_period, up_to=end)
    else:
        ask(where, of_thing, show_thing, up_to=end)


class _Period(Struct):
    """For text, `spans` has only the first failures, so that a long period takes no memory."""

    until_ms: int
    count: int = 0
    errors: int = 0
    spans: list[SpanView] = []

    def add(self, span: SpanView, *, keep: bool) -> None:
        self.count += 1
        self.errors += bool(span.error)
        if keep or (span.error and self.errors <= _FAILURES_SHOWN):
            self.spans.append(span)


def _print_period(period: _Period) -> None:
    say(f"{counted(period.count, 'span')}, {period.errors:,} with an error")
    failures = sorted(period.spans, key=lambda span: span.start_ms)
    rows = ((format_time(s.start_ms), s.name, s.thing, s.trace_id, s.error) for s in failures)
    print_section(("TIME", "SPAN", "THING", "TRACE", "ERROR"), rows)
    if period.errors > len(failures):
        notice(f"Only {len(failures)} errors are shown. -o json has every span.")


@contextmanager
def _exporting(
    settings: ExportSettings | None, origin: Origin, until_ms: int
) -> Iterator[Callable[[SpanView], None]]:
    """Gives a function that sends spans in batches, or drops them if there are no settings."""
    if settings is None:
        yield lambda span: None
        return
    from wakeline.services.common.telemetry.otlp import ExportFailed, Sender

    sender, sent = Sender(settings, origin), 0
    batch: list[SpanView] = []

    def flush() -> None:
        nonlocal sent
        if batch:
            sender.send(batch, until_ms)
            sent += len(batch)
            batch.clear()

    def send(span: SpanView) -> None:
        batch.append(span)
        if len(batch) >= settings.batch_spans:
            flush()

    try:
        yield send
        flush()
    except ExportFailed as fault:
        after = f", after {counted(sent, 'span')}" if sent else ""
        raise WakelineError(
            f"The collector did not take the trace{after}: {str(fault).rstrip('.')}. "
            "Check OTEL_EXPORTER_OTLP_ENDPOINT."
        ) from None
    finally:
        sender.close()
    notice(f"Exported {counted(sent, 'span')}.")
