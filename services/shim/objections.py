"""The last look at a placement before its bind is sent. The cluster may have moved on since."""

from wakeline.events.facts.pods import PodSpec
from wakeline.events.facts.selectors import selects
from wakeline.projections.cluster import Cluster
from wakeline.projections.pods import PodState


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


def subject_to_other_pods(cluster: Cluster, placed: list[PodState]) -> set[str]:
    """The UIDs of those placements whose rightness depends on where other pods are.

    Only the scheduler can weigh such rules, so after a gap in the shim's sight they go back to it.
    """
    if not placed:
        return set()
    repelled = {
        term.selector for pod in cluster.pods.values() for term in pod.fact.spec.anti_affinity
    }
    return {
        pod.fact.uid
        for pod in placed
        if _has_rules(pod.fact.spec) or any(selects(each, pod.fact.labels) for each in repelled)
    }


def _has_rules(spec: PodSpec) -> bool:
    spreads = any(rule.required for rule in spec.spread)
    return bool(spreads or spec.affinity or spec.anti_affinity or spec.host_ports or spec.claims)
