"""`/healthz`, `/readyz` and `/metrics`, for any process that has a host."""

import asyncio
import itertools
from collections.abc import Iterator, Sequence

from aiohttp import web
from prometheus_client import (
    CollectorRegistry,
    Gauge,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from wakeline.events.base import SCHEDULER
from wakeline.events.errors import WakelineError
from wakeline.events.log.interface import Bounds, Log
from wakeline.services.common.runtime.host import Host, Runnable
from wakeline.services.common.telemetry.activity import Activity
from wakeline.services.common.telemetry.exposition import render
from wakeline.services.common.telemetry.gauges import Gauges
from wakeline.services.common.telemetry.health import readiness
from wakeline.services.common.telemetry.live import LiveTraces
from wakeline.services.common.telemetry.metered_log import MeteredLog
from wakeline.services.common.telemetry.queue_metrics import QueueMetrics

PATHS = ("/healthz", "/readyz", "/metrics")
# Where other routes of the same server register their own metrics.
REGISTRY = web.AppKey("registry", CollectorRegistry)

_EXPOSITION = "text/plain; version=0.0.4; charset=utf-8"
_LOG_TIMEOUT_S = 1
_TIDY_EVERY_S = 10


class Endpoints:
    """Make the host with `self.log`, and with `self.run` among its runnables."""

    _host: Host
    _gauges: Gauges
    _queues: QueueMetrics

    def __init__(self, log: Log, runnables: Sequence[Runnable] = ()) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = CollectorRegistry()
        self.log: Log = MeteredLog(log, self._registry)
        self._scraping = asyncio.Lock()
        self._ready = Gauge("wakeline_ready", "1 if /readyz passes.", registry=self._registry)
        ProcessCollector(registry=self._registry)
        for runnable in runnables:
            if isinstance(runnable, LiveTraces):
                self._registry.register(_SpanCounts(runnable))

    def application(self, host: Host) -> web.Application:
        self._host, self._gauges = host, Gauges(host)
        self._queues = QueueMetrics(
            lambda: host.follower.state if self._gauges.caught_up else None,
            host.follower.clock.now_ms,
            judges=any(each.role.name == SCHEDULER for each in host.leaderships),
        )
        self._registry.register(self._gauges)
        app = web.Application()
        app[REGISTRY] = self._registry
        for path, handle in zip(PATHS, (self._healthz, self._readyz, self._metrics), strict=True):
            app.router.add_get(path, handle)
        return app

    async def run(self, host: Host) -> None:
        follower = host.follower
        activity = Activity(follower, self._registry, self._queues)
        # Not sooner, so that history is neither counted nor folded the slow way.
        await follower.until(lambda: follower.at_head)
        follower.observers.append(activity.observe)
        self._gauges.caught_up = True
        while True:
            await asyncio.sleep(_TIDY_EVERY_S)
            self._queues.tidy()

    async def exposition(self) -> bytes:
        self._ready.set(all(check.passed for check in await readiness(self._host)))
        self._gauges.bounds = await self._bounds()
        async with self._scraping:
            metrics = itertools.chain(self._registry.collect(), self._queues.collect_in_steps())
            return await render(metrics)

    async def _healthz(self, request: web.Request) -> web.Response:
        """An answer proves that the loop turns. A restart would not mend the log or the cluster."""
        return _plain("ok")

    async def _readyz(self, request: web.Request) -> web.Response:
        checks = await readiness(self._host)
        ready = all(check.passed for check in checks)
        lines = ["ready" if ready else "not ready", *map(str, checks)]
        return _plain("\n".join(lines), 200 if ready else 503)

    async def _metrics(self, request: web.Request) -> web.Response:
        return web.Response(body=await self.exposition(), headers={"Content-Type": _EXPOSITION})

    async def _bounds(self) -> Bounds | None:
        try:
            async with asyncio.timeout(_LOG_TIMEOUT_S):
                return await self.log.bounds()
        except (WakelineError, TimeoutError):
            return None


class _SpanCounts(Collector):
    def __init__(self, traces: LiveTraces) -> None:
        self._traces = traces

    def collect(self) -> Iterator[Metric]:
        spans = CounterMetricFamily("wakeline_spans", "Spans, by their fate.", labels=["outcome"])
        spans.add_metric(["exported"], self._traces.exported)
        spans.add_metric(["dropped"], self._traces.dropped)
        yield spans


def _plain(text: str, status: int = 200) -> web.Response:
    headers = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
    return web.Response(text=text + "\n", status=status, headers=headers)
