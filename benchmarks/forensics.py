"""How long `incidents`, `why`, `history`, `replay --at` and `usage` take on a large log.

The log is a file with the whole lives of pods on 5,000 nodes. The peer is the same question
answered with no index, by a scan of the log in the same run. Each time includes start-up.

On a live log, an answer also waits for a heartbeat, which this leaves out.
"""

import argparse
import asyncio
import json
import os
import random
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter, deque
from pathlib import Path

from busy_week import GPU, Week
from harness import save, spread

from wakeline.events.facts.applications import Application
from wakeline.events.facts.health import CRASH_LOOP, ContainerHealth, PodHealth
from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod, PodSpec
from wakeline.events.facts.waits import Wait
from wakeline.events.log.interface import Entry
from wakeline.events.log.sqlite import write_log_file
from wakeline.events.record import encode_event, encode_record
from wakeline.events.types import cluster
from wakeline.events.types.health import PodHealthChanged
from wakeline.events.types.lifecycle import SyncCompleted, SyncStarted, TermClaimed
from wakeline.events.types.placements import PodDeferred, PodPlaced

PER_RECORD = 50
START_MS = 1_767_225_600_000
MS_PER_RECORD = 250
TARGETS_S = {"incidents": 2, "why": 1, "jobs": 1, "history": 1, "replay": 2, "usage": 2}


class Story:
    """Applications of 50 pods come, run and go. One pod that needs a whole node waits for ever."""

    def __init__(self, events, nodes, live_pods, crashing=0):
        self.crashing = crashing
        self.wanted, self.nodes, self.live_pods = events, nodes, live_pods
        self.events = self.sequence = self.applications = 0
        self.counts = Counter()
        self.chance = random.Random(1)

    def record(self, writer, events):
        self.sequence += 1
        self.events += len(events)
        time_ms = START_MS + self.sequence * MS_PER_RECORD
        data = encode_record(
            writer, writer, self.counts[writer], time_ms, map(encode_event, events)
        )
        self.counts[writer] += 1
        return Entry(self.sequence, writer, data)

    def uid(self):
        return str(uuid.UUID(int=self.chance.getrandbits(128)))

    def entries(self):
        for writer in ("controller", "shim", "scheduler"):
            yield self.record(writer, [TermClaimed(writer, writer, "nobody held it")])
        for writer in ("controller", "shim"):
            yield self.record(writer, [SyncStarted("all", "a new term"), SyncCompleted("all")])
        room = {"cpu": 64_000, "memory": 2**38, "pods": 110}
        for first in range(0, self.nodes, 500):
            names = [f"n{n}" for n in range(first, min(first + 500, self.nodes))]
            nodes = [
                Node(self.uid(), name, room, {"kubernetes.io/hostname": name}) for name in names
            ]
            yield self.record("shim", list(map(cluster.NodeObserved, nodes)))
        spec = PodSpec("wakeline", True, {"cpu": 64_000, "memory": 2**30, "pods": 1})
        whale = Pod(self.uid(), "default", "whale", "default/whale", spec)
        declared = cluster.ApplicationDeclared(
            Application("default/whale", "default", "whale", "label")
        )
        yield self.record("shim", [declared, cluster.PodObserved(whale)])
        wait = Wait("NoNodeFits", "no node is available: Insufficient cpu", unschedulable=True)
        yield self.record("scheduler", [PodDeferred(whale.uid, "default", "whale", wait)])
        running = deque()
        while self.events < self.wanted:
            yield from self.start_application(running)
            if len(running) * PER_RECORD > self.live_pods:
                name, pods = running.popleft()
                gone = [cluster.PodRemoved(*pod) for pod in pods]
                yield self.record(
                    "shim", [*gone, cluster.ApplicationRemoved(f"default/{name}", "default", name)]
                )

    def start_application(self, running):
        name, first = f"job-{self.applications}", self.applications * PER_RECORD
        id = f"default/{name}"
        requests = {"cpu": 500 + self.applications % 20 * 50, "memory": 2**30, "pods": 1}
        spec = PodSpec("wakeline", True, requests)
        self.applications += 1
        pods = [(self.uid(), "default", f"{name}-{n}") for n in range(PER_RECORD)]
        placed = [(*pod, f"n{(first + n) % self.nodes}") for n, pod in enumerate(pods)]
        seen = [cluster.PodObserved(Pod(*pod, id, spec, {"app": name})) for pod in pods]
        declared = cluster.ApplicationDeclared(Application(id, "default", name, "label"))
        # Now and then an application comes after its pods, so that the gate holds them.
        late = self.applications % 20 == 0
        yield self.record("shim", [*seen, declared] if late else [declared, *seen])
        at, why = self.sequence, f"the best of {self.nodes} nodes that fit, by free room"
        yield self.record(
            "scheduler",
            [
                PodPlaced(*each, f"{at}.0", why, causes=(f"{at}.{n + (not late)}",))
                for n, each in enumerate(placed)
            ],
        )
        yield self.record(
            "shim",
            [cluster.PodBound(*each, causes=(f"{at + 1}.{n}",)) for n, each in enumerate(placed)],
        )
        yield self.record("shim", [cluster.PodStatusChanged(*pod, "Running", True) for pod in pods])
        if self.crashing and self.applications % self.crashing == 0:
            main = ContainerHealth("main", name, restarts=3, waiting=CRASH_LOOP)
            yield self.record("shim", [PodHealthChanged(PodHealth(*pod, (main,))) for pod in pods])
        running.append((name, pods))


def timed(directory, *arguments):
    """Seconds, peak MiB, and what it printed."""
    where = ["--log", directory / "log.db", "--data-dir", directory / "data", "-o", "json"]
    with tempfile.TemporaryFile() as output:
        began = time.perf_counter()
        child = subprocess.Popen(
            [sys.executable, "-m", "wakeline", *arguments, *where], stdout=output
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - began
        child.returncode = os.waitstatus_to_exitcode(status)
        assert child.returncode == 0, f"wakeline {' '.join(arguments)} failed"
        output.seek(0)
        return seconds, usage.ru_maxrss // 1024, output.read()


def questions(story, chance):
    """Each with a check of its answer. Moments and pods differ from run to run."""
    at = str(chance.randrange(story.sequence // 2, story.sequence))
    old = f"pod/job-{chance.randrange(story.applications // 10 + 1)}-7"
    new = f"pod/job-{story.applications - 1 - chance.randrange(10)}-7"
    return {
        "incidents": (
            ["incidents"],
            lambda a: len(a["incidents"]) + a["more"] == 1 + story.applications // story.crashing,
        ),
        "why, a waiting pod": (["why", "pod/whale"], lambda a: a["remedies"]),
        "why --at, a waiting pod": (["why", "pod/whale", "--at", at], lambda a: a["remedies"]),
        "jobs": (["jobs"], lambda a: [job["name"] for job in a["jobs"]] == ["whale"]),
        "why, a running pod": (["why", new], lambda a: a["verdict"] == "bound"),
        "why, an old pod": (["why", old], lambda a: len(a["chain"]) >= 4),
        "history, a pod": (["history", old], lambda a: len(a["events"]) >= 4),
        "history, a node": (["history", "node/n7"], lambda a: a["events"]),
        "replay --at, one pod": (["replay", "pod/whale", "--at", at], lambda a: a["object"]),
        "replay --at, everything": (
            ["replay", "--at", at],
            lambda a: len(a["nodes"]) == story.nodes,
        ),
    }


def measure(directory, options):
    story = Story(options.events, options.nodes, options.live_pods, options.crashing)
    asyncio.run(write_log_file(directory / "log.db", "benchmark", story.entries()))
    scan_s, _, scanned = timed(directory, "replay")
    index_s, index_mib, _ = timed(directory, "history", "pod/whale")
    _, _, indexed = timed(directory, "replay", "--at", str(story.sequence))
    assert json.loads(scanned)["digest"] == json.loads(indexed)["digest"]
    results = {
        "events": story.events,
        "nodes": story.nodes,
        "pods_at_end": len(json.loads(scanned)["pods"]),
        "log_mib": (directory / "log.db").stat().st_size >> 20,
        "index_mib": sum(path.stat().st_size for path in directory.rglob("*.index")) >> 20,
        "replay_without_index_s": round(scan_s, 2),
        "indexing_s": round(index_s, 2),
        "indexing_peak_mib": index_mib,
    }
    for name, value in results.items():
        print(f"{name}: {value:,}")
    chance, seconds = random.Random(2), {}
    for _ in range(options.runs):
        for name, (arguments, is_right) in questions(story, chance).items():
            took_s, _, printed = timed(directory, *arguments)
            assert is_right(json.loads(printed)), f"a wrong answer to {arguments}"
            seconds.setdefault(name, []).append(took_s)
    report(seconds)
    return results | {"seconds": seconds}


def measure_usage(directory, options):
    week, seconds = Week(options.events), {}
    asyncio.run(write_log_file(directory / "log.db", "week", week.entries()))
    first_s, _, printed = timed(directory, "usage")
    rows = json.loads(printed)["rows"]
    assert {row["name"]: row["resource_seconds"][GPU] for row in rows} == week.gpu_seconds
    print(f"usage of a week of {week.events:,} events, with no index yet: {first_s:.2f} s")
    for by in ["queue", "user", "label:team"] * options.runs:
        took_s, _, printed = timed(directory, "usage", "--by", by)
        used = sum(row["resource_seconds"][GPU] for row in json.loads(printed)["rows"])
        assert used == week.gpu_seconds.total(), f"a wrong answer by {by}"
        seconds.setdefault(f"usage --by {by}", []).append(took_s)
    report(seconds)
    return {"events": week.events, "without_index_s": round(first_s, 2), "seconds": seconds}


def report(seconds):
    for name, runs in seconds.items():
        target_s = TARGETS_S[name.replace(",", " ").split()[0]]
        verdict = "met" if max(runs) <= target_s else "MISSED"
        print(f"{name}: {spread(runs, 2)} s; the target of {target_s} s is {verdict}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000, help="try 10000000 too")
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--live-pods", type=int, default=30_000, help="how many run at a time")
    parser.add_argument("--crashing", type=int, default=10, help="one application in so many")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--save", help="also write the results to this file")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        results = measure(Path(one), options)
        save(options.save, results | {"usage": measure_usage(Path(other), options)})


if __name__ == "__main__":
    main()
