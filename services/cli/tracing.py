"""Gives a command the live export of traces, if the OTEL_* variables ask for it."""

import os

from wakeline.services.cli.options import LogOptions
from wakeline.services.runtime.host import Companion
from wakeline.services.telemetry.settings import export_settings, origin_of


def trace_export(where: LogOptions) -> list[Companion]:
    """One companion, or none."""
    settings = export_settings(os.environ)
    if settings is None:
        return []
    from wakeline.services.telemetry.live import LiveTraces
    from wakeline.services.telemetry.otlp import Sender

    return [LiveTraces(lambda log: Sender(settings, origin_of(log, where.cluster)), settings)]
