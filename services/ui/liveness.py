"""Which writers have fallen silent. A crash is not in the log, so only heartbeats can tell."""

import asyncio

from wakeline.events.log.interface import Log
from wakeline.projections.state import State
from wakeline.services.common.runtime.clock import Clock

_SILENT_AFTER_S = 5


class HeartbeatMonitor:
    """If the log may be a saved one, nobody counts as silent until a first heartbeat comes."""

    def __init__(self, log: Log, *, may_be_saved: bool) -> None:
        self._now_s = asyncio.get_running_loop().time
        self._heard_s: dict[str, float] = {}
        self._since_s = self._now_s()
        self._suspects: set[str] = set()
        self._may_be_saved = may_be_saved
        # A quiet log is known to be current up to its last heartbeat.
        self.last_beat_ms = 0
        log.on_beat(self._on_beat)

    @property
    def is_live(self) -> bool:
        return Clock().now_ms() - self.last_beat_ms < _SILENT_AFTER_S * 1000

    def silent_writers(self, state: State) -> list[str]:
        """One must be silent at two calls in a row, since this process may have been too busy."""
        if self._may_be_saved and not self._heard_s:
            return []
        since_s = self._now_s() - _SILENT_AFTER_S
        before = self._suspects
        self._suspects = {
            name
            for name, term in state.writers.terms.current.items()
            if not term.released and self._heard_s.get(term.id, self._since_s) < since_s
        }
        return sorted(before & self._suspects)

    def _on_beat(self, _writer: str, token: str) -> None:
        self._heard_s[token.partition(" ")[0]] = self._now_s()
        self.last_beat_ms = Clock().now_ms()
