"""`wakeline ui`."""

import asyncio
from typing import Annotated

from wakeline.events.log.interface import LogDamaged
from wakeline.services.cli.options import Format, LogLevel, MessageFormat, ServiceOptions, Verbosity
from wakeline.services.cli.process import on_stop_signal, serve
from wakeline.services.cli.tracing import trace_export
from wakeline.services.cli.web import DEFAULT_ADDRESS, PageOptions, make_page
from wakeline.services.common.runtime.location import Flag, LogOptions
from wakeline.services.common.runtime.messages import announce


async def command(
    where: LogOptions,
    page_options: PageOptions,
    listen: Annotated[
        str, Flag("HOST:PORT for the page, health checks and metrics.", "Service")
    ] = DEFAULT_ADDRESS,
    verbosity: Verbosity = LogLevel.INFO,
    message_format: MessageFormat = Format.TEXT,
) -> None:
    """Serve a read-only web page of the cluster and its history, from a live log or a file.

    It exports traces if OTEL_EXPORTER_OTLP_ENDPOINT is set.
    """
    page = make_page(where, page_options, listen)
    service = ServiceOptions(listen=listen, verbosity=verbosity, message_format=message_format)
    runnables = trace_export(where)

    try:
        await serve([], where, service, runnables=runnables, routes=[page.add_routes])
    except* LogDamaged as damage:
        if page.address is None:
            raise
        # Nothing can follow such a log, but what comes before the damage is worth seeing.
        stopped = asyncio.Event()
        on_stop_signal(stopped.set)
        async with page.alone(page.address):
            announce(f"{damage.exceptions[0]} The page shows what can be read.")
            await stopped.wait()
