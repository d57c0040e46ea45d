"""nats-py's client, with all that Wakeline needs of its private parts.

pyproject.toml caps nats-py for the sake of this file. Check it before raising that cap.
"""

import asyncio
import logging
import socket
from contextlib import suppress
from typing import Any

from nats.aio import client
from nats.protocol.parser import Parser

from wakeline.events.log.nats_watchdog import Traffic


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """nats-py's way of starting TLS makes asyncio warn whenever such a connection ends.

    And uvloop reports a name look-up that fails after the attempt to connect was given up.
    """
    message, error = str(record.msg), record.exc_info[1] if record.exc_info else None
    if message.startswith("Future exception was never retrieved"):
        return not isinstance(error, socket.gaierror)
    return not message.startswith("returning true from eof_received()")


# Faults reach the user as LogUnavailable. nats-py would print them too.
logging.getLogger("nats").addHandler(logging.NullHandler())
logging.getLogger("asyncio").addFilter(_is_worth_logging)


class _CountingParser(Parser):
    """nats-py's own statistics count a message only once it is whole."""

    async def parse(self, data: bytes = b"") -> None:
        self.nc.traffic.received_bytes += len(data)
        await super().parse(data)


class Client(client.Client):
    def __init__(self) -> None:
        super().__init__()
        self.traffic = Traffic()
        self._ps = _CountingParser(self)

    async def ping(self) -> asyncio.Future[Any]:
        """The future of its answer. It overtakes the `pending_data_size` bytes not yet written."""
        pong = asyncio.get_running_loop().create_future()
        await self._send_ping(pong)
        return pong

    async def send_frames(self, frames: bytes) -> None:
        """Many messages at once, in the wire protocol. `publish` costs several times as much."""
        await self._send_command(frames)
        if self._flush_queue is not None and self._flush_queue.empty():
            await self._flush_pending()

    def abandon(self) -> None:
        """nats-py waits for unsent bytes before it lets go, and a dead link never takes them."""
        if writer := getattr(self._transport, "_io_writer", None):
            with suppress(Exception):
                writer.transport.abort()
        for subscription in tuple(self._subs.values()):
            subscription._stop_processing()
