"""Reads a group's metric from Prometheus or the metrics API, or says why there is none to trust."""

import asyncio
import math
from collections.abc import Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import msgspec
from msgspec import Raw, Struct

from wakeline.events.errors import InputError
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.quantities import Quantity, parse_thousandths
from wakeline.events.facts.workers import GROUP_LABEL, WorkerGroup, WorkerSet
from wakeline.services.common.kube.interface import Kube, KubeError, Resource, Scope
from wakeline.services.common.kube.reading.common import UNREADABLE, Identity, read_time_ms
from wakeline.services.common.runtime.addresses import is_http_address
from wakeline.services.controller.workers.pods import SET_UID_LABEL
from wakeline.services.controller.workers.status import Trouble

if TYPE_CHECKING:
    import aiohttp

POD_METRICS = Resource("metrics.k8s.io", "v1beta1", "pods", "PodMetrics")
STALE_AFTER_S = 120
_ANSWER_WITHIN_S = 10
_LARGEST_ANSWER_BYTES = 1 << 20
_STALE = Trouble("MetricStale", f"The metric is more than {STALE_AFTER_S} s old.")


class _Data(Struct, rename="camel"):
    result_type: str = ""
    result: Raw = Raw(b"[]")


class _Answer(Struct):
    status: str
    data: _Data = msgspec.field(default_factory=_Data)
    error: str = ""


class _Series(Struct):
    value: tuple[float, str]


class _ContainerUsage(Struct):
    usage: dict[str, Quantity]


class _PodUsage(Struct):
    metadata: Identity
    timestamp: str
    containers: list[_ContainerUsage]


def check_prometheus_url(url: str) -> None:
    if not is_http_address(url) or urlsplit(url).query or urlsplit(url).fragment:
        raise InputError("--prometheus-url must be an address such as http://prometheus:9090.")


class Prometheus:
    def __init__(self, url: str | None) -> None:
        self._url = url
        self._session: aiohttp.ClientSession | None = None

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()

    async def query(self, text: str, now_ms: int) -> float | Trouble:
        import aiohttp

        if not self._url:
            return Trouble("MetricUnavailable", "The controller has no --prometheus-url.")
        self._session = self._session or aiohttp.ClientSession()
        address, body = f"{self._url.rstrip('/')}/api/v1/query", b""
        # An answer bears the time of the query, so only Prometheus can leave out old samples.
        params = {"query": text, "lookback_delta": f"{STALE_AFTER_S}s"}
        try:
            async with (
                asyncio.timeout(_ANSWER_WITHIN_S),
                self._session.get(address, params=params, allow_redirects=False) as reply,
            ):
                async for chunk in reply.content.iter_any():
                    body += chunk
                    if len(body) > _LARGEST_ANSWER_BYTES:
                        return Trouble("MetricInvalid", "The answer is over 1 MiB. Use sum(...).")
        except (aiohttp.ClientError, TimeoutError) as fault:
            # Only the kind of fault: its text may quote an address with a password in it.
            cause = type(fault).__name__
            return Trouble("MetricUnavailable", f"Prometheus did not answer ({cause}).")
        return read_answer(reply.status, body, now_ms)


def read_answer(status: int, body: bytes, now_ms: int) -> float | Trouble:
    try:
        answer = msgspec.json.decode(body, type=_Answer)
        kind, result = answer.data.result_type, answer.data.result
        if answer.status != "success":
            return Trouble("MetricUnavailable", "Prometheus refused the query", answer.error[:300])
        if kind == "scalar":
            samples = [msgspec.json.decode(result, type=tuple[float, str])]
        elif kind == "vector":
            samples = [series.value for series in msgspec.json.decode(result, type=list[_Series])]
        else:
            return Trouble("MetricInvalid", f"The query gives a {kind[:20]}, not one number.")
        values = [float(text) for _, text in samples]
    except UNREADABLE:
        return Trouble("MetricUnavailable", f"The answer (status {status}) is not Prometheus's.")
    if not values:
        return Trouble("MetricMissing", "The query matches no series with a recent sample.")
    if len(values) > 1:
        return Trouble("MetricInvalid", "The query gives several series. Use sum(...) or max(...).")
    if not math.isfinite(values[0]):
        return Trouble("MetricInvalid", f"The query gives {samples[0][1][:20]}.")
    return _STALE if samples[0][0] < now_ms / 1000 - STALE_AFTER_S else values[0]


async def read_cpu(
    kube: Kube, fact: WorkerSet, group: WorkerGroup, ready: Sequence[Pod], now_ms: int
) -> tuple[float, Trouble | None] | Trouble:
    """The replicas' percentages of their requests, summed, and why that may be too low."""
    if not ready:
        return Trouble("MetricMissing", "No pod is ready, so there is no CPU use to measure.")
    if not all(pod.spec.requests.get("cpu") for pod in ready):
        return Trouble("MetricInvalid", "cpuUtilization needs a CPU request in the template.")
    scope = Scope(fact.namespace, f"{SET_UID_LABEL}={fact.uid},{GROUP_LABEL}={group.name}")
    used: dict[str, int] = {}
    stale = False
    try:
        async with aclosing(kube.list_pages(POD_METRICS, scope)) as pages:
            async for page in pages:
                for usage in (msgspec.json.decode(raw, type=_PodUsage) for raw in page.items):
                    if read_time_ms(usage.timestamp) < now_ms - STALE_AFTER_S * 1000:
                        stale = True
                    elif usage.containers and all("cpu" in c.usage for c in usage.containers):
                        amounts = (parse_thousandths(c.usage["cpu"]) for c in usage.containers)
                        used[usage.metadata.name] = sum(amounts)
    except KubeError as fault:
        return Trouble("MetricUnavailable", f"The metrics API failed: {fault.for_log()}")
    except UNREADABLE as fault:
        return Trouble("MetricUnavailable", f"The metrics API failed: {fault}")
    shares = [used[pod.name] * 100 / pod.spec.requests["cpu"] for pod in ready if pod.name in used]
    gap = _STALE if stale else Trouble("MetricMissing", "The metrics API lacks some ready pods.")
    if not shares:
        return gap
    return math.fsum(shares) / group.hosts, gap if len(shares) < len(ready) else None
