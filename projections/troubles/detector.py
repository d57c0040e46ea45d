"""Keeps the troubles in step with the state. An event only says which objects to judge again.

So whatever is said twice, after a restart or in a new era, opens nothing twice.
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from wakeline.events.base import CONTROLLER, OBSERVERS, SCHEDULER, Thing
from wakeline.events.facts.health import PREEMPTED
from wakeline.events.position import Position
from wakeline.events.types import cluster, health, lifecycle
from wakeline.events.types.evictions import PodDisrupted
from wakeline.events.types.placements import PodDeferred
from wakeline.events.types.watched import NoticeObserved
from wakeline.projections.base import folds, handlers_of
from wakeline.projections.failures import is_of_job, preemptor_of, staying_on
from wakeline.projections.fold import Step
from wakeline.projections.state import State
from wakeline.projections.troubles import objects
from wakeline.projections.troubles.losses import Losses, is_namesake
from wakeline.projections.troubles.memory import Memory, Speaker
from wakeline.projections.troubles.pods import LONG_WAIT_MS, troubles_of_pod
from wakeline.projections.troubles.reconciling import Row, reconcile
from wakeline.projections.troubles.trouble import NEVER, Kind, Trouble, key_of

_WRITERS = (*sorted(OBSERVERS), CONTROLLER, SCHEDULER)
_TICK_MS = 60_000


class Detector:
    """A trouble is held while the state shows it, even if it is over, as a Job's failure is."""

    def __init__(self, state: State, memory: Memory, held: Iterable[Trouble] = ()) -> None:
        self._changed: dict[tuple[str, Position], Row] = {}
        self._state, self._memory = state, memory
        self._held: dict[str, dict[str, Trouble]] = {}
        # The Jobs that keep a CronJob failing, by its UID.
        self._failed_runs: dict[str, set[str]] = {}
        # The nodes that this record has removed.
        self._removed: set[str] = set()
        troubles = list(held)
        for each in troubles:
            if not each.lost:
                self._held.setdefault(each.thing.uid or each.thing.name, {})[each.slot] = each
                self._note_run(each)
        self._losses = Losses((each for each in troubles if each.lost), self._save)
        # The UIDs and writers to judge at the end of the record, each with the event to cite.
        self._due: dict[str, Position] = {}
        # The namespaces in which a drain may have become blocked, or free, in this record.
        self._drains_due: dict[str, Position] = {}
        # Where each wait began, so that what is cited does not depend on when it is looked for.
        self._first_seen: dict[str, Position] = {}
        # The pods whose budget may yet let them go.
        self._slowed = {each.thing.uid for each in troubles if _is_slowed(each)}
        self._handlers = dict(handlers_of(self))
        self._adopt(state)

    def take(self, state: State, step: Step) -> None:
        if state is not self._state:
            self._adopt(state)
            self._memory.relisting = True
            for speaker in self._memory.speakers.values():
                speaker.term = ""
        if handle := self._handlers.get(type(step.event)):  # type: ignore[arg-type]
            handle(step.event, step)

    def end_record(self, writer: str) -> None:
        """After each record that counts."""
        state = self._state
        if writer in _WRITERS and not (term := state.writers.terms.current[writer]).released:
            unread = tuple(state.writers.unread.get(writer, ()))
            self._memory.speakers[writer] = Speaker(term.id, term.instance, state.time_ms, unread)
            for name, other in self._memory.speakers.items():
                if state.writers.vouches_for(writer, name, other.spoke_ms):
                    other.spoke_ms = state.time_ms
        if self._memory.relisting and _knows_all(state):
            self._memory.relisting = False
            self._mark_all()
        for namespace, at in self._drains_due.items():
            self._mark_pods_on(self._odd_nodes, at, namespace)
        self._drains_due.clear()
        self._judge_due()
        self._removed.clear()
        if not self._memory.relisting:
            self._losses.end_record(state)

    def before_record(self, time_ms: int) -> None:
        if time_ms // _TICK_MS > self._state.time_ms // _TICK_MS:
            self.look_around(time_ms + _TICK_MS - LONG_WAIT_MS)

    def look_around(self, made_before_ms: int = NEVER) -> None:
        """Find what only time makes a trouble. Most pods are bound before this sees them."""
        self._mark_waiting(made_before_ms)
        self._judge_due()
        if not self._memory.relisting:
            self._losses.review(self._state)

    def drain(self) -> list[Row]:
        """Each change of a trouble since the last call."""
        changed, self._changed = self._changed, {}
        return list(changed.values())

    def survey(self, now_ms: int) -> list[Trouble]:
        """For a state with no history. Where it does not tell since when, that stays 0."""
        self._mark_all()
        self._mark_waiting(now_ms - LONG_WAIT_MS)
        state = self._state
        if any(state.writers.has_synced(name, "nodes") for name in OBSERVERS):
            self._removed = state.cluster.usage.keys() - state.cluster.nodes.keys()
            self._mark_pods_on(self._removed, state.position)
        for subject in self._in_order():
            if subject not in _WRITERS:
                self._held[subject] = {each.slot: each for each in self._findings(subject)}
        return [each for found in self._held.values() for each in found.values()]

    def _adopt(self, state: State) -> None:
        self._state = state
        nodes = state.cluster.nodes_by_uid.values()
        self._ready = {node.uid for node in nodes if node.ready}
        self._odd_nodes = {node.name for node in nodes if node.unschedulable or not node.ready}
        notices = sorted(state.watched.notices.by_uid.values(), key=lambda each: each.first_ms)
        self._said = {n.subject.uid: n for n in notices if n.reason == "FailedScheduling"}

    def _mark_all(self) -> None:
        state, at = self._state, self._state.position
        failed = (uid for uid, pod in state.cluster.pods.items() if pod.fact.phase == "Failed")
        warned = (each.subject.uid for each in state.health.warnings.values())
        for uids in (self._held, state.cluster.nodes_by_uid, state.health.pods, failed, warned):
            self._due |= dict.fromkeys(uids, at)
        self._due |= dict.fromkeys(state.health.workloads, at)
        self._mark_pods_on(self._odd_nodes, at)

    def _mark_waiting(self, made_before_ms: int) -> None:
        pending = self._state.cluster.pending
        self._first_seen = {uid: at for uid, at in self._first_seen.items() if uid in pending}
        for uid, pod in pending.items():
            if uid not in self._held and pod.fact.created_ms < made_before_ms:
                self._due[uid] = self._first_seen.get(uid, pod.observed_at)

    def _mark_pods_on(self, nodes: Iterable[str], at: Position, namespace: str = "") -> None:
        for name in sorted(nodes):
            usage = self._state.cluster.usage.get(name)
            for uid, pod in usage.pods.items() if usage else ():
                if namespace in ("", pod.fact.namespace):
                    self._due.setdefault(uid, at)

    def _doubt_drains(self, namespace: str, step: Step) -> None:
        """A pod that is stuck may be the successor that a drain waits for."""
        if self._slowed and namespace:
            self._drains_due[namespace] = step.position

    def _in_order(self) -> list[str]:
        """Workloads come last, since their pods may explain them."""
        return sorted(self._due, key=self._state.health.workloads.__contains__)

    def _judge_due(self) -> None:
        if self._due:
            for subject in self._in_order():
                self._judge(subject, self._due[subject])
            self._due.clear()

    def _judge(self, subject: str, at: Position) -> None:
        state = self._state
        if subject in _WRITERS:
            if subject not in state.writers.terms.current:
                return
        elif subject in self._held and (self._memory.relisting or subject in state.cluster.placed):
            return
        found = list(self._findings(subject))
        (self._slowed.add if any(map(_is_slowed, found)) else self._slowed.discard)(subject)
        before = self._held.pop(subject, {})
        pod = state.cluster.pods.get(subject)
        # A Job is meant to try again, so the crashes that it got over are no incident.
        got_over = pod and is_of_job(pod.fact) and not pod.fact.terminating
        for trouble, held in reconcile(before, found, at, state):
            if got_over and trouble.kind is Kind.CRASH_LOOP and trouble.until_ms is not None:
                trouble.patience_ms = NEVER
            self._save(trouble, held)
        for trouble in found:
            self._note_run(trouble)
        if found:
            self._held[subject] = {each.slot: each for each in found}

    def _save(self, trouble: Trouble, held: bool) -> None:
        at = self._state.position
        copy = replace(trouble, lost=trouble.lost and replace(trouble.lost))
        self._changed[trouble.id, at] = Row(copy, at, None if held else at)

    def _note_run(self, trouble: Trouble) -> None:
        if trouble.kind is Kind.JOB_FAILED and trouble.until_ms is None and trouble.workload:
            self._failed_runs.setdefault(trouble.workload.uid, set()).add(trouble.thing.uid)

    def _findings(self, subject: str) -> Iterator[Trouble]:
        state = self._state
        failed = Kind.NODE_FAILURE in self._held.get(subject, ())
        if pod := state.cluster.pods.get(subject):
            failed = failed or pod.fact.node in self._removed
            found = troubles_of_pod(state, pod, self._said.get(subject), failed)
        elif node := state.cluster.nodes_by_uid.get(subject):
            found = objects.troubles_of_node(state, node, failed or subject in self._ready)
        elif workload := state.health.workloads.get(subject):
            found = objects.troubles_of_workload(state, workload)
        else:
            found = objects.troubles_of_writer(state, subject) if subject in _WRITERS else iter(())
        return map(self._in_context, found)

    def _in_context(self, trouble: Trouble) -> Trouble:
        """A wait or a missed deadline that another trouble explains joins that one's incident."""
        others: Iterable[Trouble] = ()
        if trouble.kind is Kind.LONG_WAIT:
            trouble.patience_ms = self._memory.long_wait_ms(trouble.thing.namespace)
            losses = self._losses.unreplaced.get(str(trouble.workload), {}).values()
            others = (each for each in losses if not is_namesake(each.workload, trouble.workload))
        elif trouble.kind is Kind.ROLLOUT_STUCK and trouble.detail.startswith(objects.STALLED):
            held = (each for found in self._held.values() for each in found.values())
            name = str(trouble.workload)
            others = (each for each in held if str(each.workload) == name and not each.until_ms)
            # Once explained, it stays so.
            others = sorted(others, key=lambda each: each.thing == trouble.thing)
        if other := next(iter(others), None):
            trouble.key = other.key
        return trouble

    @folds(cluster.PodObserved)
    def _pod_observed(self, event: cluster.PodObserved, step: Step) -> None:
        pod = event.pod
        if not pod.node:
            self._first_seen.setdefault(pod.uid, step.position)
        ended = pod.phase == "Failed" or (pod.terminating and pod.phase == "Pending")
        if pod.uid in self._held or ended or pod.node in self._odd_nodes:
            self._due[pod.uid] = step.position
        elif not pod.node and 0 < pod.created_ms < step.time_ms + _TICK_MS - LONG_WAIT_MS:
            # Its wait will be long before the next look around.
            self._due[pod.uid] = step.position
        if pod.owner and pod.owner.uid in self._held:
            self._due[pod.owner.uid] = step.position
        if pod.nominated and self._losses.unexplained:
            self._losses.nominate(self._state, pod)
        if pod.ready and self._losses.unreplaced:
            self._losses.note_running(self._state, pod.uid)

    @folds(cluster.PodBound)
    def _pod_bound(self, event: cluster.PodBound, step: Step) -> None:
        if event.uid in self._held or event.node in self._odd_nodes:
            self._due[event.uid] = step.position
        self._said.pop(event.uid, None)
        self._losses.note_bound(self._state, event.uid)
        pod = self._state.cluster.pods.get(event.uid)
        if pod and pod.fact.created_ms and not event.first_seen:
            waited_ms = (event.bound_ms or step.time_ms) - pod.fact.created_ms
            self._memory.note_wait(event.namespace, waited_ms)

    @folds(cluster.PodStatusChanged)
    def _pod_changed(self, event: cluster.PodStatusChanged, step: Step) -> None:
        gave_up = event.terminating and event.phase == "Pending"
        if event.uid in self._held or event.phase == "Failed" or gave_up:
            self._due[event.uid] = step.position
        if self._losses.unreplaced and (event.ready or event.phase == "Succeeded"):
            self._losses.note_running(self._state, event.uid)

    @folds(cluster.PodRemoved, PodDeferred)
    def _pod_moved_on(self, event: cluster.PodEvent, step: Step) -> None:
        if event.uid in self._held:
            self._due[event.uid] = step.position
        if type(event) is PodDeferred:
            self._doubt_drains(event.namespace, step)
        else:
            self._said.pop(event.uid, None)

    @folds(PodDisrupted)
    def _pod_disrupted(self, event: PodDisrupted, step: Step) -> None:
        stranded = self._held.get(event.uid, {}).get(Kind.NODE_FAILURE)
        self._losses.add(self._state, step, event, down_ms=stranded.since_ms if stranded else 0)

    @folds(cluster.NodeObserved, cluster.NodeRemoved)
    def _node_changed(self, event: cluster.NodeObserved | cluster.NodeRemoved, step: Step) -> None:
        [thing] = event.about()
        node = self._state.cluster.nodes_by_uid.get(thing.uid)
        odd = node is not None and (node.unschedulable or not node.ready)
        if node is None and thing.name not in self._state.cluster.nodes:
            self._node_deleted(thing, step)
        if odd or thing.name in self._odd_nodes or thing.uid in self._held:
            self._due[thing.uid] = step.position
            self._mark_pods_on([thing.name], step.position)
        (self._odd_nodes.add if odd else self._odd_nodes.discard)(thing.name)
        if node is None:
            self._ready.discard(thing.uid)
        elif node.ready:
            self._ready.add(thing.uid)

    def _node_deleted(self, node: Thing, step: Step) -> None:
        """With no pods on it, that only adds to the story of a node in trouble."""
        in_use = any(not pod.finished for pod in staying_on(self._state, node.name))
        if in_use or node.uid in self._held:
            trouble = Trouble(Kind.NODE_FAILURE, key_of("node", node), node, node, objects.DELETED)
            trouble.since_ms = trouble.until_ms = step.time_ms
            trouble.position = trouble.shown = step.position
            trouble.patience_ms = 0 if in_use else NEVER
            self._save(trouble, False)
            self._removed.add(node.name)
            self._mark_pods_on([node.name], step.position)

    @folds(health.PodHealthChanged, health.NodeHealthChanged)
    @folds(health.WorkloadObserved, health.WorkloadRemoved)
    def _health_changed(self, event: health.PodHealthChanged, step: Step) -> None:
        thing = event.about()[0]
        self._due[thing.uid] = step.position
        for uid in sorted(self._failed_runs.pop(thing.uid, ())):
            self._due[uid] = step.position
        self._doubt_drains(thing.namespace, step)

    @folds(health.BudgetStatusChanged, health.BudgetStatusDropped)
    def _budget_changed(self, event: health.BudgetStatusChanged, step: Step) -> None:
        self._drains_due[event.about()[0].namespace] = step.position

    @folds(health.WarningObserved)
    def _warned(self, event: health.WarningObserved, step: Step) -> None:
        state, warning, subject = self._state, event.warning, event.warning.subject
        pod = state.cluster.pods.get(subject.uid)
        if warning.reason == PREEMPTED:
            # An older kube-scheduler leaves no mark on its victim.
            if warning.count == 1 and not event.restated:
                names = (subject.uid, subject.namespace, subject.name, pod.node if pod else "")
                seen = PodDisrupted(*names, "PreemptionByScheduler")
                self._losses.add(state, step, seen, min(warning.first_ms, step.time_ms))
            self._losses.explain(state, subject.uid, preemptor_of(state, subject, None))
        elif warning.reason == "FailedScheduling" and subject.uid not in self._held:
            self._doubt_drains(subject.namespace, step)
        else:
            self._due[subject.uid] = step.position

    @folds(NoticeObserved)
    def _noticed(self, event: NoticeObserved, step: Step) -> None:
        notice, uid = event.notice, event.notice.subject.uid
        if notice.reason == "FailedScheduling" and uid in self._state.cluster.pending:
            self._said[uid] = max(notice, self._said.get(uid, notice), key=lambda n: n.first_ms)
            if uid in self._held:
                self._due[uid] = step.position

    @folds(health.CoverageChanged)
    def _covered(self, event: health.CoverageChanged, step: Step) -> None:
        self._memory.covered_ms = self._memory.covered_ms or step.time_ms
        self._mark_all()

    @folds(lifecycle.TermClaimed, lifecycle.TermReleased, lifecycle.SyncStarted)
    @folds(lifecycle.SyncCompleted, lifecycle.SourceLost, lifecycle.SourceReached)
    def _writer_changed(self, event: object, step: Step) -> None:
        if step.writer not in _WRITERS:
            return
        self._due[step.writer] = step.position
        last = self._memory.speakers.pop(step.writer, None)
        if isinstance(event, lifecycle.TermClaimed) and last and _fell_silent(last, event):
            # It died at some time after the last sign of life.
            alive_ms = max(last.spoke_ms, event.heard_ms)
            trouble = objects.outage(step.writer, objects.DIED)
            trouble.since_ms, trouble.until_ms = min(alive_ms, step.time_ms), step.time_ms
            trouble.position = step.position
            self._save(trouble, False)


def _is_slowed(trouble: Trouble) -> bool:
    return trouble.kind is Kind.DRAIN_BLOCKED and trouble.patience_ms > 0


def _fell_silent(last: Speaker, claim: lifecycle.TermClaimed) -> bool:
    if claim.reason.endswith(("was rolled back", "is cut off from Kubernetes")):
        return False
    return bool(last.term) or claim.instance != last.instance


def _knows_all(state: State) -> bool:
    writers = state.writers
    for name in OBSERVERS & writers.terms.current.keys():
        # An earlier release lists no workloads or health.
        overdue = state.time_ms - writers.terms.current[name].claimed_ms > _TICK_MS
        listed = all(writers.has_synced(name, kind) for kind in ("nodes", "pods"))
        if listed and writers.sees(name) and (name in writers.unread or overdue):
            return True
    return False
