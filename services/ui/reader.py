"""Owns the process that reads the log for the page.

Indexing and replay take seconds of CPU and much memory. In a thread they would share the
interpreter's lock and its garbage collector with the scheduler. The process starts with the first
question and ends when nobody has asked for a while.
"""

import asyncio
import contextlib
import dataclasses
import logging
import sys
from asyncio.subprocess import PIPE, Process
from http import HTTPStatus

import msgspec

from wakeline.services.common.runtime.location import LogOptions

logger = logging.getLogger(__name__)

# A status, and a body of JSON.
Reply = tuple[int, bytes]

_MOST_WAITING = 64
_ANSWER_TIMEOUT_S = 300
_STOP_TIMEOUT_S = 2
_IDLE_S = 900


def refusal(status: int, message: str, **more: object) -> Reply:
    return status, msgspec.json.encode({"error": message, **more})


class Reader:
    """It sends one line of JSON, and gets back a line with a status and a length, then a body."""

    def __init__(self, where: LogOptions, idle_s: float = _IDLE_S) -> None:
        self._where = where
        self._idle_s = idle_s
        self._process: Process | None = None
        self._turn = asyncio.Lock()
        self._asked = asyncio.Event()
        self._waiting = 0

    async def ask(self, question: str, query: dict[str, str]) -> Reply:
        if self._waiting >= _MOST_WAITING:
            return refusal(HTTPStatus.SERVICE_UNAVAILABLE, "Too many questions are waiting.")
        self._waiting += 1
        try:
            async with self._turn:
                self._asked.set()
                return await self._exchange(msgspec.json.encode([question, query]))
        finally:
            self._waiting -= 1

    async def run(self) -> None:
        """Ends the process whenever it is idle, and when cancelled."""
        try:
            while True:
                await self._asked.wait()
                self._asked.clear()
                try:
                    await asyncio.wait_for(self._asked.wait(), self._idle_s)
                except TimeoutError:
                    async with self._turn:
                        await self._stop()
        finally:
            await self._stop()

    async def _exchange(self, line: bytes) -> Reply:
        try:
            async with asyncio.timeout(_ANSWER_TIMEOUT_S):
                if self._process is None or self._process.returncode is not None:
                    self._process = await self._start()
                questions, answers = self._process.stdin, self._process.stdout
                assert questions and answers
                questions.write(line + b"\n")
                status, length = map(int, (await answers.readuntil()).split())
                return status, await answers.readexactly(length)
        except asyncio.CancelledError:
            # Its answer would otherwise be taken for the next question's.
            await self._stop()
            raise
        # uvloop raises RuntimeError for a write to a closed pipe.
        except (OSError, EOFError, RuntimeError) as fault:
            await self._stop()
            cause = "took too long" if isinstance(fault, TimeoutError) else "ended"
            message = f"The process that reads the log for the page {cause}. It is started again."
            logger.warning("%s", message)
            return refusal(HTTPStatus.SERVICE_UNAVAILABLE, message)

    async def _start(self) -> Process:
        # In a session of its own, Ctrl-C does not reach it. It ends when its input does.
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", f"{__package__}.worker"),
            stdin=PIPE,
            stdout=PIPE,
            start_new_session=True,
        )
        assert process.stdin
        # The options hold passwords, so they are not arguments.
        options = msgspec.json.encode(dataclasses.asdict(self._where), enc_hook=str)
        process.stdin.write(options + b"\n")
        return process

    async def _stop(self) -> None:
        process, self._process = self._process, None
        if process is None or process.stdin is None:
            return
        process.stdin.close()
        try:
            await asyncio.wait_for(process.wait(), _STOP_TIMEOUT_S)
        except TimeoutError:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()
