"""Time and memory for ten times the pods, nodes or history. Each size is its own peer.

One process folds a cluster, places its waiting pods, and starts again from a snapshot. There is no
API server, whose own cost would hide Wakeline's.
"""

import argparse
import gc
import time
import uuid
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import psutil
from harness import save

from support.transcript import Transcript, application_declared, node_seen
from wakeline.events.facts.pods import Pod, PodSpec
from wakeline.events.log.interface import Entry
from wakeline.events.types.cluster import PodObserved, PodRemoved
from wakeline.projections.snapshots import open_snapshot, take_snapshot
from wakeline.services.scheduler.planner import Planner

# Nodes, pods, and pods that came and went before.
BASE = (500, 15_000, 15_000)
SIZES = {
    "base": BASE,
    "10x pods": (500, 150_000, 15_000),
    "10x nodes": (5000, 15_000, 15_000),
    "10x pods and nodes": (5000, 150_000, 15_000),
    "10x history": (500, 15_000, 150_000),
}


class Unstored(Transcript):
    """It keeps no records, so that memory is the state's alone."""

    def raw(self, writer, data):
        self.fold.apply(Entry(self.fold.sequence + 1, writer, data))


def pods(start, count):
    for first in range(start, start + count, 1000):
        yield [
            Pod(
                str(uuid.UUID(int=n)),
                "default",
                f"p{n}",
                "app",
                PodSpec("wakeline", True, {"cpu": 1 + n // 50 % 10, "pods": 1}),
            )
            for n in range(first, first + 1000)
        ]


def measure(node_count, pod_count, history):
    gc.set_threshold(50_000, 20, 100)
    empty_bytes, began, log = psutil.Process().memory_info().rss, time.process_time(), Unstored()
    log.say("controller", application_declared())
    nodes = [node_seen(f"n{number}") for number in range(node_count)]
    for each in nodes:
        each.node.allocatable["pods"] = 400
    log.say("shim", *nodes)
    for batch in pods(10**9, history):
        log.say("shim", *map(PodObserved, batch))
        log.say("shim", *(PodRemoved(pod.uid, pod.namespace, pod.name) for pod in batch))
    for batch in pods(0, pod_count):
        log.say("shim", *map(PodObserved, batch))
    planner = Planner(log.state)
    while log.state.cluster.pending:
        events = planner.decide(0)
        assert events or planner.busy, "some pods were not placed"
        log.say("scheduler", *events)
    work_s = time.process_time() - began
    mib = (psutil.Process().memory_info().rss - empty_bytes) / 2**20
    sections, restarts_s = take_snapshot(log.fold), []
    for _ in range(3):
        began = time.process_time()
        assert len(open_snapshot(sections).state.cluster.placed) == pod_count
        restarts_s.append(time.process_time() - began)
    return {"work_s": work_s, "mib": mib, "restore_s": min(restarts_s)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save", help="Write the results to this JSON file.")
    asked, results = parser.parse_args(), {}
    for name, size in SIZES.items():
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            found = results[name] = fresh.submit(measure, *size).result()
        parts = (f"{key} {n:.2f} ({n / results['base'][key]:.1f}x)" for key, n in found.items())
        print(f"{name} {size}: {', '.join(parts)}", flush=True)
    save(asked.save, results)


if __name__ == "__main__":
    main()
