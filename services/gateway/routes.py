"""Where a request can go, read straight from a follower's fold."""

import asyncio
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from wakeline.events.base import CONTROLLER
from wakeline.events.facts.models import Declared, Experiment, Model
from wakeline.projections.models import Models
from wakeline.projections.state import State
from wakeline.services.common.runtime.follower import Follower

# How long the routes of an earlier log or era outlast the controller's sync in the new one.
_KEEP_EARLIER_S = 600


class Route(Struct, frozen=True, gc=False):
    """One loaded replica. A server that is `doubtful` is only a last resort."""

    server: str
    url: str
    name_on_server: str
    doubtful: bool


class Routes:
    """When the log is wiped or an era starts, the earlier fold fills in until writers report."""

    def __init__(self) -> None:
        self._follower: Follower | None = None
        self._state = State()
        self._earlier: list[Models] = []
        self._forget_at_s: float | None = None
        # False until the log has been read to its end once.
        self.known = False

    def follow(self, follower: Follower) -> None:
        self._follower = follower

    def refresh(self) -> None:
        """Call it after each batch of records."""
        follower = self._follower
        if follower is None:
            return
        if follower.state is not self._state:
            if self.known and (self._state.models.servers or self._state.models.models):
                self._earlier = [self._state.models, *self._earlier[:3]]
            self._state, self._forget_at_s = follower.state, None
        self.known |= follower.at_head
        if self._earlier and all(map(self._has_synced, self.models.tables)):
            now_s = asyncio.get_running_loop().time()
            self._forget_at_s = self._forget_at_s or now_s + _KEEP_EARLIER_S
            if now_s >= self._forget_at_s:
                self._earlier = []

    @property
    def models(self) -> Models:
        return self._state.models

    def find(self, kind: str, namespace: str, name: str) -> Any:
        for models in self._declaring(kind):
            spec: Declared | None = models.tables[kind].named(namespace, name)
            if spec:
                return None if spec.deleting else spec
        return None

    def experiment_on(self, namespace: str, model: str) -> Experiment | None:
        found = (
            models.experiment_on(namespace, model) for models in self._declaring(Experiment.kind)
        )
        return next(filter(None, found), None)

    def of(self, model: Model) -> list[Route]:
        routes: list[Route] = []
        folds = [self._state.models, *self._earlier]
        for age, models in enumerate(folds):
            for slot in models.of_model.get(model.uid, {}).values():
                server = models.servers.get(slot.server)
                outdated = any(slot.server in newer.servers for newer in folds[:age])
                if server and slot.routed and not outdated:
                    doubtful = age > 0 or not models.is_up(slot.server)
                    routes.append(Route(slot.server, server.url, slot.version.id, doubtful))
        return routes

    def _declaring(self, kind: str) -> Iterator[Models]:
        yield self._state.models
        if not self._has_synced(kind):
            yield from self._earlier

    def _has_synced(self, kind: str) -> bool:
        return self._state.writers.has_synced(CONTROLLER, f"{kind}s")
