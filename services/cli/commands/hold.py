"""`wakeline hold`."""

from wakeline.events.base import Event
from wakeline.events.types.jobs import JobHeld
from wakeline.events.words import counted, listed
from wakeline.projections.state import State
from wakeline.services.cli.options import Format, Namespace, Output
from wakeline.services.cli.ordering import JobName, Reason, order
from wakeline.services.cli.querying import SecondWord, joined
from wakeline.services.common.query.names import command_line_name
from wakeline.services.common.query.ordering import Target, give
from wakeline.services.common.runtime.location import LogOptions


async def command(
    where: LogOptions,
    thing: JobName,
    second_word: SecondWord = None,
    namespace: Namespace = None,
    reason: Reason = "",
    output: Output = Format.TEXT,
) -> None:
    """Keep a job from starting until it is released.

    It gives up any room that was kept for it. Pods that run go on, and their replacements wait.
    """

    def decide(state: State, target: Target, now_ms: int) -> list[Event]:
        return give(state, target, JobHeld, reason, now_ms)

    await order(where, joined(thing, second_word), namespace, output, decide, _tell)


def _tell(state: State, target: Target) -> str:
    text = f"{target.job} is on hold until `wakeline release {command_line_name(target.job)}`"
    if target.parts:
        text += (
            f". That covers {listed([str(each.job) for each in target.parts])}, and no later one"
        )
    running = len(target.pods) - len(target.waiting)
    return f"{text}. That does not stop {counted(running, 'running pod')}" if running else text
