"""`wakeline reset`."""

from typing import Annotated

import typer

from wakeline.events.base import ERA
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.common.runtime.eras import start_era
from wakeline.services.common.runtime.location import LogOptions, log_for_reading
from wakeline.services.common.runtime.terminal import say


async def command(
    where: LogOptions,
    reason: Annotated[str, typer.Option(help="Why, for the log.")] = "an operator asked for it",
) -> None:
    """Start a new era: every service drops its state and syncs again from Kubernetes.

    History stays in the log, no workload is touched, and the brake stays as it is.
    """

    async with log_for_reading(where, writable=True) as log:
        await start_era(log, Clock(), reason[:1000])
        started = await log.last_from(ERA)
        say(f"A new era starts at {started.sequence if started else '?'}.0.")
