"""A log that a test writes by hand, one record at a time, with no event loop of its own."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from support.logs import opened, retried
from wakeline.events.facts.applications import Application
from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod, PodSpec
from wakeline.events.record import encode_event, encode_record
from wakeline.events.types.cluster import ApplicationDeclared, NodeObserved, PodObserved
from wakeline.events.types.lifecycle import TermClaimed


class HandwrittenLog:
    """A pod's UID is its name, and so is a writer's term."""

    start_ms = 1_767_225_600_000

    def __init__(self, address, **settings):
        self.address, self._settings = address, settings
        self._counts = {}
        self._use(lambda log: retried(log.bounds))

    def append(self, writer, *events):
        if writer not in self._counts:
            self._counts[writer] = 0
            self.append(writer, TermClaimed(writer, writer, "nobody held it"))
        time_ms = self.start_ms + 1000 * sum(self._counts.values())
        data = encode_record(
            writer, writer, self._counts[writer], time_ms, map(encode_event, events)
        )
        self._counts[writer] += 1
        self._use(lambda log: retried(lambda: log.append(writer, data)))

    def node(self, name):
        self.append("shim", NodeObserved(Node(f"node-{name}", name, {"cpu": 4000, "pods": 10}, {})))

    def pod(self, name, *, declared=True):
        if declared:
            self.append("shim", ApplicationDeclared(Application(name, "default", name, "label")))
        spec = PodSpec("wakeline", True, {"cpu": 8000, "pods": 1})
        self.append("shim", PodObserved(Pod(name, "default", name, name, spec)))

    def _use(self, act):
        async def main():
            async with opened(self.address, **self._settings) as log:
                await act(log)

        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, main()).result()
