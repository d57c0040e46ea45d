"""From creating a pod to seeing its bind, at a steady rate, beside kube-scheduler."""

import argparse
import statistics
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from harness import (
    BindTimes,
    ControlPlane,
    KubeScheduler,
    Wakeline,
    create,
    node,
    pod,
    save,
    spread,
)

WARM_UP_PODS = 100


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
        for contestant_type in (Wakeline, KubeScheduler):
            results[contestant_type.name].append(measure(contestant_type, asked))
    for who, runs in results.items():
        median, p99 = (spread([run[key] for run in runs], 1) for key in ("median_ms", "p99_ms"))
        print(f"{who}: median {median} ms, 99th percentile {p99} ms")
    save(asked.save, results)


if __name__ == "__main__":
    main()
