"""`wakeline shim`."""

from wakeline.services.cli.options import KubeOptions, ServiceOptions, ShimOptions
from wakeline.services.cli.process import serve
from wakeline.services.common.runtime.location import LogOptions


async def command(
    where: LogOptions, options: ShimOptions, access: KubeOptions, service: ServiceOptions
) -> None:
    """Run the shim, which logs nodes and pods, and binds and evicts as the scheduler decides.

    A second copy stands by, and takes over when the first stops or falls silent.
    """
    from wakeline.services.cli.kubernetes import kubernetes, make_shim

    async with kubernetes(access) as kube:
        await serve([await make_shim(kube, options)], where, service)
