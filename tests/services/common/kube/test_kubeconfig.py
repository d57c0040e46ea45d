import os

import pytest

from wakeline.events.errors import InputError
from wakeline.services.common.kube.client import Client
from wakeline.services.common.kube.kubeconfig import find_access

GOOD = """\
current-context: one
preferences: {}
contexts:
- {name: one, context: {cluster: c, user: u, namespace: null}}
clusters:
- {name: c, cluster: {server: "https://127.0.0.1:1/"}}
users:
- {name: u, user: {token: hunter2}}
- {name: unused, user: {token: [not, text]}}
"""
SERVER = 'server: "https://127.0.0.1:1/"'
EXEC = "exec: {apiVersion: client.authentication.k8s.io/%s, command: no-such, installHint: Get it}"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "config").write_text(GOOD, encoding, newline="\r\n")
    access = find_access(tmp_path / "config", None)
    assert (access.cluster.server, access.user.token) == ("https://127.0.0.1:1", "hunter2")


def test_listed_files_merge_and_each_keeps_its_own_folder(tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    first, second = tmp_path / "sub" / "first", tmp_path / "second"
    first.write_text(
        "clusters: null\nusers: [{name: u, user: {tokenFile: token}}]\n"
        "contexts: [{name: anonymous, context: {cluster: c}}]"
    )
    second.write_text(GOOD.replace(SERVER, f"{SERVER}, certificate-authority: ca.pem"))
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, [tmp_path / "no", first, second])))
    access = find_access(None, None)
    assert (access.user.token, access.user.token_file) == ("", str(tmp_path / "sub" / "token"))
    assert access.cluster.certificate_authority == str(tmp_path / "ca.pem")
    assert find_access(None, "anonymous").user.token_file == ""


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (GOOD, "", "no current-context"),
        (GOOD, "just text", "not a kubeconfig"),
        (GOOD, "\0\1", "not a kubeconfig"),
        (GOOD, "[" * 5000, "not a kubeconfig"),
        ("hunter2}", "hunter2: :}", "line 8 .* not valid YAML"),
        ("context: one", "context: two", r"no context 'two' \(it has one\)"),
        ("user: u,", "user: v,", "no user 'v'"),
        ("user: u,", "user: unused,", "user 'unused' is invalid .*token"),
        (SERVER, "", "server is not an http"),
        (SERVER, "server: 'https://127.0.0.1:port'", "server is not an http"),
        (SERVER, "server: 'https://a..b:6443'", "server is not an http"),
        (SERVER, f"{SERVER}, proxy-url: 'http://{'a' * 64}'", "proxy is not an http"),
        (SERVER, f"{SERVER}, tls-server-name: .k", "tls-server-name is not a host name"),
        (SERVER, f"{SERVER}, proxy-url: 'socks5://127.0.0.1:1'", "SOCKS .* not supported"),
        (SERVER, f"{SERVER}, certificate-authority: gone.pem", "gone.pem cannot be read"),
        (SERVER, f"{SERVER}, certificate-authority-data: '*'", "not base64"),
        (SERVER, f"{SERVER}, certificate-authority-data: AAAA", "not a PEM"),
        (SERVER, f"{SERVER}, certificate-authority: a, insecure-skip-tls-verify: true", "both"),
        ("token: hunter2", 'token: "hunter2\\nx"', "control character"),
        ("token: hunter2", "tokenFile: gone", "gone cannot be read"),
        ("token: hunter2", "client-key-data: AAAA", "PEM pair"),
        ("token: hunter2", "auth-provider: {name: gcp}", "'gcp' is not supported.*gke-gcloud"),
        ("token: hunter2", "username: me, password: hunter2", "password, which is not supported"),
        ("token: hunter2", EXEC % "v1", "no-such is not installed. Get it"),
        ("token: hunter2", EXEC % "v1alpha1", "v1alpha1' is not supported; use .*/v1 or"),
        ("token: hunter2", EXEC % "v1, interactiveMode: Often", "Often.*interactiveMode"),
    ],
    ids=lambda value: value[:25],
)
async def test_a_broken_file_is_one_line_that_keeps_its_secrets(tmp_path, old, new, cause):
    path = tmp_path / "config"
    path.write_text(GOOD.replace(old, new))
    with pytest.raises(InputError, match=cause) as error:
        Client(find_access(path, None))
    message = str(error.value)
    assert str(path) in message and "\n" not in message and "hunter2" not in message


def test_no_file(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="No such file"):
        find_access(tmp_path / "gone", None)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "gone"))
    with pytest.raises(InputError, match=r"no kubeconfig at .*gone.*--kubeconfig"):
        find_access(None, None)


@pytest.mark.parametrize(
    ("host", "no_proxy", "proxied"),
    [
        ("api.cluster.test", "", True),
        ("api.cluster.test", "other.test, .cluster.test", False),
        ("api.cluster.test", "ster.test", True),
        ("192.0.2.1", "192.0.2.0/24", False),
        ("127.0.0.1", "", False),
    ],
)
def test_the_proxy_of_the_environment(tmp_path, monkeypatch, host, no_proxy, proxied):
    (tmp_path / "config").write_text(GOOD.replace("127.0.0.1", host))
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:2")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    monkeypatch.delenv("no_proxy", raising=False)
    chosen = find_access(tmp_path / "config", None).cluster.proxy_url
    assert chosen == ("http://127.0.0.1:2" if proxied else "")


def test_a_socks_proxy_of_the_environment_is_named(tmp_path, monkeypatch):
    (tmp_path / "config").write_text(GOOD.replace("127.0.0.1", "api.cluster.test"))
    monkeypatch.setenv("HTTPS_PROXY", "socks5://me:hunter2@127.0.0.1:2")
    monkeypatch.setenv("NO_PROXY", "other.test")
    with pytest.raises(InputError, match="HTTPS_PROXY names a SOCKS proxy") as error:
        find_access(tmp_path / "config", None)
    assert "hunter2" not in str(error.value)
