"""Asks a kubeconfig's exec plugin for a credential, by kubectl's ExecCredential protocol."""

import asyncio
import base64
import math
import os
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from wakeline.services.kube.kubeconfig import Cluster, Plugin, Secret

PLUGIN_TIMEOUT_S = 60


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
    env = os.environ | {variable.name: variable.value for variable in plugin.env}
    env["KUBERNETES_EXEC_INFO"] = _plugin_input(plugin, cluster, authority)
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            env=env,
        )
    except OSError as error:
        raise ValueError(f"{name} cannot be run ({error.strerror})") from None
    try:
        async with asyncio.timeout(PLUGIN_TIMEOUT_S):
            output, complaint = await process.communicate()
    except TimeoutError:
        raise ValueError(f"{name} gave no answer in {PLUGIN_TIMEOUT_S} s") from None
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
    if process.returncode:
        said = complaint.decode(errors="replace").strip()[-500:]
        raise ValueError(f"{name} ended with status {process.returncode} and said {said!r}")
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


def _plugin_input(plugin: Plugin, cluster: Cluster, authority: bytes) -> str:
    spec: dict[str, Any] = {"interactive": False}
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
