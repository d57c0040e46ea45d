"""Options that several commands share. A dataclass parameter of a command becomes its fields."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer


def option(flag: str, help: str, panel: str | None = None, **more: Any) -> Any:
    """An option that can also be set by its `WAKELINE_` variable."""
    variable = "WAKELINE_" + flag.removeprefix("--").replace("-", "_").upper()
    return typer.Option(flag, help=help, envvar=variable, rich_help_panel=panel, **more)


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
DataDir = Annotated[
    Path, option("--data-dir", "Where snapshots, locks and a local log are kept.", "The log")
]
DEFAULT_DATA_DIR = Path(".wakeline")
_SIGN_IN = "Signing in to NATS"
_KUBERNETES = "Kubernetes"


@dataclass(frozen=True)
class LogOptions:
    log: Annotated[
        str | None,
        option(
            "--log",
            "A file, or nats:// or tls:// addresses with commas between them. "
            "By default, the log that the data directory remembers.",
            "The log",
        ),
    ] = None
    data_dir: DataDir = DEFAULT_DATA_DIR
    cluster: Annotated[
        str, option("--cluster", "Which cluster's log, where there are several.", "The log")
    ] = "default"
    nats_user: Annotated[str | None, option("--nats-user", "A user name.", _SIGN_IN)] = None
    nats_password: Annotated[
        str | None, option("--nats-password", "Its password. Prefer the variable.", _SIGN_IN)
    ] = None
    nats_token: Annotated[
        str | None, option("--nats-token", "A token. Prefer the variable.", _SIGN_IN)
    ] = None
    nats_credentials: Annotated[
        Path | None, option("--nats-credentials", "A .creds file.", _SIGN_IN)
    ] = None
    nats_ca: Annotated[Path | None, option("--nats-ca", "The CA to trust.", _SIGN_IN)] = None
    nats_cert: Annotated[Path | None, option("--nats-cert", "A client certificate.", _SIGN_IN)] = (
        None
    )
    nats_key: Annotated[Path | None, option("--nats-key", "Its private key.", _SIGN_IN)] = None
    nats_tls_first: Annotated[
        bool, option("--nats-tls-first", "Start TLS before the server's greeting.", _SIGN_IN)
    ] = False
    nats_domain: Annotated[
        str | None, option("--nats-domain", "The JetStream domain that keeps the log.", "The log")
    ] = None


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
