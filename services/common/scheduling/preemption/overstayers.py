"""The victims of work that holds room, once the pods that were lent that room are late."""

from collections.abc import Collection

import numpy as np

from wakeline.events.facts.evictions import FOR_OVERSTAY
from wakeline.events.facts.pods import Pod
from wakeline.projections.pods import PodState
from wakeline.services.common.scheduling.backfill import backfilled_pods
from wakeline.services.common.scheduling.fitting import Fitting
from wakeline.services.common.scheduling.gangs.gang import total_charged
from wakeline.services.common.scheduling.nodes.grid import Integers
from wakeline.services.common.scheduling.preemption.victim_index import Reach, is_evictable
from wakeline.services.common.scheduling.preemption.victim_search import Step
from wakeline.services.common.scheduling.preemption.victims import LastResort, Unit, Victims
from wakeline.services.common.scheduling.quota.reclaim import covering


class Overstayers(Victims):
    """Backfilled pods that run past their time. They go whatever their priority or their queue."""

    def __init__(self, fitting: Fitting, reach: Reach, last_resort: LastResort) -> None:
        super().__init__(fitting, reach, last_resort)
        now_ms, pods = fitting.cycle.now_ms, backfilled_pods(fitting.cycle.state)
        self._late = {pod.fact.uid: pod.node for pod, ends_ms in pods if ends_ms <= now_ms}

    def promising(self, pod: Pod, rows: Integers) -> Integers:
        return np.asarray(rows[self.fitting.placer.snapshot.grid.named(self._late.values())[rows]])

    def may_go(self, pod: PodState) -> bool:
        """The members of a gang that came after its start go with it too."""
        fact = pod.fact
        staying = not (fact.terminating or fact.uid in self.leaving)
        return staying and is_evictable(fact) and not self._is_spared(fact.uid)

    def step_for(self, pod: PodState, lacking: Collection[str]) -> Step | None:
        return super().step_for(pod, lacking) if pod.fact.uid in self._late else None

    def grounds_for(self, unit: Unit, lacking: Collection[str]) -> str:
        return "" if self._would_reclaim(unit) else FOR_OVERSTAY

    def _would_reclaim(self, unit: Unit) -> bool:
        """Whether the holder would borrow the room, and lose it to these pods' replacements."""
        quota, pods = self.fitting.core.quota, self.fitting.workload.pods
        for account, (pod, freed) in unit.parts.items():
            sides = quota.sides(account, quota.account_of(pods[0]))
            if (
                pod.spec.preempts
                and sides.reclaims_from(pod.spec.priority, self.priority)
                and covering(quota.ledger, sides.ours, freed, counted=True)
                and not covering(quota.ledger, sides.theirs, total_charged(pods))
                and not quota.earmarks.ahead_of(account, [pod])
            ):
                return True
        return False
