"""The scheduler's decisions about one pod, and the shim's word that one came to nothing."""

from wakeline.events.base import SCHEDULER, SHIM, Event, PositionText
from wakeline.events.facts.waits import Wait
from wakeline.events.types.cluster import PodEvent, PodNodeEvent
from wakeline.events.words import counted


class PodPlaced(PodNodeEvent, frozen=True, tag="pod.placed"):
    """The pod takes room on the node from here on, and the shim binds it.

    `seen` is the last position that the decision knew of, and `why` says why that node.
    `decided_ms` is the time that the decision used. Only a record's first decision has it.
    A pod that is `backfilled` uses held room, since it will end before that is due.
    """

    writers = frozenset({SCHEDULER})

    seen: str
    why: str = ""
    decided_ms: int = 0
    backfilled: bool = False

    def describe(self) -> str:
        placed = "backfilled into held room" if self.backfilled else "placed"
        return f"{self.thing()} was {placed} on {self.node}" + (f": {self.why}" if self.why else "")


class PodDeferred(PodEvent, frozen=True, tag="pod.deferred"):
    """The pod waits, for a reason that differs from the last one logged."""

    writers = frozenset({SCHEDULER})

    wait: Wait

    def describe(self) -> str:
        return f"{self.thing()} waits: {self.wait.message}"


class PlacementRevoked(PodNodeEvent, frozen=True, tag="placement.revoked"):
    """No bind for the placement at position `placement` can land any more, so its room is free.

    `refused` says that Kubernetes turned the bind down, so the pod should back off. If a dry
    run to another node passed, that is `accepted_on`, and the pod avoids `node` for a while.
    """

    writers = frozenset({SHIM})

    placement: PositionText
    reason: str
    refused: bool = False
    accepted_on: str = ""

    def describe(self) -> str:
        return f"the placement of {self.thing()} on {self.node} was revoked: {self.reason}"


class BackfillsRestated(Event, frozen=True, tag="info.backfills_restated"):
    """These pods were backfilled in an earlier era or log, and are evicted if they overstay."""

    writers = frozenset({SCHEDULER})

    uids: tuple[str, ...]
    # For how long each was lent its room.
    run_times_s: tuple[int, ...] = ()

    def describe(self) -> str:
        return f"{counted(len(self.uids), 'pod')} of an earlier era used held room"


class BindInDoubt(PodNodeEvent, frozen=True, tag="info.bind_in_doubt"):
    """A bind from an earlier era or log could still land, so the pod's room on the node is held."""

    writers = frozenset({SHIM})

    def describe(self) -> str:
        return f"an earlier bind of {self.thing()} to {self.node} could not be revoked yet"


class BindSettled(PodEvent, frozen=True, tag="info.bind_settled"):
    """No bind of the pod is in doubt any more: it was revoked, or the pod is bound or gone."""

    writers = frozenset({SHIM})

    def describe(self) -> str:
        return f"no earlier bind of {self.thing()} can land any more"
