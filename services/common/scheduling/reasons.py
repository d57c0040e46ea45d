"""Why a workload waits. The reasons for which one node refuses a pod are with their constraints."""

from dataclasses import dataclass
from typing import NamedTuple

from wakeline.events.facts.pods import Pod, PodSpec
from wakeline.events.facts.waits import Wait
from wakeline.events.features import unchecked
from wakeline.events.position import START, Position
from wakeline.projections.queue_tree import Meter
from wakeline.services.common.scheduling.topics import Topic

NO_NODE_FITS = "NoNodeFits"
SCHEDULING_GATED = "SchedulingGated"
UNSUPPORTED = "UnsupportedConstraint"
AWAITING_UPGRADE = "AwaitingUpgrade"
BIND_IN_DOUBT = "BindInDoubt"
ON_HOLD = "OnHold"
NOT_IN_SYNC = "NotInSync"
PREEMPTING = "Preempting"
QUEUE_HELD = "QueueHeldForGang"
QUOTA_FULL = "QuotaFull"
QUOTA_TOO_SMALL = "QuotaTooSmall"
TOO_MANY_APPLICATIONS = "TooManyApplications"
# Stands where a limit names a resource.
APPLICATIONS = "applications"
# Of one node. The name of a resource follows.
INSUFFICIENT = "Insufficient:"
# Of one node, and by no constraint.
UNKNOWN_NODE = "UnknownNode"
RESERVED = "Reserved"
# Among a wait's details: whose reservation is in the way.
HOLDER = "holder"


class Retry:
    """What an unschedulable workload may be worth another attempt for. They combine as bits."""

    NOW = 1
    # What it lacked has come free.
    FIT = 2
    # A search that failed could succeed: to place unlike pods, to evict, or to hold room.
    PLACEMENT, VICTIMS, HOLD = 4, 8, 16
    # Its reason may have changed.
    RESTATE = 32
    # Nothing is known to have changed.
    AUDIT = 64


class Limit(NamedTuple):
    """A limit of the queue file that has less than `amount` left, besides what `holder` holds."""

    meter: Meter
    resource: str
    amount: int
    holder: str = ""


@dataclass(slots=True)
class Unschedulable:
    """A failed attempt, with what is needed to tell when another is worth making."""

    wait: Wait
    cause: Position = START
    # The pod that found no node, or else the quota that was too low.
    stuck: Pod | None = None
    limit: Limit | None = None
    # The node of each member that did find one.
    fitted: tuple[str, ...] = ()
    # The codes with which nodes refused that pod, if the wait does not count them.
    codes: tuple[str, ...] = ()
    until_ms: int | None = None
    # The `Retry` bits that any change at all may call for, and the changes that call for NOW.
    restless: int = 0
    wake_on: tuple[Topic, ...] = ()
    # Set if it may preempt, from that time, once there is a pod that it outranks.
    preempts_from_ms: int | None = None
    # When it may begin to hold room, if that is yet to come; and whether it holds some.
    holds_from_ms: int | None = None
    holding: bool = False
    # It would hold room if it were larger than the pods in its way.
    too_small_to_hold: bool = False
    # It would still be using its queue's guarantee when that is due to an earmark.
    behind_earmark: bool = False
    # A gang's timeout is yet to start, and does once any one of its pods fits.
    awaits_first_fit: bool = False

    def retry_at(self, time_ms: int | None) -> None:
        self.until_ms = earliest(self.until_ms, time_ms)


def earliest(*times_ms: int | None) -> int | None:
    return min((each for each in times_ms if each is not None), default=None)


def is_resolvable(wait: Wait) -> bool:
    """Whether other pods' leaving could end it."""
    return wait.unschedulable or wait.code == QUOTA_FULL


def barred(spec: PodSpec) -> Wait | None:
    """Why no node can take this pod, however many there are."""
    if spec.gates:
        return Wait(SCHEDULING_GATED, f"it has the scheduling gates {', '.join(spec.gates)}")
    if spec.unsupported and (listed := " and ".join(unchecked(spec))):
        return Wait(UNSUPPORTED, f"it has {listed}, which Wakeline cannot check")
    return None
