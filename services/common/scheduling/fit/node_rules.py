"""What a node's own labels, taints and features say about a pod. No other pod can change it."""

import numpy as np

from wakeline.events.facts.nodes import Taint
from wakeline.events.facts.pods import PodSpec
from wakeline.events.facts.selectors import Requirement
from wakeline.services.common.scheduling.fit import reasons
from wakeline.services.common.scheduling.fit.grid import Floats, Grid, Rows, Verdicts

_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
# Against 100 points for room, as with kube-scheduler's default weights.
_PREFERRED_NODE_POINTS = 200
_SOFT_TAINT_POINTS = 300


class NodeRules:
    def __init__(self, grid: Grid, spec: PodSpec) -> None:
        self.tainted = grid.everywhere(False)
        soft_taints = np.zeros(grid.size)
        for taint, rows in grid.tainted.items():
            if _tolerates(spec, taint):
                continue
            if taint.effect == "PreferNoSchedule":
                soft_taints[rows] += 1
            else:
                self.tainted[rows] = True

        pairs = spec.node_selector.items()
        selected = grid.selected(tuple(Requirement(key, "In", (value,)) for key, value in pairs))
        if spec.node_affinity is not None:
            selected &= grid.matching(spec.node_affinity)
        # The node pool acts as one more selector on every pod.
        self.selected = selected & ~grid.excluded

        cordoned = grid.cordoned & (not _tolerates(spec, _CORDON))
        featureless = grid.everywhere(False)
        if spec.node_features:
            featureless[:] = [bool(node.undeclared(spec.node_features)) for node in grid.nodes]
        refusals = (
            (reasons.CUT_DOWN, grid.cut_down),
            (reasons.OUTSIDE_POOL, grid.excluded),
            (reasons.CORDONED, cordoned),
            (reasons.TAINT, self.tainted),
            (reasons.NODE_AFFINITY, ~selected),
            (reasons.NODE_FEATURES, featureless),
        )
        self._refusals = [(code, mask) for code, mask in refusals if mask.any()]
        allowed = self.selected & ~cordoned & ~self.tainted & ~featureless

        liked = np.zeros(grid.size)
        for term in spec.preferred_nodes:
            liked += term.weight * grid.matching((term,))
        liked, soft_taints = _shares(liked * allowed), _shares(soft_taints * allowed)
        points = _PREFERRED_NODE_POINTS * liked - _SOFT_TAINT_POINTS * soft_taints
        # Minus infinity on the nodes that these rules turn down.
        self.points: Floats = np.where(allowed, points, -np.inf)
        self.preferences = ["preferred node affinity"] * bool(liked.any())
        self.preferences += ["PreferNoSchedule taints"] * bool(soft_taints.any())

    def verdicts(self, at: Rows) -> Verdicts:
        for code, mask in self._refusals:
            yield code, mask[at]


def _tolerates(spec: PodSpec, taint: Taint) -> bool:
    return any(toleration.tolerates(taint) for toleration in spec.tolerations)


def _shares(values: Floats) -> Floats:
    return values / float(values.max(initial=1))
