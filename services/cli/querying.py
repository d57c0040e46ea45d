"""What the commands that query the log's history share: their options, and the index."""

from collections.abc import Awaitable, Callable
from typing import Annotated, TypeVar

import typer

from wakeline.events.errors import WakelineError
from wakeline.events.log.interface import Log, LogDamaged
from wakeline.projections.state import State
from wakeline.services.cli.process import run
from wakeline.services.common.query.blind_spots import blind_spots
from wakeline.services.common.query.indexed import IndexedLog, index_of_log
from wakeline.services.common.query.liveness import Listener
from wakeline.services.common.query.newest import newest_state
from wakeline.services.common.runtime.location import LogOptions, log_for_reading, reads_demo
from wakeline.services.common.runtime.moments import Moment
from wakeline.services.common.runtime.terminal import notice, progress

T = TypeVar("T")
MOMENT_HELP = "A time (14:05, 2026-03-01T14:05:00Z), an age ('10m ago') or a log position (412.3)."
At = Annotated[
    str | None, typer.Option(metavar="MOMENT", help=f"As things stood then. {MOMENT_HELP}")
]
Since = Annotated[str | None, typer.Option(metavar="MOMENT", help=f"From then on. {MOMENT_HELP}")]
Until = Annotated[
    str | None, typer.Option(metavar="MOMENT", help="Up to then, written as for --since.")
]
ThingName = Annotated[
    str, typer.Argument(metavar="THING", help="As in kubectl, such as pod/web-0 or node/gpu-7.")
]
# So that `pod web-0` works as well as `pod/web-0`.
SecondWord = Annotated[str | None, typer.Argument(hidden=True, metavar="NAME")]
# A quiet cluster logs nothing, so a time after the last record is no error.
_WELL_PAST_MS = 60_000


def joined(thing: str, second_word: str | None) -> str:
    return thing if second_word is None else f"{thing}/{second_word}"


async def warn_if_blind(
    indexed: IndexedLog, listener: Listener, *moments: Moment | None, fold: bool = True
) -> None:
    found = [each for at in moments for each in await blind_spots(indexed, at, listener, fold=fold)]
    for warning in dict.fromkeys(found):
        notice(warning)


async def read_newest(
    log: Log, where: LogOptions, *, cached: bool = True
) -> tuple[State, WakelineError | None, Listener]:
    """The newest state, any damage that it ends at, and a listener to the writers' heartbeats."""
    listener = Listener(log, saved=reads_demo(where))
    with progress("Replaying records") as update:
        state, damage = await newest_state(log, update, where if cached else None)
    return state, damage, listener


def ask(
    where: LogOptions,
    question: Callable[[IndexedLog, Listener], Awaitable[T]],
    show: Callable[[T], None],
    *,
    up_to: Moment | None,
    any_time: bool = False,
) -> None:
    """Print the answer. If damage hides a part of what was asked for, that is then an error.

    With `any_time`, the answer itself says what is known of times that the log has no records of.
    """

    async def main() -> tuple[T, str, bool]:
        async with log_for_reading(where) as log:
            with progress("Indexing records") as update:
                async with index_of_log(where, log, update) as indexed:
                    if indexed.damage and not indexed.last:
                        raise LogDamaged(indexed.damage)
                    answer = await question(indexed, Listener(log, saved=reads_demo(where)))
                    extent = await indexed.extent()
                    asked_ms = up_to.time_ms if up_to else None
                    if not any_time and (asked_ms or 0) > extent.last_ms + _WELL_PAST_MS:
                        notice(
                            f"The log runs from {extent.first_time} to {extent.last_time}, and has "
                            "nothing later. This is how things stood at its end."
                        )
                    for gap in extent.gaps:
                        notice(
                            f"Records {gap.first} to {gap.resumes - 1} are left out. {gap.cause}"
                        )
                    if any_time and asked_ms is not None:
                        return answer, indexed.damage, asked_ms >= extent.last_ms
                    by_position = up_to is not None and up_to.position is not None
                    to_end = not by_position and await indexed.position_of(up_to) == indexed.last
                    return answer, indexed.damage, to_end

    answer, damage, to_end = run(main())
    show(answer)
    if damage and to_end:
        raise LogDamaged(damage)
    if damage:
        notice(damage)
