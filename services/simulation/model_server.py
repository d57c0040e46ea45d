"""A model server and its disk in memory, behind the interfaces that agents and gateways use."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextvars import Context

import orjson

from wakeline.events.facts.models import Version
from wakeline.services.agent.ports import INDEX_TIMEOUT_S, Index, LoadError, ServerDown
from wakeline.services.gateway.calls import JSON, Answer, NoAnswer, Request
from wakeline.services.simulation.loop import refuse_if_crashed


class SimulatedModelServer:
    """A `ModelServer` and a `Store`. Its disk outlives a kill, and what it has loaded does not.

    An address that ends in `missing` cannot be fetched, and one that ends in `broken` does not
    load. A model answers with its inputs, and names its address in the `parameters`.
    """

    def __init__(self, *, load_s: float = 0.2) -> None:
        self.load_s = load_s
        self.running = True
        # While set, connections are taken and never answered.
        self.hangs = False
        self.refuses_loads = False
        self.disk: dict[str, Version] = {}
        self.held: Index = {}
        self.loads: Counter[str] = Counter()
        self.fetches = self.reloads = 0
        self.on_unload: list[Callable[[str], None]] = []
        self._life = 0

    def kill(self) -> None:
        self.running = self.hangs = False
        self.held = {}
        self._life += 1

    def start(self) -> None:
        self.running = True

    def loaded(self) -> list[Version]:
        return [self.disk[id] for id, state in self.held.items() if state == "loaded"]

    async def index(self) -> Index:
        await self._arrive()
        return {id: state for id, state in self.held.items() if id in self.disk}

    async def load(self, name: str) -> None:
        await self._arrive()
        if name not in self.disk:
            raise LoadError(f"the server answered 404: Model {name} not found")
        self.loads[name] += 1
        self.reloads += self.held.get(name) == "loaded"
        self.held.setdefault(name, "loading")
        loop, life = asyncio.get_running_loop(), self._life
        fails = self.refuses_loads or self.disk[name].storage_uri.endswith("broken")

        def finish() -> None:
            if life == self._life and name in self.held:
                if fails:
                    del self.held[name]
                else:
                    self.held[name] = "loaded"
            ended.set()

        # The load goes on although its caller has died.
        ended = asyncio.Event()
        loop.call_later(self.load_s, finish, context=Context())
        await ended.wait()
        if life != self._life:
            raise ServerDown("Server disconnected")
        if fails:
            raise LoadError("the server answered 500: the files are no model")

    async def unload(self, name: str) -> None:
        await self._arrive()
        if self.held.pop(name, None) == "loaded":
            for observe in self.on_unload:
                observe(name)

    async def answer(self, name: str, request: Request) -> Answer:
        life = self._life
        await asyncio.sleep(0.005)
        while self.hangs:
            await asyncio.sleep(0.5)
        if not self.running or life != self._life:
            raise NoAnswer("Connection refused")
        if name not in self.held:
            return _json(404, {"error": f"Model {name} not found"})
        if self.held[name] == "loading":
            return _json(400, {"error": f"Model {name} is not ready yet."})
        if request.body is None:
            return _json(200, {"name": name})
        origin = {"uri": self.disk[name].storage_uri}
        outputs = orjson.loads(request.body)["inputs"]
        return _json(200, {"model_name": name, "parameters": origin, "outputs": outputs})

    async def versions(self) -> list[Version]:
        return list(self.disk.values())

    async def fetch(self, version: Version) -> None:
        await asyncio.sleep(self.load_s / 2)
        refuse_if_crashed()
        if version.storage_uri.endswith("missing"):
            raise LoadError(f"cannot fetch {version.storage_uri}: No such file or directory")
        self.fetches += 1
        self.disk[version.id] = version

    async def remove(self, id: str) -> None:
        refuse_if_crashed()
        self.disk.pop(id, None)

    async def _arrive(self) -> None:
        await asyncio.sleep(0.001)
        refuse_if_crashed()
        if self.hangs:
            await asyncio.sleep(INDEX_TIMEOUT_S)
            raise ServerDown(f"no answer came in {INDEX_TIMEOUT_S} s")
        if not self.running:
            raise ServerDown("Connection refused")


def _json(status: int, body: object) -> Answer:
    return Answer(status, orjson.dumps(body), {"Content-Type": JSON})
