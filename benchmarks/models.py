"""How soon many models are in sync after a restart, and what the gateway adds to a call.

The restart runs a real API server, NATS, controller and scheduler. The model servers are
simulated. Each has a real agent with a term of its own, but the agents all run in this process,
and so share a few connections and folds. The gateway is measured before a real MLServer, in turns
with direct calls.
"""

import argparse
import asyncio
import http.client
import json
import shutil
import statistics
import tempfile
import time
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from pathlib import Path

import uvloop
from harness import ControlPlane, save, spread, until

from support.mlserver import REQUEST, MLServer, call, train
from support.nats import NatsServer
from support.programs import free_port, until_async
from support.real_workers import install_crds
from support.services import Services
from wakeline.events.facts.models import Server, agent_of
from wakeline.events.log.opening import LogSettings, open_log
from wakeline.projections.readiness import readiness
from wakeline.services.agent.service import Agent
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.common.runtime.follower import Follower
from wakeline.services.common.runtime.host import Host
from wakeline.services.controller.conditions import condition_in
from wakeline.services.simulation.model_server import SimulatedModelServer
from wakeline.services.simulation.serving import model

MODELS = "/apis/wakeline.dev/v1alpha1/namespaces/default/models"
ROLES = ("controller", "scheduler")
# Long enough for the grace period to end, after which a wrong move would show.
WATCH_AFTERWARDS_S = 8


def start_site(stack):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    plane = stack.enter_context(ControlPlane())
    install_crds(plane)
    nats = stack.enter_context(NatsServer(folder / "nats"))
    services = stack.enter_context(Services(folder, nats.url, plane.kubeconfig))
    services.start_all(ROLES)
    return folder, plane, nats, services


@asynccontextmanager
async def running(work):
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def start_agents(stack, address, servers, connections):
    """Closing the stack ends them as a kill would: none gives up its term."""
    agents = [
        Agent(Server(name, f"http://{name}", (), 64 << 30), server, server)
        for name, server in servers.items()
    ]
    for number in range(min(connections, len(agents))):
        log = await open_log(LogSettings(address), writable=True)
        stack.push_async_callback(log.close)
        own = agents[number::connections]
        homes = {agent.name: agent.name for agent in own}
        host = Host(log, own, clock=Clock(), instance=f"agents-{number}", homes=homes)
        await stack.enter_async_context(running(host.run()))


def is_ready(found):
    return condition_in(found.get("status", {}), "Ready").get("status") == "True"


def is_in_sync(state, servers, count, since_ms):
    """Every writer has a new term and has synced, and every replica is loaded and placed."""
    terms, models = state.writers.terms.current, state.models
    syncing = ["controller", *map(agent_of, servers)]
    return (
        all(name in terms and terms[name].claimed_ms >= since_ms for name in [*ROLES, *syncing])
        and all(map(state.writers.in_sync, syncing))
        and len(models.models) == count
        and all(readiness(models, each).ready for each in models.models)
        and all(s.decision == "placed" for on in models.on_server.values() for s in on.values())
    )


async def measure_restarts(plane, nats, services, asked):
    servers = {f"s{n}": SimulatedModelServer(load_s=0.01) for n in range(asked.servers)}
    results = {"log intact": [], "log wiped": []}

    async def versions_if_ready():
        found = await asyncio.to_thread(plane.items, MODELS)
        await asyncio.sleep(0.5)
        return all(map(is_ready, found)) and {each["metadata"]["resourceVersion"] for each in found}

    def loads():
        return sum(server.loads.total() for server in servers.values())

    async with AsyncExitStack() as stack, AsyncExitStack() as agents:
        log = await open_log(LogSettings(nats.url), writable=True)
        stack.push_async_callback(log.close)
        follower = Follower(log, Clock())
        await stack.enter_async_context(running(follower.run()))
        await start_agents(agents, nats.url, servers, asked.connections)
        manifests = [model(f"m{n}", memory="100Mi") for n in range(asked.models)]
        await asyncio.to_thread(plane.create_all, manifests)
        for _ in range(asked.runs):
            for case, runs in results.items():
                versions = await until_async("Ready", versions_if_ready, 600)
                loads_before = loads()
                services.stop()
                await agents.aclose()
                if case == "log wiped":
                    nats.kill()
                    shutil.rmtree(nats.store)
                    nats.start()
                began_s, since_ms = time.monotonic(), Clock().now_ms()
                services.start_all(ROLES)
                await start_agents(agents, nats.url, servers, asked.connections)
                while not is_in_sync(follower.state, servers, asked.models, since_ms):
                    assert time.monotonic() - began_s < 300, "they never came into sync"
                    await asyncio.sleep(0.1)
                took_s = time.monotonic() - began_s
                await asyncio.sleep(WATCH_AFTERWARDS_S)
                changed = await until_async("Ready", versions_if_ready, 600) - versions
                runs.append(
                    {"in_sync_s": took_s, "loads": loads() - loads_before, "written": len(changed)}
                )
    return results


def measure_gateway(stack, asked):
    folder, plane, _, services = start_site(stack)
    server, port = stack.enter_context(MLServer(folder / "server")), free_port()
    files = train(folder / "trained")
    services.start(
        *("agent", "--name", "a", "--server-url", server.url, "--model-dir", server.model_dir),
        *("--memory", "1Gi", "--capabilities", "sklearn", "--allow-path", files),
    )
    plane.create(model("iris", str(files / "iris"), requirements=["sklearn"]))
    until("the log", lambda: "leads" in services["controller"].output())
    services.start("gateway", "--listen", f"127.0.0.1:{port}")
    until("the model", lambda: call(f"http://127.0.0.1:{port}/v2/models/iris/ready")[0] == 200, 180)
    ways = {
        "direct": (http.client.HTTPConnection(server.url[len("http://") :]), server.loaded()[0]),
        "gateway": (http.client.HTTPConnection("127.0.0.1", port), "iris"),
    }
    body, took_ms = json.dumps(REQUEST).encode(), {way: [] for way in ways}
    for _ in range(100 + asked.requests):
        for way, (link, name) in ways.items():
            began_s = time.perf_counter()
            link.request(
                "POST", f"/v2/models/{name}/infer", body, {"Content-Type": "application/json"}
            )
            reply = link.getresponse()
            reply.read()
            took_ms[way].append((time.perf_counter() - began_s) * 1000)
            assert reply.status == 200
    cuts = {way: statistics.quantiles(times[100:], n=100) for way, times in took_ms.items()}
    times = {way: {"median_ms": each[49], "p99_ms": each[98]} for way, each in cuts.items()}

    server.kill()
    began_s = time.monotonic()
    until("Ready=False", lambda: not is_ready(plane.get(f"{MODELS}/iris")))
    return times, time.monotonic() - began_s


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=1000)
    parser.add_argument("--servers", type=int, default=50)
    parser.add_argument("--connections", type=int, default=5, help="What the agents share.")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--only", choices=["restart", "gateway"])
    parser.add_argument("--save", help="Write every run to this JSON file.")
    asked, results = parser.parse_args(), {}
    if asked.only != "gateway":
        with ExitStack() as stack:
            results["restart"] = uvloop.run(measure_restarts(*start_site(stack)[1:], asked))
        print(f"{asked.models:,} models on {asked.servers} servers; all but the servers restart")
        for case, runs in results["restart"].items():
            print(
                f"  {case}: in sync after {spread([run['in_sync_s'] for run in runs], 2)} s, "
                f"{sum(run['loads'] for run in runs)} loads, "
                f"{sum(run['written'] for run in runs)} objects written"
            )
    if asked.only != "restart":
        with ExitStack() as stack:
            times, noticed_s = measure_gateway(stack, asked)
        results |= {"gateway": times, "death_noticed_s": noticed_s}
        print(f"{asked.requests:,} predictions each way, one at a time")
        for way, each in times.items():
            print(f"  {way}: median {each['median_ms']:.2f} ms, p99 {each['p99_ms']:.2f} ms")
        added_ms = times["gateway"]["median_ms"] - times["direct"]["median_ms"]
        print(f"  the gateway adds {added_ms:.2f} ms at the median")
        print(f"Ready turned false {noticed_s:.1f} s after MLServer was killed")
    save(asked.save, results)


if __name__ == "__main__":
    main()
