"""A planner on a real fold, with a hand-turned clock and no services.

Every round is decided again by a new planner on a restored snapshot, and the two must agree.
"""

import json

import msgspec
import orjson
from msgspec.structs import replace

from support import objects
from wakeline.events.facts.applications import Application
from wakeline.events.position import sequence_of
from wakeline.events.record import AnyEvent, encode_event
from wakeline.events.types.cluster import (
    ApplicationDeclared,
    NodeObserved,
    PodBound,
    PodObserved,
    PodRemoved,
    PodStatusChanged,
)
from wakeline.events.types.evictions import EvictionOrdered
from wakeline.projections.state import State
from wakeline.services.common.kube.reading.nodes import read_node
from wakeline.services.common.kube.reading.pods import PodReader
from wakeline.services.common.scheduling.core import Core
from wakeline.services.common.scheduling.pending.intake import Intake
from wakeline.services.common.scheduling.pending.queue import SchedulingQueue
from wakeline.services.common.scheduling.planner import Planner
from wakeline.services.common.scheduling.review import decisions_in, review, substance
from wakeline.services.common.scheduling.work import finish

_decode = msgspec.json.Decoder(AnyEvent).decode


def in_gang(name, size, timeout_s=None):
    annotations = {"wakeline.dev/gang-size": str(size)}
    if timeout_s:
        annotations["wakeline.dev/gang-timeout-seconds"] = str(timeout_s)
    return {"labels": {"wakeline.dev/gang": name}, "annotations": annotations}


def in_task_group(application, group, groups=None, parameters=None):
    """`groups` maps each name to its size and CPU, and perhaps more fields."""
    annotations = {"yunikorn.apache.org/task-group-name": group}
    if groups:
        annotations["yunikorn.apache.org/task-groups"] = json.dumps(
            [
                {"name": name, "minMember": size, "minResource": {"cpu": cpu, "memory": "64Mi"}}
                | dict(*more)
                for name, (size, cpu, *more) in groups.items()
            ]
        )
    if parameters:
        annotations["yunikorn.apache.org/schedulingPolicyParameters"] = parameters
    return {"labels": {"applicationId": application}, "annotations": annotations}


class Stage:
    """Pods are known by name, and their UID is their name. With `restarts`, no planner lasts."""

    def __init__(self, *cpus, restarts=False, reviews=True):
        self.state = State()
        self.now_ms = 1_000_000
        self.log = {}
        self.restarts, self.reviews = restarts, reviews
        self.planner = Planner(self.state)
        self._read = PodReader("wakeline")
        for number, cpu in enumerate(cpus):
            self.node(f"n{number}", cpu)

    def fold(self, *events):
        events = [_decode(encode_event(event)) for event in events]
        self.state.apply(events, self.now_ms)
        sequence = sequence_of(self.state.position)
        self.log |= {f"{sequence}.{index}": event for index, event in enumerate(events)}

    def node(self, name, cpu, **fields):
        manifest = objects.node(name, cpu, "1Ti", **fields)
        manifest["metadata"]["uid"] = name
        self.fold(NodeObserved(read_node(orjson.dumps(manifest))))

    def pod(self, name, cpu=1, *, on="", phase="", declared=True, fact=None, **fields):
        manifest = objects.pod(name, cpu, **fields)
        manifest["metadata"]["uid"] = name
        pod = replace(self._read(orjson.dumps(manifest)), created_ms=self.now_ms, **(fact or {}))
        if declared:
            self.declare(pod.application)
        self.fold(
            PodObserved(replace(pod, node=on, phase=phase or ("Running" if on else "Pending")))
        )

    def pods(self, prefix, count, cpu=1, **fields):
        for number in range(count):
            self.pod(f"{prefix}{number}", cpu, **fields)

    def declare(self, id):
        if id not in self.state.applications.declared:
            application = Application(id, "default", id, "label", created_ms=self.now_ms)
            self.fold(ApplicationDeclared(application))

    def remove(self, *names):
        self.fold(*(PodRemoved(name, "default", name) for name in names))

    def status(self, name, phase="Running", terminating=False):
        self.fold(PodStatusChanged(name, "default", name, phase, terminating=terminating))

    def run(self, seconds=0, *, bind=True):
        """Decide until at rest, waking only when the planner asks to. Returns what it logged."""
        end_ms, events = self.now_ms + int(seconds * 1000), self._settle(bind)
        while (due_ms := self.planner.next_deadline_ms()) is not None and due_ms <= end_ms:
            self.now_ms = max(self.now_ms, due_ms)
            events += self._settle(bind)
        self.now_ms = max(self.now_ms, end_ms)
        return events

    def bind(self, uid, pod):
        self.fold(PodBound(uid, "default", uid, pod.node))

    def restart(self):
        digest = self.state.digest()
        self.state = State.restore(self.state.save())
        assert self.state.digest() == digest
        self.planner = Planner(self.state)

    def _settle(self, bind):
        logged = []
        for _ in range(2000):
            events = self.planner.decide(self.now_ms)
            if not events and not self.planner.busy:
                return logged
            if events and self.reviews:
                self._review(events)
            self.fold(*events)
            logged += events
            for uid, pod in list(self.state.cluster.placed.items()) if bind else ():
                self.bind(uid, pod)
            if events and self.restarts:
                self.restart()
        raise AssertionError(f"The planner does not come to rest: {logged[-4:]}")

    def _review(self, events):
        """Stricter than `verify`: a new planner must also take the workloads in the same order."""
        state, logged = State.restore(self.state.save()), decisions_in(events)
        assert review(state, events, self.now_ms) == []
        pods = sum(len(getattr(each, "members", [each])) for each in logged)
        fresh = Planner(state).decide_placements(self.now_ms, pods)
        again = decisions_in(fresh)
        if fresh and fresh[-1].wire_name() in ("gang.reserved", "gang.stalled"):
            # A change to a hold ends the cycle. A running planner sees to those in spare time.
            logged = logged[: len(again)]
        for number, (ours, theirs) in enumerate(zip(logged, again, strict=False)):
            if substance(ours) != substance(theirs):
                assert self._goes_first(ours, theirs, logged[:number]), (ours, theirs)
                return
        assert len(again) >= len(logged)

    def _goes_first(self, ours, theirs, earlier):
        """Whether one decision's turn comes before the other's, if no other work waits.

        Age breaks a tie between queues. A new planner goes by the first class of each, whereas a
        running one has set aside those that cannot start.
        """
        state, uids = State.restore(self.state.save()), {*_pods_of(ours), *_pods_of(theirs)}
        state.apply(earlier, self.now_ms)
        core = Core(state, self.now_ms)
        queue = SchedulingQueue(core.quota)
        finish(Intake(core, queue).catch_up(core.refresh(self.now_ms), self.now_ms))
        for uid in queue.filed.keys() - uids:
            queue.remove(uid)
        first = queue.pop()
        first = queue.claimant_against(first, ()) or first
        return first.head.uid in _pods_of(ours) - _pods_of(theirs)

    def node_of(self, name):
        return self.state.cluster.pods[name].node

    def placed(self, prefix=""):
        pods = self.state.cluster.pods.items()
        return sorted(name for name, pod in pods if name.startswith(prefix) and pod.node)

    def wait(self, name):
        return self.state.cluster.pods[name].wait

    def victims(self):
        return sorted(self.state.evictions.by_victim)

    def causes(self, event):
        return [self.log[position] for position in event.causes]


def _pods_of(decision):
    if isinstance(decision, EvictionOrdered):
        return {*decision.waiting} or {victim.uid for victim in decision.victims}
    return {each.uid for each in getattr(decision, "members", [decision])}


def of_type(events, name):
    return [event for event in events if event.wire_name() == name]
