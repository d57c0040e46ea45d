"""The relay's stream, as a plain NATS client sees it."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress

import nats
from nats.js.errors import APIError

from support.logs import opened
from support.programs import CHECKOUT, missing, require_program, until_async
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.relay.service import Relay

STREAM = "wakeline_events_default"
EVENTS = "wakeline.default.events."
JAVASCRIPT = CHECKOUT / "examples/javascript"


def node_program():
    if not (JAVASCRIPT / "node_modules/@nats-io/jetstream").exists():
        missing("The NATS client for JavaScript is not installed. Run scripts/test.")
    return require_program("node")


@asynccontextmanager
async def client(url, **options):
    connection = await nats.connect(url.split(","), reconnect_time_wait=0.1, **options)
    try:
        yield connection
    finally:
        await connection.close()


@asynccontextmanager
async def relaying(url, max_bytes=None):
    async with opened(url, writable=False) as log:
        relay = Relay(log, Clock(), max_bytes)
        task = asyncio.create_task(relay.run())
        try:
            yield relay
        finally:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task


class Relayed:
    """Collects the stream's events in `events`, each with its NATS subject under `on`."""

    def __init__(self, connection):
        self.jetstream = connection.jetstream(timeout=2)
        self.events = []
        self._sequence = 0

    async def until(self, what, is_last):
        """Read on, up to and including the first event that passes."""

        async def look():
            with suppress(APIError, nats.errors.Error, TimeoutError):
                # A purge moves the start.
                state = (await self.jetstream.stream_info(STREAM)).state
                self._sequence = max(self._sequence, state.first_seq - 1)
                while True:
                    message = await self.jetstream.get_msg(STREAM, self._sequence + 1)
                    self._sequence += 1
                    if message.subject.startswith(EVENTS):
                        on = message.subject.removeprefix(EVENTS)
                        self.events.append(json.loads(message.data) | {"on": on})
                        if is_last(self.events[-1]):
                            return True

        await until_async(what, look, 40)
        return self.events[-1]

    async def until_subject(self, subject):
        return await self.until(subject, lambda event: event.get("subject") == subject)

    def outline(self):
        return [event.get("position") or event["type"] for event in self.events]
