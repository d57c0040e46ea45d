"""Chooses the records of an export, and writes them as a log file or as JSON Lines."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import msgspec

from wakeline.events.errors import InputError
from wakeline.events.log.interface import Bounds, Entry, Log, LogDamaged
from wakeline.events.log.sqlite import write_log_file
from wakeline.events.position import format_position
from wakeline.projections.fold import Fold, Step, UnreadableRecord, starts_era
from wakeline.services.common.query.export.redaction import Redactor
from wakeline.services.common.query.steps import view_step
from wakeline.services.common.runtime.moments import Moment
from wakeline.services.common.runtime.replay import (
    Progress,
    check_inside,
    compare_to,
    published_since,
    record_time_ms,
    stored_entries,
)


@dataclass
class Summary:
    """`first` and `last` are records. `position` and `digest` are what a replay of them ends at.

    Both are None if a record of the last era is `unreadable`.
    """

    first: int = 0
    last: int = 0
    records: int = 0
    events: int = 0
    position: str | None = None
    digest: str | None = None
    reaches_back: bool = False
    redacted: bool = False
    damage: str | None = None
    unreadable: str | None = None


class Export:
    """Call `choose`, and then one of the two ways to write."""

    def __init__(self, log: Log, bounds: Bounds, *, redact: bool, progress: Progress) -> None:
        self.summary = Summary(redacted=redact)
        self._log, self._bounds, self._progress = log, bounds, progress
        self._redactor = Redactor() if redact else None
        # Sequences: where the era of the first wanted record starts, that record, and the last.
        self._era, self._first, self._last = bounds.first, 0, 0

    async def choose(self, since: Moment | None, until: Moment | None) -> None:
        log, bounds = self._log, self._bounds
        if bounds.first > bounds.last:
            raise InputError("The log is empty, so there is nothing to export.")
        if since and since.position is not None:
            await check_inside(log, bounds, since)
        if until:
            await check_inside(log, bounds, until)
        # A publisher's clock may be wrong, so a later record that is in time overrules it.
        past = False
        try:
            async with aclosing(stored_entries(log, bounds, bounds.first, self._progress)) as found:
                async for entry in found:
                    if until and compare_to(entry, until) > 0:
                        break
                    self._consider(entry, since)
                    if until and until.time_ms is not None:
                        past &= record_time_ms(entry) is None
                        past |= published_since(entry, Moment(time_ms=until.time_ms + 1))
                    if not past:
                        self._last = entry.sequence
        except LogDamaged as damage:
            if not self._first:
                raise
            self.summary.damage = str(damage)
        if not 0 < self._first <= self._last:
            end = "--until" if until else "the end of the log"
            raise InputError(f"No record lies between --since and {end}. Give an earlier --since.")

    async def write_log(self, path: Path, cluster: str, *, overwrite: bool) -> None:
        log_id = self._bounds.log_id
        if self._redactor:
            # Indexes and snapshots go by this id, and must not mix the two logs up.
            log_id, cluster = self._redactor.names.opaque(log_id), "default"
        self.summary.reaches_back = self._era < self._first
        async with aclosing(self._folded(self._era)) as folded:
            entries = (entry async for entry, _ in folded)
            await write_log_file(path, log_id, entries, cluster=cluster, overwrite=overwrite)

    async def write_lines(self, file: BinaryIO) -> None:
        async with aclosing(self._folded(self._first)) as folded:
            async for _, steps in folded:
                file.writelines(msgspec.json.encode(view_step(step)) + b"\n" for step in steps)

    def _consider(self, entry: Entry, since: Moment | None) -> None:
        if not self._first:
            if starts_era(entry):
                self._era = entry.sequence
            if since is None or compare_to(entry, since) >= 0 or published_since(entry, since):
                self._first = entry.sequence
        if self._redactor:
            self._redactor.survey(entry)

    async def _folded(self, first: int) -> AsyncGenerator[tuple[Entry, list[Step]], None]:
        """A record that this release cannot read is still copied: a later one may read it."""
        summary = self.summary
        fold: Fold | None = Fold("")
        bounds = msgspec.structs.replace(self._bounds, last=self._last)
        async with aclosing(stored_entries(self._log, bounds, self._era, self._progress)) as found:
            async for original in found:
                entry = self._redactor.entry(original) if self._redactor else original
                fold = Fold("") if starts_era(entry) else fold
                try:
                    steps = list(fold.steps(entry)) if fold else []
                except UnreadableRecord as fault:
                    fold, steps, summary.unreadable = None, [], str(fault)
                if entry.sequence >= first:
                    summary.events += len(steps)
                    yield entry, steps
        summary.first, summary.last, summary.records = first, self._last, self._last - first + 1
        if fold:
            summary.position = format_position(fold.state.position)
            summary.digest = fold.state.digest()
