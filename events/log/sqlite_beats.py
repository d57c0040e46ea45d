"""Carries heartbeats between the processes that share a log file, through a small file beside it.

They stay out of the database so that a log at rest is never written to or synced.
"""

import asyncio
import os
import secrets
import time
from contextlib import suppress
from pathlib import Path

import orjson

from wakeline.events.log.interface import BeatListener

_POLL_SECONDS = 0.1
_MAX_FILE_BYTES = 64 * 1024


class BeatFile:
    """Senders append lines and listeners follow them. Anyone may remove the file at any time."""

    def __init__(self, log_path: Path, writable: bool) -> None:
        self._path = Path(f"{os.path.realpath(log_path)}-beats")
        self._writable = writable
        self._sender = secrets.token_hex(4)
        self._listeners: list[BeatListener] = []
        self._descriptor: int | None = None
        self._unfinished = b""
        self._timer: asyncio.TimerHandle | None = None

    def send(self, writer: str, token: str) -> None:
        if self._writable:
            with suppress(OSError), open(self._path, "ab", opener=_open_privately) as file:
                file.write(orjson.dumps([self._sender, writer, token]) + b"\n")
                if file.tell() > _MAX_FILE_BYTES:
                    self._path.unlink()
        self._tell(writer, token)

    def listen(self, listener: BeatListener) -> None:
        self._listeners.append(listener)
        if self._timer is None:
            self._new_lines()  # What is there already says nothing about who is alive now.
            self._poll()

    def quiet_s(self) -> float:
        """Nobody has sent one for at least this long. Removing the file changes its directory."""
        for path in (self._path, self._path.parent):
            with suppress(OSError):
                return time.time() - path.stat().st_mtime
        return 0

    def exists(self) -> bool:
        return os.path.lexists(self._path)

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
        if self._writable:
            self._writable = False
            with suppress(OSError):
                self._path.unlink()

    def _poll(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_POLL_SECONDS, self._poll)
        for line in self._new_lines():
            try:
                sender, writer, token = orjson.loads(line)
            except (ValueError, TypeError):
                continue
            if sender != self._sender:
                self._tell(str(writer), str(token))

    def _new_lines(self) -> list[bytes]:
        text = self._unfinished
        with suppress(OSError):
            if self._descriptor is None:
                self._descriptor = os.open(self._path, os.O_RDONLY)
            removed = os.fstat(self._descriptor).st_nlink == 0
            while chunk := os.read(self._descriptor, _MAX_FILE_BYTES):
                text += chunk
            if removed:
                os.close(self._descriptor)
                self._descriptor = None
        *lines, self._unfinished = text.split(b"\n")
        return lines

    def _tell(self, writer: str, token: str) -> None:
        for listener in self._listeners:
            listener(writer, token)


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)
