"""Keeps the log's size bounded: starts an era when one is due, and trims whole old eras."""

import asyncio
import logging
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from wakeline.events.base import CONTROLLER, ERA, RECORDER, SCHEDULER, SHIM
from wakeline.events.errors import WakelineError
from wakeline.events.log.interface import Bounds, Log
from wakeline.events.record import read_time_ms
from wakeline.events.types.lifecycle import EraStarted
from wakeline.services.common.runtime.eras import event_in, start_era
from wakeline.services.common.runtime.host import Host
from wakeline.services.common.runtime.replay import stored_entries
from wakeline.services.common.runtime.throttled_warning import ThrottledWarning
from wakeline.services.common.runtime.writer import Writer

if TYPE_CHECKING:
    from wakeline.services.common.runtime.usage_keeper import UsageKeeper

logger = logging.getLogger(__name__)
_LONGEST_BETWEEN_LOOKS_S = 10


@dataclass(frozen=True)
class Retention:
    """A runnable of the scheduler or the recorder. With no `retain_s`, nothing is trimmed."""

    era_bytes: int
    era_age_s: float
    retain_s: float | None
    archive: Path | None = None
    cluster: str = "default"

    async def __call__(self, host: Host) -> None:
        leadership = next(
            each for each in host.leaderships if each.role.name in (SCHEDULER, RECORDER)
        )
        log, clock = host.follower.log, host.follower.clock
        starting = ThrottledWarning(logger, "Starting an era")
        trimming = ThrottledWarning(logger, "Trimming old eras")
        keeper = None
        while True:
            await asyncio.sleep(min(_LONGEST_BETWEEN_LOOKS_S, max(1, self.era_age_s / 4)))
            # Only now, so that the service starts sooner.
            from wakeline.services.common.runtime.usage_keeper import UsageKeeper

            keeper = keeper or UsageKeeper(host.follower, leadership)
            # A full log refuses claims too, and trimming is what makes room for them.
            if leadership.writer or leadership.warning.cause:
                with trimming.catching():
                    await keeper.pay()
                    await self.trim(log, clock.now_ms(), keeper)
            if leadership.writer and (reason := self._era_is_due(leadership.writer)):
                with starting.catching():
                    fold = host.follower.fold
                    await start_era(log, clock, reason, fold.state.publishers, fold=fold)
                    logger.info("Started a new era: %s.", reason)

    async def trim(self, log: Log, now_ms: int, keeper: "UsageKeeper | None" = None) -> None:
        if self.retain_s is None:
            return
        bounds = await log.bounds()
        first = bounds.first
        starts = await _era_starts(log, bounds)
        for index, (start, started_ms) in enumerate(starts):
            if now_ms - started_ms < self.retain_s * 1000:
                return
            following, _ = starts[min(index + 1, len(starts) - 1)]
            if keeper and not await keeper.keep(first, start, following):
                return
            if self.archive:
                await self._archive(log, self.archive, bounds, first, start - 1)
            await log.trim(start)
            logger.info("Trimmed the era of records %s to %s.", first, start - 1)
            first = start

    def _era_is_due(self, writer: Writer) -> str:
        writers = writer.state.writers
        needed = (CONTROLLER, SHIM) if writer.name == SCHEDULER else (RECORDER,)
        synced = all(map(writer.can_trust, needed))
        if not (synced and writer.at_head and not writer.stalled):
            return ""
        # If the first sync alone nearly fills an era, a new era would be full at once too.
        full_bytes = max(self.era_bytes, 2 * writers.first_sync_bytes)
        # A new era would forget a kind that cannot be read now. Only a full log would be worse.
        at_risk = any(
            writers.has_synced(name, kind) for name in needed for kind in writers.open_syncs(name)
        )
        if at_risk and writers.era_bytes < 2 * full_bytes:
            return ""
        if writers.era_bytes >= full_bytes:
            return f"the last one grew to {writers.era_bytes:,} bytes"
        if writer.clock.now_ms() - writers.era_started_ms >= self.era_age_s * 1000:
            return "the last one reached its age"
        return ""

    async def _archive(self, log: Log, folder: Path, bounds: Bounds, first: int, last: int) -> None:
        from wakeline.events.log.sqlite_export import archive_ending, write_log_file
        from wakeline.services.common.runtime.era_totals import sequel_of

        path = folder / f"{self.cluster}-{bounds.log_id[:8]}{archive_ending(first, last)}"
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as fault:
            raise WakelineError(f"Cannot make the archive {folder}: {fault.strerror}.") from None
        era = Bounds(bounds.log_id, first, last, 0)
        async with (
            aclosing(stored_entries(log, era, first)) as entries,
            aclosing(sequel_of(log, await log.bounds(), last + 1)) as sequel,
        ):
            await write_log_file(
                path, era.log_id, entries, cluster=self.cluster, overwrite=True, sequel=sequel
            )


async def _era_starts(log: Log, bounds: Bounds) -> list[tuple[int, int]]:
    """The sequence and time of each start that has an older era before it, oldest first."""
    starts = []
    entry = await log.last_from(ERA)
    while entry and entry.sequence > bounds.first and (event := event_in(entry, EraStarted)):
        starts.append((entry.sequence, read_time_ms(entry.data) or 0))
        linked = bounds.first < event.previous < entry.sequence
        entry = await log.get(event.previous) if linked else None
    return starts[::-1]
