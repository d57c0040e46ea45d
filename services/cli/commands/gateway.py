"""`wakeline gateway`."""

import logging
import random
from typing import Annotated

from wakeline.events.errors import InputError
from wakeline.projections.scopes import Scope
from wakeline.services.cli.options import Format, LogLevel, MessageFormat, ServiceOptions, Verbosity
from wakeline.services.cli.process import parse_size, serve
from wakeline.services.cli.tracing import gateway_spans
from wakeline.services.common.runtime.host import Host
from wakeline.services.common.runtime.location import Flag, LogOptions

logger = logging.getLogger(__name__)


async def command(
    where: LogOptions,
    listen: Annotated[str, Flag("HOST:PORT for requests.")] = "127.0.0.1:9000",
    namespace: Annotated[str, Flag("The namespace of paths that do not name one.")] = "default",
    max_request_size: Annotated[str, Flag("Refuse a larger body with 413.")] = "16Mi",
    max_response_size: Annotated[
        str | None,
        Flag("Answer 502 if a server sends more. By default 64Mi, or the request size if larger."),
    ] = None,
    max_in_flight_size: Annotated[
        str | None,
        Flag(
            "What all requests and answers may hold at once. By default 256Mi, "
            "or four times the larger of the other two sizes if that is more."
        ),
    ] = None,
    client_timeout_seconds: Annotated[
        float, Flag("How long a client may take to send or read 64Ki.", min=0.001)
    ] = 20,
    timeout_seconds: Annotated[
        float, Flag("How long a server may take over one call.", min=0.001)
    ] = 60,
    metrics_listen: Annotated[str | None, Flag("HOST:PORT for /metrics.", "Service")] = None,
    verbosity: Verbosity = LogLevel.INFO,
    message_format: MessageFormat = Format.TEXT,
) -> None:
    """Serve Open Inference REST requests for models, pipelines and experiments.

    It only reads the log, so run as many as you like. It authenticates nobody.
    It exports spans if OTEL_EXPORTER_OTLP_ENDPOINT is set.
    """
    from wakeline.services.common.telemetry.endpoints import REGISTRY
    from wakeline.services.common.telemetry.listening import parse_address
    from wakeline.services.gateway.bodies import keep_large_bodies_off_the_heap
    from wakeline.services.gateway.http import http_sender, listening, request_times
    from wakeline.services.gateway.service import Gateway

    address = parse_address(listen)
    request_bytes, response_bytes, in_flight_bytes = _sizes(
        max_request_size, max_response_size, max_in_flight_size
    )
    service = ServiceOptions(
        listen=metrics_listen, verbosity=verbosity, message_format=message_format
    )
    times = request_times()
    keep_large_bodies_off_the_heap()

    async with http_sender(response_bytes) as send, gateway_spans(where) as spans:
        gateway = Gateway(
            send,
            random.Random(),
            timeout_s=timeout_seconds,
            in_flight_bytes=in_flight_bytes,
            around_calls=spans.around_call if spans else None,
        )
        front = listening(
            gateway,
            address,
            namespace=namespace,
            most_bytes=request_bytes,
            times=times,
            client_timeout_s=client_timeout_seconds,
            middlewares=[spans.around_request] if spans else [],
        )
        async with front as taken:

            async def route(process: Host) -> None:
                logger.info("The gateway listens at http://%s.", taken)
                await gateway.follow(process.follower)

            await serve(
                [],
                where,
                service,
                runnables=[route],
                scope=Scope.MODELS,
                routes=[lambda app, _: app[REGISTRY].register(times)],
            )


def _sizes(request: str, response: str | None, in_flight: str | None) -> tuple[int, int, int]:
    """The defaults grow with the sizes given, so that raising one needs no other change."""
    from wakeline.services.gateway.budget import CALL_BYTES, DEFAULT_IN_FLIGHT_BYTES
    from wakeline.services.gateway.http import DEFAULT_RESPONSE_BYTES

    request_bytes = parse_size("--max-request-size", request) or 0
    response_bytes = parse_size("--max-response-size", response)
    if response_bytes is None:
        response_bytes = max(DEFAULT_RESPONSE_BYTES, request_bytes)
    in_flight_bytes = parse_size("--max-in-flight-size", in_flight)
    if in_flight_bytes is None:
        in_flight_bytes = max(DEFAULT_IN_FLIGHT_BYTES, 4 * request_bytes, 4 * response_bytes)
    if in_flight_bytes < request_bytes + CALL_BYTES:
        raise InputError(
            f"--max-in-flight-size {in_flight} has no room for one request of {request}. "
            "Raise it, or lower --max-request-size."
        )
    return request_bytes, response_bytes, in_flight_bytes
