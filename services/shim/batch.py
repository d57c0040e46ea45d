"""The syncs that gangs and preemption need."""

import functools
from typing import Any

from wakeline.events.facts.evictions import DisruptionBudget
from wakeline.events.facts.gangs import PodGroup
from wakeline.events.types.evictions import BudgetObserved, BudgetRemoved
from wakeline.events.types.gangs import PodGroupObserved, PodGroupRemoved
from wakeline.projections.state import State
from wakeline.services.common.kube.feed import KubeFeed
from wakeline.services.common.kube.interface import Kube
from wakeline.services.common.kube.reading.batch import (
    DISRUPTION_BUDGETS,
    POD_GROUPS,
    read_budget,
    read_pod_group,
)
from wakeline.services.common.runtime.sync import Kind, TableMirror


def batch_kinds(kube: Kube, state: State) -> list[Kind[Any]]:
    budgets = TableMirror(state.evictions.budgets, BudgetObserved, _budget_removed)
    kinds: list[Kind[Any]] = [
        Kind(DISRUPTION_BUDGETS.plural, KubeFeed(kube, DISRUPTION_BUDGETS, read_budget), budgets)
    ]
    for source, resource in POD_GROUPS.items():
        read = functools.partial(read_pod_group, source=source)
        feed = KubeFeed(kube, resource, read, optional=True)
        mirror = TableMirror(state.gangs.pod_groups[source], PodGroupObserved, _group_removed)
        kinds.append(Kind(f"{resource.plural}.{resource.group}", feed, mirror))
    return kinds


def _budget_removed(budget: DisruptionBudget) -> BudgetRemoved:
    return BudgetRemoved(budget.uid, budget.namespace, budget.name)


def _group_removed(group: PodGroup) -> PodGroupRemoved:
    return PodGroupRemoved(group.uid, group.namespace, group.name)
