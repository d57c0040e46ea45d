"""Keeps the relay's stream level with the log, with each event once.

The stream is the only memory: its last message says where in the log it came from. Each message
names the sequence that it must follow, and all relays make the same message for the same place.
So one that comes late, from a relay that was paused or deposed, is either refused or right.

That fails only when the log is replaced. So a batch never crosses the end of a block of places,
and the block is filled up before a new log is announced. No message of the old one then fits.
"""

import asyncio
import logging
import math
from contextlib import suppress

from wakeline.events.backoff import Backoff
from wakeline.events.log.interface import Bounds, LogUnavailable
from wakeline.events.log.jetstream import JetStreamLog
from wakeline.events.log.relay_stream import Message, Overtaken, RelayStream, Tail
from wakeline.events.position import position_at
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.common.runtime.moments import Moment
from wakeline.services.common.runtime.replay import start_for
from wakeline.services.common.runtime.throttled_warning import ThrottledWarning
from wakeline.services.relay.cloud_events import CloudEvents
from wakeline.services.relay.election import Election
from wakeline.services.relay.feed import Feed, Mark

logger = logging.getLogger(__name__)

# All releases must agree on it.
BLOCK = 512
_BATCH_BYTES = 512 * 1024
_LOOK_EVERY_S = 0.5
_STALLED_AFTER_S = 5
_ROLLED_BACK = "rolled_back"


class Relay:
    """A standby follows the stream's end through the log, and so takes over with no replay."""

    def __init__(self, log: JetStreamLog, clock: Clock, max_bytes: int | None = None) -> None:
        self._log, self._clock, self._max_bytes = log, clock, max_bytes
        self._wake = asyncio.Event()
        self.election = Election(log, clock, self._wake)
        self.warning = ThrottledWarning(logger, "Relaying")
        self.events_sent = 0
        # The log's record that the stream has reached, once that is known.
        self.reached: int | None = None
        self._tasks = asyncio.TaskGroup()
        self._feed: Feed | None = None
        self._feeding: asyncio.Task[None] | None = None
        self._has_looked = self._configured = False
        self._configuring = ThrottledWarning(logger, "Changing the stream's size or replicas")
        self._backoff = Backoff(longest_s=1)
        self._failing_since_s = math.inf

    async def run(self) -> None:
        now_s = asyncio.get_running_loop().time
        async with self._tasks:
            self._tasks.create_task(
                self.election.run(lambda: now_s() - self._failing_since_s > _STALLED_AFTER_S)
            )
            while True:
                try:
                    await self._look()
                except Overtaken as fault:
                    logger.debug("%s", fault)
                    await self._backoff.wait()
                except LogUnavailable as fault:
                    self._failing_since_s = min(self._failing_since_s, now_s())
                    self.warning.report(fault)
                    await self._backoff.wait()

    async def _look(self) -> None:
        """See where the stream ends, and go on from there for as long as that holds."""
        stream = await self._log.relay_stream()
        tail = await stream.tail(self._max_bytes)
        if not self._has_looked:
            self._has_looked = True
            where = f"in the stream {stream.name} at {stream.connection.url}"
            logger.info(
                "Events go to wakeline.%s.events.NAMESPACE.TYPE, %s.", self._log.cluster, where
            )
        # Only bounds from after the tail can show that the log has lost what the tail came from.
        bounds = await self._log.bounds()
        if self.election.leading and not self._configured:
            with self._configuring.catching():
                await stream.configure(self._max_bytes)
                # Only once, so that two relays with different options do not undo each other.
                self._configured = True
        mark = Mark.parse(tail.mark)
        self.reached = mark.sequence if mark and mark.log_id == bounds.log_id else None
        loss = _loss(mark, bounds) if mark else ""
        filler = Message(*_with_mark(CloudEvents(self._log.cluster, bounds.log_id).filler(), mark))
        if mark and not loss and tail.subject != filler.subject:
            feed = await self._feed_after(mark, bounds)
            if self.election.leading and not feed.differs:
                await self._send(stream, feed, tail.sequence)
                return
        if not self.election.leading:
            await self._rest()
        elif tail.sequence % BLOCK or (tail.sequence and tail.subject != filler.subject):
            await stream.extend(tail.sequence, [filler] * (BLOCK - tail.sequence % BLOCK))
        else:
            reason = (loss or _ROLLED_BACK) if mark else ""
            await self._announce(stream, tail, bounds, mark, reason)

    async def _feed_after(self, mark: Mark, bounds: Bounds) -> Feed:
        if feed := self._feed:
            feed.skip_to(mark)
            # One that began earlier may differ only because it read a log that has gone.
            trusted = not feed.differs or feed.fresh
            # No feed ever comes to an announcement: one starts there.
            if trusted and (mark.chain or feed.ready) and not feed.broken:
                return feed
        first = mark.sequence
        if mark.chain:
            # An era's first record also sets free what the era before it held.
            first = await start_for(self._log, bounds, _at(mark.sequence - 1))
        self._stop_feed()
        self._feed = Feed(self._log, self._log.cluster, first, mark, self._wake)
        self._feeding = self._tasks.create_task(self._feed.run())
        return self._feed

    async def _send(self, stream: RelayStream, feed: Feed, last: int) -> None:
        """Returns when there has been nothing to send for a while."""
        # Alone, the first shows whether this relay is right about the stream, and why if not.
        most = 1
        while self.election.leading and not (feed.broken or feed.differs):
            if feed.ready and feed.pending:
                batch = _batch(feed, min(most, BLOCK - last % BLOCK))
                await stream.extend(last, batch)
                feed.drop(len(batch))
                last, most, self.reached = last + len(batch), BLOCK, feed.sent.sequence
                self.events_sent += len(batch)
                self._works()
            elif not await self._woken():
                break
        self._works()

    async def _announce(
        self, stream: RelayStream, tail: Tail, bounds: Bounds, mark: Mark | None, reason: str
    ) -> None:
        first = bounds.first
        if mark and reason == _ROLLED_BACK:
            first = await start_for(self._log, bounds, _at(mark.sequence))
        cloud_events = CloudEvents(self._log.cluster, bounds.log_id)
        made = cloud_events.announcement(self._clock.new_id(), self._clock.now_ms(), reason)
        self._stop_feed()
        await stream.extend(tail.sequence, [Message(*_with_mark(made, Mark(bounds.log_id, first)))])
        if reason:
            said = reason.replace("_", " ")
            logger.warning("The log was %s. Relaying starts again at record %s.", said, first)

    def _stop_feed(self) -> None:
        if self._feeding:
            self._feeding.cancel()
        self._feed = self._feeding = None

    async def _rest(self) -> None:
        self._works()
        with suppress(TimeoutError):
            async with asyncio.timeout(_LOOK_EVERY_S):
                while not self.election.leading:
                    self._wake.clear()
                    await self._wake.wait()

    async def _woken(self) -> bool:
        self._wake.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(_LOOK_EVERY_S):
                await self._wake.wait()
        return self._wake.is_set()

    def _works(self) -> None:
        self._failing_since_s = math.inf
        self._backoff.reset()
        self.warning.clear()


def _loss(mark: Mark, bounds: Bounds) -> str:
    """Why the log's extent alone shows that it cannot go on from this mark."""
    if mark.log_id != bounds.log_id:
        return "wiped"
    if mark.sequence < bounds.first:
        return "trimmed"
    last_read = mark.sequence if mark.chain else mark.sequence - 1
    return _ROLLED_BACK if last_read > bounds.last else ""


def _batch(feed: Feed, most: int) -> list[Message]:
    batch, size_bytes = [], 0
    for message in feed.pending:
        batch.append(message)
        size_bytes += len(message.body)
        if len(batch) == most or size_bytes >= _BATCH_BYTES:
            break
    return batch


def _with_mark(made: tuple[str, bytes], mark: Mark | None) -> tuple[str, str, bytes]:
    return made[0], str(mark or ""), made[1]


def _at(sequence: int) -> Moment:
    return Moment(position=position_at(sequence))
