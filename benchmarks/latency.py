"""From creating a pod to seeing its bind, at a steady rate, beside kube-scheduler and a floor.

The floor is a bind on sight, with no log, decision or event. A pod crosses the log twice before its
bind, so a remote or replicated log adds two round trips. A busy host doubles even the floor.
"""

import argparse
import asyncio
import itertools
import statistics
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from multiprocessing import get_context

import uvloop
from harness import (
    BindTimes,
    Contestant,
    ControlPlane,
    KubeScheduler,
    Wakeline,
    create,
    node,
    pod,
    save,
    spread,
)

from wakeline.services.common.kube.client import Client
from wakeline.services.common.kube.interface import PODS
from wakeline.services.common.kube.kubeconfig import find_access
from wakeline.services.common.kube.reading.common import read_identity

WARM_UP_PODS = 100


class BareBinds(Contestant):
    """The floor: it binds each pod that its watch shows, with no log, decision or event."""

    name = "bare binds"

    def __init__(self, plane):
        self._plane = plane

    def start(self):
        listed = self._plane.get("/api/v1/pods?limit=1")
        nodes = [each["metadata"]["name"] for each in self._plane.get("/api/v1/nodes")["items"]]
        arguments = (self._plane.kubeconfig, listed["metadata"]["resourceVersion"], nodes)
        self._child = get_context("spawn").Process(target=bind_on_sight, args=arguments)
        self._child.start()

    def close(self):
        self._child.kill()
        self._child.join()


def bind_on_sight(kubeconfig, version, node_names):
    async def follow(version):
        kube, targets = Client(find_access(kubeconfig, None)), itertools.cycle(node_names)
        async with asyncio.TaskGroup() as calls:
            while True:
                async with aclosing(kube.watch(PODS, version)) as watch:
                    async for changes in watch:
                        for change in changes:
                            seen = read_identity(change.object)
                            version = seen.resource_version
                            if change.type == "ADDED":
                                named = (seen.namespace, seen.name, seen.uid, version)
                                calls.create_task(kube.bind(*named, next(targets)))

    uvloop.run(follow(version))


def measure(contestant_type, asked):
    with ControlPlane() as plane, contestant_type(plane) as contestant:
        create(plane, [node(f"n{n}", 32, "128Gi") for n in range(asked.nodes)])
        sent = {}

        def submit(name):
            sent[name] = time.monotonic()
            plane.request("POST", "/api/v1/namespaces/default/pods", pod(name))

        with BindTimes(plane) as binds, ThreadPoolExecutor(4) as pool:
            contestant.start()
            submit("first")
            binds.wait_for(1)
            began, count = time.monotonic(), WARM_UP_PODS + asked.rate * asked.seconds
            for number in range(count):
                time.sleep(max(0, began + number / asked.rate - time.monotonic()))
                pool.submit(submit, f"p{number}")
            binds.wait_for(count + 1)
        names = [f"p{number}" for number in range(WARM_UP_PODS, count)]
        cuts = statistics.quantiles([(binds.by_name[n] - sent[n]) * 1000 for n in names], n=100)
        return {"median_ms": cuts[49], "p99_ms": cuts[98]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--rate", type=int, default=50, help="Pods a second.")
    parser.add_argument("--seconds", type=int, default=20)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--save", help="Write every run to this JSON file.")
    asked = parser.parse_args()
    results = defaultdict(list)
    for _ in range(asked.runs):
        for contestant_type in (Wakeline, KubeScheduler, BareBinds):
            results[contestant_type.name].append(measure(contestant_type, asked))
    for who, runs in results.items():
        median, p99 = (spread([run[key] for run in runs], 1) for key in ("median_ms", "p99_ms"))
        print(f"{who}: median {median} ms, 99th percentile {p99} ms")
    save(asked.save, results)


if __name__ == "__main__":
    main()
