"""`wakeline record`."""

from typing import Annotated

from wakeline.services.cli.options import KubeOptions, ServiceOptions
from wakeline.services.cli.process import serve
from wakeline.services.cli.retention import RetentionOptions, retention
from wakeline.services.common.runtime.location import Flag, LogOptions


async def command(
    where: LogOptions,
    access: KubeOptions,
    service: ServiceOptions,
    retention_options: RetentionOptions,
    watch: Annotated[
        list[str] | None,
        Flag("Another kind to log, such as rayclusters.ray.io. Repeat it for more."),
    ] = None,
) -> None:
    """Record a cluster, whichever scheduler runs it, and write nothing to it.

    It needs only to list and watch: no CRDs and no NATS. Then ask `why`, `history` or `replay`.
    """
    from wakeline.services.cli.kubernetes import kubernetes
    from wakeline.services.common.kube.watching import find_watches
    from wakeline.services.recorder.service import Recorder

    runnables = [retention(retention_options, where)]

    async with kubernetes(access) as kube:
        recorder = Recorder(kube, await find_watches(kube.discover, watch or ()))
        await serve([recorder], where, service, runnables=runnables, may_choose_log=True)
