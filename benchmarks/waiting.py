"""What pods that cannot fit cost: CPU at rest, and the time to place a new pod.

The scheduler runs on the memory log, and this script plays the shim. Each case stands beside the
same cluster with nothing waiting, and their new pods take turns.
"""

import argparse
import asyncio
import gc
import statistics
import time
from contextlib import asynccontextmanager

import uvloop
from harness import save

from wakeline.events.base import CONTROLLER, SHIM
from wakeline.events.facts.applications import Application
from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod, PodSpec
from wakeline.events.log.memory import MemoryLog
from wakeline.events.types.cluster import (
    ApplicationDeclared,
    NodeObserved,
    PodBound,
    PodObserved,
    PodRemoved,
)
from wakeline.events.types.lifecycle import SyncCompleted, SyncStarted
from wakeline.events.types.queues import QueueFileAccepted
from wakeline.services.common.formats.queue_file.reading import read_queue_file
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.common.runtime.host import Host
from wakeline.services.scheduler.service import Scheduler

ROOM = {"cpu": 32_000, "memory": 128 << 30, "pods": 110}
QUEUES = """
partitions:
- name: default
  queues:
  - name: root
    submitacl: "*"
    queues: [{name: default, resources: {max: {vcore: %d}}}]
"""


class StandIn:
    """A role that is in sync at once, and lends its writer to the benchmark."""

    def __init__(self, name):
        self.name = name
        self.writer = asyncio.get_running_loop().create_future()

    async def lead(self, writer):
        await writer.append([SyncStarted("all"), SyncCompleted("all")])
        self.writer.set_result(writer)
        await asyncio.Event().wait()


def pod(name, millicores, node=""):
    spec = PodSpec("wakeline", True, {"cpu": millicores, "memory": 1 << 26, "pods": 1})
    return PodObserved(Pod(name, "default", name, "app", spec, node=node))


@asynccontextmanager
async def cluster(nodes, waiting, shapes, quota):
    """Every node is half full, and each waiting pod asks for more than the other half.

    With `quota`, their queue is full too, and it is that which they wait for.
    """
    shim, controller = StandIn(SHIM), StandIn(CONTROLLER)
    roles = [shim, controller, Scheduler()]
    host = Host(MemoryLog("benchmark"), roles, clock=Clock(), instance="benchmark", homes={})
    running = asyncio.create_task(host.run())
    writer = await shim.writer
    events = [ApplicationDeclared(Application("app", "default", "app", "label"))]
    if quota:
        file = read_queue_file(QUEUES % (16 * nodes + 16))
        await (await controller.writer).append([QueueFileAccepted(file)])
    events += [NodeObserved(Node(f"n{n}", f"n{n}", ROOM)) for n in range(nodes)]
    events += [pod(f"resident{n}", 16_000, f"n{n}") for n in range(nodes)]
    events += [pod(f"waiting{n}", 20_000 + n % shapes) for n in range(waiting)]
    await writer.append(events)
    while not all(each.wait for each in writer.state.cluster.pending.values()):
        await asyncio.sleep(0.5)
    try:
        yield writer
    finally:
        host.stop()
        await running


async def place_ms(writer, name, *, after_removal):
    """From the append of a new pod until its placement is folded."""
    cluster, began = writer.state.cluster, time.perf_counter()
    freeing = [PodRemoved(after_removal, "default", after_removal)] if after_removal else []
    await writer.append([*freeing, pod(name, 10)])
    await writer.until(lambda: name in cluster.placed)
    took_ms = (time.perf_counter() - began) * 1000
    await writer.append([PodBound(name, "default", name, cluster.pods[name].node)])
    await asyncio.sleep(0.002)
    return took_ms


async def rest(writer, seconds):
    await asyncio.sleep(1)
    began, position = time.process_time(), writer.state.position
    await asyncio.sleep(seconds)
    assert writer.state.position == position, "the log grew while nothing changed"
    return 100 * (time.process_time() - began) / seconds


async def measure(options, shapes):
    result = {}
    async with cluster(options.nodes, 0, 1, options.quota) as empty:
        result["rest_cpu_percent_none_waiting"] = await rest(empty, options.rest_s)
    async with cluster(options.nodes, options.waiting, shapes, options.quota) as full:
        result["rest_cpu_percent"] = await rest(full, options.rest_s)
        gc.collect()
        async with cluster(options.nodes, 0, 1, options.quota) as empty:
            for case, removes in (("new_pod", False), ("new_pod_as_another_ends", True)):
                times = {"none_waiting": [], "waiting": []}
                for number in range(options.probes):
                    ended = f"new_pod{number}" * removes
                    for key, writer in (("none_waiting", empty), ("waiting", full)):
                        name = f"{case}{number}"
                        times[key].append(await place_ms(writer, name, after_removal=ended))
                result[f"{case}_ms"] = {key: statistics.median(ms) for key, ms in times.items()}
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--waiting", type=int, default=100_000)
    parser.add_argument("--shapes", type=int, nargs="+", default=[1, 100, 10_000])
    parser.add_argument("--quota", action="store_true", help="make them wait for a full queue")
    parser.add_argument("--probes", type=int, default=200)
    parser.add_argument("--rest-s", type=float, default=5)
    parser.add_argument("--save", help="also write the results to this file")
    options, results = parser.parse_args(), {}
    for shapes in options.shapes:
        result = results[shapes] = uvloop.run(measure(options, shapes))
        print(f"{options.waiting:,} waiting pods of {shapes:,} shapes, {options.nodes:,} nodes")
        idle, base = result["rest_cpu_percent"], result["rest_cpu_percent_none_waiting"]
        print(f"  CPU at rest: {idle:.2f}% of a core, and {base:.2f}% with none waiting")
        for case in ("new_pod", "new_pod_as_another_ends"):
            ms, base = result[f"{case}_ms"]["waiting"], result[f"{case}_ms"]["none_waiting"]
            label = case.replace("_", " ")
            print(f"  {label}: median {ms:.2f} ms against {base:.2f} ms, {ms / base:.2f} times")
    save(options.save, results)


if __name__ == "__main__":
    main()
