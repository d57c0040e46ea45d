"""Gives a command a relay, with connections of its own, so that it never delays a record."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from wakeline.events.errors import InputError
from wakeline.services.cli.process import parse_size
from wakeline.services.common.runtime.host import Host, Runnable
from wakeline.services.common.runtime.location import Flag, LogOptions, log_for_reading
from wakeline.services.common.runtime.process import import_nats_without_websockets

if TYPE_CHECKING:
    from aiohttp import web

    from wakeline.services.common.telemetry.listening import Routes
    from wakeline.services.relay.service import Relay

RelaySize = Annotated[
    str | None,
    Flag("Drop the oldest relayed events past this size. A new stream has 1Gi.", "Relay"),
]


@dataclass(frozen=True)
class RelayOptions:
    relay: Annotated[bool, Flag("Republish the events as CloudEvents on NATS.", "Relay")] = False
    relay_size: RelaySize = None


class Relaying:
    """A runnable."""

    def __init__(self, where: LogOptions, size: str | None) -> None:
        import_nats_without_websockets()
        from wakeline.events.log.relay_stream import FEWEST_BYTES

        self._where = where
        self._max_bytes = parse_size("--relay-size", size)
        self._relay: Relay | None = None
        if self._max_bytes is not None and not FEWEST_BYTES <= self._max_bytes < 2**63:
            raise InputError(f"--relay-size must be from {FEWEST_BYTES >> 20}Mi to 7Ei: {size}.")
        if where.log is not None and "://" not in where.log:
            raise _no_nats()

    async def __call__(self, host: Host) -> None:
        from wakeline.events.log.jetstream import JetStreamLog
        from wakeline.services.relay.service import Relay

        async with log_for_reading(self._where, retrying=True) as log:
            if not isinstance(log, JetStreamLog):
                raise _no_nats()
            # `up` may have yet to make the log.
            await host.follower.until(lambda: host.follower.fold.log_id)
            self._relay = Relay(log, host.follower.clock, self._max_bytes)
            await self._relay.run()

    def add_metrics(self, app: "web.Application", host: Host) -> None:
        from wakeline.services.relay.monitoring import add_metrics

        add_metrics(lambda: self._relay, app, host)

    def add_readiness(self, app: "web.Application", host: Host) -> None:
        from wakeline.services.relay.monitoring import add_readiness

        add_readiness(lambda: self._relay, app, host)


def relay_beside_roles(
    where: LogOptions, options: RelayOptions
) -> tuple[list["Routes"], list[Runnable]]:
    if not options.relay:
        return [], []
    relaying = Relaying(where, options.relay_size)
    return [relaying.add_metrics], [relaying]


def _no_nats() -> InputError:
    return InputError(
        "The relay publishes on the NATS that keeps the log, and this log is a file. "
        "Give --log nats://HOST:PORT."
    )
