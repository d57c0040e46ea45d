"""Exports spans as the log grows. The fold only queues them, and a thread does the sending."""

import asyncio
import contextlib
import logging
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING

from wakeline.events.backoff import Backoff
from wakeline.events.errors import WakelineError
from wakeline.events.log.interface import Log
from wakeline.events.position import format_position
from wakeline.projections.fold import Fold, Step
from wakeline.projections.traces.spans import Span
from wakeline.projections.traces.tracer import Tracer
from wakeline.projections.traces.views import view_span
from wakeline.services.common.runtime.host import Host
from wakeline.services.common.runtime.throttled_warning import ThrottledWarning
from wakeline.services.common.telemetry.recall import recall_starts
from wakeline.services.common.telemetry.settings import LAST_SEND_TIMEOUT_S, ExportSettings

if TYPE_CHECKING:
    from wakeline.services.common.telemetry.otlp import Sender

logger = logging.getLogger(__name__)
_MOST_DELAYS = 15


class LiveTraces:
    """Runs beside the roles. It starts at the log's end, so history is not exported again."""

    def __init__(self, make_sender: Callable[[Log], "Sender"], settings: ExportSettings) -> None:
        self.exported = 0
        self.dropped = 0
        self._make_sender = make_sender
        self._settings = settings
        self._tracer = Tracer()
        self._fold: Fold | None = None
        self._queue: deque[Span] = deque()
        self._queued = asyncio.Event()
        self._sending: Future[None] | None = None
        self._warning = ThrottledWarning(logger, "Exporting traces")
        self._overflowing = False

    async def __call__(self, host: Host) -> None:
        self._host, self._sender = host, self._make_sender(host.follower.log)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._follow())
                tasks.create_task(self._export())
        finally:
            await self._send_the_rest()
            self._sender.close()

    async def _follow(self) -> None:
        follower = self._host.follower
        while True:
            await follower.until(lambda: follower.at_head and follower.fold is not self._fold)
            if self._fold is None:
                follower.observers.append(self._observe)
            self._fold = follower.fold
            self._tracer.resume(follower.state)

    def _observe(self, step: Step) -> None:
        if self._host.follower.fold is not self._fold:
            return
        try:
            self._tracer.take(step)
        except Exception:
            # This runs inside the fold, and no trace is worth stopping the scheduler for.
            logger.exception(
                "The event at %s is left out of traces.", format_position(step.position)
            )
        if finished := self._tracer.drain():
            room = self._settings.queue_spans - len(self._queue)
            self._queue.extend(finished[:room])
            self._queued.set()
            if len(finished) > room:
                self.dropped += len(finished) - room
                self._warn_of_overflow()

    def _warn_of_overflow(self) -> None:
        if not self._overflowing:
            self._overflowing = True
            logger.warning(
                "%s spans wait for the collector, so new ones are dropped.", len(self._queue)
            )

    async def _export(self) -> None:
        backoff = Backoff(first_s=1, longest_s=30)
        while True:
            await self._queued.wait()
            await self._wait_for_a_lull()
            self._queued.clear()
            while self._queue:
                with self._warning.catching():
                    await self._send_batch()
                    backoff.reset()
                if self._warning.cause:
                    await backoff.wait()
            self._overflowing = False

    async def _wait_for_a_lull(self) -> None:
        """Encoding spans costs as much as binding their pods, so a burst of work goes first."""
        settings = self._settings
        for _ in range(_MOST_DELAYS):
            before = len(self._queue)
            await asyncio.sleep(settings.delay_ms / 1000)
            queued = len(self._queue)
            if queued - before < settings.batch_spans or queued > settings.queue_spans // 2:
                return

    async def _send_batch(self) -> None:
        count = min(len(self._queue), self._settings.batch_spans)
        batch = [self._queue.popleft() for _ in range(count)]
        if self._stands_by():
            return
        try:
            await recall_starts(self._host.follower.log, batch)
            self._sending = _in_thread(lambda: self._send(batch))
            await asyncio.wrap_future(self._sending)
        except WakelineError:
            self.dropped += len(batch)
            raise

    def _send(self, batch: list[Span]) -> None:
        views = (view_span(span) for span in batch if span.start.event)
        if sampled := list(filter(self._sender.samples, views)):
            self._sender.send(sampled)
            self.exported += len(sampled)

    async def _send_the_rest(self) -> None:
        if self._warning.cause:
            return
        with contextlib.suppress(WakelineError, TimeoutError):
            async with asyncio.timeout(LAST_SEND_TIMEOUT_S):
                if self._sending and not self._sending.done():
                    await asyncio.wrap_future(self._sending)
                while self._queue:
                    await self._send_batch()

    def _stands_by(self) -> bool:
        """Whether other processes lead all of this one's roles, and so export the same spans."""
        terms, roles = self._host.follower.state.writers.terms.current, self._host.leaderships
        held = (each.writer is None and terms.get(each.role.name) for each in roles)
        return bool(roles) and all(term and not term.released for term in held)


def _in_thread(work: Callable[[], None]) -> Future[None]:
    """A daemon thread, unlike an executor's, does not hold up the exit while a collector hangs."""
    done: Future[None] = Future()
    done.set_running_or_notify_cancel()

    def run() -> None:
        try:
            work()
        except Exception as fault:
            done.set_exception(fault if isinstance(fault, WakelineError) else WakelineError(fault))
        else:
            done.set_result(None)

    threading.Thread(target=run, name="traces", daemon=True).start()
    return done
