"""What the log knows of disruption budgets, and of the pods that are told to go."""

from wakeline.events.base import Fact, NamespacedObject
from wakeline.events.facts.pods import PodTimes
from wakeline.events.facts.selectors import Selector

# Why pods are evicted.
FOR_PRIORITY = "Priority"
FOR_GUARANTEE = "QueueGuarantee"
FOR_OVERSTAY = "Overstay"
GANG_INCOMPLETE = "GangIncomplete"
GANG_TIMED_OUT = "GangTimedOut"
# These count even without a dated DisruptionTarget condition.
_ENDED_FROM_OUTSIDE = (
    *("Evicted", "Preempting", "NodeShutdown", "Terminated", "TerminationByKubelet"),
    *("PreemptionByScheduler", "EvictionByEvictionAPI", "DeletionByTaintManager"),
    *("DeletionByPodGC", GANG_TIMED_OUT),
)


def ended_by_itself(reason: str, disrupted_ms: int) -> bool:
    """For a finished pod, given its reason and the time of its DisruptionTarget condition."""
    return not disrupted_ms and reason not in _ENDED_FROM_OUTSIDE


def was_evicted(reason: str, finished: bool, times: PodTimes | None) -> bool:
    """For a pod that is leaving: whether anything preempted, evicted or drained it."""
    disrupted_ms = times.disrupted_ms if times else 0
    return bool(reason) and not (finished and ended_by_itself(reason, disrupted_ms))


class DisruptionBudget(NamespacedObject, frozen=True):
    """`allowed` is how many of the selected pods may be evicted now."""

    kind = "poddisruptionbudget"

    selector: Selector | None = None
    allowed: int = 0
    problem: str = ""
    # The eviction API lets pods that are not ready go, whatever is allowed.
    waives_unready: bool = False


class Victim(NamespacedObject, frozen=True):
    """`gang` is set if its whole gang, or its whole replica, goes with it."""

    kind = "pod"

    node: str = ""
    gang: str = ""


class KeptWait(Fact, frozen=True):
    """How long the evicted pods that the pod `uid` replaces had waited.

    With `ordered_ms`, the pod is itself a victim, and the wait is kept for its replacement.
    """

    uid: str
    application: str
    waited_ms: int
    ordered_ms: int = 0
