"""Plays a state forward: the real planner decides, and this plays the shim, kubelets and owners.

The clock jumps from one event to the next. Decisions take no time, and every effect succeeds.
"""

import heapq
import itertools
import math
from collections.abc import Callable, Iterable
from functools import partial

from msgspec.structs import replace

from wakeline.events.base import Event
from wakeline.events.facts.applications import FROM_WORKER_SET
from wakeline.events.facts.evictions import GANG_TIMED_OUT, DisruptionBudget
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.selectors import selects
from wakeline.events.types.cluster import (
    ApplicationDeclared,
    ApplicationRemoved,
    NodeRemoved,
    PodBound,
    PodObserved,
    PodRemoved,
    PodStatusChanged,
)
from wakeline.events.types.evictions import BudgetObserved, EvictionOrdered
from wakeline.projections.membership import application_of, gang_id_of
from wakeline.projections.state import State
from wakeline.services.common.scheduling.forward import claims
from wakeline.services.common.scheduling.forward.tasks import Disruption, Run, Task
from wakeline.services.common.scheduling.planner import Planner
from wakeline.services.common.scheduling.work import Search

NODE_LOST = "NodeLost"
# Holds lapse and begin again for ever, so a run ends this long after the last start, end or change.
_QUIET_MS = 86_400_000
# To try a longer backlog again and again would take most of the time.
_MOST_PODS_RETRIED = 100


class ForwardRun:
    """It changes `state` and the tasks, so give it a copy of a state that is in use.

    `changes` are facts with their times, such as nodes that come and go. A pod that has no task
    never ends, and is not replaced. With `restarts`, evicted work starts over. An order's victims
    begin to leave after `eviction_ms`. Unless it `keeps_reasons`, waiting work is not tried again
    only to bring its reason up to date. Close it when done.
    """

    def __init__(
        self,
        state: State,
        now_ms: int,
        tasks: Iterable[Task] = (),
        changes: Iterable[tuple[int, Event]] = (),
        *,
        restarts: bool = False,
        eviction_ms: int = 0,
        keeps_reasons: bool = True,
    ) -> None:
        self.state, self.now_ms = state, now_ms
        # In the planner's units, with one more for each step and each event.
        self.work = 0.0
        # How many tasks are over.
        self.finished = 0
        self.on_eviction: Callable[[Pod, EvictionOrdered], None] | None = None
        # Gives a task to a pod that has none, once that pod is evicted.
        self.task_for: Callable[[Pod], Task] | None = None
        # The clock moves on by at least this, so that one cycle serves all that happens meanwhile.
        self.least_step_ms = 0
        self._restarts, self._eviction_ms = restarts, eviction_ms
        self._planner = Planner(state, most_restated=_MOST_PODS_RETRIED if keeps_reasons else 0)
        self._agenda: list[tuple[int, int, Callable[[], None]]] = []
        self._serial = itertools.count()
        self._stirred_ms = now_ms
        # By the UID of its present pod, and the other way round.
        self._tasks: dict[str, Task] = {}
        self._uids: dict[Task, str] = {}
        self._vacated: dict[str, None] = {}
        # The budgets that each evicted task has used, until it runs again.
        self._owed: dict[Task, list[str]] = {}
        if eviction_ms and state.evictions.orders:
            self._at(now_ms + eviction_ms, lambda: None)
        if freed := claims.drained(state.devices):
            self._fold(*freed)
        for time_ms, event in changes:
            self._at(time_ms, partial(self._change, event))
        for task in tasks:
            self._enlist(task)

    def close(self) -> None:
        self._planner.close()
        self._agenda.clear()

    def play(self, until_ms: float = math.inf) -> Search[None]:
        """Go on to that time, or until nothing more can happen. It yields after each short step.

        A caller may drop it at any yield, and call again later.
        """
        planner, agenda = self._planner, self._agenda
        while True:
            unsettled = False
            if not planner.searching:
                self._bind_placed()
                unsettled = self._evict_next()
                while agenda and agenda[0][0] <= self.now_ms:
                    heapq.heappop(agenda)[2]()
                    self._stirred_ms = self.now_ms
                self._forget_applications()
            if asked := self._has_questions():
                unsettled |= self._decide()
            yield
            if unsettled:
                continue
            deadline_ms = planner.next_deadline_ms() if asked else None
            next_ms = math.inf if deadline_ms is None else max(deadline_ms, self.now_ms + 1)
            if agenda:
                next_ms = min(next_ms, agenda[0][0])
            elif next_ms > self._stirred_ms + _QUIET_MS:
                return
            if next_ms > until_ms:
                return
            self.now_ms = max(int(next_ms), self.now_ms + self.least_step_ms)

    def retry_all_at(self, time_ms: int) -> None:
        """As a scheduler does now and then. It can change which of two equal plans is made."""
        self._at(time_ms, self._retry_all)

    def _decide(self) -> bool:
        """One step. Says whether another must follow at once."""
        planner = self._planner
        spent = planner.work_spent
        if events := planner.decide(self.now_ms):
            self._fold(*events)
            if self._eviction_ms and any(type(each) is EvictionOrdered for each in events):
                self._at(self.now_ms + self._eviction_ms, lambda: None)
        self.work += 1 + max(0, planner.work_spent - spent)
        return bool(events) or planner.busy

    def _has_questions(self) -> bool:
        """While it has none, the planner can catch up later, on many changes at once."""
        state = self.state
        unsettled = state.cluster.pending or state.gangs.by_id or state.evictions.orders
        return bool(unsettled) and state.writers.brake.stops != "all"

    def _retry_all(self) -> None:
        if len(self.state.cluster.pending) <= _MOST_PODS_RETRIED:
            self._planner.retry_all()

    def _at(self, time_ms: int, action: Callable[[], None]) -> None:
        heapq.heappush(self._agenda, (max(time_ms, self.now_ms), next(self._serial), action))

    def _fold(self, *events: Event) -> None:
        self.work += len(events)
        self.state.apply(events, self.now_ms)

    def _enlist(self, task: Task) -> None:
        for each in task.disruptions:
            self._at(each.time_ms, partial(self._disrupt, task, each))
        if known := self.state.cluster.pods.get(task.pod.uid):
            self._attach(task, known.fact)
        elif task.arrives_ms is not None:
            self._at(task.arrives_ms, partial(self._create, task, task.pod))
        if task.leaves_ms is not None:
            self._at(task.leaves_ms, partial(self._finish, task, ""))

    def _create(self, task: Task, pod: Pod) -> None:
        if task.over_ms is not None:
            return
        if pod.application not in self.state.applications.declared:
            self._fold(ApplicationDeclared(task.application or application_of(pod)))
        self._fold(PodObserved(pod))
        self._attach(task, pod)

    def _attach(self, task: Task, pod: Pod) -> None:
        self._tasks[pod.uid], self._uids[task] = task, pod.uid
        if pod.node:
            self._begin(task, pod.node)

    def _begin(self, task: Task, node: str) -> None:
        task.runs.append(run := Run(node, self.now_ms))
        run.note_devices(self.state.cluster.pods[self._uids[task]].fact)
        if task.needs_ms is not None:
            self._at(self.now_ms + task.needs_ms, partial(self._end, task, run))
        for uid in self._owed.pop(task, ()):
            if budget := self.state.evictions.budgets.by_uid.get(uid):
                self._allow(budget, 1)

    def _end(self, task: Task, run: Run) -> None:
        if run.stopped_ms is not None:
            return
        if task.series and task.series.left > 0 and (pod := self._leave(task, task.phase)):
            task.series.left -= 1
            task.needs_ms = task.series.needs_ms
            self._replace(task, pod, self.now_ms)
        else:
            self._finish(task, task.phase)

    def _finish(self, task: Task, phase: str) -> None:
        if task.over_ms is not None:
            return
        task.over_ms = self.now_ms
        self.finished += 1
        self._leave(task, phase)
        if task.follower:
            after_ms, follower = task.follower
            follower.arrives_ms = self.now_ms + after_ms
            pod = replace(follower.pod, created_ms=_whole_second(follower.arrives_ms))
            self._at(follower.arrives_ms, partial(self._create, follower, pod))

    def _leave(self, task: Task, phase: str) -> Pod | None:
        """Returns the task's present pod, if it had one."""
        if (uid := self._uids.pop(task, None)) is None:
            return None
        del self._tasks[uid]
        pod = self.state.cluster.pods[uid].fact
        # Only a gang remembers how its members ended.
        if phase and gang_id_of(pod):
            self._fold(PodStatusChanged(uid, pod.namespace, pod.name, phase))
        self._remove(pod, task.runs[-1] if pod.node else None)
        return pod

    def _remove(self, pod: Pod, run: Run | None) -> None:
        self._fold(PodRemoved(pod.uid, pod.namespace, pod.name))
        if pod.device_claims:
            self._fold(*claims.released(self.state.devices, pod))
        self._vacated[pod.application] = None
        if run and run.end_ms is None:
            run.end_ms = self.now_ms

    def _forget_applications(self) -> None:
        declared, members = self.state.applications.declared, self.state.cluster.members
        for id in self._vacated:
            if id not in members and (left := declared.get(id)) and left.source != FROM_WORKER_SET:
                self._fold(ApplicationRemoved(id, left.namespace, left.name))
        self._vacated.clear()

    def _change(self, event: Event) -> None:
        cluster = self.state.cluster
        self._fold(event)
        gone = isinstance(event, NodeRemoved) and event.name not in cluster.nodes and event.name
        if gone and (usage := cluster.usage.get(gone)):
            for uid in sorted(usage.pods):
                self._stop(cluster.pods[uid].fact, NODE_LOST)

    def _disrupt(self, task: Task, disruption: Disruption) -> None:
        """A node that is being emptied also loses the work that only this run has put on it."""
        cluster, name = self.state.cluster, disruption.node
        node, usage = cluster.nodes.get(name), cluster.usage.get(name)
        if node and node.fact.ready and not node.fact.unschedulable:
            victims = [self._uids[task]] if task in self._uids else []
        else:
            here = ((uid, self._tasks.get(uid)) for uid in sorted(usage.pods if usage else ()))
            victims = [
                uid for uid, each in here if each is task or (each and _is_new_to(each, name))
            ]
        for uid in victims:
            if (pod := cluster.pods[uid].fact).node:
                self._stop(pod, disruption.cause)

    def _bind_placed(self) -> None:
        for pod in list(self.state.cluster.placed.values()):
            fact = pod.fact
            names = fact.uid, fact.namespace, fact.name
            started_ms = self.now_ms if fact.spec.run_time_s else 0
            running = PodStatusChanged(*names, "Running", ready=True, started_ms=started_ms)
            if fact.device_claims:
                self._fold(*claims.reserved(self.state.devices, fact))
            self._fold(PodBound(*names, pod.node), running)
            self._stirred_ms = self.now_ms
            if task := self._tasks.get(fact.uid):
                self._begin(task, pod.node)

    def _evict_next(self) -> bool:
        """Of each order, one pod or one gang, since the shim takes victims in turn."""
        state, evicted = self.state, False
        for order in state.evictions.orders.values() if state.writers.brake.stops == "none" else ():
            is_due = not self._eviction_ms or order.time_ms + self._eviction_ms <= self.now_ms
            if is_due and (staying := state.evictions.still_to_evict(order)):
                first, evicted = min(staying, key=lambda victim: victim.gang), True
                for victim in (
                    [v for v in staying if v.gang == first.gang] if first.gang else [first]
                ):
                    self._evict(state.cluster.pods[victim.uid].fact, order.event)
        return evicted

    def _evict(self, pod: Pod, order: EvictionOrdered) -> None:
        # The disruption controller would count the loss.
        for budget in list(self.state.evictions.budgets):
            if budget.namespace == pod.namespace and selects(budget.selector, pod.labels):
                if budget.allowed and (task := self._tasks.get(pod.uid)):
                    self._owed.setdefault(task, []).append(budget.uid)
                self._allow(budget, -1)
        if self.on_eviction:
            self.on_eviction(pod, order)
        self._stop(pod, order.reason)

    def _allow(self, budget: DisruptionBudget, more: int) -> None:
        self._fold(BudgetObserved(replace(budget, allowed=max(0, budget.allowed + more))))

    def _stop(self, pod: Pod, cause: str) -> None:
        """The pod leaves before its work is done, and its owner makes another."""
        if self.task_for and pod.uid not in self._tasks:
            self._attach(self.task_for(pod), pod)
        task = self._tasks.pop(pod.uid, None)
        if task is None:
            self._remove(pod, None)
            return
        del self._uids[task]
        run = task.runs[-1] if pod.node else None
        if run:
            run.stopped_ms, run.cause = self.now_ms, cause
            if task.needs_ms is not None:
                task.needs_ms += task.done_ms if self._restarts else run.start_ms - self.now_ms
                task.done_ms = 0
        if run and task.grace_ms and cause != NODE_LOST:
            ends_ms = self.now_ms + task.grace_ms
            leaving = replace(pod, terminating=True, grace_ends_ms=ends_ms)
            self._fold(PodStatusChanged.of(leaving))
            self._at(ends_ms, partial(self._remove, pod, run))
        else:
            self._remove(pod, run)
        if task.returns_after_ms is None or pod.tied_to_node or cause == GANG_TIMED_OUT:
            self._finish(task, "")
        else:
            self._replace(task, pod, self.now_ms + task.returns_after_ms)

    def _replace(self, task: Task, pod: Pod, back_ms: int) -> None:
        uid = f"{task.pod.uid}~{next(self._serial)}"
        application = uid if pod.application == pod.uid else pod.application
        again = replace(
            as_new(pod), uid=uid, application=application, created_ms=_whole_second(back_ms)
        )
        if again.device_claims:
            again, made = claims.with_new_claims(self.state.devices, again)
            self._fold(*made)
        self._at(back_ms, partial(self._create, task, again))


def as_new(pod: Pod) -> Pod:
    """As it was before it had a node."""
    return replace(
        pod,
        node="",
        phase="Pending",
        ready=False,
        terminating=False,
        reason="",
        nominated="",
        grace_ends_ms=0,
        started_ms=0,
    )


def adopted(pod: Pod) -> Pod:
    """As Wakeline's, whichever scheduler it names."""
    return pod if pod.spec.managed else replace(pod, spec=replace(pod.spec, managed=True))


def _is_new_to(task: Task, node: str) -> bool:
    return node != task.pod.node and node not in task.logged_nodes


def _whole_second(time_ms: int) -> int:
    """Kubernetes dates a pod no more finely."""
    return time_ms - time_ms % 1000
