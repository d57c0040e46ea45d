import asyncio
import os
import subprocess
import sys

import pytest

from wakeline.services.simulation.loop import (
    EPOCH_MS,
    Process,
    Stuck,
    VirtualClock,
    refuse_if_crashed,
    run_virtual,
)


def now():
    return asyncio.get_running_loop().time()


async def tick(seen):
    while True:
        await asyncio.sleep(1)
        seen.append(now())


def test_time_jumps_to_the_next_timer_and_the_clock_follows():
    clock, skewed = VirtualClock(1), VirtualClock(1, skew_ms=-500)

    async def main():
        await asyncio.sleep(86_400)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.Event().wait(), 5)
        async with asyncio.timeout(1000):
            assert await asyncio.to_thread(len, "abc") == 3
        return clock.now_ms() - EPOCH_MS, skewed.now_ms() - EPOCH_MS

    assert run_virtual(main()) == (86_405_000, 86_404_500)
    assert clock.new_id() == skewed.new_id() != VirtualClock(2).new_id()


def test_timers_of_one_instant_fire_in_the_order_in_which_they_were_set():
    async def main():
        fired = []
        for number in range(50):
            asyncio.get_running_loop().call_later(1, fired.append, number)
        await asyncio.sleep(2)
        return fired

    assert run_virtual(main()) == list(range(50))


def test_a_run_that_cannot_end_raises_and_says_where_it_waits(monkeypatch):
    async def waits_for_ever():
        await asyncio.Event().wait()

    async def spins():
        while True:
            await asyncio.sleep(0)

    with pytest.raises(Stuck, match=r"(?s)Deadlock.*waits_for_ever"):
        run_virtual(waits_for_ever())
    with pytest.raises(Stuck, match="limit of 60"):
        run_virtual(tick([]), limit_s=60)
    monkeypatch.setattr("wakeline.services.simulation.loop.MAX_PASSES_PER_INSTANT", 100)
    with pytest.raises(Stuck, match="spin"):
        run_virtual(spins())


@pytest.mark.parametrize("where", ["task", "callback"])
def test_an_error_that_nobody_hears_fails_the_run(where):
    async def fails():
        int("x")

    async def main():
        if where == "task":
            Process().spawn(fails())
        else:
            asyncio.get_running_loop().call_soon(int, "x")
        await asyncio.sleep(1)

    with pytest.raises(ValueError, match="invalid literal"):
        run_virtual(main())


def test_a_paused_process_and_its_children_stand_still_while_others_run():
    async def parent(seen):
        async with asyncio.TaskGroup() as group:
            group.create_task(tick(seen))

    async def main():
        paused, other, process = [], [], Process()
        process.spawn(parent(paused))
        Process().spawn(tick(other))
        await asyncio.sleep(1.5)
        process.pause()
        await asyncio.sleep(3)
        process.resume()
        await asyncio.sleep(1.25)
        return paused, other

    assert run_virtual(main()) == ([1, 4.5, 5.5], [1, 2, 3, 4, 5])


@pytest.mark.parametrize("paused", [False, True])
def test_a_crashed_process_has_no_further_effect(paused):
    effects = []

    async def port(effect):
        refuse_if_crashed()
        effects.append(effect)

    async def slow_goodbye():
        try:
            await asyncio.sleep(100)
        finally:
            await asyncio.sleep(1)
            effects.append("after a wait")

    async def service():
        asyncio.get_running_loop().call_later(5, effects.append, "timer")
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(slow_goodbye())
                await port("alive")
        finally:
            late = asyncio.create_task(tick(effects))
            await port(late)

    async def main():
        process = Process()
        process.spawn(service())
        await asyncio.sleep(1)
        if paused:
            process.pause()
        process.crash()
        await asyncio.sleep(0.001)
        assert len(asyncio.all_tasks()) == 1
        await asyncio.sleep(10)
        return process.alive

    assert run_virtual(main()) is False
    assert effects == ["alive"]


CANCELLATION_ORDER = """
import asyncio, random
from wakeline.services.simulation.loop import run_virtual
async def child(number):
    try:
        await asyncio.sleep(9)
    finally:
        print(number)
async def main():
    litter = []
    async with asyncio.TaskGroup() as group:
        for number in range(40):
            litter += [asyncio.Future() for _ in range(random.randrange(9))]
            group.create_task(child(number))
        await asyncio.sleep(1)
        asyncio.current_task().cancel()
try:
    run_virtual(main())
except asyncio.CancelledError:
    pass
"""


def test_a_task_group_unwinds_in_one_order_whatever_the_addresses_and_hash_seed():
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", CANCELLATION_ORDER], env={**os.environ, "PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first == second
    assert len(first.split()) == 40
