"""`wakeline controller`."""

from wakeline.services.cli.options import KubeOptions, PrometheusUrl, SchedulerName, ServiceOptions
from wakeline.services.cli.process import serve
from wakeline.services.common.runtime.location import LogOptions


async def command(
    where: LogOptions,
    access: KubeOptions,
    service: ServiceOptions,
    scheduler_name: SchedulerName = "wakeline",
    prometheus_url: PrometheusUrl = None,
) -> None:
    """Run the controller, which reads the queue file and manages WorkerSets and models.

    It runs without the CRDs too, and ordinary pods are then scheduled. A second copy stands by.
    """
    from wakeline.services.cli.kubernetes import kubernetes
    from wakeline.services.controller.service import Controller

    async with kubernetes(access) as kube:
        role = Controller(kube, scheduler_name=scheduler_name, prometheus_url=prometheus_url)
        await serve([role], where, service)
