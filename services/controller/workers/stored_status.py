"""A set's status as stored in Kubernetes. It records a suspension's phase, so it must be exact.

The watch may lag behind the controller's own writes, so their replies are trusted first.
"""

from collections import deque

from wakeline.services.common.kube.interface import WORKER_SETS, Json, Kube, KubeError, NotFound
from wakeline.services.common.kube.reading.worker_sets import Wanted


class StoredStatus:
    def __init__(self, kube: Kube, wanted: Wanted) -> None:
        self.value = wanted.status
        self._kube = kube
        self._fact = wanted.fact
        self._version = self._watched_version = wanted.version
        self._known_versions = deque([wanted.version], maxlen=64)
        self._newest_generation = wanted.fact.generation
        self._in_doubt = False
        self._gone = False

    async def agrees_with(self, wanted: Wanted, *, read: bool = False) -> bool:
        """Read the set again if unsure. False means that Kubernetes is ahead of `wanted`."""
        if wanted.version != self._watched_version:
            self._watched_version = wanted.version
            if wanted.version not in self._known_versions:
                # If this version is in fact an older one, the next write conflicts and reads.
                self._version = wanted.version
                self._in_doubt |= wanted.status != self.value
                self._gone = False
        if read or self._in_doubt:
            await self._read()
        return not self._gone and wanted.fact.generation >= self._newest_generation

    async def write(self, status: Json) -> None:
        """The version keeps it from landing on a newer spec, or on a set made again."""
        fact = self._fact
        # A merge patch keeps what it does not name.
        if "scale" in self.value:
            status = {"scale": None} | status
        body = {"metadata": {"resourceVersion": self._version}, "status": status}
        try:
            found = await self._kube.patch(
                WORKER_SETS, fact.namespace, fact.name, body, subresource="status"
            )
        except KubeError:
            self._in_doubt = True
            raise
        self._take(found)

    async def _read(self) -> None:
        try:
            found = await self._kube.get(WORKER_SETS, self._fact.namespace, self._fact.name)
        except NotFound:
            self._gone = True
        else:
            self._take(found)
        self._in_doubt = False

    def _take(self, found: Json) -> None:
        metadata = found["metadata"]
        self._gone = metadata["uid"] != self._fact.uid or "deletionTimestamp" in metadata
        if not self._gone:
            self.value, self._version = found.get("status") or {}, metadata["resourceVersion"]
            self._known_versions.append(self._version)
            self._newest_generation = metadata.get("generation", 0)
