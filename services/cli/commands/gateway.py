"""`wakeline gateway`."""

import logging
import random
from typing import Annotated

from wakeline.services.cli.options import Format, LogLevel, LogOptions, ServiceOptions, option
from wakeline.services.cli.serving import parse_size, run, serve
from wakeline.services.runtime.host import Host

logger = logging.getLogger(__name__)


def command(
    where: LogOptions,
    listen: Annotated[str, option("--listen", "HOST:PORT for requests.")] = "127.0.0.1:9000",
    namespace: Annotated[
        str, option("--namespace", "The namespace of paths that do not name one.")
    ] = "default",
    max_request_size: Annotated[
        str, option("--max-request-size", "Refuse a larger body with 413.")
    ] = "16Mi",
    timeout_seconds: Annotated[
        float, option("--timeout-seconds", "How long a server may take over one call.", min=0.001)
    ] = 60,
    metrics_listen: Annotated[
        str | None, option("--metrics-listen", "HOST:PORT for /metrics.", "Service")
    ] = None,
    verbosity: Annotated[
        LogLevel, option("--verbosity", "How much to say on standard error.", "Service")
    ] = LogLevel.INFO,
    message_format: Annotated[
        Format, option("--message-format", "How to say it.", "Service")
    ] = Format.TEXT,
) -> None:
    """Serve Open Inference REST requests for models, pipelines and experiments.

    It only reads the log, so run as many as you like. It authenticates nobody.
    """
    from wakeline.services.gateway.http import http_sender, listening, request_times
    from wakeline.services.gateway.service import Gateway
    from wakeline.services.telemetry.endpoints import REGISTRY
    from wakeline.services.telemetry.listening import parse_address

    address = parse_address(listen)
    most_bytes = parse_size("--max-request-size", max_request_size) or 0
    service = ServiceOptions(
        listen=metrics_listen, verbosity=verbosity, message_format=message_format
    )
    times = request_times()

    async def main() -> None:
        async with http_sender() as send:
            gateway = Gateway(send, random.Random(), timeout_s=timeout_seconds)
            front = listening(
                gateway, address, namespace=namespace, most_bytes=most_bytes, times=times
            )
            async with front as taken:

                async def route(process: Host) -> None:
                    logger.info("The gateway listens at http://%s.", taken)
                    await gateway.follow(process.follower)

                await serve(
                    [],
                    where,
                    service,
                    companions=[route],
                    routes=[lambda app, _: app[REGISTRY].register(times)],
                )

    run(main())
