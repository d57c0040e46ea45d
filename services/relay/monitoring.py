"""The relay's metrics, and its part in readiness."""

from collections.abc import Callable, Iterator

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from wakeline.services.common.runtime.host import Host
from wakeline.services.common.telemetry.endpoints import REGISTRY
from wakeline.services.common.telemetry.exposition import gauge
from wakeline.services.relay.service import Relay

# The relay is made once the process runs, which is after its routes are added.
Current = Callable[[], Relay | None]


def add_metrics(current: Current, app: web.Application, host: Host) -> None:
    app[REGISTRY].register(_Metrics(current, host))


def add_readiness(current: Current, app: web.Application, host: Host) -> None:
    """So that a rollout stops at a relay that cannot reach or make its stream."""

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path == "/readyz" and (relay := current()) and relay.warning.cause:
            return web.Response(text=f"not ready\n[-] relay: {relay.warning.cause}\n", status=503)
        return await handler(request)

    app.middlewares.append(check)


class _Metrics(Collector):
    def __init__(self, current: Current, host: Host) -> None:
        self._current, self._host = current, host

    def collect(self) -> Iterator[Metric]:
        if (relay := self._current()) is None:
            return
        leading, failing = relay.election.leading, bool(relay.warning.cause)
        yield gauge("relay_leading", "1 if this relay leads.", int(leading))
        yield gauge("relay_failing", "1 while it is retrying.", int(failing))
        yield CounterMetricFamily("wakeline_relay_events", "Events sent.", relay.events_sent)
        if relay.reached is not None:
            lag = max(0, self._host.follower.fold.sequence - relay.reached)
            yield gauge("relay_lag_records", "Records after the last one relayed.", lag)
