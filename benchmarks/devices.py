"""The planner's longest step on a large cluster whose GPUs and NICs are claimed, in CPU time.

Each phase follows the last, on one planner. Its peer is the limit of 100 ms for a step.
"""

import argparse
import gc
import time
from itertools import chain

from harness import save
from msgspec.structs import replace

from support import device_objects as objects
from support.device_objects import DRIVER, GPUS, MINE, DeviceStage, request
from support.queues import queue
from support.stage import in_gang
from support.teams import write
from wakeline.events.facts.devices import Allocation, ClaimUse, GivenDevice
from wakeline.events.types.cluster import PodObserved
from wakeline.events.types.devices import DeviceClaimObserved
from wakeline.services.common.runtime.process import tune_process
from wakeline.services.common.scheduling.planner import Planner

NICS, ROOT = "nic.example.com", "resource.kubernetes.io/pcieRoot"


def publish(stage, node, generation=1):
    gpus = [
        objects.device(f"gpu{n}", uuid=f"{node}-{n}", model="h100", **{ROOT: f"{node}-{n // 2}"})
        for n in range(8)
    ]
    nics = [objects.device(f"nic{n}", **{ROOT: f"{node}-{n}"}) for n in range(4)]
    stage.add(
        objects.resource_slice(node, gpus, generation=generation, name=f"{node}-gpus"),
        objects.resource_slice(node, nics, generation=generation, name=f"{node}-nics", driver=NICS),
    )


def cluster(nodes):
    """Others' claims hold about half of the GPUs, in every pattern."""
    stage = DeviceStage(reviews=False)
    stage.add(objects.device_class("nic", f"device.driver == '{NICS}'"), objects.claim("model"))
    write(stage, queue("default", max={GPUS: 8 * nodes}))
    for number in range(nodes):
        stage.node(node := f"n{number}", 64)
        publish(stage, node)
        for name in (f"gpu{n}" for n in range(8) if number >> n & 1):
            held, uid = Allocation((GivenDevice("gpu", DRIVER, node, name),), node), node + name
            claim = replace(stage.claim("model"), uid=uid, name=uid, allocation=held)
            stage.fold(DeviceClaimObserved(claim))
    return stage


def phases(stage, nodes):
    pair = (request(count=2), request(name="nic", of="nic"))
    aligned = [{"matchAttribute": ROOT}]
    stage.asks("first")
    yield "a new leader's first pod"
    for number in range(64):
        stage.asks(f"member{number}", *pair, constraints=aligned, **in_gang("g", 64))
    yield "a gang with aligned GPUs and NICs"
    stage.asks("picky", request(f"{MINE}.model.startsWith('h')"))
    stage.asks("all", request(allocationMode="All"))
    yield "new selectors"
    stage.asks("by-uuid", request(f"{MINE}.uuid == 'n7-7'"))
    stage.asks("broken", request(f"{MINE}.typo"))
    yield "bad selectors"
    publish(stage, "n7", 2)
    stage.asks("after-slice", *pair, constraints=aligned)
    yield "one node's slices change"
    stage.node("added", 64)
    stage.asks("after-node", *pair, constraints=aligned)
    yield "a node is added"
    stage.add(objects.taint_rule({"pool": "n0"}))
    yield "a taint rule is added"
    for generation in (3, 4):
        for number in range(nodes):
            publish(stage, f"n{number}", generation)
        stage.asks(f"after-upgrade{generation}", *pair, constraints=aligned)
        yield f"all slices change ({generation - 2})"


def full_phases(stage, nodes):
    """A pod of low priority holds each GPU."""
    stage.end(*stage.state.cluster.pods)
    stage.asks("model-pod", annotations={"wakeline.dev/run-time": "1h"})
    pod, claim = stage.state.cluster.pods["model-pod"].fact.as_observed(), stage.claim("model-pod")
    stage.remove("model-pod")
    stage.add(objects.taint_rule(None))
    stage.declare("small")
    for node in (f"n{number}" for number in range(nodes)):
        for name in (f"gpu{n}" for n in range(8)):
            held, uid = Allocation((GivenDevice("gpu", DRIVER, node, name),), node), node + name
            own = {"uid": uid, "name": uid}
            running = {"node": node, "phase": "Running", "started_ms": stage.now_ms}
            uses = {"application": "small", "device_claims": (ClaimUse(uid),)}
            stage.fold(
                DeviceClaimObserved(replace(claim, **own, allocation=held, reserved_for=(uid,))),
                PodObserved(replace(pod, **own, **running, **uses)),
            )
    stage.planner.close()
    stage.planner = Planner(stage.state)
    for number in range(64):
        stage.asks(f"large{number}", request(count=8), **in_gang("large", 64))
    yield "full: a new leader"
    stage.now_ms += 11_000
    yield "full: a gang begins to hold"
    stage.end("n0gpu0")
    stage.asks("short", annotations={"wakeline.dev/run-time": "1m"})
    yield "full: short work is backfilled"
    for number in range(64):
        stage.asks(f"urgent{number}", request(count=8), priority=9, **in_gang("urgent", 64))
    stage.now_ms += 31_000
    yield "full: a gang preempts"
    stage.end(*stage.victims())
    yield "full: its victims have gone"


def settle(stage):
    steps_ms = []
    gc.freeze()
    while not steps_ms or stage.planner.busy:
        began_s = time.process_time()
        events = stage.planner.decide(stage.now_ms)
        steps_ms.append(1000 * (time.process_time() - began_s))
        if events:
            stage.fold(*events)
            for pod in list(stage.state.cluster.placed.values()):
                stage.bind(pod.fact.uid, pod)
    return {"longest_ms": max(steps_ms), "total_ms": sum(steps_ms), "steps": len(steps_ms)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--save")
    arguments = parser.parse_args()
    tune_process()
    stage, results = cluster(arguments.nodes), {}
    stage.planner.close()
    stage.planner = Planner(stage.state)
    for name in chain(phases(stage, arguments.nodes), full_phases(stage, arguments.nodes)):
        found = results[name] = settle(stage)
        print(f"{name:36}", "  ".join(f"{key} {value:6.0f}" for key, value in found.items()))
    print(f"{len(stage.placed())} pods placed, and {len(stage.state.cluster.pending)} wait.")
    save(arguments.save, results)


if __name__ == "__main__":
    main()
