"""`wakeline relay`."""

from wakeline.projections.scopes import Scope
from wakeline.services.cli.options import (
    Format,
    Listen,
    LogLevel,
    MessageFormat,
    ServiceOptions,
    Verbosity,
)
from wakeline.services.cli.process import serve
from wakeline.services.cli.relaying import Relaying, RelaySize
from wakeline.services.common.runtime.location import LogOptions


async def command(
    where: LogOptions,
    relay_size: RelaySize = None,
    listen: Listen = None,
    verbosity: Verbosity = LogLevel.INFO,
    message_format: MessageFormat = Format.TEXT,
) -> None:
    """Republish each event as a CloudEvent, for subscribers in any language.

    They go to wakeline.CLUSTER.events.NAMESPACE.TYPE, once each and in causal order.
    It writes nothing to the log. A second copy stands by.
    """
    relaying = Relaying(where, relay_size)
    await serve(
        [],
        where,
        ServiceOptions(listen=listen, verbosity=verbosity, message_format=message_format),
        runnables=[relaying],
        routes=[relaying.add_metrics, relaying.add_readiness],
        # The smallest, since the relay folds for itself, at the pace of its stream.
        scope=Scope.MODELS,
    )
