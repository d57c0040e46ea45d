"""Who may read the page, and the process that reads the log for it."""

import asyncio
import http.client
import itertools
import json
import re
import socket
from contextlib import closing
from importlib.resources import files
from urllib.parse import urlsplit

import psutil
import pytest

from support.browser import page_address, ui
from support.child import Child
from support.handwritten import HandwrittenLog
from support.programs import has_ended, until, until_async
from support.services import WAKELINE, Services, environment, run
from support.traced import Collector
from wakeline.events.errors import InputError
from wakeline.services.cli import web as paging
from wakeline.services.common.runtime.location import LogOptions
from wakeline.services.ui.access import Access
from wakeline.services.ui.reader import Reader


def fetch(url, path, method="GET", **headers):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)) as link:
        link.request(method, path, headers={k.replace("_", "-"): v for k, v in headers.items()})
        response = link.getresponse()
        response.text = response.read().decode()
        return response


def answered(url, path, **headers):
    def look():
        response = fetch(url, path, **headers)
        return response.status == 200 and json.loads(response.text)

    return until(f"an answer to {path}", look)


@pytest.mark.parametrize(
    ("header", "known"),
    [
        *[(name, True) for name in ("localhost:80", "LOCALHOST.", "127.0.0.1:1", "[::1]:8080")],
        *[(name, True) for name in ("192.0.2.7:9090", "wakeline.example")],
        *[(name, False) for name in ("", ".", "other.example", "localhost.other.example")],
        *[(name, False) for name in ("127.0.0.1.example", "localhost@other.example", "[::1")],
    ],
)
def test_host_names(header, known):
    assert Access("", "token", ["Wakeline.example", ""]).knows_host(header) is known


@pytest.mark.parametrize("host", ["", "0.0.0.0", "::", "192.0.2.7", "wakeline.example"])
@pytest.mark.parametrize("token", [None, "", " \n"])
def test_off_loopback_a_token_is_needed(host, token):
    with pytest.raises(InputError, match="WAKELINE_TOKEN"):
        Access(host, token)


def test_only_the_whole_token_admits():
    admits = Access("127.0.0.1", "secret").admits
    assert admits("Bearer secret")
    wrong = ("", "secret", "Bearer", "Bearer secre", "Bearer secrets", "Basic secret", "Bearer é")
    assert not any(map(admits, wrong))


def test_ui_refuses_before_it_opens_anything(tmp_path):
    result = run("ui", "--listen", ":0", "--log", tmp_path / "absent.db", cwd=tmp_path)
    assert result.returncode == 2
    assert "needs a token" in result.stderr


def test_no_script_can_turn_text_into_markup():
    for script in (files("wakeline.services.ui") / "static").iterdir():
        assert not re.search(r"(inner|outer|Adjacent)HTML|document\.write", script.read_text())


def test_the_server_guards_the_log_and_changes_nothing(incident_file, tmp_path):
    before = incident_file.read_bytes()
    with ui(incident_file, tmp_path, "--token", "secret") as child:
        url, signed = child.url, {"Authorization": "Bearer secret"}
        assert "default-src 'none'" in fetch(url, "/").getheader("Content-Security-Policy")
        assert fetch(url, "/api/timeline").status == 401
        assert fetch(url, "/api/timeline?token=secret").status == 401
        for path in ("/", "/static/main.js", "/api/timeline"):
            assert fetch(url, path, Host="other.example", **signed).status == 403
            assert fetch(url, path, "POST", **signed).status == 405
        assert fetch(url, "/api/timeline", Sec_Fetch_Site="cross-site", **signed).status == 403
        assert fetch(url, "/static/..%2Fpage.py").status == 404
        for path in ("/healthz", "/readyz", "/metrics"):
            until(path, lambda path=path: fetch(url, path, Host="pod.example").status == 200)
        assert psutil.Process(child.pid).children() == []

        assert answered(url, "/api/timeline", **signed)["extent"]["first"] == "1.0"
        for query in ("thing=%FF%00", "thing=", "thing=pod/" + "x" * 2000, "thing=a&at=1e99"):
            assert fetch(url, f"/api/thing?{query}", **signed).status in (400, 404), query
        [reader] = psutil.Process(child.pid).children()
        reader.kill()
        assert answered(url, "/api/search?q=notebook", **signed)["things"]
        [reader] = psutil.Process(child.pid).children()
        assert child.terminate() == 0
        assert not reader.is_running()
        assert "Traceback" not in child.output()
    assert incident_file.read_bytes() == before


def test_ui_exports_traces(tmp_path):
    log, numbers = HandwrittenLog(tmp_path / "log.db"), itertools.count()
    with Collector() as collector:
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "50"}
        with ui(log.address, tmp_path, **variables):
            until("a span", lambda: log.pod(f"web-{next(numbers)}") or collector.ids())


@pytest.mark.real
def test_the_demo_log_is_found(tmp_path):
    assert run("demo", "--data-dir", tmp_path).returncode == 0
    command = [*WAKELINE, "ui", "--data-dir", tmp_path, "--listen", "0"]
    with Child(command, tmp_path / "ui.log", environment()) as child:
        url = page_address(child)
        assert answered(url, "/api/overview")["nodes"]["names"]
        assert child.terminate() == 0
        assert child.output().count("Reading the demo's log") == 1


async def test_the_reader_ends_when_nobody_asks(incident_file, tmp_path):
    other_children = set(psutil.Process().children())
    reader = Reader(LogOptions(str(incident_file), tmp_path), idle_s=0.05)
    running = asyncio.create_task(reader.run())
    async with asyncio.timeout(120):
        assert (await reader.ask("nonsense", {}))[0] == 404
        [process] = set(psutil.Process().children()) - other_children
        assert not has_ended(process)
        await until_async("the reader to end", lambda: has_ended(process))
    running.cancel()
    await asyncio.wait([running])


async def test_beside_roles_a_taken_port_means_a_free_one(tmp_path, monkeypatch, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        monkeypatch.setattr(paging, "DEFAULT_ADDRESS", f"127.0.0.1:{port}")
        where = LogOptions(data_dir=tmp_path)
        _, [runnable] = paging.page_beside_roles(where, paging.PageOptions(), None)
        serving, said = asyncio.create_task(runnable(None)), ""
        async with asyncio.timeout(60):
            while not (url := re.search(r"http://\S+", said)):
                await asyncio.sleep(0.01)
                said += capsys.readouterr().err
        assert f"Port {port} is taken" in said
        assert (await asyncio.to_thread(fetch, url[0], "/")).status == 200
        serving.cancel()
        await asyncio.wait([serving])


def test_with_json_messages_the_address_is_json_too(tmp_path):
    with Services(tmp_path, tmp_path / "log.db") as services:
        scheduler = services.start("scheduler")
        until("a log", lambda: "leads" in scheduler.output())
        page = services.start("ui", "--listen=0", "--message-format=json", "--verbosity=warning")
        until("the address", lambda: "The page is at" in page.output())
        assert page.terminate() == 0
        [message] = [json.loads(line)["message"] for line in page.output().splitlines()]
        assert message.startswith("The page is at http://127.0.0.1:")


def test_beside_roles_no_token_off_loopback_means_no_page(capsys):
    assert paging.page_beside_roles(LogOptions(), paging.PageOptions(), ":9090") == ([], [])
    assert "The page is off" in capsys.readouterr().err


@pytest.mark.real
def test_up_serves_the_page(real_cluster, tmp_path):
    with Services(tmp_path, tmp_path / "log.db", real_cluster.kubeconfig) as services:
        up = services.start("up", "--listen", "0")
        url = page_address(up)
        until("up to be ready", lambda: fetch(url, "/readyz").status == 200)
        assert psutil.Process(up.pid).children() == []
        marks = answered(url, "/api/timeline")["marks"]
        assert {mark["writer"] for mark in marks} == {"controller", "shim", "scheduler"}
        [reader] = psutil.Process(up.pid).children()
        up.kill()
        until("the reader to end", lambda: has_ended(reader))
