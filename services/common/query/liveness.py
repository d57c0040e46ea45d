"""Which writers are alive now, judged by their heartbeats."""

import asyncio
from contextlib import suppress

from wakeline.events.log.interface import Log
from wakeline.projections.state import State
from wakeline.services.common.runtime.heartbeats import BEAT_EVERY_S, LOG_FULL

# Long enough for a busy writer to miss a few beats.
_LISTEN_S = 5 * BEAT_EVERY_S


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
        left_s = self._until_s - asyncio.get_running_loop().time()
        if not awaited:
            # Nobody holds a term, but a process may be trying to claim one on a full log.
            left_s = 0
        await self._wait(awaited, max(left_s, 2 * BEAT_EVERY_S))

    async def hears(self, term: str) -> bool:
        """It gives up sooner if nobody at all is heard, as on any saved log."""
        now_s = asyncio.get_running_loop().time
        brief_s = self._until_s - _LISTEN_S + 2 * BEAT_EVERY_S - now_s()
        # Beats that came while this process was busy have yet to be read.
        await self._wait({term}, max(brief_s, BEAT_EVERY_S / 3))
        if self.terms:
            await self._wait({term}, self._until_s - now_s())
        return term in self.terms

    async def _wait(self, awaited: set[str], most_s: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(most_s):
                while not (self.terms and awaited <= self.terms):
                    self._heard.clear()
                    await self._heard.wait()

    def _on_beat(self, writer: str, token: str) -> None:
        self.terms.add(token.partition(" ")[0])
        self.log_full |= token.endswith(LOG_FULL)
        self._heard.set()
