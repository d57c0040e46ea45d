"""`wakeline replay`."""

from typing import Annotated

import typer

from wakeline.projections.state import State
from wakeline.services.cli.location import log_for_reading
from wakeline.services.cli.options import Format, LogOptions, Output
from wakeline.services.cli.reports import print_state, state_report
from wakeline.services.cli.serving import run
from wakeline.services.cli.terminal import print_json, progress
from wakeline.services.reading.moments import parse_moment
from wakeline.services.reading.replay import replay
from wakeline.services.runtime.clock import Clock


def command(
    where: LogOptions,
    at: Annotated[
        str | None, typer.Option(help="A position (412.3), a time, or an age ('10m ago').")
    ] = None,
    output: Output = Format.TEXT,
) -> None:
    """Rebuild the state from the log, as it is now or as it was at any moment."""
    moment = None if at is None else parse_moment(at, Clock().now_ms())

    async def main() -> State:
        async with log_for_reading(where) as log:
            with progress("Replaying records") as update:
                return (await replay(log, moment, update)).state

    state = run(main())
    if output is Format.JSON:
        print_json(state_report(state))
    else:
        print_state(state)
