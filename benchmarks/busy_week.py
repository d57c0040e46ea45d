"""A week's log with daily eras and Kubernetes' times, for `forensics.py` to ask `usage` about.

Jobs have 1 to 8 pods and labels of their own, so that little can be shared between pods.
"""

import heapq
import random
import uuid
from collections import Counter

from msgspec.structs import replace

from wakeline.events.facts.applications import Application
from wakeline.events.facts.membership import Membership
from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod, PodSpec, PodTimes
from wakeline.events.facts.queues import Names, Queue, QueueFile
from wakeline.events.log.interface import Entry
from wakeline.events.record import encode_event, encode_record
from wakeline.events.types import cluster
from wakeline.events.types.lifecycle import EraStarted, SyncCompleted, SyncStarted, TermClaimed
from wakeline.events.types.placements import PodPlaced
from wakeline.events.types.queues import QueueFileAccepted

GPU = "nvidia.com/gpu"
START_MS, DAY_MS = 1_767_225_600_000, 86_400_000
EVENTS_PER_JOB = 29
QUEUES, NODES = 40, 1000


class Week:
    """`gpu_seconds` is its own count for each queue, once `entries` has run out."""

    def __init__(self, events):
        self.jobs = events // EVENTS_PER_JOB
        self.events = self.sequence = self.era = 0
        self.time_ms, self.counts, self.gpu_seconds = START_MS, Counter(), Counter()
        self.chance, self.running = random.Random(1), []

    def record(self, writer, events):
        self.sequence += 1
        self.events += len(events)
        count, era = self.counts[writer], f"era-{self.era}" if self.era else ""
        term, encoded = f"{writer}-{self.era}", map(encode_event, events)
        self.counts[writer] += 1
        claims = era if writer != "era" and not count else ""
        data = encode_record(writer, term, count, self.time_ms, encoded, era=claims)
        return Entry(self.sequence, writer, data)

    def entries(self):
        yield from self.start_era()
        for number in range(self.jobs):
            now_ms = START_MS + 7 * DAY_MS * number // self.jobs // 1000 * 1000
            while self.running and self.running[0][0] <= now_ms:
                yield self.end_job(*heapq.heappop(self.running))
            self.time_ms = now_ms
            if (now_ms - START_MS) // DAY_MS > self.era:
                self.era += 1
                self.counts.clear()
                yield self.record("era", [EraStarted("a day has passed")])
                yield from self.start_era()
            yield from self.start_job(f"job-{number}")
        while self.running:
            yield self.end_job(*heapq.heappop(self.running))

    def start_era(self):
        for writer in ("controller", "shim", "scheduler"):
            yield self.record(writer, [TermClaimed(writer, writer, "nobody held it")])
        root = Queue("root", leaf=False, submitters=Names(("*",)))
        file = QueueFile("1", (root, *(Queue(f"root.q{n}") for n in range(QUEUES))))
        yield self.record("controller", [QueueFileAccepted(file)])
        room = {"cpu": 96_000, "memory": 2**40, "pods": 110, GPU: 64}
        nodes = [cluster.NodeObserved(Node(f"u{n}", f"n{n}", room)) for n in range(NODES)]
        yield self.record("shim", [SyncStarted("pods", "a new term"), *nodes])
        for _, name, pods in self.running:
            yield self.record("shim", [declared(name, pods), *map(cluster.PodObserved, pods)])
        yield self.record("shim", [SyncCompleted("pods")])

    def start_job(self, name):
        draw = self.chance.randrange
        marks = Membership(f"root.q{draw(QUEUES)}", f"user-{draw(300)}")
        requests = {"cpu": 1000 * draw(1, 9), "memory": draw(1, 65) << 30, GPU: 1, "pods": 1}
        spec = PodSpec("wakeline", True, requests, membership=marks)
        labels = {"job-name": name, "controller-uid": self.uid(), "team": f"team-{draw(25)}"}
        where, made_ms = f"space-{draw(60)}", self.time_ms - 1000 * draw(3600)
        pods = [
            Pod(self.uid(), where, f"{name}-{n}", f"{where}/{name}", spec, labels, None, made_ms)
            for n in range(draw(1, 9))
        ]
        yield self.record("shim", [declared(name, pods), *map(cluster.PodObserved, pods)])
        times, seen = PodTimes(self.time_ms), f"{self.sequence}.0"
        pods = [
            replace(each, node=f"n{draw(NODES)}", phase="Running", times=times) for each in pods
        ]
        places = [(each.uid, where, each.name, each.node) for each in pods]
        yield self.record("scheduler", [PodPlaced(*each, seen) for each in places])
        bound = [cluster.PodBound(*each, self.time_ms) for each in places]
        yield self.record("shim", [*bound, *map(cluster.PodStatusChanged.of, pods)])
        run_s = draw(60, 6 * 3600)
        self.gpu_seconds[marks.queue] += run_s * len(pods)
        heapq.heappush(self.running, (self.time_ms + 1000 * run_s, name, pods))

    def end_job(self, end_ms, name, pods):
        self.time_ms, where = end_ms, pods[0].namespace
        times = replace(pods[0].times, finished_ms=end_ms)
        ends = (replace(each, phase="Succeeded", times=times) for each in pods)
        gone = [cluster.PodRemoved(each.uid, where, each.name) for each in pods]
        over = cluster.ApplicationRemoved(f"{where}/{name}", where, name)
        return self.record("shim", [*map(cluster.PodStatusChanged.of, ends), *gone, over])

    def uid(self):
        return str(uuid.UUID(int=self.chance.getrandbits(128)))


def declared(name, pods):
    where, queue = pods[0].namespace, pods[0].spec.membership.queue
    return cluster.ApplicationDeclared(Application(f"{where}/{name}", where, name, "label", queue))
