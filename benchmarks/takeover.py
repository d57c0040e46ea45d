"""How long a role is without a leader, and how long an era's start pauses scheduling.

Each time runs from the signal to reading the log's record. Kubernetes' usual lease takes 15 s.
"""

import argparse
import asyncio
import time
from collections import defaultdict
from contextlib import AsyncExitStack

from harness import ControlPlane, Wakeline, create, node, pod, save, spread, until

from wakeline.events.log.opening import LogSettings, open_log
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.common.runtime.eras import start_era
from wakeline.services.common.runtime.follower import Follower

ROLES = ("controller", "shim", "scheduler")
FAULTS = {"kill -9": ("kill", "start"), "SIGSTOP": ("pause", "resume")}
FAULTS["SIGTERM"] = ("terminate", "start")


def working(follower, role):
    writers = follower.state.writers
    return writers.terms.id_of(role) if role == "scheduler" else writers.in_sync(role)


async def take_over(services, follower, role, fault):
    terms = follower.state.writers.terms
    old = terms.current[role]
    leader = next(c for c in services.children.values() if old.instance.endswith(f":{c.pid}"))
    harm, heal = (getattr(leader, name) for name in FAULTS[fault])
    stood_by, began = leader.output().count("stands by"), time.monotonic()
    harming = asyncio.create_task(asyncio.to_thread(harm))
    await follower.until(lambda: terms.id_of(role) != old.id)
    claimed_s = time.monotonic() - began
    await follower.until(lambda: working(follower, role))
    working_s = time.monotonic() - began
    await harming
    heal()
    await asyncio.to_thread(
        until, "a standby", lambda: leader.output().count("stands by") > stood_by
    )
    return {"claimed_s": claimed_s, "working_s": working_s}


async def era_pause(follower):
    old, began = follower.state, time.monotonic()
    await start_era(follower.log, Clock(), "a benchmark")
    await follower.until(
        lambda: follower.state is not old and all(working(follower, r) for r in ROLES)
    )
    return {"working_s": time.monotonic() - began}


async def measure(wakeline, runs):
    results = defaultdict(list)
    log = await open_log(LogSettings(wakeline.nats.url), writable=True)
    follower = Follower(log, Clock())
    async with AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
        stack.push_async_callback(log.close)
        following = tasks.create_task(follower.run())
        await follower.until(lambda: all(working(follower, role) for role in ROLES))
        await asyncio.sleep(2)
        for _ in range(runs):
            for fault in FAULTS:
                for role in ROLES:
                    results[fault].append(await take_over(wakeline.services, follower, role, fault))
            results["a new era"].append(await era_pause(follower))
            await asyncio.sleep(1)
        following.cancel()
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--pods", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=2, help="For each role and fault.")
    parser.add_argument("--save", help="Write every run to this JSON file.")
    asked = parser.parse_args()
    with ControlPlane() as plane, Wakeline(plane) as wakeline:
        create(plane, (node(f"n{n}", 32, "128Gi") for n in range(asked.nodes)))
        create(plane, (pod(f"p{n}", nodeName=f"n{n % asked.nodes}") for n in range(asked.pods)))
        wakeline.start()
        for role in ROLES:
            wakeline.services.start(role, name=f"{role}-2")
        results = asyncio.run(measure(wakeline, asked.runs))
    for fault, runs in results.items():
        times = (f"{key[:-2]} after {spread([run[key] for run in runs], 2)} s" for key in runs[0])
        print(f"{fault}: {', '.join(times)}")
    save(asked.save, results)


if __name__ == "__main__":
    main()
