"""How well `wakeline backtest` reproduces a log with nothing changed, and how fast it is.

    python benchmarks/backtest.py [simulated] [real] [large] [overloaded] [--save FILE]

simulated: a week of the production services on virtual time, with a simulated API server.
real: some minutes of them on kube-apiserver and nats-server. Both have three teams on a full
cluster, with gangs, backfill and preemption. large: a week of 50,000 pods on 1,000 nodes, which
ask for 90% of the GPUs. overloaded: they ask for all, so that work waits and is evicted all week.
"""

import argparse
import asyncio
import json
import resource
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from support.control_plane import ControlPlane
from support.nats import NatsServer
from support.services import Services, ask
from support.teams import GPU
from support.tenants import draw_jobs, gpu_node, real_history, simulated_history, three_teams
from wakeline.events.base import CONTROLLER, SCHEDULER, SHIM
from wakeline.events.log.interface import Entry
from wakeline.events.log.sqlite import write_log_file
from wakeline.events.position import position_at
from wakeline.events.record import encode_event, encode_record
from wakeline.events.types.cluster import NodeObserved
from wakeline.events.types.lifecycle import SyncCompleted, SyncStarted, TermClaimed
from wakeline.events.types.queues import QueueFileAccepted
from wakeline.projections.state import State
from wakeline.services.common.formats.queue_file.reading import read_queue_file
from wakeline.services.common.kube.reading.nodes import read_node
from wakeline.services.simulation.backtest.period import FILE_ORIGIN_MS, Period
from wakeline.services.simulation.loop import run_virtual

WEEK_S = 7 * 86_400
_OF_TERMS = (TermClaimed, SyncStarted, SyncCompleted)


class WrittenState(State):
    """It keeps what is applied to it as a log. Live services would take hours over so many pods."""

    def __init__(self):
        super().__init__()
        self.entries, self._counts = [], {}
        for writer in (CONTROLLER, SHIM, SCHEDULER):
            self.write(writer, [TermClaimed(writer, writer)], FILE_ORIGIN_MS)

    def apply(self, events, time_ms):
        roles = (role for role in (SCHEDULER, SHIM, CONTROLLER) if role in events[0].writers)
        self.write(next(roles), events, time_ms)

    def write(self, writer, events, time_ms):
        count = self._counts[writer] = self._counts.get(writer, -1) + 1
        data = encode_record(writer, writer, count, time_ms, map(encode_event, events))
        self.entries.append(Entry(len(self.entries) + 1, writer, data))
        # Positions must be the log's, since decisions name them.
        self.position = position_at(len(self.entries) - 1)
        super().apply([event for event in events if type(event) not in _OF_TERMS], time_ms)


def large_history(load, pods=50_000, nodes=1000):
    period = Period(state := WrittenState(), until_ms=FILE_ORIGIN_MS + 1000 * WEEK_S)
    facts = [QueueFileAccepted(read_queue_file(three_teams(nodes)))]
    for number in range(nodes):
        node = gpu_node(number)
        node["metadata"]["uid"] = f"uid-{number}"
        node["status"]["allocatable"] = node["status"]["capacity"]
        facts.append(NodeObserved(read_node(json.dumps(node).encode())))
    period.add_facts(facts)
    for writer, kind in ((CONTROLLER, "queues"), (SHIM, "nodes"), (SHIM, "pods")):
        state.write(writer, [SyncStarted(kind, "a new term"), SyncCompleted(kind)], FILE_ORIGIN_MS)
    period.add_jobs(draw_jobs(pods * 13 // 14, WEEK_S, nodes, load))
    period.play()
    return state.entries


def measure(log, folder):
    before, began_s = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    found = ask("backtest", "--from", log, "--data-dir", folder / "reader", seconds=3600)["summary"]
    after, wall_s = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic() - began_s
    sides = {
        side: {
            "wait_seconds": found[side]["wait_seconds"],
            "utilisation": found[side]["utilisation"][GPU],
            "evictions": found[side]["evictions"],
        }
        for side in ("actual", "backtest")
    }
    cost = {"cpu_s": round(sum(after[:2]) - sum(before[:2]), 1), "wall_s": round(wall_s, 1)}
    return {"period_s": found["end"], **found["agreement"], **sides, **cost}


def saved(entries, folder):
    asyncio.run(write_log_file(folder / "history.db", "history", entries))
    return folder / "history.db"


def simulated(folder):
    entries = run_virtual(simulated_history(draw_jobs(2000, WEEK_S, 16), 16))
    return measure(saved(entries, folder), folder)


def real(folder):
    with (
        ControlPlane() as plane,
        NatsServer(folder / "nats") as nats,
        Services(folder, nats.url, plane.kubeconfig) as services,
    ):
        real_history(plane, services, draw_jobs(120, 300, 4), 4, delay="5s", grace_s=2)
        return measure(nats.url, folder)


def large(folder):
    return measure(saved(large_history(0.9), folder), folder)


def overloaded(folder):
    return measure(saved(large_history(1.0), folder), folder)


def main():
    parts = {part.__name__: part for part in (simulated, real, large, overloaded)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", help="by default, all but overloaded")
    parser.add_argument("--save", type=Path, help="also save the results here")
    options, results = parser.parse_args(), {}
    for name in options.parts or list(parts)[:-1]:
        with tempfile.TemporaryDirectory() as folder:
            results[name] = parts[name](Path(folder))
        print(name, json.dumps(results[name]), flush=True)
    if options.save:
        options.save.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
