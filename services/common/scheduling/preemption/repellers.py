"""Pods that keep a preemptor off other nodes than their own, as anti-affinity in a zone does."""

import heapq
from collections.abc import Callable

import numpy as np

from wakeline.events.facts.pods import Pod
from wakeline.projections.pods import PodState
from wakeline.services.common.scheduling.fitting import Fitting
from wakeline.services.common.scheduling.nodes.grid import MISSING, Mask
from wakeline.services.common.scheduling.work import Search

# For one node.
_MOST_REPELLERS = 64


class Repellers:
    def __init__(self, fitting: Fitting) -> None:
        self._fitting, self._grid = fitting, fitting.placer.snapshot.grid
        # By a label, and then by the number of its value. With no label, all nodes are one domain.
        self._found: dict[str, dict[int, dict[str, PodState]]] = {}

    def find(self, pod: Pod, may_go: Callable[[PodState], bool]) -> Search[None]:
        fitting, grid = self._fitting, self._grid
        for constraint in fitting.placer.applying_to(pod):
            for key, nodes in list(constraint.repellers(pod)):
                if key and grid.domains(key).slots > grid.size:
                    # Each node is a domain of its own.
                    continue
                for node in sorted(nodes):
                    usage, domain = fitting.cycle.state.cluster.usage.get(node), self._of(key, node)
                    if usage is None or domain == MISSING:
                        continue
                    for uid, each in usage.pods.items():
                        if may_go(each) and constraint.concerns(pod, each.fact):
                            self._found.setdefault(key, {}).setdefault(domain, {})[uid] = each
                    if fitting.core.work.ends_step(0.1 + len(usage.pods) / 20):
                        yield

    def nodes(self) -> Mask:
        """Those that any of them could keep it off."""
        mask = self._grid.everywhere("" in self._found)
        for key in filter(None, self._found):
            mask |= np.isin(self._grid.domains(key).of_row, list(self._found[key]))
        return mask

    def around(self, node: str) -> list[PodState]:
        """Those on other nodes. Of too many, the youngest of the least important."""
        pods: dict[str, PodState] = {}
        for key, by_domain in self._found.items():
            pods |= by_domain.get(self._of(key, node), {})
        self._fitting.core.work.spent += len(pods) / 50
        others = (each for each in pods.values() if each.node != node)
        return heapq.nsmallest(_MOST_REPELLERS, others, key=_least_important_first)

    def _of(self, key: str, node: str) -> int:
        if not key:
            return 0
        row = self._grid.rows.get(node)
        return MISSING if row is None else int(self._grid.domains(key).of_row[row])


def _least_important_first(pod: PodState) -> tuple[int, int, str]:
    return pod.fact.spec.priority, -pod.fact.created_ms, pod.fact.uid
