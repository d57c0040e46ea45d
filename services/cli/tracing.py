"""Gives a command the live export of traces, if the OTEL_* variables ask for it."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from wakeline.services.common.runtime.host import Runnable
from wakeline.services.common.runtime.location import LogOptions
from wakeline.services.common.telemetry.settings import export_settings, origin_of

if TYPE_CHECKING:
    from wakeline.services.gateway.spans import GatewaySpans


def trace_export(where: LogOptions) -> list[Runnable]:
    """One runnable, or none."""
    settings = export_settings(os.environ)
    if settings is None:
        return []
    from wakeline.services.common.telemetry.live import LiveTraces
    from wakeline.services.common.telemetry.otlp import Sender

    return [LiveTraces(lambda log: Sender(settings, origin_of(log, where.cluster)), settings)]


@asynccontextmanager
async def gateway_spans(where: LogOptions) -> AsyncIterator["GatewaySpans | None"]:
    settings = export_settings(os.environ)
    if settings is None:
        yield None
        return
    from wakeline.services.common.telemetry.otlp import own_tracer
    from wakeline.services.gateway.spans import GatewaySpans

    with own_tracer(settings, "gateway", where.cluster) as tracer:
        yield GatewaySpans(tracer)
