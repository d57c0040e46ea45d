"""Makes spans with opentelemetry-sdk, under their own ids and times, and sends them over OTLP."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from typing import cast

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Decision

from wakeline.events.errors import InputError, WakelineError
from wakeline.projections.traces.views import Attribute, SpanView
from wakeline.services.common.telemetry.settings import (
    GRPC,
    LAST_SEND_TIMEOUT_S,
    ExportSettings,
    Origin,
)

logger = logging.getLogger(__name__)
_NS_PER_MS = 1_000_000


class ExportFailed(WakelineError):
    """The collector did not take a batch, after the exporter's own retries."""


class _GivenIds(IdGenerator):
    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


class _FirstMessage(logging.Handler):
    """The exporter logs each retry and returns no cause, so this keeps the first."""

    said = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.said = self.said or record.getMessage()


class _Exporter(SpanExporter):
    """The OTLP exporter that the variables ask for. `fault` says why its last batch failed."""

    def __init__(self, protocol: str) -> None:
        self.fault = ""
        self._exporter = _otlp_exporter(protocol)
        self._words = _FirstMessage()
        self._logger = logging.getLogger("opentelemetry.exporter")
        self._logger.addHandler(self._words)
        self._logger.propagate = False

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self._words.said = ""
        result = self._exporter.export(spans)
        failed = result is not SpanExportResult.SUCCESS
        self.fault = (self._words.said or "the collector gave no reason") if failed else ""
        return result

    def shutdown(self) -> None:
        self._exporter.shutdown()
        self._logger.removeHandler(self._words)


class _WarningExporter(_Exporter):
    """It logs when exports begin to fail, and when they work again."""

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        before, result = self.fault, super().export(spans)
        if self.fault and not before:
            logger.warning("Exporting traces failed, so spans are dropped: %s", self.fault)
        elif before and not self.fault:
            logger.info("Exporting traces works again.")
        return result


@contextmanager
def own_tracer(settings: ExportSettings, service: str, cluster: str) -> Iterator[trace.Tracer]:
    """For work that the log does not hold. A thread sends its spans until the block ends."""
    with _naming_bad_variables():
        provider = TracerProvider(
            resource=_resource(settings, service, cluster), shutdown_on_exit=False
        )
        provider.add_span_processor(
            BatchSpanProcessor(
                _WarningExporter(settings.protocol),
                schedule_delay_millis=settings.delay_ms,
                max_export_batch_size=min(settings.batch_spans, settings.queue_spans),
            )
        )
    try:
        yield provider.get_tracer("wakeline", version("wakeline"))
    finally:
        # The SDK would wait 30 s for a collector that hangs.
        last_send = threading.Thread(target=provider.shutdown, name="traces", daemon=True)
        last_send.start()
        last_send.join(LAST_SEND_TIMEOUT_S)


class Sender:
    """`send` blocks, and is for one thread at a time."""

    def __init__(self, settings: ExportSettings, origin: Origin) -> None:
        self._settings = settings
        self._origin = origin
        self._ids = _GivenIds()
        self._tracers: dict[str, trace.Tracer] = {}
        with _naming_bad_variables():
            # A provider that is given no sampler takes the one that OTEL_TRACES_SAMPLER names.
            self._sampler = TracerProvider(shutdown_on_exit=False).sampler
            self._exporter = _Exporter(settings.protocol)

    def samples(self, span: SpanView) -> bool:
        """The same for all spans of a trace, as if each hung directly under its submitter."""
        submitter = _context(span.trace_id, span.span_id, span.sampled)
        parent = _under(submitter) if span.joined else Context()
        verdict = self._sampler.should_sample(parent, submitter.trace_id, span.name)
        return verdict.decision is Decision.RECORD_AND_SAMPLE

    def send(self, spans: Sequence[SpanView], open_until_ms: int = 0) -> None:
        made = [self._make(span, open_until_ms) for span in spans]
        if self._exporter.export(made) is not SpanExportResult.SUCCESS:
            raise ExportFailed(self._exporter.fault)

    def close(self) -> None:
        self._exporter.shutdown()

    def _make(self, span: SpanView, open_until_ms: int) -> ReadableSpan:
        self._ids.trace_id, self._ids.span_id = int(span.trace_id, 16), int(span.span_id, 16)
        made = self._tracer(span.service).start_span(
            span.name,
            _under(_context(span.trace_id, span.parent_id)) if span.parent_id else Context(),
            trace.SpanKind.PRODUCER if span.instant else trace.SpanKind.INTERNAL,
            self._attributes(span),
            [trace.Link(_context(link.trace_id, link.span_id)) for link in span.links],
            span.start_ms * _NS_PER_MS,
        )
        if span.error:
            made.set_status(trace.StatusCode.ERROR, span.error)
        end_ms = max(span.start_ms, open_until_ms) if span.end_ms is None else span.end_ms
        made.end(end_ms * _NS_PER_MS)
        return cast(ReadableSpan, made)

    def _attributes(self, span: SpanView) -> dict[str, Attribute]:
        named: dict[str, Attribute | None] = {
            **span.attributes,
            "messaging.system": self._origin.system,
            "messaging.destination.name": f"wakeline.{self._origin.cluster}.log.{span.writer}",
            "messaging.operation.name": "append",
            "messaging.operation.type": "send",
            "wakeline.message": span.message,
            "wakeline.position": span.position,
            "wakeline.end.position": None if span.instant else span.end_position,
            "wakeline.end.message": span.ended_by,
            "wakeline.open": span.end_ms is None or None,
        }
        return {key: value for key, value in named.items() if value is not None}

    def _tracer(self, service: str) -> trace.Tracer:
        if service not in self._tracers:
            provider = TracerProvider(
                ALWAYS_ON,
                _resource(self._settings, service, self._origin.cluster),
                shutdown_on_exit=False,
                id_generator=self._ids,
            )
            self._tracers[service] = provider.get_tracer("wakeline", version("wakeline"))
        return self._tracers[service]


@contextmanager
def _naming_bad_variables() -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, RuntimeError) as fault:
        raise InputError(f"The OTEL_* variables cannot be used: {fault}") from None


def _resource(settings: ExportSettings, service: str, cluster: str) -> Resource:
    defaults = {
        "service.namespace": "wakeline",
        "service.version": version("wakeline"),
        "k8s.cluster.name": cluster,
    }
    own = Resource.create({"service.name": f"{settings.service_prefix}-{service}"})
    return Resource(defaults).merge(own)


def _otlp_exporter(protocol: str) -> SpanExporter:
    if protocol == GRPC:
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc

        exporter: SpanExporter = grpc.OTLPSpanExporter()
        return exporter
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    return OTLPSpanExporter()


def _context(trace_id: str, span_id: str, sampled: bool = True) -> trace.SpanContext:
    return trace.SpanContext(int(trace_id, 16), int(span_id, 16), True, trace.TraceFlags(sampled))


def _under(parent: trace.SpanContext) -> Context:
    return trace.set_span_in_context(trace.NonRecordingSpan(parent), Context())
