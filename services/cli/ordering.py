"""What `hold`, `bump` and `release` share."""

from collections.abc import Callable
from typing import Annotated

import typer

from wakeline.events.base import Event
from wakeline.events.position import format_position
from wakeline.events.words import sentence
from wakeline.projections.state import State
from wakeline.services.cli.options import Format
from wakeline.services.common.query.names import parse_name
from wakeline.services.common.query.ordering import Target, find_target
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.common.runtime.eras import give_orders
from wakeline.services.common.runtime.location import LogOptions, log_for_reading
from wakeline.services.common.runtime.replay import replay
from wakeline.services.common.runtime.terminal import print_json, say

JobName = Annotated[
    str,
    typer.Argument(
        metavar="THING", help="A name from `wakeline jobs`, or such as job/train or pod/train-0."
    ),
]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why, for the log and the job's user.")]


async def order(
    where: LogOptions,
    thing: str,
    namespace: str | None,
    output: Format,
    decide: Callable[[State, Target, int], list[Event]],
    tell: Callable[[State, Target], str],
) -> None:
    """Append the events that `decide` gives. `tell` says what follows, from the state with them."""
    name, clock = parse_name(thing, namespace), Clock()
    async with log_for_reading(where, writable=True) as log:
        fold = await replay(log)
        target = find_target(fold.state, name)
        events = decide(fold.state, target, clock.now_ms())
        position = await give_orders(log, clock, fold, events)
    if output is Format.JSON:
        print_json({"position": format_position(position), "job": target.job})
    else:
        fold.state.apply(events, clock.now_ms())
        say(sentence(tell(fold.state, target)))
