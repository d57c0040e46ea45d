"""The private server: who starts it, who keeps it, and when it stops."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from support.logs import fill, opened, read_all, retried
from support.programs import has_ended, require_program, until_async
from wakeline.events.errors import WakelineError
from wakeline.events.log.interface import LogUnavailable
from wakeline.services.runtime import local_nats
from wakeline.services.runtime.local_nats import private_nats

pytestmark = pytest.mark.real

USER = """
import asyncio, pathlib, signal, sys
from wakeline.services.runtime.local_nats import private_nats

async def main():
    async with private_nats(pathlib.Path(sys.argv[1])):
        print("up", flush=True)
        await asyncio.to_thread(sys.stdin.read)

signal.signal(signal.SIGINT, lambda *_: None)
asyncio.run(main())
"""


@pytest.fixture
def directory(tmp_path, monkeypatch):
    program = require_program("nats-server")
    monkeypatch.setenv("PATH", os.path.dirname(program), prepend=os.pathsep)
    return tmp_path / 'my "data" $dir'


@pytest.fixture
def other_user(directory):
    with subprocess.Popen(
        [sys.executable, "-c", USER, directory],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        assert process.stdout.readline() == b"up\n"
        yield process


def connect(server):
    return opened(server.address, user=server.user, password=server.password)


def servers_under(pid=None):
    found = []
    for child in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.Error):
            if child.name() == "nats-server":
                found.append(child)
    return found


async def test_it_is_private_and_keeps_its_log_when_its_port_is_taken(directory):
    async with private_nats(directory) as server, connect(server) as log:
        await fill(log, 2)
        [process] = servers_under()
        assert server.password not in " ".join(process.parent().cmdline()) + repr(server)
        async with opened(server.address) as stranger:
            with pytest.raises(LogUnavailable, match="refused the sign-in"):
                await stranger.bounds()
    assert has_ended(process)
    assert [each for each in directory.rglob("*") if each.stat().st_mode & 0o077] == []
    version = subprocess.check_output([local_nats.find_nats_server(), "-v"], text=True)
    syncs = "sync_interval" in (directory / "nats" / "server.conf").read_text()
    assert syncs == ("v2.9." not in version)
    with socket.create_server(("127.0.0.1", int(server.address.rpartition(":")[2]))):
        async with private_nats(directory) as server, connect(server) as log:
            assert len(await read_all(log)) == 2


@pytest.mark.parametrize("victim", ["server", "keeper"])
async def test_it_comes_back_at_the_same_address(directory, victim):
    if victim == "keeper" and sys.platform != "linux":
        pytest.skip("Only Linux ends a process with its parent.")
    async with private_nats(directory) as server, connect(server) as log:
        await fill(log, 2)
        [process] = servers_under()
        (process if victim == "server" else process.parent()).kill()
        await until_async("the server to end", lambda: has_ended(process))
        assert (await retried(log.bounds)).last == 2


async def test_it_outlasts_ctrl_c_and_a_visitor_but_not_its_last_user(directory, other_user):
    [process] = servers_under(other_user.pid)
    os.killpg(other_user.pid, signal.SIGINT)
    for _ in range(2):
        async with private_nats(directory) as server, connect(server) as log:
            await fill(log, 1)
            assert servers_under() == [process]
    other_user.kill()
    await until_async("the server to end", lambda: has_ended(process))


async def test_it_stays_for_a_service_when_the_reader_that_started_it_leaves(directory, other_user):
    [process] = servers_under(other_user.pid)
    async with private_nats(directory) as server, connect(server) as log:
        other_user.communicate()
        await fill(log, 1)
        assert not has_ended(process)
    await until_async("the server to end", lambda: has_ended(process))


async def test_users_that_come_and_go_together_lose_nothing(directory):
    async def visit(pause_seconds):
        for _ in range(3):
            await asyncio.sleep(pause_seconds)
            async with private_nats(directory) as server, connect(server) as log:
                await fill(log, 1)

    await asyncio.gather(*(visit(pause) for pause in (0, 0, 0.03, 0.11)))
    async with private_nats(directory) as server, connect(server) as log:
        assert len(await read_all(log)) == 12


@pytest.mark.parametrize(
    ("program", "words"), [(None, "not installed"), ("false", "stops at once")]
)
async def test_a_server_that_cannot_run_is_explained(tmp_path, monkeypatch, program, words):
    monkeypatch.setattr(local_nats, "find_nats_server", lambda: program)
    with pytest.raises(WakelineError, match=words):
        async with private_nats(tmp_path):
            pass
