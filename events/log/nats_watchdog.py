"""Tells a slow connection from a dead one, while a ping waits for its answer.

A ping and its answer queue behind whatever else is under way, so their delay alone proves nothing.
"""

TICK_SECONDS = 0.25
_PATIENCE_SECONDS = 3.0
_PROBE_EVERY_TICKS = 3
_SLOWEST_BYTES_PER_SECOND = 5000


class Traffic:
    """What one connection has carried so far."""

    def __init__(self) -> None:
        self.sent_bytes = 0
        # Of those, how many a ping has shown to have reached the server.
        self.arrived_bytes = 0
        self.received_bytes = 0
        # Of those, how many were heartbeats, which come even if the server cannot hear us.
        self.unasked_bytes = 0


class Watchdog:
    """Judges one ping. It counts ticks, not seconds, so a paused process blames no link."""

    def __init__(self, traffic: Traffic) -> None:
        self._traffic = traffic
        self._ahead_bytes = traffic.sent_bytes - traffic.arrived_bytes
        self._received_bytes = traffic.received_bytes
        self._answered_before = traffic.received_bytes - traffic.unasked_bytes
        self._ticks = self._quiet_ticks = 0

    def tick(self) -> None:
        self._ticks += 1
        self._quiet_ticks += 1
        if self._traffic.received_bytes != self._received_bytes:
            self._received_bytes, self._quiet_ticks = self._traffic.received_bytes, 0

    @property
    def wants_probe(self) -> bool:
        """An upload is silent until it ends, and buffers on the way hide its progress."""
        return self._quiet_ticks > 0 and self._quiet_ticks % _PROBE_EVERY_TICKS == 0

    @property
    def dead(self) -> bool:
        """Nothing comes, or the ping is later than the traffic ahead of it can explain."""
        answered = self._traffic.received_bytes - self._traffic.unasked_bytes
        ahead_bytes = self._ahead_bytes + max(answered - self._answered_before, 0)
        excused_seconds = ahead_bytes / _SLOWEST_BYTES_PER_SECOND
        late_seconds = self._ticks * TICK_SECONDS - excused_seconds
        return max(self._quiet_ticks * TICK_SECONDS, late_seconds) >= _PATIENCE_SECONDS
