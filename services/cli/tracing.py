"""Gives a command the live export of traces, if the OTEL_* variables ask for it."""

import os

from wakeline.services.common.runtime.host import Runnable
from wakeline.services.common.runtime.location import LogOptions
from wakeline.services.common.telemetry.settings import export_settings, origin_of


def trace_export(where: LogOptions) -> list[Runnable]:
    """One runnable, or none."""
    settings = export_settings(os.environ)
    if settings is None:
        return []
    from wakeline.services.common.telemetry.live import LiveTraces
    from wakeline.services.common.telemetry.otlp import Sender

    return [LiveTraces(lambda log: Sender(settings, origin_of(log, where.cluster)), settings)]
