"""Which writers are alive now, judged by their heartbeats."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from wakeline.events.log.interface import Log
from wakeline.services.runtime.pulse import BEAT_EVERY_S, STANDING_BY

# Long enough for a busy writer to miss a few beats.
_LISTEN_S = 5 * BEAT_EVERY_S


class Listener:
    """Make it before reading the log, so that the listening costs no time of its own."""

    def __init__(self, log: Log) -> None:
        self.terms: set[str] = set()
        self.standbys: dict[str, set[str]] = {}
        self._heard = asyncio.Event()
        log.on_beat(self._hear)

    async def wait_for(self, terms: Iterable[str]) -> None:
        """Return as soon as all of these have been heard, or once silence means something."""
        awaited = set(terms)
        with suppress(TimeoutError):
            async with asyncio.timeout(_LISTEN_S):
                while not awaited <= self.terms:
                    self._heard.clear()
                    await self._heard.wait()

    def _hear(self, writer: str, token: str) -> None:
        term, _, nonce = str(token).partition(" ")
        if term == STANDING_BY:
            self.standbys.setdefault(writer, set()).add(nonce.partition(".")[0])
        else:
            self.terms.add(term)
        self._heard.set()
