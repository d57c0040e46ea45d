"""Prints all that a subscriber learns from a log, as JSON. Every release must be able to run it."""

import asyncio
import sys

import msgspec

import wakeline
from wakeline.events.catalog import EVENT_TYPES


async def main(address):
    async with wakeline.connect(address) as log:
        told = {
            order: [
                {"position": each.position, "void": each.void, "event": each.event}
                async for each in log.events(order=order, follow=False)
            ]
            for order in ("log", "causal")
        }
        return told | {"state": await log.state()}


if __name__ == "__main__":
    writers = {name: sorted(each.writers) for name, each in EVENT_TYPES.items()}
    logs = [asyncio.run(main(address)) for address in sys.argv[1:]]
    sys.stdout.buffer.write(msgspec.json.encode({"writers": writers, "logs": logs}))
