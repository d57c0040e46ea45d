"""`wakeline trace`."""

import os
from typing import Annotated

import typer

from wakeline.events.errors import InputError, WakelineError
from wakeline.events.words import counted
from wakeline.services.cli.options import Format, Namespace, Output
from wakeline.services.cli.querying import At, SecondWord, ask, joined
from wakeline.services.cli.render.waterfall import print_waterfall
from wakeline.services.common.query.indexed import IndexedLog
from wakeline.services.common.query.traces import (
    DEFAULT_POD_LIMIT,
    TraceReport,
    find_traced,
    trace_of,
)
from wakeline.services.common.runtime.location import LogOptions
from wakeline.services.common.runtime.moments import moment_from
from wakeline.services.common.runtime.terminal import notice, print_json
from wakeline.services.common.telemetry.settings import (
    ExportSettings,
    Origin,
    export_settings,
    origin_of,
)

_THING_HELP = "Such as pod/web-0, workerset/train, model/iris, writer/shim, or recovery."


def command(
    where: LogOptions,
    thing: Annotated[str, typer.Argument(metavar="THING", help=_THING_HELP)],
    second_word: SecondWord = None,
    namespace: Namespace = None,
    at: At = None,
    pods: Annotated[
        int, typer.Option(help="Show so many of its newest pods.", min=1)
    ] = DEFAULT_POD_LIMIT,
    export: Annotated[
        bool, typer.Option("--export", help="Also send it to OTEL_EXPORTER_OTLP_ENDPOINT.")
    ] = False,
    output: Output = Format.TEXT,
) -> None:
    """Show a thing's trace as a waterfall, or export it over OTLP. It is made from the log."""
    moment = moment_from(at)
    settings = export_settings(os.environ) if export else None
    if export and settings is None:
        raise InputError(
            "--export needs a collector. Set OTEL_EXPORTER_OTLP_ENDPOINT, such as "
            "http://localhost:4318, and leave OTEL_SDK_DISABLED and OTEL_TRACES_EXPORTER unset."
        )

    async def question(indexed: IndexedLog) -> tuple[TraceReport, Origin]:
        found = await find_traced(indexed, joined(thing, second_word), namespace)
        return await trace_of(indexed, found, moment, pods), origin_of(indexed.log, where.cluster)

    def show(answer: tuple[TraceReport, Origin]) -> None:
        report, origin = answer
        if output is Format.JSON:
            print_json(report)
        else:
            print_waterfall(report)
        if settings:
            _export(report, settings, origin)

    ask(where, question, show, up_to=moment)


def _export(report: TraceReport, settings: ExportSettings, origin: Origin) -> None:
    from wakeline.services.common.telemetry.otlp import ExportFailed, Sender

    sender, spans = Sender(settings, origin), report.spans
    try:
        for first in range(0, len(spans), settings.batch_spans):
            sender.send(spans[first : first + settings.batch_spans], report.until_ms)
    except ExportFailed as fault:
        raise WakelineError(
            f"The collector did not take the trace: {str(fault).rstrip('.')}. "
            "Check OTEL_EXPORTER_OTLP_ENDPOINT."
        ) from None
    finally:
        sender.close()
    notice(f"Exported {counted(len(spans), 'span')}.")
