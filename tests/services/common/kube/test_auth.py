"""Every way to authenticate, and TLS, against the real API server."""

import asyncio
import json
import os
import pty
import select
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager

import pytest
import trustme

from support.control_plane import encoded
from support.programs import until, until_async
from support.services import WAKELINE, environment, run
from wakeline.services.common.kube import credentials, kubeconfig
from wakeline.services.common.kube.client import Client
from wakeline.services.common.kube.interface import PODS, Refused, Resource, Unavailable
from wakeline.services.common.kube.kubeconfig import find_access

pytestmark = pytest.mark.real

REVIEWS = Resource("authentication.k8s.io", "v1", "selfsubjectreviews", "SelfSubjectReview", False)
PLUGIN = """
import json, os, pathlib
folder = pathlib.Path(os.environ["FOLDER"])
with (folder / "runs").open("a") as runs:
    runs.write(os.environ["KUBERNETES_EXEC_INFO"] + "\\n")
request = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
print(json.dumps({**request, "status": json.loads((folder / "status").read_text())}))
"""
# It prompts, and takes its token from standard input if it may, or else waits for a file.
PROMPTING_PLUGIN = """
import json, os, pathlib, sys, time
request = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
print(f"Your code is 1234, terminal {os.isatty(2)}:", end=" ", file=sys.stderr, flush=True)
file = pathlib.Path(os.environ["FOLDER"], "token")
if request["spec"]["interactive"]:
    token = sys.stdin.readline()
else:
    while not file.exists():
        time.sleep(0.02)
    token = file.read_text()
print(json.dumps({**request, "status": {"token": token}}))
"""


@asynccontextmanager
async def connected(path):
    kube = Client(find_access(path, None))
    try:
        yield kube
    finally:
        await kube.close()


async def user_of(kube):
    return (await kube.create(REVIEWS, "", {}))["status"]["userInfo"]["username"]


async def authenticated_as(path):
    async with connected(path) as kube:
        return await user_of(kube)


class Plugin:
    def __init__(self, plane, folder, version="v1", program=PLUGIN, **more):
        self.folder = folder
        entry = {
            "apiVersion": f"client.authentication.k8s.io/{version}",
            "command": sys.executable,
            "args": ["-S", "-c", program],
            "env": [{"name": "FOLDER", "value": str(folder)}],
            "provideClusterInfo": True,
            **more,
        }
        self.kubeconfig = plane.write_kubeconfig("plugin", {"exec": entry})

    def issue(self, **status):
        (self.folder / "status").write_text(json.dumps(status))

    def answer(self, token):
        (self.folder / "draft").write_text(token)
        (self.folder / "draft").rename(self.folder / "token")

    def runs(self):
        return [json.loads(line) for line in (self.folder / "runs").read_text().splitlines()]


async def test_client_certificates_inline_and_in_relative_files(real_cluster):
    certificate, key = real_cluster.client_certificate("ada")
    inline = {"client-certificate-data": encoded(certificate), "client-key-data": encoded(key)}
    authority = {
        "certificate-authority": None,
        "certificate-authority-data": encoded(real_cluster.ca_path.read_bytes()),
    }
    assert await authenticated_as(real_cluster.write_kubeconfig("a", inline, **authority)) == "ada"

    (real_cluster.directory / "ada.pem").write_bytes(certificate)
    (real_cluster.directory / "ada.key").write_bytes(key)
    files = {"client-certificate": "ada.pem", "client-key": "ada.key"}
    path = real_cluster.write_kubeconfig("b", files, **{"certificate-authority": "ca.pem"})
    assert await authenticated_as(path) == "ada"


async def test_impersonation_is_honoured(real_cluster):
    user = {"token": real_cluster.token, "as": "grace", "as-groups": ["x", "y"]}
    assert await authenticated_as(real_cluster.write_kubeconfig("as", user)) == "grace"


async def test_a_token_file_is_read_again_after_a_401(real_cluster, tmp_path):
    token = tmp_path / "token"
    token.write_text("expired")
    path = real_cluster.write_kubeconfig("file", {"tokenFile": str(token)})
    async with connected(path) as kube:
        with pytest.raises(Refused, match=r"refused the credentials.*Renew"):
            await user_of(kube)
        token.write_text(real_cluster.token + "\r\n")
        assert await user_of(kube) == "admin"


async def test_in_a_pod_the_token_rotates_and_rights_are_checked(
    real_cluster, tmp_path, monkeypatch
):
    shutil.copy(real_cluster.ca_path, tmp_path / "ca.crt")
    (tmp_path / "token").write_text(real_cluster.service_account_token("first"))
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setattr(credentials, "REREAD_FILES_S", 0)
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(real_cluster.port))
    async with connected(None) as kube:
        assert await user_of(kube) == "system:serviceaccount:default:first"
        (tmp_path / "token").write_text(real_cluster.service_account_token("second"))
        assert await user_of(kube) == "system:serviceaccount:default:second"
        (tmp_path / "token").unlink()
        with pytest.raises(Refused, match=r'second" cannot list resource "pods".*role binding'):
            await anext(kube.list_pages(PODS))


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
async def test_a_plugin_runs_again_only_when_its_token_is_refused(real_cluster, tmp_path, version):
    plugin = Plugin(real_cluster, tmp_path, version)
    plugin.issue(token="revoked")
    async with connected(plugin.kubeconfig) as kube:
        await kube._session._credentials.current()
        plugin.issue(token=real_cluster.token, expirationTimestamp="2999-01-01T00:00:00Z")
        assert [await user_of(kube) for _ in range(3)] == ["admin"] * 3
    assert [run["spec"]["cluster"]["server"] for run in plugin.runs()] == [real_cluster.url] * 2


async def test_an_expired_certificate_from_a_plugin_is_replaced(real_cluster, tmp_path):
    plugin = Plugin(real_cluster, tmp_path)

    def issue(user, expiry):
        certificate, key = (pem.decode() for pem in real_cluster.client_certificate(user))
        plugin.issue(
            clientCertificateData=certificate, clientKeyData=key, expirationTimestamp=expiry
        )

    async def replaced():
        return await user_of(kube) == "second"

    issue("first", "2020-01-01T00:00:00Z")
    async with connected(plugin.kubeconfig) as kube:
        assert await user_of(kube) == "first"
        issue("second", None)
        await until_async("the new certificate to be used", replaced)


async def test_a_failing_plugin_is_quoted_and_tried_again_later(real_cluster, tmp_path):
    plugin = Plugin(real_cluster, tmp_path)

    async def works():
        try:
            return await user_of(kube)
        except Refused:
            return None

    async with connected(plugin.kubeconfig) as kube:
        with pytest.raises(Refused, match=r"exec plugin .* status 1 .*FileNotFoundError"):
            await user_of(kube)
        plugin.issue(token=real_cluster.token)
        assert await until_async("the plugin to run again", works) == "admin"


@contextmanager
def on_a_terminal(command):
    """The process, the terminal's other end, and a look at all that it has shown."""
    screen, terminal = pty.openpty()
    shown = bytearray()

    def look():
        while select.select([screen], [], [], 0)[0]:
            shown.extend(os.read(screen, 4096))
        return shown.decode()

    ends = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    with subprocess.Popen(command, env=environment(), **ends) as process:
        try:
            yield process, screen, look
        finally:
            process.kill()
            os.close(screen)
            os.close(terminal)


@pytest.mark.parametrize("mode", ["Always", "IfAvailable", "Never"])
def test_a_plugin_prompts_on_the_terminal_and_reads_it_if_it_may(real_cluster, tmp_path, mode):
    plugin = Plugin(real_cluster, tmp_path, program=PROMPTING_PLUGIN, interactiveMode=mode)
    command = [*WAKELINE, "detach", "--kubeconfig", plugin.kubeconfig]
    with on_a_terminal(command) as (process, keyboard, look):
        until("the prompt", lambda: "Your code is 1234, terminal True:" in look())
        if mode == "Never":
            plugin.answer(real_cluster.token)
        else:
            os.write(keyboard, f"{real_cluster.token}\n".encode())
        assert process.wait(60) == 0, look()


def test_a_plugin_that_needs_a_terminal_is_refused_without_one(real_cluster, tmp_path):
    plugin = Plugin(real_cluster, tmp_path, program=PROMPTING_PLUGIN, interactiveMode="Always")
    result = run("detach", "--kubeconfig", plugin.kubeconfig)
    assert result.returncode != 0
    assert "always needs a terminal" in result.stderr


async def test_a_prompt_is_shown_without_a_terminal_and_outlasts_an_impatient_call(
    real_cluster, tmp_path, caplog
):
    plugin = Plugin(real_cluster, tmp_path, program=PROMPTING_PLUGIN, interactiveMode="Never")
    async with connected(plugin.kubeconfig) as kube:
        impatient = asyncio.create_task(user_of(kube))
        await until_async("the prompt", lambda: "Your code is 1234" in caplog.text)
        impatient.cancel()
        await asyncio.wait([impatient])
        plugin.answer(real_cluster.token)
        assert await user_of(kube) == "admin"
    assert caplog.text.count("Your code") == 1


async def test_the_server_is_verified_unless_that_is_switched_off(real_cluster, tmp_path):
    def config(cluster):
        return real_cluster.write_kubeconfig("tls", {"token": real_cluster.token}, **cluster)

    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    for untrusted in (
        {"certificate-authority": str(tmp_path / "other.pem")},
        {"certificate-authority": None},
        {"tls-server-name": "other.test"},
    ):
        with pytest.raises(Unavailable, match=r"not trusted .*certificate-authority"):
            await authenticated_as(config(untrusted))
    for accepted in (
        {"tls-server-name": "kubernetes.default.svc"},
        {"certificate-authority": None, "insecure-skip-tls-verify": True},
    ):
        assert await authenticated_as(config(accepted)) == "admin"
