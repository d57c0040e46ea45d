"""Who writes, how far each writer has synced, and whether an operator has pulled the brake."""

from msgspec import Struct

from wakeline.events.base import OPERATOR
from wakeline.events.position import START, Position
from wakeline.events.stamp import Stamp
from wakeline.events.terms import Terms
from wakeline.events.types.health import CoverageChanged
from wakeline.events.types.lifecycle import (
    BrakeSet,
    CursorAdvanced,
    EraStarted,
    SourceLost,
    SourceReached,
    SyncCompleted,
    SyncStarted,
    TermClaimed,
    TermReleased,
)
from wakeline.projections.base import Projection, folds

QUEUES = "queues"
WORKER_SETS = "workersets"
# The kinds that explain failures. Nothing waits for them, so they are no part of any sync.
HEALTH = "health"
# Why a sync starts when nothing has failed.
NEW_TERM = "a new term"
# A process that is running claims a vacant term within this time.
CLAIMS_WITHIN_MS = 2000
_ALL_KINDS = "*"
# Their writer is of no use without these. Any other kind concerns only the work that uses it.
_ESSENTIAL_KINDS = ("nodes", "pods", QUEUES, "inventory")


def moves_brake(event: BrakeSet, writer: str) -> bool:
    """An operator's other orders repeat the brake for the first release. That may be stale."""
    return not (event.restated and writer == OPERATOR)


class Sync(Struct):
    started_at: Position
    reason: str
    completed_at: Position = START


class Writers(Projection):
    terms: Terms
    syncs: dict[str, dict[str, Sync]]
    cursors: dict[str, dict[str, CursorAdvanced]]
    unread: dict[str, dict[str, str]]
    brake: BrakeSet
    brake_at: Position
    era_at: Position
    era_started_ms: int
    era_bytes: int
    first_sync_bytes: int
    _synced_in_era: dict[str, list[str]]

    def __init__(self) -> None:
        self.terms = Terms()
        self.syncs = {}
        self.cursors = {}
        # The kinds that explain failures and cannot be read, once a term has tried them all.
        self.unread = {}
        self.brake = BrakeSet("none")
        self.brake_at = START
        self.era_at = START
        self.era_started_ms = 0
        # The size of this era, and how much of that went to saying again what was known.
        self.era_bytes = 0
        self.first_sync_bytes = 0
        self._synced_in_era = {}

    def in_sync(self, writer: str) -> bool:
        """Whether the writer's current term has completed every sync that it started."""
        syncs = self.syncs.get(writer)
        return bool(syncs and all(sync.completed_at for sync in syncs.values()))

    def sees(self, writer: str, *kinds: str) -> bool:
        """Whether the writer's term is in sync on these kinds, and on those that all work needs."""
        syncs = self.syncs.get(writer)
        if not syncs:
            return False
        for kind in (*_ESSENTIAL_KINDS, *kinds):
            if kind in syncs and not syncs[kind].completed_at:
                return False
        return True

    def open_syncs(self, writer: str) -> dict[str, Sync]:
        syncs = self.syncs.get(writer, {})
        return {kind: sync for kind, sync in syncs.items() if not sync.completed_at}

    def has_synced(self, writer: str, kind: str = "") -> bool:
        """Whether the writer was in sync at any time in this era, on one kind or on all at once."""
        kinds = self._synced_in_era.get(writer, ())
        return kind in kinds or (_ALL_KINDS in kinds and kind != HEALTH)

    def vouches_for(self, writer: str, other: str, alive_ms: int) -> bool:
        """Whether a record of `writer` shows that `other`, last alive at `alive_ms`, still is.

        It does if one process plays both. One that was restarted may have the same name.
        """
        own, theirs = self.terms.current.get(writer), self.terms.current.get(other)
        if not (own and theirs) or theirs.released or own.instance != theirs.instance:
            return False
        return own.claimed_ms <= alive_ms + CLAIMS_WITHIN_MS

    def forget_all_but_brake(self) -> None:
        """For a copy of the state that is played forward, where no writer ever fails."""
        self.terms.current.clear()
        self.syncs.clear()
        self._synced_in_era.clear()

    @folds(EraStarted)
    def _era_started(self, event: EraStarted, at: Stamp) -> None:
        self.era_at, self.era_started_ms = at.position, at.time_ms

    @folds(TermClaimed)
    def _claimed(self, event: TermClaimed, at: Stamp) -> None:
        term = self.terms.current[at.writer]
        term.home, term.instance, term.features = event.home, event.instance, event.features
        if not event.features:
            # The first release logs its own reading of pods under the cursor of another.
            self.cursors.pop(at.writer, None)
        self.syncs.pop(at.writer, None)
        self.unread.pop(at.writer, None)
        self.era_started_ms = self.era_started_ms or at.time_ms

    @folds(TermReleased)
    def _released(self, event: TermReleased, at: Stamp) -> None:
        self.terms.current[at.writer].released = True
        self.syncs.pop(at.writer, None)

    @folds(SourceLost)
    def _source_lost(self, event: SourceLost, at: Stamp) -> None:
        self.terms.current[at.writer].cut_off = event.cause

    @folds(SourceReached)
    def _source_reached(self, event: SourceReached, at: Stamp) -> None:
        self.terms.current[at.writer].cut_off = ""

    @folds(SyncStarted)
    def _sync_started(self, event: SyncStarted, at: Stamp) -> None:
        self.syncs.setdefault(at.writer, {})[event.kind] = Sync(at.position, event.reason)

    @folds(SyncCompleted)
    def _sync_completed(self, event: SyncCompleted, at: Stamp) -> None:
        if sync := self.syncs.get(at.writer, {}).get(event.kind):
            sync.completed_at = at.position
        for kind in (event.kind, _ALL_KINDS) if self.in_sync(at.writer) else (event.kind,):
            self._note_synced(at.writer, kind)

    @folds(CoverageChanged)
    def _coverage_changed(self, event: CoverageChanged, at: Stamp) -> None:
        self.unread[at.writer] = event.unread
        self._note_synced(at.writer, HEALTH)

    def _note_synced(self, writer: str, kind: str) -> None:
        synced = self._synced_in_era.setdefault(writer, [])
        if kind not in synced:
            synced.append(kind)
            self.first_sync_bytes = self.era_bytes

    @folds(CursorAdvanced)
    def _cursor_advanced(self, event: CursorAdvanced, at: Stamp) -> None:
        self.cursors.setdefault(at.writer, {})[event.kind] = event

    @folds(BrakeSet)
    def _brake_set(self, event: BrakeSet, at: Stamp) -> None:
        if moves_brake(event, at.writer):
            self.brake, self.brake_at = event, at.position

    def content(self) -> object:
        # Terms and syncs are left out, so that a restart which changes nothing keeps the digest.
        return None if self.brake.stops == "none" else self.brake.stops
