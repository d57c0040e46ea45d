"""A private nats-server on loopback, shared by every process that uses one directory.

Services and reading commands are equals here. Whoever finds no server starts one, anyone restarts
it if it dies or is killed for hanging, and it stops when its last user has gone. Two file locks
make that safe: each user shares `users.lock`, and the one running server holds `store.lock`.
"""

import asyncio
import fcntl
import hashlib
import logging
import os
import secrets
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from wakeline.events.errors import WakelineError
from wakeline.services.common.runtime import nats_supervisor

logger = logging.getLogger(__name__)

_HOST = "127.0.0.1"
_USER = "wakeline"
_SYNC_EVERY_WRITE = "sync_interval: always"  # Before 2.10 there is no such option.
_START_SECONDS = 120  # A large store is checked before the server listens.
_START_ATTEMPTS = 3
_STOP_SECONDS = 15
_POLL_SECONDS = 0.02
_WATCH_SECONDS = 0.5
# Of the whole disk. NATS's own limit follows the space that is free at each start, and it does not
# load a stream whose maximum size no longer fits.
_STORE_SHARE = 0.9


@dataclass(frozen=True)
class PrivateNats:
    """The fields of LogSettings that lead to the server. They hold across its restarts."""

    address: str
    user: str
    password: str = field(repr=False)


def find_nats_server() -> str | None:
    """Debian installs it in /usr/sbin, which is not on an ordinary user's PATH."""
    return shutil.which("nats-server") or shutil.which("nats-server", path="/usr/sbin")


@asynccontextmanager
async def private_nats(directory: Path) -> AsyncIterator[PrivateNats]:
    """Use the server that stores under `directory`/nats, starting it if need be."""
    home = _Home(directory.absolute() / "nats")
    try:
        home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        membership = os.open(home.users_lock, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise home.failure(error.strerror) from None
    try:
        server = await home.join(membership)
        watcher = asyncio.create_task(home.restart_when_dead(), name="private-nats")
        try:
            yield server
        finally:
            watcher.cancel()
            await asyncio.wait([watcher])
    finally:
        os.close(membership)
        await home.wait_for_stop_if_unused()


class _Home:
    """The server's directory: its store, locks, port, password and output."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.users_lock = path / "users.lock"
        self._store_lock = path / "store.lock"
        self._config = path / "server.conf"
        self._output = path / "server.log"
        self._last_output = path / "server.last.log"

    def failure(self, reason: str | None) -> WakelineError:
        return WakelineError(f"Cannot run a private nats-server in {self.path}: {reason}.")

    async def join(self, membership: int) -> PrivateNats:
        starts = 0
        try:
            async with asyncio.timeout(_START_SECONDS):
                while not _try_lock(membership, fcntl.LOCK_SH):
                    await asyncio.sleep(_POLL_SECONDS)
                while True:
                    with _locked(self._store_lock, fcntl.LOCK_EX) as store_lock:
                        if store_lock is not None:
                            if starts == _START_ATTEMPTS:
                                raise self.failure(f"it stops at once. See {self._output}")
                            starts += 1
                            self._choose_port_and_password()
                            await self._start(store_lock)
                    if server := await self._answering():
                        return server
                    await asyncio.sleep(_POLL_SECONDS)
        except TimeoutError:
            raise self.failure(f"it does not answer. See {self._output}") from None
        except OSError as error:
            raise self.failure(error.strerror) from None

    async def restart_when_dead(self) -> None:
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            # If this fails, the log's own errors already say that the server is down.
            with suppress(OSError, WakelineError), _locked(self._store_lock, fcntl.LOCK_EX) as lock:
                if lock is not None:
                    await self._start(lock)
                    logger.warning(
                        "The private nats-server died or hung, and was started again. "
                        "Its disk has %d MiB free, and its last output is in %s.",
                        shutil.disk_usage(self.path).free >> 20,
                        self._last_output,
                    )

    async def wait_for_stop_if_unused(self) -> None:
        with suppress(OSError):
            async with asyncio.timeout(_STOP_SECONDS):
                while not _is_free(self._store_lock, fcntl.LOCK_EX) and not self._has_users():
                    await asyncio.sleep(_POLL_SECONDS)

    def _has_users(self) -> bool:
        """Users share the lock. The supervisor takes it exclusively while it stops the server."""
        held = not _is_free(self.users_lock, fcntl.LOCK_EX)
        return held and _is_free(self.users_lock, fcntl.LOCK_SH)

    def _choose_port_and_password(self) -> None:
        """Keep both if possible: users from before a restart still rely on them."""
        if not self._read("password").isalnum():
            self._write("password", f"w{secrets.token_hex(24)}")
        try:
            listener = socket.create_server((_HOST, int(self._read("port"))))
        except (OSError, ValueError, OverflowError):
            listener = socket.create_server((_HOST, 0))
        with listener:
            self._write("port", str(listener.getsockname()[1]))

    async def _start(self, store_lock: int) -> None:
        program = find_nats_server()
        if program is None:
            raise self.failure("nats-server is not installed. Install it, or give --log")
        await self._configure(program)
        command = [program, "-c", str(self._config), "-sd", str(self.path)]
        auth = ":".join((_HOST, self._read("port"), _USER, self._read("password")))
        script = nats_supervisor.__file__
        with suppress(FileNotFoundError):
            self._output.replace(self._last_output)
        self._output.touch(mode=0o600)
        with self._output.open("ab") as output:
            supervisor = subprocess.Popen(
                [sys.executable, "-I", "-S", script, self.users_lock, str(store_lock), *command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=os.environ | {nats_supervisor.AUTH_VARIABLE: auth},
                pass_fds=[store_lock],
                start_new_session=True,  # Ctrl-C must reach the services first.
                umask=0o077,
            )
        # It may outlive this use, and must not be left a zombie when it ends.
        threading.Thread(target=supervisor.wait, daemon=True).start()

    async def _configure(self, program: str) -> None:
        jetstream = f"max_file_store: {int(shutil.disk_usage(self.path).total * _STORE_SHARE)}"
        if await _accepts(program, f"jetstream {{ {_SYNC_EVERY_WRITE} }}\n"):
            jetstream += f", {_SYNC_EVERY_WRITE}"
        password = self._read("password")
        self._write(
            self._config.name,
            f'listen: "{_HOST}:{self._read("port")}"\n'
            f'server_name: "{_server_name(password)}"\n'
            f'authorization {{ user: "{_USER}", password: "{password}", timeout: 10 }}\n'
            f"jetstream {{ {jetstream} }}\n",
        )

    async def _answering(self) -> PrivateNats | None:
        """The server, if it is the one that listens on the port."""
        port, password = self._read("port"), self._read("password")
        with suppress(OSError, ValueError):
            async with asyncio.timeout(1):
                reader, writer = await asyncio.open_connection(_HOST, int(port))
                try:
                    greeting = await reader.readline()
                finally:
                    writer.close()
            if _server_name(password).encode() in greeting:
                return PrivateNats(f"nats://{_HOST}:{port}", _USER, password)
        return None

    def _read(self, name: str) -> str:
        try:
            return (self.path / name).read_text(errors="replace").strip()
        except FileNotFoundError:
            return ""

    def _write(self, name: str, text: str) -> None:
        if self._read(name) == text.strip():
            return  # So that the server can start again on a disk that has no room at all.
        draft = self.path / f"{name}.new"
        draft.touch(mode=0o600)
        draft.write_text(text)
        draft.replace(self.path / name)


async def _accepts(program: str, config: str) -> bool:
    trial = await asyncio.to_thread(
        subprocess.run,
        [program, "-t", "-c", "/dev/stdin"],
        input=config.encode(),
        capture_output=True,
        start_new_session=True,
    )
    return trial.returncode == 0


def _server_name(password: str) -> str:
    return f"wakeline-{hashlib.sha256(password.encode()).hexdigest()[:12]}"


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def _locked(path: Path, mode: int) -> Iterator[int | None]:
    """The locked descriptor, or None if the lock is taken. A child that inherits it keeps it."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        yield descriptor if _try_lock(descriptor, mode) else None
    finally:
        os.close(descriptor)


def _is_free(path: Path, mode: int) -> bool:
    with _locked(path, mode) as descriptor:
        return descriptor is not None
