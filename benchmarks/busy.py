"""What a backlog costs on 1,000 full nodes of 8 GPUs, for each pod that ends or node that joins.

The planner runs on a real fold, whose own time is left out. Changes come 100 ms apart by the
planner's clock, and every timer between them is honoured. With `--against COMMIT`, that commit's
planner runs each case too.

A node that joins also starts the work that then fits. Full passes of Python's garbage collector are
timed apart from the steps.
"""

import argparse
import gc
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from wakeline.events.facts.applications import Application
from wakeline.events.facts.evictions import DisruptionBudget
from wakeline.events.facts.membership import BY_LABEL, GangMark, Membership
from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod, PodSpec, PodTerm
from wakeline.events.facts.selectors import NodeTerm, Requirement
from wakeline.events.facts.storage import Volume, VolumeClaim
from wakeline.events.position import position_at
from wakeline.events.stamp import Stamp
from wakeline.events.types import cluster, storage
from wakeline.events.types.evictions import BudgetObserved
from wakeline.events.types.queues import QueueFileAccepted
from wakeline.projections.state import State

try:
    from wakeline.services.common.formats.queue_file.reading import read_queue_file
    from wakeline.services.common.runtime.process import tune_process
    from wakeline.services.common.scheduling.planner import Planner
except ImportError:  # The first release.
    from wakeline.services.queue_file.reading import read_queue_file
    from wakeline.services.runtime.process import tune_process
    from wakeline.services.scheduler.planner import Planner

GPU, ZONE, HOST = "nvidia.com/gpu", "topology.kubernetes.io/zone", "kubernetes.io/hostname"
NODES, BETWEEN_CHANGES_MS = 1000, 100
WHOLE_NODE = {"cpu": 96_000, "memory": 1 << 40, "pods": 110, GPU: 8}


class Busy:
    def __init__(self):
        self.state, self.now_ms = State(), 1_000_000
        self.cpu_s = self.longest_step_s = 0.0
        self.planner, self._sequences = None, itertools.count(1)
        self.full_collections_s = []
        gc.callbacks[:] = [self._time_collection]

    def _time_collection(self, phase, info):
        """A full pass of Python's collector can fall into any step, so it is reported by itself."""
        if info["generation"] == 2 and phase == "start":
            self.full_collections_s.append(-time.process_time())
        elif info["generation"] == 2:
            self.full_collections_s[-1] += time.process_time()

    def fold(self, *events):
        at, sequence = Stamp(), next(self._sequences)
        at.time_ms = self.now_ms
        for index, event in enumerate(events):
            self.state.position = at.position = position_at(sequence, index)
            for handle in self.state.handlers.get(type(event), ()):
                handle(event, at)

    def node(self, number):
        name = f"n{number}"
        labels = {HOST: name, ZONE: f"z{number % 5}"}
        self.fold(cluster.NodeObserved(Node(name, name, WHOLE_NODE, labels)))

    def pod(self, name, gpus, mebibytes=16_000, queue="", gang=None, fact=None, **spec):
        requests = {"cpu": 4000, "memory": mebibytes << 20, "pods": 1, GPU: gpus}
        spec = PodSpec("wakeline", True, requests, membership=Membership(queue, gang=gang), **spec)
        id = gang.name if gang else name
        if id not in self.state.applications.declared:
            self.fold(cluster.ApplicationDeclared(Application(id, "default", id, "label")))
        pod = Pod(name, "default", name, id, spec, created_ms=self.now_ms, **fact or {})
        self.fold(cluster.PodObserved(pod))

    def gang(self, name, size, gpus, **spec):
        mark = GangMark(BY_LABEL, name, size=size)
        for number in range(size):
            self.pod(f"{name}-{number}", gpus, gang=mark, **spec)

    def fill(self, queues=0, terminating=False, labels=None):
        for number in range(NODES):
            self.node(number)
        for number in range(8 * NODES):
            fact = {"node": f"n{number // 8}", "phase": "Running", "labels": labels or {}}
            fact["terminating"] = terminating and number % 8 == 7
            self.pod(
                f"r{number}", 1, queue=f"root.q{number // 8 % queues}" if queues else "", fact=fact
            )

    def queues(self, leaves):
        root = {"name": "root", "submitacl": "*", "queues": leaves}
        file = {"partitions": [{"name": "default", "queues": [root]}]}
        self.fold(QueueFileAccepted(read_queue_file(json.dumps(file))))

    def run(self, span_ms):
        self.planner, end_ms = self.planner or Planner(self.state), self.now_ms + span_ms
        while True:
            began, collections = time.process_time(), len(self.full_collections_s)
            events = self.planner.decide(self.now_ms)
            resting = not events and not self.planner.busy
            due_ms = self.planner.next_deadline_ms() if resting else None
            spent_s = time.process_time() - began
            self.cpu_s += spent_s
            step_s = spent_s - sum(self.full_collections_s[collections:])
            self.longest_step_s = max(self.longest_step_s, step_s)
            if events:
                self.fold(*events)
            for uid, pod in list(self.state.cluster.placed.items()):
                self.fold(cluster.PodBound(uid, "default", uid, pod.node))
            if resting:
                if due_ms is None or due_ms > end_ms:
                    break
                self.now_ms = max(due_ms, self.now_ms + 1)
        self.now_ms = end_ms


def behind_guarantees(busy, times):
    leaves = [{"name": f"q{n}", "resources": {"guaranteed": {GPU: 800}}} for n in range(10)]
    busy.queues([*leaves, {"name": "urgent"}])
    busy.fill(queues=10)
    for number in range(100 * times):
        busy.pod(f"w{number}", 2, 16_000 + number, "root.urgent", priority=100)


def behind_budgets(busy, times):
    busy.fill(labels={"app": "web"})
    selector = (Requirement("app", "In", ("web",)),)
    busy.fold(BudgetObserved(DisruptionBudget("b", "default", "b", selector, 0)))
    for number in range(100 * times):
        busy.pod(f"w{number}", 2, 16_000 + number, priority=100)


def oversized(busy, times):
    busy.fill(terminating=True)
    for number in range(100 * times):
        busy.pod(f"w{number}", 9, 16_000 + number, priority=100)


def gangs_beyond_their_zone(busy, times):
    busy.fill()
    for number in range(10 * times):
        busy.gang(f"g{number}", 256, 8, node_selector={ZONE: f"z{number % 5}"})


def gangs_beyond_any_zone(busy, times):
    busy.fill()
    for number in range(10 * times):
        labels = {"job": f"g{number}"}
        term = PodTerm(ZONE, (Requirement("job", "In", (f"g{number}",)),))
        busy.gang(f"g{number}", 256, 8, affinity=(term,), fact={"labels": labels})


def many_queues(busy, times):
    limits = {"guaranteed": {GPU: 8}, "max": {GPU: 16}}
    busy.queues([{"name": f"q{n}", "resources": limits} for n in range(1000)])
    busy.fill(queues=1000)
    for number in range(5000 * times):
        busy.pod(f"w{number}", 1, queue=f"root.q{number % 1000}")


def many_shapes(busy, times):
    busy.fill()
    for number in range(5000 * times):
        busy.pod(f"w{number}", 1, 16_000 + number)


def many_claims(busy, times):
    busy.fill()
    for number in range(5000 * times):
        name = f"w{number}"
        zone = (NodeTerm((Requirement(ZONE, "In", (f"z{number % 5}",)),)),)
        volume = Volume(f"v{number}", name, node_affinity=zone)
        claim = VolumeClaim(f"c{number}", "default", name, volume=name, bound=True)
        busy.fold(storage.VolumeObserved(volume), storage.VolumeClaimObserved(claim))
        busy.pod(name, 1, claims=(name,))


def many_gangs(busy, times):
    busy.fill()
    for number in range(1000 * times):
        busy.gang(f"g{number}", 2, 8)


def gangs_of_one_for_each_host(busy, times):
    busy.fill()
    for number in range(300 * times):
        labels = {"job": f"g{number}"}
        term = PodTerm(HOST, (Requirement("job", "In", (f"g{number}",)),))
        busy.gang(f"g{number}", 4, 2, anti_affinity=(term,), fact={"labels": labels})


CASES = {
    "guarantees": behind_guarantees,
    "budgets": behind_budgets,
    "oversized": oversized,
    "zone": gangs_beyond_their_zone,
    "zone-affinity": gangs_beyond_any_zone,
    "queues": many_queues,
    "shapes": many_shapes,
    "claims": many_claims,
    "gangs": many_gangs,
    "one-per-host": gangs_of_one_for_each_host,
}


# A gang of 512: each pod's GPUs, its required and preferred labels, and how many keep together.
IN_RACKS = {
    "racks-none": (8, "", (), 512),
    "racks-required": (1, "block", (), 512),
    "racks-preferred": (8, "", ("rack", "block"), 512),
    "racks-both": (4, "block", ("rack",), 512),
    "racks-replicas": (8, "rack", (), 8),
}


def churn(case, times, changes):
    busy, figures = Busy(), {}
    CASES[case](busy, times)
    # Past every delay before a preemption or a hold, and past the retries that those bring.
    busy.run(600_000)
    ending = (f"r{number * 8 * 37 % (8 * NODES)}" for number in itertools.count())
    joining = itertools.count(NODES)
    for name, change in (
        ("pod_ends_ms", lambda: busy.fold(cluster.PodRemoved(uid := next(ending), "default", uid))),
        ("node_joins_ms", lambda: busy.node(next(joining))),
    ):
        costs = []
        for _ in range(changes):
            busy.cpu_s = 0
            change()
            busy.run(BETWEEN_CHANGES_MS)
            costs.append(1000 * busy.cpu_s)
        figures[name] = statistics.mean(costs)
    figures["longest_full_gc_ms"] = 1000 * max(busy.full_collections_s, default=0)
    return figures | {"longest_step_ms": 1000 * busy.longest_step_s}


def largest_gang(preempting):
    busy = Busy()
    if preempting:
        busy.fill()
    for number in range(0 if preempting else NODES):
        busy.node(number)
    busy.gang("g", 4096, 1, priority=100)
    busy.run(0)
    for uid in list(busy.state.evictions.by_victim):
        busy.fold(cluster.PodRemoved(uid, "default", uid))
    busy.run(0)
    assert not busy.state.cluster.pending
    return {"in_all_ms": 1000 * busy.cpu_s, "longest_step_ms": 1000 * busy.longest_step_s}


def gang_in_racks(case):
    """5,000 nodes in 300 racks and 10 blocks. Each rack has some nodes in use."""
    # Only here, since an older commit has no such fact.
    from wakeline.events.facts.pods import Topology

    busy = Busy()
    for number in range(5000):
        name, rack = f"n{number}", number % 300
        labels = {HOST: name, "rack": f"r{rack}", "block": f"b{rack // 30}"}
        busy.fold(cluster.NodeObserved(Node(name, name, WHOLE_NODE, labels)))
        if number // 300 <= rack % 5:
            busy.pod(f"r{number}", 8, fact={"node": name, "phase": "Running"})
    busy.run(0)
    gpus, required, preferred, hosts = IN_RACKS[case]
    costs, mark = [], GangMark(BY_LABEL, "g", size=512)
    for turn in range(5):
        names = [f"g{turn}-{number}" for number in range(512)]
        rules = [Topology(f"g {part}", required, preferred) for part in range(512 // hosts)]
        for number, name in enumerate(names):
            rule = rules[number // hosts] if required or preferred else None
            busy.pod(name, gpus, gang=mark, topology=rule)
        busy.cpu_s = 0
        busy.run(0)
        costs.append(1000 * busy.cpu_s)
        assert not busy.state.cluster.pending
        nodes = (busy.state.cluster.nodes[busy.state.cluster.pods[n].node].fact for n in names)
        racks = {node.labels["rack"] for node in nodes}
        busy.fold(*(cluster.PodRemoved(name, "default", name) for name in names))
        busy.run(0)
    return {"first_ms": costs[0], "median_ms": statistics.median(costs), "racks": len(racks)}


def measure(tree, case, times, changes):
    """Each in a process of its own, so that none inherits another's garbage."""
    options = ["--one", case, "--times", str(times), "--changes", str(changes)]
    env = os.environ | {"PYTHONPATH": str(tree / "src")}
    return json.loads(subprocess.check_output([sys.executable, __file__, *options], env=env))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    everything = [*CASES, "4096", "4096-preempting", *IN_RACKS]
    parser.add_argument("cases", nargs="*", help=f"Of {everything}; default all.")
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10], help="Backlog sizes.")
    parser.add_argument("--changes", type=int, default=40, help="Of each kind.")
    parser.add_argument("--against", metavar="COMMIT", help="It gets 2 changes, at the first size.")
    parser.add_argument("--save", help="Write the results to this JSON file.")
    parser.add_argument("--one", action="store_true", help=argparse.SUPPRESS)
    asked = parser.parse_args()
    if asked.one:
        tune_process()
        [case] = asked.cases
        if case in CASES:
            figures = churn(case, *asked.times, asked.changes)
        else:
            figures = gang_in_racks(case) if case in IN_RACKS else largest_gang(case != "4096")
        print(json.dumps(figures))
        return
    # Only here, since an older commit's code could not import these.
    from commits import CHECKOUT, unpack
    from harness import save

    results = {}
    with tempfile.TemporaryDirectory() as folder:
        peer = asked.against and unpack(asked.against, Path(folder, "peer"))
        for case in asked.cases or everything:
            sizes = asked.times if case in CASES else [1]
            runs = [("Wakeline", CHECKOUT, times, asked.changes) for times in sizes]
            runs += [(asked.against, peer, sizes[0], 2)] if peer and case not in IN_RACKS else []
            for who, tree, times, changes in runs:
                figures = results[f"{case} x{times}, {who}"] = measure(tree, case, times, changes)
                told = ", ".join(f"{name} {value:,.1f}" for name, value in figures.items())
                print(f"{case} x{times}, {who}: {told}", flush=True)
    save(asked.save, results)


if __name__ == "__main__":
    main()
