"""The event that carries the memory of published events from one era into the next."""

from wakeline.events.base import ERA, RECORDER, SCHEDULER, Event
from wakeline.events.words import counted


class PublishedRestated(Event, frozen=True, tag="info.published_restated"):
    """These events were published in earlier eras, so a repeat of one still does not count.

    `seen` has, for each publisher, the sequence of each event by a hash of its source and id.
    """

    writers = frozenset({ERA, RECORDER, SCHEDULER})

    seen: dict[str, dict[str, int]]

    def describe(self) -> str:
        events = counted(sum(map(len, self.seen.values())), "published event")
        return f"this era still knows repeats of {events}"
