"""The syncs that gangs and preemption need."""

from typing import Any

from wakeline.events.facts.evictions import DisruptionBudget
from wakeline.events.facts.gangs import PodGroup
from wakeline.events.types.evictions import BudgetObserved, BudgetRemoved
from wakeline.events.types.gangs import PodGroupObserved, PodGroupRemoved
from wakeline.projections.state import State
from wakeline.services.common.kube.feed import KubeFeed
from wakeline.services.common.kube.interface import Kube
from wakeline.services.common.kube.reading.batch import DISRUPTION_BUDGETS, read_budget
from wakeline.services.common.runtime.sync import Kind, TableMirror
from wakeline.services.shim.pod_groups import PodGroupFeed


def batch_kinds(kube: Kube, state: State, group_feeds: list[PodGroupFeed]) -> list[Kind[Any]]:
    budgets = TableMirror(state.evictions.budgets, BudgetObserved, _budget_removed)
    kinds: list[Kind[Any]] = [
        Kind(DISRUPTION_BUDGETS.plural, KubeFeed(kube, DISRUPTION_BUDGETS, read_budget), budgets)
    ]
    for feed in group_feeds:
        mirror = TableMirror(state.gangs.pod_groups[feed.source], PodGroupObserved, _group_removed)
        kinds.append(Kind(feed.kind, feed, mirror))
    return kinds


def _budget_removed(budget: DisruptionBudget) -> BudgetRemoved:
    return BudgetRemoved(budget.uid, budget.namespace, budget.name)


def _group_removed(group: PodGroup) -> PodGroupRemoved:
    return PodGroupRemoved(group.uid, group.namespace, group.name)
