"""Tells a pod that was made to go from one that ended, or that somebody simply deleted."""

from wakeline.events.facts.evictions import was_evicted
from wakeline.events.facts.pods import Pod
from wakeline.events.position import causes
from wakeline.events.types.evictions import PodDisrupted
from wakeline.projections.evictions import Evictions

_LONGEST_MESSAGE = 1000


def disruption_of(pod: Pod, evictions: Evictions) -> PodDisrupted | None:
    """For a pod that has just begun to leave, or that has gone without being seen to."""
    if pod.finished and not was_evicted(pod.reason, True, pod.times):
        return None
    names = (pod.uid, pod.namespace, pod.name, pod.node)
    if order := evictions.by_victim.get(pod.uid):
        event, cause = order.event, causes(order.position)
        message = event.message[:_LONGEST_MESSAGE]
        return PodDisrupted(*names, event.reason, message, event.on_behalf_of, causes=cause)
    return PodDisrupted(*names, pod.reason) if pod.reason else None
