"""Sends heartbeats, and detects that another writer's have stopped.

Silence is measured by how many of our own heartbeats have come back, not in seconds. A process that
was itself paused, busy or cut off gets none back, so it never concludes that another has died.
"""

import asyncio
from collections import deque
from collections.abc import Callable

from wakeline.events.log.interface import Log

BEAT_EVERY_S = 0.3
SILENT_AFTER_ECHOES = 8
# A slow link still gives echoes, but a burst of old ones after an outage cannot add up to silence.
_BEATS_IN_FLIGHT = 3
STANDING_BY = "-"
# The suffix of a heartbeat whose sender finds the log full, since no record can say that.
LOG_FULL = " full"


class Heartbeats:
    """A heartbeat is `TERM NONCE`. A standby sends them too, to see its own come back."""

    def __init__(self, log: Log, writer: str, process_id: str, wake: Callable[[], None]) -> None:
        self._log = log
        self._writer = writer
        self._process_id = process_id
        self._wake = wake
        self._sent = 0
        self._awaited: deque[str] = deque(maxlen=_BEATS_IN_FLIGHT)
        self._echoes = 0
        self._heard: dict[str, tuple[str, int]] = {}
        # By writer, the term of the last leader's heartbeat.
        self.latest: dict[str, str] = {}
        # By writer, when that heartbeat came, on the loop's clock.
        self._latest_s: dict[str, float] = {}
        log.on_beat(self._on_beat)

    async def beat(self, term: str, *, log_full: bool = False) -> None:
        self._sent += 1
        ending = LOG_FULL if log_full else ""
        self._awaited.append(f"{term} {self._process_id}.{self._sent}{ending}")
        await self._log.beat(self._writer, self._awaited[-1])

    def silent(self, writer: str, term: str) -> bool:
        """Whether this term has been quiet for too long, counting from the first time of asking."""
        watched, heard_at = self._heard.get(writer, (None, 0))
        if watched != term:
            self._heard[writer] = (term, self._echoes)
            return False
        return self._echoes - heard_at >= SILENT_AFTER_ECHOES

    def quiet_ms(self, writer: str, term: str) -> int | None:
        """How long ago this term was last heard. None if it never was."""
        if self.latest.get(writer) != term:
            return None
        return round(1000 * (asyncio.get_running_loop().time() - self._latest_s[writer]))

    def _on_beat(self, writer: str, token: str) -> None:
        if token in self._awaited:
            self._awaited.remove(token)
            self._echoes += 1
            self._wake()
        term = token.partition(" ")[0]
        if term != STANDING_BY:
            self.latest[writer] = term
            self._latest_s[writer] = asyncio.get_running_loop().time()
        if writer in self._heard and self._heard[writer][0] == term:
            self._heard[writer] = (term, self._echoes)
