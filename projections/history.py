"""The history index as a fold: where each thing's events are, and what happened to the writers.

It holds positions, and leaves the events in the log. `history_store` keeps what it produces.
"""

from array import array
from collections.abc import Iterable

import msgspec
from msgspec import Struct, field

from wakeline.events.base import ERA, Thing
from wakeline.events.facts.health import KubeWarning, StatusCondition
from wakeline.events.log.interface import Entry
from wakeline.events.position import Position
from wakeline.events.published import Published
from wakeline.events.stamp import Voided
from wakeline.events.terms import Ignored
from wakeline.events.types.cluster import PodObserved
from wakeline.events.types.gangs import PodGroupObserved
from wakeline.events.types.health import WarningObserved, WorkloadObserved
from wakeline.events.types.jobs import JobEvent
from wakeline.events.types.lifecycle import (
    BrakeSet,
    EraStarted,
    SourceLost,
    SourceReached,
    SyncCompleted,
    SyncStarted,
    TermClaimed,
    TermReleased,
)
from wakeline.events.types.placements import PodDeferred
from wakeline.events.types.queues import QueueFileAccepted
from wakeline.events.types.usage import UsageKept
from wakeline.events.types.watched import ObjectObserved
from wakeline.events.types.workers import GroupEvent, WorkerSetObserved
from wakeline.projections.fold import Cursor, Fold, Step
from wakeline.projections.gang_names import as_logged
from wakeline.projections.history_samples import Sample, Sampler
from wakeline.projections.membership import gang_defined_by, gang_of, job_of
from wakeline.projections.troubles.detector import Detector
from wakeline.projections.troubles.memory import Memory
from wakeline.projections.troubles.reconciling import Row
from wakeline.projections.troubles.trouble import Trouble
from wakeline.projections.usage.notes import NoteTaker, Observer

MARKED = frozenset({EraStarted, TermClaimed, TermReleased, SyncStarted, SyncCompleted, BrakeSet})
# Kept with the marks for a writer's trace.
_MARKED_FOR_TRACES = (SourceLost, SourceReached)


class RecordRow(Struct, frozen=True, gc=False):
    """`era` is the sequence from which its era folds.

    Clocks differ between writers, so times are looked up by `reached_ms`, the era's latest so far.
    """

    sequence: int
    era: int
    time_ms: int
    reached_ms: int
    events: int
    ignored: str


class Gap(Struct, frozen=True):
    """Records that cannot be folded, from `first` up to the era that starts at `resumes`."""

    first: int
    resumes: int
    cause: str


class Head(Struct):
    """How far the index goes. `latest` is a sample of the state there."""

    first: int
    cursor: Cursor | None = None
    era: int = 0
    reached_ms: int = 0
    position: Position = 0
    events: int = 0
    # What `events` was at the last checkpoint that is kept, and at the last of any kind.
    checkpointed_events: int = 0
    saved_events: int = 0
    gaps: list[Gap] = []
    latest: Sample | None = None
    troubles: Memory = field(default_factory=Memory)
    watched_kinds: dict[str, tuple[str, ...]] = {}
    observer: Observer = field(default_factory=Observer)


class Chunk:
    """What a stretch of records adds to the index."""

    def __init__(self) -> None:
        self.events = 0
        self.records: list[RecordRow] = []
        self.mentions: dict[Thing, array[int]] = {}
        self.remarks: list[tuple[Position, bytes]] = []
        self.marks: list[Step] = []
        self.samples: list[Sample] = []
        self.published: list[tuple[Step, Published]] = []
        self.troubles: list[Row] = []
        self.usage_notes: list[tuple[Position, bytes]] = []
        self.kept_usage: list[tuple[Position, UsageKept]] = []


def group_thing(namespace: str, worker_set: str, group: str, set_uid: str = "") -> Thing:
    return Thing("group", namespace, f"{worker_set}/{group}", set_uid)


def queue_thing(path: str) -> Thing:
    return Thing("queue", "", path)


def things_of(step: Step) -> tuple[Thing, ...]:
    """What the event is about, and what it made the gate hold or admit.

    Queues, gangs and worker groups are no objects of their own, but people ask about them too.
    """
    event = step.event
    things = event.about() if event else ()
    if type(event) is PodObserved and (gang := gang_of(event.pod)):
        job = job_of(event.pod)
        things += (gang, job) if job.kind == "gang" and job != gang else (gang,)
    elif isinstance(event, JobEvent) and (named := as_logged(event.job)) != event.job:
        things += (named,)
    elif type(event) is PodGroupObserved:
        things += (gang_defined_by(event.group),)
    elif type(event) is PodDeferred and "queue" in event.wait.details:
        things += (queue_thing(event.wait.details["queue"]),)
    elif type(event) is QueueFileAccepted:
        things += tuple(queue_thing(queue.path) for queue in event.file.queues)
    elif type(event) is WorkloadObserved:
        things += _quota_in(event.workload.failure)
    elif type(event) is WarningObserved:
        things += _quota_in(event.warning)
    elif type(event) is WorkerSetObserved:
        fact = event.worker_set
        things += tuple(
            group_thing(fact.namespace, fact.name, group.name, fact.uid) for group in fact.groups
        )
    elif isinstance(event, GroupEvent) and event.group:
        things += (group_thing(event.namespace, event.set_name, event.group, event.set_uid),)
    if step.remarks:
        things += tuple(each.thing for each in step.remarks if not isinstance(each, Voided))
    return things


def _quota_in(said: StatusCondition | KubeWarning | None) -> tuple[Thing, ...]:
    named = said.diagnosis.object if said and said.diagnosis else None
    return (named,) if named and named.kind == "resourcequota" else ()


class Indexer:
    """`fold` must stand at `head.cursor`, or at the end of a gap. Close it to reuse the state."""

    def __init__(self, fold: Fold, head: Head, held: Iterable[Trouble] = ()) -> None:
        self.fold = fold
        self.head = head
        self.chunk = Chunk()
        self._sampler = Sampler()
        self._detector = Detector(fold.state, head.troubles, held)
        self.notes = NoteTaker(head.observer)

    def close(self) -> None:
        self._sampler.close()

    def add(self, entry: Entry, time_ms: int | None) -> None:
        """`time_ms` is the record's own, if it has one."""
        chunk, head, fold = self.chunk, self.head, self.fold
        before = fold.state
        if time_ms is not None and self._sampler.is_due(before, head.events, time_ms):
            chunk.samples.append(self._sample())
        detector, notes, counted = self._detector, self.notes, False
        if time_ms is not None:
            detector.before_record(time_ms)
        mentions, count, ignored = chunk.mentions, 0, ""
        for step in fold.steps(entry):
            count += 1
            if step.ignored:
                ignored = "" if step.ignored is Ignored.NOT_ALLOWED else step.ignored.value
            else:
                counted = True
                detector.take(fold.state, step)
                notes.take(fold.state, step)
                if type(step.event) in MARKED or type(step.event) in _MARKED_FOR_TRACES:
                    chunk.marks.append(step)
                elif isinstance(step.event, ObjectObserved):
                    seen = step.event.object
                    head.watched_kinds[seen.thing().kind] = seen.kind_names()
            if step.remarks:
                chunk.remarks.append((step.position, msgspec.json.encode(step.remarks)))
            if type(step.event) is Published:
                # Kept apart, so that a flood cannot crowd out what Wakeline itself logged.
                chunk.published.append((step, step.event))
                time_ms = step.time_ms
                for thing in things_of(step):
                    mentions.setdefault(thing, array("q"))
                continue
            for thing in things_of(step):
                if (positions := mentions.get(thing)) is None:
                    positions = mentions[thing] = array("q")
                positions.append(step.position)
        state = fold.state
        if counted:
            detector.end_record(entry.writer)
            notes.end_record(state, entry.writer)
        if not head.era or (entry.writer == ERA and state is not before):
            head.era, head.reached_ms = entry.sequence, 0
        head.reached_ms = max(head.reached_ms, state.time_ms)
        head.position = state.position
        head.events += count
        chunk.events += count or 1
        shown_ms = state.time_ms if time_ms is None else time_ms
        row = RecordRow(entry.sequence, head.era, shown_ms, head.reached_ms, count, ignored)
        chunk.records.append(row)

    def take(self, *, last: bool = True) -> Chunk:
        """All that was added since the last call. It brings `head` up to date."""
        self.head.cursor = self.fold.cursor
        if self.fold.state.position:
            self.head.latest = self._sample()
        if last:
            self._detector.look_around()
        chunk, self.chunk = self.chunk, Chunk()
        chunk.troubles = self._detector.drain()
        chunk.usage_notes = self.notes.drain()
        chunk.kept_usage, self.notes.kept = self.notes.kept, []
        return chunk

    def _sample(self) -> Sample:
        sample = self._sampler.take(self.fold.state, self.head.events)
        # So that a queue can be found by its name even if no event has named it.
        for path in sample.queues:
            self.chunk.mentions.setdefault(queue_thing(path), array("q"))
        return sample
