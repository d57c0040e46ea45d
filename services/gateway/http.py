"""The gateway's two HTTP sides: the Open Inference REST API, and its calls to model servers."""

import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from importlib.metadata import version

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Middleware
from prometheus_client import Histogram
from yarl import URL

from wakeline.events.facts.quantities import format_amount
from wakeline.services.common.telemetry.listening import Address
from wakeline.services.common.telemetry.listening import listening as serving_on
from wakeline.services.gateway.bodies import PIECE_BYTES, TooLarge, paced, pieces, read_body
from wakeline.services.gateway.budget import CLIENTS, Hold
from wakeline.services.gateway.calls import (
    BINARY_HEADER,
    JSON,
    Answer,
    NoAnswer,
    Rejected,
    Request,
    Send,
    forget_frames,
)
from wakeline.services.gateway.service import Gateway

MODEL_HEADER = "Wakeline-Model"
DEFAULT_RESPONSE_BYTES = 64 * 2**20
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
async def http_sender(most_bytes: int = DEFAULT_RESPONSE_BYTES) -> AsyncIterator[Send]:
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_CONNECTIONS_S),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_TIMEOUT_S),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"Accept-Encoding": "identity"},
        read_bufsize=PIECE_BYTES,
    ) as session:

        async def send(url: str, name: str, request: Request) -> Answer:
            data: bytes | AsyncIterator[bytes] | None = request.body
            headers = request.headers
            if request.body and len(request.body) > PIECE_BYTES:
                data = _streamed(request.body)
                headers = headers | {"Content-Length": str(len(request.body))}
            try:
                async with session.request(
                    request.method,
                    URL(url + request.path_to(name)),
                    data=data,
                    headers=headers,
                    allow_redirects=False,
                ) as response:
                    body = await read_body(response.content, most_bytes, request.charge)
                    return Answer(response.status, body, _picked(response.headers, _OF_BODY))
            except TooLarge:
                raise Rejected(502, f"The model's answer is {_over(most_bytes)}.") from None
            except (aiohttp.ClientError, ValueError) as fault:
                forget_frames(fault)
                raise NoAnswer(str(fault) or type(fault).__name__) from None

        yield send


async def _streamed(body: bytes) -> AsyncIterator[bytes]:
    for piece in pieces(body):
        yield piece


def listening(
    gateway: Gateway,
    address: Address,
    *,
    namespace: str,
    most_bytes: int,
    times: Histogram,
    client_timeout_s: float = 20,
    middlewares: Sequence[Middleware] = (),
) -> AbstractAsyncContextManager[Address]:
    """Serve until the block ends, and then let requests in flight finish."""
    application = web.Application(middlewares=middlewares)
    _Handlers(gateway, namespace, most_bytes, client_timeout_s, times).add_to(application.router)
    return serving_on(
        address,
        application,
        shutdown_timeout_s=_FINISH_REQUESTS_S,
        cancel_handlers=True,
        head_timeout_s=client_timeout_s,
    )


@dataclass(frozen=True)
class _Handlers:
    gateway: Gateway
    namespace: str
    most_bytes: int
    client_timeout_s: float
    times: Histogram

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

    async def _infer(self, request: web.Request) -> web.StreamResponse:
        began_s = time.monotonic()
        answer = await self._answer(request)
        self.times.labels(answer.status).observe(time.monotonic() - began_s)
        return await self._respond(request, answer)

    async def _answer(self, request: web.Request) -> Answer:
        namespace, name = self._named(request)
        headers = _picked(request.headers, _PASSED_ON)
        if BINARY_HEADER not in headers:
            # curl labels a body as a form unless it is told otherwise.
            headers["Content-Type"] = JSON
        try:
            self.gateway.check_route(namespace, name)
            async with self.gateway.budget.hold(CLIENTS) as hold:
                body = await self._body(request, hold)
                hold.wait_for(f"{namespace}/{name}")
                return await self.gateway.infer(namespace, name, Request(body, headers, hold.take))
        except Rejected as rejected:
            return rejected.answer()

    async def _body(self, request: web.Request, hold: Hold) -> bytes:
        def count(size_bytes: int) -> None:
            hold.take(size_bytes)
            note_progress(size_bytes)

        try:
            if (request.content_length or 0) > self.most_bytes:
                raise TooLarge
            async with paced(self.client_timeout_s) as note_progress:
                return await read_body(request.content, self.most_bytes, count)
        except TooLarge:
            raise Rejected(413, f"The request is {_over(self.most_bytes)}.") from None
        except TimeoutError:
            pace = f"{format_amount('memory', PIECE_BYTES)} in {self.client_timeout_s:g} s"
            raise Rejected(408, f"The body stopped, or came at less than {pace}.") from None
        except web.RequestPayloadError:
            raise Rejected(400, "The body is cut short, or not encoded as it says.") from None

    async def _respond(self, request: web.Request, answer: Answer) -> web.StreamResponse:
        """A large answer counts against the budget until the client has taken it."""
        if len(answer.body) <= PIECE_BYTES or request.method == "HEAD":
            return _response(answer)
        response = web.StreamResponse(status=answer.status, headers=_headers(answer))
        response.content_length = len(answer.body)
        try:
            async with (
                self.gateway.budget.hold(CLIENTS) as hold,
                paced(self.client_timeout_s) as note_progress,
            ):
                hold.take(len(answer.body))
                await response.prepare(request)
                for piece in pieces(answer.body):
                    await response.write(piece)
                    hold.take(0)
                    note_progress(len(piece))
        except (Rejected, TimeoutError, ConnectionError) as fault:
            if isinstance(fault, Rejected) and not response.prepared:
                return _response(fault.answer())
            if request.transport:
                request.transport.abort()
        return response

    async def _metadata(self, request: web.Request) -> web.StreamResponse:
        namespace, name = self._named(request)
        try:
            async with self.gateway.budget.hold(f"{namespace}/{name}") as hold:
                asked = Request(None, _picked(request.headers, _PASSED_ON), hold.take)
                answer = await self.gateway.metadata(namespace, name, asked)
        except Rejected as rejected:
            answer = rejected.answer()
        return await self._respond(request, answer)

    async def _model_ready(self, request: web.Request) -> web.Response:
        try:
            self.gateway.check_ready(*self._named(request))
        except Rejected as rejected:
            return _response(rejected.answer())
        return web.Response()

    async def _live(self, _: web.Request) -> web.Response:
        return web.Response()

    async def _ready(self, _: web.Request) -> web.Response:
        return web.Response(status=200 if self.gateway.routes.known else 503)

    async def _about(self, _: web.Request) -> web.Response:
        about = {"name": "wakeline", "version": version("wakeline"), "extensions": []}
        return web.json_response(about)

    def _named(self, request: web.Request) -> tuple[str, str]:
        return request.match_info.get("namespace", self.namespace), request.match_info["name"]


def _picked(headers: Mapping[str, str], names: tuple[str, ...]) -> dict[str, str]:
    return {name: headers[name] for name in names if name in headers}


def _over(most_bytes: int) -> str:
    return f"larger than the gateway's limit of {format_amount('memory', most_bytes)}"


def _headers(answer: Answer) -> dict[str, str]:
    return answer.headers | {MODEL_HEADER: answer.model} if answer.model else answer.headers


def _response(answer: Answer) -> web.Response:
    return web.Response(status=answer.status, body=answer.body, headers=_headers(answer))
