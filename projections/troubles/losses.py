"""Pods that were preempted, or evicted by their node's fault, and the pods that succeed them."""

from collections.abc import Callable, Iterable

from wakeline.events.base import Thing
from wakeline.events.facts.pods import Pod
from wakeline.events.types.evictions import PodDisrupted
from wakeline.projections.failures import Ending, ending_of, preemptor_of, workload_of
from wakeline.projections.fold import Step
from wakeline.projections.state import State
from wakeline.projections.troubles.trouble import QUIET_MS, Kind, Loss, Trouble, key_of

_KINDS = {
    Ending.NODE_FAILURE: Kind.NODE_FAILURE,
    Ending.NODE_PRESSURE: Kind.NODE_PRESSURE,
    Ending.PREEMPTION: Kind.PREEMPTION,
}
# The log may learn of an eviction this long after the successor was made.
_LAG_MS = 60_000
# How many pods a review may look at, on average, for each record.
_REVIEWED_PER_RECORD = 50


class Losses:
    """`save` is told of each change, and whether the trouble is still held here."""

    def __init__(self, held: Iterable[Trouble], save: Callable[[Trouble, bool], None]) -> None:
        self._save = save
        self.by_uid: dict[str, Trouble] = {}
        # Those with no successor, oldest first, by their workload's name.
        self.unreplaced: dict[str, dict[str, Trouble]] = {}
        # Those whose preemptor is not known yet.
        self.unexplained: dict[str, Trouble] = {}
        self._successors: set[str] = set()
        # The victims of each preemptor by its UID.
        self._victims: dict[str, set[str]] = {}
        self._owed = 0
        for trouble in held:
            self._hold(trouble)

    def add(
        self, state: State, step: Step, event: PodDisrupted, time_ms: int = 0, down_ms: int = 0
    ) -> None:
        """`down_ms` is since when the pod is known to have been on a node that failed."""
        known, host = state.cluster.pods.get(event.uid), state.cluster.nodes.get(event.node)
        pod = known.fact if known else None
        kind = _KINDS.get(ending_of(event.reason, host.fact if host else None) or Ending.DRAIN)
        if not kind or event.uid in self.by_uid:
            return
        if kind is not Kind.PREEMPTION and (not event.node or (pod and pod.tied_to_node)):
            return
        node = host.fact.thing() if host else Thing("node", "", event.node)
        trouble = Trouble(kind, key_of("node", node), node, event.thing(), node=event.node)
        trouble.since_ms, trouble.position = time_ms or step.time_ms, step.position
        trouble.workload = workload_of(state, pod) if pod else event.thing()
        if pod and host and not host.fact.ready and host.fact.ready_ms:
            down_ms = max(host.fact.ready_ms, pod.created_ms)
        down_ms = min(down_ms or trouble.since_ms, trouble.since_ms)
        trouble.lost, trouble.shown = Loss(pod.application if pod else "", down_ms), step.position
        if pod is None or pod.owner is None:
            trouble.until_ms = trouble.since_ms
        if kind is Kind.PREEMPTION:
            trouble.key, trouble.cause = key_of("preemption on", node), trouble.thing
            trouble.detail = event.message
            _blame(state, trouble, event.on_behalf_of or preemptor_of(state, trouble.thing, pod))
        self._hold(trouble)
        self._save(trouble, True)

    def explain(self, state: State, victim_uid: str, preemptor: Thing | None) -> None:
        """Another scheduler names the preemptor only after it has deleted the victim."""
        trouble = self.by_uid.get(victim_uid)
        if preemptor and trouble and trouble.kind is Kind.PREEMPTION and not trouble.detail:
            _blame(state, trouble, preemptor)
            trouble.shown = state.position
            self._hold(trouble)
            self.unexplained.pop(victim_uid, None)
            self._save(trouble, True)

    def nominate(self, state: State, pod: Pod) -> None:
        for uid, trouble in list(self.unexplained.items()):
            if trouble.node == pod.nominated:
                self.explain(state, uid, pod.thing())

    def note_bound(self, state: State, uid: str) -> None:
        """A preemption shows best once its preemptor has taken the room."""
        for victim in sorted(self._victims.pop(uid, ())):
            if trouble := self.by_uid.get(victim):
                trouble.shown = state.position
                self._save(trouble, True)

    def note_running(self, state: State, uid: str) -> None:
        known = state.cluster.pods.get(uid)
        if known is None or uid in self._successors:
            return
        name = str(workload_of(state, known.fact))
        # The last that it was made after, since an earlier pod can only succeed an earlier loss.
        candidates = reversed(self.unreplaced.get(name, {}).values())
        trouble = next((each for each in candidates if _may_succeed(state, uid, each)), None)
        if trouble and trouble.lost:
            self._forget(trouble)
            trouble.lost.successor, trouble.lost.back_on = uid, known.node
            trouble.until_ms = max(state.time_ms, trouble.since_ms)
            self._hold(trouble)
            self._save(trouble, True)

    def end_record(self, state: State) -> None:
        """Review at once, so that any moment can be asked about. Vast losses take turns."""
        self._owed = max(0, self._owed - _REVIEWED_PER_RECORD)
        if self.unreplaced and not self._owed:
            self.review(state)

    def review(self, state: State) -> None:
        """A loss goes on while the pod has not gone, or a successor has yet to run."""
        starting: dict[str, list[str]] = {}
        self._owed = len(self.by_uid)
        for trouble in list(self.by_uid.values()):
            if (lost := trouble.lost) and not lost.successor and trouble.workload != trouble.thing:
                if lost.application not in starting:
                    members = state.cluster.members.get(lost.application, {}).items()
                    self._owed += len(members)
                    starting[lost.application] = [
                        uid for uid, pod in members if not (pod.fact.ready or pod.fact.leaving)
                    ]
                victim = state.cluster.pods.get(trouble.thing.uid)
                coming = any(
                    _may_succeed(state, uid, trouble) for uid in starting[lost.application]
                )
                if coming and not lost.awaited:
                    lost.awaited = True
                    self._save(trouble, True)
                awaited = coming or (victim and not victim.fact.finished)
                if bool(awaited) != (trouble.until_ms is None):
                    # So that the end does not depend on how soon the first review came.
                    brief = not lost.awaited and state.time_ms - trouble.since_ms < _LAG_MS
                    ended_ms = trouble.since_ms if brief else state.time_ms
                    trouble.until_ms = None if awaited else ended_ms
                    self._save(trouble, True)
            if trouble.until_ms is not None and state.time_ms - trouble.until_ms > QUIET_MS:
                self._forget(trouble)
                self._save(trouble, False)

    def _hold(self, trouble: Trouble) -> None:
        uid = trouble.thing.uid
        self.by_uid[uid] = trouble
        if trouble.cause == trouble.thing:
            self.unexplained[uid] = trouble
        elif trouble.kind is Kind.PREEMPTION:
            self._victims.setdefault(trouble.cause.uid, set()).add(uid)
        if trouble.lost and trouble.lost.successor:
            self._successors.add(trouble.lost.successor)
        else:
            self.unreplaced.setdefault(str(trouble.workload), {})[uid] = trouble

    def _forget(self, trouble: Trouble) -> None:
        uid, name = trouble.thing.uid, str(trouble.workload)
        del self.by_uid[uid]
        if victims := self._victims.get(trouble.cause.uid):
            victims.discard(uid)
            if not victims:
                del self._victims[trouble.cause.uid]
        self.unexplained.pop(uid, None)
        self._successors.discard(trouble.lost.successor if trouble.lost else "")
        if self.unreplaced.get(name, {}).pop(uid, None) and not self.unreplaced[name]:
            del self.unreplaced[name]


def _may_succeed(state: State, uid: str, trouble: Trouble) -> bool:
    pod = state.cluster.pods[uid]
    made_ms = pod.fact.created_ms or state.time_ms
    is_new = pod.observed_at > trouble.position and made_ms >= trouble.since_ms - _LAG_MS
    if not is_new or uid == trouble.thing.uid:
        return False
    return not is_namesake(workload_of(state, pod.fact), trouble.workload)


def is_namesake(one: Thing | None, other: Thing | None) -> bool:
    """Whether one was made again under the other's name. Without both UIDs, nothing tells."""
    return bool(one and other and one.uid and other.uid) and str(one) == str(other) and one != other


def _blame(state: State, trouble: Trouble, preemptor: Thing | None) -> None:
    if preemptor:
        known = state.cluster.pods.get(preemptor.uid)
        group = workload_of(state, known.fact) if known else preemptor
        trouble.cause, trouble.key = preemptor, key_of("preemption by", group)
