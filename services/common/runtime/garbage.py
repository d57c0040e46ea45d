"""Frees what ended terms and connections leave behind.

A cancelled task and its traceback refer to each other, and through their frames to a whole state.
Facts are invisible to Python's collector, so it sees no cause to make the full pass that finds it.
"""

import asyncio
import ctypes
import gc

from wakeline.services.common.runtime.follower import Follower
from wakeline.services.common.runtime.host import Host

# The ended term's tasks take a moment to unwind.
_UNWINDING_S = 0.05
_LULL_S = 1
_MOST_LOOKS_FOR_LULL = 15
_AT_LEAST_EVERY_S = 300


async def collect_garbage(host: Host) -> None:
    """Collect after each change of term or state. Only for a process that Wakeline owns."""
    follower = host.follower

    def standing() -> set[object]:
        terms = (each.writer.term.id for each in host.leaderships if each.writer)
        return {id(follower.state), *terms}

    await follower.until(lambda: follower.at_head)
    known = standing()
    while True:
        await follower.until(lambda: standing() != known, _AT_LEAST_EVERY_S)  # noqa: B023
        before, known = known, standing()
        if before - known:
            await asyncio.sleep(_UNWINDING_S)
            _collect()
        if before != known:
            await _await_lull(follower)
        _collect()


async def _await_lull(follower: Follower) -> None:
    """A term begins with the work that has waited for it, and a collection would hold that up."""
    for _ in range(_MOST_LOOKS_FOR_LULL):
        reached = follower.state.position
        await asyncio.sleep(_LULL_S)
        if follower.state.position == reached:
            return


def _collect() -> None:
    gc.collect()
    _return_free_pages()


def _return_free_pages() -> None:
    """glibc keeps what large lists and records have used, unless it is asked."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
