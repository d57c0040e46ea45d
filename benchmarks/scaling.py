"""Time and memory for ten times the pods, nodes or history. Each size is its own peer.

One process folds a cluster, places its waiting pods, and starts again from a snapshot. There is no
API server, whose own cost would hide Wakeline's.
"""

import argparse
import gc
import time
import uuid
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, suppress
from multiprocessing import get_context

import psutil
from harness import ratios, save, spread

from support.transcript import Transcript, application_declared, node_seen
from wakeline.events.facts.pods import Pod, PodSpec
from wakeline.events.log.interface import Entry
from wakeline.events.types.cluster import PodObserved, PodRemoved
from wakeline.projections.snapshots import open_snapshot, take_snapshot, take_snapshot_in_steps
from wakeline.services.common.runtime.process import tune_process
from wakeline.services.common.scheduling.planner import Planner

# Nodes, pods, and pods that came and went before.
BASE = (500, 15_000, 15_000)
SIZES = {
    "base": BASE,
    "10x pods": (500, 150_000, 15_000),
    "10x nodes": (5000, 15_000, 15_000),
    "10x history": (500, 15_000, 150_000),
    "10x all": (5000, 150_000, 150_000),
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
    tune_process()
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
    sections = take_snapshot(log.fold)
    return {"work_s": work_s, "mib": mib, "pause_ms": longest_pause_ms(log.fold)}, sections


def longest_pause_ms(fold):
    """How long a service does nothing else, at the most, while it takes a snapshot."""
    pauses_s = []
    with closing(take_snapshot_in_steps(fold)) as steps, suppress(StopIteration):
        while True:
            began = time.process_time()
            try:
                steps.send(None)
            finally:
                pauses_s.append(time.process_time() - began)
    return 1000 * max(pauses_s)


def restore_s(sections, pod_count):
    gc.disable()  # As a service does.
    began = time.process_time()
    fold = open_snapshot(sections)
    took_s = time.process_time() - began
    assert len(fold.state.cluster.placed) == pod_count
    return took_s


def in_new_process(work, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        return fresh.submit(work, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--save", help="Write the results to this JSON file.")
    asked, results = parser.parse_args(), {name: defaultdict(list) for name in SIZES}
    for name, size in [*SIZES.items()] * asked.runs:
        found, sections = in_new_process(measure, *size)
        found["restore_s"] = in_new_process(restore_s, sections, size[1])
        for key, value in found.items():
            results[name][key].append(value)
    for name, found in results.items():
        for key, runs in found.items():
            times = ratios(runs, results["base"][key])
            print(f"{name} {SIZES[name]}, {key}: {spread(runs, 3)}; times the base: {times}")
    save(asked.save, results)


if __name__ == "__main__":
    main()
