"""Teams that run jobs on a simulated or a real API server, which makes history for a backtest.

It plays their Jobs' controller and the kubelets, and shares no code with the forward run.
"""

import asyncio
import math
import random
from collections import defaultdict
from contextlib import aclosing, suppress
from unittest.mock import patch

import orjson

from support.ports import port_to
from support.programs import until
from support.queues import queue_file
from support.teams import team
from wakeline.services.common.formats.jobs_file import JobRow
from wakeline.services.common.kube.client import Client
from wakeline.services.common.kube.interface import CONFIG_MAPS, NODES, PODS, NotFound
from wakeline.services.common.kube.kubeconfig import find_access
from wakeline.services.common.runtime import connectivity, leadership
from wakeline.services.controller.queues import queue_config_map
from wakeline.services.shim import line_writer
from wakeline.services.simulation import objects
from wakeline.services.simulation.world import World

# Pods, and the GPUs of each.
_SHAPES = [(1, 1)] * 6 + [(1, 2)] * 3 + [(1, 4)] * 2 + [(1, 8), (2, 8)]
TEAMS = ("vision", "speech", "guests")


def three_teams(nodes, delay="30s"):
    """Two share the cluster by guarantee, and one only borrows."""
    properties = {"preemption.delay": delay}
    shares = zip(TEAMS, (5 * nodes, 3 * nodes, 0), strict=True)
    return queue_file(*(team(name, gpus=gpus, properties=properties) for name, gpus in shares))


def gpu_node(number):
    body = objects.node(f"n{number}", "96", "1Ti", gpus=8)
    return {"apiVersion": "v1", "kind": "Node", **body}


def draw_jobs(count, span_s, nodes, load=0.85, seed=1):
    """They ask for that share of the nodes' GPUs in that time. Half declare a run time."""
    chance = random.Random(seed)
    drawn = [(*chance.choice(_SHAPES), chance.lognormvariate(0, 0.8)) for _ in range(count)]
    scale_s = load * 8 * nodes * span_s / sum(math.prod(each) for each in drawn)
    jobs = []
    for number, (pods, gpus, length) in enumerate(drawn):
        times_ms = (round(1000 * s) for s in (chance.uniform(0, span_s), length * scale_s))
        declared_s = chance.choice((0, math.ceil(length * scale_s * chance.uniform(1, 3)) + 2))
        name, queue = f"job{number}", chance.choice(TEAMS)
        jobs.append(JobRow(name, queue, *times_ms, pods, gpus, run_time_s=declared_s))
    return sorted(jobs, key=lambda job: job.submitted_ms)


class Tenants:
    """An evicted pod is replaced at once, and its replacement does what was left of its work."""

    def __init__(self, kube, grace_s=20, scheduler="wakeline", restarts=False):
        self._kube, self._grace_s, self._scheduler = kube, grace_s, scheduler
        self._restarts = restarts
        self._bound, self._leaving = defaultdict(asyncio.Event), defaultdict(asyncio.Event)

    async def run(self, jobs):
        async with asyncio.TaskGroup() as outer:
            watch = outer.create_task(self._watch())
            async with asyncio.TaskGroup() as self._tasks:
                for job in jobs:
                    for member in range(job.pods):
                        self._tasks.create_task(self._work(job, member))
            watch.cancel()

    async def _watch(self):
        async with aclosing(self._kube.list_pages(PODS)) as pages:
            version = (await anext(pages)).version
        while True:
            async for changes in self._kube.watch(PODS, version):
                for change in changes:
                    pod = orjson.loads(bytes(change.object))
                    version, uid = (pod["metadata"].get(key) for key in ("resourceVersion", "uid"))
                    if pod.get("spec", {}).get("nodeName"):
                        self._bound[uid].set()
                    if change.type == "DELETED" or pod["metadata"].get("deletionTimestamp"):
                        self._leaving[uid].set()

    async def _work(self, job, member):
        await asyncio.sleep(job.submitted_ms / 1000)
        now_s, left_s, attempt = asyncio.get_running_loop().time, job.duration_ms / 1000, 0
        while True:
            name, attempt = f"{job.name}-{member}-{attempt}", attempt + 1
            made = await self._kube.create(PODS, "default", self._pod(job, name))
            uid = made["metadata"]["uid"]
            await self._bound[uid].wait()
            began_s = now_s()
            await self._set_phase(name, "Running")
            try:
                await asyncio.wait_for(self._leaving[uid].wait(), began_s + left_s - now_s())
            except TimeoutError:
                await self._set_phase(name, "Succeeded")
                await self._delete(name, uid, 1)
                return
            left_s -= 0 if self._restarts else now_s() - began_s
            self._tasks.create_task(self._delete(name, uid, self._grace_s))

    async def _set_phase(self, name, phase):
        ready = {"type": "Ready", "status": str(phase == "Running")}
        body = {"status": {"phase": phase, "conditions": [ready]}}
        with suppress(NotFound):
            await self._kube.patch(
                PODS, "default", name, body, subresource="status", strategic=True
            )

    async def _delete(self, name, uid, after_s):
        await asyncio.sleep(after_s)
        with suppress(NotFound):
            await self._kube.delete(PODS, "default", name, uid, 0)

    def _pod(self, job, name):
        labels, marks = {"wakeline.dev/queue": f"root.{job.queue}"}, {}
        if job.pods > 1:
            labels["wakeline.dev/gang"] = job.name
            marks["wakeline.dev/gang-size"] = str(job.pods)
        if job.run_time_s:
            marks["wakeline.dev/run-time"] = f"{job.run_time_s}s"
        spec = {"schedulerName": self._scheduler}
        pod = objects.pod(name, "1", gpus=job.gpus, labels=labels, annotations=marks, **spec)
        owner = {"apiVersion": "example.com/v1", "kind": "Training", "controller": True}
        pod["metadata"]["ownerReferences"] = [owner | {"name": job.name, "uid": job.name}]
        return {"apiVersion": "v1", "kind": "Pod", **pod}


async def simulated_history(jobs, nodes, meanwhile=None, **tenants):
    """The log of the production services, once all these jobs have finished."""
    world = World(stand_ins=False)
    world.snapshot_every_s = 0
    for number in range(nodes):
        world.api.add(NODES, gpu_node(number))
    world.api.add(CONFIG_MAPS, queue_config_map(three_teams(nodes)))
    world.start("wakeline", list(world.roles))
    await world.settle()
    work = [
        Tenants(port_to(world.cluster), **tenants).run(jobs),
        *([meanwhile(world)] if meanwhile else ()),
    ]
    # Signs of life and start estimates would take nearly all of a week's CPU time. They decide
    # nothing, and no process dies here.
    with (
        patch.object(line_writer, "_FIRST_PAUSE_S", 21_600),
        patch.object(leadership, "BEAT_EVERY_S", 60),
        patch.object(connectivity, "_PING_EVERY_S", 60),
    ):
        await asyncio.gather(*work)
    await world.settle()
    return world.log.entries


def real_history(plane, services, jobs, nodes, *, delay, grace_s):
    """Run the services on a real API server until all these jobs have finished."""

    async def work():
        kube = Client(find_access(plane.kubeconfig, None))
        try:
            await Tenants(kube, grace_s).run(jobs)
        finally:
            await kube.close()

    config = queue_config_map(three_teams(nodes, delay))
    namespace = {"name": config["metadata"]["namespace"]}
    plane.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": namespace})
    for each in (config, *map(gpu_node, range(nodes))):
        plane.create(each)
    services.start_all()
    first = objects.pod("first", labels={"wakeline.dev/queue": "root.guests"})
    plane.create({"apiVersion": "v1", "kind": "Pod", **first})
    until("the services to bind a pod", plane.placements)
    plane.delete("/api/v1/namespaces/default/pods/first")
    asyncio.run(work())
