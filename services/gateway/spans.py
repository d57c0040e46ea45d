"""A span for each request and for each call to a server, by OpenTelemetry's HTTP conventions.

Requests are not in the log, so these alone are no projection. Without an exporter nothing here is
imported, and a caller's `traceparent` goes on to the servers as it came.
"""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPMethod

from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec.structs import replace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from yarl import URL

from wakeline.events.facts.models import Model
from wakeline.services.gateway.balancer import Attempt
from wakeline.services.gateway.calls import Answer, Request
from wakeline.services.gateway.routes import Route

_PROBES = ("/healthz", "/readyz", "/health/live", "/health/ready")
_LONGEST_TEXT = 512
_W3C = TraceContextTextMapPropagator()
_Attributes = Mapping[str, str | int | None]


class GatewaySpans:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer

    @web.middleware
    async def around_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        resource = request.match_info.route.resource
        route = resource.canonical if resource else ""
        if route.endswith(_PROBES):
            return await handler(request)
        # The SDK would log each `tracestate` that it cannot read, so that is only passed on.
        caller = _W3C.extract({"traceparent": request.headers.get("traceparent", "")}, Context())
        if "tracestate" in request.headers and not _names_a_span(caller):
            headers = request.headers.copy()
            del headers["tracestate"]
            request = request.clone(headers=headers)
        name = f"{request.method if _is_standard(request) else 'HTTP'} {route}".rstrip()
        with self._span(name, SpanKind.SERVER, caller, _of_request(request, route)) as span:
            try:
                response = await handler(request)
            except web.HTTPException as refusal:
                _note_status(span, refusal.status, fails_from=500)
                raise
            except Exception as fault:
                _note_failure(span, type(fault).__name__)
                raise
            _note_status(span, response.status, fails_from=500)
            return response

    async def around_call(
        self, attempt: Attempt, model: Model, route: Route, request: Request, earlier: int
    ) -> Answer:
        """Pipeline steps and mirrored copies run in tasks, which inherit the request's span."""
        name = f"{request.method} {request.path_to('{name}')}"
        attributes = _of_call(model, route, request, earlier)
        with self._span(name, SpanKind.CLIENT, None, attributes) as span:
            headers = dict(request.headers)
            _W3C.inject(headers)
            try:
                answer = await attempt(model, route, replace(request, headers=headers))
            except TimeoutError:
                _note_failure(span, "timeout", f"{route.server} did not answer in time")
                raise
            except Exception as fault:
                _note_failure(span, type(fault).__name__, str(fault))
                raise
            _note_status(span, answer.status, fails_from=400)
            return answer

    @contextmanager
    def _span(
        self, name: str, kind: SpanKind, parent: Context | None, attributes: _Attributes
    ) -> Iterator[Span]:
        known = {
            key: _text(value) if isinstance(value, str) else value
            for key, value in attributes.items()
            if value
        }
        with self._tracer.start_as_current_span(
            name, parent, kind, known, record_exception=False, set_status_on_exception=False
        ) as span:
            try:
                yield span
            except asyncio.CancelledError:
                # The client has left, or another step has failed. This work is not at fault.
                span.set_attribute("wakeline.cancelled", True)
                raise


def _of_request(request: web.Request, route: str) -> _Attributes:
    """The query is left out. The gateway reads none, and it may hold a secret."""
    standard = _is_standard(request)
    return {
        "http.request.method": request.method if standard else "_OTHER",
        "http.request.method_original": None if standard else request.method,
        "http.route": route,
        "url.scheme": request.scheme,
        "url.path": request.rel_url.raw_path,
        "client.address": request.remote,
        "network.peer.address": request.remote,
        "network.protocol.version": f"{request.version.major}.{request.version.minor}",
        "user_agent.original": request.headers.get("User-Agent"),
        "wakeline.model.name": request.match_info.get("name"),
        **_of_server(f"http://{request.headers.get('Host', '')}"),
    }


def _of_call(model: Model, route: Route, request: Request, earlier: int) -> _Attributes:
    return {
        "http.request.method": request.method,
        "http.request.resend_count": earlier,
        "url.full": route.url + request.path_to(route.name_on_server),
        "url.template": request.path_to("{name}"),
        "k8s.namespace.name": model.namespace,
        "wakeline.model.name": model.name,
        "wakeline.model.uid": model.uid,
        "wakeline.server": route.server,
        **_of_server(route.url),
    }


def _of_server(address: str) -> _Attributes:
    with suppress(ValueError):
        url = URL(address)
        return {"server.address": url.raw_host, "server.port": url.port}
    return {}


def _is_standard(request: web.Request) -> bool:
    return request.method in HTTPMethod.__members__


def _names_a_span(context: Context) -> bool:
    return get_current_span(context).get_span_context().is_valid


def _note_status(span: Span, status: int, *, fails_from: int) -> None:
    span.set_attribute("http.response.status_code", status)
    if status >= fails_from:
        _note_failure(span, str(status))


def _note_failure(span: Span, kind: str, words: str = "") -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR, _text(words) or None)


def _text(given: str) -> str:
    """Bytes that are not UTF-8 arrive as surrogates, and one would cost its whole batch."""
    return given[:_LONGEST_TEXT].encode(errors="replace").decode()
