"""The gateway's work, apart from HTTP: find what a name means, and get it an answer."""

import asyncio
import contextlib
import random
from collections import Counter
from functools import partial

from wakeline.events.facts.models import Declared, Experiment, Model, Pipeline
from wakeline.services.common.runtime.follower import Follower
from wakeline.services.gateway.balancer import Around, Balancer, not_serving
from wakeline.services.gateway.budget import DEFAULT_IN_FLIGHT_BYTES, MIRRORS, Budget
from wakeline.services.gateway.calls import Answer, Rejected, Request, Send
from wakeline.services.gateway.pipelines import run_pipeline
from wakeline.services.gateway.routes import Routes

MOST_MIRRORED = 64
_SUFFIXES = (Pipeline.kind, Experiment.kind)


class Gateway:
    """It only reads the log. `timeout_s` limits each call to a server."""

    def __init__(
        self,
        send: Send,
        chance: random.Random,
        *,
        timeout_s: float = 60,
        in_flight_bytes: int = DEFAULT_IN_FLIGHT_BYTES,
        around_calls: Around | None = None,
    ) -> None:
        self.routes = Routes()
        self.budget = Budget(in_flight_bytes)
        self._balancer = Balancer(self.routes, send, timeout_s, around_calls)
        self._chance = chance
        self._copies_by_model: Counter[str] = Counter()
        self._tasks: asyncio.TaskGroup | None = None

    async def follow(self, follower: Follower) -> None:
        """Keep the routes in step with the log. Mirrored requests end when this does."""
        self.routes.follow(follower)
        async with asyncio.TaskGroup() as self._tasks:
            try:
                while True:
                    seen = self._refresh()
                    self._balancer.leave_lost_servers()
                    await follower.until(partial(self._has_changed, seen))
            finally:
                self._tasks = None

    def _refresh(self) -> object:
        self.routes.refresh()
        return self.routes.models, self.routes.models.revision

    def _has_changed(self, seen: object) -> bool:
        return self._refresh() != seen

    async def infer(self, namespace: str, name: str, request: Request) -> Answer:
        try:
            spec = self._resolve(namespace, name)
            if isinstance(spec, Pipeline):
                return await run_pipeline(spec, request, partial(self._call_step, namespace))
            return await self._call(spec, request)
        except Rejected as rejected:
            return rejected.answer()

    async def metadata(self, namespace: str, name: str, request: Request) -> Answer:
        try:
            return await self._balancer.call(self._model(namespace, name), request)
        except Rejected as rejected:
            return rejected.answer()

    def check_route(self, namespace: str, name: str) -> None:
        """Raises Rejected if a request has nowhere to go, whatever its body."""
        spec = self._resolve(namespace, name)
        if isinstance(spec, Model) and not self.routes.of(spec):
            raise not_serving(spec)

    def check_ready(self, namespace: str, name: str) -> None:
        """Raises Rejected unless a request would have a server that is up for every call."""
        if not self._is_ready(self._resolve(namespace, name)):
            raise Rejected(503, f"{name} is not ready.")

    def _resolve(self, namespace: str, name: str) -> Declared:
        """A model's exact name comes first, since it may itself end in `.pipeline`."""
        stem, _, kind = name.rpartition(".")
        if kind not in _SUFFIXES or self.routes.find(Model.kind, namespace, name):
            return self.routes.experiment_on(namespace, name) or self._model(namespace, name)
        spec = self._find(kind, namespace, stem)
        if spec.problem:
            raise Rejected(503, f"The {kind} {stem} is invalid: {spec.problem}.")
        return spec

    def _find(self, kind: str, namespace: str, name: str) -> Declared:
        if not self.routes.known:
            raise Rejected(503, "The gateway has not yet read the log.")
        spec: Declared | None = self.routes.find(kind, namespace, name)
        if spec is None:
            raise Rejected(404, f"There is no {kind} {name} in the namespace {namespace}.")
        return spec

    def _model(self, namespace: str, name: str) -> Model:
        model = self._find(Model.kind, namespace, name)
        assert isinstance(model, Model)
        return model

    def _is_ready(self, spec: Declared | None) -> bool:
        if isinstance(spec, Model):
            return any(not route.doubtful for route in self.routes.of(spec))
        if isinstance(spec, Experiment):
            return any(self._is_ready(model) for model, _ in self._candidates(spec))
        return spec is not None and all(
            self._is_ready(self._step(spec.namespace, name)) for name in spec.uses()
        )

    def _step(self, namespace: str, name: str) -> Declared | None:
        found: Declared | None = self.routes.experiment_on(namespace, name)
        return found or self.routes.find(Model.kind, namespace, name)

    async def _call_step(self, namespace: str, name: str, request: Request) -> Answer:
        if spec := self._step(namespace, name):
            return await self._call(spec, request)
        raise Rejected(503, f"The step {name} has no model.")

    async def _call(self, spec: Declared, request: Request) -> Answer:
        if not self.routes.known:
            raise Rejected(503, "The gateway has not yet read the log.")
        if isinstance(spec, Experiment):
            self._mirror(spec, request)
            spec = self._draw(spec)
        assert isinstance(spec, Model)
        return await self._balancer.call(spec, request)

    def _candidates(self, experiment: Experiment) -> list[tuple[Model, int]]:
        find = partial(self.routes.find, Model.kind, experiment.namespace)
        found = ((find(each.name), each.weight) for each in experiment.candidates if each.weight)
        return [(model, weight) for model, weight in found if model and self.routes.of(model)]

    def _draw(self, experiment: Experiment) -> Model:
        """A candidate that does not serve gives its share to the others."""
        loaded = self._candidates(experiment)
        serving = [pair for pair in loaded if self._is_ready(pair[0])] or loaded
        if serving:
            return self._chance.choices(serving, [weight for _, weight in serving])[0][0]
        default: Model | None = self.routes.find(
            Model.kind, experiment.namespace, experiment.default
        )
        if default is None:
            raise Rejected(503, f"No candidate of the experiment {experiment.name} serves.")
        return default

    def _mirror(self, experiment: Experiment, request: Request) -> None:
        """The caller never waits for the mirror, and copies are dropped while it is behind."""
        model = self.routes.find(Model.kind, experiment.namespace, experiment.mirror)
        if not model or not self._tasks or self._copies_by_model[model.uid] >= MOST_MIRRORED:
            return
        if self._chance.random() * 100 < experiment.mirror_percent:
            self._copies_by_model[model.uid] += 1
            self._tasks.create_task(self._send_copy(model, request))

    async def _send_copy(self, model: Model, request: Request) -> None:
        try:
            with contextlib.suppress(Rejected):
                async with self.budget.hold(MIRRORS) as hold:
                    hold.take(len(request.body or b""))
                    copy = Request(request.body, request.headers, hold.take)
                    await self._balancer.call(model, copy)
        finally:
            self._copies_by_model -= Counter([model.uid])
