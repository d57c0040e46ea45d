"""Twelve bad minutes on a simulated GPU cluster, as a log file for the web page."""

import asyncio
import json
import logging

from wakeline.events.log.sqlite import write_log_file
from wakeline.services.common.kube.interface import CONFIG_MAPS, NODES, PODS
from wakeline.services.controller.queues import queue_config_map
from wakeline.services.simulation import objects
from wakeline.services.simulation.loop import run_virtual
from wakeline.services.simulation.world import World

_QUEUES = {"research": 420, "training": 640, "batch": 260}


def write_incident(path, nodes=24):
    logging.getLogger("wakeline.services").setLevel(logging.ERROR)
    try:
        log = run_virtual(_play(nodes), limit_s=7200)
    finally:
        logging.getLogger("wakeline.services").setLevel(logging.NOTSET)
    asyncio.run(write_log_file(path, log.log_id, log.entries, overwrite=True))
    return path


async def _play(nodes):
    world = World(1)
    work = _Work(world, nodes / 96)
    names = []
    for number in range(nodes):
        gpus = 8 * (number >= nodes * 2 // 3)
        names.append(f"{'gpu' if gpus else 'cpu'}-{number:02}")
        world.api.add(NODES, objects.node(names[-1], "16", "128Gi", gpus=gpus))
    queues = [
        {"name": name, "resources": {"max": {"vcore": round(most * work.scale)}}}
        for name, most in _QUEUES.items()
    ]
    root = {"name": "root", "submitacl": "*", "queues": queues}
    file = json.dumps({"partitions": [{"name": "default", "queues": [root]}]})
    world.api.add(CONFIG_MAPS, queue_config_map(file))
    world.start_all()
    await work.go_on(5)
    world.start("scheduler@2")
    world.crash("scheduler")
    await work.go_on(3)
    world.restart("shim")
    await work.go_on(3)
    world.api.add(PODS, work.pod("notebook", "research", "2", gpus=16))
    failed = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
    for name in names[-5:-3]:
        world.api.patch(NODES, "", name, failed, subresource="status")
    world.api.patch(NODES, "", names[7], {"spec": {"unschedulable": True}})
    await work.go_on(2)
    world.crash("controller")
    await work.go_on(1)
    world.start("controller")
    await work.go_on(2)
    await world.settle()
    return world.log


class _Work:
    def __init__(self, world, scale):
        self.world, self.scale = world, scale
        self.chance, self.jobs = world.chance("work"), []
        self.started = 0

    def pod(self, name, queue, cpu, gpus=0):
        labels = {"wakeline.dev/queue": f"root.{queue}"}
        labels["wakeline.dev/application"] = name.rpartition("-")[0] or name
        return objects.pod(name, cpu, "8Gi", gpus=gpus, labels=labels)

    async def go_on(self, rounds):
        shapes = (("research", "sweep", 3, 0), ("training", "llm", 7, 2), ("batch", "etl", 4, 0))
        for _ in range(rounds):
            for queue, prefix, cpu, gpus in shapes:
                self.started += 1
                count = max(1, round(self.chance.randint(3, 18) * self.scale))
                self.jobs.append([f"{prefix}-{self.started}-{n}" for n in range(count)])
                for name in self.jobs[-1]:
                    self.world.api.add(PODS, self.pod(name, queue, str(cpu), gpus))
                await self.world.run_for(self.chance.uniform(8, 20))
            if len(self.jobs) > 12:
                for name in self.jobs.pop(self.chance.randrange(6)):
                    self.world.api.delete(PODS, "default", name)
