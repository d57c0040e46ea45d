"""Two copies of each service behind loopback proxies, and all that is done to them."""

import time
from collections import Counter
from contextlib import ExitStack

from support.proxy import Proxy
from support.services import Services

ROLES = ("controller", "shim", "scheduler")


class Deployment(ExitStack):
    def __init__(self, folder, plane, nats):
        super().__init__()
        self.plane = plane
        self.nats = nats
        self.services = self.enter_context(Services(folder, nats.url))
        self.links = {}

    def start(self):
        for role in ROLES:
            for name in (f"{role}-1", f"{role}-2"):
                to_nats = [self.enter_context(Proxy(each.port)) for each in self.nats.servers]
                self.links[name, "log"] = to_nats
                kubeconfig = None
                if role != "scheduler":
                    to_kube = self.enter_context(Proxy(self.plane.port))
                    self.links[name, "kube"] = [to_kube]
                    server, user = f"https://127.0.0.1:{to_kube.port}", {"token": self.plane.token}
                    kubeconfig = self.plane.write_kubeconfig(name, user, server=server)
                address = ",".join(f"nats://127.0.0.1:{proxy.port}" for proxy in to_nats)
                flags = ("--log", address, "--replicas", 3)
                self.services.start(role, *flags, name=name, kubeconfig=kubeconfig)


class Faults:
    """Each fault names its target and how it is healed. Faults on different targets overlap."""

    def __init__(self, deployment, chance):
        self.deployment = deployment
        self.chance = chance
        self.counts = Counter()
        self._open = {}
        self.weights = {
            self.kill_service: 6,
            self.pause_service: 5,
            self.kill_stream_leader: 3,
            self.cut_link: 3,
            self.black_hole_link: 2,
            self.restart_api_server: 1,
            self.stop_service: 2,
            self.start_era: 1,
        }

    def run(self, seconds, gap_s, tell):
        """One of each kind comes first, so that a short run has them all."""
        began, first = time.monotonic(), list(self.weights)
        while first or time.monotonic() - began < seconds:
            self.heal(time.monotonic())
            fault = (
                first[0]
                if first
                else self.chance.choices(*zip(*self.weights.items(), strict=True))[0]
            )
            if target := fault():
                first = first[1:]
                self.counts[fault.__name__] += 1
                tell(f"{time.monotonic() - began:7.1f} s  {fault.__name__} {target}")
                time.sleep(self.chance.uniform(0, 2 * gap_s))
            time.sleep(0.1)
        self.heal(float("inf"))

    def heal(self, now_s):
        for target, (due_s, heal) in list(self._open.items()):
            if due_s <= now_s:
                del self._open[target]
                heal()
        for name, child in self.deployment.services.children.items():
            if name not in self._open:
                child.check_running()

    def kill_service(self):
        name, child = self._service()
        return self._strike(name, child.kill, child.start)

    def stop_service(self):
        name, child = self._service()
        return self._strike(name, child.terminate, child.start)

    def pause_service(self):
        name, child = self._service()
        return self._strike(name, child.pause, child.resume)

    def kill_stream_leader(self):
        leader = None if "nats" in self._open else self.deployment.nats.stream_leader()
        return leader and self._strike("nats", leader.kill, leader.start)

    def cut_link(self):
        return self._break_link(Proxy.cut)

    def black_hole_link(self):
        return self._break_link(Proxy.black_hole)

    def restart_api_server(self):
        plane = self.deployment.plane
        return self._strike("kube-apiserver", plane.stop_api_server, plane.start_api_server)

    def start_era(self):
        return self.deployment.services.run("reset").returncode == 0 and "log"

    def _service(self):
        return self.chance.choice(sorted(self.deployment.services.children.items()))

    def _break_link(self, how):
        target, proxies = self.chance.choice(sorted(self.deployment.links.items()))
        return self._strike(
            " to ".join(target),
            lambda: [how(proxy) for proxy in proxies],
            lambda: [proxy.heal() for proxy in proxies],
        )

    def _strike(self, target, harm, heal):
        if target in self._open:
            return None
        harm()
        self._open[target] = (time.monotonic() + self.chance.uniform(0, 6), heal)
        return target
