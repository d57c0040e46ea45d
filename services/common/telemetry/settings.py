"""Reads the standard OTEL_* variables. It imports no OpenTelemetry code, so being off is free."""

import importlib.util
from collections.abc import Mapping
from dataclasses import dataclass

from wakeline.events.errors import InputError
from wakeline.events.log.interface import Log
from wakeline.services.common.runtime.addresses import is_http_address

HTTP, GRPC = "http/protobuf", "grpc"
# How long a stop waits for the collector.
LAST_SEND_TIMEOUT_S = 1
_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
_PROTOCOLS = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")


@dataclass(frozen=True)
class ExportSettings:
    """The exporter reads the endpoint, headers, certificates, compression and timeout itself."""

    protocol: str = HTTP
    service_prefix: str = "wakeline"
    queue_spans: int = 65_536
    batch_spans: int = 512
    delay_ms: int = 1000


@dataclass(frozen=True)
class Origin:
    """Which log the spans come from, for the messaging and Kubernetes attributes."""

    cluster: str = "default"
    system: str = "nats"


def origin_of(log: Log, cluster: str) -> Origin:
    return Origin(cluster, "sqlite" if hasattr(log, "path") else "nats")


def export_settings(variables: Mapping[str, str]) -> ExportSettings | None:
    """None unless the variables ask for traces over OTLP."""
    said = {name: value.strip() for name, value in variables.items() if name.startswith("OTEL_")}
    exporters = {each.strip() for each in said.get("OTEL_TRACES_EXPORTER", "").lower().split(",")}
    exporters -= {""}
    endpoint_name = next((name for name in _ENDPOINTS if said.get(name)), None)
    if said.get("OTEL_SDK_DISABLED", "").lower() == "true" or exporters == {"none"}:
        return None
    if exporters and "otlp" not in exporters:
        raise InputError("OTEL_TRACES_EXPORTER: Wakeline exports with otlp alone. Or set none.")
    if not exporters and endpoint_name is None:
        return None
    protocol = _protocol(said)
    if endpoint_name and protocol == HTTP:
        _check_url(endpoint_name, said[endpoint_name])
    return ExportSettings(
        protocol,
        said.get("OTEL_SERVICE_NAME") or ExportSettings.service_prefix,
        _count(said, "OTEL_BSP_MAX_QUEUE_SIZE", ExportSettings.queue_spans),
        _count(said, "OTEL_BSP_MAX_EXPORT_BATCH_SIZE", ExportSettings.batch_spans),
        _count(said, "OTEL_BSP_SCHEDULE_DELAY", ExportSettings.delay_ms),
    )


def _protocol(said: Mapping[str, str]) -> str:
    name = next((name for name in _PROTOCOLS if said.get(name)), "")
    protocol = said.get(name, HTTP).lower()
    if protocol not in (HTTP, GRPC):
        raise InputError(f"{name} is {protocol[:40]!r}. Wakeline speaks {HTTP} and {GRPC}.")
    if protocol == GRPC and not _has_grpc_exporter():
        raise InputError(
            f"{name} is {GRPC}, which needs Wakeline's `grpc` extra. "
            f"Or use {HTTP}, which collectors take on port 4318."
        )
    return protocol


def _has_grpc_exporter() -> bool:
    return importlib.util.find_spec("opentelemetry.exporter.otlp.proto.grpc") is not None


def _check_url(name: str, url: str) -> None:
    if not is_http_address(url):
        # The value stays out of the message, since it may hold a password.
        raise InputError(f"{name} is not an address such as http://collector:4318.")


def _count(said: Mapping[str, str], name: str, default: int) -> int:
    text = said.get(name) or str(default)
    if not (text.isascii() and text.isdigit() and len(text) <= 9 and int(text) > 0):
        raise InputError(f"{name} is {text[:40]!r}, and must be a whole number above 0.")
    return int(text)
