"""Calls that hang must leave slots for the others."""

import asyncio
import contextlib
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from support.stories import story
from wakeline.services.common.kube.fair_slots import FairSlots
from wakeline.services.common.kube.interface import Unavailable


class Calls:
    def __init__(self, slots):
        self.slots = slots
        self.in_flight = Counter()
        self.most = 0
        self.tasks = []

    def start(self, key, takes_s, count=1, fails=False):
        self.tasks += [asyncio.create_task(self.call(key, takes_s, fails)) for _ in range(count)]

    async def call(self, key, takes_s, fails=False):
        """Returns how long it waited for its slot."""
        asked_s = asyncio.get_running_loop().time()
        with contextlib.suppress(Unavailable):
            async with self.slots.slot(key):
                waited_s = asyncio.get_running_loop().time() - asked_s
                self.in_flight[key] += 1
                self.most = max(self.most, self.in_flight.total())
                try:
                    await asyncio.sleep(takes_s)
                finally:
                    self.in_flight[key] -= 1
                if fails:
                    raise Unavailable("a webhook timed out")
        return waited_s

    async def end(self):
        for task in self.tasks:
            task.cancel()
        await asyncio.gather(*self.tasks, return_exceptions=True)


@story
async def test_one_flow_that_gets_answers_grows_to_half_the_slots():
    calls = Calls(FairSlots(128, 8))
    calls.start("a", 1, count=1000)
    await asyncio.sleep(0.5)
    assert calls.most == 8
    await asyncio.gather(*calls.tasks)
    assert calls.most == 64


@story
async def test_a_flow_that_begins_to_hang_at_full_speed_delays_no_other():
    calls = Calls(FairSlots(128, 8))
    calls.start("a", 0.01, count=500)
    calls.start("a", 30, count=500, fails=True)
    await asyncio.sleep(5)
    assert calls.in_flight["a"] == 64
    assert await calls.call("b", 0.01) == 0
    await calls.end()


@story
async def test_flows_that_keep_failing_share_a_quarter_however_many_they_are():
    calls = Calls(FairSlots(128, 8))
    for number in range(200):
        calls.start(number, 10, count=50, fails=True)
    await asyncio.sleep(45)
    assert calls.in_flight.total() == 32
    assert await calls.call("healthy", 0.01) == 0
    await calls.end()


@story
async def test_a_flow_that_failed_gets_its_turn_beside_steady_work():
    calls = Calls(FairSlots(8))
    for number in range(20):
        calls.start(number, 1, count=100)
    calls.start("recovering", 1, fails=True)
    assert await calls.call("recovering", 1) < 10
    await calls.end()


@given(
    st.integers(1, 9),
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3), st.booleans(), st.integers(0, 6))),
)
@story
async def test_no_mix_of_failures_and_cancellations_loses_a_slot_or_a_call(total, plans):
    calls = Calls(FairSlots(total, 2))
    for key, takes_s, fails, cancel_at_s in plans:
        calls.start(key, takes_s, fails=fails)
        if cancel_at_s < 4:
            asyncio.get_running_loop().call_later(cancel_at_s, calls.tasks[-1].cancel)
    outcomes = await asyncio.gather(*calls.tasks, return_exceptions=True)
    assert not any(isinstance(each, Exception) for each in outcomes)
    assert calls.most <= total
    waits = await asyncio.gather(*(calls.call(key, 1) for key in range(total)))
    assert waits == [0] * total
