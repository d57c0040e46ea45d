"""A simulated world with model servers and a gateway, for stories about serving."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager

import orjson

from wakeline.services.common.kube.serving_kinds import SERVING_KINDS
from wakeline.services.common.runtime.follower import Follower
from wakeline.services.gateway.calls import Request
from wakeline.services.gateway.service import Gateway
from wakeline.services.simulation import serving
from wakeline.services.simulation.fuzz.checker import Checker
from wakeline.services.simulation.log_port import LogPort
from wakeline.services.simulation.loop import Process
from wakeline.services.simulation.network import Connection
from wakeline.services.simulation.world import World

RESOURCES = {kind.resource.kind: kind.resource for kind in SERVING_KINDS}
TENSOR = {"name": "x", "shape": [1], "datatype": "FP32", "data": [1.5]}


def start_gateway(world):
    async def send(url, name, request):
        return await serving.servers_in(world)[url][1].answer(name, request)

    gateway, process = Gateway(send, world.chance("gateway")), Process("gateway")
    follower = Follower(LogPort(world.log, Connection(world.network, process)), world.clock)
    process.spawn(follower.run())
    process.spawn(gateway.follow(follower))
    return gateway


class Site(World):
    """Every rule of the simulation is held throughout."""

    def __init__(self, servers=("a", "b"), **settings):
        super().__init__(seed=1)
        self.servers = {name: serving.add_server(self, name, **settings) for name in servers}
        self.checker = Checker(self)
        self.gateway = start_gateway(self)

    async def serve(self, *manifests):
        """Start whatever does not run, and wait until these are ready."""
        self.apply(*manifests)
        self.start_all()
        await self.until(lambda: all(self.is_ready(m["metadata"]["name"]) for m in manifests))
        await self.settle()

    def apply(self, *manifests):
        for manifest in manifests:
            resource, name = RESOURCES[manifest["kind"]], manifest["metadata"]["name"]
            if self.api.find(resource, "default", name):
                self.api.patch(resource, "default", name, {"spec": manifest["spec"]})
            else:
                self.api.add(resource, manifest)

    def objects(self):
        found = (each for resource in RESOURCES.values() for each in self.api.items(resource))
        return {each["metadata"]["name"]: each for each in found}

    def delete(self, name):
        self.api.delete(RESOURCES[self.objects()[name]["kind"]], "default", name)

    def condition(self, name, type="Ready"):
        """Empty unless it speaks of the current generation."""
        found = self.objects()[name]
        for each in found.get("status", {}).get("conditions", ()):
            if (each["type"], each["observedGeneration"]) == (
                type,
                found["metadata"]["generation"],
            ):
                return each
        return {}

    def is_ready(self, name):
        return self.condition(name).get("status") == "True"

    async def reason(self, name, reason):
        """The message, once Ready has this reason."""
        await self.until(lambda: self.condition(name).get("reason") == reason)
        return self.condition(name)["message"]

    def holders(self, name):
        loaded = ((host, v) for host, server in self.servers.items() for v in server.loaded())
        return [host for host, version in loaded if version.model.name == name]

    def loads(self):
        return sum(server.loads.total() for server in self.servers.values())

    def events(self, type):
        records = (orjson.loads(entry.data) for entry in self.log.entries)
        return [event for record in records for event in record["events"] if event["type"] == type]

    async def infer(self, name, *tensors):
        body = orjson.dumps({"inputs": tensors or [TENSOR]})
        answer = await self.gateway.infer("default", name, Request(body))
        return answer.status, orjson.loads(answer.body)

    @asynccontextmanager
    async def steady_load(self, name):
        """Counts answers by the address of the model that gave them, and failures by message."""
        seen, going = Counter(), True

        async def ask():
            while going:
                status, body = await self.infer(name)
                seen[body["parameters"]["uri"] if status == 200 else body["error"]] += 1
                await asyncio.sleep(0.05)

        askers = [asyncio.create_task(ask()) for _ in range(2)]
        yield seen
        going = False
        await asyncio.gather(*askers)
