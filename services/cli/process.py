"""Runs roles as a process: the log, the data directory, signals, and a clean stop."""

import asyncio
import os
import signal
import socket
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, TypeVar

import uvloop

from wakeline.events.errors import InputError
from wakeline.events.facts.quantities import parse_thousandths
from wakeline.events.position import format_position
from wakeline.projections.scopes import Scope
from wakeline.projections.snapshots import SqliteSnapshots
from wakeline.services.cli.options import ServiceOptions
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.common.runtime.garbage import collect_garbage
from wakeline.services.common.runtime.host import Host, Runnable
from wakeline.services.common.runtime.leadership import Role
from wakeline.services.common.runtime.location import (
    LogOptions,
    cluster_dir,
    locked_home,
    log_for_reading,
    log_for_writing,
)
from wakeline.services.common.runtime.messages import send_messages_to_stderr

if TYPE_CHECKING:
    from wakeline.services.common.telemetry.listening import Routes

T = TypeVar("T")
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def run(main: Coroutine[Any, Any, T]) -> T:
    """Run a command. SIGTERM ends it as Ctrl-C does, by cancelling it."""

    async def interruptible() -> T:
        task = asyncio.current_task()
        assert task is not None
        on_stop_signal(task.cancel)
        return await main

    try:
        return uvloop.run(interruptible())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None


def on_stop_signal(handle: Callable[[], object]) -> None:
    """A second signal ends the process at once."""
    loop = asyncio.get_running_loop()

    def first() -> None:
        for number in _STOP_SIGNALS:
            loop.add_signal_handler(number, os._exit, 128 + number)
        handle()

    for number in _STOP_SIGNALS:
        loop.add_signal_handler(number, first)


async def serve(
    roles: Sequence[Role],
    where: LogOptions,
    service: ServiceOptions,
    *,
    runnables: Sequence[Runnable] = (),
    routes: Sequence["Routes"] = (),
    may_choose_log: bool = False,
    scope: Scope | None = None,
) -> None:
    """Play the roles until a stop signal. With no roles, it only follows the log.

    With `service.listen`, `routes` are served beside the health checks and the metrics.
    """
    max_bytes = parse_size("--max-log-size", service.max_log_size)
    if service.listen:
        from wakeline.services.common.telemetry.endpoints import Endpoints
        from wakeline.services.common.telemetry.listening import listening, parse_address

        address = parse_address(service.listen)
    send_messages_to_stderr(service.verbosity, service.message_format)
    async with AsyncExitStack() as stack:
        log = await stack.enter_async_context(
            log_for_writing(
                where, may_choose=may_choose_log, replicas=service.replicas, max_bytes=max_bytes
            )
            if roles
            else log_for_reading(where, retrying=True)
        )
        locks = {role.name: stack.enter_context(locked_home(where, role.name)) for role in roles}
        homes = {name: home for name, home in locks.items() if home}
        snapshots = None
        if homes:
            snapshots = SqliteSnapshots(cluster_dir(where) / f"{next(iter(homes))}.snapshot")
        if service.listen:
            endpoints = Endpoints(log, runnables)
            log, runnables = endpoints.log, [*runnables, endpoints.run]
        host = Host(
            log,
            roles,
            clock=Clock(),
            instance=f"{socket.gethostname()}:{os.getpid()}",
            homes=homes,
            snapshots=snapshots,
            runnables=[*runnables, collect_garbage],
            scope=scope,
        )
        send_messages_to_stderr(
            service.verbosity,
            service.message_format,
            lambda: format_position(host.follower.state.position),
        )
        if service.listen:
            app = endpoints.application(host)
            for add_routes in routes:
                add_routes(app, host)
            await stack.enter_async_context(listening(address, app))
        on_stop_signal(host.stop)
        await host.run()


def parse_size(flag: str, text: str | None) -> int | None:
    try:
        return None if text is None else parse_thousandths(text) // 1000
    except ValueError as fault:
        raise InputError(f"{flag}: {fault}.") from None
