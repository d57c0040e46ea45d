"""`wakeline shim`."""

from wakeline.services.cli.options import (
    KubeOptions,
    NodeSelector,
    NoPlacesOnPods,
    NoPodGroupPhases,
    SchedulerName,
    ServiceOptions,
    Watch,
)
from wakeline.services.cli.process import serve
from wakeline.services.common.runtime.location import LogOptions


async def command(
    where: LogOptions,
    access: KubeOptions,
    service: ServiceOptions,
    scheduler_name: SchedulerName = "wakeline",
    node_selector: NodeSelector = "",
    no_pod_group_phases: NoPodGroupPhases = False,
    no_places_on_pods: NoPlacesOnPods = False,
    watch: Watch = None,
) -> None:
    """Run the shim, which logs nodes and pods, and binds and evicts as the scheduler decides.

    A second copy stands by, and takes over when the first stops or falls silent.
    """
    from wakeline.services.cli.kubernetes import kubernetes, make_shim
    from wakeline.services.common.kube.watching import find_watches

    async with kubernetes(access) as kube:
        watches = await find_watches(kube.discover, watch or (), wait=True)
        shim = make_shim(
            kube, scheduler_name, node_selector, no_pod_group_phases, watches, no_places_on_pods
        )
        await serve([shim], where, service)
