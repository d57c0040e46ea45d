"""`wakeline publish`."""

from typing import Annotated

import msgspec
import typer

from wakeline.events.errors import InputError
from wakeline.services.cli.options import Format, Namespace, Output
from wakeline.services.common.query.publishing import Publisher
from wakeline.services.common.runtime.location import LogOptions, log_for_reading
from wakeline.services.common.runtime.terminal import print_json, say


async def command(
    event_type: Annotated[str, typer.Argument(metavar="TYPE", help="Such as deploy.finished.")],
    source: Annotated[
        str, typer.Option(metavar="NAME", help="The publisher's name. The log shows app-NAME.")
    ],
    where: LogOptions,
    id: Annotated[
        str | None, typer.Option("--id", help="Makes a repeat harmless. By default, a new one.")
    ] = None,
    about: Annotated[
        str | None,
        typer.Option(metavar="THING", help="KIND/[NAMESPACE/]NAME, such as pod/shop/web-0."),
    ] = None,
    namespace: Namespace = None,
    data: Annotated[str | None, typer.Option(metavar="JSON", help="The event's details.")] = None,
    causes: Annotated[
        list[str] | None,
        typer.Option("--cause", metavar="POSITION", help="An event that led to it. Repeatable."),
    ] = None,
    output: Output = Format.TEXT,
) -> None:
    """Add an event of your own to the log, such as a deploy or a failed health check.

    It shows in the history of the thing that it is about, and never changes a decision.
    """
    try:
        value = None if data is None else msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as fault:
        raise InputError(f"--data is not JSON: {fault}.") from None
    if about and namespace and about.count("/") == 1:
        about = about.replace("/", f"/{namespace}/")
    async with log_for_reading(where, writable=True) as log:
        position = await Publisher(source, log, log).publish(
            event_type, value, id=id, about=about, causes=causes or ()
        )
    if output is Format.JSON:
        print_json({"position": position})
    else:
        say(f"The event is at {position}.")
