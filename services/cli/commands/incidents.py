"""`wakeline incidents`."""

from typing import Annotated

import typer

from wakeline.events.words import counted, duration
from wakeline.services.cli.options import Format, Namespace, Output
from wakeline.services.cli.querying import Since, Until, ask
from wakeline.services.common.query.incidents.listing import DEFAULT_LIMIT, incidents, listen
from wakeline.services.common.query.incidents.telling import Incidents
from wakeline.services.common.query.indexed import IndexedLog
from wakeline.services.common.query.liveness import Listener
from wakeline.services.common.query.names import command_line_name
from wakeline.services.common.runtime.location import LogOptions
from wakeline.services.common.runtime.moments import moment_from
from wakeline.services.common.runtime.terminal import notice, print_json, say


def command(
    where: LogOptions,
    namespace: Namespace = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[
        int, typer.Option(min=0, help="The most incidents to show. 0 shows all.")
    ] = DEFAULT_LIMIT,
    output: Output = Format.TEXT,
) -> None:
    """List what went wrong, grouped by its cause, worst first."""
    start, end = moment_from(since, bare_index=0), moment_from(until)

    async def question(indexed: IndexedLog, listener: Listener) -> Incidents:
        heard = await listen(indexed, listener)
        found = await incidents(indexed, start, end, namespace, limit, heard)
        if indexed.last and not heard and end is None:
            last = (await indexed.extent()).last_time
            notice(f"No service is heard on this log, so nothing after {last} is known.")
        for each in found.notices:
            notice(each)
        return found

    ask(where, question, print_json if output is Format.JSON else _print_incidents, up_to=end)


def _print_incidents(found: Incidents) -> None:
    if not found.incidents:
        say("No incidents.")
    for number, each in enumerate(found.incidents):
        if number:
            say()
        lasted = each.until_ms and each.until_ms - each.since_ms
        verb = "lasted at most" if each.may_be_shorter else "lasted"
        state = "ongoing" if lasted is None else f"{verb} {duration(lasted)}" if lasted else "over"
        say(f"{each.since[:19]}Z  {each.kind}, {state}")
        say(f"  {each.summary}")
        for event in each.published:
            say(f"  beside it, {event.time[:19]}Z {event.message}")
        if each.ask:
            at = f" --at {each.ask_at}" if each.ask_at else ""
            say(f"  -> wakeline why {command_line_name(each.ask)}{at}")
    if found.more:
        say()
        say(f"{counted(found.more, 'lesser incident')} left out. Add --limit 0 to see all.")
