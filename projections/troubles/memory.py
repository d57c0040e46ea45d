"""What the detector remembers besides troubles. The index keeps it with its head."""

from msgspec import Struct

from wakeline.projections.troubles.pods import LONG_WAIT_MS

# A wait is unusual at this many times the mean of its namespace's last so many waits.
_UNUSUAL, _WAITS_AVERAGED, _FEWEST_WAITS = 3, 200, 20
_NAMESPACES_KEPT = 1000


class Speaker(Struct):
    """A writer that has not stopped, with its last sign of life. A new era voids its `term`."""

    term: str
    instance: str
    spoke_ms: int
    unread: tuple[str, ...]


class Memory(Struct):
    """`waits` has a count and a mean in milliseconds for each namespace.

    While a new era is `relisting` the cluster, what it lacks may yet come, so no trouble ends.
    `covered_ms` is when an observer first logged failures, which the first release did not.
    """

    speakers: dict[str, Speaker] = {}
    waits: dict[str, tuple[int, int]] = {}
    relisting: bool = False
    covered_ms: int = 0

    def long_wait_ms(self, namespace: str) -> int:
        count, mean_ms = self.waits.get(namespace, (0, 0))
        return max(LONG_WAIT_MS, _UNUSUAL * mean_ms if count >= _FEWEST_WAITS else 0)

    def note_wait(self, namespace: str, waited_ms: int) -> None:
        # Capped, so that one incident does not make long waits look usual.
        waited_ms = min(max(waited_ms, 0), self.long_wait_ms(namespace))
        count, mean_ms = self.waits.pop(namespace, (0, 0))
        count = min(count + 1, _WAITS_AVERAGED)
        self.waits[namespace] = count, mean_ms + (waited_ms - mean_ms) // count
        if len(self.waits) > _NAMESPACES_KEPT:
            del self.waits[next(iter(self.waits))]
