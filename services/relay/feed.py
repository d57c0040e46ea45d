"""Folds the log into the messages that the relay's stream should have next.

They follow from the log alone, so every relay makes the same ones in the same order.
"""

import asyncio
import hashlib
import logging
import re
from collections import deque
from contextlib import aclosing
from typing import NamedTuple

from wakeline.events.base import ERA
from wakeline.events.log.interface import Entry, Log, LogUnavailable
from wakeline.events.log.relay_stream import Message
from wakeline.events.position import Position
from wakeline.projections.fold import Fold, Step, UnreadableRecord, starts_era
from wakeline.projections.traces.spans import Context
from wakeline.projections.traces.tracer import Tracer
from wakeline.services.common.query.subscription import CausalOrder, LogReplaced, entries_from
from wakeline.services.relay.cloud_events import CloudEvents

logger = logging.getLogger(__name__)

_MOST_PENDING = 2048
_MOST_PENDING_BYTES = 16 * 2**20
# A long fold gives way this often, so that heartbeats and the rest of the process go on.
_EVENTS_BETWEEN_PAUSES = 256
_MARK = re.compile(r"(\S+) ([0-9]{1,19}) ([0-9a-f]*) ([0-9]{1,26})")
# It only carries the fold's memory of repeats into a new era.
_NOT_RELAYED = "info.published_restated"


class Mark(NamedTuple):
    """A message's origin: the record that set it free, and its event's position.

    `chain` is a hash of the era up to that record. An announcement has none, and its `sequence`
    is the record with which the relay goes on.
    """

    log_id: str
    sequence: int
    chain: str = ""
    position: Position = 0

    def __str__(self) -> str:
        return f"{self.log_id} {self.sequence} {self.chain} {self.position}"

    @classmethod
    def parse(cls, text: str) -> "Mark | None":
        found = _MARK.fullmatch(text)
        return cls(found[1], int(found[2]), found[3], int(found[4])) if found else None


class Feed:
    """Reads from record `first`. Once it is `ready`, `pending` is what follows the mark `sent`."""

    def __init__(self, log: Log, cluster: str, first: int, sent: Mark, wake: asyncio.Event) -> None:
        self.sent = sent
        # Whether it began to read only after the stream had `sent`.
        self.fresh = True
        self.pending: deque[Message] = deque()
        self.ready = not sent.chain
        # The log, as this feed has read it, does not lead to `sent`.
        self.differs = False
        # The log changed under this feed.
        self.broken = False
        self._log, self._first, self._wake = log, first, wake
        self._fold = Fold(sent.log_id)
        self._causal, self._tracer = CausalOrder(self._fold), Tracer()
        self._contexts: dict[Position, Context | None] = {}
        self._cloud_events = CloudEvents(cluster, sent.log_id)
        self._chain = hashlib.blake2b(digest_size=8)
        self._awaits_era = False
        self._pending_bytes = 0
        self._has_room = asyncio.Event()

    async def run(self) -> None:
        fold, paused_at = self._fold, 0
        try:
            async with aclosing(entries_from(self._log, fold, self._first, follow=True)) as entries:
                async for entry in entries:
                    await self._take(entry)
                    if self.differs:
                        return
                    if fold.events_folded - paused_at >= _EVENTS_BETWEEN_PAUSES:
                        paused_at = fold.events_folded
                        await asyncio.sleep(0)
                    while self._is_full():
                        self._has_room.clear()
                        await self._has_room.wait()
        except (LogReplaced, LogUnavailable):
            self.broken, self.ready = True, False
        finally:
            self._wake.set()

    def skip_to(self, mark: Mark) -> None:
        """The stream has all up to this mark. The feed may have yet to come that far."""
        self.broken |= mark.log_id != self.sent.log_id
        if mark != self.sent:
            self.sent, self.ready, self.fresh = mark, False, False
            self._catch_up()

    def drop(self, count: int) -> None:
        """The stream has taken so many of the pending messages."""
        for _ in range(count):
            message = self._pop()
        mark = Mark.parse(message.mark)
        assert mark is not None
        self.sent, self.fresh = mark, False

    async def _take(self, entry: Entry) -> None:
        if starts_era(entry):
            self._chain, self._awaits_era = hashlib.blake2b(digest_size=8), False
        if self._awaits_era:
            return
        self._chain.update(b"%b %d\n%b" % (entry.writer.encode(), len(entry.data), entry.data))
        try:
            released = self._release(entry)
        except UnreadableRecord as fault:
            era = await self._log.last_from(ERA)
            if era is None or era.sequence <= entry.sequence:
                raise
            # An operator has started a new era, which is how the other services get past it.
            logger.warning("The rest of this era is not relayed. %s", fault)
            self._awaits_era = True
            return
        if entry.sequence >= self.sent.sequence:
            origin = f"{self.sent.log_id} {entry.sequence} {self._chain.hexdigest()}"
            for step, context in released:
                subject, body = self._cloud_events.of_step(step, context)
                self.pending.append(Message(subject, f"{origin} {step.position}", body))
                self._pending_bytes += len(body)
            if not self.ready:
                self._catch_up()
            self._wake.set()

    def _release(self, entry: Entry) -> list[tuple[Step, Context | None]]:
        released = []
        for step in self._fold.steps(entry):
            if step.event and not step.ignored and step.event.wire_name() != _NOT_RELAYED:
                self._contexts[step.position] = self._tracer.take(step)
                for each in self._causal.release(step):
                    released.append((each, self._contexts.pop(each.position)))
        self._tracer.drain()
        return released

    def _catch_up(self) -> None:
        wanted = str(self.sent)
        while self.pending and not self.ready:
            self.ready = self._pop().mark == wanted and not self.broken
        self.differs |= not self.ready and self._fold.sequence >= self.sent.sequence

    def _pop(self) -> Message:
        message = self.pending.popleft()
        self._pending_bytes -= len(message.body)
        self._has_room.set()
        return message

    def _is_full(self) -> bool:
        return len(self.pending) > _MOST_PENDING or self._pending_bytes > _MOST_PENDING_BYTES
