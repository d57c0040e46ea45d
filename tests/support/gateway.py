"""The gateway as a process, in front of a model server that a test writes."""

import asyncio
import re
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer

from support.logs import opened
from support.programs import until_async
from support.services import Services
from support.transcript import Transcript
from wakeline.events.facts.models import Join, Model, Pipeline, Replica, Server, Source, Step
from wakeline.events.types.models import (
    ModelDeclared,
    PipelineDeclared,
    ReplicaObserved,
    ServerObserved,
)


class Front:
    """A running gateway, and the requests that are left hanging at it."""

    def __init__(self, process, port, client):
        self.process, self.port, self.client = process, port, client
        self.writers = []

    async def infer(self, name, body=b"{}"):
        async with self.client.post(f"/v2/models/{name}/infer", data=body) as reply:
            return reply.status, await reply.read()

    async def begin(self, name, length, sent=b""):
        """Send a request's head and some of its body. The answer comes on the stream returned."""
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        self.writers.append(writer)
        head = f"POST /v2/models/{name}/infer HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n"
        writer.write(f"{head}\r\n".encode() + sent)
        await writer.drain()
        return reader


async def status_on(reader):
    async with asyncio.timeout(30):
        return int((await reader.readline()).split()[1])


def _log_of(url, names):
    """Each model is loaded, and has a pipeline of its name. The model `unloaded` is not."""
    models = [Model(name, "default", name, storage_uri=f"/{name}") for name in [*names, "unloaded"]]
    transcript = Transcript()
    transcript.say("controller", *map(ModelDeclared, models))
    for name in names:
        steps, output = (Step(name, Join((Source("", "inputs"),))),), Source(name, "outputs")
        pipeline = Pipeline(f"{name}.p", "default", name, steps=steps, output=Join((output,)))
        transcript.say("controller", PipelineDeclared(pipeline))
    replicas = [ReplicaObserved(Replica("a", model.version(), "loaded")) for model in models[:-1]]
    transcript.say("agent-a", ServerObserved(Server("a", url)), *replicas)
    return transcript.entries


@asynccontextmanager
async def gateway_before(handlers, folder, *flags, env=None):
    """`handlers` has an aiohttp handler for each model's name."""

    async def dispatch(request):
        return await handlers[request.match_info["id"].split("_")[1]](request)

    application = web.Application(client_max_size=2**30)
    application.router.add_post("/v2/models/{id}/infer", dispatch)
    async with TestServer(application, host="127.0.0.1") as backend:
        async with opened(folder / "log.db") as log:
            await log.bounds()
            for entry in _log_of(f"http://127.0.0.1:{backend.port}", list(handlers)):
                await log.append(entry.writer, entry.data)
        with Services(folder, folder / "log.db") as services:
            process = services.start("gateway", "--listen", "127.0.0.1:0", *flags, env=env)
            found = await until_async(
                "the gateway", lambda: re.search(r"listens at (http:\S+:(\d+))", process.output())
            )
            async with aiohttp.ClientSession(found[1]) as client:

                async def is_ready():
                    async with client.get("/readyz") as reply:
                        return reply.ok

                await until_async("the gateway to read the log", is_ready)
                front = Front(process, int(found[2]), client)
                try:
                    yield front
                finally:
                    for writer in front.writers:
                        writer.transport.abort()
            assert "Traceback" not in process.output()
