"""Pods that name Wakeline and that something else has bound, as a second scheduler would."""

from msgspec import Struct

from wakeline.events.base import SHIM, Thing
from wakeline.events.stamp import Stamp
from wakeline.events.types.cluster import PodBound
from wakeline.projections.base import Projection, folds
from wakeline.projections.cluster import Cluster
from wakeline.projections.doubts import Doubts
from wakeline.projections.writers import Writers


class ForeignBind(Struct, frozen=True):
    """The latest one, and how many this era has had."""

    pod: Thing
    node: str
    scheduler: str
    time_ms: int
    count: int

    def warning(self) -> str:
        return (
            f"Something else bound {self.pod} to {self.node}, though it names the scheduler "
            f"{self.scheduler} ({self.count:,} so far in this era). Two schedulers of one name "
            "overbook nodes and bypass queues and gangs: stop or rename the other"
        )


class Rivals(Projection):
    last: ForeignBind | None

    def __init__(self, cluster: Cluster, writers: Writers, doubts: Doubts) -> None:
        self._cluster = cluster
        self._writers = writers
        self._doubts = doubts
        self.last = None

    @folds(PodBound)
    def _bound(self, event: PodBound, at: Stamp) -> None:
        # A bind of Wakeline's own has its placement as the cause.
        if event.causes or event.first_seen or event.uid in self._doubts.by_pod:
            return
        pod = self._cluster.pods.get(event.uid)
        # What a sync finds was bound while the shim was away, perhaps by a stand-in.
        if pod and pod.fact.spec.managed and self._writers.sees(SHIM):
            count = self.last.count + 1 if self.last else 1
            scheduler = pod.fact.spec.scheduler
            self.last = ForeignBind(event.thing(), event.node, scheduler, at.time_ms, count)
