"""Publishing on a real nats-server: the command, the Python call and a plain client."""

import asyncio
import json

import msgspec
import nats
import pytest

import wakeline
from support.handwritten import HandwrittenLog
from support.nats import NatsServer
from support.programs import free_port, until
from support.publishing import cloud_event
from support.scraping import scrape
from support.services import Services

pytestmark = pytest.mark.real
USERS = """authorization { users = [
  {user: admin, password: a}
  {user: ci, password: c, permissions: {
    subscribe: ["_INBOX.wakeline.default.>"]
    publish: ["$JS.API.STREAM.INFO.wakeline-default", "$JS.API.STREAM.MSG.GET.wakeline-default",
      "$JS.API.CONSUMER.*.wakeline-default.*", "$JS.API.CONSUMER.MSG.NEXT.wakeline-default.*",
      "wakeline.default.log.app-ci"]
  }}
]}"""


class Deployed(msgspec.Struct, tag="deploy.finished"):
    version: str


@pytest.fixture
def server(tmp_path):
    with NatsServer(tmp_path / "nats", USERS) as running:
        running.admin = running.url.replace("//", "//admin:a@")
        HandwrittenLog(running.admin).pod("web")
        yield running


def send_plainly(server, *messages):
    async def send():
        async with await nats.connect(server.admin) as client:
            for message in messages:
                await client.jetstream().publish("wakeline.default.log.app-ci", message)

    asyncio.run(send())


def test_a_repeat_counts_once_through_a_restart_and_a_reset(server, tmp_path):
    cli = Services(tmp_path, server.admin)
    command = ("publish", "deploy.finished", "--source", "ci", "--id", "42", "--about", "po/web")
    first = cli.ask(*command, "--data", '{"note": "\\u001b[2J\\u009b"}', "--cause", "3.0")
    assert first == {"position": "4.0"}
    server.restart()
    assert cli.run("reset").returncode == 0
    assert cli.ask(*command) == first
    send_plainly(server, cloud_event("42"), cloud_event(type="pod.bound"), cloud_event("43"))
    lines = cli.run("events", "--writer", "app-ci", "--ignored").stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["4.0", "6.0", "7.0", "8.0"]
    assert lines[0].endswith('about pod default/web, caused by 3.0: {"note":"\\u001b[2J\\x9b"}')
    assert "IGNORED (a repeat)" in lines[1]
    assert "IGNORED (it poses as Wakeline's own): the type 'pod.bound'" in lines[2]
    told = cli.run("events", "pod/web", "--type", "deploy.finished", "-o", "json").stdout
    assert json.loads(told)["event"]["data"] == {"note": "\x1b[2J\x9b"}
    refused = cli.run(*command, "--data", "{")
    assert (refused.returncode, "--data is not JSON" in refused.stderr) == (2, True)


async def test_racing_publishers_agree_and_a_user_writes_only_under_its_own_name(server):
    user = {"user": "ci", "password": "c"}

    async def publish(name, id):
        async with wakeline.publisher(server.url, name, **user) as publisher:
            return await publisher.publish(Deployed("v2"), id=id)

    assert await asyncio.gather(*(publish("ci", "42") for _ in range(4))) == ["4.0"] * 4
    with pytest.raises(
        wakeline.WakelineError, match=r"wakeline\.default\.log\.app-other.*source NAME"
    ):
        await publish("other", "43")
    last = await publish("ci", None)
    async with wakeline.connect(server.url, **user) as log:
        told = [(e.position, e.event.data) async for e in log.events(Deployed, follow=False)]
    assert told == [("4.0", Deployed("v2")), (last, Deployed("v2"))]


def test_a_service_counts_what_publishers_send(server, tmp_path):
    port, sent = free_port(), [cloud_event(), cloud_event(), b"x" * 70_000]
    with Services(tmp_path, server.admin) as services:
        services.start("scheduler", "--listen", f"127.0.0.1:{port}")
        until("the scheduler to lead", lambda: scrape(port).get("wakeline_leading scheduler"))
        send_plainly(server, *sent)
        until("the count", lambda: scrape(port).get("wakeline_published_total too_large app-ci"))
        metrics = scrape(port)
        assert metrics["wakeline_published_total counted app-ci"] == 1
        assert metrics["wakeline_published_total repeat app-ci"] == 1
        assert metrics["wakeline_era_published_bytes app-ci"] == sum(map(len, sent))
        assert "it has 70,000 bytes" in services["scheduler"].output()
