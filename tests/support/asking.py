"""Logs to put questions to, and short ways to put them."""

import asyncio
from contextlib import asynccontextmanager

from wakeline.events.log.memory import MemoryLog
from wakeline.events.log.sqlite import write_log_file
from wakeline.services.common.query.finding import resolve
from wakeline.services.common.query.indexed import open_indexed
from wakeline.services.common.query.why.case import Case
from wakeline.services.common.query.why.explain import why
from wakeline.services.common.query.why.waiting import explain_wait
from wakeline.services.common.runtime.moments import parse_moment
from wakeline.services.simulation.loop import run_virtual
from wakeline.services.simulation.world import World


def memory_log(entries, log_id="log"):
    log = MemoryLog(log_id)
    log.entries.extend(entries)
    return log


def log_file(path, entries, log_id="log"):
    asyncio.run(write_log_file(path, log_id, entries, overwrite=True))
    return path


def played(story):
    """The entries that the real services write during `story(world)`."""

    async def play():
        world = World(1)
        await story(world)
        await world.settle()
        return list(world.log.entries)

    return run_virtual(play())


@asynccontextmanager
async def indexed(entries, directory=None):
    async with open_indexed(memory_log(entries), directory) as opened:
        yield opened


def moment(text):
    return None if text is None else parse_moment(str(text), 0)


def explained(entries, name, at=None):
    async def ask():
        async with indexed(entries) as log:
            return await why(log, await resolve(log, name), moment(at))

    return asyncio.run(ask())


def texts(sentences):
    return [each.text for each in sentences]


class NoHistory:
    """A stage has a state, and no log to cite from."""

    async def steps_at(self, _):
        return []


def why_waits(stage, name):
    """The reason that `why` works out with no help from the logged one, and all that it says."""
    pod = stage.state.cluster.pods[name]
    case = Case(NoHistory(), pod.fact.thing(), stage.state.position, [])
    return asyncio.run(explain_wait(case, stage.state, pod)), case
