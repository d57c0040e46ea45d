"""`wakeline release`."""

from wakeline.events.base import Event
from wakeline.projections.state import State
from wakeline.services.cli.options import Format, Namespace, Output
from wakeline.services.cli.ordering import JobName, Reason, order
from wakeline.services.cli.querying import SecondWord, joined
from wakeline.services.common.query.ordering import Target, release
from wakeline.services.common.runtime.location import LogOptions


async def command(
    where: LogOptions,
    thing: JobName,
    second_word: SecondWord = None,
    namespace: Namespace = None,
    reason: Reason = "",
    output: Output = Format.TEXT,
) -> None:
    """End a job's hold or bump. It has the place in line that its age gives it."""

    def decide(state: State, target: Target, _: int) -> list[Event]:
        return release(state, target, reason)

    await order(where, joined(thing, second_word), namespace, output, decide, _tell)


def _tell(state: State, target: Target) -> str:
    for left in (each for pod in target.pods for each in state.job_orders.covering(pod.fact)):
        return f"{target.job} is released, but another order stands: {left.event.describe()}"
    return f"{target.job} is released"
