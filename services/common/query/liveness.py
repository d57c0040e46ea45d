"""Which writers are alive now, judged by their heartbeats."""

import asyncio
from contextlib import suppress

from wakeline.events.log.interface import Log
from wakeline.projections.state import State
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.common.runtime.heartbeats import BEAT_EVERY_S, LOG_FULL

# Long enough for a busy writer to miss a few beats.
_LISTEN_S = 5 * BEAT_EVERY_S
_STILL_MS = 3_600_000


class Listener:
    """Collects heartbeats. Create it before reading the log, so that the two waits overlap."""

    def __init__(self, log: Log) -> None:
        self.terms: set[str] = set()
        self.log_full = False
        self._until_s = asyncio.get_running_loop().time() + _LISTEN_S
        self._heard = asyncio.Event()
        log.on_beat(self._on_beat)

    async def wait_for_writers(self, state: State) -> None:
        """Return as soon as all writers have been heard, or once a live one would have been."""
        awaited = {term.id for term in state.writers.terms.current.values() if not term.released}
        # If nobody holds a term, a process may still be trying to claim one on a full log.
        await self._wait(awaited, briefly=not awaited)

    async def hears(self, term: str, last_record_ms: int) -> bool:
        """A writer on a log that has long been still is not too busy to beat on time."""
        await self._wait({term}, briefly=abs(Clock().now_ms() - last_record_ms) > _STILL_MS)
        return term in self.terms

    async def _wait(self, awaited: set[str], *, briefly: bool) -> None:
        left_s = 0 if briefly else self._until_s - asyncio.get_running_loop().time()
        with suppress(TimeoutError):
            async with asyncio.timeout(max(left_s, 2 * BEAT_EVERY_S)):
                while not (self.terms and awaited <= self.terms):
                    self._heard.clear()
                    await self._heard.wait()

    def _on_beat(self, writer: str, token: str) -> None:
        self.terms.add(token.partition(" ")[0])
        self.log_full |= token.endswith(LOG_FULL)
        self._heard.set()
