"""The gateway's two HTTP sides: the Open Inference REST API, and its calls to model servers."""

import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from importlib.metadata import version

import aiohttp
from aiohttp import web
from prometheus_client import Histogram
from yarl import URL

from wakeline.events.facts.quantities import format_amount
from wakeline.services.gateway.calls import (
    BINARY_HEADER,
    JSON,
    Answer,
    NoAnswer,
    Rejected,
    Request,
    Send,
)
from wakeline.services.gateway.service import Gateway
from wakeline.services.telemetry.listening import Address
from wakeline.services.telemetry.listening import listening as serving_on

MODEL_HEADER = "Wakeline-Model"
_OF_BODY = ("Content-Type", BINARY_HEADER)
_PASSED_ON = (*_OF_BODY, "traceparent", "tracestate", "baggage", "X-Request-Id")
_CONNECT_TIMEOUT_S = 2
# Shorter than the 5 s after which MLServer closes an idle connection.
_KEEP_CONNECTIONS_S = 3
_FINISH_REQUESTS_S = 20
_BUCKETS_S = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)


def request_times() -> Histogram:
    """It has no label for the model, since callers could then make up any number of series."""
    return Histogram(
        "wakeline_gateway_request_seconds",
        "How long inference requests took, by the status of the answer.",
        ["code"],
        buckets=_BUCKETS_S,
        registry=None,
    )


@asynccontextmanager
async def http_sender() -> AsyncIterator[Send]:
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_CONNECTIONS_S),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_TIMEOUT_S),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"Accept-Encoding": "identity"},
    ) as session:

        async def send(url: str, name: str, request: Request) -> Answer:
            method, path = ("GET", "") if request.body is None else ("POST", "/infer")
            try:
                async with session.request(
                    method,
                    URL(f"{url}/v2/models/{name}{path}"),
                    data=request.body,
                    headers=request.headers,
                    allow_redirects=False,
                ) as response:
                    body = await response.read()
                    return Answer(response.status, body, _picked(response.headers, _OF_BODY))
            except (aiohttp.ClientError, ValueError) as fault:
                raise NoAnswer(str(fault) or type(fault).__name__) from None

        yield send


def listening(
    gateway: Gateway, address: Address, *, namespace: str, most_bytes: int, times: Histogram
) -> AbstractAsyncContextManager[Address]:
    """Serve until the block ends, and then let requests in flight finish."""
    application = web.Application(client_max_size=most_bytes + 1)
    _Handlers(gateway, namespace, most_bytes, times).add_to(application.router)
    return serving_on(
        address, application, stop_patience_s=_FINISH_REQUESTS_S, cancel_handlers=True
    )


class _Handlers:
    def __init__(self, gateway: Gateway, namespace: str, most_bytes: int, times: Histogram) -> None:
        self._gateway, self._namespace, self._most_bytes = gateway, namespace, most_bytes
        self._times = times

    def add_to(self, router: web.UrlDispatcher) -> None:
        router.add_get("/healthz", self._live)
        router.add_get("/readyz", self._ready)
        for base in ("/v2", "/namespaces/{namespace}/v2"):
            router.add_post(base + "/models/{name}/infer", self._infer)
            router.add_get(base + "/models/{name}/ready", self._model_ready)
            router.add_get(base + "/models/{name}", self._metadata)
            router.add_get(base + "/health/live", self._live)
            router.add_get(base + "/health/ready", self._ready)
            router.add_get(base, self._about)

    async def _infer(self, request: web.Request) -> web.Response:
        began_s = time.monotonic()
        answer = await self._answer(request)
        self._times.labels(answer.status).observe(time.monotonic() - began_s)
        return _response(answer)

    async def _answer(self, request: web.Request) -> Answer:
        try:
            body = await self._body(request)
        except Rejected as rejected:
            return rejected.answer()
        headers = _picked(request.headers, _PASSED_ON)
        if BINARY_HEADER not in headers:
            # curl labels a body as a form unless it is told otherwise.
            headers["Content-Type"] = JSON
        return await self._gateway.infer(*self._named(request), Request(body, headers))

    async def _body(self, request: web.Request) -> bytes:
        try:
            if (request.content_length or 0) <= self._most_bytes:
                body = await request.read()
                if len(body) <= self._most_bytes:
                    return body
        except web.HTTPRequestEntityTooLarge:
            pass
        except web.RequestPayloadError:
            raise Rejected(400, "The body is cut short, or not encoded as it says.") from None
        limit = format_amount("memory", self._most_bytes)
        raise Rejected(413, f"The request is larger than the gateway's limit of {limit}.")

    async def _metadata(self, request: web.Request) -> web.Response:
        asked = Request(None, _picked(request.headers, _PASSED_ON))
        return _response(await self._gateway.metadata(*self._named(request), asked))

    async def _model_ready(self, request: web.Request) -> web.Response:
        try:
            self._gateway.check_ready(*self._named(request))
        except Rejected as rejected:
            return _response(rejected.answer())
        return web.Response()

    async def _live(self, _: web.Request) -> web.Response:
        return web.Response()

    async def _ready(self, _: web.Request) -> web.Response:
        return web.Response(status=200 if self._gateway.routes.known else 503)

    async def _about(self, _: web.Request) -> web.Response:
        about = {"name": "wakeline", "version": version("wakeline"), "extensions": []}
        return web.json_response(about)

    def _named(self, request: web.Request) -> tuple[str, str]:
        return request.match_info.get("namespace", self._namespace), request.match_info["name"]


def _picked(headers: Mapping[str, str], names: tuple[str, ...]) -> dict[str, str]:
    return {name: headers[name] for name in names if name in headers}


def _response(answer: Answer) -> web.Response:
    headers = answer.headers | {MODEL_HEADER: answer.model} if answer.model else answer.headers
    return web.Response(status=answer.status, body=answer.body, headers=headers)
