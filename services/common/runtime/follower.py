"""Keeps one fold at the head of the log, through restarts, reconnects and a wiped log.

A server that loses its tail says nothing, and uses those sequences again. So each connection checks
the log's id, the last records up to the cursor, and that the era's start is still there.
"""

import asyncio
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager

from wakeline.events.backoff import Backoff
from wakeline.events.base import CONTROLLER, ERA, RECORDER, SHIM
from wakeline.events.log.interface import Batch, Bounds, Entry, Log, LogUnavailable
from wakeline.events.position import sequence_of
from wakeline.events.published import APP_PREFIX
from wakeline.events.terms import Ignored
from wakeline.projections.fold import Fold, Step, starts_era
from wakeline.projections.publishers import Publishers
from wakeline.projections.remnant import Remnant
from wakeline.projections.state import State
from wakeline.projections.writers import QUEUES
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.common.runtime.eras import start_era
from wakeline.services.common.runtime.publisher_traffic import PublisherTraffic
from wakeline.services.common.runtime.throttled_warning import ThrottledWarning

logger = logging.getLogger(__name__)

# Long folds give way this often, so that heartbeats and calls go on.
_EVENTS_BETWEEN_PAUSES = 4096
_KEEP_PREVIOUS_S = 30
_PROGRESS_EVERY_S = 3
_ROUTINE = (Ignored.REPEAT, Ignored.LOST_CLAIM)


class Follower:
    """`state` becomes another object when an era starts or the log turns out to be another."""

    def __init__(
        self, log: Log, clock: Clock, restored: Fold | None = None, *, may_write: bool = False
    ) -> None:
        self.log = log
        self.clock = clock
        self.fold = restored or Fold("")
        # Whether the last read reached the end, and how many records it left unread.
        self.at_head = False
        self.lag = 0
        self.ignored_records = 0
        self.published = PublisherTraffic()
        # For a short while, what this process knew before its state was emptied.
        self.previous: Remnant | None = None
        # Called for every event, just after it is folded. Folding is slower while any is set.
        self.observers: list[Callable[[Step], None]] = []
        self.warning = ThrottledWarning(logger, "Reading the log")
        # The last era's window of published events, until a leader has restated what is missing.
        self.previous_window: Publishers | None = None
        self._may_write = may_write
        self._was_live = False
        self._lost_at_s = math.inf
        self._forget_previous: asyncio.TimerHandle | None = None
        self._woken = asyncio.Event()
        self._folding = asyncio.Event()
        self._folding.set()

    @property
    def state(self) -> State:
        return self.fold.state

    def blind_for_s(self) -> float:
        return max(0, asyncio.get_running_loop().time() - self._lost_at_s)

    def wake(self) -> None:
        """Make every caller of `until` test its condition again."""
        self._woken.set()
        self._woken.clear()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Keep the state as it is, for work that gives way to heartbeats before it is done."""
        self._folding.clear()
        try:
            yield
        finally:
            self._folding.set()

    async def until(self, condition: Callable[[], object], timeout_s: float | None = None) -> bool:
        """Wait for a condition, which is tested after each batch. False means that time ran out."""
        if condition():
            return True
        try:
            async with asyncio.timeout(timeout_s):
                while not condition():
                    await self._woken.wait()
        except TimeoutError:
            return False
        return True

    async def run(self) -> None:
        backoff = Backoff()
        try:
            while True:
                try:
                    await self._follow(backoff)
                except LogUnavailable as fault:
                    self.at_head = False
                    self._lost_at_s = min(self._lost_at_s, asyncio.get_running_loop().time())
                    self.warning.report(fault)
                await backoff.wait()
        finally:
            if self._forget_previous:
                self._forget_previous.cancel()

    async def _follow(self, backoff: Backoff) -> None:
        bounds = await self.log.bounds()
        after = await self._resume_point(bounds) or await self._start_over(bounds)
        loop = asyncio.get_running_loop()
        reported_s = loop.time()
        async with aclosing(self.log.read(bounds.log_id, after)) as batches:
            async for batch in batches:
                backoff.reset()
                self.warning.clear()
                self._lost_at_s = math.inf
                await self._take(batch)
                if not self._was_live and loop.time() - reported_s > _PROGRESS_EVERY_S:
                    reported_s = loop.time()
                    logger.info("Reading the log: %s records to go.", f"{self.lag:,}")

    async def _take(self, batch: Batch) -> None:
        paused_at = self.fold.events_folded
        for entry in batch.entries:
            if self.fold.events_folded - paused_at > _EVENTS_BETWEEN_PAUSES:
                self.at_head = False
                self.wake()
                await asyncio.sleep(0)
                paused_at = self.fold.events_folded
            while not self._folding.is_set():
                await self._folding.wait()
            self._apply(entry)
        self.lag = batch.pending
        self.at_head = not batch.pending
        self._was_live |= self.at_head
        self.wake()

    def _apply(self, entry: Entry) -> None:
        before = self.state
        if self.observers:
            ignored = None
            for step in self.fold.steps(entry):
                ignored = ignored or step.ignored
                for observe in self.observers:
                    observe(step)
        else:
            ignored = self.fold.apply(entry)
        if self.state is not before:
            self._remember(before)
            self.previous_window = before.publishers
        if entry.writer.startswith(APP_PREFIX):
            if self._was_live:
                self.published.note(entry, ignored)
        elif ignored:
            self.ignored_records += 1
            level = logging.WARNING if self._was_live and ignored not in _ROUTINE else logging.DEBUG
            logger.log(level, "Ignored %s from %r: %s.", entry.sequence, entry.writer, ignored)

    async def _resume_point(self, bounds: Bounds) -> Entry | None:
        cursor = self.fold.cursor
        if cursor is None:
            return None
        entry = await cursor.find_in(self.log) if cursor.log_id == bounds.log_id else None
        era_is_whole = bounds.first <= max(1, sequence_of(self.state.writers.era_at))
        if not (era_is_whole and entry):
            logger.warning(
                "The log no longer holds all up to record %s: it was wiped, trimmed, rolled back "
                "or replaced. The state is rebuilt from it and from Kubernetes.",
                cursor.sequence,
            )
            return None
        if not self._was_live:
            era = await self.log.last_from(ERA)
            if era and era.sequence > cursor.sequence and starts_era(era):
                return None
        return entry

    async def _start_over(self, bounds: Bounds) -> Entry | int:
        self._remember(self.state)
        cursor = self.fold.cursor
        if self.previous and cursor and cursor.log_id == bounds.log_id:
            untrimmed = bounds.first <= max(1, sequence_of(self.state.writers.era_at))
            self.previous.stated.rolled_back = untrimmed and not await cursor.find_in(self.log)
        # Events that a wipe has lost must count when they are published again.
        self.previous_window = None
        self.fold = Fold(bounds.log_id, State(self.state.scope))
        self.wake()
        era = await self.log.last_from(ERA)
        if not starts_era(era) and bounds.first > 1:
            # Readers that began at different places would disagree on who holds each term.
            if not self._may_write:
                raise LogUnavailable(
                    "The start of the last era is missing. The scheduler starts a new one, "
                    "or run `wakeline reset`."
                )
            await start_era(self.log, self.clock, "the start of the last era is missing")
            era = await self.log.last_from(ERA)
        if era is None or not starts_era(era):
            return 0
        # Reading on from the record itself notices a rollback that takes it away meanwhile.
        self._apply(era)
        return era

    def _remember(self, state: State) -> None:
        if not state.writers.terms.current:
            return
        if self._forget_previous:
            self._forget_previous.cancel()
        # If an era ended before its first sync, keep what was known from the era before it.
        synced = state.writers.has_synced
        filled = synced(CONTROLLER, QUEUES) and synced(SHIM, "pods")
        if self.previous is None or filled or synced(RECORDER, "pods"):
            self.previous = Remnant.of(state, whole=self._was_live)
        self._forget_previous = asyncio.get_running_loop().call_later(
            _KEEP_PREVIOUS_S, setattr, self, "previous", None
        )
