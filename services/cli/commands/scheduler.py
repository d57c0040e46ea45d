"""`wakeline scheduler`."""

from wakeline.services.cli.options import ServiceOptions
from wakeline.services.cli.process import serve
from wakeline.services.cli.retention import RetentionOptions, retention
from wakeline.services.common.runtime.location import LogOptions


async def command(
    where: LogOptions, service: ServiceOptions, retention_options: RetentionOptions
) -> None:
    """Run the scheduler, which decides where pods and models go. It needs only the log.

    It starts to decide once the shim and the controller have synced. A second copy stands by.
    """
    from wakeline.services.scheduler.service import Scheduler

    await serve([Scheduler()], where, service, runnables=[retention(retention_options, where)])
