"""What is said of several pods at once."""

from collections.abc import Sequence

from wakeline.events.base import Thing
from wakeline.events.words import amount, listed
from wakeline.projections.pods import PodState


def pod_names(pods: Sequence[PodState], resource: str = "", most: int = 5) -> str:
    """With a `resource`, each is followed by how much of that it holds."""
    names = []
    for pod in pods[: most + 1]:
        fact = pod.fact
        marks = [amount(resource, fact.spec.requests.get(resource, 0))] if resource else []
        if fact.spec.priority:
            marks.append(f"priority {fact.spec.priority}")
        if fact.terminating:
            marks.append("terminating")
        name = f"{fact.namespace}/{fact.name}"
        names.append(f"{name} ({', '.join(marks)})" if marks else name)
    return listed(names + [""] * (len(pods) - len(names)), most)


def pod_things(pods: Sequence[PodState]) -> list[Thing]:
    return [pod.fact.thing() for pod in pods[:100]]


def largest_holders(pods: Sequence[PodState], resource: str) -> list[PodState]:
    holders = [pod for pod in pods if pod.fact.spec.requests.get(resource)]
    return sorted(holders, key=lambda pod: (-pod.fact.spec.requests[resource], pod.fact.name))
