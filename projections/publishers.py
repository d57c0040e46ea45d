"""Which events were published lately, so that a repeat counts once, and how much each has sent."""

from wakeline.events.published import MOST_PUBLISHERS, OTHER_PUBLISHERS, Published
from wakeline.events.stamp import Stamp
from wakeline.events.types.repeats import PublishedRestated
from wakeline.projections.base import Projection, folds

# It is counted in events, since a publisher's clock proves nothing. An era's first record holds it.
WINDOW_EVENTS = 10_000


class Publishers(Projection):
    """It is no part of the digest, since no decision depends on it."""

    seen: dict[str, dict[str, int]]
    era_bytes: dict[str, int]

    def __init__(self) -> None:
        # By publisher and repeat key, oldest first: the sequence at which the event counted.
        self.seen = {}
        # By writer, with what was ignored. `other` stands for all beyond the bound.
        self.era_bytes = {}

    def sequence_of(self, event: Published) -> int | None:
        """Where an event with this publisher, source and id counted, if it is in the window."""
        return self.seen.get(event.publisher, {}).get(event.repeat_key())

    def admit(self, event: Published, sequence: int) -> bool:
        """False for a repeat."""
        return self._remember(event.publisher, event.repeat_key(), sequence)

    def charge(self, writer: str, size_bytes: int) -> None:
        if writer not in self.era_bytes and len(self.era_bytes) >= MOST_PUBLISHERS:
            writer = OTHER_PUBLISHERS
        self.era_bytes[writer] = self.era_bytes.get(writer, 0) + size_bytes

    def restated(self, after: int = 0) -> list[PublishedRestated]:
        """What carries the window, or its part after a sequence, into a new era. It may be none."""
        seen = {
            publisher: later
            for publisher, own in self.seen.items()
            if (later := {key: sequence for key, sequence in own.items() if sequence > after})
        }
        return [PublishedRestated(seen, restated=True)] if seen else []

    def newest_before(self, sequence: int) -> int:
        earlier = (each for own in self.seen.values() for each in own.values() if each < sequence)
        return max(earlier, default=0)

    @folds(PublishedRestated)
    def take_over(self, event: PublishedRestated, at: Stamp | None = None) -> None:
        for publisher, own in event.seen.items():
            for key, sequence in own.items():
                self._remember(publisher, key, sequence)

    def _remember(self, publisher: str, key: str, sequence: int) -> bool:
        if key in self.seen.get(publisher, ()):
            return False
        # Put last, so that the first publisher is the one that has been quiet for longest.
        own = self.seen[publisher] = self.seen.pop(publisher, {})
        own[key] = sequence
        if len(self.seen) > MOST_PUBLISHERS:
            del self.seen[next(iter(self.seen))]
        if sum(map(len, self.seen.values())) > WINDOW_EVENTS:
            # The busiest gives way, so one publisher's flood leaves the others their share.
            busiest = max(self.seen.values(), key=len)
            del busiest[next(iter(busiest))]
        return True
