"""Explains several pods that wait by the one of them that would go next."""

from collections.abc import Sequence

from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.query.why.case import Case
from wakeline.services.common.query.why.holds import explain_hold
from wakeline.services.common.scheduling.workload import sort_key


async def explain_first_waiting(case: Case, state: State, pods: Sequence[PodState]) -> str:
    """Explain the pod among these that would go next. Returns its reason, if one waits."""
    waiting = [pod for pod in pods if pod.fact.uid in state.cluster.pending]
    if not waiting:
        return ""
    # NumPy comes with the scheduler's rules, so they are imported only when needed.
    from wakeline.services.common.query.why.waiting import explain_wait

    pod = min(waiting, key=sort_key)
    case.find(
        f"the first that waits is {pod.fact.thing()}, and the rest is about that one",
        pod.fact.thing(),
    )
    await case.cite_at(pod.wait_at)
    if hold := state.gate.held.get(pod.fact.uid):
        return await explain_hold(case, state, hold)
    worked_out = await explain_wait(case, state, pod)
    return pod.wait.message if pod.wait else worked_out
