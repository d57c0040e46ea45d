"""Each node's score for one size of pod, worked out again only where the room has changed."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from wakeline.events.facts.nodes import is_accelerator
from wakeline.services.common.scheduling.nodes.capacity import FreeCapacity, Requests
from wakeline.services.common.scheduling.nodes.grid import ALL, Floats, Grid, Rows, cells_of
from wakeline.services.common.scheduling.nodes.node_rules import NodeRules

_ROOM_POINTS = 100
# Pods that ask for nothing must still spread or pack, so the pod count tips a tie.
_POD_COUNT_POINTS = 1
_STRANDING_POINTS = 300
# Up to this many rows are quicker one at a time than as a vector.
_FEW_ROWS = 8
_UNFIT = -math.inf
_UNFIT_ARRAY = np.array(_UNFIT)
_DEFAULT_WEIGHTS = (("cpu", 1.0), ("memory", 1.0))


@dataclass(frozen=True, init=False)
class NodePolicy:
    """YuniKorn's `nodesortpolicy`. `weights` say how much each resource counts in a node's use."""

    packing: bool
    weights: tuple[tuple[str, float], ...]

    def __init__(
        self,
        packing: bool = False,
        weights: Mapping[str, float] | tuple[tuple[str, float], ...] = (),
    ) -> None:
        named = {"cpu" if name == "vcore" else name: each for name, each in dict(weights).items()}
        counted = sorted((name, float(each)) for name, each in named.items() if 0 < each < 1e100)
        object.__setattr__(self, "packing", packing)
        object.__setattr__(self, "weights", tuple(counted) or _DEFAULT_WEIGHTS)


SPREAD = NodePolicy()
PACK = NodePolicy(packing=True)


def worth_of_room(grid: Grid, capacity: FreeCapacity, policy: NodePolicy) -> dict[str, Floats]:
    """The points that each node gets for one free unit of each resource."""
    sign = -1 if policy.packing else 1
    total: Floats = np.zeros(grid.size)
    for resource, weight in policy.weights:
        total += weight * (capacity.column(resource).allocatable > 0)
    total[total == 0] = 1
    worth = {
        resource: sign * _ROOM_POINTS * weight * capacity.column(resource).unit_share / total
        for resource, weight in policy.weights
    }
    worth.setdefault("pods", sign * _POD_COUNT_POINTS * capacity.column("pods").unit_share)
    return worth


class _Formula:
    """It scores one row over memory views, or many over arrays, and both round alike."""

    def __init__(
        self,
        grid: Grid,
        capacity: FreeCapacity,
        points: Floats,
        requests: Requests,
        worth: dict[str, Floats],
        *,
        many: bool,
    ) -> None:
        asked = dict(requests)
        through: Callable[[Floats], Any] = np.asarray if many else cells_of

        def terms(name: str, weights: Floats | None = None) -> tuple[Any, Any, Any]:
            column = capacity.column(name)
            weights = column.unit_share if weights is None else weights
            return through(column.free), constant(float(asked.get(name, 0))), through(weights)

        def constant(value: float) -> Any:
            """NumPy would convert a plain number again at each use."""
            return np.array(value) if many else value

        self._zero, self._false = constant(0.0), constant(False)
        self._points = through(points)
        self._worth = [(*terms(name, each), name in asked) for name, each in worth.items()]
        self._only_asked = [terms(name)[:2] for name in asked if name not in worth]
        self._accelerators = list(map(terms, filter(is_accelerator, grid.resources)))
        self._feeders = [terms("cpu"), terms("memory")]

    def score(self, at: Rows) -> tuple[Any, Any]:
        """With whether the node lacks something that is asked for."""
        score, lacks, zero = self._points[at], self._false, self._zero
        for free, amount, worth, is_asked in self._worth:
            left = free[at] - amount
            score = score + left * worth[at]
            if is_asked:
                lacks = lacks | (left < zero)
        for free, amount in self._only_asked:
            lacks = lacks | (free[at] < amount)
        for free, amount, unit in self._accelerators:
            score = score - _STRANDING_POINTS * self._stranding(free[at], amount, unit[at], at)
        return score, lacks

    def _stranding(self, idle: Any, taken: Any, share: Any, at: Rows) -> Any:
        """How much further the share of idle accelerators would outrun that of CPU or memory."""
        idle_before, idle_after = idle * share, (idle - taken) * share
        growth = 0.0
        for frees, asked, units in self._feeders:
            free, unit = frees[at], units[at]
            after = _positive(idle_after - (free - asked) * unit)
            growth = growth + after - _positive(idle_before - free * unit)
        return growth


class Ranking:
    """A node that lacks room, or that the node rules turn down, scores minus infinity.

    After `catch_up`, `scores` and `fits` are by row, and `count` nodes fit. Do not change them.
    """

    def __init__(
        self,
        grid: Grid,
        capacity: FreeCapacity,
        rules: NodeRules,
        requests: Requests,
        worth: dict[str, Floats],
    ) -> None:
        self.preferences = rules.preferences
        self.scores: Floats = np.empty(grid.size)
        self.fits = grid.everywhere(False)
        self.count = 0
        self._capacity = capacity
        self._formula = partial(_Formula, grid, capacity, rules.points, requests, worth)
        self._of_many = self._formula(many=True)
        # Made when it is needed, since most sizes in a backlog are ranked only once.
        self._of_one: _Formula | None = None
        self._score_cells, self._fit_cells = cells_of(self.scores), cells_of(self.fits)
        self._score_many(ALL)
        self._read_to = capacity.forgotten + len(capacity.journal)

    def catch_up(self) -> None:
        journal = self._capacity.journal
        start = self._read_to - self._capacity.forgotten
        behind = len(journal) - start
        self._read_to += behind
        if start < 0 or behind > _FEW_ROWS:
            is_most = start < 0 or behind > len(self.scores) // 8
            self._score_many(ALL if is_most else np.array(journal[start:], dtype=np.intp))
            return
        scores, fits = self._score_cells, self._fit_cells
        for row in journal[start:]:
            formula = self._of_one = self._of_one or self._formula(many=False)
            score, lacks = formula.score(row)
            if lacks:
                score = _UNFIT
            scores[row] = score
            if fits[row] is (score == _UNFIT):
                fits[row] = not fits[row]
                self.count += 1 if fits[row] else -1

    def _score_many(self, at: Rows) -> None:
        scores, lacks = self._of_many.score(at)
        scores[lacks] = _UNFIT
        self.scores[at] = scores
        self.fits[at] = scores > _UNFIT_ARRAY
        self.count = int(np.count_nonzero(self.fits))


def _positive(value: Any) -> Any:
    return (value + abs(value)) * 0.5
