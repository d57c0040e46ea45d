"""Tells a slow connection from a dead one, while a ping waits for its answer.

A ping and its answer queue behind whatever else is under way, so their delay alone proves nothing.
"""

TICK_SECONDS = 0.25
_TIMEOUT_SECONDS = 3.0
_PROBE_EVERY_TICKS = 3
# Buffers on the way hide the progress of an upload, so it gets the time that this rate needs.
_SLOWEST_UPLOAD_BYTES_PER_SECOND = 1000


class Traffic:
    """What one connection has carried so far."""

    def __init__(self) -> None:
        self.sent_bytes = 0
        # Of those, how many a ping has shown to have reached the server.
        self.arrived_bytes = 0
        self.received_bytes = 0
        # Of those, how many were heartbeats or probes, which come even if the server cannot hear.
        self.unasked_bytes = 0

    @property
    def answered_bytes(self) -> int:
        return self.received_bytes - self.unasked_bytes


class Watchdog:
    """Judges one ping. It counts ticks, not seconds, so a paused process blames no link."""

    def __init__(self, traffic: Traffic) -> None:
        self._traffic = traffic
        uploading_bytes = traffic.sent_bytes - traffic.arrived_bytes
        self._upload_seconds = uploading_bytes / _SLOWEST_UPLOAD_BYTES_PER_SECOND
        self._received_bytes, self._answered_bytes = traffic.received_bytes, traffic.answered_bytes
        self._quiet_ticks = self._unanswered_ticks = 0

    def tick(self) -> None:
        self._quiet_ticks += 1
        self._unanswered_ticks += 1
        if self._traffic.received_bytes > self._received_bytes:
            self._received_bytes, self._quiet_ticks = self._traffic.received_bytes, 0
        if self._traffic.answered_bytes > self._answered_bytes:
            self._answered_bytes, self._unanswered_ticks = self._traffic.answered_bytes, 0

    @property
    def wants_probe(self) -> bool:
        """The server says nothing during an upload, unless it is made to."""
        return self._quiet_ticks > 0 and self._quiet_ticks % _PROBE_EVERY_TICKS == 0

    @property
    def dead(self) -> bool:
        """Nothing comes, or nothing that was asked for, and no upload explains that."""
        unanswered_seconds = self._unanswered_ticks * TICK_SECONDS - self._upload_seconds
        return max(self._quiet_ticks * TICK_SECONDS, unanswered_seconds) >= _TIMEOUT_SECONDS
