"""Estimates take a bounded share of the shim's time, and leave its event loop free."""

import asyncio
import threading
from types import SimpleNamespace

from wakeline.services.shim import line_worker


async def test_only_the_first_step_is_on_the_loop_and_slow_steps_earn_a_long_rest(monkeypatch):
    loop, threads, skipped_s = asyncio.get_running_loop(), [], 0

    def search(*_):
        nonlocal skipped_s
        for _ in range(3):
            threads.append(threading.current_thread())
            skipped_s += 100
            yield
        return "the line"

    real_time = loop.time
    monkeypatch.setattr(loop, "time", lambda: real_time() + skipped_s)
    monkeypatch.setattr(line_worker, "_import_estimates", lambda: search)
    began_s, clock = loop.time(), SimpleNamespace(now_ms=int)
    line, next_s = await line_worker.work_out_line(None, clock, 1, lambda: asyncio.sleep(0))
    assert line == "the line"
    assert [each is threading.current_thread() for each in threads] == [True, False, False]
    assert next_s - began_s >= 3000
