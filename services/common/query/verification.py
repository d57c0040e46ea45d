"""Checks a log from end to end: its records, its snapshots, and if asked its decisions."""

from collections import Counter, deque
from collections.abc import Mapping
from contextlib import aclosing

from msgspec import Struct

from wakeline.events.base import SCHEDULER
from wakeline.events.log.interface import Entry, Log, LogDamaged
from wakeline.events.position import format_position, position_or_start, sequence_of
from wakeline.events.published import APP_PREFIX
from wakeline.events.terms import Ignored
from wakeline.projections.fold import Fold, Step, UnreadableRecord, starts_era
from wakeline.projections.scopes import Scope
from wakeline.projections.state import State
from wakeline.services.common.runtime.replay import Progress, stored_entries

# Retries and takeovers leave these behind in any healthy log.
_ROUTINE = (Ignored.REPEAT, Ignored.GAP, Ignored.OLD_TERM, Ignored.LOST_CLAIM)
_MOST_RECORDS_BEHIND = 4096


class Flaw(Struct, frozen=True):
    """`kind` is `integrity`, `snapshot` or `decision`."""

    kind: str
    position: str
    message: str


class Verification(Struct):
    position: str = "0.0"
    digest: str = ""
    records: int = 0
    events: int = 0
    ignored: dict[str, int] = {}
    snapshots: int = 0
    decisions: int = 0
    # Those of an earlier release, which followed its own rules and logged no time.
    older_decisions: int = 0
    findings: list[Flaw] = []


async def verify(
    log: Log, snapshots: Mapping[str, Fold], *, decisions: bool, progress: Progress | None = None
) -> Verification:
    """A snapshot from another log, or from a trimmed era, is a stale cache and no finding."""
    bounds = await log.bounds()
    checker = _Checker(bounds.log_id, snapshots, decisions)
    try:
        async with aclosing(stored_entries(log, bounds, bounds.first, progress)) as entries:
            async for entry in entries:
                checker.take(entry)
    except (LogDamaged, UnreadableRecord) as fault:
        checker.find("integrity", f"{checker.fold.sequence + 1}.0", str(fault))
    return checker.finish()


class _Checker:
    def __init__(self, log_id: str, snapshots: Mapping[str, Fold], decisions: bool) -> None:
        self.fold = Fold(log_id)
        self._result = Verification()
        self._ignored: Counter[str] = Counter()
        self._snapshots = {n: saved for n, saved in snapshots.items() if saved.log_id == log_id}
        scopes = {saved.state.scope for saved in self._snapshots.values()} - {Scope.WHOLE}
        self._partial = {scope: Fold(log_id, State(scope)) for scope in scopes}
        # A decision saw a state from before its record, so a second fold follows behind.
        self._behind = Fold(log_id) if decisions else None
        self._between: deque[Entry] = deque()

    def find(self, kind: str, position: str, message: str) -> None:
        self._result.findings.append(Flaw(kind, position, message))

    def take(self, entry: Entry) -> None:
        if not self._result.records and entry.sequence > 1 and not starts_era(entry):
            self.find("integrity", f"{entry.sequence}.0", "the log begins in the middle of an era")
        steps = list(self.fold.steps(entry))
        self._result.records += 1
        self._check_record(entry, steps)
        self._check_snapshots(entry)
        if self._behind:
            self._check_decisions(self._behind, entry, steps)

    def finish(self) -> Verification:
        result, state = self._result, self.fold.state
        result.position, result.digest = format_position(state.position), state.digest()
        result.events, result.ignored = self.fold.events_folded, dict(sorted(self._ignored.items()))
        if State.restore(state.save()).digest() != result.digest:
            self.find("snapshot", result.position, "a new snapshot differs from the replay")
        return result

    def _check_record(self, entry: Entry, steps: list[Step]) -> None:
        if ignored := next((step.ignored for step in steps if step.ignored), None):
            self._ignored[ignored.value] += 1
            # A publisher's mistake is counted, and is no flaw in the log.
            if ignored not in _ROUTINE and not entry.writer.startswith(APP_PREFIX):
                message = f"a message from {entry.writer} was skipped: {ignored}"
                self.find("integrity", f"{entry.sequence}.0", message)
            return
        for step in steps:
            for cause in step.event.causes if step.event else ():
                if not 0 < position_or_start(cause) < step.position:
                    message = f"its cause {cause[:40]} is no earlier position"
                    self.find("integrity", format_position(step.position), message)

    def _check_snapshots(self, entry: Entry) -> None:
        for fold in self._partial.values():
            fold.apply(entry)
        for name, saved in self._snapshots.items():
            if saved.sequence == entry.sequence and saved.cursor and saved.cursor.names(entry):
                self._result.snapshots += 1
                state = self._partial.get(saved.state.scope, self.fold).state
                if (digest := saved.state.digest()) != (replayed := state.digest()):
                    message = f"{name} has the digest {digest}, but a replay gives {replayed}"
                    self.find("snapshot", format_position(saved.state.position), message)

    def _check_decisions(self, behind: Fold, entry: Entry, steps: list[Step]) -> None:
        from wakeline.services.common.scheduling.review import decided_at, decisions_in, review

        events = [step.event for step in steps if step.event and not step.ignored]
        seen = decided_at(events) if entry.writer == SCHEDULER else None
        until = sequence_of(seen) if seen else entry.sequence - _MOST_RECORDS_BEHIND
        while self._between and self._between[0].sequence <= until:
            behind.apply(self._between.popleft())
        self._between.append(entry)
        if seen is None:
            return
        if not decisions_in(events)[0].decided_ms:
            self._result.older_decisions += 1
            return
        self._result.decisions += 1
        differences = [f"the state that it names, {format_position(seen)}, cannot be rebuilt"]
        if behind.state.position == seen:
            differences = review(behind.state, events, steps[0].time_ms)
        for difference in differences:
            self.find("decision", f"{entry.sequence}.0", difference)
