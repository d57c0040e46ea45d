"""What the benchmarks on a real API server share: the contestants, and a stopwatch on binds."""

import asyncio
import http.client
import json
import ssl
import statistics
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, aclosing, closing
from pathlib import Path

import orjson
import psutil
import uvloop

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from support import device_objects as devices
from support.control_plane import ControlPlane
from support.nats import NatsServer
from support.objects import node, pod
from support.programs import shared_path, until
from support.services import Services
from wakeline.services.common.formats.manifests.kinds import TAKEN
from wakeline.services.common.kube.client import Client
from wakeline.services.common.kube.interface import PODS
from wakeline.services.common.kube.kubeconfig import find_access
from wakeline.services.common.kube.reading.common import read_identity
from wakeline.services.shim.binder import CONCURRENT_BINDS

__all__ = ["ControlPlane", "NatsServer", "devices", "node", "pod", "shared_path", "until"]
UNBOUND = "/api/v1/pods?fieldSelector=spec.nodeName%3D"


def cpu_of(*pids):
    return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)


class Contestant:
    def processes(self):
        raise NotImplementedError

    def peak_mib(self):
        """The sum of each process's highest resident size, by name and in all."""
        peaks = {}
        for name, pid in self.processes().items():
            lines = Path(f"/proc/{pid}/status").read_text().splitlines()
            peaks[name] = next(int(x.split()[1]) for x in lines if x.startswith("VmHWM")) // 1024
        return peaks | {"all": sum(peaks.values())}

    def cpu_s(self):
        return {name: cpu_of(pid) for name, pid in self.processes().items()}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class Wakeline(Contestant):
    """Three processes with default settings. nats-server, like etcd, is running already."""

    name = "Wakeline"

    def __init__(self, plane, tree=None):
        """With a `tree`, it runs the code of that checkout."""
        self._env = {"PYTHONPATH": str(tree / "src")} if tree else None
        self._stack = ExitStack()
        folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
        self.nats = self._stack.enter_context(NatsServer(folder / "nats"))
        self.services = self._stack.enter_context(Services(folder, self.nats.url, plane.kubeconfig))

    def start(self):
        for role in ("controller", "shim", "scheduler"):
            self.services.start(role, env=self._env)

    def kill(self):
        self.services.stop()

    def close(self):
        self._stack.__exit__(*sys.exc_info())

    def processes(self):
        pids = {name: child.pid for name, child in self.services.children.items()}
        return pids | {"nats": self.nats.process.pid}


class KubeScheduler(Contestant):
    name = "kube-scheduler"

    def __init__(self, plane):
        self._plane = plane
        self._child = None

    def start(self):
        self._child = self._plane.run_scheduler("wakeline")

    def kill(self):
        if self._child:
            self._child.kill()

    close = kill

    def processes(self):
        return {self.name: self._child.pid}


class BindTimes:
    """When each pod stopped being unbound, from a watch that costs every contestant the same."""

    def __init__(self, plane):
        self.by_name = {}
        self._plane = plane
        # With a selector, the server would read every pod.
        self._version = plane.get("/api/v1/pods?limit=1")["metadata"]["resourceVersion"]
        self._done = False
        self._thread = threading.Thread(target=self._watch)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done = True
        self._thread.join()

    def wait_for(self, count, quiet_s=60):
        """Until so many are bound, or none has been for a while. Returns the last bind's time."""
        began = time.monotonic()
        while len(self.by_name) < count:
            assert self._thread.is_alive(), "the watch on binds ended"
            last = next(reversed(self.by_name.copy().values()), began + 60)
            if time.monotonic() - last > quiet_s:
                break
            time.sleep(0.1)
        assert self.by_name, "nothing was bound"
        return max(self.by_name.values())

    def _watch(self):
        trust = ssl.create_default_context(cafile=self._plane.ca_path)
        headers = {
            "Authorization": f"Bearer {self._plane.token}",
            "Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
        }
        link = http.client.HTTPSConnection("127.0.0.1", self._plane.port, context=trust)
        with closing(link):
            # The server also ends a watch that falls behind.
            while not self._done:
                query = f"watch=1&timeoutSeconds=3&resourceVersion={self._version}"
                link.request("GET", f"{UNBOUND}&{query}", None, headers)
                for line in link.getresponse():
                    change = orjson.loads(line)
                    assert change["type"] != "ERROR", change
                    metadata = change["object"]["metadata"]
                    self._version = metadata["resourceVersion"]
                    if change["type"] == "DELETED":
                        self.by_name[metadata["name"]] = time.monotonic()


def create(plane, manifests):
    """Create objects as fast as the API server takes them."""

    async def send(kube, queue):
        for body in queue:
            resource = next(each for each in TAKEN if each.kind == body["kind"])
            await kube.create(resource, body["metadata"].get("namespace", ""), body)

    async def main():
        kube, queue = Client(find_access(plane.kubeconfig, None)), iter(manifests)
        await asyncio.gather(*(send(kube, queue) for _ in range(16)))
        await kube.close()

    uvloop.run(main())


def bare_binds_s(plane, node_names):
    """The ceiling: how long concurrent bind calls alone take, with no decision and no start-up."""

    async def send(kube, queue):
        for number, each in queue:
            target = node_names[number % len(node_names)]
            await kube.bind(each.namespace, each.name, each.uid, each.resource_version, target)

    async def main():
        kube = Client(find_access(plane.kubeconfig, None))
        async with aclosing(kube.list_pages(PODS)) as pages:
            pods = [read_identity(raw) async for page in pages for raw in page.items]
        began, queue = time.monotonic(), enumerate(pods)
        await asyncio.gather(*(send(kube, queue) for _ in range(CONCURRENT_BINDS)))
        took_s = time.monotonic() - began
        await kube.close()
        return took_s

    return uvloop.run(main())


def spread(values, digits=0):
    """The median, with the range if there were several runs."""
    middle, low, high = (f"{pick(values):,.{digits}f}" for pick in (statistics.median, min, max))
    return middle if len(values) == 1 else f"{middle} ({low} to {high})"


def ratios(ours, theirs):
    """Run by run, since neighbours in time saw the machine in the most alike state."""
    return spread([mine / other for mine, other in zip(ours, theirs, strict=True)], 2)


def save(path, results):
    if path:
        Path(path).write_text(json.dumps(results, indent=1) + "\n")
