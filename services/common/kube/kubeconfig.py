"""Finds the cluster and the user to sign in as, by the same rules as kubectl.

No client library does this for us. lightkube 1.0 refuses exec plugins of version `v1`.
kubernetes-asyncio takes 1.5 s to import, and renews a plugin's token only in a task of its own.
"""

import base64
import ipaddress
import os
import shutil
from pathlib import Path
from typing import Any, Literal, TypeVar
from urllib.parse import urlsplit

import msgspec
import yaml
from msgspec import Struct, field

from wakeline.events.errors import InputError
from wakeline.services.common.runtime.addresses import is_host, is_http_address

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
MAX_FILE_BYTES = 16 * 2**20

_PLUGIN_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")
_PLUGIN_FOR_PROVIDER = {"gcp": "gke-gcloud-auth-plugin", "azure": "kubelogin", "oidc": "kubelogin"}
_STDIN = 0

Entry = TypeVar("Entry")


class Cluster(Struct, rename="kebab", omit_defaults=True):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: list[dict[str, Any]] = []


class Variable(Struct):
    name: str
    value: str = ""


class Plugin(Struct, rename="camel"):
    api_version: str
    command: str
    args: list[str] = []
    env: list[Variable] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["", "Never", "IfAvailable", "Always"] = ""


class User(Struct, rename="kebab"):
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    plugin: Plugin | None = field(default=None, name="exec")
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}
    username: str = ""
    auth_provider: dict[str, Any] | None = None


class Access(Struct, frozen=True):
    """A cluster and a user, with absolute paths. `origin` names their source in messages."""

    cluster: Cluster
    user: User
    origin: str
    namespace: str = "default"


class Secret(Struct, frozen=True):
    token: str = ""
    certificate: bytes = b""
    key: bytes = b""

    def __repr__(self) -> str:
        return "Secret(...)"


class _Context(Struct):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _File(Struct, rename="kebab"):
    """Entries stay untyped until chosen, so that a fault in an unused one does no harm."""

    current_context: str = ""
    contexts: list[dict[str, Any]] = []
    clusters: list[dict[str, Any]] = []
    users: list[dict[str, Any]] = []


def find_access(kubeconfig: Path | None, context: str | None) -> Access:
    """The given file, else KUBECONFIG, else ~/.kube/config, else the pod's service account."""
    if kubeconfig is not None:
        return _choose([kubeconfig], context)
    listed = [name for name in os.environ.get("KUBECONFIG", "").split(os.pathsep) if name]
    names = [os.path.expanduser(name) for name in listed or ["~/.kube/config"]]
    if paths := [Path(name) for name in names if os.path.exists(name)]:
        return _choose(paths, context)
    if not listed and not context and (host := os.environ.get("KUBERNETES_SERVICE_HOST")):
        return _in_cluster(host)
    raise InputError(
        f"There is no kubeconfig at {' or '.join(names)}. Name one with --kubeconfig or KUBECONFIG."
    )


def read_material(path: str, data: str, key: str) -> bytes:
    """A certificate or key that a kubeconfig gives either inline or as a file."""
    if data:
        try:
            return base64.b64decode("".join(data.split()), validate=True)
        except ValueError:
            raise ValueError(f"{key}-data is not base64") from None
    try:
        return Path(path).read_bytes() if path else b""
    except OSError as error:
        raise ValueError(f"{key} {path} cannot be read ({error.strerror})") from None


def can_read_terminal() -> bool:
    """A background job that read its terminal would be stopped, with all its processes."""
    try:
        return os.tcgetpgrp(_STDIN) == os.getpgrp()
    except OSError:
        return os.isatty(_STDIN)


def _in_cluster(host: str) -> Access:
    host = f"[{host}]" if ":" in host else host
    server = f"https://{host}:{os.environ.get('KUBERNETES_SERVICE_PORT', '443')}"
    token = SERVICE_ACCOUNT / "token"
    if not token.exists():
        raise InputError(
            f"This pod has no service account token at {token}. "
            "Set automountServiceAccountToken to true, or give --kubeconfig."
        )
    try:
        cluster = Cluster(server, str(SERVICE_ACCOUNT / "ca.crt"), proxy_url=_proxy_for(server))
    except ValueError as error:
        raise unusable("the pod's service account", error) from None
    return Access(cluster, User(token_file=str(token)), "the pod's service account")


def _choose(paths: list[Path], context: str | None) -> Access:
    origin = f"the kubeconfig {os.pathsep.join(map(str, paths))}"
    try:
        files = {path: _read(path) for path in paths}
        name = context or next((f.current_context for f in files.values() if f.current_context), "")
        if not name:
            raise ValueError("it has no current-context, and --context names none")
        chosen, _ = _entry(files, "context", name, _Context)
        cluster, folder = _entry(files, "cluster", chosen.cluster, Cluster)
        _complete_cluster(cluster, folder)
        user = User()
        if chosen.user:
            user, folder = _entry(files, "user", chosen.user, User)
            _complete_user(user, folder)
    except ValueError as error:
        raise unusable(origin, error) from None
    return Access(cluster, user, origin, chosen.namespace or "default")


def unusable(origin: str, cause: Exception) -> InputError:
    text = " ".join(str(cause).split()).rstrip(".")
    return InputError(f"Cannot use {origin}: {text}. Correct it, or give another --kubeconfig.")


def _read(path: Path) -> _File:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise ValueError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB")
        return msgspec.convert(_without_nulls(_parse(data) or {}), _File)
    except OSError as error:
        raise ValueError(f"{path} cannot be read ({error.strerror})") from None
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a token.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValueError(f"line {line} of {path} is not valid YAML ({error.problem})") from None
    except (yaml.YAMLError, RecursionError, msgspec.ValidationError) as error:
        raise ValueError(f"{path} is not a kubeconfig ({error})") from None


def _parse(data: bytes) -> Any:
    """PyYAML alone would refuse JSON that is indented with tabs."""
    try:
        return msgspec.json.decode(data)
    except msgspec.DecodeError:
        return yaml.safe_load(data)


def _without_nulls(value: Any, depth: int = 2) -> Any:
    """kubectl writes null for an empty list."""
    if not isinstance(value, dict) or not depth:
        return value
    return {key: _without_nulls(item, depth - 1) for key, item in value.items() if item is not None}


def _entry(
    files: dict[Path, _File], section: str, name: str, shape: type[Entry]
) -> tuple[Entry, Path]:
    """The first file to define a name wins. Also gives the folder that its paths start from."""
    known = []
    for path, file in files.items():
        for entry in getattr(file, f"{section}s"):
            known.append(str(entry.get("name")))
            if known[-1] == name:
                try:
                    body = _without_nulls(entry.get(section) or {})
                    return msgspec.convert(body, shape), path.absolute().parent
                except msgspec.ValidationError as error:
                    raise ValueError(f"the {section} {name!r} is invalid ({error})") from None
    raise ValueError(f"it has no {section} {name!r} (it has {', '.join(known[:10]) or 'none'})")


def _complete_cluster(cluster: Cluster, folder: Path) -> None:
    if cluster.server and "://" not in cluster.server:
        cluster.server = f"https://{cluster.server}"
    cluster.server = cluster.server.rstrip("/")
    if not is_http_address(cluster.server):
        raise ValueError("its server is not an http:// or https:// address")
    if "@" in urlsplit(cluster.server).netloc:
        raise ValueError("its server address holds a user name, which belongs under users")
    if cluster.tls_server_name and not is_host(cluster.tls_server_name):
        raise ValueError("its tls-server-name is not a host name")
    cluster.proxy_url = _proxy_for(cluster.server, cluster.proxy_url)
    if cluster.certificate_authority:
        cluster.certificate_authority = str(folder / cluster.certificate_authority)
    authority = cluster.certificate_authority or cluster.certificate_authority_data
    if authority and cluster.insecure_skip_tls_verify:
        raise ValueError("it sets both certificate-authority and insecure-skip-tls-verify")


def _proxy_for(server: str, given: str = "") -> str:
    proxy = given or _ambient_proxy(server)
    if not proxy or is_http_address(proxy):
        return proxy
    source = "its proxy-url" if given else f"{urlsplit(server).scheme.upper()}_PROXY"
    problem = "the proxy is not an http:// or https:// address"
    if proxy.lower().startswith("socks"):
        raise ValueError(f"{source} names a SOCKS proxy, which is not supported: {problem}")
    raise ValueError(f"in {source}, {problem}")


def _complete_user(user: User, folder: Path) -> None:
    if user.auth_provider:
        name = str(user.auth_provider.get("name"))
        example = f", such as {_PLUGIN_FOR_PROVIDER[name]}" if name in _PLUGIN_FOR_PROVIDER else ""
        raise ValueError(
            f"its auth-provider {name!r} is not supported; use an exec plugin{example}"
        )
    if user.username:
        raise ValueError(
            "it signs in with a password, which is not supported; "
            "use a token, a certificate or an exec plugin"
        )
    for key in ("token_file", "client_certificate", "client_key"):
        if path := getattr(user, key):
            setattr(user, key, str(folder / path))
    if user.token or user.token_file or user.client_certificate or user.client_certificate_data:
        user.plugin = None
    if plugin := user.plugin:
        if plugin.api_version not in _PLUGIN_VERSIONS:
            raise ValueError(
                f"its exec plugin's apiVersion {plugin.api_version!r} is not supported; "
                f"use {' or '.join(_PLUGIN_VERSIONS)}"
            )
        if os.sep in plugin.command:
            plugin.command = str(folder / plugin.command)
        search = next((v.value for v in plugin.env if v.name == "PATH"), None)
        found = shutil.which(plugin.command) or shutil.which(plugin.command, path=search)
        if not found:
            raise ValueError(
                f"its exec plugin {plugin.command} is not installed. {plugin.install_hint}"
            )
        plugin.command = found
        if plugin.interactive_mode == "Always" and not can_read_terminal():
            raise ValueError(
                "its exec plugin always needs a terminal (interactiveMode: Always), "
                "and standard input is none, or this is a background job"
            )


def _ambient_proxy(server: str) -> str:
    """HTTPS_PROXY as Go reads it: never for loopback, and NO_PROXY may hold networks."""

    def setting(name: str) -> str:
        return os.environ.get(name.upper()) or os.environ.get(name, "")

    parts = urlsplit(server)
    host, proxy = parts.hostname or "", setting(f"{parts.scheme}_proxy")
    exempt = ["localhost", "127.0.0.0/8", "::1", *setting("no_proxy").lower().split(",")]
    if not proxy or any(_covers(rule.strip(), host, parts.port or 443) for rule in exempt):
        return ""
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(rule: str, host: str, port: int) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(rule, strict=False)
    except ValueError:
        domain = rule.removesuffix(f":{port}").lstrip("*.")
        return rule == "*" or (bool(domain) and f".{host}".endswith(f".{domain}"))
