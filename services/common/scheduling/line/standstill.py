"""Tells when playing a cluster forward could start nothing, which is far cheaper than playing."""

from collections.abc import Collection, Sequence
from contextlib import closing

from wakeline.projections.membership import gang_id_of
from wakeline.projections.state import State
from wakeline.services.common.scheduling.core import Core
from wakeline.services.common.scheduling.forward.tasks import Task
from wakeline.services.common.scheduling.work import Search

_MOST_PODS_TRIED = 20


def is_at_standstill(
    state: State, now_ms: int, tasks: Collection[Task], uids: Sequence[str]
) -> Search[bool]:
    """Whether these pods fit on no node, and no room is known ever to come free."""
    pods = [state.cluster.pods[uid].fact for uid in uids]
    if len(pods) > _MOST_PODS_TRIED or _may_free_room(state, tasks):
        return False
    if any(pod.spec.depends_on_other_pods or pod.device_claims for pod in pods):
        return False
    yield
    with closing(Core(state, now_ms)) as core:
        yield
        policy = core.quota.node_policy
        return all(core.placer.best_node(pod, policy) is None for pod in pods)


def _may_free_room(state: State, tasks: Collection[Task]) -> bool:
    """By an end, an eviction, or a gang that gives up."""
    pods, file = state.cluster.pods, state.queues.file
    if state.evictions.orders or any(pods[task.pod.uid].node for task in tasks):
        return True
    if any(
        queue.settings.guaranteed or queue.template.guaranteed
        for queue in (file.queues if file else ())
    ):
        return True
    running = [pod.fact for pod in pods.values() if pod.node]
    highest = max((task.pod.spec.priority for task in tasks), default=0)
    if any(pod.spec.priority < highest for pod in running):
        return True
    incomplete = {gang_id_of(task.pod) for task in tasks}.union(state.gangs.by_id) - {""}
    return bool(incomplete) and not incomplete.isdisjoint(map(gang_id_of, running))
