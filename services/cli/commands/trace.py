"""`wakeline trace`."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from wakeline.events.errors import InputError, WakelineError
from wakeline.services.cli.location import cluster_dir, log_for_reading
from wakeline.services.cli.options import Format, LogOptions, Namespace, Output
from wakeline.services.cli.serving import run
from wakeline.services.cli.terminal import counted, notice, print_json, progress
from wakeline.services.reading.moments import parse_moment
from wakeline.services.runtime.clock import Clock
from wakeline.services.telemetry.settings import ExportSettings, Origin, export_settings, origin_of

if TYPE_CHECKING:
    from wakeline.services.telemetry.past import TraceReport


def command(
    thing: Annotated[
        str,
        typer.Argument(
            help="Such as pod/web-0, workerset/train, model/iris, writer/shim, or recovery."
        ),
    ],
    where: LogOptions,
    namespace: Namespace = None,
    at: Annotated[
        str | None, typer.Option(help="Up to a position (412.3), a time, or an age ('10m ago').")
    ] = None,
    pods: Annotated[int, typer.Option(help="Show so many of its newest pods.", min=1)] = 50,
    export: Annotated[
        bool, typer.Option("--export", help="Also send it to OTEL_EXPORTER_OTLP_ENDPOINT.")
    ] = False,
    output: Output = Format.TEXT,
) -> None:
    """Show a thing's trace as a waterfall, or export it over OTLP. It is made from the log."""
    from wakeline.services.cli.waterfall import print_waterfall
    from wakeline.services.forensics.indexed import open_indexed
    from wakeline.services.telemetry.past import find_traced, trace_of

    moment = None if at is None else parse_moment(at, Clock().now_ms())
    settings = export_settings(os.environ) if export else None
    if export and settings is None:
        raise InputError(
            "--export needs a collector. Set OTEL_EXPORTER_OTLP_ENDPOINT, such as "
            "http://localhost:4318, and leave OTEL_SDK_DISABLED and OTEL_TRACES_EXPORTER unset."
        )

    async def main() -> tuple["TraceReport", Origin]:
        async with log_for_reading(where) as log:
            with progress("Indexing records") as update:
                async with open_indexed(log, cluster_dir(where) / "index", update) as indexed:
                    found = await find_traced(indexed, thing, namespace)
                    report = await trace_of(indexed, found, moment, pods)
                    return report, origin_of(log, where.cluster)

    report, origin = run(main())
    if output is Format.JSON:
        print_json(report)
    else:
        print_waterfall(report)
    if settings:
        _export(report, settings, origin)


def _export(report: "TraceReport", settings: ExportSettings, origin: Origin) -> None:
    from wakeline.services.telemetry.otlp import ExportFailed, Sender

    sender, spans = Sender(settings, origin), report.spans
    try:
        for first in range(0, len(spans), settings.batch_spans):
            sender.send(spans[first : first + settings.batch_spans], report.until_ms)
    except ExportFailed as fault:
        raise WakelineError(
            f"The collector did not take the trace: {fault} Check OTEL_EXPORTER_OTLP_ENDPOINT."
        ) from None
    finally:
        sender.close()
    notice(f"Exported {counted(len(spans), 'span')}.")
