"""Reads PodGroups and disruption budgets into the facts that are logged."""

import msgspec
from msgspec import Raw, field

from wakeline.events.facts.evictions import DisruptionBudget
from wakeline.events.facts.gangs import PodGroup
from wakeline.events.facts.membership import BY_COSCHEDULING, BY_VOLCANO
from wakeline.services.common.kube.interface import Resource
from wakeline.services.common.kube.reading.common import (
    ApiObject,
    LabelSelector,
    Metadata,
    read_selector,
)

POD_GROUPS = {
    BY_COSCHEDULING: Resource("scheduling.x-k8s.io", "v1alpha1", "podgroups", "PodGroup"),
    BY_VOLCANO: Resource("scheduling.volcano.sh", "v1beta1", "podgroups", "PodGroup"),
}
DISRUPTION_BUDGETS = Resource("policy", "v1", "poddisruptionbudgets", "PodDisruptionBudget")


class _GroupSpec(ApiObject):
    min_member: int | None = None
    min_task_member: dict[str, int] | None = None


class _Group(ApiObject):
    metadata: Metadata
    spec: _GroupSpec = field(default_factory=_GroupSpec)


class _BudgetSpec(ApiObject):
    selector: LabelSelector | None = None


class _BudgetStatus(ApiObject):
    disruptions_allowed: int = 0
    observed_generation: int = 0


class _Budget(ApiObject):
    metadata: Metadata
    spec: _BudgetSpec = field(default_factory=_BudgetSpec)
    status: _BudgetStatus = field(default_factory=_BudgetStatus)


def read_pod_group(raw: Raw | bytes, source: str) -> PodGroup:
    group = msgspec.json.decode(raw, type=_Group)
    meta, total = group.metadata, max(0, group.spec.min_member or 0)
    tasks = {name: n for name, n in sorted((group.spec.min_task_member or {}).items()) if n > 0}
    # Volcano heeds the tasks' minimums only if the group's own covers them all.
    tasks = tasks if sum(tasks.values()) <= total else {}
    return PodGroup(meta.uid, meta.namespace, meta.name, source, total, tasks)


def read_budget(raw: Raw | bytes) -> DisruptionBudget:
    budget = msgspec.json.decode(raw, type=_Budget)
    meta, status = budget.metadata, budget.status
    # The eviction API allows nothing until the status has caught up with the spec.
    allowed = status.disruptions_allowed if status.observed_generation >= meta.generation else 0
    selector = read_selector(budget.spec.selector)
    return DisruptionBudget(meta.uid, meta.namespace, meta.name, selector, max(0, allowed))
