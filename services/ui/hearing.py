"""Which writers have fallen silent. A crash is not in the log, so only heartbeats can tell."""

import asyncio

from wakeline.events.log.interface import Log
from wakeline.projections.state import State

_SILENT_AFTER_S = 5


class Hearing:
    def __init__(self, log: Log) -> None:
        self._now_s = asyncio.get_running_loop().time
        self._heard_s: dict[str, float] = {}
        self._since_s = self._now_s()
        self._suspects: set[str] = set()
        self._is_file = hasattr(log, "path")
        log.on_beat(self._hear)

    def silent_writers(self, state: State) -> list[str]:
        """One must be silent at two calls in a row, since this process may have been too busy."""
        if self._is_file and not self._heard_s:
            # A saved log never had any.
            return []
        since_s = self._now_s() - _SILENT_AFTER_S
        before = self._suspects
        self._suspects = {
            name
            for name, term in state.writers.terms.current.items()
            if not term.released and self._heard_s.get(term.id, self._since_s) < since_s
        }
        return sorted(before & self._suspects)

    def _hear(self, _writer: str, token: str) -> None:
        self._heard_s[str(token).partition(" ")[0]] = self._now_s()
