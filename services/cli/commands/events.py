"""`wakeline events`."""

import dataclasses
import sys
from contextlib import aclosing
from enum import StrEnum
from typing import Annotated

import typer

from wakeline.events.base import APP, TERM_HOLDERS, TERMLESS, role_of
from wakeline.events.errors import InputError
from wakeline.projections.fold import Step
from wakeline.services.cli.options import Format, Namespace, Output
from wakeline.services.cli.process import run
from wakeline.services.cli.querying import SecondWord, Since, Until, ask, joined
from wakeline.services.common.kube.reading.label_query import parse_label_query
from wakeline.services.common.query.finding import resolve
from wakeline.services.common.query.history import first_position
from wakeline.services.common.query.indexed import IndexedLog, index_of_log
from wakeline.services.common.query.liveness import Listener
from wakeline.services.common.query.names import parse_name
from wakeline.services.common.query.selection import Selection, select
from wakeline.services.common.query.steps import view_step
from wakeline.services.common.query.wanted import Wanted
from wakeline.services.common.runtime.location import LogOptions, log_for_reading
from wakeline.services.common.runtime.moments import moment_from
from wakeline.services.common.runtime.replay import check_inside
from wakeline.services.common.runtime.terminal import notice, print_json, say


class Order(StrEnum):
    LOG = "log"
    CAUSAL = "causal"


def command(
    where: LogOptions,
    thing: Annotated[
        str | None, typer.Argument(help="Only events about this, such as pod/web-0.")
    ] = None,
    second_word: SecondWord = None,
    namespace: Namespace = None,
    since: Since = None,
    until: Until = None,
    types: Annotated[
        list[str] | None,
        typer.Option("--type", help="Only this type, such as pod.placed, or pod. Repeatable."),
    ] = None,
    writers: Annotated[
        list[str] | None,
        typer.Option("--writer", help="Only from this service, such as shim. Repeatable."),
    ] = None,
    warnings: Annotated[
        bool, typer.Option("--warnings", help="Only Kubernetes' warnings, failures and waits.")
    ] = False,
    selector: Annotated[
        str,
        typer.Option(
            "-l", "--selector", help="Only of objects with these labels, such as app=web."
        ),
    ] = "",
    order: Annotated[
        Order, typer.Option(help="With causal, a pod comes after its application and node.")
    ] = Order.LOG,
    ignored: Annotated[
        bool,
        typer.Option("--ignored", help="Also show repeated or stale records, which never counted."),
    ] = False,
    follow: Annotated[bool, typer.Option("-f", "--follow", help="Wait for new events.")] = False,
    output: Output = Format.TEXT,
) -> None:
    """List the events in the log, or follow them as they happen."""
    thing = thing and joined(thing, second_word)
    wanted = Selection(
        since=moment_from(since, bare_index=0),
        until=moment_from(until),
        types=Wanted(_split(types)) if types else None,
        writers=frozenset(map(_known_writer, _split(writers))),
        namespace=namespace,
        thing=None if thing is None else parse_name(thing, namespace),
        ignored=ignored,
        causal=order is Order.CAUSAL,
        warnings=warnings,
        labels=parse_label_query(selector),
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
            if not shown and thing and not follow:
                async with index_of_log(where, log) as indexed:
                    await resolve(indexed, thing, namespace)
            if not shown:
                notice("No events match.")

    async def look_up(indexed: IndexedLog, _: Listener) -> list[Step]:
        found = await resolve(indexed, thing or "", namespace)
        start = await first_position(indexed, wanted.since)
        end = await indexed.position_of(wanted.until)
        positions = await indexed.life_of(found, end, published=True)
        steps = await indexed.steps_at(each for each in positions if each >= start)
        others = dataclasses.replace(wanted, thing=None, namespace=None)
        return [step for step in steps if others.takes(step, {})]

    if thing and not follow and not wanted.causal and not wanted.labels:
        ask(where, look_up, lambda steps: _print_all(steps, output), up_to=wanted.until)
        return
    try:
        run(main())
    except KeyboardInterrupt:
        # That is how following is meant to end.
        if not follow:
            raise


def _known_writer(name: str) -> str:
    roles = sorted(TERM_HOLDERS | TERMLESS | {APP})
    if role_of(name) not in roles:
        raise InputError(f"No writer is named {name!r}. They are: {', '.join(roles)}.")
    return name


def _print_all(steps: list[Step], output: Format) -> None:
    for step in steps:
        _print_step(step, output)
    if not steps:
        notice("No events match.")


def _split(values: list[str] | None) -> list[str]:
    return [part.strip() for value in values or () for part in value.split(",")]


def _print_step(step: Step, output: Format) -> None:
    view = view_step(step)
    if output is Format.JSON:
        print_json(view, one_line=True)
        return
    head = f"{view.position:<9} {view.time}  {view.writer:<10}  "
    say(f"{head}{view.type or '-':<20}  {view.marked_message}")
    for note in view.notes:
        say(f"{head}{'':<20}  -> {note}")
