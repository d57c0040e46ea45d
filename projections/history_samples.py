"""A coarse series of the state over time, taken while the history index is built."""

from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from wakeline.events.facts.nodes import Amounts
from wakeline.events.position import format_position
from wakeline.projections.nodes import add_amounts
from wakeline.projections.pods import PodState
from wakeline.projections.queue_ledger import Ledger
from wakeline.projections.state import State

# The step grows with the age of the era, so that a short log is fine-grained and a long one small.
_STEPS_IN_ERA = 500
_SHORTEST_STEP_MS = 20
_LONGEST_STEP_MS = 60_000
# A sample looks at each node and waiting pod, so it waits for enough events to pay for that.
_LOOKS_PER_EVENT = 4
_QUIET_MS = 300_000


class Sample(Struct, frozen=True):
    """`waiting` counts pods by reason code, and `queues` has what each queue uses, by path."""

    position: str
    time_ms: int
    nodes: int
    pods: int
    held: int
    waiting: dict[str, int]
    queues: dict[str, Amounts]
    used: Amounts
    allocatable: Amounts


def reason_of(state: State, pod: PodState) -> tuple[str, str]:
    """A pending pod's code and message, also where Wakeline's scheduler has logged none."""
    if pod.fact.uid in state.gate.held:
        return "Held", "the gate holds it until its application is known"
    if pod.wait:
        return pod.wait.code, pod.wait.message
    if not pod.fact.spec.managed:
        return "OtherScheduler", "another scheduler has yet to place it"
    return "Undecided", "the scheduler has not looked at it yet"


def reasons_of(state: State) -> Iterator[tuple[PodState, str, str]]:
    """The same for all pending pods, with what another scheduler has said of its own."""
    notices = sorted(state.watched.notices.by_uid.values(), key=lambda each: each.first_ms)
    said = {each.subject.uid: each for each in notices if each.reason == "FailedScheduling"}
    for uid, pod in state.cluster.pending.items():
        if not pod.wait and (notice := said.get(uid)):
            yield pod, notice.reason, notice.message
        else:
            yield pod, *reason_of(state, pod)


class Sampler:
    def __init__(self) -> None:
        self._ledger: Ledger | None = None
        self._taken_ms = 0
        self._taken_after_events = 0

    def close(self) -> None:
        if self._ledger:
            self._ledger.close()
            self._ledger = None

    def is_due(self, state: State, events: int, next_ms: int) -> bool:
        """Whether to sample the state as it stands, before a record of time `next_ms`."""
        if not state.position or next_ms <= state.time_ms:
            return False
        age_ms = next_ms - state.writers.era_started_ms
        step_ms = min(max(age_ms // _STEPS_IN_ERA, _SHORTEST_STEP_MS), _LONGEST_STEP_MS)
        looks = len(state.cluster.pending) + len(state.cluster.nodes) + len(state.watched.notices)
        paid = looks < 256 or (events - self._taken_after_events) * _LOOKS_PER_EVENT >= looks
        return next_ms - self._taken_ms >= (step_ms if paid else _QUIET_MS)

    def take(self, state: State, events: int) -> Sample:
        self._taken_ms, self._taken_after_events = state.time_ms, events
        if self._ledger is None or self._ledger.tree is not state.queues.tree:
            self.close()
            self._ledger = Ledger(state.queues)
        self._ledger.catch_up()
        cluster = state.cluster
        used: Amounts = {}
        for usage in cluster.usage.values():
            add_amounts(used, usage.used)
        return Sample(
            position=format_position(state.position),
            time_ms=state.time_ms,
            nodes=len(cluster.nodes),
            pods=len(cluster.pods),
            held=len(state.gate.held),
            waiting=dict(Counter(code for _, code, _ in reasons_of(state))),
            queues=self._ledger.used_by_queue(),
            used=used,
            allocatable=dict(self._ledger.capacity),
        )
