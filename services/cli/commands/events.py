"""`wakeline events`."""

import sys
from contextlib import aclosing
from enum import StrEnum
from typing import Annotated

import typer

from wakeline.projections.fold import Step
from wakeline.services.cli.location import log_for_reading
from wakeline.services.cli.options import Format, LogOptions, Namespace, Output
from wakeline.services.cli.serving import run
from wakeline.services.cli.terminal import notice, print_json, say
from wakeline.services.forensics.names import parse_name
from wakeline.services.forensics.selection import Selection, select
from wakeline.services.forensics.steps import view_step
from wakeline.services.reading.api import event_types
from wakeline.services.reading.moments import parse_moment
from wakeline.services.reading.replay import check_inside
from wakeline.services.runtime.clock import Clock

_MOMENT = "A position (412.3), a time, or an age ('10m ago')."


class Order(StrEnum):
    LOG = "log"
    CAUSAL = "causal"


def command(
    where: LogOptions,
    thing: Annotated[
        str | None, typer.Argument(help="Only events about this, such as pod/web-0.")
    ] = None,
    namespace: Namespace = None,
    since: Annotated[str | None, typer.Option(help=_MOMENT)] = None,
    until: Annotated[str | None, typer.Option(help=_MOMENT)] = None,
    types: Annotated[
        list[str] | None,
        typer.Option("--type", help="Such as pod.placed, or pod for all of them. Repeatable."),
    ] = None,
    writers: Annotated[
        list[str] | None, typer.Option("--writer", help="Such as shim. Repeatable.")
    ] = None,
    order: Annotated[
        Order, typer.Option(help="With causal, a held thing's events wait for what it needs.")
    ] = Order.LOG,
    ignored: Annotated[
        bool, typer.Option("--ignored", help="Also show the records that fencing ignored.")
    ] = False,
    follow: Annotated[bool, typer.Option("-f", "--follow", help="Wait for new events.")] = False,
    output: Output = Format.TEXT,
) -> None:
    """List the events in the log, or follow them as they happen."""
    now_ms = Clock().now_ms()
    wanted = Selection(
        since=None if since is None else parse_moment(since, now_ms, bare_index=0),
        until=None if until is None else parse_moment(until, now_ms),
        types=event_types(_split(types)) if types else frozenset(),
        writers=frozenset(_split(writers)),
        namespace=namespace,
        thing=None if thing is None else parse_name(thing, namespace),
        ignored=ignored,
        causal=order is Order.CAUSAL,
    )

    async def main() -> None:
        async with log_for_reading(where) as log:
            if wanted.since and wanted.since.position is not None:
                await check_inside(log, await log.bounds(), wanted.since)
            if wanted.until and not follow:
                await check_inside(log, await log.bounds(), wanted.until)
            shown = False
            async with aclosing(select(log, wanted, follow=follow, tell=notice)) as records:
                async for steps in records:
                    for step in steps:
                        _print_step(step, output)
                    sys.stdout.flush()
                    shown = True
            if not shown:
                notice("No events match.")

    try:
        run(main())
    except KeyboardInterrupt:
        # That is how following is meant to end.
        if not follow:
            raise


def _split(values: list[str] | None) -> list[str]:
    return [part.strip() for value in values or () for part in value.split(",")]


def _print_step(step: Step, output: Format) -> None:
    view = view_step(step)
    if output is Format.JSON:
        print_json(view, one_line=True)
        return
    message = f"IGNORED ({view.ignored}): {view.message}" if view.ignored else view.message
    head = f"{view.position:<9} {view.time}  {view.writer:<10}  "
    say(f"{head}{view.type or '-':<20}  {message}")
    for note in view.notes:
        say(f"{head}{'':<20}  -> {note}")
