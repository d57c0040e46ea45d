"""`wakeline brake`."""

from enum import StrEnum
from typing import Annotated

import typer

from wakeline.services.common.runtime.clock import Clock
from wakeline.services.common.runtime.eras import set_brake
from wakeline.services.common.runtime.location import LogOptions, log_for_reading
from wakeline.services.common.runtime.terminal import say


class Order(StrEnum):
    EVICTIONS = "evictions"
    ALL = "all"
    LIFT = "lift"


_EFFECTS = {
    Order.EVICTIONS: "Nothing is evicted until `wakeline brake lift`.",
    Order.ALL: "Nothing is placed, evicted, made or deleted until `wakeline brake lift`.",
    Order.LIFT: "The brake is off.",
}


async def command(
    order: Annotated[Order, typer.Argument(help="What to stop, or lift to go on.")],
    where: LogOptions,
    reason: Annotated[str, typer.Option(help="Why, for the log and for `status`.")] = "",
) -> None:
    """Stop evictions, or all scheduling, until `brake lift`. The cluster is still recorded.

    It lasts through restarts and new eras. Binds that were already decided still land.
    """

    async with log_for_reading(where, writable=True) as log:
        stops = "none" if order is Order.LIFT else order.value
        await set_brake(log, Clock(), stops, reason[:1000])
    say(_EFFECTS[order])
