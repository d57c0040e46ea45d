"""`wakeline record`."""

from wakeline.services.cli.options import KubeOptions, ServiceOptions, Watch
from wakeline.services.cli.process import serve
from wakeline.services.cli.relaying import RelayOptions, relay_beside_roles
from wakeline.services.cli.retention import RetentionOptions, retention
from wakeline.services.cli.tracing import trace_export
from wakeline.services.common.runtime.host import Runnable
from wakeline.services.common.runtime.location import LogOptions


async def command(
    where: LogOptions,
    access: KubeOptions,
    service: ServiceOptions,
    retention_options: RetentionOptions,
    relay_options: RelayOptions,
    watch: Watch = None,
) -> None:
    """Record a cluster, whichever scheduler runs it, and write nothing to it.

    It needs only to list and watch: no CRDs and no NATS. Then ask `why`, `history` or `replay`.
    It exports traces if OTEL_EXPORTER_OTLP_ENDPOINT is set.
    """
    from wakeline.services.cli.kubernetes import kubernetes
    from wakeline.services.common.kube.watching import find_watches
    from wakeline.services.recorder.service import Recorder

    routes, relay = relay_beside_roles(where, relay_options)
    runnables: list[Runnable] = [retention(retention_options, where), *trace_export(where), *relay]

    async with kubernetes(access) as kube:
        recorder = Recorder(kube, await find_watches(kube.discover, watch or ()))
        await serve(
            [recorder], where, service, runnables=runnables, routes=routes, may_choose_log=True
        )
