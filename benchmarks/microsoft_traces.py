"""Three production job traces as three queues, on a cluster too small for them, to the end.

    python benchmarks/microsoft_traces.py [--nodes N...] [--jobs N] [--seed N] [--undeclared]
                                          [--no-preemption] [--save FILE]

The traces are microsoft/elasticflow-traces (MIT), published with "ElasticFlow", ASPLOS 2023. They
give each job's arrival, duration and GPUs. The rest is our own modelling: each file is a queue,
whose quotas grow with the cluster, and a job above 8 GPUs is a gang of 8-GPU pods. Each job
declares one to three times its duration. Wakeline runs them as `wakeline backtest` does, so an
evicted job runs again for its remaining time. The peer is EASY backfill. A wait is all the time
that a job does not run.
"""

import argparse
import csv
import heapq
import json
import math
import random
import statistics
import sys
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import orjson

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from support.programs import shared_path
from support.queues import queue, queue_file
from wakeline.events.types.cluster import NodeObserved
from wakeline.events.types.queues import QueueFileAccepted
from wakeline.services.common.formats.jobs_file import JobRow
from wakeline.services.common.formats.queue_file.reading import read_queue_file
from wakeline.services.common.kube.reading.nodes import read_node
from wakeline.services.common.runtime.process import tune_process
from wakeline.services.simulation import objects
from wakeline.services.simulation.backtest.outcome import backtest
from wakeline.services.simulation.backtest.period import Period

NODES, GPUS_PER_NODE = 24, 8
# Each queue's guaranteed and maximum GPUs, on that many nodes.
QUOTAS = {"cluster02": (72, 128), "cluster03": (104, 160), "cluster05": (16, 48)}
HOUR_MS = 3_600_000


@dataclass(eq=False)
class Job:
    """Times are in milliseconds from the start. Each run is (start, end, the nodes of its pods)."""

    name: str
    queue: str
    arrival: int
    duration: int
    gpus: int
    runs: list[tuple[int, int, list[str]]] = field(default_factory=list)
    # The run time that the scheduler is told, or 0.
    declared: int = 0

    @property
    def pods(self):
        return math.ceil(self.gpus / GPUS_PER_NODE)

    @property
    def worked(self):
        return sum(end - start for start, end, _ in self.runs)

    @property
    def gpus_per_pod(self):
        return self.gpus // self.pods

    @property
    def waited(self):
        return self.runs[-1][1] - self.arrival - self.worked

    @property
    def declared_end(self):
        return self.runs[-1][0] + (self.declared or math.inf)

    def as_row(self):
        asked = {"pods": self.pods, "gpus": self.gpus_per_pod, "run_time_s": self.declared // 1000}
        return JobRow(self.name, f"root.{self.queue}", self.arrival, self.duration, **asked)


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


def declare_run_times(jobs, seed):
    chance = random.Random(seed)
    for job in jobs:
        job.declared = 1000 * math.ceil(job.duration / 1000 * chance.uniform(1, 3))


def quotas_for(nodes):
    return {name: tuple(n * nodes // NODES for n in each) for name, each in QUOTAS.items()}


def queues_yaml(quotas, preemption):
    queues = [
        queue(name, guaranteed={objects.GPU: least}, max={objects.GPU: most})
        for name, (least, most) in quotas.items()
    ]
    return queue_file(*queues, preemption={"enabled": preemption})


def run_wakeline(jobs, nodes, queues):
    """Fill in each job's `runs`, as `wakeline backtest --jobs` does."""
    period, facts = Period(), [QueueFileAccepted(read_queue_file(queues))]
    for number in range(nodes):
        node = objects.node(f"node-{number:02}", "96", "1Ti", gpus=GPUS_PER_NODE)
        node["metadata"]["uid"] = f"uid-{number}"
        node["status"]["allocatable"] = node["status"]["capacity"]
        facts.append(NodeObserved(read_node(orjson.dumps(node))))
    period.add_facts(facts)
    period.add_jobs([job.as_row() for job in jobs])
    for job, view in zip(jobs, backtest(period).jobs(), strict=True):
        job.runs = [(round(1000 * r.start), round(1000 * r.end), r.nodes) for r in view.runs]


class Easy:
    """The peer: arrival order, best fit, and one reservation, for the first job that lacks nodes.

    A job that its queue's maximum keeps out is passed over. There are no guarantees or evictions.
    """

    def __init__(self, nodes, quotas):
        self._free = [GPUS_PER_NODE] * nodes
        self._left = {name: most for name, (_, most) in quotas.items()}
        self._running = []

    def run(self, jobs):
        """Fill in each job's `runs`."""
        agenda, waiting = [(job.arrival, order, job) for order, job in enumerate(jobs)], {}
        while agenda:
            now = agenda[0][0]
            while agenda and agenda[0][0] == now:
                _, order, job = heapq.heappop(agenda)
                if job.runs:
                    self._running.remove(job)
                    self._count(job, -1)
                else:
                    waiting[job] = order
            for job in list(self._start_some(waiting, now)):
                heapq.heappush(agenda, (now + job.duration, waiting.pop(job), job))

    def _start_some(self, waiting, now):
        due, spare, free_in_all = None, self._free, sum(self._free)
        for job in waiting:
            if not free_in_all:
                return
            if job.gpus > self._left[job.queue] or (due and job.gpus > free_in_all):
                continue
            in_time = due is None or now + (job.declared or math.inf) <= due < math.inf
            if nodes := self._best_fit(job, self._free if in_time else map(min, self._free, spare)):
                job.runs.append((now, now + job.duration, nodes))
                self._running.append(job)
                self._count(job, 1)
                free_in_all -= job.gpus
                for node in () if in_time else nodes:
                    spare[node] -= job.gpus_per_pod
                yield job
            elif due is None:
                due, spare = self._reserve(job)

    def _reserve(self, job):
        """When it is sure to have nodes, and what will be free beside it on each node then."""
        free = self._free.copy()
        for other in sorted(self._running, key=lambda each: each.declared_end):
            for node in other.runs[0][2]:
                free[node] += other.gpus_per_pod
            if nodes := self._best_fit(job, free):
                for node in nodes:
                    free[node] -= job.gpus_per_pod
                return other.declared_end, free
        raise ValueError(f"{job.name} is larger than the cluster")

    def _best_fit(self, job, free):
        fitting = sorted((n, node) for node, n in enumerate(free) if n >= job.gpus_per_pod)
        return [node for _, node in fitting[: job.pods]] if len(fitting) >= job.pods else []

    def _count(self, job, sign):
        self._left[job.queue] -= sign * job.gpus
        for node in job.runs[0][2]:
            self._free[node] -= sign * job.gpus_per_pod


def faults(jobs, quotas):
    """What went wrong, judged from the jobs' runs alone, with none of Wakeline's code."""
    found = [f"{job.name} never finished" for job in jobs if job.worked != job.duration]
    changes = []
    for job in jobs:
        for start, end, nodes in job.runs:
            if len(nodes) != job.pods:
                found.append(f"{job.name} started with {len(nodes)} of its {job.pods} pods")
            changes += [(start, 1, job, nodes), (end, -1, job, nodes)] * (end > start)
        for start, end, _ in job.runs[:-1]:
            if end - start < 1000:
                found.append(f"{job.name} was evicted as it started, at {start // 1000} s")
    used = Counter()
    for moment, sign, job, nodes in sorted(changes, key=lambda change: change[:2]):
        for node in nodes:
            for holder, most in ((node, GPUS_PER_NODE), (job.queue, quotas[job.queue][1])):
                used[holder] += sign * job.gpus_per_pod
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
        hours = sorted(job.waited / HOUR_MS for job in some if job.runs)
        return {
            "jobs": len(some),
            "evictions": sum(len(job.runs[1:]) for job in some),
            "mean_wait_h": round(statistics.mean(hours), 1),
            "median_wait_h": round(statistics.median(hours), 1),
            "p95_wait_h": round(hours[len(hours) * 95 // 100], 1),
            "longest_wait_h": round(hours[-1], 1),
        }

    groups = {"all": jobs} | {name: [job for job in jobs if job.queue == name] for name in QUOTAS}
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


def compare(nodes, options):
    quotas, jobs, peers = quotas_for(nodes), read_jobs(options.jobs), read_jobs(options.jobs)
    if not options.undeclared:
        declare_run_times(jobs, options.seed)
        declare_run_times(peers, options.seed)
    Easy(nodes, quotas).run(peers)
    began_s = time.process_time()
    run_wakeline(jobs, nodes, queues_yaml(quotas, not options.no_preemption))
    cost = {"cpu_s": round(time.process_time() - began_s, 1)}
    ours = figures(jobs, nodes) | cost | {"faults": faults(jobs, quotas)[:20]}
    return {"Wakeline": ours, "EASY": figures(peers, nodes)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--nodes", type=int, nargs="+", default=[NODES], help="sizes of cluster")
    parser.add_argument("--jobs", type=int, help="only the first so many of each trace")
    parser.add_argument("--seed", type=int, default=1, help="for the declared run times")
    parser.add_argument("--undeclared", action="store_true", help="no job declares a run time")
    parser.add_argument("--no-preemption", action="store_true")
    parser.add_argument("--save", type=Path, help="also save the results here")
    options = parser.parse_args()
    tune_process()
    results = {f"{nodes} nodes": compare(nodes, options) for nodes in options.nodes}
    text = json.dumps(results, indent=1)
    print(text)
    if options.save:
        options.save.write_text(text + "\n")
    return any(each["Wakeline"]["faults"] for each in results.values())


if __name__ == "__main__":
    sys.exit(main())
