"""What the nodes themselves say about one kind of pod. No other pod can change it."""

from collections.abc import Hashable, Sequence

import numpy as np

from wakeline.services.common.scheduling.constraints.interface import Constraint
from wakeline.services.common.scheduling.nodes.grid import Floats, Grid, Mask

# Each constraint's `node_key`, in the order of the registry.
NodeKey = tuple[Hashable, ...]


class NodeRules:
    def __init__(self, grid: Grid, constraints: Sequence[Constraint], key: NodeKey) -> None:
        self.key = key
        asked = [each for each in zip(constraints, key, strict=True) if each[1] is not None]
        self.allowed = grid.everywhere(True)
        self.refusals: dict[Constraint, list[tuple[str, Mask]]] = {}
        for constraint, its_key in asked:
            for code, refused in constraint.filter_nodes(its_key):
                if refused.any():
                    self.refusals.setdefault(constraint, []).append((code, refused))
                    self.allowed &= ~refused
        # Minus infinity on the nodes that are refused.
        self.points: Floats = np.where(self.allowed, 0.0, -np.inf)
        self.preferences: list[str] = []
        for constraint, its_key in reversed(asked):
            for name, points in constraint.score_nodes(its_key, self.allowed):
                self.points += points
                self.preferences.append(name)
