"""`wakeline webhook`."""

import asyncio
import contextlib
from typing import Annotated

from wakeline.services.cli.options import (
    Format,
    KubeOptions,
    LogLevel,
    MessageFormat,
    SchedulerName,
    Verbosity,
)
from wakeline.services.common.runtime.location import Flag
from wakeline.services.common.runtime.messages import send_messages_to_stderr


async def command(
    access: KubeOptions,
    configuration: Annotated[
        str, Flag("The MutatingWebhookConfiguration that calls it.")
    ] = "wakeline-namespaces",
    listen: Annotated[str, Flag("HOST:PORT for HTTPS.", "Service")] = "9443",
    scheduler_name: SchedulerName = "wakeline",
    verbosity: Verbosity = LogLevel.INFO,
    message_format: MessageFormat = Format.TEXT,
) -> None:
    """Give Wakeline the new pods of namespaces with the label wakeline.dev/schedule=true.

    The chart runs it where the cluster has no MutatingAdmissionPolicy. It needs no log, and makes
    and renews its own certificate.
    """
    from wakeline.services.cli.kubernetes import kubernetes
    from wakeline.services.common.telemetry.listening import parse_address
    from wakeline.services.webhook.service import serve_webhook

    address = parse_address(listen)
    send_messages_to_stderr(verbosity, message_format)
    # A stop signal cancels the command.
    with contextlib.suppress(asyncio.CancelledError):
        async with kubernetes(access) as kube:
            await serve_webhook(kube, address, configuration, scheduler_name)
