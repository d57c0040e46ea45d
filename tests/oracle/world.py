"""The real planner and fold, with kubelets and owners played on a hand-turned clock.

Each change is made twice: in the oracle's cluster, and as the event that the shim would log.
"""

import heapq
import itertools
from dataclasses import replace

from oracle import manifests
from oracle.model import STUCK_AFTER_S, Cluster, Kept
from oracle.telling import describe
from wakeline.events.facts.applications import Application
from wakeline.events.types import cluster as seen
from wakeline.events.types.evictions import BudgetObserved
from wakeline.events.types.queues import QueueFileAccepted
from wakeline.events.types.storage import StorageClassObserved, VolumeClaimObserved
from wakeline.events.types.workers import WorkerSetObserved
from wakeline.projections.state import State
from wakeline.services.common.scheduling.planner import Planner

START_MS = 1_000_000
_PATIENCE_WITH_VICTIMS_S = 60
_VACANCY_KEPT_S = 60
_JOB_BACKOFF_S = 20


class World:
    def __init__(self):
        self.cluster, self.state = Cluster(now=START_MS / 1000), State()
        self.planner = Planner(self.state)
        self.now_ms = START_MS
        self.story = []
        # Nothing counts as at rest before then, since a wait that is allowed may still run.
        self.stirred_ms = START_MS
        self._timers, self._serial = [], itertools.count()
        self._events, self._healthy, self._declared = [], {}, set()

    def tell(self, *words):
        self.story.append((self.now_ms, *words))

    def stir(self, for_s=0):
        self.stirred_ms = max(self.stirred_ms, self.now_ms + 1000 * for_s)

    def later(self, seconds, action):
        heapq.heappush(self._timers, (self.now_ms + 1000 * seconds, next(self._serial), action))
        self.stir(seconds)

    def next_ms(self):
        """When the world or the planner next has something to do, if ever."""
        times = [self.planner.next_deadline_ms(), *(each[0] for each in self._timers[:1])]
        return min((each for each in times if each is not None), default=float("inf"))

    def turn_clock(self, to_ms):
        self.now_ms = max(self.now_ms, to_ms)
        self.cluster.now = self.now_ms / 1000
        while self._timers and self._timers[0][0] <= self.now_ms:
            heapq.heappop(self._timers)[2]()

    def fold(self):
        """Log what has changed."""
        for number, budget in enumerate(self.cluster.budgets):
            if self._healthy.get(number) != (healthy := self.cluster.healthy(budget)):
                self._healthy[number] = healthy
                fact = manifests.budget_fact(f"budget{number}", budget, healthy)
                self._events.append(BudgetObserved(fact))
        if self._events:
            events, self._events = self._events, []
            self.state.apply(events, self.now_ms)

    def set_queues(self, queues):
        self.cluster.queues = queues
        self._events.append(QueueFileAccepted(manifests.queue_file_fact(queues)))

    def set_node(self, node):
        self.cluster.nodes[node.name] = node
        self._events.append(seen.NodeObserved(manifests.node_fact(node)))

    def set_minimum(self, gang, minimum):
        gang.minimum = minimum
        self._events.append(WorkerSetObserved(manifests.worker_set_fact(gang)))

    def add_claim(self, gang):
        storage_class, claim = manifests.claim_facts(gang)
        self._events += [StorageClassObserved(storage_class), VolumeClaimObserved(claim)]

    def create(self, model, node=""):
        """A new pod like this one. No two are of one age."""
        self.now_ms += 1
        self.cluster.now, stem = self.now_ms / 1000, model.name.partition("~")[0]
        serial = next(self._serial)
        name = f"{stem[:-5]}{serial:05}" if model.replica else f"{stem}~{serial}"
        pod = replace(model, name=name, created=self.cluster.now, node="", grace_ends=None)
        pod.reclaimed = -1
        pod.first_created = model.first_created or pod.created
        self.cluster.pods[name], fact = pod, manifests.pod_fact(pod)
        if (id := fact.application) not in self._declared:
            self._declared.add(id)
            application = Application(id, "default", id, "label", created_ms=self.now_ms)
            self._events.append(seen.ApplicationDeclared(application))
        self._events.append(seen.PodObserved(fact))
        self.tell(describe, pod, node)
        self.stir()
        if node:
            self.start(pod, node)
        return pod

    def start(self, pod, node):
        pod.node = node
        self._events.append(seen.PodBound(pod.name, "default", pod.name, node))
        self._status(pod, "Running", ready=pod.ready)
        self.stir()

    def delete(self, pods, *, stuck=False, exit_phase=""):
        """They terminate, and their owners make new ones at once. A replica is remade whole."""
        hit = {pod.replica for pod in pods} - {""}
        pods = [*pods, *(pod for pod in self.cluster.pods.values() if pod.replica in hit)]
        pods = [pod for pod in dict.fromkeys(pods) if pod.runs]
        for pod in pods:
            ends_ms = self.now_ms + 1000 * pod.grace_s
            pod.grace_ends = ends_ms / 1000
            self._status(pod, "Running", terminating=True, grace_ends_ms=ends_ms)
            if stuck or pod.sticks:
                self.tell(f"{pod.name} is stuck terminating")
                self.stir(pod.grace_s + max(_PATIENCE_WITH_VICTIMS_S, STUCK_AFTER_S))
            else:
                self.later(pod.grace_s, lambda pod=pod: self.remove(pod, exit_phase))
        # Hosts of like replicas come mixed, as they may from a controller that works in parallel.
        for pod in sorted(pods, key=lambda pod: pod.name.split("-")[3:4]):
            if pod.remade:
                self.create(pod)

    def remove(self, pod, exit_phase=""):
        if self.cluster.pods.pop(pod.name, None):
            if exit_phase:
                self._status(pod, exit_phase, terminating=True)
            self.tell(f"{pod.name} has gone")
            self._events.append(seen.PodRemoved(pod.name, "default", pod.name))
            owned = [each for each in self.cluster.pods.values() if each.driver == pod.name]
            self.delete(owned)
            self.stir()

    def succeed(self, pod, *, collected):
        del self.cluster.pods[pod.name]
        self.tell(f"{pod.name} succeeds{', and is collected' if collected else ''}")
        self._status(pod, "Succeeded")
        if collected:
            self._events.append(seen.PodRemoved(pod.name, "default", pod.name))
        pod.gang.finished += 1
        self.stir()

    def fail(self, pod):
        """Its Job makes another after a backoff, and its room is kept meanwhile if it is needed."""
        cluster, gang = self.cluster, pod.gang
        del cluster.pods[pod.name]
        self.tell(f"{pod.name} fails")
        self._status(pod, "Failed")
        kind = "vacancy" if cluster.short_by(gang) > 0 else "filled"
        cluster.kept[kind, gang.name] = Kept(kind, gang.name, [pod], [])
        self.later(_JOB_BACKOFF_S, lambda: self.create(pod))
        for each in ("vacancy", "filled"):
            self.later(_VACANCY_KEPT_S, lambda each=each: cluster.kept.pop((each, gang.name), None))

    def lose_node(self, node, how):
        self.tell(f"{node.name} {how}")
        residents = [pod for pod in self.cluster.residents() if pod.node == node.name]
        node.takes_pods = False
        self.set_node(node)
        self.stir()
        if how != "is cordoned":
            self.delete(residents, stuck=how == "dies")
        if how == "is removed":
            for pod in residents:
                self.remove(pod)
            del self.cluster.nodes[node.name]
            self._events.append(seen.NodeRemoved(node.name, node.name))

    def _status(self, pod, phase, **fields):
        self._events.append(seen.PodStatusChanged(pod.name, "default", pod.name, phase, **fields))
