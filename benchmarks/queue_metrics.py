"""What the queues' metrics cost on a full cluster with a backlog, in CPU time.

Half of the queues borrow all the GPUs, and the others wait within their guarantees, so every
scrape has to judge each of those. The peer is the table of queues that `wakeline status` makes.
"""

import argparse
import asyncio
import time

from harness import save, spread

from support.queues import queue_file
from support.teams import GPU, team
from wakeline.events.facts.membership import Membership
from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod, PodSpec
from wakeline.events.facts.waits import Wait
from wakeline.events.types.cluster import NodeObserved, PodObserved
from wakeline.events.types.placements import PodDeferred
from wakeline.events.types.queues import QueueFileAccepted
from wakeline.projections.state import State
from wakeline.services.common.formats.queue_file.reading import read_queue_file
from wakeline.services.common.query.queue_report import queue_report
from wakeline.services.common.runtime.process import tune_process
from wakeline.services.common.telemetry.exposition import render
from wakeline.services.common.telemetry.queue_metrics import QueueMetrics

# Nodes, queues and waiting pods. Each node runs 20 pods.
SIZES = ((500, 20, 5000), (5000, 200, 50_000))


def cluster(nodes, queues, waiting):
    def pod(name, queue, gpus, node=""):
        requests = {"cpu": 1000, "memory": 2**30, "pods": 1} | ({GPU: gpus} if gpus else {})
        spec = PodSpec("wakeline", True, requests, membership=Membership(queue=f"q{queue}"))
        return PodObserved(Pod(name, "default", name, "app", spec, node=node))

    state, half = State(), queues // 2
    teams = [team(f"q{n}", gpus=nodes * 8 // queues) for n in range(queues)]
    state.apply([QueueFileAccepted(read_queue_file(queue_file(*teams)))], 1)
    size = {"cpu": 96_000, "memory": 2**40, "pods": 110, GPU: 8}
    for n in range(nodes):
        running = [pod(f"r{n}-{k}", n % half, int(k < 8), f"n{n}") for k in range(20)]
        state.apply([NodeObserved(Node(f"n{n}", f"n{n}", allocatable=size)), *running], 1)
    wait = Wait("NoNodeFits", "no room", {f"Insufficient:{GPU}": nodes})
    for n in range(waiting):
        seen = pod(f"w{n}", n % queues, 1 + n // queues % 8)
        state.apply([seen, PodDeferred(f"w{n}", "default", f"w{n}", wait)], 1)
    return state


def cpu_ms(work, runs=5):
    def once():
        began_s = time.process_time()
        work()
        return 1000 * (time.process_time() - began_s)

    return [once() for _ in range(runs)]


async def scrape(metrics):
    """The text, and the milliseconds of each turn of the loop."""
    task, steps = asyncio.ensure_future(render(metrics.collect_in_steps())), []
    while not task.done():
        began_s = time.process_time()
        await asyncio.sleep(0)
        steps.append(1000 * (time.process_time() - began_s))
    return task.result(), steps


def measure(size):
    state, now_ms = cluster(*size), [60_000]
    metrics = QueueMetrics(lambda: state, lambda: now_ms[0], judges=True)
    _, first = asyncio.run(scrape(metrics))
    now_ms[0] += 1000
    later = [asyncio.run(scrape(metrics)) for _ in range(5)]
    lines = later[0][0].decode().splitlines()
    starved = [line for line in lines if "starved" in line and line.endswith(" 1.0")]
    assert len(starved) == size[1] // 2
    uids = list(state.cluster.pods)[:1000]
    return {
        "series": [sum(not line.startswith("#") for line in lines)],
        "first scrape, ms": [sum(first)],
        "its longest step, ms": [max(first)],
        "scrape, ms": [sum(steps) for _, steps in later],
        "longest step, ms": [max(steps) for _, steps in later],
        "the table of status, ms": cpu_ms(lambda: queue_report(state)),
        "counting a bind, µs": cpu_ms(lambda: [metrics.count_start(state, u, 9) for u in uids]),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save")
    path, results = parser.parse_args().save, {}
    tune_process()
    for size in SIZES:
        name = "{:,} nodes, {} queues, {:,} waiting pods".format(*size)
        results[name] = measure(size)
        print(name, *(f"  {k}: {spread(v, 1)}" for k, v in results[name].items()), sep="\n")
    save(path, results)
