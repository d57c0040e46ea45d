"""The event that keeps daily totals of usage when their records are trimmed."""

from wakeline.events.base import RECORDER, SCHEDULER, Event
from wakeline.events.facts.usage import Unseen, UsageTotal
from wakeline.events.words import duration


class UsageKept(Event, frozen=True, tag="info.usage_kept"):
    """Totals for a UTC day, or a part of one, whose records are about to be trimmed.

    The period has `count` totals, which may come in several events and more than once. A longer
    period replaces those inside it. `dropped_labels` had too many values to keep. An empty one
    stands for all that have no totals.
    """

    writers = frozenset({RECORDER, SCHEDULER})

    since_ms: int
    until_ms: int
    count: int
    totals: tuple[UsageTotal, ...] = ()
    unseen: tuple[Unseen, ...] = ()
    dropped_labels: tuple[str, ...] = ()

    def describe(self) -> str:
        return f"totals were kept for {duration(self.until_ms - self.since_ms)} of past usage"
