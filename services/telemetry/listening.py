"""The one HTTP server of a process. Each part that serves something adds its routes to it."""

import logging
import os
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web

from wakeline.events.errors import InputError
from wakeline.services.runtime.host import Host

logger = logging.getLogger(__name__)

# Adds routes, middlewares or cleanup contexts. It is called before the host runs.
Routes = Callable[[web.Application, Host], None]

_LOOPBACK = "127.0.0.1"
_LAST_PORT = 65535
_STOP_PATIENCE_S = 1


@dataclass(frozen=True)
class Address:
    """An empty `host` means every interface, and port 0 any free one."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


# Called once the server has its port.
ON_LISTENING: web.AppKey[Callable[[Address], None]] = web.AppKey("on_listening")


def parse_address(text: str) -> Address:
    host, colon, port = text.strip().rpartition(":")
    bracketed = host.startswith("[") and host.endswith("]")
    host = host[1:-1] if bracketed else host
    is_port = port.isascii() and port.isdigit() and len(port) <= 5 and int(port) <= _LAST_PORT
    if not is_port or "/" in host or (":" in host and not bracketed):
        raise InputError(
            f"--listen: {text[:100]!r} is not an address. Give HOST:PORT, "
            "a bare PORT for loopback, or :PORT for every interface."
        )
    return Address(host if colon else _LOOPBACK, int(port))


@asynccontextmanager
async def listening(
    address: Address,
    app: web.Application,
    *,
    stop_patience_s: float = _STOP_PATIENCE_S,
    cancel_handlers: bool = False,
) -> AsyncIterator[Address]:
    """Serve for the length of the block. What it yields has the port that was really taken."""
    runner = web.AppRunner(
        app, access_log=None, shutdown_timeout=stop_patience_s, handler_cancellation=cancel_handlers
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host or None, address.port).start()
        except (OSError, UnicodeError, ValueError) as fault:
            raise InputError(
                f"Cannot listen on {address}: {_cause(fault)}. Choose another with --listen."
            ) from None
        taken = Address(address.host, runner.addresses[0][1])
        logger.info("Listening on %s.", taken)
        if tell := app.get(ON_LISTENING):
            tell(taken)
        yield taken
    finally:
        await runner.cleanup()


def _cause(fault: Exception) -> str:
    if isinstance(fault, socket.gaierror) or not isinstance(fault, OSError):
        return "that host name is not known"
    return os.strerror(fault.errno).lower() if fault.errno else str(fault)
