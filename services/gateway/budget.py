"""Caps the bytes that all requests hold at once, without letting the slow shut out the rest.

Each request waits for something: its client, a model, or a mirror. When there is no room, the
group that holds the most loses a request, as a fair queue drops from its longest flow.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from wakeline.services.gateway.calls import Rejected

# What a call costs beside its bodies, in buffers and tasks. It also bounds their number.
CALL_BYTES = 64 * 1024
DEFAULT_IN_FLIGHT_BYTES = 256 * 2**20
# Any other group is named for a model, pipeline or experiment, as NAMESPACE/NAME.
CLIENTS, MIRRORS = "clients", "mirrors"


class Budget:
    def __init__(self, most_bytes: int = DEFAULT_IN_FLIGHT_BYTES) -> None:
        self._most_bytes = most_bytes
        self.held_bytes = 0
        self._groups: dict[str, _Group] = {}

    @asynccontextmanager
    async def hold(self, waits_for: str) -> AsyncIterator["Hold"]:
        """Raises Rejected, even from the middle of the block, if the request must give way."""
        try:
            async with asyncio.timeout(None) as interruption:
                hold = Hold(self, waits_for, interruption)
                try:
                    hold.take(CALL_BYTES)
                    yield hold
                finally:
                    self._remove(hold)
        except TimeoutError:
            if interruption.expired():
                raise _no_room() from None
            raise

    def _add(self, hold: "Hold", size_bytes: int) -> None:
        group = self._groups.get(hold.group) or self._groups.setdefault(hold.group, _Group())
        if hold.group == CLIENTS:
            group.holds.pop(hold, None)  # It is no longer the client that has been idle longest.
        group.holds[hold] = None
        group.held_bytes += size_bytes
        hold.held_bytes += size_bytes
        self.held_bytes += size_bytes
        while self.held_bytes > self._most_bytes:
            victim = hold if hold.held_bytes > self._most_bytes else self._victim()
            self._remove(victim)
            victim.dropped = True
            if victim is hold:
                raise _no_room()
            victim.interruption.reschedule(asyncio.get_running_loop().time())

    def _remove(self, hold: "Hold") -> None:
        group = self._groups.get(hold.group)
        if group and hold in group.holds:
            del group.holds[hold]
            group.held_bytes -= hold.held_bytes
            self.held_bytes -= hold.held_bytes
            hold.held_bytes = 0
            if not group.holds:
                del self._groups[hold.group]

    def _victim(self) -> "Hold":
        groups = self._groups
        name = MIRRORS if MIRRORS in groups else max(groups, key=lambda n: groups[n].held_bytes)
        holds = groups[name].holds
        # The client idle longest, the oldest mirrored copy, or the newest call to a model.
        return next(iter(holds) if name in (CLIENTS, MIRRORS) else reversed(holds))


class _Group:
    def __init__(self) -> None:
        self.holds: dict[Hold, None] = {}
        self.held_bytes = 0


class Hold:
    """One request's part of the budget."""

    def __init__(self, budget: Budget, group: str, interruption: asyncio.Timeout) -> None:
        self._budget = budget
        self.group, self.interruption = group, interruption
        self.held_bytes = 0
        self.dropped = False

    def take(self, size_bytes: int) -> None:
        """A negative size gives back."""
        if self.dropped:
            raise _no_room()
        self._budget._add(self, size_bytes)

    def wait_for(self, group: str) -> None:
        size_bytes = self.held_bytes
        self._budget._remove(self)
        self.group = group
        self.take(size_bytes)


def _no_room() -> Rejected:
    return Rejected(503, "The gateway has no room for this request now. Try again.")
