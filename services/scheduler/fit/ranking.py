"""Each node's score for one size of pod, worked out again only where the room has changed."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from wakeline.services.scheduler.fit.grid import ALL, Floats, Grid, Rows
from wakeline.services.scheduler.fit.node_rules import NodeRules
from wakeline.services.scheduler.fit.room import Requests, Room

_ROOM_POINTS = 100
# Pods that ask for nothing must still spread or pack, so the pod count tips a tie.
_POD_COUNT_POINTS = 1
_STRANDING_POINTS = 300
_ACCELERATOR = re.compile(r".+/(.*gpu|tpu|mig-.+|neuron|gaudi)")
# Up to this many rows are quicker one at a time than as a vector.
_FEW_ROWS = 4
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


def worth_of_room(grid: Grid, room: Room, policy: NodePolicy) -> dict[str, Floats]:
    """The points that each node gets for one free unit of each resource."""
    sign = -1 if policy.packing else 1
    total: Floats = np.zeros(grid.size)
    for resource, weight in policy.weights:
        total += weight * (room.column(resource).capacity > 0)
    total[total == 0] = 1
    worth = {
        resource: sign * _ROOM_POINTS * weight * room.column(resource).unit_share / total
        for resource, weight in policy.weights
    }
    worth.setdefault("pods", sign * _POD_COUNT_POINTS * room.column("pods").unit_share)
    return worth


class Ranking:
    """A node that lacks room, or that the node rules turn down, scores minus infinity."""

    def __init__(
        self, grid: Grid, room: Room, rules: NodeRules, requests: Requests, worth: dict[str, Floats]
    ) -> None:
        asked = {resource: float(amount) for resource, amount in requests}
        self.preferences = rules.preferences
        self._room = room
        self._points = rules.points
        self._asked = [(room.column(name).free, amount) for name, amount in asked.items()]
        self._worth = [
            (room.column(name).free, asked.get(name, 0.0), each) for name, each in worth.items()
        ]
        self._accelerators = [
            (room.column(name), asked.get(name, 0.0))
            for name in grid.resources
            if _ACCELERATOR.fullmatch(name)
        ]
        self._feeders = [(room.column(name), asked.get(name, 0.0)) for name in ("cpu", "memory")]
        self._scores: Floats = np.empty(grid.size)
        self._score_many(ALL)
        self._read_to = room.forgotten + len(room.journal)

    def scores(self) -> Floats:
        """By row. The array is this ranking's own, so do not change it."""
        journal = self._room.journal
        start = self._read_to - self._room.forgotten
        behind = len(journal) - start
        if start < 0 or behind > max(_FEW_ROWS, len(self._scores) // 8):
            self._score_many(ALL)
        elif behind > _FEW_ROWS:
            self._score_many(np.array(journal[start:], dtype=np.intp))
        else:
            for row in journal[start:]:
                self._scores[row] = self._score_one(row)
        self._read_to += behind
        return self._scores

    def _score_one(self, row: int) -> Any:
        for free, amount in self._asked:
            if free[row] < amount:
                return -np.inf
        return self._score(row)

    def _score_many(self, at: Rows) -> None:
        scores = self._score(at)
        for free, amount in self._asked:
            scores[free[at] < amount] = -np.inf
        self._scores[at] = scores

    def _score(self, at: Rows) -> Any:
        """One formula for a row and for a vector, so that both round alike."""
        score = self._points[at]
        for free, amount, worth in self._worth:
            score = score + (free[at] - amount) * worth[at]
        for column, amount in self._accelerators:
            score = score - _STRANDING_POINTS * self._stranding(column, amount, at)
        return score

    def _stranding(self, accelerator: Any, amount: float, at: Rows) -> Any:
        """How much further the share of idle accelerators would outrun that of CPU or memory."""
        free, unit = accelerator.free[at], accelerator.unit_share[at]
        idle_before, idle_after = free * unit, (free - amount) * unit
        growth = 0.0
        for feeder, asked in self._feeders:
            free, unit = feeder.free[at], feeder.unit_share[at]
            after = _positive(idle_after - (free - asked) * unit)
            growth = growth + after - _positive(idle_before - free * unit)
        return growth


def _positive(value: Any) -> Any:
    return (value + abs(value)) * 0.5
