"""`wakeline replay`."""

from typing import Annotated, Any

import typer

from wakeline.events.base import Thing
from wakeline.events.errors import WakelineError
from wakeline.events.position import format_position
from wakeline.projections.state import State
from wakeline.services.cli.options import Format, Namespace, Output
from wakeline.services.cli.process import run
from wakeline.services.cli.querying import At, SecondWord, ask, joined, read_newest, warn_if_blind
from wakeline.services.cli.render.changes import print_fields
from wakeline.services.cli.render.reports import print_state, state_report
from wakeline.services.common.query.blind_spots import blind_at_end
from wakeline.services.common.query.finding import resolve
from wakeline.services.common.query.indexed import IndexedLog
from wakeline.services.common.query.liveness import Listener
from wakeline.services.common.query.names import command_line_name
from wakeline.services.common.query.objects import object_in
from wakeline.services.common.runtime.location import LogOptions, log_for_reading
from wakeline.services.common.runtime.moments import format_time, moment_from
from wakeline.services.common.runtime.terminal import notice, print_json, say


def command(
    where: LogOptions,
    thing: Annotated[
        str | None, typer.Argument(metavar="THING", help="Show only this, such as pod/web-0.")
    ] = None,
    second_word: SecondWord = None,
    namespace: Namespace = None,
    at: At = None,
    output: Output = Format.TEXT,
) -> None:
    """List the nodes, pods and queues as they are now, or as they were at any moment."""
    moment = moment_from(at)

    def show_state(state: State) -> None:
        if output is Format.JSON:
            print_json(state_report(state, namespace))
        else:
            print_state(state, namespace)

    async def one_object(indexed: IndexedLog, listener: Listener) -> dict[str, Any]:
        found = await resolve(indexed, joined(thing or "", second_word), namespace)
        state = await indexed.state_at(moment)
        await warn_if_blind(indexed, listener, moment)
        position, time = format_position(state.position), format_time(state.time_ms)
        return {
            "position": position,
            "time": time,
            "thing": found,
            "object": object_in(state, found),
        }

    async def whole_state(indexed: IndexedLog, listener: Listener) -> State:
        state = await indexed.state_at(moment)
        await warn_if_blind(indexed, listener, moment)
        return state

    async def from_the_log_alone() -> tuple[State, WakelineError | None]:
        async with log_for_reading(where) as log:
            state, damage, listener = await read_newest(log, where, cached=False)
            for warning in await blind_at_end(state, listener):
                notice(warning)
            return state, damage

    if thing is not None:
        ask(where, one_object, print_json if output is Format.JSON else _print_object, up_to=moment)
    elif moment:
        ask(where, whole_state, show_state, up_to=moment)
    else:
        state, damage = run(from_the_log_alone())
        show_state(state)
        if damage:
            raise damage


def _print_object(answer: dict[str, Any]) -> None:
    thing: Thing = answer["thing"]
    when = f"at position {answer['position']} ({answer['time']})"
    if answer["object"] is None:
        say(f"There is no {thing} {when}. Try `wakeline history {command_line_name(thing)}`.")
    else:
        say(f"{thing} {when}:")
        print_fields(answer["object"], indent="  ")
