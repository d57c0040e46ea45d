"""Explains a set of pods by the one among them that is worst off."""

from collections.abc import Sequence

from wakeline.events.base import Thing
from wakeline.events.facts.health import Workload
from wakeline.events.facts.pods import Pod
from wakeline.projections.state import State
from wakeline.services.common.query.owned_pods import pods_named_for
from wakeline.services.common.query.why.case import Case
from wakeline.services.common.query.why.pods import explain_pod

_MOST_TRIED = 5
_MOST_GONE = 20
# The rank of a pod with nothing to explain.
_WELL = 6


async def worst_of(case: Case, state: State, pods: Sequence[Pod]) -> Case | None:
    """The explained case of a pod that fails, or else of one that waits."""
    ranked = sorted((_rank(state, pod), -pod.created_ms, pod.name, pod.uid) for pod in pods)
    for rank, _, _, uid in ranked[:_MOST_TRIED]:
        if rank < _WELL:
            theirs = await explained(case, state.cluster.pods[uid].fact.thing())
            if theirs.troubled or theirs.verdict in ("waiting", "held"):
                return theirs
    return None


async def explained(case: Case, pod: Thing) -> Case:
    theirs = await case.about(pod)
    await explain_pod(theirs)
    return theirs


async def former_pods(case: Case, state: State, owners: Sequence[Workload]) -> list[Thing]:
    """Pods that have left and are named as these owners' are, the last to go first."""
    named = await pods_named_for(case.indexed, case.thing, owners, case.at)
    pods = state.cluster.pods
    gone = [each for each in named if each.uid not in pods or pods[each.uid].fact.leaving]
    return gone[:_MOST_GONE]


def _rank(state: State, pod: Pod) -> int:
    health, node = state.health.pods.get(pod.uid), state.cluster.nodes.get(pod.node)
    if pod.phase == "Succeeded":
        return _WELL
    if pod.leaving:
        return 4
    if (health and health.failing and not pod.ready) or (node and not node.fact.ready):
        return 0
    if not pod.node:
        return 1
    if not pod.ready:
        return 2 if health or state.health.warnings_of(pod.thing()) else 3
    return 5 if health else _WELL
