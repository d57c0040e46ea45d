"""Models, pipelines and experiments that come, change and go, on servers that restart."""

from collections.abc import Callable

from wakeline.services.common.kube.interface import Json, Resource
from wakeline.services.common.kube.serving_kinds import EXPERIMENTS, MODELS, PIPELINES
from wakeline.services.simulation import serving
from wakeline.services.simulation.arithmetic import name_of
from wakeline.services.simulation.fuzz.workload import Workload

# Each name always asks for the same memory, in GiB.
_SIZES = {"m0": 0, "m1": 1, "m2": 1, "m3": 2}


class Models(Workload):
    def prepare(self) -> None:
        self._servers = [
            serving.add_server(self.world, "s0", ("sklearn", "xgboost")),
            serving.add_server(self.world, "s1", memory_bytes=3 << 30),
        ]
        for server in self._servers:
            server.load_s = self.chance.choice([0.01, 0.3, 3])
        for name in ("m0", "m1"):
            self.api.add(MODELS, self._model(name))

    def step(self) -> None:
        # Nothing is placed in the first seconds, and some steps should meet models that serve.
        self._later(self.chance.choice([0, 3, 6, 9, 12]), self._act)

    def _act(self) -> None:
        chance = self.chance
        first, second = chance.sample(list(_SIZES), 2)
        action = chance.choice(["model"] * 3 + ["pipeline", "experiment", "delete", "kill", "hang"])
        server = chance.choice(self._servers)
        if action == "model":
            self._apply(MODELS, self._model(first))
        elif action == "pipeline":
            self._apply(PIPELINES, serving.pipeline("chain", first, second))
        elif action == "experiment":
            weights = {first: chance.randrange(2), second: chance.randrange(3)}
            self._apply(EXPERIMENTS, serving.experiment("split", weights))
        elif action == "delete":
            resource = chance.choice([MODELS, MODELS, PIPELINES, EXPERIMENTS])
            if found := self.pick(resource):
                self.api.delete(resource, "default", name_of(found))
        elif action == "kill":
            server.kill()
            self._later(chance.choice([0, 1, 5]), server.start)
        else:
            server.hangs = True
            self._later(chance.choice([1, 8]), lambda: setattr(server, "hangs", False))

    def _later(self, delay_s: float, act: Callable[[], object]) -> None:
        """Until it has happened, the world does not count as at rest."""

        def land() -> None:
            self.world.network.in_flight -= 1
            act()

        self.world.network.in_flight += 1
        self.world.later(delay_s, land)

    def _model(self, name: str) -> Json:
        chance = self.chance
        return serving.model(
            name,
            f"/models/{name}/{chance.choice(['1', '1', '2', '3', 'broken', 'missing'])}",
            replicas=chance.choice([0, 1, 1, 1, 2, 2, 3]),
            memory=f"{_SIZES[name]}Gi",
            requirements=[chance.choice(["sklearn", "sklearn", "xgboost"])],
        )

    def _apply(self, resource: Resource, manifest: Json) -> None:
        if self.api.find(resource, "default", name_of(manifest)):
            self.api.patch(resource, "default", name_of(manifest), {"spec": manifest["spec"]})
        else:
            self.api.add(resource, manifest)
