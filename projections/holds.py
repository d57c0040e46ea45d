"""Saves what the causal gate holds, and tells which of those objects are orphans."""

import msgspec

from wakeline.events.base import RECORDER
from wakeline.events.gate import Gate, Hold, provider_of
from wakeline.projections.base import Projection
from wakeline.projections.writers import Writers


class Holds(Projection):
    """Other projections update the gate. This one only saves it and answers queries."""

    def __init__(self, writers: Writers) -> None:
        self.gate = Gate()
        self._writers = writers

    def listed(self) -> list[Hold]:
        return sorted(
            self.gate.held.values(),
            key=lambda hold: (hold.thing.namespace, hold.thing.name, hold.id),
        )

    def is_orphan(self, hold: Hold) -> bool:
        """Whether a writer that could have met one of its needs has synced without it."""
        # A recorder is the only writer of its log.
        providers = (RECORDER, *map(provider_of, hold.missing))
        return any(map(self._writers.in_sync, providers))

    def save(self) -> bytes:
        return msgspec.json.encode(self.listed())

    def restore(self, saved: bytes) -> None:
        self.gate.restore(msgspec.json.decode(saved, type=list[Hold]))

    def content(self) -> object:
        return {id: hold.missing for id, hold in self.gate.held.items()}
