"""Short notes of all that the log says about the lives of pods, and about who was looking.

Taking them needs nothing of the state but its writers, and remembers no pod. So it adds little to
indexing, and a service can read an old era without holding that era's cluster.
"""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from wakeline.events.base import OBSERVERS, RECORDER, SHIM
from wakeline.events.facts.evictions import was_evicted
from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import FINISHED_PHASES, Pod, PodTimes
from wakeline.events.facts.queues import QueueFile
from wakeline.events.log.interface import Entry
from wakeline.events.position import Position
from wakeline.events.types import cluster, lifecycle
from wakeline.events.types.devices import DeviceClaimObserved
from wakeline.events.types.evictions import PodDisrupted
from wakeline.events.types.queues import QueueFileAccepted, QueueFileRemoved
from wakeline.events.types.usage import UsageKept
from wakeline.projections.base import folds, handlers_of
from wakeline.projections.fold import Fold, Step, UnreadableRecord, starts_era
from wakeline.projections.queue_placement import labelled_path
from wakeline.projections.queue_tree import KUEUE_QUEUE
from wakeline.projections.scopes import Scope
from wakeline.projections.state import State
from wakeline.projections.writers import CLAIMS_WITHIN_MS, QUEUES

DELETED = "Deleted"
NEW_ERA = "the cluster was being listed"
# An observer that is cut off from Kubernetes says so within this time.
_NOTICES_CUT_MS = 15_000
# The next era is read this far, since its first records tell of things that happened before it.
_READ_AHEAD_MS = 60_000
_encode = msgspec.json.Encoder().encode


class Profile(Struct, frozen=True, array_like=True, gc=False):
    """What pods that are alike ask for, and whose they are.

    If it is `routed`, the queue file decides its queue, from `queue` or else its `application`'s.
    """

    namespace: str
    user: str
    groups: tuple[str, ...]
    routed: bool
    queue: str
    application: str
    requests: Amounts
    labels: dict[str, str]
    claims: tuple[str, ...] = ()
    foreign_queue: str = ""


class _Note(Struct, array_like=True, gc=False):
    time_ms: int


class Seen(_Note, tag=0):
    uid: str
    created_ms: int
    # Its place in the page's profiles.
    profile: int
    on_node: bool
    finished: bool


class Bound(_Note, tag=1):
    """Here and in `Ended`, Kubernetes' own time is 0 if the log lacks it."""

    uid: str
    bound_ms: int


class Ended(_Note, tag=2):
    uid: str
    outcome: str
    finished_ms: int


class Evicted(_Note, tag=3):
    """One that is `announced` has Wakeline's own reason, if Wakeline ordered it."""

    uid: str
    reason: str
    announced: bool = False


class Declared(_Note, tag=4):
    application: str
    queue: str


class Routed(_Note, tag=5):
    file: QueueFile | None


class EraBegan(_Note, tag=6):
    """An observer's first word in an era. The era's own record may have an operator's clock."""

    # No era came before it in this log.
    first: bool


class SightLost(_Note, tag=7):
    cause: str


class SightBack(_Note, tag=8):
    pass


class Allocated(_Note, tag=9):
    """A resource claim has these devices, by class."""

    namespace: str
    name: str
    devices: Amounts


Note = (
    Allocated
    | Seen
    | Bound
    | Ended
    | Evicted
    | Declared
    | Routed
    | EraBegan
    | SightLost
    | SightBack
)


class Page(Struct, array_like=True):
    """Notes in the log's order, from one era."""

    opens_era: bool
    profiles: list[Profile]
    notes: list[Note]


class Observer(Struct):
    """The shim or recorder that spoke last. The index keeps it with its head."""

    instance: str = ""
    era: str | None = None
    spoke_ms: int = 0
    looking: bool = False
    # Whether this era has said if there is a queue file.
    routed: bool = False
    # The last sign that its process ran, which may be another writer's record.
    alive_ms: int = 0


class NoteTaker:
    """Show it each step that counts, with the state just after, and then the record's end."""

    def __init__(self, observer: Observer | None = None) -> None:
        self.observer = observer or Observer()
        self.kept: list[tuple[Position, UsageKept]] = []
        self._pages: list[tuple[Position, bytes]] = []
        self._notes: list[Note] = []
        self._profiles: dict[bytes, int] = {}
        self._last: tuple[Profile | None, int] = (None, 0)
        self._position: Position = 0
        self._opens_era = False
        self._handlers: dict[type, Callable[[Any, Step, State], None]] = dict(handlers_of(self))

    def take(self, state: State, step: Step) -> None:
        if handle := self._handlers.get(type(step.event)):
            handle(step.event, step, state)

    def end_record(self, state: State, writer: str) -> None:
        self._position = state.position
        observer = self.observer
        if writer in OBSERVERS:
            observer.spoke_ms = observer.alive_ms = state.time_ms
        elif state.writers.vouches_for(writer, SHIM, observer.alive_ms):
            observer.alive_ms = state.time_ms

    def skip_records(self) -> None:
        """The rest of this era cannot be read."""
        self._lose_sight(self.observer.spoke_ms, "a part of the log cannot be read")

    def drain(self) -> list[tuple[Position, bytes]]:
        """The JSON of each new `Page`, with the position at which it ends."""
        self._turn_page()
        pages, self._pages = self._pages, []
        return pages

    def _turn_page(self) -> None:
        if self._notes or self._opens_era:
            page = (self._opens_era, list(map(Raw, self._profiles)), self._notes)
            self._pages.append((self._position, _encode(page)))
            self._notes, self._profiles, self._last = [], {}, (None, 0)
            self._opens_era = False

    @folds(cluster.PodObserved)
    def _observed(self, event: cluster.PodObserved, step: Step, state: State) -> None:
        pod, profile = event.pod, _profile_of(event.pod, step.writer)
        if profile != self._last[0]:
            self._last = profile, self._profiles.setdefault(_encode(profile), len(self._profiles))
        stage = (bool(pod.node), pod.phase in FINISHED_PHASES)
        self._notes.append(Seen(step.time_ms, pod.uid, pod.created_ms, self._last[1], *stage))
        if pod.node:
            self._notes.append(Bound(step.time_ms, pod.uid, pod.times.bound_ms if pod.times else 0))
        self._status(pod, step, state)

    @folds(cluster.PodBound)
    def _bound(self, event: cluster.PodBound, step: Step, state: State) -> None:
        if event.node:
            self._notes.append(Bound(step.time_ms, event.uid, event.bound_ms))

    @folds(cluster.PodStatusChanged)
    def _status(self, pod: cluster.PodStatusChanged | Pod, step: Step, state: State) -> None:
        finished = pod.phase in FINISHED_PHASES
        if not (finished or pod.terminating):
            return
        times = pod.times or PodTimes()
        # The first release logged no `info.pod_disrupted`, and a new era may not repeat it.
        if was_evicted(pod.reason, finished, times):
            self._notes.append(Evicted(step.time_ms, pod.uid, pod.reason))
        if finished:
            self._notes.append(Ended(step.time_ms, pod.uid, pod.phase, times.finished_ms))

    @folds(PodDisrupted)
    def _disrupted(self, event: PodDisrupted, step: Step, state: State) -> None:
        self._notes.append(Evicted(step.time_ms, event.uid, event.reason, announced=True))

    @folds(cluster.PodRemoved)
    def _removed(self, event: cluster.PodRemoved, step: Step, state: State) -> None:
        self._notes.append(Ended(step.time_ms, event.uid, DELETED, 0))

    @folds(cluster.ApplicationDeclared)
    def _declared(self, event: cluster.ApplicationDeclared, step: Step, state: State) -> None:
        if (application := event.application).source != "Pod":
            self._notes.append(Declared(step.time_ms, application.id, application.queue))

    @folds(DeviceClaimObserved)
    def _claim(self, event: DeviceClaimObserved, step: Step, state: State) -> None:
        if (claim := event.claim).allocation:
            self._notes.append(
                Allocated(step.time_ms, claim.namespace, claim.name, claim.charges())
            )

    @folds(QueueFileAccepted, QueueFileRemoved)
    def _queue_file(self, event: object, step: Step, state: State) -> None:
        self.observer.routed = True
        file = event.file if isinstance(event, QueueFileAccepted) else None
        self._notes.append(Routed(step.time_ms, file))

    @folds(UsageKept)
    def _kept(self, event: UsageKept, step: Step, state: State) -> None:
        self.kept.append((step.position, event))

    @folds(lifecycle.EraStarted)
    def _era_started(self, event: object, step: Step, state: State) -> None:
        self._turn_page()
        self._opens_era, self.observer.routed = True, False

    @folds(lifecycle.TermClaimed)
    def _claimed(self, event: lifecycle.TermClaimed, step: Step, state: State) -> None:
        if step.writer not in OBSERVERS:
            return
        last, era = self.observer, state.writers.terms.era
        at_once = step.time_ms - state.writers.era_started_ms <= CLAIMS_WITHIN_MS
        if era != last.era and at_once and event.instance == last.instance:
            self._lose_sight(step.time_ms, NEW_ERA)
        else:
            cause = f"the {step.writer} was down for some or all of it, or its records were lost"
            self._lose_sight(min(max(last.alive_ms, event.heard_ms), step.time_ms), cause)
        if era != last.era:
            self._notes.append(EraBegan(step.time_ms, first=not era))
        last.instance, last.era = event.instance, era

    @folds(lifecycle.TermReleased)
    def _released(self, event: object, step: Step, state: State) -> None:
        if step.writer in OBSERVERS:
            self._lose_sight(step.time_ms, f"the {step.writer} was stopped")

    @folds(lifecycle.SourceLost)
    def _source_lost(self, event: object, step: Step, state: State) -> None:
        if step.writer in OBSERVERS:
            since_ms = max(self.observer.spoke_ms, step.time_ms - _NOTICES_CUT_MS)
            self._lose_sight(since_ms, f"the {step.writer} was cut off from Kubernetes")

    @folds(lifecycle.SyncStarted)
    def _sync_started(self, event: lifecycle.SyncStarted, step: Step, state: State) -> None:
        if step.writer in OBSERVERS and event.kind == "pods":
            self._lose_sight(step.time_ms, f"the {step.writer} was not in sync")

    @folds(lifecycle.SyncCompleted, lifecycle.SourceReached)
    def _recovered(self, event: object, step: Step, state: State) -> None:
        name, writers = step.writer, state.writers
        if getattr(event, "kind", "") == QUEUES and not self.observer.routed:
            self._queue_file(event, step, state)
        if name not in OBSERVERS or self.observer.looking or writers.terms.current[name].cut_off:
            return
        listed = writers.has_synced(name, "pods") and writers.syncs.get(name)
        if listed and "pods" not in writers.open_syncs(name):
            self.observer.looking = True
            self._notes.append(SightBack(step.time_ms))

    def _lose_sight(self, since_ms: int, cause: str) -> None:
        if self.observer.looking:
            self.observer.looking = False
            self._notes.append(SightLost(since_ms, cause))


class NoteReader(NoteTaker):
    """Takes notes straight from records, for a caller that folds nothing else."""

    def __init__(self, observer: Observer | None = None) -> None:
        super().__init__(observer)
        # The smallest scope that has the writers.
        self._fold = Fold("", State(Scope.MODELS))
        self._skipping = False
        self._ended: Observer | None = None
        self._next_era_ms = 0

    def end_era(self) -> None:
        """What follows is read only for what it tells of the era so far."""
        self._ended = replace(self.observer)

    @property
    def cut_ms(self) -> int:
        """From when the next era's records count."""
        return self._next_era_ms or self.observer.spoke_ms

    @property
    def has_read_enough(self) -> bool:
        return self.observer.looking and self.observer.spoke_ms >= self.cut_ms + _READ_AHEAD_MS

    def read(self, entry: Entry) -> None:
        """An unreadable record hides the rest of its era."""
        if self._skipping and not starts_era(entry):
            return
        self._skipping, counted = False, False
        try:
            for step in self._fold.steps(entry):
                if not step.ignored:
                    counted = True
                    self.take(self._fold.state, step)
        except UnreadableRecord:
            self._skipping = True
            self.skip_records()
        if counted:
            self.end_record(self._fold.state, entry.writer)
        if self._ended and self.observer.era != self._ended.era:
            self._next_era_ms = self.cut_ms


def _profile_of(pod: Pod, writer: str) -> Profile:
    """Another scheduler's pod is in no queue. In a recording, it is in the one that it names."""
    spec = pod.spec
    marks = spec.membership
    routed = spec.managed and not marks.admitted
    if routed:
        queue = marks.queue
    elif spec.managed:
        queue = KUEUE_QUEUE
    else:
        queue = labelled_path(marks.queue) if marks.queue and writer == RECORDER else ""
    inherits = routed and not queue and pod.application != pod.uid
    application = pod.application if inherits else ""
    whose = (pod.namespace, marks.user, marks.groups)
    claims = tuple(use.name for use in pod.device_claims if use.name) if pod.device_claims else ()
    return Profile(
        *whose, routed, queue, application, spec.requests, pod.labels, claims, marks.foreign_queue
    )
