"""`wakeline bump`."""

from wakeline.events.base import Event
from wakeline.events.types.jobs import JobBumped
from wakeline.projections.state import State
from wakeline.services.cli.options import Format, Namespace, Output
from wakeline.services.cli.ordering import JobName, Reason, order
from wakeline.services.cli.querying import SecondWord, joined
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
    """Put a job first in its queue, among the work of its priority, until it is released.

    It gains no quota, and no right to evict.
    """

    def decide(state: State, target: Target, now_ms: int) -> list[Event]:
        return give(state, target, JobBumped, reason, now_ms)

    await order(where, joined(thing, second_word), namespace, output, decide, _tell)


def _tell(state: State, target: Target) -> str:
    if target.waiting:
        if refusal := state.queues.account_of(target.waiting[0].fact).refusal:
            return f"{target.job} is bumped, but has no place in line while {refusal.message}"
        return f"{target.job} now goes first in its queue, among the work of its priority"
    return f"{target.job} has no waiting pod now. Any that it makes will go first in its queue"
