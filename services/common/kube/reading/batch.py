"""Reads PodGroups and disruption budgets into the facts that are logged."""

from typing import NamedTuple

import msgspec
from msgspec import Raw, field

from wakeline.events.facts.evictions import DisruptionBudget
from wakeline.events.facts.gangs import CUT_DOWN_SUFFIX, PodGroup
from wakeline.events.facts.membership import BY_COSCHEDULING, BY_VOLCANO
from wakeline.events.facts.quantities import Quantity, parse_amounts
from wakeline.services.common.kube.interface import Resource
from wakeline.services.common.kube.reading.common import (
    ApiObject,
    Identity,
    LabelSelector,
    Metadata,
    Unread,
    read_selector,
)
from wakeline.services.common.kube.reading.membership import LONGEST_TIMEOUT_S

POD_GROUPS = {
    BY_COSCHEDULING: Resource("scheduling.x-k8s.io", "v1alpha1", "podgroups", "PodGroup"),
    BY_VOLCANO: Resource("scheduling.volcano.sh", "v1beta1", "podgroups", "PodGroup"),
}
DISRUPTION_BUDGETS = Resource("policy", "v1", "poddisruptionbudgets", "PodDisruptionBudget")
_QUOTA_PREFIXES = ("requests.", "limits.", "count/")


class _NetworkTopology(ApiObject):
    mode: str = "hard"


class _SubGroup(ApiObject):
    network_topology: _NetworkTopology | None = None


class _GroupSpec(_SubGroup):
    sub_group_policy: list[_SubGroup] | None = None
    min_member: int | None = None
    min_task_member: dict[str, int] | None = None
    min_resources: dict[str, Quantity] | None = None
    schedule_timeout_seconds: int | None = None


class _Group(ApiObject):
    metadata: Metadata
    spec: _GroupSpec = field(default_factory=_GroupSpec)


class _GroupStatus(ApiObject):
    phase: str | None = None
    conditions: list[Unread] | None = None


class _Writer(ApiObject):
    manager: str = ""


class _Written(Identity):
    managed_fields: list[_Writer] | None = None


class _GroupWithStatus(ApiObject):
    metadata: _Written
    status: _GroupStatus | None = None


class GroupStatus(NamedTuple):
    """It is `marked` if another scheduler has written to it, as Volcano's vc-scheduler does."""

    version: str
    phase: str
    marked: bool


class _BudgetSpec(ApiObject):
    selector: LabelSelector | None = None
    unhealthy_pod_eviction_policy: str | None = None


class _BudgetStatus(ApiObject):
    disruptions_allowed: int = 0
    observed_generation: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0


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
    # Volcano's controllers also write these in the form of a ResourceQuota, with a prefix.
    asked = parse_amounts(group.spec.min_resources or {})
    asked = {name: n for name, n in asked.items() if n > 0 and not name.startswith(_QUOTA_PREFIXES)}
    timeout_s = max(0, min(group.spec.schedule_timeout_seconds or 0, LONGEST_TIMEOUT_S))
    name, unsupported = meta.name, ""
    topologies = (
        each.network_topology for each in (group.spec, *(group.spec.sub_group_policy or ()))
    )
    if any(each and each.mode != "soft" for each in topologies):
        name, unsupported = name + CUT_DOWN_SUFFIX, "a hard networkTopology"
    fields = (source, total, tasks, "", asked, timeout_s, unsupported)
    return PodGroup(meta.uid, meta.namespace, name, *fields)


def read_group_status(raw: Raw) -> GroupStatus:
    group = msgspec.json.decode(raw, type=_GroupWithStatus)
    meta, status = group.metadata, group.status or _GroupStatus()
    marked = any(each.manager.endswith("-scheduler") for each in meta.managed_fields or ())
    return GroupStatus(meta.resource_version, status.phase or "", marked or bool(status.conditions))


def read_budget(raw: Raw | bytes) -> DisruptionBudget:
    budget = msgspec.json.decode(raw, type=_Budget)
    meta, status = budget.metadata, budget.status
    # The eviction API allows nothing until the status has caught up with the spec.
    allowed = status.disruptions_allowed if status.observed_generation >= meta.generation else 0
    selector = read_selector(budget.spec.selector)
    waives = budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
    waives = waives or 0 < status.desired_healthy <= status.current_healthy
    return DisruptionBudget(
        meta.uid, meta.namespace, meta.name, selector, max(0, allowed), waives_unready=waives
    )
