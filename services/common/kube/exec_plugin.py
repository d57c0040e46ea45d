"""Asks a kubeconfig's exec plugin for a credential, by kubectl's ExecCredential protocol."""

import asyncio
import base64
import logging
import math
import os
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from wakeline.services.common.kube.kubeconfig import Cluster, Plugin, Secret, can_read_terminal

logger = logging.getLogger(__name__)

PLUGIN_TIMEOUT_S = 60
# Someone at a terminal may have to sign in with a browser first.
PROMPT_TIMEOUT_S = 900
_STDERR = 2
_QUOTED_CHARACTERS = 500


class _Issued(Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _PluginOutput(Struct, rename="camel"):
    api_version: str
    status: _Issued


async def run_plugin(plugin: Plugin, cluster: Cluster, authority: bytes) -> tuple[Secret, float]:
    """The secret that it issues, and the wall time at which that expires. Raises ValueError."""
    name = f"the exec plugin {plugin.command}"
    interactive = plugin.interactive_mode != "Never" and can_read_terminal()
    env = os.environ | {variable.name: variable.value for variable in plugin.env}
    env["KUBERNETES_EXEC_INFO"] = _plugin_input(plugin, cluster, authority, interactive)
    on_terminal = os.isatty(_STDERR)
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=None if on_terminal else asyncio.subprocess.PIPE,
            env=env,
        )
    except OSError as error:
        raise ValueError(f"{name} cannot be run ({error.strerror})") from None
    assert process.stdout
    timeout_s = PROMPT_TIMEOUT_S if interactive or on_terminal else PLUGIN_TIMEOUT_S
    try:
        async with asyncio.timeout(timeout_s):
            output, said, _ = await asyncio.gather(
                process.stdout.read(), _pass_on(process.stderr), process.wait()
            )
    except TimeoutError:
        raise ValueError(f"{name} gave no answer in {timeout_s} s") from None
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
    if process.returncode:
        quoted = f" and said {said!r}" if said else ""
        raise ValueError(f"{name} ended with status {process.returncode}{quoted}")
    try:
        answer = msgspec.json.decode(output, type=_PluginOutput)
    except msgspec.DecodeError as error:
        raise ValueError(f"{name} printed no ExecCredential ({error})") from None
    if answer.api_version != plugin.api_version:
        raise ValueError(f"{name} speaks {answer.api_version}, not {plugin.api_version}")
    issued = answer.status
    certificate, key = issued.client_certificate_data or "", issued.client_key_data or ""
    if not issued.token and not certificate:
        raise ValueError(f"{name} gave neither a token nor a certificate")
    expiry = issued.expiration_timestamp
    secret = Secret((issued.token or "").strip(), certificate.encode(), key.encode())
    return secret, expiry.timestamp() if expiry else math.inf


async def _pass_on(stream: asyncio.StreamReader | None) -> str:
    """Show what a plugin says while it waits, such as a sign-in code, and return the end of it."""
    said = ""
    while stream and (data := await stream.read(4096)):
        text = data.decode(errors="replace")
        if text.strip():
            # As a message, so that a service's JSON output stays JSON.
            logger.warning("The exec plugin says: %s", " ".join(text.split()))
        said = (said + text)[-_QUOTED_CHARACTERS:]
    return said.strip()


def _plugin_input(plugin: Plugin, cluster: Cluster, authority: bytes, interactive: bool) -> str:
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        extensions = {e.get("name"): e.get("extension") for e in cluster.extensions}
        known = {
            "server": cluster.server,
            "tls-server-name": cluster.tls_server_name,
            "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
            "certificate-authority-data": base64.b64encode(authority).decode(),
            "proxy-url": cluster.proxy_url,
            "config": extensions.get("client.authentication.k8s.io/exec"),
        }
        spec["cluster"] = {key: value for key, value in known.items() if value}
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    return msgspec.json.encode(request).decode()
