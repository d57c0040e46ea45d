"""Which relay leads. Its term lives in heartbeats, since released readers know no such writer.

Two that both lead for a moment only waste work: the stream takes each message once, from either.
"""

import asyncio
import itertools
import logging
import re
from collections.abc import Callable

from wakeline.events.log.interface import Log
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.common.runtime.heartbeats import BEAT_EVERY_S, STANDING_BY, Heartbeats

logger = logging.getLogger(__name__)

_RELAY = "relay"
_STOPPED = "stopped:"
_TERM = re.compile(r"[0-9]{9}\.[0-9a-f]+")
_BEATS_TO_LISTEN = 2
_YEAR_5138_MS = 10**14


class Election:
    """A term is a number and a process's id. Of two that lead, the greater term goes on."""

    def __init__(self, log: Log, clock: Clock, wake: asyncio.Event) -> None:
        self.leading = False
        # The older process has the greater id, so one that starts and claims too soon gives way.
        self._process_id = f"{_YEAR_5138_MS - clock.now_ms():014}{clock.new_id()}"
        self._wake = wake
        self._term = ""
        self._vacant = True
        self._heartbeats = Heartbeats(log, _RELAY, self._process_id, lambda: None)
        log.on_beat(self._on_beat)

    async def run(self, is_stalled: Callable[[], bool]) -> None:
        """A leader that is stalled falls silent, so that a standby gets its turn."""
        try:
            for beats in itertools.count():
                if beats >= _BEATS_TO_LISTEN and not self.leading and not is_stalled():
                    self._claim_if_free()
                heard = self.leading and not is_stalled()
                await self._heartbeats.beat(self._term if heard else STANDING_BY)
                await asyncio.sleep(BEAT_EVERY_S)
        finally:
            if self.leading:
                await self._heartbeats.beat(_STOPPED + self._term)

    def _claim_if_free(self) -> None:
        if self._vacant or self._heartbeats.silent(_RELAY, self._term):
            number = int(self._term.partition(".")[0] or 0) + 1
            self._term = f"{number:09}.{self._process_id}"
            self.leading, self._vacant = True, False
            self._wake.set()
            logger.info("relay leads in term %s.", self._term)

    def _on_beat(self, writer: str, token: str) -> None:
        term = token.partition(" ")[0]
        if writer != _RELAY:
            return
        if term == _STOPPED + self._term:
            self._vacant = True
        elif _TERM.fullmatch(term) and term > self._term:
            self._term, self.leading, self._vacant = term, False, False
            logger.info("relay stands by: another leads in term %s.", term)
