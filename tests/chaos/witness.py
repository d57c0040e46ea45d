"""Independent witnesses of Kubernetes and of the log. They use none of Wakeline's code."""

import asyncio
import hashlib
import http.client
import json
import ssl
import threading
import time
from collections import Counter
from contextlib import closing, suppress

import nats

from support.control_plane import ApiError

PODS = "/api/v1/namespaces/default/pods"
NO_ANSWER = (OSError, http.client.HTTPException, ApiError)
STREAM = "wakeline-default"
GPU = "nvidia.com/gpu"


def asked_by(pod):
    """Its whole cores and GPUs. The nodes have memory to spare."""
    requests = pod["spec"]["containers"][0]["resources"]["requests"]
    return {name: int(requests[name]) for name in ("cpu", GPU) if name in requests}


def node_of(pod):
    return pod["spec"].get("nodeName")


def label(pod, key):
    return pod["metadata"].get("labels", {}).get(key)


class Background:
    """Calls `step` in a thread until the block ends. A crash of that thread fails the run."""

    def __enter__(self):
        self.stopping = threading.Event()
        self._crash = None
        self._thread = threading.Thread(target=self._loop)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self._thread.join()
        if self._crash:
            raise self._crash

    def _loop(self):
        try:
            while not self.stopping.is_set():
                try:
                    self.step()
                except NO_ANSWER:
                    time.sleep(0.2)
        except BaseException as crash:
            self._crash = crash


class PodWitness(Background):
    """Checks every state that the watch shows. After an API server restart it lists again."""

    def __init__(self, plane, node_room):
        self.plane = plane
        self.node_room = node_room
        self.pods = {}
        self.first_node = {}
        self.violations = []
        self._version = None

    def free_room(self):
        free = {name: Counter(room) for name, room in self.node_room.items()}
        for pod in list(self.pods.values()):
            if node_of(pod):
                free[node_of(pod)].subtract(asked_by(pod))
        return free

    def see(self, change, pod):
        uid, node = pod["metadata"]["uid"], node_of(pod)
        if change == "DELETED":
            self.pods.pop(uid, None)
            return
        self.pods[uid] = pod
        if node and self.first_node.setdefault(uid, node) != node:
            self.violations.append(f"{pod['metadata']['name']} was bound twice")
        if node and min(self.free_room()[node].values()) < 0:
            self.violations.append(f"{node} is overbooked by {pod['metadata']['name']}")
        loners = [each for each in self.pods.values() if label(each, "loner")]
        if node and sum(node_of(each) == node for each in loners) > 1:
            self.violations.append(f"anti-affinity is broken on {node}")

    def step(self):
        if self._version is None:
            listed = self.plane.get(PODS)
            self.pods = {pod["metadata"]["uid"]: pod for pod in listed["items"]}
            for pod in listed["items"]:
                self.see("ADDED", pod)
            self._version = listed["metadata"]["resourceVersion"]
        trust = ssl.create_default_context(cafile=self.plane.ca_path)
        link = http.client.HTTPSConnection("127.0.0.1", self.plane.port, context=trust, timeout=30)
        with closing(link):
            query = f"watch=1&timeoutSeconds=2&resourceVersion={self._version}"
            link.request(
                "GET", f"{PODS}?{query}", None, {"Authorization": f"Bearer {self.plane.token}"}
            )
            reply = link.getresponse()
            if reply.status != 200:
                raise ApiError(reply.status, "no watch")
            for line in filter(lambda line: line.endswith(b"\n"), reply):
                change = json.loads(line)
                if change["type"] == "ERROR":
                    self._version = None
                    return
                self._version = change["object"]["metadata"]["resourceVersion"]
                self.see(change["type"], change["object"])


class LogWitness(Background):
    """Reads each record soon after it is stored, as its writer does, and keeps its hash."""

    def __init__(self, address):
        self.address = address
        self.hashes = []

    def step(self):
        asyncio.run(self._read(self.hashes, self.stopping.is_set))

    def lost(self):
        """The sequences that the log no longer holds as they were read."""
        now, deadline = [], time.monotonic() + 300

        def done():
            return len(now) >= len(self.hashes) or time.monotonic() > deadline

        while not done():
            asyncio.run(self._read(now, done))
        return [n + 1 for n, was in enumerate(self.hashes) if now[n : n + 1] != [was]]

    async def _read(self, hashes, done):
        async def quiet(_):
            pass

        with suppress(nats.errors.Error, TimeoutError):
            client = await nats.connect(self.address.split(","), error_cb=quiet)
            try:
                manager = client.jsm(timeout=1)
                while not done():
                    try:
                        message = await manager.get_msg(STREAM, len(hashes) + 1)
                        hashes.append(hashlib.sha256(message.data).digest())
                    except nats.js.errors.NotFoundError:
                        await asyncio.sleep(0.1)
            finally:
                await client.close()
