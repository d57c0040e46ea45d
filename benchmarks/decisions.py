"""Placements a second by the scheduler's decisions alone, beside a plain NumPy scan of every node.

It counts all that the planner does, from taking pods in to making events. Folding is left out.

The pods are in one application, and there is no queue file.
"""

import argparse
import time
from collections import defaultdict

import numpy as np
from binds import SHAPES, ZONE
from harness import node, pod, save, spread

from support.scene import Scene, fact_of
from support.transcript import application_declared
from wakeline.services.common.runtime.process import tune_process
from wakeline.services.common.scheduling.planner import Planner

APPLICATION = "default/all"
WORKLOADS = {name: SHAPES[name] for name in ("plain", "anti-affinity", "spread")}
WORKLOADS["20 sizes in turn"] = lambda number: pod(f"p{number}", f"{100 + number % 20 * 10}m")


def cluster(node_count, resident_count):
    zones = ({ZONE: f"z{number % 5}"} for number in range(node_count))
    scene = Scene(*(node(f"n{n}", 32, "128Gi", labels=zone) for n, zone in enumerate(zones)))
    scene.fold(application_declared(APPLICATION, "label"))
    for number in range(resident_count):
        where, labels = f"n{number % node_count}", {"app": f"old{number // 100}"}
        scene.add(pod(f"r{number}", labels=labels, nodeName=where), application=APPLICATION)
    return scene


def planner_run(scene, manifests):
    pods = [scene.add(manifest, application=APPLICATION) for manifest in manifests]
    planner, deciding_s = Planner(scene.state), 0
    while scene.state.cluster.pending:
        began = time.process_time()
        events = planner.decide(0)
        deciding_s += time.process_time() - began
        assert events or planner.busy, "some pods were not placed"
        for event in events:
            scene.fold(event)
    planner.close()
    for fact in pods:
        scene.remove(fact)
    return {"per_s": len(pods) / deciding_s}


def scan_run(scene, manifests):
    """Room and the least use only, worked out afresh for every pod."""
    cluster, names = scene.state.cluster, ("cpu", "memory", "pods")
    nodes = [each.fact for each in cluster.nodes.values()]
    capacity = np.array([[each.allocatable[name] for each in nodes] for name in names], float)
    used = [[cluster.used_on(each.name).get(name, 0) for each in nodes] for name in names]
    free = capacity - used
    asked = [np.array([[fact_of(m).spec.requests[name]] for name in names]) for m in manifests]
    began = time.process_time()
    for amounts in asked:
        left = free - amounts
        scores = np.where((left >= 0).all(axis=0), (left / capacity).sum(axis=0), -np.inf)
        free[:, scores.argmax()] -= amounts[:, 0]
    return {"per_s": len(asked) / (time.process_time() - began)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--residents", type=int, default=130_000)
    parser.add_argument("--pods", type=int, default=20_000)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--save", help="Write every run to this JSON file.")
    asked = parser.parse_args()
    tune_process()
    scene, results = cluster(asked.nodes, asked.residents), defaultdict(list)
    contests = [(name, "Wakeline", planner_run) for name in WORKLOADS]
    for name, who, run in [("plain", "NumPy scan", scan_run), *contests] * asked.runs:
        manifests = [WORKLOADS[name](number) for number in range(asked.pods)]
        results[f"{name}, {who}"].append(run(scene, manifests))
    for title, runs in results.items():
        print(f"{title}: {spread([each['per_s'] for each in runs])} placements/s")
    save(asked.save, results)


if __name__ == "__main__":
    main()
