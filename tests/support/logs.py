"""Small steps that the tests of the log backends share."""

import asyncio
from contextlib import aclosing, asynccontextmanager

import pytest

from wakeline.events.log.interface import LogUnavailable
from wakeline.events.log.opening import LogSettings, open_log

PATIENCE_SECONDS = 60


@asynccontextmanager
async def opened(address, writable=True, **settings):
    log = await open_log(LogSettings(str(address), **settings), writable=writable)
    try:
        yield log
    finally:
        await log.close()


async def retried(call):
    """Call again after each passing fault, as a service does."""
    async with asyncio.timeout(PATIENCE_SECONDS):
        while True:
            try:
                return await call()
            except LogUnavailable:
                await asyncio.sleep(0.05)


async def fill(log, count, prefix="record"):
    """Append numbered messages, and return the log's id."""
    log_id = (await log.bounds()).log_id
    for number in range(1, count + 1):
        await log.append("shim", f"{prefix} {number}".encode())
    return log_id


async def take(reading, count):
    entries = []
    async with asyncio.timeout(PATIENCE_SECONDS):
        while len(entries) < count:
            entries += (await anext(reading)).entries
    return entries


async def read_all(log):
    bounds = await log.bounds()
    async with aclosing(log.read(bounds.log_id, bounds.first - 1)) as reading:
        return await take(reading, bounds.last - bounds.first + 1)


async def assert_stops(reading):
    """The read must fail without handing out anything more."""
    with pytest.raises(LogUnavailable):
        await take(reading, 1)
