"""Tells a pod that was made to go from one that ended, or that somebody simply deleted."""

from wakeline.events.facts.evictions import GANG_TIMED_OUT
from wakeline.events.facts.pods import Pod
from wakeline.events.position import causes
from wakeline.events.types.evictions import PodDisrupted
from wakeline.projections.evictions import Evictions

# These count even without a dated DisruptionTarget condition.
_ENDED_FROM_OUTSIDE = (
    *("Evicted", "Preempting", "NodeShutdown", "Terminated", "TerminationByKubelet"),
    *("PreemptionByScheduler", "EvictionByEvictionAPI", "DeletionByTaintManager"),
    *("DeletionByPodGC", GANG_TIMED_OUT),
)
_LONGEST_MESSAGE = 1000


def disruption_of(pod: Pod, evictions: Evictions) -> PodDisrupted | None:
    """For a pod that has just begun to leave, or that has gone without being seen to."""
    marked = pod.times is not None and pod.times.disrupted_ms
    if pod.finished and not marked and pod.reason not in _ENDED_FROM_OUTSIDE:
        return None
    names = (pod.uid, pod.namespace, pod.name, pod.node)
    if order := evictions.by_victim.get(pod.uid):
        event, cause = order.event, causes(order.position)
        message = event.message[:_LONGEST_MESSAGE]
        return PodDisrupted(*names, event.reason, message, event.on_behalf_of, causes=cause)
    return PodDisrupted(*names, pod.reason) if pod.reason else None
