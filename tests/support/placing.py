"""The scheduling core's parts, for tests of single pods that no planner decides."""

from wakeline.events.facts.waits import Wait
from wakeline.projections.pods import PodState
from wakeline.services.common.scheduling.core import Core
from wakeline.services.common.scheduling.nodes.ranking import SPREAD
from wakeline.services.common.scheduling.pending.queue import SchedulingQueue
from wakeline.services.common.scheduling.pending.requeue import Requeue
from wakeline.services.common.scheduling.reasons import Retry, Unschedulable
from wakeline.services.common.scheduling.work import finish
from wakeline.services.common.scheduling.workload import Workload


class Placing(Core):
    def __init__(self, state):
        super().__init__(state, 0)
        self.filter_node, self.shape_of = self.placer.filter_node, self.placer.shape_of
        self.assume = self.transaction.assume
        self._queue = SchedulingQueue(self.quota)
        self._requeue = Requeue(self, self._queue)

    def select_node(self, pod, policy=SPREAD, reserved=()):
        grid = self.placer.snapshot.grid
        return self.placer.select_node(pod, policy, grid.named(reserved) if reserved else None)

    def place(self, pod, node):
        self.assume(pod, node)
        self._requeue.placed(0, [pod.uid])

    def usable_nodes(self, pod):
        names = self.placer.snapshot.grid.names
        return [name for name, usable in zip(names, self.placer.usable(pod), strict=True) if usable]

    def refresh(self):
        finish(self._requeue.catch_up(super().refresh(0), 0))

    def try_pod(self, pod):
        """If no node or queue takes it, it waits as the scheduler would have it wait."""
        self._queue.remove(pod.uid)
        refusal = self.quota.admit([pod])
        if not refusal and isinstance(choice := self.select_node(pod), Wait):
            refusal = Unschedulable(choice, stuck=pod)
        if refusal:
            self._queue.file(waiting := PodState(pod, 1), pod.uid)
            self._requeue.file(self._queue.pop(), Workload([waiting]), refusal, 0)
        return refusal

    def is_woken(self, pod):
        """Whether a change since `try_pod` has made it a candidate for starting."""
        row = self._queue.filed[pod.uid][0].row
        return bool(self._queue.unschedulable["stirred"][row] & (Retry.FIT | Retry.NOW))
