"""Metrics as Prometheus' text, made in steps, since a scrape shares its loop with scheduling."""

import asyncio
import time
from collections.abc import Iterable, Mapping

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

# Each pause can last a whole step of the scheduler, so many more would make a scrape time out.
_STEP_S = 0.01


def gauge(name: str, help: str, value: float) -> Metric:
    return GaugeMetricFamily(f"wakeline_{name}", help, value)


def gauge_by(name: str, help: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"wakeline_{name}", help, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


async def render(metrics: Iterable[Metric | None]) -> bytes:
    """None is only a chance to pause."""
    parts, began_s = [], time.perf_counter()
    for metric in metrics:
        if metric:
            parts.append(generate_latest(_One(metric)))
        if time.perf_counter() - began_s > _STEP_S:
            await asyncio.sleep(0)
            began_s = time.perf_counter()
    return b"".join(parts)


class _One(Collector):
    def __init__(self, metric: Metric) -> None:
        self._metric = metric

    def collect(self) -> Iterable[Metric]:
        return [self._metric]
