"""Works out the line and its estimates beside the event loop, so that binds need not wait.

The scheduling core's steps are short but for its first ones, which look at every pod.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from wakeline.projections.state import State
from wakeline.services.common.runtime.clock import Clock

if TYPE_CHECKING:
    from wakeline.services.common.scheduling.line.order import Line
    from wakeline.services.common.scheduling.work import Search

# The next round begins no sooner than both of these allow.
_MOST_SHARE_OF_TIME = 0.1
_LEAST_PER_STEP_S = 0.1


async def work_out_line(
    state: State, clock: Clock, most_pods: int, spare_time: Callable[[], Awaitable[None]]
) -> tuple["Line", float]:
    """Also returns the loop's time before which no other round may begin."""
    now_s = asyncio.get_running_loop().time
    estimated_line = await asyncio.to_thread(_import_estimates)
    await spare_time()
    began_s, search = now_s(), estimated_line(state, clock.now_ms(), most_pods)
    # Only the first step reads the state that is in use. The others work on a copy.
    line, steps, busy_s = _step(search), 0, now_s() - began_s
    while line is None:
        await spare_time()
        step_began_s = now_s()
        line = await asyncio.to_thread(_step, search)
        steps, busy_s = steps + 1, busy_s + now_s() - step_began_s
    return line, began_s + max(steps * _LEAST_PER_STEP_S, busy_s / _MOST_SHARE_OF_TIME)


def _import_estimates() -> Callable[[State, int, int], "Search[Line]"]:
    """NumPy comes with the scheduler's rules, and a shim must start without waiting for it."""
    from wakeline.services.common.scheduling.line.estimates import estimated_line

    return estimated_line


def _step(search: "Search[Line]") -> "Line | None":
    try:
        next(search)
    except StopIteration as end:
        line: Line = end.value
        return line
    return None
