"""Options that several commands share. A dataclass parameter of a command becomes its fields."""

from dataclasses import dataclass
from enum import StrEnum
from inspect import Parameter
from pathlib import Path
from typing import Annotated, get_args

import typer

from wakeline.services.common.runtime.location import Flag


def as_option(field: Parameter) -> Parameter:
    kind, flag = get_args(field.annotation)
    if not isinstance(flag, Flag):
        return field
    option = typer.Option(
        "--" + field.name.replace("_", "-"),
        help=flag.help,
        envvar=f"WAKELINE_{field.name.upper()}",
        rich_help_panel=flag.panel,
        min=flag.min,
        metavar=flag.metavar,
    )
    return field.replace(annotation=Annotated[kind, option])


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


Output = Annotated[Format, typer.Option("-o", "--output", help="How to print the result.")]
Namespace = Annotated[
    str | None,
    typer.Option("-n", "--namespace", metavar="NAME", help="The namespace, as in kubectl."),
]
SchedulerName = Annotated[str, Flag("The spec.schedulerName of the pods that Wakeline places.")]
Watch = Annotated[
    list[str] | None,
    Flag(
        "Another kind to log, as KIND or KIND:path,path, such as deployments.apps:spec.replicas. "
        "Repeat it for more."
    ),
]
PrometheusUrl = Annotated[str | None, Flag("Where autoscalers send their PromQL queries.")]

_KUBERNETES = "Kubernetes"


@dataclass(frozen=True)
class ShimOptions:
    scheduler_name: SchedulerName = "wakeline"
    node_selector: Annotated[str, Flag("Place pods only on these nodes, such as pool=batch.")] = ""
    no_pod_group_phases: Annotated[bool, Flag("Do not write the phases of PodGroups.")] = False
    no_places_on_pods: Annotated[
        bool, Flag("Do not write places in line and estimates on pods.")
    ] = False
    watch: Watch = None


@dataclass(frozen=True)
class KubeOptions:
    kubeconfig: Annotated[
        Path | None,
        Flag("The file to use. By default kubectl's, or the pod's service account.", _KUBERNETES),
    ] = None
    context: Annotated[str | None, Flag("The context in the kubeconfig.", _KUBERNETES)] = None
    rate_limit: Annotated[
        float | None, Flag("The most API calls a second. By default, no limit.", _KUBERNETES)
    ] = None


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"


Listen = Annotated[str | None, Flag("HOST:PORT for /healthz, /readyz and /metrics.", "Service")]
Verbosity = Annotated[LogLevel, Flag("How much to say on standard error.", "Service")]
MessageFormat = Annotated[Format, Flag("The format of those messages.", "Service")]


@dataclass(frozen=True)
class ServiceOptions:
    listen: Listen = None
    replicas: Annotated[int | None, Flag("How many NATS servers keep the log.", "Service")] = None
    max_log_size: Annotated[
        str | None, Flag("Refuse records past this size, such as 20Gi.", "Service")
    ] = None
    verbosity: Verbosity = LogLevel.INFO
    message_format: MessageFormat = Format.TEXT
