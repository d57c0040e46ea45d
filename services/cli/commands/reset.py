"""`wakeline reset`."""

from typing import Annotated

import typer

from wakeline.events.base import ERA
from wakeline.events.errors import WakelineError
from wakeline.events.log.interface import LogDamaged, LogUnavailable
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.common.runtime.eras import start_era
from wakeline.services.common.runtime.location import LogOptions, log_for_reading
from wakeline.services.common.runtime.repeats import WindowReader
from wakeline.services.common.runtime.terminal import notice, say


def _warn_of_gap(fault: WakelineError) -> None:
    notice(f"{fault} So the new era may lack some holds and bumps. See `wakeline jobs`.")


async def command(
    where: LogOptions,
    reason: Annotated[str, typer.Option(help="Why, for the log.")] = "an operator asked for it",
) -> None:
    """Make every service drop its state and read Kubernetes again. This starts a new era.

    History stays in the log, no workload is touched, and the brake, holds and bumps stay.
    """

    async with log_for_reading(where, writable=True) as log:
        reader = WindowReader(log)
        try:
            await reader.catch_up()
        except (LogDamaged, LogUnavailable) as fault:
            notice(f"{fault} So the new era may not know repeats of some published events.")
        await start_era(log, Clock(), reason[:1000], reader.window, on_gap=_warn_of_gap)
        started = await log.last_from(ERA)
        say(f"A new era starts at {started.sequence if started else '?'}.0.")
