"""How long suspending a WorkerSet takes, beside bare concurrent deletes of the same pods.

The pods are bound and running, with no grace period, since no kubelet is there to end them.
Wakeline's clock runs from the edit of the spec until the status says Suspended. The bare clock
runs until the last delete is answered: once with all services stopped, and once with the shim and
the scheduler following along, as they would beside any other deleter.
"""

import argparse
import asyncio
import statistics
import sys
import time
from contextlib import aclosing, asynccontextmanager

import orjson
import psutil
import uvloop
from harness import ControlPlane, Wakeline, create, node, save, spread, until

from support.real_workers import PODS as PODS_PATH
from support.real_workers import SETS, install_crds
from support.workers import conditions_of, group, worker_set
from wakeline.services.common.kube.client import Client
from wakeline.services.common.kube.interface import PODS, WORKER_SETS
from wakeline.services.common.kube.kubeconfig import find_access
from wakeline.services.common.kube.reading.common import read_identity
from wakeline.services.controller.workers.calls import CALLS_AT_ONCE

TARGET_RATIO = 1.5
RUNNING = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}


def for_each_pod(plane, call):
    """Makes the call with as many at once as the controller does. Returns the seconds taken."""

    async def send(kube, queue):
        for pod in queue:
            await call(kube, pod)

    async def main():
        async with client_of(plane) as kube:
            async with aclosing(kube.list_pages(PODS)) as pages:
                queue = iter([read_identity(raw) async for page in pages for raw in page.items])
            began = time.monotonic()
            await asyncio.gather(*(send(kube, queue) for _ in range(CALLS_AT_ONCE)))
            return time.monotonic() - began

    return uvloop.run(main())


@asynccontextmanager
async def client_of(plane):
    kube = Client(find_access(plane.kubeconfig, None))
    try:
        yield kube
    finally:
        await kube.close()


def bring_up(plane, wakeline, pods):
    for child in wakeline.services.children.values():
        if not child.running:
            child.start()
    plane.patch(f"{SETS}/train", {"spec": {"suspend": False}})
    unbound = f"{PODS_PATH}?fieldSelector=spec.nodeName%3D&limit=1"

    def status():
        return plane.get(f"{SETS}/train").get("status", {})

    until("the pods", lambda: len(plane.items(PODS_PATH)) == pods or time.sleep(1), 600)
    until("their binds", lambda: not plane.items(unbound), 600)
    for_each_pod(plane, start)
    until("the set to be ready", lambda: status().get("ready") == pods, 600)
    # The shim posts an event for each bind, and must have finished.
    until("the API server to rest", lambda: is_quiet(plane), 600)


def is_quiet(plane):
    def version():
        return int(plane.get(f"{PODS_PATH}?limit=1")["metadata"]["resourceVersion"])

    before = version()
    time.sleep(1)
    return version() - before < 3


async def start(kube, pod):
    await kube.patch(PODS, pod.namespace, pod.name, RUNNING, subresource="status", strategic=True)


async def delete(kube, pod):
    await kube.delete(PODS, pod.namespace, pod.name, pod.uid)


def suspend_s(plane, _):
    async def main():
        async with client_of(plane) as kube:
            found = await kube.get(WORKER_SETS, "default", "train")
            began = time.monotonic()
            await kube.patch(WORKER_SETS, "default", "train", {"spec": {"suspend": True}})
            version = found["metadata"]["resourceVersion"]
            while True:
                async with aclosing(kube.watch(WORKER_SETS, version)) as batches:
                    async for changes in batches:
                        for found in (orjson.loads(bytes(each.object)) for each in changes):
                            version = found["metadata"]["resourceVersion"]
                            if conditions_of(found).get("Suspended", {}).get("status") == "True":
                                return time.monotonic() - began

    return uvloop.run(asyncio.wait_for(main(), 600))


def bare_s(plane, wakeline):
    wakeline.kill()
    return for_each_pod(plane, delete)


def bare_beside_the_shim_s(plane, wakeline):
    wakeline.services["controller"].kill()
    return for_each_pod(plane, delete)


def cpu_s(plane, wakeline):
    children = {"etcd": plane.etcd, "API server": plane.api_server, **wakeline.services.children}
    pids = {name: child.pid for name, child in children.items() if child.running}
    pids["nats"] = wakeline.nats.process.pid
    return {name: sum(psutil.Process(pid).cpu_times()[:2]) for name, pid in pids.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--save", help="Also save the results in this file.")
    options = parser.parse_args()
    ways = {"suspend": suspend_s, "bare": bare_s, "bare beside the shim": bare_beside_the_shim_s}
    seconds = {name: [] for name in ways}
    with ControlPlane() as plane, Wakeline(plane) as wakeline:
        install_crds(plane)
        create(plane, [node(f"n{number}", cpu=16) for number in range(options.pods // 100 + 1)])
        workers = group("gpu", options.pods)
        workers["template"]["spec"]["terminationGracePeriodSeconds"] = 0
        plane.create(worker_set(workers))
        wakeline.start()
        for _ in range(options.runs):
            for name, way in ways.items():
                bring_up(plane, wakeline, options.pods)
                before = cpu_s(plane, wakeline)
                seconds[name].append(way(plane, wakeline))
                spent = {key: now - before[key] for key, now in cpu_s(plane, wakeline).items()}
                print(f"{name}, CPU seconds:", ", ".join(f"{k} {s:.2f}" for k, s in spent.items()))
                assert not plane.items(PODS_PATH), "pods are left"
    for name, values in seconds.items():
        print(f"{name}: {spread(values, 2)} s for {options.pods:,} pods")
    ratio = statistics.median(seconds["suspend"]) / statistics.median(seconds["bare"])
    print(f"suspend / bare: {ratio:.2f} (the target is at most {TARGET_RATIO})")
    save(options.save, {"pods": options.pods, "seconds": seconds, "ratio": ratio})
    return ratio > TARGET_RATIO


if __name__ == "__main__":
    sys.exit(main())
