"""The ConfigMap that holds a set's autoscaler state, behind a cache that may outlive its owner.

The cache is keyed by name, like the ConfigMap. Its contents are dropped if the owner's UID changes.
"""

from wakeline.events.facts.workers import WORKER_SET_LABEL, WorkerSet
from wakeline.services.common.kube.interface import (
    CONFIG_MAPS,
    Conflict,
    Json,
    Kube,
    NotFound,
    Refused,
)
from wakeline.services.controller.workers.pods import may_take_over, owner_reference, owning_set

_MOST_TRIES = 5


class StateStore:
    def __init__(self, kube: Kube, namespace: str, set_name: str) -> None:
        self.name = f"autoscaler-{set_name}"
        self._kube, self._namespace = kube, namespace
        self._loaded = False
        self._owner_uid = ""
        self._data: dict[str, str] = {}
        # The metadata last seen in Kubernetes, or None if the ConfigMap does not exist.
        self._metadata: Json | None = None
        self._changed = False

    async def read(self, owner: WorkerSet) -> dict[str, str]:
        """Only the first call reads from Kubernetes."""
        if not self._loaded:
            if found := await self._fetch():
                self._owner_uid, self._data = owning_set(found), found.get("data") or {}
            self._loaded = True
        self._take_over(owner)
        return dict(self._data)

    def put(self, owner: WorkerSet, data: dict[str, str]) -> None:
        self._take_over(owner)
        self._changed |= data != self._data
        self._data = dict(data)

    async def flush(self, owner: WorkerSet) -> None:
        """Write it if it has changed. After a failure the change is kept for the next flush."""
        self._take_over(owner)
        tries = 0
        while self._changed:
            tries += 1
            existed = self._metadata is not None
            try:
                await self._write(owner)
            except (NotFound, Conflict) as fault:
                if tries == _MOST_TRIES or (isinstance(fault, NotFound) and not existed):
                    raise
                if isinstance(fault, NotFound):
                    self._metadata = None
                else:
                    await self._fetch()

    def _take_over(self, owner: WorkerSet) -> None:
        if owner.uid != self._owner_uid:
            self._owner_uid, self._data = owner.uid, {}
            self._changed = self._metadata is not None

    async def _write(self, owner: WorkerSet) -> None:
        seen = self._metadata or {}
        # No UID is sent: with one, an update of a collected ConfigMap would be a conflict, and
        # cost a read, where it is now simply not found.
        metadata: Json = {
            **{key: seen[key] for key in ("resourceVersion", "annotations") if key in seen},
            "name": self.name,
            "labels": {**seen.get("labels", {}), WORKER_SET_LABEL: owner.name},
            "ownerReferences": [owner_reference(owner)],
        }
        call = self._kube.update if seen else self._kube.create
        body = {"metadata": metadata, "data": self._data}
        self._metadata = (await call(CONFIG_MAPS, self._namespace, body))["metadata"]
        self._changed = False

    async def _fetch(self) -> Json | None:
        try:
            found = await self._kube.get(CONFIG_MAPS, self._namespace, self.name)
        except NotFound:
            self._metadata = None
            return None
        if not may_take_over(found):
            raise Refused("it belongs to something else. Delete it, or rename the WorkerSet.")
        self._metadata = found["metadata"]
        return found
