"""A simulated cluster with many queues and long names, as a log file for the web page."""

import json

from support.asking import log_file, played
from wakeline.services.common.kube.interface import CONFIG_MAPS, NODES, PODS
from wakeline.services.controller.queues import queue_config_map
from wakeline.services.simulation import objects

NODE_NAMES = [f"ip-10-0-{n}-23.eu-west-1.compute.internal" for n in range(12)]
_LIMITED = {
    "gpus": {"resources": {"max": {"nvidia.com/gpu": 1}}},
    "apps": {"maxapplications": 1},
    "tight": {"resources": {"max": {"vcore": "700m"}}},
    "gangs": {"maxapplications": 2},
}


def write_crowded(path):
    """The queues that are full use the least CPU of all."""
    return log_file(path, played(_story))


async def _story(world):
    def add(name, queue, cpu, labels=(), **more):
        labels = {"wakeline.dev/queue": f"root.{queue}", **dict(labels)}
        world.api.add(PODS, objects.pod(name, cpu, labels=labels, **more))

    for name in NODE_NAMES:
        world.api.add(NODES, objects.node(name, "16", "64Gi", gpus=1))
    teams = [f"team-{n:02}" for n in range(32)]
    queues = [{"name": name, **_LIMITED.get(name, {})} for name in (*teams, *_LIMITED)]
    root = {"name": "root", "submitacl": "*", "queues": queues}
    file = json.dumps({"partitions": [{"name": "default", "queues": [root]}]})
    world.api.add(CONFIG_MAPS, queue_config_map(file))
    world.start_all()
    for team in teams:
        add(f"work-{team}", team, "2")
    add("web", "team-00", "4m", memory="100M", namespace="shop")
    add("web", "team-00", "1004m", memory="1100Mi")
    for number in range(7):
        gang = {"annotations": {"wakeline.dev/gang-size": "7"}}
        add(f"train-{number}", "gangs", "1", {"wakeline.dev/gang": "train"}, **gang)
    await world.settle()
    for number in range(3):
        add(f"a-gpu-{number}", "gpus", "100m", gpus=1)
        add(f"app-{number}", "apps", "100m")
    for number in range(6):
        add(f"tight-{number}", "tight", "400m")
    await world.settle()
    world.stop("controller")
    await world.run_for(60)
    world.start("controller")
    await world.run_for(60)
    world.stop("controller")
