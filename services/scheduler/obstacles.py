"""What keeps a pod waiting before any queue or node is asked."""

from wakeline.events.facts.waits import Wait
from wakeline.projections.pods import PodState, Refusal
from wakeline.projections.state import State

_FIRST_BACKOFF_MS = 1000
_LONGEST_BACKOFF_MS = 60_000


def retry_at_ms(refusal: Refusal) -> int:
    doubled_ms = _FIRST_BACKOFF_MS << min(refusal.count - 1, 16)
    return refusal.time_ms + min(doubled_ms, _LONGEST_BACKOFF_MS)


def obstacle(state: State, pod: PodState, now_ms: int) -> Wait | None:
    fact = pod.fact
    if problem := fact.spec.membership.problem:
        return Wait("InvalidAnnotation", problem, details={"problem": problem})
    if hold := state.gate.held.get(fact.uid):
        needs = " and ".join(f"{need.kind} {need.key}" for need in hold.missing)
        details = {need.kind: need.key for need in hold.missing}
        return Wait("Held", f"its {needs} is not known yet", details=details)
    if pod.refusal and now_ms < retry_at_ms(pod.refusal):
        message = f"Kubernetes refused to bind it, and it is tried again: {pod.refusal.message}"
        return Wait("BindRefused", message, details={"refusal": pod.refusal.message})
    return None
