"""Placements a second by the fit rules alone, beside a plain NumPy scan of every node.

It counts choosing, assuming, and catching up with the fold after each record. Folding is left out.
"""

import argparse
import time

import numpy as np
from binds import SHAPES, ZONE
from harness import node, pod, save, spread

from support.scene import Scene, fact_of
from wakeline.services.scheduler.fit.fitter import Choice, Fitter

RECORD = 256
WORKLOADS = {name: SHAPES[name] for name in ("plain", "anti-affinity", "spread")}
WORKLOADS["20 sizes in turn"] = lambda number: pod(f"p{number}", f"{100 + number % 20 * 10}m")


def cluster(node_count, resident_count):
    zones = ({ZONE: f"z{number % 5}"} for number in range(node_count))
    scene = Scene(*(node(f"n{n}", 32, "128Gi", labels=zone) for n, zone in enumerate(zones)))
    for number in range(resident_count):
        where, labels = f"n{number % node_count}", {"app": f"old{number // 100}"}
        scene.add(pod(f"r{number}", labels=labels, nodeName=where))
    return scene


def fitter_run(scene, manifests):
    pods = [scene.add(manifest) for manifest in manifests]
    began = time.process_time()
    fitter = Fitter(scene.state)
    fitter.choose(pods[0])
    first_s, deciding_s = time.process_time() - began, 0
    for start in range(0, len(pods), RECORD):
        began, placed = time.process_time(), []
        fitter.refresh()
        for fact in pods[start : start + RECORD]:
            choice = fitter.choose(fact)
            assert isinstance(choice, Choice), choice
            fitter.assume(fact, choice.node)
            placed.append((fact, choice.node))
        deciding_s += time.process_time() - began
        for fact, name in placed:
            scene.place(fact, name)
    fitter.close()
    for fact in pods:
        scene.remove(fact)
    return {"per_s": len(pods) / deciding_s, "first_ms": first_s * 1000}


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
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--save", help="Write every run to this JSON file.")
    asked = parser.parse_args()
    scene, results = cluster(asked.nodes, asked.residents), {}
    contests = [(name, "Wakeline", fitter_run) for name in WORKLOADS]
    for name, who, run in [("plain", "NumPy scan", scan_run), *contests]:
        manifests = [WORKLOADS[name](number) for number in range(asked.pods)]
        runs = results[f"{name}, {who}"] = [run(scene, manifests) for _ in range(asked.runs)]
        line = f"{name}, {who}: {spread([each['per_s'] for each in runs])} placements/s"
        if "first_ms" in runs[0]:
            line += f", the first after {spread([each['first_ms'] for each in runs])} ms"
        print(line, flush=True)
    save(asked.save, results)


if __name__ == "__main__":
    main()
