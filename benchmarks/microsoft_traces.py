"""Three production job traces as three queues, on a cluster too small for them, to the end.

    python benchmarks/microsoft_traces.py [--jobs N] [--no-preemption] [--save FILE]

The traces are microsoft/elasticflow-traces (MIT), published with "ElasticFlow", ASPLOS 2023. They
give each job's arrival, duration and GPUs. The rest is our own modelling: each file is a queue, a
job above 8 GPUs is a gang of 8-GPU pods, and an evicted job is submitted again for its remaining
time. The production readers, folds and planner run on virtual time, and binds take no time.
"""

import argparse
import csv
import heapq
import json
import math
import statistics
import sys
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import orjson

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from support.programs import shared_path
from support.queues import queue, queue_file
from wakeline.events.log.interface import Entry
from wakeline.events.record import encode_event, encode_record
from wakeline.events.types.cluster import NodeObserved, PodBound
from wakeline.events.types.evictions import EvictionOrdered
from wakeline.events.types.lifecycle import TermClaimed
from wakeline.events.types.queues import QueueFileAccepted
from wakeline.projections.fold import Fold
from wakeline.services.common.formats.queue_file.reading import read_queue_file
from wakeline.services.common.kube.mirrors import PodMirror
from wakeline.services.common.kube.reading.nodes import read_node
from wakeline.services.common.kube.reading.pods import PodReader
from wakeline.services.common.scheduling.planner import Planner
from wakeline.services.simulation import objects

NODES, GPUS_PER_NODE = 24, 8
# Each queue's guaranteed and maximum GPUs.
QUOTAS = {"cluster02": (72, 128), "cluster03": (104, 160), "cluster05": (16, 48)}
HOUR_MS = 3_600_000
START_MS = 1_800_000_000_000
_MOST_ROUNDS_AT_ONE_TIME = 100_000


@dataclass(eq=False)
class Job:
    """Times are in milliseconds from the start. Each run is (start, end, the nodes of its pods)."""

    name: str
    queue: str
    arrival: int
    duration: int
    gpus: int
    runs: list[tuple[int, int, list[str]]] = field(default_factory=list)

    @property
    def pods(self):
        return math.ceil(self.gpus / GPUS_PER_NODE)

    @property
    def worked(self):
        return sum(end - start for start, end, _ in self.runs)


def read_jobs(most=None):
    """The first `most` jobs of each trace."""
    jobs = []
    for name in QUOTAS:
        with shared_path("data", "microsoft-itp-2021", f"{name}.csv").open() as source:
            rows = sorted(csv.DictReader(source), key=lambda row: int(row["submission_time"]))
        for number, row in enumerate(rows[:most]):
            times = (1000 * int(row[key]) for key in ("submission_time", "duration"))
            jobs.append(Job(f"{name}-{number}", name, *times, int(row["num_gpu"])))
    return sorted(jobs, key=lambda job: job.arrival)


def queues_yaml(quotas, preemption):
    queues = [
        queue(name, guaranteed={objects.GPU: least}, max={objects.GPU: most})
        for name, (least, most) in quotas.items()
    ]
    policy = {"type": "binpacking", "resourceweights": {objects.GPU: 1}}
    return queue_file(*queues, nodesortpolicy=policy, preemption={"enabled": preemption})


class Replay:
    """It plays the shim, the kubelets and the job controller, and fills in each job's `runs`."""

    def __init__(self, jobs, nodes, queues):
        self.now = 0
        self.events = 0
        self._fold = Fold("traces")
        self._state = self._fold.state
        self._mirror, self._read = PodMirror(self._state), PodReader("wakeline")
        self._job_of, self._uids_of = {}, {}
        # Entries are (time, order, job, the number of the run that ends, or 0 for its arrival).
        self._agenda = [(job.arrival, order, job, 0) for order, job in enumerate(jobs)]
        self._order = {job: order for order, job in enumerate(jobs)}
        self._say("controller", [QueueFileAccepted(read_queue_file(queues))])
        for number in range(nodes):
            node = objects.node(f"node-{number:02}", "96", "1Ti", gpus=GPUS_PER_NODE)
            node["metadata"]["uid"] = f"uid-{number}"
            node["status"]["allocatable"] = node["status"]["capacity"]
            self._say("shim", [NodeObserved(read_node(orjson.dumps(node)))])

    def run(self):
        with closing(Planner(self._state)) as planner:
            while self._agenda:
                deadline = planner.next_deadline_ms()
                wake = math.inf if deadline is None else max(deadline - START_MS, self.now + 1)
                self.now = min(self._agenda[0][0], wake)
                while self._agenda and self._agenda[0][0] <= self.now:
                    _, _, job, run = heapq.heappop(self._agenda)
                    if not run:
                        self._submit(job)
                    elif run == len(job.runs) and job.worked == job.duration:
                        self._remove(job)
                        self._say("shim", list(self._mirror.leftovers(thorough=False)))
                self._decide(planner)

    def _decide(self, planner):
        for _ in range(_MOST_ROUNDS_AT_ONE_TIME):
            events = planner.decide(START_MS + self.now)
            if not events and not planner.busy:
                return
            self._say("scheduler", events)
            self._start_placed()
            orders = [event for event in events if isinstance(event, EvictionOrdered)]
            for victim in (victim for order in orders for victim in order.victims):
                if job := self._job_of.get(victim.uid):
                    job.runs[-1] = (job.runs[-1][0], self.now, job.runs[-1][2])
                    self._remove(job)
                    self._submit(job)
        raise AssertionError(f"the planner never comes to rest: {events}")

    def _submit(self, job):
        labels, marks = {"wakeline.dev/queue": f"root.{job.queue}"}, {}
        if job.pods > 1:
            labels |= {"wakeline.dev/gang": job.name, "wakeline.dev/application": job.name}
            marks = {"wakeline.dev/gang-size": str(job.pods)}
        created = datetime.fromtimestamp((START_MS + self.now) // 1000, UTC).isoformat()
        events, self._uids_of[job] = [], []
        for member in range(job.pods):
            uid, gpus = f"{job.name}-{len(job.runs)}-{member}", job.gpus // job.pods
            pod = objects.pod(uid, "1", "1Gi", gpus=gpus, labels=labels, annotations=marks)
            resources = pod["spec"]["containers"][0]["resources"]
            resources["requests"] |= resources["limits"]
            pod["metadata"] |= {"uid": uid, "creationTimestamp": created.replace("+00:00", "Z")}
            events += self._mirror.events(None, self._read(orjson.dumps(pod)))
            self._job_of[uid] = job
            self._uids_of[job].append(uid)
        self._say("shim", events)

    def _start_placed(self):
        nodes_of, binds = {}, []
        for uid, pod in self._state.cluster.placed.items():
            nodes_of.setdefault(self._job_of[uid], []).append(pod.node)
            binds.append(PodBound(uid, "default", uid, pod.node))
        self._say("shim", binds)
        for job, nodes in nodes_of.items():
            end = self.now + job.duration - job.worked
            job.runs.append((self.now, end, nodes))
            heapq.heappush(self._agenda, (end, self._order[job], job, len(job.runs)))

    def _remove(self, job):
        events = []
        for uid in self._uids_of.pop(job):
            del self._job_of[uid]
            events += self._mirror.events(self._mirror.current(uid), None)
        self._say("shim", events)

    def _say(self, writer, events):
        terms = self._state.writers.terms.current
        if writer not in terms:
            self._append(writer, 0, [TermClaimed(writer, "home")])
        if events:
            self._append(writer, terms[writer].count + 1, events)

    def _append(self, writer, count, events):
        encoded = [encode_event(event) for event in events]
        data = encode_record(writer, writer, count, START_MS + self.now, encoded)
        assert self._fold.apply(Entry(self._fold.sequence + 1, writer, data)) is None
        self.events += len(events)


def run_greedily(jobs, nodes, quotas):
    """The peer: one pool with no node boundaries, where any job that fits starts, oldest first."""
    agenda = [(job.arrival, order, job) for order, job in enumerate(jobs)]
    waiting, used = [], Counter()
    while agenda:
        now, order, job = heapq.heappop(agenda)
        if job.runs:
            used[job.queue] -= job.gpus
        else:
            waiting.append((order, job))
        free = nodes * GPUS_PER_NODE - used.total()
        for order, job in waiting:
            if job.gpus <= free and used[job.queue] + job.gpus <= quotas[job.queue][1]:
                used[job.queue] += job.gpus
                free -= job.gpus
                job.runs.append((now, now + job.duration, []))
                heapq.heappush(agenda, (now + job.duration, order, job))
        waiting = [each for each in waiting if not each[1].runs]


def faults(jobs, quotas):
    """What went wrong, judged from the jobs' runs alone, with none of Wakeline's code."""
    found = [f"{job.name} never finished" for job in jobs if job.worked != job.duration]
    changes = []
    for job in jobs:
        for start, end, nodes in job.runs:
            if len(nodes) != job.pods:
                found.append(f"{job.name} started with {len(nodes)} of its {job.pods} pods")
            changes += [(start, 1, job, nodes), (end, -1, job, nodes)] * (end > start)
    used = Counter()
    for moment, sign, job, nodes in sorted(changes, key=lambda change: change[:2]):
        for node in nodes:
            for holder, most in ((node, GPUS_PER_NODE), (job.queue, quotas[job.queue][1])):
                used[holder] += sign * job.gpus // job.pods
                if sign > 0 and used[holder] > most:
                    found.append(f"{holder} held {used[holder]} GPUs at {moment // 1000} s")
    # Once no more is let past it, a job waits only for what runs already.
    patience = max(job.duration for job in jobs) + HOUR_MS
    for job, passed_for in passed_over(jobs):
        if passed_for > patience:
            found.append(f"{job.name} starved: it was passed over for {passed_for // 1000} s")
    return found


def passed_over(jobs):
    """For each job that was its queue's oldest to wait, how long younger ones went on starting."""
    for name in QUOTAS:
        started = [job for job in jobs if job.queue == name and job.runs]
        starts = [job.runs[0][0] for job in started]
        older_started = 0
        for index, job in enumerate(started):
            first_in_line = max(job.arrival, older_started)
            if starts[index] > first_in_line:
                younger = [at for at in starts[index + 1 :] if first_in_line < at < starts[index]]
                yield job, max(younger, default=first_in_line) - first_in_line
            older_started = max(older_started, starts[index])


def figures(jobs, nodes):
    gpus, last_arrival = nodes * GPUS_PER_NODE, jobs[-1].arrival
    runs = [(start, end, job.gpus) for job in jobs for start, end, _ in job.runs]
    last_end = max(end for _, end, _ in runs)

    def utilisation(until):
        busy = sum(size * (min(end, until) - min(start, until)) for start, end, size in runs)
        return round(busy / (gpus * until), 3)

    def waits(some):
        hours = sorted((job.runs[0][0] - job.arrival) / HOUR_MS for job in some if job.runs)
        return {
            "jobs": len(some),
            "evictions": sum(len(job.runs[1:]) for job in some),
            "median_wait_h": round(statistics.median(hours), 1),
            "p95_wait_h": round(hours[len(hours) * 95 // 100], 1),
            "longest_wait_h": round(hours[-1], 1),
        }

    groups = {name: [job for job in jobs if job.queue == name] for name in QUOTAS}
    groups["gangs"] = [job for job in jobs if job.pods > 1]
    return {
        "gpus": gpus,
        "offered_load": round(sum(j.gpus * j.duration for j in jobs) / (gpus * last_arrival), 3),
        "utilisation_while_jobs_arrive": utilisation(last_arrival),
        "utilisation_to_the_end": utilisation(last_end),
        "days": round(last_end / HOUR_MS / 24, 1),
        "longest_passed_over_h": round(
            max((t for _, t in passed_over(jobs)), default=0) / HOUR_MS, 1
        ),
        "waits": {name: waits(some) for name, some in groups.items() if some},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--jobs", type=int, help="only the first so many of each trace")
    parser.add_argument("--no-preemption", action="store_true")
    parser.add_argument("--save", type=Path, help="also save the results here")
    options = parser.parse_args()
    jobs, began_s = read_jobs(options.jobs), time.process_time()
    replay = Replay(jobs, NODES, queues_yaml(QUOTAS, not options.no_preemption))
    replay.run()
    cost = {"events": replay.events, "cpu_s": round(time.process_time() - began_s, 1)}
    found = faults(jobs, QUOTAS)
    run_greedily(peer := read_jobs(options.jobs), NODES, QUOTAS)
    ours = figures(jobs, NODES) | cost | {"faults": found[:20]}
    text = json.dumps({"Wakeline": ours, "greedy pool": figures(peer, NODES)}, indent=1)
    print(text)
    if options.save:
        options.save.write_text(text + "\n")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
