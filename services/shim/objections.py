"""Checks a placement again just before its bind, since the cluster may have changed."""

from wakeline.events.base import SCHEDULER
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.selectors import selects
from wakeline.events.features import BINDS_IN_DOUBT
from wakeline.projections.cluster import Cluster
from wakeline.projections.nodes import add_amounts
from wakeline.projections.pods import PodState
from wakeline.projections.state import State


def objection(cluster: Cluster, pod: PodState) -> str:
    """Why this placement must not be bound any more, or the empty string."""
    node = cluster.nodes.get(pod.node)
    if pod.fact.terminating:
        return "the pod is being deleted"
    if node is None:
        return "the node has gone"
    if node.changed_at > pod.placed_at:
        return "the node has changed its labels or taints"
    if pod.fact.spec.unsupported and pod.observed_at > pod.placed_at:
        return "the pod has constraints that the scheduler may not have known"
    if undeclared := node.fact.undeclared(pod.fact.spec.node_features):
        return f"the node no longer declares {undeclared[0]}"
    used = cluster.used_on(pod.node)
    for resource in pod.fact.spec.requests:
        if used.get(resource, 0) > node.fact.allocatable.get(resource, 0):
            return f"the node no longer has enough {resource}"
    return ""


def clash_with_doubts(state: State, pod: PodState) -> tuple[str, bool]:
    """Why the pod conflicts with a bind that may still land, and whether it should back off.

    A scheduler that does not know of such binds would make the same placement again at once.
    """
    cluster, term = state.cluster, state.writers.terms.current.get(SCHEDULER)
    unaware = term is not None and BINDS_IN_DOUBT not in term.features
    allocatable, used = cluster.nodes[pod.node].fact.allocatable, dict(cluster.used_on(pod.node))
    spec = pod.fact.spec
    for other, doubt in state.doubts.needing_room(None if unaware else pod.node):
        if other is pod:
            continue
        same_node = doubt.event.node == pod.node
        if same_node:
            add_amounts(used, other.fact.spec.requests)
        overfull = same_node and any(
            used[name] > allocatable.get(name, 0) for name in spec.requests
        )
        if overfull or (unaware and _may_conflict(pod.fact, other.fact, same_node=same_node)):
            return f"an earlier bind of {other.fact.thing()} could still land", unaware
    return "", False


def _may_conflict(one: Pod, other: Pod, *, same_node: bool) -> bool:
    if same_node and one.spec.host_ports and other.spec.host_ports:
        return True
    return any(
        selects(term.selector, repelled.labels)
        for repelling, repelled in ((one, other), (other, one))
        for term in repelling.spec.anti_affinity
    )


def subject_to_other_pods(cluster: Cluster, placed: list[PodState]) -> set[str]:
    """The UIDs of the placed pods whose constraints depend on where other pods are.

    Only the scheduler checks those, so they are revoked after the shim has been out of sync.
    """
    if not placed:
        return set()
    repelled = {
        term.selector for pod in cluster.pods.values() for term in pod.fact.spec.anti_affinity
    }
    return {
        pod.fact.uid
        for pod in placed
        if pod.fact.spec.depends_on_other_pods
        or any(selects(each, pod.fact.labels) for each in repelled)
    }
