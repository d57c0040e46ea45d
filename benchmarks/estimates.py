"""How far start estimates are from the starts that follow, and what they cost on a large backlog.

    python benchmarks/estimates.py [--jobs N] [--declared KIND] [--waiting N] [--save FILE]

The traces are microsoft/elasticflow-traces (MIT), published with "ElasticFlow", ASPLOS 2023, on
the cluster and queues of microsoft_traces.py. The scheduling core plays them. Whenever `--every`
more jobs have waited a minute, one run estimates those of them that still wait. It knows of no
later arrival, and waits count from then. The peer says that a job waits as long as the median of
the last 20 that waited in its queue.
"""

import argparse
import asyncio
import csv
import gc
import json
import math
import random
import resource
import statistics
import sys
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import orjson
from msgspec.structs import replace

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from support.programs import shared_path
from support.queues import queue, queue_file
from wakeline.events.types.cluster import (
    ApplicationDeclared,
    NodeObserved,
    PodObserved,
    PodStatusChanged,
)
from wakeline.events.types.queues import QueueFileAccepted
from wakeline.projections.membership import application_of, job_of
from wakeline.projections.state import State
from wakeline.services.common.formats.queue_file.reading import read_queue_file
from wakeline.services.common.kube.reading.nodes import read_node
from wakeline.services.common.kube.reading.pods import PodReader
from wakeline.services.common.runtime.process import tune_process
from wakeline.services.common.scheduling.forward.run import ForwardRun
from wakeline.services.common.scheduling.forward.tasks import Task
from wakeline.services.common.scheduling.line.estimates import estimated_line
from wakeline.services.common.scheduling.line.order import line_of
from wakeline.services.common.scheduling.work import finish
from wakeline.services.shim.line_worker import work_out_line
from wakeline.services.simulation import objects

QUOTAS = {"cluster02": (72, 128), "cluster03": (104, 160), "cluster05": (16, 48)}
START_MS, MINUTE_MS, HOUR_MS = 1_800_000_000_000, 60_000, 3_600_000
# By how much a declared run time is too long.
DECLARED = {"exact": (1, 1), "loose": (1, 3), "none": None}
read_pod = PodReader("wakeline")


class Cluster(ForwardRun):
    """Its kubelets report each success, from which the history of run times is made."""

    def _remove(self, pod, run):
        if run and run.stopped_ms is None:
            self._fold(PodStatusChanged(pod.uid, pod.namespace, pod.name, "Succeeded"))
        super()._remove(pod, run)


def empty_cluster(nodes, limits=True):
    state, gpu = State(), objects.GPU
    queues = [
        queue(name, guaranteed={gpu: least}, max={gpu: most} if limits else {})
        for name, (least, most) in QUOTAS.items()
    ]
    state.apply([QueueFileAccepted(read_queue_file(queue_file(*queues)))], START_MS)
    for number in range(nodes):
        node = objects.node(f"node-{number:04}", "96", "1Ti", gpus=8)
        node["metadata"]["uid"] = f"uid-{number}"
        node["status"]["allocatable"] = node["status"]["capacity"]
        state.apply([NodeObserved(read_node(orjson.dumps(node)))], START_MS)
    return state


def pods_of(name, team, gpus, created_ms, declared_s):
    size, labels, marks = math.ceil(gpus / 8), {"wakeline.dev/queue": f"root.{team}"}, {}
    if size > 1:
        labels |= {"wakeline.dev/gang": name, "wakeline.dev/application": name}
        marks["wakeline.dev/gang-size"] = str(size)
    if declared_s:
        marks["wakeline.dev/run-time"] = f"{declared_s}s"
    for member in range(size):
        uid = f"{name}-{member}"
        pod = objects.pod(uid, "1", "1Gi", gpus=gpus // size, labels=labels, annotations=marks)
        resources = pod["spec"]["containers"][0]["resources"]
        resources["requests"] |= resources["limits"]
        pod["metadata"]["uid"] = uid
        pod["metadata"]["ownerReferences"] = [
            {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": name, "controller": True}
        ]
        yield replace(read_pod(orjson.dumps(pod)), created_ms=created_ms)


def read_jobs(most, too_long):
    """Each is its queue and its tasks, in the order of arrival."""
    chance, jobs = random.Random(0), []
    for team in QUOTAS:
        with shared_path("data", "microsoft-itp-2021", f"{team}.csv").open() as source:
            rows = sorted(csv.DictReader(source), key=lambda row: int(row["submission_time"]))
        for number, row in enumerate(rows[:most]):
            at_ms, takes_s = START_MS + 1000 * int(row["submission_time"]), int(row["duration"])
            declared_s = too_long and math.ceil(takes_s * chance.uniform(*too_long))
            pods = pods_of(f"{team}-{number}", team, int(row["num_gpu"]), at_ms, declared_s)
            jobs.append((team, [Task(pod, at_ms, 1000 * takes_s, grace_ms=30_000) for pod in pods]))
    return sorted(jobs, key=lambda job: job[1][0].arrives_ms)


def take_samples(most, every, too_long):
    """For each job: its task, when it was asked about, our estimate, and the peer's."""
    jobs, state, samples, waiters = read_jobs(most, too_long), empty_cluster(24), [], []
    with closing(Cluster(state, START_MS, [task for _, own in jobs for task in own])) as cluster:
        for team, (task, *_) in jobs:
            now_ms = task.arrives_ms + MINUTE_MS
            finish(cluster.play(now_ms))
            if task.runs:
                continue
            waiters.append((team, task))
            if len(waiters) % every == 0:
                asked = {job_of(t.pod).uid: (its, t) for its, t in waiters[-every:] if not t.runs}
                line = finish(estimated_line(state, now_ms, only=asked))
                for id, (its, each) in asked.items():
                    naive_ms = max(now_ms, each.arrives_ms + usual_wait_ms(waiters, its))
                    samples.append((each, now_ms, line.jobs[id].starts_ms, naive_ms))
        finish(cluster.play())
    return samples


def usual_wait_ms(waiters, team):
    started = [each for its, each in waiters if its == team and each.runs]
    last = sorted(started, key=lambda each: each.runs[0].start_ms)[-20:]
    return statistics.median([each.runs[0].start_ms - each.arrives_ms for each in last] or [0])


def measure_error(most, every, too_long):
    began = time.process_time()
    samples = take_samples(most, every, too_long)
    known = [each for each in samples if each[0].runs and each[2]]
    waits = [task.runs[0].start_ms - asked_ms for task, asked_ms, *_ in known]
    result = {"sampled": len(samples), "estimated": len(known)}
    result["moments"] = len({each[1] for each in samples})
    result["median_wait_h"] = round(statistics.median(waits) / HOUR_MS, 2)
    for column, name in ((2, "wakeline"), (3, "peer")):
        pairs = [(each[column] - each[1], wait) for each, wait in zip(known, waits, strict=True)]
        hours = [abs(guess - wait) / HOUR_MS for guess, wait in pairs]
        shares = [abs(guess - wait) / wait for guess, wait in pairs]
        near = [wait / 2 <= guess <= 2 * wait for guess, wait in pairs]
        result[name] = {
            "median_error_h": round(statistics.median(hours), 2),
            "p90_error_h": round(statistics.quantiles(hours, n=10)[-1], 2),
            "median_error_of_wait": round(statistics.median(shares), 2),
            "p90_error_of_wait": round(statistics.quantiles(shares, n=10)[-1], 2),
            "within_a_factor_of_2": round(statistics.mean(near), 2),
        }
    return result | {"cpu_s": round(time.process_time() - began)}


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def timed_ms(work):
    began = time.process_time()
    work()
    return round(1000 * (time.process_time() - began))


def busy_cluster(nodes, running, waiting):
    """Two pods fill each node's GPUs. The other pods that run have none, and never end."""
    state, chance = empty_cluster(nodes, limits=False), random.Random(0)
    kinds = [
        next(pods_of("job", team, gpus, START_MS, 3600 * hours))
        for team in QUOTAS
        for gpus in (4, 1, 2, 8)
        for hours in (1, 2, 4)
    ]
    halves = [pod for pod in kinds if pod.spec.requests[objects.GPU] == 4]
    asked = {"cpu": 100, "pods": 1}
    small = replace(kinds[0], spec=replace(kinds[0].spec, requests=asked, run_time_s=0))
    for number in range(running + waiting):
        name, node = f"job-{number}", f"node-{number % nodes:04}" if number < running else ""
        like = chance.choice(halves if number < 2 * nodes else [small] if node else kinds)
        pod = replace(like, uid=name, name=name, owner=None, application=name, node=node)
        pod = replace(pod, started_ms=START_MS - chance.randrange(HOUR_MS) if node else 0)
        state.apply([ApplicationDeclared(application_of(pod)), PodObserved(pod)], START_MS)
    return state


async def measure_cost(nodes, running, waiting):
    """As the shim does it. A stall is the CPU time that passes between two turns of its loop."""
    state, stalls_ms = busy_cluster(nodes, running, waiting), []
    gc.collect()

    async def watch():
        while True:
            began = time.process_time()
            await asyncio.sleep(0.001)
            stalls_ms.append(1000 * (time.process_time() - began))

    watcher, before_mb = asyncio.create_task(watch()), peak_mb()
    clock, began = SimpleNamespace(now_ms=lambda: START_MS), time.process_time()
    line, _ = await work_out_line(state, clock, 5000, lambda: asyncio.sleep(0))
    cpu_s = time.process_time() - began
    watcher.cancel()
    estimated = sum(job.starts_ms is not None for job in line.jobs.values())
    first = next(iter(line.jobs))
    del line
    return {
        "nodes": nodes,
        "running_pods": running,
        "waiting_pods": waiting,
        "more_memory_mb": peak_mb() - before_mb,
        "jobs_estimated": estimated,
        "cpu_s": round(cpu_s, 2),
        "longest_stalls_ms": [round(each) for each in sorted(stalls_ms)[-5:]],
        "collection_ms": timed_ms(gc.collect),
        "first_job_alone_ms": timed_ms(
            lambda: finish(estimated_line(state, START_MS, 2000, [first]))
        ),
        "whole_line_ms": timed_ms(lambda: finish(line_of(state, START_MS))),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--jobs", type=int, default=500, help="the first N of each trace")
    parser.add_argument("--every", type=int, default=8)
    parser.add_argument("--declared", nargs="*", choices=DECLARED, default=list(DECLARED))
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--running", type=int, default=100_000)
    parser.add_argument("--waiting", type=int, default=10_000)
    parser.add_argument("--save", type=Path)
    options, results = parser.parse_args(), {}
    tune_process()
    for name in options.declared:
        results[name] = measure_error(options.jobs, options.every, DECLARED[name])
        print(f"Declared run times: {name}. {results[name]}", flush=True)
    if options.waiting:
        results["cost"] = asyncio.run(measure_cost(options.nodes, options.running, options.waiting))
        print(f"Cost: {results['cost']}")
    if options.save:
        options.save.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
