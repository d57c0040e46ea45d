"""What counts as a failure, and what is to blame for it. Incidents, `why` and traces all ask here.

Each rule looks only at facts, or at the state of one moment.
"""

from enum import StrEnum

from wakeline.events.base import Thing
from wakeline.events.facts.evictions import (
    FOR_GUARANTEE,
    FOR_OVERSTAY,
    FOR_PRIORITY,
    GANG_INCOMPLETE,
    GANG_TIMED_OUT,
)
from wakeline.events.facts.health import BudgetStatus, ContainerHealth, KubeWarning
from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod
from wakeline.projections.state import State


class Ending(StrEnum):
    """What made a pod leave before its time."""

    NODE_FAILURE = "node_failure"
    NODE_PRESSURE = "node_pressure"
    PREEMPTION = "preemption"
    GANG = "gang"
    # A drain, or any other caller of the eviction API.
    DRAIN = "drain"
    TAINT = "taint"


_ENDINGS = {
    **dict.fromkeys((FOR_PRIORITY, FOR_GUARANTEE, FOR_OVERSTAY), Ending.PREEMPTION),
    **dict.fromkeys(("PreemptionByScheduler", "Preempting"), Ending.PREEMPTION),
    **dict.fromkeys((GANG_INCOMPLETE, GANG_TIMED_OUT), Ending.GANG),
    **dict.fromkeys(("DeletionByPodGC", "NodeShutdown", "Terminated"), Ending.NODE_FAILURE),
    **dict.fromkeys(("Evicted", "TerminationByKubelet"), Ending.NODE_PRESSURE),
    "EvictionByEvictionAPI": Ending.DRAIN,
    "DeletionByTaintManager": Ending.TAINT,
}
_KILLING_PROBES = ("LivenessProbe", "StartupProbe")
# Repeats of a warning are logged this late, so one from the last few runs counts as well.
_WARNING_LAG_MS = 600_000


def ending_of(reason: str, node: Node | None) -> Ending | None:
    """For the reason of a disruption, and the pod's node as it was then, or None if it had gone."""
    ending = _ENDINGS.get(reason)
    if ending in (Ending.TAINT, Ending.NODE_PRESSURE) and (node is None or not node.ready):
        return Ending.NODE_FAILURE
    return ending


def workload_of(state: State, pod: Pod) -> Thing:
    """What people deploy, such as the Deployment or the Job. A pod with no owner is its own."""
    top = state.health.top_owner_of(pod)
    ending = f"-{pod.labels.get('pod-template-hash')}"
    # The log may not have the ReplicaSet, or not yet.
    if top.kind == "replicaset" and top.name.endswith(ending):
        return Thing("deployment", pod.namespace, top.name.removesuffix(ending))
    return pod.thing() if top.kind == "node" else top


def preemptor_of(state: State, victim: Thing, pod: Pod | None) -> Thing | None:
    """Under another scheduler: the pod that its event names, or else the one it nominated."""
    for warning in state.health.warnings_of(victim):
        if named := warning.preemptor:
            known = state.cluster.pods.get(named.uid)
            if known or named.name:
                return known.fact.thing() if known else named
    if pod is None or not pod.node:
        return None
    waiting = (each.fact for each in state.cluster.pending.values())
    nominees = [each for each in waiting if each.nominated == pod.node]
    above = [each for each in nominees if each.spec.priority > pod.spec.priority]
    return above[0].thing() if len(above) == 1 else None


def killing_probe(warnings: list[KubeWarning], container: ContainerHealth) -> KubeWarning | None:
    """A probe that failed during the last run, if that did not end by an error of its own."""
    last = container.last_exit
    if last is None or last.exit_code not in (0, 137, 143):
        return None
    for each in reversed(warnings):
        own = each.container == container.name and each.last_ms >= last.started_ms - _WARNING_LAG_MS
        if own and each.diagnosis and each.diagnosis.code in _KILLING_PROBES:
            return each
    return None


def is_of_job(pod: Pod) -> bool:
    return pod.owner is not None and pod.owner.kind == "Job"


def staying_on(state: State, node: str) -> list[Pod]:
    """The pods that a drain of the node has yet to evict."""
    usage = state.cluster.usage.get(node)
    pods = (each.fact for each in usage.pods.values()) if usage else ()
    return [pod for pod in pods if pod.node and not pod.leaving and not pod.tied_to_node]


def blocking_budget(state: State, pod: Pod) -> BudgetStatus | None:
    """The budget for which the eviction API would refuse to evict this pod now."""
    for budget in state.health.budgets_of(pod):
        rules = state.evictions.budgets.by_uid.get(budget.uid)
        if refuses_eviction(budget, pod, bool(rules and rules.waives_unready)):
            return budget
    return None


def refuses_eviction(budget: BudgetStatus, pod: Pod, waives_unready: bool) -> bool:
    # The eviction API asks no budget about a pod that has not started.
    if budget.allowed or pod.phase == "Pending" or pod.leaving:
        return False
    return pod.ready or not (waives_unready or budget.healthy >= budget.desired > 0)
