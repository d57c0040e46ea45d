"""Starting an era, which empties every reader's fold."""

from wakeline.events.base import ERA
from wakeline.events.log.interface import Log
from wakeline.events.record import encode_event, encode_record
from wakeline.events.types.lifecycle import EraStarted
from wakeline.services.runtime.clock import Clock


async def start_era(log: Log, clock: Clock, reason: str) -> None:
    """An era's record always counts. Sent twice, it starts two eras, which costs one more sync."""
    event = encode_event(EraStarted(reason))
    await log.append(ERA, encode_record(ERA, clock.new_id(), 0, clock.now_ms(), [event]))
