"""Which writers are alive now, judged by their heartbeats."""

import asyncio
from collections.abc import Container, Mapping
from contextlib import suppress
from typing import NamedTuple, Protocol, runtime_checkable

from wakeline.events.base import OBSERVERS
from wakeline.events.log.interface import Log
from wakeline.projections.state import State
from wakeline.services.common.runtime.heartbeats import BEAT_EVERY_S, LOG_FULL

# Long enough for a busy writer to miss a few beats.
_LISTEN_S = 5 * BEAT_EVERY_S
# A file that has carried no heartbeat for this long is not listened to.
_AT_REST_S = 10


@runtime_checkable
class _FileLog(Protocol):
    def quiet_s(self) -> float: ...

    async def is_copy(self) -> bool: ...


class Present(NamedTuple):
    """The latest time that a log speaks for."""

    time_ms: int
    is_live: bool


def present_of(
    last_ms: int, now_ms: int, terms: Mapping[str, str], heard: Container[str] | None
) -> Present:
    """A quiet cluster logs nothing, so the log holds up to now while an observer is heard.

    `terms` are by writer, and `last_ms` is the time of the last record.
    """
    is_live = heard is not None and any(term in heard for term in _of_observers(terms))
    return Present(max(last_ms, now_ms) if is_live else last_ms, is_live)


def _of_observers(terms: Mapping[str, str]) -> set[str]:
    return {term for writer, term in terms.items() if writer in OBSERVERS}


class Listener:
    """Collects heartbeats. Create it before reading the log, so that the two waits overlap."""

    def __init__(self, log: Log, *, saved: bool = False) -> None:
        self._log, self._saved = log, saved
        self.terms: set[str] = set()
        self.log_full = False
        self._heard = asyncio.Event()
        self.start_over()
        log.on_beat(self._on_beat)

    def start_over(self) -> None:
        self.terms.clear()
        self._until_s = asyncio.get_running_loop().time() + _LISTEN_S

    async def is_copy(self) -> bool:
        """No service writes to an export or to the demo's log, so its silence tells nothing."""
        return self._saved or (isinstance(self._log, _FileLog) and await self._log.is_copy())

    async def wait_for_writers(self, state: State) -> None:
        """Return as soon as all writers have been heard, or once a live one would have been."""
        awaited = {term.id for term in state.writers.terms.current.values() if not term.released}
        left_s = self._until_s - asyncio.get_running_loop().time()
        if not awaited:
            # Nobody holds a term, but a process may be trying to claim one on a full log.
            left_s = 0
        await self._wait(awaited, max(left_s, 2 * BEAT_EVERY_S))

    async def heard_of(self, terms: set[str]) -> set[str]:
        """Those of the terms that are heard. It gives up sooner if nobody at all is."""
        if not terms:
            return terms
        now_s = asyncio.get_running_loop().time
        brief_s = self._until_s - _LISTEN_S + 2 * BEAT_EVERY_S - now_s()
        # Beats that came while this process was busy have yet to be read.
        await self._wait(terms, max(brief_s, BEAT_EVERY_S / 3))
        if self.terms:
            await self._wait(terms, self._until_s - now_s())
        return terms & self.terms

    async def heard_observers(self, terms: Mapping[str, str]) -> set[str] | None:
        """Of these terms, by writer, those of observers that are heard. None for a saved copy."""
        return None if await self.is_copy() else await self.heard_of(_of_observers(terms))

    async def _wait(self, awaited: set[str], most_s: float) -> None:
        at_rest = isinstance(self._log, _FileLog) and self._log.quiet_s() > _AT_REST_S
        if at_rest or await self.is_copy():
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(most_s):
                while not (self.terms and awaited <= self.terms):
                    self._heard.clear()
                    await self._heard.wait()

    def _on_beat(self, writer: str, token: str) -> None:
        self.terms.add(token.partition(" ")[0])
        self.log_full |= token.endswith(LOG_FULL)
        self._heard.set()
