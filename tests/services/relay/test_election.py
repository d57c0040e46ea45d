"""Which of two relays leads, on virtual time."""

import asyncio

from support.stories import story
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.relay.election import Election


class Beats:
    """The part of a log that carries heartbeats. While `split`, nobody hears any."""

    def __init__(self):
        self.listeners, self.split = [], False

    def on_beat(self, listener):
        self.listeners.append(listener)

    async def beat(self, writer, token):
        for listener in () if self.split else self.listeners:
            listener(writer, token)


class At(Clock):
    def __init__(self, time_ms):
        super().__init__()
        self.now_ms = lambda: time_ms


@story
async def test_a_newcomer_gives_way_and_a_stalled_or_stopped_leader_is_replaced():
    beats, stalled = Beats(), False
    beats.split = True
    old, new = (Election(beats, At(time_ms), asyncio.Event()) for time_ms in (1000, 2000))

    async def leaders_after(seconds):
        await asyncio.sleep(seconds)
        return old.leading, new.leading

    async with asyncio.TaskGroup() as tasks:
        first = tasks.create_task(old.run(lambda: stalled))
        assert await leaders_after(1) == (True, False)
        second = tasks.create_task(new.run(lambda: False))
        assert await leaders_after(1) == (True, True)
        beats.split = False
        assert await leaders_after(5) == (True, False)
        stalled = True
        assert await leaders_after(4) == (False, True)
        stalled = False
        assert await leaders_after(5) == (False, True)
        second.cancel()
        assert (await leaders_after(0.4))[0]
        first.cancel()
