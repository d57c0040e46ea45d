"""The process that indexes the log and answers the page's questions, one at a time."""

import asyncio
import logging
import os
import sys
from contextlib import AsyncExitStack, suppress
from http import HTTPStatus
from pathlib import Path

import msgspec
import uvloop

from wakeline.events.errors import InputError, WakelineError
from wakeline.events.log.interface import Log
from wakeline.events.log.settings import LogSettings
from wakeline.services.common.query.finding import UnknownName
from wakeline.services.common.query.indexed import IndexedLog, index_of_log
from wakeline.services.common.runtime.location import (
    LogOptions,
    demo_options,
    log_for_reading,
    reads_demo,
    remembered,
)
from wakeline.services.common.runtime.process import tune_process
from wakeline.services.ui.liveness import HeartbeatMonitor
from wakeline.services.ui.questions import QUESTIONS, Answer, Heard, Query, state_for
from wakeline.services.ui.reader import Reply, refusal

logger = logging.getLogger(__name__)

_INDEXING_TIMEOUT_S = 1
_LONGEST_LINE_BYTES = 1 << 20
_NICENESS = 5


class Answerer:
    """The index catches up when the timeline is asked for, and never during another question."""

    _monitor: HeartbeatMonitor
    _source: dict[str, str]

    def __init__(self, where: LogOptions, stack: AsyncExitStack) -> None:
        self._where = where
        self._stack = stack
        self._indexed: IndexedLog | None = None
        self._indexing: asyncio.Task[None] | None = None
        self._progress = (0, 0)
        self._heard: Heard = []

    async def answer(self, question: str, query: Query) -> Reply:
        if question not in QUESTIONS:
            return refusal(HTTPStatus.NOT_FOUND, "There is no such question.")
        try:
            if self._indexing is None and (self._indexed is None or question == "timeline"):
                self._indexing = asyncio.create_task(self._catch_up())
            if indexing := self._indexing:
                await asyncio.wait([indexing], timeout=_INDEXING_TIMEOUT_S)
                if not indexing.done():
                    return HTTPStatus.ACCEPTED, msgspec.json.encode({"indexing": self._progress})
                self._indexing = None
                indexing.result()
            assert self._indexed
            answer = await self._presence(self._indexed) if question == "timeline" else {}
            answer |= await QUESTIONS[question](self._indexed, query, self._heard)
            return HTTPStatus.OK, msgspec.json.encode(answer)
        except UnknownName as fault:
            return refusal(HTTPStatus.NOT_FOUND, str(fault), near=fault.near[:20])
        except InputError as fault:
            return refusal(HTTPStatus.BAD_REQUEST, str(fault))
        except WakelineError as fault:
            return refusal(HTTPStatus.SERVICE_UNAVAILABLE, str(fault))
        except Exception:
            logger.exception("The page could not answer %s %r.", question, query)
            message = "Wakeline failed to answer this. The server's output has the traceback."
            return refusal(HTTPStatus.INTERNAL_SERVER_ERROR, message)

    async def close(self) -> None:
        if self._indexing:
            self._indexing.cancel()
            await asyncio.gather(self._indexing, return_exceptions=True)

    async def _presence(self, indexed: IndexedLog) -> Answer:
        monitor = self._monitor
        silent = monitor.silent_writers(await state_for(indexed, None))
        alive = [each.term for name, each in indexed.speakers.items() if name not in silent]
        self._heard = alive if monitor.is_live else []
        return {
            "source": self._source,
            "silent": silent,
            "live": monitor.is_live,
            "beat_ms": monitor.last_beat_ms,
        }

    async def _catch_up(self) -> None:
        self._progress = (0, 0)
        if self._indexed:
            await self._indexed.refresh()
            return
        async with AsyncExitStack() as opening:
            is_demo = reads_demo(self._where)
            where = demo_options(self._where.data_dir) if is_demo else self._where
            log = await opening.enter_async_context(log_for_reading(where))
            address = "the demo's log" if is_demo else _address_of(where, log)
            self._source = {"address": address, "cluster": where.cluster}
            self._monitor = HeartbeatMonitor(log, may_be_saved=is_demo or hasattr(log, "path"))
            self._indexed = await opening.enter_async_context(
                index_of_log(self._where, log, self._note_progress)
            )
            self._stack.push_async_exit(opening.pop_all())

    def _note_progress(self, done: int, total: int) -> None:
        self._progress = (done, total)


def _address_of(where: LogOptions, log: Log) -> str:
    if path := getattr(log, "path", None):
        return str(path.absolute())
    settings = LogSettings(where.log or remembered(where) or "")
    if settings.is_file:
        return f"the private NATS server of {where.data_dir.absolute()}"
    return settings.shown_address


async def answer_until_input_ends() -> None:
    # Whatever else prints must not land among the answers.
    with os.fdopen(os.dup(1), "wb") as answers:
        os.dup2(2, 1)
        questions = asyncio.StreamReader(_LONGEST_LINE_BYTES)
        await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(questions), sys.stdin
        )
        if not (options := await questions.readline()):
            return
        where = msgspec.json.decode(options, type=LogOptions, dec_hook=lambda _, text: Path(text))
        async with AsyncExitStack() as stack:
            answerer = Answerer(where, stack)
            try:
                while line := await questions.readline():
                    question, query = msgspec.json.decode(line, type=tuple[str, Query])
                    status, body = await answerer.answer(question, query)
                    answers.write(b"%d %d\n%b" % (status, len(body), body))
                    answers.flush()
            finally:
                await answerer.close()


if __name__ == "__main__":
    os.nice(_NICENESS)
    tune_process()
    with suppress(BrokenPipeError):
        uvloop.run(answer_until_input_ends())
