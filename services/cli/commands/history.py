"""`wakeline history`."""

from typing import Annotated

import typer

from wakeline.events.position import parse_position
from wakeline.events.words import counted
from wakeline.services.cli.options import Format, Namespace, Output
from wakeline.services.cli.querying import (
    SecondWord,
    Since,
    ThingName,
    Until,
    ask,
    joined,
    warn_if_blind,
)
from wakeline.services.common.query.finding import resolve
from wakeline.services.common.query.history import DEFAULT_LIMIT, History, history
from wakeline.services.common.query.indexed import IndexedLog
from wakeline.services.common.query.liveness import Listener
from wakeline.services.common.runtime.location import LogOptions
from wakeline.services.common.runtime.moments import moment_from
from wakeline.services.common.runtime.terminal import print_json, print_section, say


def command(
    where: LogOptions,
    thing: ThingName,
    second_word: SecondWord = None,
    namespace: Namespace = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[
        int, typer.Option(min=0, help="The most events to show, the newest. 0 shows all.")
    ] = DEFAULT_LIMIT,
    ignored: Annotated[
        bool,
        typer.Option("--ignored", help="Also show repeated or stale events, which never counted."),
    ] = False,
    output: Output = Format.TEXT,
) -> None:
    """Tell all that happened to a pod, node or other object, even if it was made again."""
    start, end = moment_from(since, bare_index=0), moment_from(until)

    async def question(indexed: IndexedLog, listener: Listener) -> History:
        found = await resolve(indexed, joined(thing, second_word), namespace)
        told = await history(indexed, found, since=start, until=end, limit=limit, ignored=ignored)
        await warn_if_blind(indexed, listener, end, fold=False)
        return told

    ask(where, question, print_json if output is Format.JSON else print_history, up_to=end)


def print_history(told: History) -> None:
    lives = f", of {len(told.lives)} objects that had this name" if len(told.lives) > 1 else ""
    say(f"{told.thing}: {counted(len(told.events), 'event')}{lives}.")
    if told.earlier:
        say(f"{counted(told.earlier, 'earlier event')} left out. Add --limit 0 to see all.")
    rows = [(mark.position, mark.time, mark.writer, f"* {mark.message}") for mark in told.writers]
    starts = {life.first: life.uid for life in told.lives}
    for event in told.events:
        place = (event.position, event.time, event.writer)
        if len(starts) > 1 and event.position in starts:
            again = "made again" if event.position != told.lives[0].first else "first known"
            rows.append((*place, f"= {again}, with the UID {starts[event.position]}"))
        rows.append((*place, event.marked_message))
        rows += [(*place, f"-> {note}") for note in event.notes]
    rows.sort(key=lambda row: parse_position(row[0]))
    print_section(("POSITION", "TIME", "WRITER", "WHAT HAPPENED"), rows)
