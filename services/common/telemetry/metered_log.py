"""A log that counts how its appends go. Only a process that serves metrics uses it."""

import asyncio
import math
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from wakeline.events.log.interface import Log, LogFull, LogUnavailable

_BUCKETS_S = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
# Longer than any writer waits to try again. One that has stopped trying, as a standby does once
# another's claim has landed, no longer knows whether the log is full.
_FULL_FOR_S = 15


class MeteredLog:
    def __init__(self, log: Log, registry: CollectorRegistry) -> None:
        self._log = log
        failures = Counter(
            "wakeline_append_failures_total",
            "Appends that failed and are tried again.",
            ["cause"],
            registry=registry,
        )
        self._refused, self._lost = failures.labels("full"), failures.labels("unavailable")
        self._full_until_s = -math.inf
        Gauge(
            "wakeline_log_full",
            f"1 from an append that found no room until one succeeds, or for {_FULL_FOR_S} s.",
            registry=registry,
        ).set_function(lambda: asyncio.get_running_loop().time() < self._full_until_s)
        self._duration = Histogram(
            "wakeline_append_duration_seconds",
            "From sending a record until the log acknowledged it.",
            buckets=_BUCKETS_S,
            registry=registry,
        )

    def __getattr__(self, name: str) -> Any:
        """All but `append` is the log's own."""
        return getattr(self._log, name)

    async def append(self, writer: str, data: bytes) -> None:
        now_s = asyncio.get_running_loop().time
        began_s = now_s()
        try:
            await self._log.append(writer, data)
        except LogFull:
            self._refused.inc()
            self._full_until_s = now_s() + _FULL_FOR_S
            raise
        except LogUnavailable:
            self._lost.inc()
            raise
        self._full_until_s = -math.inf
        self._duration.observe(now_s() - began_s)
