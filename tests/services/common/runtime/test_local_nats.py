"""The private server: who starts it, who keeps it, and when it stops."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from support.logs import fill, opened, read_all, retried
from support.programs import has_ended, missing, require_program, until_async
from wakeline.events.errors import WakelineError
from wakeline.events.log.interface import LogUnavailable
from wakeline.services.common.runtime import local_nats
from wakeline.services.common.runtime.local_nats import private_nats

pytestmark = pytest.mark.real

USER = """
import asyncio, pathlib, signal, sys
from wakeline.services.common.runtime.local_nats import private_nats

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


@pytest.fixture
def small_disk(directory, tmp_path):
    """A file system of 64 MiB. It is mounted in a namespace of its own, and so needs no root."""
    script = 'mount -t tmpfs -o size=64M tmpfs "$0" && echo mounted && exec cat'
    command = [require_program("unshare"), "--map-root-user", "--mount", "sh", "-c", script]
    with subprocess.Popen(
        [*command, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        if not holder.stdout.readline():
            missing("This machine allows no mount in a user namespace.")
        yield Path(f"/proc/{holder.pid}/root{tmp_path}")


def take_room(disk, leave_bytes):
    ballast = disk / "ballast"
    ballast.write_bytes(bytes(shutil.disk_usage(disk).free - leave_bytes))
    return ballast


async def append_until_refused(log):
    """Returns how many records were acknowledged."""
    await log.bounds()
    for count in range(1000):
        try:
            await log.append("shim", bytes(100_000))
        except LogUnavailable:
            return count
    raise AssertionError("100 MB fitted on the small disk")


def connect(server, **settings):
    return opened(server.address, user=server.user, password=server.password, **settings)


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


@pytest.mark.parametrize("victim", ["server", "supervisor"])
async def test_it_comes_back_at_the_same_address(directory, victim):
    if victim == "supervisor" and sys.platform != "linux":
        pytest.skip("Only Linux ends a process with its parent.")
    async with private_nats(directory) as server, connect(server) as log:
        await fill(log, 2)
        [process] = servers_under()
        (process if victim == "server" else process.parent()).kill()
        await until_async("the server to end", lambda: has_ended(process))
        assert (await retried(log.bounds)).last == 2


async def test_a_frozen_server_is_replaced_and_a_sound_one_is_kept(directory, caplog):
    async with (
        private_nats(directory / "sound"),
        private_nats(directory / "frozen") as server,
        connect(server) as log,
    ):
        await fill(log, 2)
        frozen, sound = sorted(servers_under(), key=lambda each: each.cmdline()[-1])
        frozen.suspend()
        await until_async("the server to be killed", lambda: has_ended(frozen))
        assert (await retried(log.bounds)).last == 2
        assert not has_ended(sound)
    assert "died or hung, and was started again" in caplog.text
    assert "JetStream does not answer" in (directory / "frozen/nats/server.last.log").read_text()


@pytest.mark.parametrize("free_bytes", [4 << 20, 0])
async def test_it_finds_its_log_again_on_a_disk_that_has_filled(small_disk, free_bytes):
    async with private_nats(small_disk) as server, connect(server, max_bytes=40 << 20) as log:
        log_id = await fill(log, 2)
    take_room(small_disk, free_bytes)
    async with private_nats(small_disk) as server, connect(server, writable=False) as log:
        assert (await log.bounds()).log_id == log_id
        assert len(await read_all(log)) == 2


async def test_a_full_disk_loses_nothing_and_the_log_goes_on_once_there_is_room(small_disk):
    async with private_nats(small_disk) as server, connect(server) as log:
        ballast = take_room(small_disk, 20 << 20)
        stored = await append_until_refused(log)
        assert shutil.disk_usage(small_disk).free < 100_000
        # nats-server 2.9 hangs now, so this needs the restart, and that on the full disk.
        assert (await retried(log.bounds)).last == stored
        ballast.unlink()
        await retried(lambda: log.append("shim", b"more"))
        assert [len(each.data) for each in await read_all(log)] == [100_000] * stored + [4]


async def test_a_log_that_is_alone_on_its_disk_is_refused_before_it_fills_that(small_disk):
    async with private_nats(small_disk) as server, connect(server) as log:
        stored = await append_until_refused(log)
        assert 4 << 20 < shutil.disk_usage(small_disk).free < 8 << 20
        await log.trim(stored // 2)
        await log.append("shim", b"more")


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
