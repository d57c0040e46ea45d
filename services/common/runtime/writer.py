"""One term of one writer: it batches events into records, and sends each until it reads it back."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from wakeline.events.backoff import Backoff
from wakeline.events.base import Event
from wakeline.events.log.interface import LogUnavailable
from wakeline.events.record import MAX_EVENT_BYTES, encode_event, encode_record
from wakeline.events.types.lifecycle import TermReleased
from wakeline.projections.remnant import Remnant
from wakeline.services.common.runtime.follower import Follower
from wakeline.services.common.runtime.heartbeats import Heartbeats
from wakeline.services.common.runtime.throttled_warning import ThrottledWarning

logger = logging.getLogger(__name__)

EVENTS_PER_RECORD = 1024
# Events that may be split fill a record only this far. A reader on a slow link must take each
# record within the NATS server's write deadline, and can act on none of it until it has all.
_USUAL_RECORD_BYTES = 128 * 1024
_STALLED_AFTER_S = 5
_ASK_AGAIN_S = 1


@dataclass(slots=True)
class _EventGroup:
    """Events that go into the same record."""

    events: list[bytes]
    size_bytes: int
    confirmed: asyncio.Future[None] | None = None


class Writer:
    """What a role works with while it leads. The role is cancelled when the term ends."""

    def __init__(self, follower: Follower, name: str, heartbeats: Heartbeats) -> None:
        self.name = name
        self.state = follower.state
        self.clock = follower.clock
        self.follower = follower
        self.term = self.state.writers.terms.current[name]
        self.warning = ThrottledWarning(logger, f"Appending as {name}")
        # What the last era or log had said, if that is known.
        self.stated = follower.previous.stated if follower.previous else None
        self._heartbeats = heartbeats
        heartbeats.latest.clear()
        self._queue: deque[_EventGroup] = deque()
        self._wanted = asyncio.Event()
        self._sending: Sending | None = None

    @property
    def current(self) -> bool:
        """Whether the term lasts, as far as this process has read."""
        same_state = self.follower.state is self.state
        return same_state and self.state.writers.terms.current[self.name] is self.term

    @property
    def at_head(self) -> bool:
        return self.follower.at_head and self.current

    @property
    def previous(self) -> Remnant | None:
        """What was known before a new era or log. It is kept briefly, so copy from it at once."""
        return self.follower.previous

    @property
    def stalled(self) -> bool:
        """Whether faults keep its records from coming back. A slow link is no fault."""
        blind_s = self.follower.blind_for_s()
        if self._sending and (self._sending.failing or blind_s):
            waited_s = asyncio.get_running_loop().time() - self._sending.began_s
            return max(waited_s, blind_s) > _STALLED_AFTER_S
        return blind_s > _STALLED_AFTER_S

    def is_silent(self, writer: str) -> bool:
        """Whether that writer has no term, has given it up, or has stopped its heartbeats."""
        term = self.state.writers.terms.current.get(writer)
        return term is None or term.released or self._heartbeats.silent(writer, term.id)

    def has_heard(self, writer: str) -> bool:
        """Whether the term that the log shows for that writer has sent a heartbeat during ours.

        Silence takes a while to notice, and a rolled-back log can show a term that is over.
        """
        term = self.state.writers.terms.current.get(writer)
        return term is not None and self._heartbeats.latest.get(writer) == term.id

    def can_trust(self, writer: str) -> bool:
        """Whether that writer is alive, and in sync on the kinds that all work needs."""
        return not self.is_silent(writer) and self.state.writers.sees(writer)

    async def until(self, condition: Callable[[], object], timeout_s: float | None = None) -> bool:
        """The condition is tested after each batch of records, each heartbeat, and `wake`."""
        return await self.follower.until(condition, timeout_s)

    def wake(self) -> None:
        self.follower.wake()

    async def append(self, events: Iterable[Event]) -> None:
        """Return once these are folded into `state`. They share one record if they fit in one.

        Raises EventTooLarge, and appends nothing, if one of them cannot fit in any record.
        """
        if self.stated:
            events = map(self.stated.mark_verdict, events)
        if encoded := [encode_event(event) for event in events]:
            await self._submit(list(_groups(encoded, MAX_EVENT_BYTES)))

    async def append_encoded(self, events: list[bytes]) -> None:
        """Like `append`, for many events that need not share a record."""
        if events:
            await self._submit(list(_groups(events, _USUAL_RECORD_BYTES)))

    async def confirm(self) -> None:
        """Return only if the term still lasted at some moment after this call began."""
        await self._submit([_EventGroup([], 0)])

    async def release(self) -> None:
        """Give the term up. What was queued and not yet sent is dropped."""
        self._queue.clear()
        await self.append([TermReleased()])

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            groups = self._next_record()
            if groups:
                await self._send([event for group in groups for event in group.events])
            for group in groups:
                if group.confirmed and not group.confirmed.done():
                    group.confirmed.set_result(None)

    async def _submit(self, groups: list[_EventGroup]) -> None:
        confirmed = groups[-1].confirmed = asyncio.get_running_loop().create_future()
        self._queue.extend(groups)
        self._wanted.set()
        await confirmed

    def _next_record(self) -> list[_EventGroup]:
        taken: list[_EventGroup] = []
        count = size_bytes = 0
        while self._queue:
            count += len(self._queue[0].events)
            size_bytes += self._queue[0].size_bytes
            if taken and (count > EVENTS_PER_RECORD or size_bytes > _USUAL_RECORD_BYTES):
                return taken
            taken.append(self._queue.popleft())
        self._wanted.clear()
        return taken

    async def _send(self, events: list[bytes]) -> None:
        count = self.term.count + 1
        data = encode_record(self.name, self.term.id, count, self.clock.now_ms(), events)
        self._sending = Sending(self.follower, lambda: self.term.count >= count)
        await self._sending.send(self.name, data, self.warning)
        self._sending = None


class Sending:
    """Sends one record until it is read back from the log. Fencing makes repeats harmless."""

    def __init__(self, follower: Follower, landed: Callable[[], bool]) -> None:
        self.began_s = asyncio.get_running_loop().time()
        # Whether the last attempt was refused, or any was acknowledged and yet is not in the log.
        self.failing = False
        self._follower, self._landed = follower, landed

    async def send(self, writer: str, data: bytes, warning: ThrottledWarning) -> None:
        follower, landed = self._follower, self._landed
        after_fault, after_ack = Backoff(), Backoff(first_s=1, longest_s=8)
        went_missing = False
        while True:
            try:
                await follower.log.append(writer, data)
                self.failing = went_missing
                if not await follower.until(landed, after_ack.next_delay_s()):
                    await self._read_to_the_end()
                    self.failing = went_missing = True
            except LogUnavailable as fault:
                warning.report(fault)
                self.failing = True
                await follower.until(landed, after_fault.next_delay_s())
            await follower.until(lambda: follower.at_head or landed())
            if landed():
                warning.clear()
                return

    async def _read_to_the_end(self) -> None:
        """The record may just be on its way back, and a second copy would slow the link more."""
        follower = self._follower

        def has_read(last: int) -> bool:
            return self._landed() or follower.fold.sequence >= last

        while True:
            # Asked each time, since a rollback moves the end.
            last = (await follower.log.bounds()).last
            if await follower.until(partial(has_read, last), _ASK_AGAIN_S):
                return


def _groups(events: list[bytes], most_bytes: int) -> Iterator[_EventGroup]:
    group = _EventGroup([], 0)
    for event in events:
        size_bytes = len(event) + 1
        too_large = group.size_bytes + size_bytes > most_bytes
        if group.events and (too_large or len(group.events) == EVENTS_PER_RECORD):
            yield group
            group = _EventGroup([], 0)
        group.events.append(event)
        group.size_bytes += size_bytes
    yield group
