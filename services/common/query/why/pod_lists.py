"""What is said of several pods at once."""

from collections.abc import Sequence

from wakeline.events.base import Thing
from wakeline.events.words import amount, listed
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.query.why.case import Case
from wakeline.services.common.query.why.holds import explain_hold


def pod_names(pods: Sequence[PodState], resource: str = "", most: int = 5) -> str:
    """With a `resource`, each is followed by how much of that it holds."""
    names = []
    for pod in pods[: most + 1]:
        fact = pod.fact
        marks = [amount(resource, fact.spec.requests.get(resource, 0))] * bool(resource)
        marks += [f"priority {fact.spec.priority}"] * bool(fact.spec.priority)
        marks += ["terminating"] * fact.terminating
        names.append(f"{fact.namespace}/{fact.name}" + f" ({', '.join(marks)})" * bool(marks))
    return listed(names + [""] * (len(pods) - len(names)), most)


def pod_things(pods: Sequence[PodState]) -> list[Thing]:
    return [pod.fact.thing() for pod in pods[:100]]


def largest_holders(pods: Sequence[PodState], resource: str) -> list[PodState]:
    holders = [pod for pod in pods if pod.fact.spec.requests.get(resource)]
    return sorted(holders, key=lambda pod: (-pod.fact.spec.requests[resource], pod.fact.name))


async def explain_first_waiting(case: Case, state: State, pods: Sequence[PodState]) -> str:
    """Explain the pod among these that would go next. Returns its reason, if one waits."""
    waiting = [pod for pod in pods if pod.fact.uid in state.cluster.pending]
    if not waiting:
        return ""
    # NumPy comes with the scheduler's rules, so they are imported only when needed.
    from wakeline.services.common.query.why.waiting import explain_wait

    pod = min(waiting, key=lambda p: (-p.fact.spec.priority, p.fact.created_ms, p.observed_at))
    case.find(
        f"the first that waits is {pod.fact.thing()}, and the rest is about that one",
        pod.fact.thing(),
    )
    await case.cite_at(pod.wait_at)
    if hold := state.gate.held.get(pod.fact.uid):
        return await explain_hold(case, state, hold)
    worked_out = await explain_wait(case, state, pod)
    return pod.wait.message if pod.wait else worked_out
