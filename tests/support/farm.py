"""Two MLServers with their agents, a gateway, and the services behind them, as processes."""

import json
import re
import shutil
import threading
from contextlib import contextmanager

from support.mlserver import CLASSES, REQUEST, MLServer, call, train
from support.nats import NatsServer
from support.programs import CHECKOUT, free_port, until
from support.services import Services
from wakeline.services.controller.conditions import condition_in
from wakeline.services.simulation.serving import experiment, model, pipeline

API = "/apis/wakeline.dev/v1alpha1/namespaces/default"


def read_only_rights():
    """The Read row of the manual's table of permissions."""
    page = (CHECKOUT / "docs/reference/permissions.md").read_text()
    row = re.search(r"^\| Read \|(.+)\|(.+)\|$", page, re.M)
    cells = (re.findall("`(.+?)`", cell.replace("CLUSTER", "default")) for cell in row.groups())
    return dict(zip(("publish", "subscribe"), cells, strict=True))


class Farm:
    def __init__(self, plane, folder, stack):
        self.plane = plane
        self.servers = {name: stack.enter_context(MLServer(folder / name)) for name in "ab"}
        self.files = train(folder / "trained")
        users = [
            {"user": "writer", "password": "w"},
            {"user": "reader", "password": "r", "permissions": read_only_rights()},
        ]
        rights = f"authorization {json.dumps({'users': users})}\nno_auth_user: writer"
        self.nats = stack.enter_context(NatsServer(folder / "nats", rights))
        self.services = stack.enter_context(Services(folder, self.nats.url, plane.kubeconfig))
        self.address = f"127.0.0.1:{free_port()}"
        reader = ("--nats-user", "reader", "--nats-password", "r")
        self.metrics = f"127.0.0.1:{free_port()}"
        self.services.start(
            "gateway", "--listen", self.address, "--metrics-listen", self.metrics, *reader
        )
        gateway = self.services["gateway"]
        until("the gateway to wait for a log", lambda: "tried again" in gateway.output())
        self.services.start_all(["controller", "scheduler"])
        for name, server in self.servers.items():
            self.services.start(
                *("agent", "--name", name, "--server-url", server.url, "--memory", "4Gi"),
                *("--model-dir", server.model_dir, "--capabilities", "sklearn,mlserver"),
                *("--allow-path", self.files, "--drain-seconds", "1"),
                name=name,
            )

    def revive(self):
        for child in (*self.servers.values(), *self.services.children.values()):
            if not child.running:
                child.start()

    def wipe_log(self):
        self.nats.kill()
        shutil.rmtree(self.nats.store)
        self.nats.start()

    def model(self, name, files=None, **spec):
        return model(name, str(self.files / (files or name)), requirements=["sklearn"], **spec)

    def objects(self):
        kinds = ("models", "pipelines", "experiments")
        found = (each for kind in kinds for each in self.plane.items(f"{API}/{kind}"))
        return {each["metadata"]["name"]: each for each in found}

    def conditions(self):
        return {
            name: condition_in(each.get("status", {}), "Ready")
            for name, each in self.objects().items()
            if each.get("status", {}).get("observedGeneration") == each["metadata"]["generation"]
        }

    def wait_for(self, status, *names):
        def reached():
            conditions = self.conditions()
            return all(conditions.get(name, {}).get("status") == status for name in names)

        until(f"Ready={status} on {names}", reached, 120)

    def serve(self, *manifests):
        for manifest in manifests:
            self.plane.apply(manifest)
        self.wait_for("True", *(each["metadata"]["name"] for each in manifests))

    def predict(self, name):
        """How much the answer is above the true classes, which tells the model; or the error."""
        status, body, _ = call(f"http://{self.address}/v2/models/{name}/infer", REQUEST)
        if status != 200:
            return f"{status}: {body}"
        (offset,) = {a - b for a, b in zip(body["outputs"][0]["data"], CLASSES, strict=True)}
        return offset

    def serve_the_usual(self):
        self.revive()
        self.serve(
            self.model("iris", server="a"),
            *(self.model(name) for name in ("plus-ten", "scaler", "on-scaled")),
            pipeline("chain", "scaler", "on-scaled"),
            experiment("split", {"iris": 1, "plus-ten": 1}),
        )
        self.wait_for_the_usual()

    def wait_for_the_usual(self):
        expected = {"iris": 0, "plus-ten": 10, "chain.pipeline": 20}
        until("predictions", lambda: {n: self.predict(n) for n in expected} == expected, 120)
        self.wait_for("True", "iris", "plus-ten", "chain", "split")

    @contextmanager
    def steady_load(self, name):
        seen, done = [], threading.Event()

        def ask():
            while not done.wait(0.01):
                seen.append(self.predict(name))

        askers = [threading.Thread(target=ask) for _ in range(2)]
        for asker in askers:
            asker.start()
        try:
            until("the first answers", lambda: len(seen) > 10)
            yield seen
        finally:
            done.set()
            for asker in askers:
                asker.join()
