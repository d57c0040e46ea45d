"""What the shim knows of its unbound pods beyond the log, and how it revokes a bind.

Resource versions change with every status write, so they stay out of the log.
"""

from collections.abc import Callable

from msgspec import Struct

from wakeline.events.base import Thing
from wakeline.events.facts.pods import Pod
from wakeline.services.common.kube.interface import PODS, Conflict, Kube, NotFound
from wakeline.services.common.kube.nesting import encode_for_reading
from wakeline.services.common.kube.reading.common import Condition
from wakeline.services.common.kube.reading.cutting import read_to_fit
from wakeline.services.common.kube.reading.pod_shape import ApiPod
from wakeline.services.common.kube.reading.pods import decode_pod
from wakeline.services.shim.line_marks import Marks

TOUCHED = "wakeline.dev/touched"
_TRIES_WITHOUT_PAUSE = 3


class Unbound(Struct, frozen=True, gc=False):
    """A pod as last seen with no node. `scheduled` is its PodScheduled condition."""

    version: str
    touched: bool
    scheduled: Condition | None
    nominated: str
    marks: Marks | None = None

    @classmethod
    def of(cls, pod: ApiPod) -> "Unbound":
        touched = TOUCHED in (pod.metadata.annotations or ())
        scheduled = pod.status.condition("PodScheduled")
        shown = pod.status.nominated_node_name, Marks.read(pod.metadata.annotations)
        return cls(pod.metadata.resource_version, touched, scheduled, *shown)


class UnboundPods:
    def __init__(self, kube: Kube, new_id: Callable[[], str]) -> None:
        self._kube = kube
        self._new_id = new_id
        self.seen: dict[str, Unbound] = {}

    async def latest(self, pod: Pod) -> Unbound | None:
        """As last seen, or else as Kubernetes shows it now. None if it is bound or gone."""
        return self.seen.get(pod.uid) or await self._read(pod.thing())

    def doubt(self, uid: str, used: Unbound) -> None:
        """Forget a version that is now stale, unless the watch has already replaced it."""
        if self.seen.get(uid) is used:
            del self.seen[uid]

    async def touch(self, pod: Thing) -> str:
        """Make every bind that was prepared so far fail, and return the pod's new version.

        The empty string means that it is too late: the pod is bound or gone.
        """
        tries = 0
        while unbound := await self._read(pod):
            tries += 1
            # Annotations may be written through the status, which needs no right to edit pods.
            metadata = {
                "resourceVersion": unbound.version,
                "annotations": {TOUCHED: self._new_id()},
            }
            try:
                touched = await self._kube.patch(
                    PODS, pod.namespace, pod.name, {"metadata": metadata}, subresource="status"
                )
            except (Conflict, NotFound):
                if tries == _TRIES_WITHOUT_PAUSE:
                    raise
                continue
            return str(touched["metadata"]["resourceVersion"])
        return ""

    async def _read(self, pod: Thing) -> Unbound | None:
        try:
            body = await self._kube.get(PODS, pod.namespace, pod.name)
        except NotFound:
            return None
        found, _ = read_to_fit(decode_pod, encode_for_reading(body))
        return (
            Unbound.of(found)
            if found.metadata.uid == pod.uid and not found.spec.node_name
            else None
        )
