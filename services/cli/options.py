"""Options that several commands share. A dataclass parameter of a command becomes its fields."""

from dataclasses import dataclass
from enum import StrEnum
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from wakeline.services.common.runtime.location import Flag


def option(flag: str, help: str, panel: str | None = None, **more: Any) -> Any:
    """An option that can also be set by its `WAKELINE_` variable."""
    variable = "WAKELINE_" + flag.removeprefix("--").replace("-", "_").upper()
    return typer.Option(flag, help=help, envvar=variable, rich_help_panel=panel, **more)


def as_option(field: Parameter) -> Parameter:
    kind, flag = get_args(field.annotation)
    if not isinstance(flag, Flag):
        return field
    name = "--" + field.name.replace("_", "-")
    return field.replace(annotation=Annotated[kind, option(name, *flag)])


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


Output = Annotated[Format, typer.Option("-o", "--output", help="How to print the result.")]
Namespace = Annotated[
    str | None, typer.Option("-n", "--namespace", help="The namespace, as in kubectl.")
]
SchedulerName = Annotated[
    str, option("--scheduler-name", "The spec.schedulerName of the pods that Wakeline places.")
]
NodeSelector = Annotated[
    str, option("--node-selector", "Place pods only on these nodes, such as pool=batch.")
]
PrometheusUrl = Annotated[
    str | None, option("--prometheus-url", "Where autoscalers send their PromQL queries.")
]
_KUBERNETES = "Kubernetes"


@dataclass(frozen=True)
class KubeOptions:
    kubeconfig: Annotated[
        Path | None,
        option("--kubeconfig", "By default kubectl's, or the pod's service account.", _KUBERNETES),
    ] = None
    context: Annotated[
        str | None, option("--context", "The context in the kubeconfig.", _KUBERNETES)
    ] = None
    rate_limit: Annotated[
        float | None,
        option("--rate-limit", "The most API calls a second. By default, no limit.", _KUBERNETES),
    ] = None


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"


@dataclass(frozen=True)
class ServiceOptions:
    listen: Annotated[
        str | None, option("--listen", "HOST:PORT for /healthz, /readyz and /metrics.", "Service")
    ] = None
    replicas: Annotated[
        int | None, option("--replicas", "How many NATS servers keep the log.", "The log")
    ] = None
    max_log_size: Annotated[
        str | None,
        option("--max-log-size", "Refuse records past this size, such as 20Gi.", "The log"),
    ] = None
    verbosity: Annotated[
        LogLevel, option("--verbosity", "How much to say on standard error.", "Service")
    ] = LogLevel.INFO
    message_format: Annotated[Format, option("--message-format", "How to say it.", "Service")] = (
        Format.TEXT
    )
