"""`wakeline up`."""

from wakeline.services.cli.options import KubeOptions, PrometheusUrl, ServiceOptions, ShimOptions
from wakeline.services.cli.process import serve
from wakeline.services.cli.relaying import RelayOptions, relay_beside_roles
from wakeline.services.cli.retention import RetentionOptions, retention
from wakeline.services.cli.tracing import trace_export
from wakeline.services.cli.web import PageOptions, page_beside_roles
from wakeline.services.common.runtime.host import Runnable
from wakeline.services.common.runtime.location import LogOptions
from wakeline.services.common.runtime.messages import send_messages_to_stderr


async def command(
    where: LogOptions,
    options: ShimOptions,
    access: KubeOptions,
    service: ServiceOptions,
    retention_options: RetentionOptions,
    page_options: PageOptions,
    relay_options: RelayOptions,
    prometheus_url: PrometheusUrl = None,
) -> None:
    """Schedule pods on your cluster: the controller, shim and scheduler in one process.

    With no --log it starts a private nats-server if one is installed, and else uses a file.
    It serves the web page on 127.0.0.1:8080, or at --listen.
    It exports traces if OTEL_EXPORTER_OTLP_ENDPOINT is set.
    """
    from wakeline.services.cli.kubernetes import kubernetes, make_shim
    from wakeline.services.common.runtime.leadership import Role
    from wakeline.services.controller.service import Controller
    from wakeline.services.scheduler.service import Scheduler

    send_messages_to_stderr(service.verbosity, service.message_format)
    routes, page = page_beside_roles(where, page_options, service.listen)
    runnables: list[Runnable] = [retention(retention_options, where), *trace_export(where), *page]
    relay_routes, relay = relay_beside_roles(where, relay_options)
    routes, runnables = [*routes, *relay_routes], [*runnables, *relay]

    async with kubernetes(access) as kube:
        roles: list[Role] = [
            Controller(kube, scheduler_name=options.scheduler_name, prometheus_url=prometheus_url),
            await make_shim(kube, options),
            Scheduler(),
        ]
        await serve(roles, where, service, runnables=runnables, routes=routes, may_choose_log=True)
